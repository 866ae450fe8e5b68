"""Caps on input, set well above real use. docs/limits.md lists them."""

MAX_PROGRAM_BYTES = 512 * 2**20  # after decompression
MAX_YAML_BYTES = 4 * 2**20
MAX_TABLE_BYTES = 64 * 2**20  # a CSV of GEMM timings
MAX_TRACE_BYTES = 2**30  # one profiler trace, after decompression
MAX_YAML_NODES = 1_000_000  # with aliases expanded
MAX_NESTING = 32  # brackets in HLO, collections in YAML
MAX_MLIR_NESTING = 256  # brackets in StableHLO, where regions nest too
MAX_MLIR_ALIAS_DEPTH = 2048  # aliases defined by aliases, as the frames of a traceback are
MAX_CALL_DEPTH = 64
MAX_DEVICES = 2**20
MAX_ARRAY_ELEMENTS = 2**62
MAX_TRIP_COUNT = 1_000_000
MAX_EVENTS = 5_000_000  # steps executed, summed over device classes
MAX_REPEATED_EVENTS = 50_000_000  # summed over the repeats of a jittered run too
MAX_REPEATS = 10_000
MAX_PASSES = 200
MAX_EVALUATED_TRIPS = 100_000  # trips, branches and calls that must be followed one by one
MAX_COPIED_INSTRUCTIONS = 100_000  # in a loop that a pass peels or inlines; larger ones stay
MAX_TIERS = 8
MAX_LINKS = 2**25  # in a topology, and crossed by the routes of one instruction
MAX_EVAL_DEVICES = 1024
MAX_EVAL_BYTES = 2 * 2**30  # arrays alive at once in the interpreter, over all devices
MAX_EVAL_STEPS = 5_000_000  # instructions interpreted, over all devices
MAX_SWEEP_POINTS = 10_000  # in a grid, and in the budget of a tuner
MAX_WORKERS = 1024  # local processes of a sweep
