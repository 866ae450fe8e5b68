name: Small tensor-parallel MLP, 8 TPU v5p
description: The same layer, too small for rings of permutes to pay.
program: programs/tensor-parallel-small.hlo
topology: tpu-v5p:2x2x2
passes: [collective-matmul, overlap]
