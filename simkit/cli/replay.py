"""`simkit replay`."""

from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from simkit.cli import options
lazy from simkit.estimands.rows import NUMBERS
lazy from simkit.models.exact.model import TOO_LARGE_ADVICE
lazy from simkit.reporting.formats import Table, render
lazy from simkit.reporting.numerals import Numeral
lazy from simkit.running.progress import Progress
lazy from simkit.running.results import load
lazy from simkit.simulation.replicates import simulate


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")],
    replicate: Annotated[int, typer.Option(metavar="R", help="The replicate, counted from 1.")],
    where: Annotated[
        list[str] | None, typer.Option(metavar="FACTOR=VALUE", help="Choose the scenario. Repeatable.")
    ] = None,
    data_only: Annotated[
        bool, typer.Option("--csv", help="Print only the data, as CSV with every digit.")
    ] = False,
) -> None:
    """Show one replicate's data and fits."""
    factors = options.each_once("--where", options.conditions(where))
    results = load(folder)
    scenario, data = results.scenario(factors), results.dataset(replicate, **factors)
    if data_only:
        print(render(Table(list(data), _rows(data, exact=True)), "csv"), end="")
        return
    columns = ["method", "estimand", "truth", *NUMBERS, "status", "separation"]
    fits = results.read_replicates([scenario.label], columns=columns, replicates=[replicate])
    print(render(Table(list(data), _rows(data), f"Data of replicate {replicate}: {scenario.label}", keys=0)))
    notes = [TOO_LARGE_ADVICE] if (fits["status"] == "too_large").any() else []
    print(render(Table(columns, _rows(fits), "Fits", notes, keys=2)), end="")
    # Tracebacks are not stored, so the fits that raised one are made again.
    if failed := fits.loc[fits["status"] == "error", ["method", "estimand"]].to_numpy().tolist():
        again = simulate(scenario, replicate - 1, replicate, list(map(tuple, failed)))
        Progress(shown=True).show_tracebacks(again.tracebacks)


def _rows(frame: pd.DataFrame, exact: bool = False) -> list[list[Any]]:

    def cell(value: Any) -> Any:
        return Numeral(repr(value)) if exact and isinstance(value, float) and value == value else value

    return [list(map(cell, row)) for row in frame.itertuples(index=False)]
