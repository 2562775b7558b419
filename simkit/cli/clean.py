"""`simkit clean`."""

from pathlib import Path
from typing import Annotated

import typer

lazy from simkit.store.cleaning import clean


def command(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]) -> None:
    """Delete superseded results, keeping the current study's and those of an unfinished run."""
    freed = clean(folder.expanduser())
    size = f"{freed / 1e6:,.1f} MB" if freed >= 1e6 else f"{freed / 1e3:.1f} kB"
    print(f"Deleted {size} of superseded results." if freed else "Nothing is superseded.")
