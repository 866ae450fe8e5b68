name: Sharded reverse, 8 TPU v5p
description: A reverse with conflicting shardings. Sweep it for naive, Shardy's choice and ours.
program: programs/sharded-reverse.mlir
topology: tpu-v5p:2x2x2
passes: [{partition: {choice: cost}}]
sweep:
  passes:
    naive: [{spmd-partitioner: {reverse: naive}}]
    shardy: [{partition: {reverse: mirror}}]
    ours: [{partition: {choice: cost}}]
