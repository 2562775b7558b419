"""simkit report"""

from pathlib import Path
from typing import Annotated

import typer

lazy from simkit.reporting.report import write_report
lazy from simkit.running.workers import Workers
lazy from simkit.store.folder import FIGURES
lazy from simkit.store.stored import Stored


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of results.")],
    figures: Annotated[bool, typer.Option(help="Also write each figure as SVG, PDF and PNG.")] = True,
) -> None:
    """Write report.html, and its figures as files."""
    path = write_report(
        Stored(folder), figure_files=figures, mapper=Workers(None, may_fork=True).map_inherited
    )
    print(f"Wrote {path}" + (f", and the figures in {path.parent / FIGURES}" if figures else ""))
