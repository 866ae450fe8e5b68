kind: tpu
flops: {bf16: 459 TFLOP/s}
vector_flops: 14 TFLOP/s
memory: 103 GB
memory_bandwidth: 2800 GB/s
memory_efficiency: 0.84
on_chip_bandwidth: 16 TB/s
host_bandwidth: 16 GB/s
launch_time: 1 us
mxu_size: 128
matmul: {efficiency: 0.92, latency: 1.2 us, overlap: 0.6}
attention_efficiency: 0.4
