"""Predictions, marginal means and trends, and standardised contrasts of one fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from simkit.analysis.fitted import Fitted
from simkit.analysis.outcomes import label
from simkit.analysis.sample import as_frame, complete_rows, select_columns
from simkit.design.matrices import Design
from simkit.errors import SimkitError, unknown
from simkit.estimands.contrasts import CONTRASTS
from simkit.estimands.predictions import ROUNDING, linear_predictor
from simkit.estimands.rows import NUMBERS, Inference
from simkit.estimands.sums import row_weights
from simkit.estimands.wald import delta_variance, wald_inference
from simkit.files.data_files import Table
from simkit.inference.estimates import STATUS_NAMES
from simkit.inference.links import inverse_link, mean_slope
from simkit.methods.protocol import CovariateSampling, Question
from simkit.numerics.arrays import Flags, Floats
from simkit.study.table_columns import levels_of
from simkit.study.uses import Use, Uses

MOST_GRID_ROWS = 200_000

Names = str | Sequence[str]


def predictions(fitted: Fitted, data: Any = None) -> pd.DataFrame:
    """Predict each row of `data`, or of the sample. An incomplete row gets missing values."""
    design, complete, index = _rows_to_predict(fitted, data)
    table = _on_every_scale(fitted, design)
    return table.set_axis(np.flatnonzero(complete)).reindex(range(len(index))).set_axis(index)


@np.errstate(all="ignore")
def predicted_means(fitted: Fitted, data: Any = None) -> Floats:
    """Give the same rows' means alone, without the cost of their errors."""
    design, complete, index = _rows_to_predict(fitted, data)
    found = np.full(len(index), np.nan)
    found[complete] = inverse_link(
        fitted.model.link, linear_predictor(fitted.coefficients_for(design), design)
    )[0]
    return found


