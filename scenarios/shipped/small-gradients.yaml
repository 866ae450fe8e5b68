name: Small gradients, 64 H100
description: Eight all-reduces of half a megabyte, each of which pays the full latency.
program: programs/small-gradients.hlo
topology: h100:64
passes: [collective-combiner]
