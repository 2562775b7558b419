"""The numbers that a study leaves to the population: intercepts, scales of slopes, and quantiles."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.optimize import brentq

from simkit.data.drawing import Solved
from simkit.data.population import Population
from simkit.data.population_cache import remembered
from simkit.data.predictor import Predictor, Weighted, pooled, slopes_and_offset
from simkit.data.regression import (
    Solution,
    linear_predictor,
    listed_intercept,
    risk,
)
from simkit.errors import SimkitError
from simkit.language.expressions import Expression
from simkit.language.functions import numeric
from simkit.language.tree import Call
from simkit.numerics.arrays import Floats
from simkit.study.process import KEEP, Drawn, Process, Regression
from simkit.study.source import placed

_POINTS = 2**16
_FEWEST_POINTS = 2**11  # for each scramble of the accurate integral
_TOLERANCE = 1e-3  # relative
_LARGEST_ERROR = 5e-3  # relative standard error, where no more points can be had
_MAX_ROUNDS = 20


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
        if isinstance(variable, Drawn):
            for call in variable.expression.special_calls:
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
    slopes, offset = slopes_and_offset(regression, population)
    points = population.flat({"slopes": slopes, "offset": offset})
    slopes, offset, weights = points.columns["slopes"][0], points.columns["offset"][0], points.row_weights[0]
    if not np.isfinite(slopes + offset).all():
        raise SimkitError("a term or the offset is not finite in some rows, so nothing can be solved.")
    if regression.auc and not offset.any():
        order = np.argsort(slopes, kind="stable")  # every later sort then finds its work done
        slopes, weights = slopes[order], weights[order]
    spread = np.sqrt((weights * (slopes - (weights * slopes).sum()) ** 2).sum())
    if regression.auc and not spread > 1e-12 * np.abs(slopes).max():
        raise SimkitError("its auc cannot be reached, because its terms do not vary.")

    solution = _solution(
        regression, lambda scale: Weighted(linear_predictor(0.0, scale, slopes, offset), weights), spread
    )
    if KEEP not in (process.original or process).variables:
        _check_risks(regression, solution, slopes, offset)
        regression = replace(regression, cap=True)  # the tails reach beyond any sample
    return solution if population.exact else _refined(process, solved, regression, solution)


def _check_risks(regression: Regression, solution: Solution, slopes: Floats, offset: Floats) -> None:
    risks = risk(regression, linear_predictor(solution.intercept or 0.0, solution.scale, slopes, offset))
    if not 0 <= risks.min() <= risks.max() <= 1:
        worst = risks.max() if risks.max() > 1 else risks.min()
        raise SimkitError(
            f"its {'auc' if regression.auc else 'prevalence'} cannot be reached: "
            f"a risk would be {worst:.4g}, outside "
            "[0, 1]. Lower it or the coefficients, bound the covariates, or set `cap: true`."
        )


def _refined(process: Process, solved: Solved, regression: Regression, solution: Solution) -> Solution:
    """Keep a solution that a more accurate integral confirms, and otherwise solve on that integral."""
    points, tolerance = _FEWEST_POINTS, _TOLERANCE
    predictor = Predictor(process, solved, regression, points)
    for _ in range(_MAX_ROUNDS):
        distributions = predictor.distributions(solution)
        misses = np.array([_misses(regression, solution, each) for each in distributions])
        miss = np.abs(misses.mean(axis=0))
        error = misses.std(axis=0) / np.sqrt(max(len(misses) - 1, 1))
        if (miss + 3 * error < _TOLERANCE).all() and (miss < tolerance).all():
            return solution
        if 4 * error.max() > _TOLERANCE and not predictor.final:
            points *= 4
            predictor = Predictor(process, solved, regression, points)
        elif (miss > tolerance).any():
            predictor_at = partial(_rescaled, predictor, regression, solution, pooled(distributions))
            solution = _solution(regression, predictor_at, 1 / solution.scale)
            tolerance = _TOLERANCE / 10
        elif error.max() < _LARGEST_ERROR:
            return solution
        else:
            break
    raise SimkitError(
        f"its {'prevalence' if regression.prevalence else 'auc'} cannot be solved accurately, as when an "
        "outcome is very rare and a function draws its covariates. Give `Intercept` and the slopes instead."
    )


def _rescaled(
    predictor: Predictor, regression: Regression, solution: Solution, known: Weighted, scale: float
) -> Weighted:
    """Give the predictor's distribution at another scale than that of `solution`, where it is `known`."""
    if regression.offset and scale != solution.scale:
        return pooled(predictor.distributions(solution._replace(scale=scale)))
    return Weighted(known.values * (scale / solution.scale), known.weights)


def _misses(regression: Regression, solution: Solution, predictor: Weighted) -> list[float]:
    """Give the relative errors in the rarer outcome's probability and in the AUC."""
    risks, misses = risk(regression, predictor.values + (solution.intercept or 0.0)), []
    if prevalence := regression.prevalence:
        misses.append((predictor.weights * (risks - prevalence)).sum() / min(prevalence, 1 - prevalence))
    if regression.auc:
        misses.append(_auc(np.clip(risks, 0, 1), predictor.weights) / regression.auc - 1)
    return misses


def _solution(regression: Regression, predictor_at: Callable[[float], Weighted], spread: float) -> Solution:
    """Solve on a distribution of the predictor less its intercept. The scale is sought near 1 / `spread`."""

    def intercept_for(eta: Floats, weights: Floats) -> float:
        if not regression.prevalence:
            return listed_intercept(regression)
        return _root(
            lambda b: (weights * risk(regression, eta + b)).sum() - regression.prevalence,
            -(weights * eta).sum(),
        )

    def auc_at(scale: float) -> float:
        eta, weights = predictor_at(scale)
        return _auc(np.clip(risk(regression, eta + intercept_for(eta, weights)), 0, 1), weights)

    scale = _scale_for(regression.auc, auc_at, spread) if regression.auc else 1.0
    return Solution(intercept_for(*predictor_at(scale)), scale)


def _scale_for(auc: float, auc_at: Callable[[float], float], spread: float) -> float:
    def gap(scale: float) -> float:
        return auc_at(scale) - auc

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
