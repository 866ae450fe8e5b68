# Bandwidth, hop latency, pod shape and wraparound: "How to Scale Your Model" (jax-ml/scaling-book).
device: tpu-v5p
slice: {pod: [16, 20, 28], wraps: whole cubes, cube: 4}
network:
  - {kind: ring, bandwidth: 90 GB/s, latency: 1 us}
runtime: {library: tpu, launch_time: 2 us}
