name: Llama 8B, FSDP on 64 H100, before scheduling
description: A Llama 8B training step whose collectives all block, until overlap hides them.
program: programs/llama8b-fsdp.hlo.gz
topology: h100:64
passes: [overlap]
