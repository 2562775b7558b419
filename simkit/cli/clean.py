"""`simkit clean`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from simkit.errors import SimkitError
lazy from simkit.reporting.formats import printable
lazy from simkit.store.cleaning import Cleaning, clean


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")],
    yes: Annotated[
        bool, typer.Option("--yes", help="Delete another study's or a longer run's fits without asking.")
    ] = False,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Also delete the fits of runs that were never completed.")
    ] = False,
) -> None:
    """Delete superseded results, keeping the current study's and those of an unfinished run."""
    freed = clean(folder.expanduser(), partial(_approve, yes), unfinished)
    size = f"{freed / 1e6:,.1f} MB" if freed >= 1e6 else f"{freed / 1e3:.1f} kB"
    print(f"Deleted {size} of superseded results." if freed else "Nothing is superseded.")


def _approve(yes: bool, cleaning: Cleaning) -> None:
    lines = [f"To delete: the results of {each.description}, in {each.folder}." for each in cleaning.replaced]
    if cleaning.fits:
        lines.insert(0, f"To delete: {cleaning.fits:,} fits that the current study does not use.")
    if cleaning.unfinished:
        lines.append("To keep: the fits of unfinished runs. --unfinished deletes them too.")
    lines += [f"To keep: {path}, which is not as simkit wrote it." for path in cleaning.foreign]
    for line in lines:
        print(printable(line), flush=True)
    if yes or not (cleaning.fits and any(each.is_precious for each in cleaning.replaced)):
        return
    warning = "some of these fits belong to another study, or to a longer run than the current one"
    if not (sys.stdin and sys.stdin.isatty() and typer.confirm(f"{warning.capitalize()}. Delete them?")):
        raise SimkitError(f"{warning}, so nothing was deleted. To delete them, add --yes.")
