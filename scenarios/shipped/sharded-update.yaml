name: Sharded weight update, 32 H100
description: A whole gradient is all-reduced, though each device updates only its shard.
program: programs/sharded-update.hlo
topology: h100:32
passes: [reduce-scatter-creator]
