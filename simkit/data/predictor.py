"""The distribution of a regression's linear predictor, accurate in the tails on which a rare outcome hangs.

Its terms fall into independent parts. Each part is integrated by importance sampling on Sobol points, most
often in one dimension, and the parts are then added by numerical convolution.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from simkit.data.base_rows import MOST_SAMPLED
from simkit.data.drawing import Solved
from simkit.data.population import Population
from simkit.data.regression import Solution, offset_part, slopes_part
from simkit.numerics.arrays import Floats
from simkit.study.process import Column, Process, Regression

_SCRAMBLES = 8
_POINTS_ON_A_LINE = 2**15
_PILOT_POINTS = 2**12
_MAX_CELLS = 2**22  # points times variables, after which no more are taken
_PROPOSAL_SD = 2.0  # of the normal score along which a part changes most
_RARE = 0.01
_BIN = 0.15  # in normal scores


class Weighted(NamedTuple):
    """A discrete distribution."""

    values: Floats
    weights: Floats


class _Part(NamedTuple):
    """Some of the terms, as (scrambles, points). Where there is next to no error, one scramble is enough."""

    slopes: Floats
    offset: Floats
    weights: Floats
    final: bool  # more points cannot be had, or are not needed


class Predictor:
    """The linear predictor less its intercept, on so many `points` for each part and scramble."""

    def __init__(self, process: Process, solved: Solved, regression: Regression, points: int) -> None:
        parts = [_part(process, solved, each, points) for each in _independent_parts(process, regression)]
        self.parts = sorted(parts, key=lambda part: len(part.weights))
        self.final = all(part.final for part in parts)

    def distributions(self, solution: Solution) -> list[Weighted]:
        """Give one distribution for each scramble. It is finest where the risk changes under `solution`."""
        parts = [
            [Weighted(*each) for each in zip(solution.scale * slopes + offset, weights, strict=True)]
            for slopes, offset, weights, _ in self.parts
        ]
        # With each part centred, a partial sum decides the risk near the same threshold as the whole does.
        medians = [_median(part[0]) for part in parts]
        centre = sum(medians)
        condense = partial(_condensed, threshold=-(solution.intercept or 0.0) - centre)
        centred = [
            [Weighted(values - median, weights) for values, weights in part]
            for part, median in zip(parts, medians, strict=True)
        ]

        def add(first: list[Weighted], second: list[Weighted]) -> list[Weighted]:
            repeated = [condense(each) for each in first] * (len(second) // len(first))
            return [_convolved(a, condense(b)) for a, b in zip(repeated, second, strict=True)]

        totals = [condense(each, width=_BIN / 8) for each in reduce(add, centred)]
        return [Weighted(values + centre, weights) for values, weights in totals]


def pooled(distributions: Sequence[Weighted]) -> Weighted:
    """Mix distributions in equal shares."""
    values, weights = (np.concatenate(each) for each in zip(*distributions, strict=True))
    return Weighted(values, weights / len(distributions))


def _independent_parts(process: Process, regression: Regression) -> list[Regression]:
    """Split the terms and the offset into regressions that share no source of variation."""
    linked = {name: each.members[0] for each in process.correlations for name in each.members}
    for name, variable in process.variables.items():
        if name in process.held or isinstance(variable, Column):
            linked[name] = "(rows)"
    pieces = [replace(regression, coefficients=(each,), offset=None) for each in regression.generating]
    pieces.append(replace(regression, coefficients=()))
    parts: dict[frozenset[str], Regression] = {}
    for piece in pieces:
        sources = frozenset(linked.get(name, name) for name in process.ancestry(piece.parents))
        for shared in [each for each in parts if each & sources or each == sources]:
            piece = replace(piece, coefficients=parts.pop(shared).coefficients + piece.coefficients)
            sources |= shared
        parts[sources] = piece
    return [part for part in parts.values() if part.parents or part.offset]


def _part(process: Process, solved: Solved, terms: Regression, points: int) -> _Part:
    pilot = Population(process, solved, terms.parents, _PILOT_POINTS)
    draws, sampled = pilot.dimensions, pilot.base.sampled
    axis, on_a_line = dict.fromkeys(draws, 1.0), len(draws) == 1
    if len(draws) > 1:
        pilot.turn_to({})
        slopes, offset = slopes_and_offset(terms, pilot.whole())
        correlated = [name for each in process.correlations for name in each.members]
        axis = pilot.steepest_axis(slopes + offset, also=correlated)
        on_a_line = terms.offset is None and _is_linear(slopes, pilot)
    settled = pilot.exact or (on_a_line and len(pilot.base.counts) == 1)
    size = (_POINTS_ON_A_LINE, 1) if settled else (points, _SCRAMBLES)
    population = Population(process, solved, terms.parents, *size)
    if on_a_line:
        population.turn_to(axis, _PROPOSAL_SD)
    elif draws and not _RARE <= (terms.prevalence or 0.5) <= 1 - _RARE:
        # With more dimensions the proposal must be narrower, or a few points would take all the weight.
        population.turn_to(axis, _PROPOSAL_SD, across=1 + 0.6 / np.sqrt(len(draws)))
    slopes, offset = slopes_and_offset(terms, population.whole())
    flat = population.flat({"slopes": slopes, "offset": offset})
    finite = np.isfinite(flat.columns["slopes"] + flat.columns["offset"])  # all but points of no weight
    slopes, offset, weights = (
        np.where(finite, each, 0.0) for each in (*flat.columns.values(), flat.row_weights)
    )
    cells = np.prod(population.shape) * len(population.names)
    final = settled or cells > _MAX_CELLS or (sampled and points >= MOST_SAMPLED)
    return _Part(slopes, offset, weights, bool(final))


def _is_linear(slopes: Floats, pilot: Population) -> bool:
    """Tell terms that are linear in the normal scores, and so change along one axis alone."""
    scores = np.vstack([np.ones(pilot.shape[1]), *pilot.scores.values()]).T
    if len(slopes) > 1 or not np.isfinite(slopes).all():
        return False
    residuals = slopes[0] - scores @ np.linalg.lstsq(scores, slopes[0])[0]
    return bool(residuals.std() < 1e-9 * slopes.std())


def slopes_and_offset(terms: Regression, population: Population) -> tuple[Floats, Any]:
    offset = offset_part(terms, population.columns)
    slopes = np.atleast_2d(slopes_part(terms, population.columns))
    return slopes, 0.0 if offset is None else offset


def _median(distribution: Weighted) -> float:
    order = np.argsort(distribution.values)
    return float(distribution.values[order[np.searchsorted(np.cumsum(distribution.weights[order]), 0.5)]])


def _convolved(first: Weighted, second: Weighted) -> Weighted:
    return Weighted(
        np.add.outer(first.values, second.values).ravel(), np.outer(first.weights, second.weights).ravel()
    )


def _condensed(distribution: Weighted, threshold: float, width: float = _BIN) -> Weighted:
    """Replace the points of each bin by two with the same first three moments: Gauss's two-point rule.

    A bin is narrow both in normal scores, and on the predictor's own scale near the `threshold`.
    """
    counted = distribution.weights > 1e-18
    values, weights = distribution.values[counted], distribution.weights[counted]
    order = np.argsort(values)
    values, weights = values[order], weights[order]
    scores = np.arange(-7, 7, width)
    edges = np.concatenate(
        [
            np.searchsorted(np.cumsum(weights), ndtr(scores) * weights.sum()),
            np.searchsorted(values, threshold + np.sinh(scores)),
            [0],
        ]
    )
    starts = np.unique(edges[edges < len(values)])
    mass = np.add.reduceat(weights, starts)
    mean = np.add.reduceat(weights * values, starts) / mass
    deviations = values - np.repeat(mean, np.diff(starts, append=len(values)))
    squares = weights * deviations**2
    variance = np.add.reduceat(squares, starts) / mass + 1e-300
    shift = np.add.reduceat(squares * deviations, starts) / mass / variance / 2
    reach = np.sqrt(shift**2 + variance)
    upper_share = (1 - shift / reach) / 2
    return Weighted(
        np.concatenate([mean + shift - reach, mean + shift + reach]),
        np.concatenate([mass * (1 - upper_share), mass * upper_share]),
    )
