# Bandwidth, hop latency, pod shape and wraparound: "How to Scale Your Model" (jax-ml/scaling-book).
device: tpu-v5e
slice: {pod: [16, 16], wraps: whole axes}
network:
  - {kind: ring, bandwidth: 45 GB/s, latency: 1 us}
runtime: {library: tpu, launch_time: 2 us}
