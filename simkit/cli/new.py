"""`simkit new`: write a commented study to start from."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from simkit.errors import SimkitError
lazy from simkit.analysis.starter import study_path, write_study
lazy from simkit.analysis.study_from_data import write_imitation
lazy from simkit.reporting.formats import paragraph, printable


def command(
    name: Annotated[str, Argument(help="The study's name, or its file.")],
    file: Annotated[
        Path | None, Option("--from", help="A data file whose covariates and coefficients the study takes.")
    ] = None,
    formula: Annotated[str | None, Option(help="With --from: your analysis, such as 'y ~ x + z'.")] = None,
    event: Annotated[str | None, Option(help="With --from: the outcome's level that is the event.")] = None,
    sheet: Annotated[str | None, Option(help="With --from: the workbook's sheet.")] = None,
) -> None:
    """Write a commented study to start from."""
    path = study_path(name)
    if file is not None and formula is not None:
        files, notes = write_imitation(path, file, formula, event, sheet)
    elif (file, formula, event, sheet) == (None, None, None, None):
        files, notes = write_study(path), []
    else:
        raise SimkitError("a study made from data needs both --from FILE and --formula 'y ~ x'.")
    for note in notes:
        print(paragraph(note))
    print(printable(f"Wrote {', '.join(map(str, files))}."))
    print(printable(f"Next: simkit check {shlex.quote(str(path))}, then simkit run {shlex.quote(str(path))}"))