def marginal_means(fitted: Fitted, by: Names = (), at: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Average the linear predictor over a reference grid, and transform it back."""
    grid, index = _reference_grid(fitted, by, at or {})
    return _on_every_scale(fitted, _averaged(fitted.design_at(grid), len(index))).set_axis(index)


def marginal_trends(
    fitted: Fitted, of: str, by: Names = (), at: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """Average the linear predictor's derivative with respect to `of` over a reference grid."""
    values = covariate(fitted, of)
    if is_factor(fitted, of):
        raise SimkitError(
            f"{of} is a factor, so it has no trend. Ask for marginal means by it, or a contrast."
        )
    grid, index = _reference_grid(fitted, by, at or {})
    step = 1e-4 * (values.std(ddof=0) or 1.0)
    if values.min() > 0:  # stay within the domain of a logarithm
        step = min(step, 1e-4 * grid[of].abs().min() or step)
    slopes, finer = (_derivative(fitted, grid, of, size) for size in (step, step / 2))
    if (
        np.abs(slopes.X - finer.X) > 0.1 * np.abs(finer.X) + 1e-8 * fitted.design.X.std(2)[..., None] / step
    ).any():
        raise SimkitError(f"the formula jumps at this value of {of}, so there is no trend. Choose another.")
    trends = _linear_combinations(fitted, _averaged(finer, len(index)))
    return pd.DataFrame({name: getattr(trends, name) for name in NUMBERS}, index)


def contrast(
    fitted: Fitted, name: str, of: str, values: Sequence[Any] | None, random_covariates: bool
) -> pd.Series:
    """Compare the sample's mean risk with `of` set to each of two values. Ratios are given both ways."""
    if name not in CONTRASTS:
        raise SimkitError(unknown("contrast", name, CONTRASTS))
    if name == "odds_ratio" and fitted.outcome.kind != "binary":
        raise SimkitError("an odds ratio needs a binary outcome. Ask for a risk_ratio or risk_difference.")
    column = covariate(fitted, of)
    values = levels_of(column) if values is None else values
    if np.shape(values) != (2,) or pd.isna(list(values)).any():
        raise SimkitError(f"say which two values of {of} to compare, as values=(reference, exposed).")
    sample = fitted.sample
    low, high = (fitted.design_at(sample.frame.assign(**{of: value}), sample.weights) for value in values)
    fitted.coefficients_for(low, high)  # raises if there are none
    if fitted.is_resampled and not random_covariates:
        raise SimkitError("the bootstrap resamples the covariates too, so they cannot be taken as fixed.")
    pair = tuple(value if isinstance(value, str) else float(value) for value in values)
    question = Question("contrast", name, of=of, values=pair, covariates=CovariateSampling(random_covariates))
    found = fitted.estimator.estimate(fitted.context, fitted.data, [question]).inferences[question]
    row: dict[str, Any] = {key: getattr(found, key)[0] for key in NUMBERS}
    row |= {"status": STATUS_NAMES[found.status[0]], "scale": CONTRASTS[name].scale}
    if name != "risk_difference":
        ratios = np.exp([row["estimate"], row["lower"], row["upper"]])
        row |= dict(zip(("ratio", "ratio_lower", "ratio_upper"), ratios, strict=True))
    return pd.Series(row, name=f"{name} of {of}: {label(values[1])} against {label(values[0])}")


def covariate(fitted: Fitted, name: str) -> pd.Series:
    """Give a variable of the formula's right side."""
    if name not in fitted.layout.formula.covariates:
        raise SimkitError(unknown("covariate", name, sorted(fitted.layout.formula.covariates)))
    return fitted.sample.frame[name]


def is_factor(fitted: Fitted, name: str) -> bool:
    """Tell whether a variable has levels, by its type or because it stands in C()."""
    roots = (factor.expression.root for factor in fitted.layout.levels)
    return name in fitted.levels or any(getattr(root, "name", None) == name for root in roots)


def _rows_to_predict(fitted: Fitted, data: Any) -> tuple[Design, Flags, pd.Index]:
    """Give the design of the complete rows, which rows those are, and the labels of all."""
    if data is None:
        rows = fitted.sample.as_given
        design = fitted.design_at(rows) if fitted.sample.groups else fitted.design
        return design, np.ones(len(rows), bool), rows.index
    formula = fitted.layout.formula
    uses: dict[str, Uses] = dict.fromkeys(formula.covariates, frozenset({Use.NUMBER}))
    for name in formula.covariates & fitted.levels.keys():
        uses[name] = frozenset(level for level in fitted.levels[name] if isinstance(level, str))
    rows = select_columns(Table("the new data", as_frame(data), is_file=False), uses)
    complete = complete_rows(rows, formula.right_side, "the new data")
    if not complete.any():
        raise SimkitError("the new data have no complete row.")
    return fitted.design_at(rows if complete.all() else rows[complete]), complete, rows.index


def _reference_grid(fitted: Fitted, by: Names, at: Mapping[str, Any]) -> tuple[pd.DataFrame, pd.Index]:
    """Cross the levels of factors and two-valued variables, with other variables at their means.

    The variables that tell the results apart come first, so that each result averages a run of rows.
    """
    shown = list(dict.fromkeys([*([by] if isinstance(by, str) else by), *at]))
    axes = {}
    for name in dict.fromkeys([*shown, *sorted(fitted.layout.formula.covariates)]):
        column = covariate(fitted, name)
        if name in at:
            axes[name] = np.atleast_1d(at[name]).tolist()
        elif is_factor(fitted, name) or column.nunique() <= 2:
            axes[name] = levels_of(column)
        elif name in shown:
            raise SimkitError(f"{name} is continuous. Give its values, as in at={{{name!r}: [1, 2]}}.")
        else:
            axes[name] = [np.ma.average(np.ma.masked_invalid(column), weights=row_weights(fitted.design)[0])]
    if not 0 < (size := prod(map(len, axes.values()))) <= MOST_GRID_ROWS:
        raise SimkitError(
            f"the reference grid has {size:,} rows, and must have 1 to {MOST_GRID_ROWS:,}. "
            "Hold some variables at one value with `at`."
        )
    grid = _crossed(axes).to_frame(index=False) if axes else pd.DataFrame(index=[0])
    index = _crossed({name: axes[name] for name in shown}) if shown else pd.Index(["overall"])
    return grid, index.get_level_values(0) if len(shown) == 1 else index


def _crossed(axes: Mapping[str, Sequence[Any]]) -> pd.MultiIndex:
    return pd.MultiIndex.from_product(list(axes.values()), names=list(axes))


def _averaged(design: Design, results: int) -> Design:
    X = design.X.reshape(1, len(design.terms), results, -1).mean(axis=3)
    offset = None if design.offset is None else design.offset.reshape(1, results, -1).mean(axis=2)
    return Design(design.terms, X, np.zeros((1, results)), np.array([results]), offset=offset)


def _derivative(fitted: Fitted, grid: pd.DataFrame, of: str, step: float) -> Design:
    ends = grid[of] - step, grid[of] + step
    below, above = (fitted.design_at(grid.assign(**{of: end})) for end in ends)
    width = (ends[1] - ends[0]).to_numpy()
    offset = None if above.offset is None or below.offset is None else (above.offset - below.offset) / width
    return replace(above, X=(above.X - below.X) / width, offset=offset)


def _linear_combinations(fitted: Fitted, design: Design) -> Inference:
    """Estimate the linear predictor of each row of a design."""
    if fitted.is_resampled and any(factor.coding == "scale" for factor in fitted.layout.formula.factors):
        raise SimkitError(
            "each resample has its own scale(), so its coefficients give no error for a prediction. Write "
            "the term with numbers, as in I((age - 60) / 10). `means` and `contrast` work as it is."
        )
    estimates = fitted.coefficients_for(design)
    eta, variance = (
        linear_predictor(estimates, design)[0],
        delta_variance(design.X[0].T, estimates.covariance),
    )
    # Only least squares estimates a variance, and so has t intervals.
    df = fitted.size - fitted.rank if fitted.model.name == "linear" and not fitted.is_resampled else None
    return wald_inference(eta, variance, np.zeros(len(eta), np.int8), fitted.settings.level, df)


@np.errstate(all="ignore")
def _on_every_scale(fitted: Fitted, design: Design) -> pd.DataFrame:
    """Make the interval on the link's scale, where the estimate is nearest to normal, and transform it."""
    found, link = _linear_combinations(fitted, design), fitted.model.link
    etas, se = np.array([found.estimate, found.lower, found.upper]), found.se
    means, mean_se = inverse_link(link, etas), mean_slope(link, found.estimate) * se
    if fitted.outcome.kind != "binary":
        scales = ({"log_mean": (etas, se)} if link == "log" else {}) | {"mean": (means, mean_se)}
    else:
        log_odds, log_se = etas, se
        if link != "logit":
            # A risk outside [0, 1] has no odds, and a limit out there leaves the odds unbounded.
            possible = np.where(np.abs(means[0] - 0.5) <= 0.5 + ROUNDING, np.clip(means, 0, 1), np.nan)
            log_odds = logit(possible)
            log_se = mean_se / (expit(log_odds[0]) * expit(-log_odds[0]))
        odds = np.exp(log_odds)
        scales = {"log_odds": (log_odds, log_se), "odds": (odds, odds[0] * log_se), "risk": (means, mean_se)}
    columns: dict[str, Floats] = {}
    for name, ((estimate, lower, upper), error) in scales.items():
        columns |= {name: estimate, f"{name}_se": error, f"{name}_lower": lower, f"{name}_upper": upper}
    return pd.DataFrame(columns)
