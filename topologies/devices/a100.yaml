kind: gpu
flops: {bf16: 312 TFLOP/s, s8: 624 TFLOP/s, tf32: 156 TFLOP/s, f32: 19.5 TFLOP/s}
vector_flops: 19.5 TFLOP/s
memory: 85.1 GB
memory_bandwidth: 2039 GB/s
memory_efficiency: 0.9
staging_cost: 6
indexing_cost: 150
scatter_cost: 150
host_bandwidth: 32 GB/s
launch_time: 3 us
cores: 108
matmul: {efficiency: 0.83, memory_efficiency: 0.74, latency: 4.1 us, tile_time: 1.4 us, overlap: 0.8}
attention_efficiency: 0.55
