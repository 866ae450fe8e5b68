kind: tpu
flops: {bf16: 920 TFLOP/s}
vector_flops: 10 TFLOP/s
memory: 34.4 GB
memory_bandwidth: 1640 GB/s
memory_efficiency: 0.8
on_chip_bandwidth: 16 TB/s
host_bandwidth: 16 GB/s
launch_time: 1 us
mxu_size: 256
matmul: {efficiency: 0.92, latency: 1.2 us, overlap: 0.6}
attention_efficiency: 0.4
