# Bandwidths and the size of the NVLink domain: NVIDIA's aiconfigurator system files.
device: gb200
network:
  - {name: NVLink, kind: switch, size: 72, bandwidth: 900 GB/s, latency: 1 us, efficiency: 0.8}
  - {name: NIC, kind: switch, bandwidth: 800 Gb/s, latency: 5 us, efficiency: 0.9}
runtime: {library: nccl, launch_time: 8 us, ordered_streams: true}
