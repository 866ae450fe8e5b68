"""The files of `sweep --out`."""

import warnings
from pathlib import Path

from ..common.files import replacing, write_text
from .sweep_table import Sweep, sweep_frame

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_sweep(sweep: Sweep, folder: Path) -> None:
    from .sweep_plots import breakdown_figure, curves_figure

    write_table(sweep, folder / "sweep.csv")
    for name, draw in (("curves.png", curves_figure), ("breakdown.png", breakdown_figure)):
        if figure := draw(sweep):
            with replacing(folder / name) as scratch, warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing from")
                figure.savefig(scratch, dpi=110)
        else:
            (folder / name).unlink(missing_ok=True)  # that of an earlier sweep would mislead


def write_table(sweep: Sweep, path: Path) -> None:
    frame = sweep_frame(sweep).astype(object).map(_as_text)
    write_text(path, frame.to_csv(index=False, lineterminator="\n"))


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
