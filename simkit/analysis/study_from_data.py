"""Write a study that imitates a real data set: its covariates, and the coefficients fitted to it."""

import keyword
import re
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simkit.analysis import fitting
from simkit.analysis.describe import data_in_words
from simkit.analysis.fitted import Fitted
from simkit.analysis.starter import scalar, write_study
from simkit.design.layout import level_name
from simkit.errors import SimkitError
from simkit.files.data_files import read_table
from simkit.inference.estimates import Status
from simkit.language.formulas import Factor, parse_for_columns
from simkit.numerics.arrays import Floats

MOST_ROWS_TO_DOUBLE = 10_000  # beyond this, other sizes would only slow the study down

STUDY = """\
aim: Can I trust this analysis at my sample size?
# {origin}
# {rows}
seed: 1
replicates: 2000  # a coverage of 95% then has a Monte Carlo error of 0.5%

factors:
  {n}: {sizes}  # yours is {size}

data:
  n: {n}
  # Your complete rows, without their outcomes, drawn with replacement.
  table: {{file: {file}, resample: true}}
  variables:
    {outcome}:
      link: logit
      # {method}
      # They are estimates, so try smaller ones too, and 0 to see how often a test rejects a true null.
      coefficients:
{coefficients}

formula: {formula}

# Look for failures, for bias, and for coverage away from 0.95.
methods:
  wald: {{model: logistic}}
  profile: {{model: logistic, interval: profile}}
  firth: {{model: firth}}
"""


def write_imitation(
    path: Path, file: Path, formula: str, event: str | None = None, sheet: str | None = None
) -> tuple[list[Path], list[str]]:
    """Write the study and its table of covariates. Give the files, and notes on what went into them."""
    fitted, method = _generating_fit(file, formula, event, sheet)
    columns = _Columns(fitted)
    outcome = columns.fresh(str(fitted.sample.outcome.name))
    identified = fitted.estimates.status[0] != Status.NOT_IDENTIFIED
    lines, terms = [], [] if fitted.design.has_intercept else ["0"]
    for place, term in enumerate(fitted.layout.terms):
        if not identified[place]:
            lines.append(f"# {_comment(term)} is left out: it is constant, or a combination of other terms.")
            continue
        key = ":".join(columns.part(*part) for part in fitted.layout.columns[place])
        remark = f"  # {_comment(term)}" if key and key != term else ""
        lines.append(f"{scalar(key or term)}: {fitted.estimates.estimate[0, place]:.10g}{remark}")
        if key:
            terms.append(key)
    if not columns.values:
        raise SimkitError("the formula needs a covariate that varies, as in y ~ x.")
    coefficients = "\n".join(f"        {line}" for line in lines)
    if fitted.design.offset is not None:
        offset = columns.add("offset_value", fitted.design.offset[0])
        coefficients += f"\n      offset: {offset}"
        terms.append(f"offset({offset})")
    size, table = len(fitted.sample.frame), f"{path.stem}_covariates.csv"
    body = STUDY.format(
        origin=_comment(f"From {file.name}, with {fitted.layout.formula.text}."),
        rows=_comment(data_in_words(fitted)),
        n=columns.fresh("n"),
        sizes=[(size + 1) // 2, size, 2 * size] if size <= MOST_ROWS_TO_DOUBLE else [size],
        size=size,
        file=scalar(table),
        outcome=outcome,
        method=method,
        coefficients=coefficients,
        formula=scalar(f"{outcome} ~ {' + '.join(terms)}"),
    )
    text = pd.DataFrame(columns.values).to_csv(index=False, lineterminator="\n", float_format=_shortest)
    return write_study(path, body, {table: text}), [data_in_words(fitted), method]


def _generating_fit(file: Path, text: str, event: str | None, sheet: str | None) -> tuple[Fitted, str]:
    table = read_table(file, sheet)
    formula = parse_for_columns(text, table.frame)
    if formula.has_strata:
        raise SimkitError(
            "a study cannot be made from a formula with strata(), whose model leaves the risks unknown. "
            "Use C() for a few large strata, or `matched` in a study of your own."
        )
    if formula.others:
        raise SimkitError(
            "a study is made from one row for each subject, so its formula cannot have cbind()."
        )
    fit = fitting.fit(text, table, "logistic", event=event, interval="none")
    method = "The true coefficients are the maximum-likelihood estimates from your data."
    if np.ptp(fit.fitted.outcome.y) == 0:
        raise SimkitError(f"{file}: the outcome is the same in every row, so it shows no effect to imitate.")
    if fit.separation != "none":
        fit = fitting.fit(text, table, "firth", event=event, interval="none")
        method = "Your data are separated, so the true coefficients are Firth's estimates from them."
    fit.fitted.coefficients_for()  # raises unless they are finite
    return fit.fitted, method


@dataclass
class _Columns:
    """The table of covariates.

    Levels and scale() become columns of their own. In a resample they would otherwise change meaning with
    the levels drawn and the sample's SD, and so drift away from the true coefficients.
    """

    fitted: Fitted
    values: dict[str, Floats] = field(default_factory=dict)
    taken: set[str] = field(default_factory=lambda: {"Intercept"})
    parts: dict[tuple[Factor, Any], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        numbers = self.fitted.sample.frame.select_dtypes("number").dropna(axis=1)
        covariates = self.fitted.layout.formula.covariates
        self.usable = {name for name in numbers if name in covariates and _identifier(name) == name}
        self.usable -= self.taken
        self.taken |= self.usable

    def part(self, factor: Factor, level: Any) -> str:
        """Give the text that stands for a factor, or for one of its levels, in the study."""
        names, layout = factor.expression.names, self.fitted.layout
        if level is None and factor.coding == "plain" and names <= self.usable:
            self.values |= {name: self.fitted.sample.frame[name].to_numpy() for name in sorted(names)}
            is_term = factor.name in names or re.fullmatch(r"\w+\(([^()]|\([^()]*\))*\)", factor.name)
            return factor.name if is_term else f"I({factor.name})"
        if (factor, level) not in self.parts:
            alone = replace(layout, terms=(factor.name,), columns=(((factor, level),),))
            stem = factor.name if level is None else f"{'_'.join(sorted(names))}_{level_name(level)}"
            self.parts[factor, level] = self.add(stem, alone.matrix(self.fitted.batch)[0, 0])
        return self.parts[factor, level]

    def add(self, stem: str, values: Floats) -> str:
        self.values[name := self.fresh(stem)] = values
        return name

    def fresh(self, stem: str) -> str:
        name = _identifier(stem)
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


def _identifier(text: str) -> str:
    """Make a name that needs no quotes in a formula, in YAML or in a CSV file's header."""
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", text)).strip("_")[:60]
    name = name if name.isidentifier() else f"v{re.sub(r'[^0-9a-zA-Z_]', '', name)}"
    reserved = ("yes", "no", "on", "off", "true", "false", "null", "inf", "infinity", "nan", "na", "pi")
    return f"{name}_" if keyword.iskeyword(name) or name.lower() in reserved else name


def _comment(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _shortest(number: float) -> str:
    return repr(float(number)).removesuffix(".0")
