preset: h100:16
node_size: 4
link_bandwidth: 300 GB/s
nic_bandwidth: 200 Gb/s
oversubscription: 2
device: {memory: 94 GB}
runtime: {xla_overhead: true}
