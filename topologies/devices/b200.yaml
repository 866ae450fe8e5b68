kind: gpu
flops: {bf16: 2250 TFLOP/s, f8: 4500 TFLOP/s, tf32: 1125 TFLOP/s, f32: 74.4 TFLOP/s}
vector_flops: 37 TFLOP/s
memory: 191.5 GB
memory_bandwidth: 7700 GB/s
memory_efficiency: 0.9
staging_cost: 6
indexing_cost: 150
scatter_cost: 150
host_bandwidth: 128 GB/s
launch_time: 3 us
cores: 148
matmul: {efficiency: 0.75, memory_efficiency: 0.88, latency: 5 us, tile_time: 0.45 us, overlap: 0.8}
attention_efficiency: 0.55
