name: h100:16
device:
  name: h100
  kind: gpu
  flops: {bf16: 989 TFLOP/s, f8: 1978 TFLOP/s, s8: 1978 TFLOP/s, tf32: 494.5 TFLOP/s, f32: 66.9 TFLOP/s}
  vector_flops: 33.5 TFLOP/s
  memory: 94000 MB
  memory_bandwidth: 3350 GB/s
  memory_efficiency: 0.913
  host_bandwidth: 57 GB/s
  launch_time: 3.65 us
  reduce_cost: 4.52
  staging_cost: 13.6
  indexing_cost: 157.0
  index_time: 9.6e-06 us
  cores: 132
  matmul: {efficiency: 0.906, tf32_efficiency: 0.632, memory_efficiency: 0.879, latency: 3.75 us, tile_time: 0.738 us, overlap: 0.799, throttling: 0.204}
  attention_efficiency: 0.55
  compute_slowdown: 1.31
  collective_slowdown: 1.05
  validated: [bf16 matmul, tf32 matmul, elementwise, reduce, data movement]
network:
- {name: NVLink, kind: switch, size: 4, bandwidth: 300 GB/s, latency: 0.78 us, efficiency: 0.807, p2p_efficiency: 0.816, in_switch_reduction: true, in_switch_efficiency: 0.715}
- {name: NIC, kind: switch, size: 4, bandwidth: 25 GB/s, latency: 6 us, oversubscription: 2.0, efficiency: 0.93, p2p_efficiency: 0.9, unvalidated: 'Between h100 nodes, only all-reduce on two nodes has been
    checked against measurements; hlosim calibrate fits your own network.'}
runtime: {library: nccl, launch_time: 5.1 us, ordered_streams: true, channel_bandwidth: 20.9 GB/s, xla_overhead: true, xla_launch_time: 8.4 us, xla_slowdown: 1.21}
