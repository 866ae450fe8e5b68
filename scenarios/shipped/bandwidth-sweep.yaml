name: Llama 8B, FSDP on 64 H100, by NIC bandwidth
description: How much a faster or slower NIC changes the Llama 8B step. For hlosim sweep.
program: programs/llama8b-fsdp-h100.hlo.gz
topology: h100:64
sweep:
  topology.nic_bandwidth: [25 Gb/s, 50 Gb/s, 100 Gb/s, 200 Gb/s, 400 Gb/s, 800 Gb/s]
