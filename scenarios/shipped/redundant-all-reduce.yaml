name: Backward of a psum, 8 H100
description: A gradient that is all-reduced although every device already holds the same.
program: programs/redundant-all-reduce.hlo
topology: h100:8
passes: [all-reduce-simplifier]
