"""The numbers that a study leaves to the population: intercepts, scales of slopes, and quantiles."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.optimize import brentq

from simkit.data.drawing import Solved
from simkit.data.memory import remembered
from simkit.data.population import Population
from simkit.data.regression import (
    Solution,
    linear_predictor,
    listed_intercept,
    offset_part,
    risk,
    slopes_part,
)
from simkit.errors import SimkitError
from simkit.language.expressions import Expression
from simkit.language.functions import numeric
from simkit.language.tree import Call
from simkit.models.contract import Floats
from simkit.study.process import KEEP, Drawn, Process, Regression
from simkit.study.source import placed

_POINTS = 2**16


def solve(process: Process, names: Iterable[str]) -> Solved:
    """Solve all that these variables and their ancestors need. `keep` plays no part."""
    solved: dict[Any, Any] = {}
    for name in process.ancestry(names):
        variable = process.variables[name]
        if isinstance(variable, Regression) and (variable.prevalence or variable.auc):
            with placed(variable.place):
                solved[name] = remembered(
                    process.identities[name], partial(_regression, process, solved, variable)
                )
        for call in variable.expression.special_calls if isinstance(variable, Drawn) else ():
            if call.function == "quantile":
                key = (call, *sorted(process.identities[each] for each in Expression(call).names))
                with placed(variable.place):
                    solved[call] = remembered(key, partial(_quantile, process, solved, call))
    return solved


def population_of(
    process: Process, names: Iterable[str], points: int, scrambles: int = 1, expected: str = ""
) -> Population:
    """Lay out the population of these variables, among the rows that are kept."""
    names = [*names, *({KEEP} & process.variables.keys())]
    return Population(process, solve(process, names), names, points, scrambles, expected)


def _quantile(process: Process, solved: Solved, call: Call) -> float:
    expression, q = Expression(call.arguments[0]), call.arguments[1]
    population = Population(process, solved, expression.names, _POINTS).whole()
    points = population.flat({"value": numeric(population.value(expression))})
    values, weights = points.columns["value"][0], points.row_weights[0]
    if np.isnan(values).any():
        raise SimkitError("the expression in quantile() is not a number in some rows.")
    order = np.argsort(values, kind="stable")
    return float(
        values[order[min(np.searchsorted(np.cumsum(weights[order]), numeric(q) - 1e-12), len(order) - 1)]]
    )


@np.errstate(all="ignore")
def _regression(process: Process, solved: Solved, regression: Regression) -> Solution:
    population = Population(process, solved, regression.parents, _POINTS).whole()
    offset = offset_part(regression, population.columns)
    points = population.flat(
        {"slopes": slopes_part(regression, population.columns), "offset": 0.0 if offset is None else offset}
    )
    slopes, offset, weights = (
        points.columns["slopes"][0],
        points.columns["offset"][0],
        points.row_weights[0],
    )
    if not np.isfinite(slopes + offset).all():
        raise SimkitError("a term or the offset is not finite in some rows, so nothing can be solved.")
    if regression.auc and not offset.any():
        order = np.argsort(slopes, kind="stable")  # every later sort then finds its work done
        slopes, weights = slopes[order], weights[order]

    def intercept_at(scale: float) -> float:
        if not regression.prevalence:
            return listed_intercept(regression)
        eta = linear_predictor(0.0, scale, slopes, offset)
        return _root(
            lambda b: (weights * risk(regression, eta + b)).sum() - regression.prevalence,
            -(weights * eta).sum(),
        )

    def risks_at(scale: float) -> Floats:
        return risk(regression, linear_predictor(intercept_at(scale), scale, slopes, offset))

    scale = _scale_for(regression.auc, risks_at, slopes, weights) if regression.auc else 1.0
    risks = risks_at(scale)
    if not 0 <= risks.min() <= risks.max() <= 1 and KEEP not in process.variables:
        worst = risks.max() if risks.max() > 1 else risks.min()
        raise SimkitError(
            f"its {'auc' if regression.auc else 'prevalence'} cannot be reached: "
            f"a risk would be {worst:.4g}, outside "
            "[0, 1]. Lower it or the coefficients, bound the covariates, or set `cap: true`."
        )
    return Solution(intercept_at(scale), scale)


def _scale_for(auc: float, risks_at: Callable[[float], Floats], slopes: Floats, weights: Floats) -> float:

    def gap(scale: float) -> float:
        return _auc(np.clip(risks_at(scale), 0, 1), weights) - auc

    spread = np.sqrt((weights * (slopes - (weights * slopes).sum()) ** 2).sum())
    if not spread > 1e-12 * np.abs(slopes).max():
        raise SimkitError("its auc cannot be reached, because its terms do not vary.")
    low, best = 0.0, gap(0.0)
    if best > 0:
        raise SimkitError(f"its auc cannot be reached: the offset alone gives {best + auc:.3f}.")
    for high in 2.0 ** np.arange(-2, 11) / spread:
        if (reached := gap(high)) > 0:
            return float(brentq(gap, low, high, rtol=1e-10, xtol=1e-12 / spread))
        low, best = high, np.fmax(best, reached)
    raise SimkitError(
        f"its auc cannot be reached: with these covariates the most is {best + auc:.3f}. "
        "Lower it, or add a continuous covariate."
    )


def _auc(risks: Floats, weights: Floats) -> float:
    """Give the chance that a case has a higher true risk than a control, with ties counted half."""
    order = np.argsort(risks, kind="stable")
    risks, weights = risks[order], weights[order]
    starts = np.flatnonzero(np.diff(risks, prepend=-1.0))
    cases, controls = np.add.reduceat(weights * risks, starts), np.add.reduceat(weights * (1 - risks), starts)
    return float((cases * (np.cumsum(controls) - controls / 2)).sum() / (cases.sum() * controls.sum()))


def _root(rising: Callable[[float], float], guess: float) -> float:
    for reach in 4.0 ** np.arange(1, 30):
        if rising(guess - reach) < 0 < rising(guess + reach):
            return float(brentq(rising, guess - reach, guess + reach, xtol=1e-14))
    raise SimkitError("no intercept gives this prevalence. Are the coefficients far too large?")
