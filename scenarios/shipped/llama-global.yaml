name: Llama 8B, FSDP on 64 H100, from its global program
description: The step of llama-fsdp as JAX lowers it, partitioned and optimised by hlosim's passes.
program: programs/llama8b-fsdp-global.mlir.gz
topology: h100:64
passes: [partition, all]
