name: Every key
description: Three trips of a dot and an all-reduce.
program: step.hlo
topology: topology.yaml
passes: [{async-collective-creator: {threshold: 1 MB}}]
devices: 4
partitioned: true
placement:
  mesh: {data: 2, model: 2}
  axes: {data: board, model: rack}
symmetry: false
slow_devices: {3: 2}
slow_links: [{tier: rack, slowdown: 2}]
jitter: {sigma: 0%, seed: 1, repeats: 2}
trip_counts: {loop: 3}
branches: {}
op_times: op_times.yaml
sweep: {topology.network.rack.bandwidth: [10 GB/s, 20 GB/s]}
