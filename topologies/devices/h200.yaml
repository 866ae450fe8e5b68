kind: gpu
flops: {bf16: 989 TFLOP/s, f8: 1978 TFLOP/s, s8: 1978 TFLOP/s, tf32: 494.5 TFLOP/s, f32: 66.9 TFLOP/s}
vector_flops: 33.5 TFLOP/s
memory: 151.4 GB
memory_bandwidth: 4800 GB/s
memory_efficiency: 0.9
staging_cost: 6
indexing_cost: 150
scatter_cost: 150
host_bandwidth: 64 GB/s
launch_time: 3 us
cores: 132
matmul: {efficiency: 0.83, memory_efficiency: 0.86, latency: 3.1 us, tile_time: 0.55 us, overlap: 0.8}
attention_efficiency: 0.55
