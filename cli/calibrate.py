"""`hlosim calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import InputError, excerpt, suggest
from ..common.files import write_bytes, write_text
from ..common.yaml_files import yaml_text
from ..scenarios.runner import Runner
from ..scenarios.scenario import open_scenario
from .options import JsonOption, print_json, tell


def calibrate(
    measurements: Annotated[
        list[Path],
        typer.Argument(help="nccl-tests logs and GEMM tables (.csv), or one JAX profiler trace."),
    ],
    topology: Annotated[
        str | None,
        typer.Option(help="The preset or file to start from. Default: the logs' GPU, else h100."),
    ] = None,
    program: Annotated[
        str | None, typer.Option(help="For a trace: the optimised HLO that ran, or its scenario.")
    ] = None,
    collective: Annotated[
        str | None, typer.Option(help="The test, such as alltoall, of logs that do not show it.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the YAML here. Default: print it.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the YAML and a plot of the errors here."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a topology or op_times to your measurements, and print the error before and after."""
    from ..reports.calibration import calibration_data, calibration_text
    from ..simulator.calibration.calibrate import calibrate_op_times, calibrate_topology, is_trace

    if out and out.suffix in (".yaml", ".yml"):
        raise InputError(f"--out takes a folder; for one file, write -o {out}")
    if output and output.resolve() in [path.resolve() for path in measurements]:
        raise InputError(f"{output}: -o would overwrite these measurements; choose another path")
    traces = [path for path in measurements if is_trace(path)]
    if traces and len(measurements) > 1:
        raise InputError(f"{traces[0]}: a trace gives op_times, not a topology; give it alone")
    if traces and program:
        runner = Runner(open_scenario(program, {"topology": topology}))
        result = calibrate_op_times(traces[0], runner.module, runner.cluster.topology)
        result.notes.extend(runner.notes())
    elif traces:
        raise InputError(
            f"{traces[0]}: a folder, .json or .pb is read as a profiler trace, which needs "
            "--program with the optimised HLO that ran; for logs, name the text files"
        )
    elif program:
        raise InputError("--program goes with a profiler trace (a folder, .json or .pb); remove it")
    else:
        result = calibrate_topology(measurements, topology, _kind(collective))
    text = yaml_text(result.data)
    written = [path for path in (output, out and out / f"{result.product}.yaml") if path]
    for path in written:
        write_text(path, text)
    if out:
        from ..reports.calibration_plot import calibration_png

        written.append(out / "calibration.png")
        write_bytes(written[-1], calibration_png(result.samples))
    if as_json:
        print_json(calibration_data(result))
    else:
        print(calibration_text(result, "" if written else text))
    if written:
        tell(f"Wrote {', '.join(map(str, written))}")


def _kind(test: str | None) -> str | None:
    from ..simulator.calibration.nccl_log import TESTS, plain_name

    if test is not None and plain_name(test) not in TESTS:
        raise InputError(f"--collective {excerpt(test)} is unknown; {suggest(test, TESTS)}")
    return TESTS[plain_name(test)] if test else None
