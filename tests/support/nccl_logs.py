"""Writes logs in the formats that nccl-tests has had."""

TESTS = {
    "all-reduce": "all_reduce",
    "all-gather": "all_gather",
    "reduce-scatter": "reduce_scatter",
    "all-to-all": "alltoall",
    "collective-permute": "sendrecv",
}
SIZES = [2**exponent for exponent in range(10, 34)]
VERSIONS = (2019, 2022, 2025)


def textbook_times_s(kind, members, bytes_per_s, latency_s, launch_s=0.0, sizes=SIZES):
    """A ring on one switch."""
    steps = (members - 1) * (2 if kind == "all-reduce" else 1)
    return {size: launch_s + steps * (latency_s + size / members / bytes_per_s) for size in sizes}


def _row(kind, members, size, time_s, version, checked):
    is_split = kind in ("all-gather", "reduce-scatter", "all-to-all")
    others = 1 - 1 / members
    algbw = size / time_s / 1e9
    busbw = algbw * (others if is_split else 2 * others if kind == "all-reduce" else 1)
    reduces = kind not in ("all-gather", "all-to-all")
    head = f"{size:12}  {size // 4 // (members if is_split else 1):12}     float"
    if version == 2019:
        head += "     sum" * reduces
        algbw = busbw if kind == "all-gather" else algbw
    else:
        head += f"  {'sum' if reduces else 'none':>6}      -1"
    time_us = time_s * 1e6
    time = f"{time_us:.{2 if time_us < 100 else 1 if time_us < 10000 else 0}f}"
    check = "N/A" if not checked else "2e-07" if version == 2019 else "0"
    in_place = "N/A" if kind in ("all-to-all", "collective-permute") else check
    return head + "".join(
        f"  {time:>7}  {algbw:6.2f}  {busbw:6.2f}  {c:>5}" for c in (check, in_place)
    )


def nccl_log(
    kind,
    times_s,
    hosts=1,
    per_host=8,
    version=2022,
    gpu="NVIDIA H100 80GB HBM3",
    groups=1,
    checked=True,
):
    lines = [f"# Collective test starting: {TESTS[kind]}_perf"] if version == 2025 else []
    lines += [
        f"# nThread 1 nGpus 1 minBytes {min(times_s)} maxBytes {max(times_s)} step: 2(factor) "
        f"warmup iters: 5 iters: 20 validation: {int(checked)}",
        "#",
        "# Using devices",
    ]
    for rank in range(hosts * per_host):
        group = "" if version == 2019 else f" Group {rank % groups:2}"
        bus = "0000:1b:00" if version == 2025 else "0x1b"
        lines.append(
            f"#  Rank {rank:2}{group} Pid {900 + rank:6} on   node-{rank // per_host} "
            f"device {rank % per_host:2} [{bus}] {gpu}"
        )
    root, check = ("", "error") if version == 2019 else ("    root", "#wrong")
    lines += [
        "#" + "out-of-place".rjust(70) + "in-place".rjust(31),
        f"#       size         count      type   redop{root}"
        + f"   time  algbw  busbw {check}" * 2,
        "#        (B)    (elements)                   " + "     (us)  (GB/s)  (GB/s)       " * 2,
    ]
    members = hosts * per_host // groups
    lines += [_row(kind, members, *timing, version, checked) for timing in times_s.items()]
    lines += ["# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 100.0", "#"]
    lines += [f"# Collective test concluded: {TESTS[kind]}_perf"] if version == 2025 else []
    return "\n".join(lines) + "\n"
