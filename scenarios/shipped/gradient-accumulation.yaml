name: Gradient accumulation, 32 H100
description: Eight microbatches, each of which all-reduces its gradient.
program: programs/gradient-accumulation.hlo
topology: h100:32
passes: [while-loop-all-reduce-code-motion]
