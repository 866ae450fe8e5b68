"""The files of `sweep --out`."""

from pathlib import Path

from ..common.files import write_bytes, write_text
from .sweep_table import Sweep, sweep_frame
from .text import csv_cell


def write_sweep(sweep: Sweep, folder: Path) -> None:
    from .plots import png_bytes
    from .sweep_plots import breakdown_figure, curves_figure

    write_table(sweep, folder / "sweep.csv")
    for name, draw in (("curves.png", curves_figure), ("breakdown.png", breakdown_figure)):
        if figure := draw(sweep):
            write_bytes(folder / name, png_bytes(figure))
        else:
            (folder / name).unlink(missing_ok=True)  # that of an earlier sweep would mislead


def write_table(sweep: Sweep, path: Path) -> None:
    frame = sweep_frame(sweep).astype(object).map(lambda v: csv_cell(v) if type(v) is str else v)
    write_text(path, frame.to_csv(index=False))
