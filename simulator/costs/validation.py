"""What a result should say of op costs that no measurement backs."""

from collections import defaultdict
from collections.abc import Iterable

from ...topologies.device import Device
from .work import OpCost

_WORTH_SAYING = 0.1  # of the compute time


def unvalidated_compute(runs: Iterable[tuple[OpCost, float]], device: Device) -> list[str]:
    """`runs` pairs each op's cost with how often it is executed."""
    if device.validated is None:
        return []
    times_s: dict[str, float] = defaultdict(float)
    for cost, count in runs:
        times_s[cost.regime] += cost.time_s * count
    total_s = sum(times_s.values())
    doubted = {r: s for r, s in times_s.items() if r and s and r not in device.validated}
    share = sum(doubted.values()) / total_s if doubted else 0
    if share < _WORTH_SAYING:
        return []
    longest = sorted(doubted, key=doubted.__getitem__, reverse=True)[:3]
    return [
        f"{share:.0%} of the compute time is in ops that are not validated on {device.name} "
        f"({', '.join(longest)}); their efficiency is taken from other chips or ops."
    ]
