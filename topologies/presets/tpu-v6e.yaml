# Bandwidth, hop latency, pod shape and wraparound: "How to Scale Your Model" (jax-ml/scaling-book).
device: tpu-v6e
slice: {pod: [16, 16], wraps: whole axes}
network:
  - {kind: ring, bandwidth: 90 GB/s, latency: 1 us}
runtime: {library: tpu, launch_time: 2 us}
