"""The parts of the latency-hiding scheduler. docs/passes/overlap.md gives the method."""
