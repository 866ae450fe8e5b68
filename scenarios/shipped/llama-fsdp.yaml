name: Llama 8B, FSDP on 64 H100
description: A Llama 8B training step with FSDP, as XLA compiled it for 64 H100.
program: programs/llama8b-fsdp-h100.hlo.gz
topology: h100:64
