name: Ring attention, 8 TPU v5p
description: Causal attention over 16,384 tokens, with keys and values passed round a ring.
program: programs/ring-attention.hlo.gz
topology: tpu-v5p:2x2x2
passes: [pipeline-p2p]
