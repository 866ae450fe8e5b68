name: Circular pipeline, 2 x 4 stages on H100
description: A training step whose microbatches go four times round a ring of 4 stages.
program: programs/circular-pipeline.hlo.gz
topology: h100:8
passes: [pipeline-p2p]
