name: GPipe, 8 stages on H100, by send/recv scheme
description: The three ways to pipeline send and recv, side by side. For hlosim sweep.
program: programs/gpipe.hlo.gz
topology: h100:8
sweep:
  passes:
    plain: []
    recv-peeled: [{pipeline-p2p: {scheme: recv-peeled}}]
    rotated: [{pipeline-p2p: {scheme: rotated}}]
    whole-chain: [{pipeline-p2p: {scheme: whole-chain}}]
