"""The `hlosim` command. Exit codes: 1 a check failed, 2 bad input, 3 deadlock."""

import gc
import sys
from typing import Annotated

import typer

from ..common.errors import DeadlockError, InputError
from .calibrate import calibrate
from .listing import list_all
from .options import tell
from .replication import replication
from .rewrite import evaluate, opt
from .simulate import compare, run
from .sweep import sweep
from .tune import tune

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run)
app.command()(compare)
app.command()(sweep)
app.command()(tune)
app.command()(calibrate)
app.command()(opt)
app.command("eval")(evaluate)
app.command()(replication)
app.command("list")(list_all)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"hlosim {version('hlosim')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Simulate the step time of a JAX/XLA program on a cluster you do not have."""


def main(arguments: list[str] | None = None) -> None:
    # A program is millions of small objects that live to the end: look for garbage less often.
    gc.set_threshold(100_000, 20, 100)
    try:
        app(arguments, prog_name="hlosim")
    except (InputError, DeadlockError) as error:
        tell(f"error: {error}")
        sys.exit(3 if isinstance(error, DeadlockError) else 2)
