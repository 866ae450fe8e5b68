"""What the tuner tries on a program: passes, their options, and placements."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, get_args

from ...compiler.hlo.inference import communicates
from ...compiler.p2p.chains import Scheme
from ...reports.sweep_table import Label
from ...simulator.network.communication import Communication, communication_of
from ..runner import Runner
from ..scenario import Scenario
from ..sweep.grid import Choice
from .placements import implied_mesh, placements

AS_GIVEN = "as given"

_GATHERS_AND_REDUCTIONS = ("all-gather", "all-reduce", "reduce-scatter")
_MOST_THRESHOLDS = 2


@dataclass(frozen=True)
class _Knob:
    """One place in the list of passes. It is empty or holds one of `entries`."""

    entries: list[str]
    starts_on: bool = False


class PassSpace:
    """Has the methods of a `Grid`. It leaves out passes for which the program has no work."""

    def __init__(self, scenario: Scenario, memory_limit_bytes: float | None) -> None:
        self._base = scenario
        runner = Runner(scenario)
        module = runner.per_device_program()
        instructions = list(module.instructions(fused=False))
        ops = [communication_of(i, module) for i in instructions if communicates(i)]
        has_loops = any(i.opcode == "while" for i in instructions)
        limit = "" if memory_limit_bytes is None else f":memory_limit={int(memory_limit_bytes)}B"
        self._knobs = _knobs(ops, has_loops, not runner.module.partitioned, limit)
        mesh = runner.mesh() or implied_mesh(ops, module.device_count)
        self._placements: list[Any] = [None, *placements(runner.cluster, mesh)]
        self.sizes = [*(len(knob.entries) + 1 for knob in self._knobs), len(self._placements)]
        self.start = (*(int(knob.starts_on) for knob in self._knobs), 0)

    def _passes(self, choice: Choice) -> list[str]:
        chosen = [knob.entries[n - 1] for knob, n in zip(self._knobs, choice, strict=False) if n]
        return [name for entry in chosen for name in entry.split(",")]

    def labels(self, choice: Choice) -> dict[str, Label]:
        labels: dict[str, Label] = {"passes": ",".join(self._passes(choice)) or "none"}
        if len(self._placements) > 1:
            placement = self._placements[choice[-1]]
            labels["placement"] = " in ".join(placement["axes"]) if placement else AS_GIVEN
        return labels

    def scenario(self, choice: Choice) -> Scenario:
        changes = {"passes": self._passes(choice), "placement": self._placements[choice[-1]]}
        return self._base.with_settings(changes)


def _knobs(ops: list[Communication], has_loops: bool, is_global: bool, limit: str) -> list[_Knob]:
    collectives = [op for op in ops if op.kind in _GATHERS_AND_REDUCTIONS]
    permutes = [op for op in ops if op.traffic == "pairs"]
    knobs = []
    if is_global:
        knobs.append(_Knob(["partition:choice=cost"]))
    if collectives:
        knobs.append(_Knob(["simplify"], starts_on=True))
    if collectives:
        options = [":only_if_faster=true", "", ":bidirectional=true"]
        options += [options[0] + options[2], *_thresholds(collectives)]
        knobs.append(_Knob([f"collective-matmul{option}" for option in options]))
    if collectives and has_loops:
        options = ["", ":direction=backward", ":direction=forward", ":cross_barriers=true"]
        options += _thresholds(collectives)
        knobs.append(_Knob([f"collective-pipeliner{option}" for option in options]))
    if len(collectives) > 1:
        total_bytes = sum(op.size_bytes for op in collectives)
        # A limit differs from the one before it only if that one does not take everything.
        limits_mib = pairwise((0, 1, 32, 256, 2048))
        sizes_mib = [mib for smaller, mib in limits_mib if smaller * 2**20 <= total_bytes]
        knobs.append(_Knob([f"collective-combiner:size_limit={mib}MiB" for mib in sizes_mib]))
    scheduler = f"latency-hiding-scheduler{limit}"
    endings = [f"async-collective-creator{o},{scheduler}" for o in ("", *_thresholds(ops))]
    endings += [f"{endings[0]}:max_in_flight=1", scheduler]
    if permutes and has_loops:
        options = [f":scheme={scheme}" for scheme in get_args(Scheme)] + _thresholds(permutes)
        endings[1:1] = [f"pipeline-p2p{option}{limit}" for option in options]
    return [*knobs, _Knob(endings, starts_on=True)]


def _thresholds(ops: Iterable[Communication]) -> list[str]:
    """Powers of two in the widest gaps between the sizes of the program's messages."""
    powers = sorted({op.size_bytes.bit_length() - 1 for op in ops if op.size_bytes})
    gaps = sorted(pairwise(powers), key=lambda gap: (gap[0] - gap[1], -gap[1]))
    units = ("B", "KiB", "MiB", "GiB", "TiB")
    return [
        f":threshold={2 ** (power % 10)}{units[power // 10]}"
        for power in sorted(min(upper, 49) for _, upper in gaps[:_MOST_THRESHOLDS])
    ]
