name: two boards
device: {flops: 100 TFLOP/s, memory: 80 GB}
network:
  - {name: board, kind: ring, size: 2, bandwidth: 100 GB/s, latency: 1 us}
  - {name: rack, kind: switch, size: 2, bandwidth: 10 GB/s, oversubscription: 1, in_switch_reduction: false}
