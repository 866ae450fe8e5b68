kind: gpu
flops: {bf16: 2500 TFLOP/s, f8: 5000 TFLOP/s, tf32: 1250 TFLOP/s, f32: 80 TFLOP/s}
vector_flops: 40 TFLOP/s
memory: 197.9 GB
memory_bandwidth: 8000 GB/s
memory_efficiency: 0.9
staging_cost: 6
indexing_cost: 150
scatter_cost: 150
host_bandwidth: 64 GB/s
launch_time: 3 us
cores: 152
matmul: {efficiency: 0.65, memory_efficiency: 0.74, latency: 2.4 us, tile_time: 0.2 us, overlap: 0.8}
attention_efficiency: 0.55
