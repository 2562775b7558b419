"""What `run` and `reproduce` have in common."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from simkit.errors import SimkitError
lazy from simkit.study.reading import parse_override, read_study
lazy from simkit.study.resolved import Study

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.", show_default=False)]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The results folder; by default results/NAME.")]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", help="Worker processes; by default one for each core.")
]
Replicates = Annotated[str | None, typer.Option(metavar="R", help="Use this many replicates, or 'exact'.")]
Changes = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Replace a factor, or a value by its dotted path. Repeatable."
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Fit on this Dask scheduler's workers.")
]
NoReport = Annotated[bool, typer.Option("--no-report", help="Do not write report.html.")]


def read(path: Path, changes: list[str] | None, replicates: str | None) -> Study:
    count = None if replicates is None else parse_override(f"replicates={replicates}")[1]
    return read_study(path, each_once("--set", map(parse_override, changes or ())), count)


def conditions(where: list[str] | None) -> list[tuple[str, str]]:
    """Read each --where FACTOR=VALUE."""
    pairs = []
    for text in where or ():
        factor, equals, value = text.partition("=")
        if not equals:
            raise SimkitError(f"--where takes FACTOR=VALUE, such as n=50, not {text!r}.")
        pairs.append((factor.strip(), value.strip()))
    return pairs


def each_once(option: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse two values for one key, of which the last would otherwise win unseen."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if values.setdefault(key, value) != value:
            hint = f' For several levels, write --set "{key}=[a, b]".' if option == "--set" else ""
            raise SimkitError(f"{option} gives {key} two values, and takes one.{hint}")
    return values


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Interrupted. Finished fits are kept: run the same command to go on.", file=sys.stderr)
        raise typer.Exit(130) from None
