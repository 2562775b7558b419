"""`simkit fit`: analyse one real data set."""

import sys
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from simkit.methods.catalogue import STEPS
lazy from simkit.analysis.describe import data_in_words, describe, warnings_in_words
lazy from simkit.analysis.fitting import fit_each, side_by_side
lazy from simkit.files.data_files import read_table
lazy from simkit.reporting.formats import check_format, paragraph
lazy from simkit.study.yaml_text import read_yaml


def command(
    file: Annotated[Path, Argument(help="A text, Excel, Stata, SPSS, SAS or Parquet file.")],
    formula: Annotated[str, Argument(help="Such as 'y ~ x + z', in quotes.")],
    model: Annotated[
        list[str] | None,
        Option(help="The model; logistic by default. Repeat it to see several side by side."),
    ] = None,
    event: Annotated[str | None, Option(help="The outcome's level that counts as the event.")] = None,
    order: Annotated[str | None, Option(help="An ordinal outcome's levels, as low,medium,high.")] = None,
    weights: Annotated[str | None, Option(help="The column that says how often each row counts.")] = None,
    sheet: Annotated[str | None, Option(help="The workbook's sheet.")] = None,
    interval: Annotated[str | None, Option(help="wald, profile, exact, mid_p or none.")] = None,
    test: Annotated[str | None, Option(help="Such as wald, likelihood_ratio or score.")] = None,
    level: Annotated[float, Option(help="The intervals' confidence level.")] = 0.95,
    covariance: Annotated[str | None, Option(help="Such as model or HC0.")] = None,
    algorithm: Annotated[str | None, Option(help="r_glm gives what R's glm would.")] = None,
    resolution: Annotated[float | None, Option(help="The step to which exact rounds covariates.")] = None,
    m: Annotated[float | None, Option(help="The degrees of freedom of log_f's prior.")] = None,
    format: Annotated[str, Option(help="table, csv, markdown, latex or html.")] = "table",
    seed: Annotated[int, Option(help="Of the random numbers that resamples take.")] = 1,
    **steps: str | None,
) -> None:
    """Analyse one real data set."""
    check_format(format)
    methods = side_by_side(
        [name.strip() for names in model or ["logistic"] for name in names.split(",")],
        {"resolution": resolution, "m": m},
        interval=interval,
        test=test,
        level=level,
        covariance=covariance,
        algorithm=algorithm,
        **{name: _step(name, text) for name, text in steps.items() if text is not None},
    )
    levels = None if order is None else order.split(",")
    fits = [
        fit.fitted
        for fit in fit_each(methods, formula, read_table(file, sheet), weights, event, levels, seed)
    ]
    print(describe(fits, format), end="")
    if format == "csv":  # a table has no room for these
        for note in (data_in_words(fits[0]), *warnings_in_words(fits)):
            print(paragraph(note), file=sys.stderr)


def _step(name: str, text: str) -> Any:
    """Read options and numbers as a study file would. An expression stays as it was typed."""
    is_yaml = text.lstrip().startswith("{") or text.isdecimal()
    return read_yaml(text.encode(errors="replace"), f"--{name}")[0] if is_yaml else text


# Typer reads the options from the signature, where each step takes the place of **steps.
_OF_STEPS = [
    Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, Option(help=text)])
    for name, text in STEPS.items()
]
vars(command)["__signature__"] = signature(command).replace(
    parameters=[*list(signature(command).parameters.values())[:-1], *_OF_STEPS]
)
