name: Gathers of different shapes, 64 H100
description: Two small gathers per layer, which combine only once a reshape is out of the way.
program: programs/reshaped-gathers.hlo
topology: h100:64
passes: [collective-transformation-reorderer, collective-combiner]
