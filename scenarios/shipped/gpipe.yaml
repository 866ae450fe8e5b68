name: GPipe, 8 stages on H100
description: A training step of 32 microbatches through 8 stages, with its permutes pipelined.
program: programs/gpipe.hlo.gz
topology: h100:8
passes: [pipeline-p2p]
