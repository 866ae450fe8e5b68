"""Arguments and output that several commands share."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from ..common.errors import InputError, excerpt, printable
from ..common.yaml_files import parse_yaml
from ..simulator.engine.execution import OnProgress

Target = Annotated[
    str,
    typer.Argument(
        help="A scenario file, a shipped scenario's name, a program, or an --xla_dump_to folder."
    ),
]
Program = Annotated[
    str, typer.Argument(help="A program, an --xla_dump_to folder, or a scenario that names one.")
]
TOPOLOGY_HELP = "A preset such as h100:64 or tpu-v5p:4x4x4, or a YAML file. Default: h100."
TopologyOption = Annotated[str | None, typer.Option(help=TOPOLOGY_HELP)]
PassesOption = Annotated[
    list[str] | None,
    typer.Option(help="Passes and pipelines, as a,b:key=value. They replace a scenario's own."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Any scenario key, with its value in YAML: --set 'slow_devices={3: 1.5}'.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
OutOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the report files here.")]

_WRITTEN_WHOLE = {
    "topology": "{preset: h100, nic_bandwidth: 200 Gb/s}",
    "slow_devices": "{3: 1.5}",
    "slow_links": "[{tier: NIC, slowdown: 2}]",
    "jitter": "{sigma: 5%, repeats: 20}",
}


def given_settings(
    topology: str | None, passes: list[str] | None, assignments: list[str] | None
) -> dict[str, Any]:
    given = {}
    for assignment in assignments or ():
        key, _, value = assignment.partition("=")
        if not value.strip():
            raise InputError(f"--set {excerpt(assignment)} has no value; write KEY=VALUE")
        whole, _, part = key.strip().partition(".")
        if part and whole in _WRITTEN_WHOLE:
            raise InputError(
                f"--set {excerpt(key)}: only --vary takes a dotted key; set the whole, "
                f"as in --set '{whole}={_WRITTEN_WHOLE[whole]}'"
            )
        given[key.strip()] = parse_yaml(value, f"--set {printable(key)}").data
    flags = {"topology": topology, "passes": passes or None}
    return given | {key: value for key, value in flags.items() if value is not None}


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def tell(message: str) -> None:
    """For the person, not for the pipe."""
    print(printable(message), file=sys.stderr)


@contextmanager
def progress() -> Iterator[OnProgress]:
    """Says once why a run is long, then counts on one line if a terminal is watching."""
    reasons: set[str] = set()

    def report(reason: str, share: float) -> None:
        if reason not in reasons:
            reasons.add(reason)
            tell(f"This run is long: {reason}.")
        if share and sys.stderr.isatty():
            print(f"\r{share:4.0%} simulated", end="", file=sys.stderr, flush=True)

    try:
        yield report
    finally:
        if reasons and sys.stderr.isatty():
            print(file=sys.stderr)
