# Bandwidths and the size of the NVLink domain: NVIDIA's aiconfigurator system files.
device: a100
network:
  - {name: NVLink, kind: switch, size: 8, bandwidth: 300 GB/s, latency: 1 us, efficiency: 0.8}
  - {name: NIC, kind: switch, bandwidth: 200 Gb/s, latency: 5 us, efficiency: 0.9}
runtime: {library: nccl, launch_time: 8 us, ordered_streams: true}
