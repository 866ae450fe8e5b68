name: Large tensor-parallel MLP, 8 TPU v5p
description: A gather and a reduce-scatter that rings of permutes can hide behind their dots.
program: programs/tensor-parallel-large.hlo
topology: tpu-v5p:2x2x2
passes: [collective-matmul, overlap]
