"""`simkit summary`."""

from pathlib import Path
from typing import Annotated

import typer

from simkit.cli import options
lazy from simkit.reporting.summary_tables import summary_table
lazy from simkit.store.stored import Stored


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of results.")],
    format: Annotated[str, typer.Option(help="table, csv, markdown, latex or html.")] = "table",
    measures: Annotated[
        list[str] | None,
        typer.Option("--measures", "--measure", metavar="NAMES", help="Names with commas between, or all."),
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="FACTOR=VALUE", help="Keep these scenarios. May be repeated.")
    ] = None,
) -> None:
    """Print a study's measures with their Monte Carlo errors."""
    names = [name for given in measures or () for name in given.replace(",", " ").split()]
    values: dict[str, list[str]] = {}
    for factor, value in options.conditions(where):
        values.setdefault(factor, []).append(value)
    print(summary_table(Stored(folder), format, names, where=values, abridge=False), end="")
