"""Search the covariates' declared support for the highest linear predictor.

The log-binomial limit must keep the risk at or below 1 there, and no sample of points reaches its edge.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from simkit.data.inversion import from_scores
from simkit.data.layouts import population_key
from simkit.data.population import Draw, Population
from simkit.data.population_cache import remembered
from simkit.data.solving import solve
from simkit.design.batch import Batch
from simkit.design.layout import Layout
from simkit.language.distributions import Distribution
from simkit.numerics.arrays import Floats, Integers
from simkit.study.process import KEEP, Process

_FAR = 1e60  # stands in for infinity, so that the highest power of a polynomial still decides its sign
_STARTS = 256
_GRID = np.concatenate([[-np.inf], np.linspace(-8, 8, 65), [np.inf]])  # in normal scores


class Corner(NamedTuple):
    """A row of the support."""

    eta: float
    x: Floats  # (p,)
    offset: float
    infinitely_far: bool


class Support(Population):
    """The covariates at any normal scores. A copula leaves the support as it is, so it is ignored."""

    def __init__(self, process: Process, layout: Layout, reference: Batch) -> None:
        names = [*layout.formula.covariates, *({KEEP} & process.variables.keys())]
        super().__init__(process, solve(process, names), names, 1)
        self.layout, self.reference = layout, reference
        self.far: Any = False
        formula = layout.formula
        is_small = len(self.base.counts) <= _STARTS and len(layout.terms) <= 4
        scaled = any(
            factor.coding == "scale" for factor in formula.factors
        )  # then rows depend on `reference`
        self.key = is_small and not scaled and (formula, layout.terms, population_key(process, names))

    def choose_branches(self, sizes: Mapping[Draw, int]) -> dict[Draw, int]:
        return {}

    def from_dimension(self, draw: Draw, distribution: Distribution, arguments: Sequence[Any]) -> Any:
        values = from_scores(distribution, self.scores[draw], arguments)
        self.far = self.far | np.isinf(values)
        return np.clip(values, -_FAR, _FAR)

    def highest(self, beta: Floats) -> Corner:
        """Climb one coordinate at a time, from the best few of many starts."""
        rng = np.random.default_rng(0)
        starts = max(_STARTS, len(self.base.counts))
        scores, rows = (
            rng.standard_normal((len(self.dimensions), starts)),
            np.arange(starts) % len(self.base.counts),
        )
        corners = []
        # One coordinate alone is searched from end to end, so neither its start nor a second sweep matters.
        simple = len(self.dimensions) == len(self.base.counts) == 1
        for start in np.argsort(-self._predict(scores, rows, beta)[0], kind="stable")[
            [0] if simple else [0, 1, starts // 8]
        ]:
            point, row, height = scores[:, start].copy(), rows[start], -np.inf
            for _ in range(1 if simple else 10):
                for dimension in range(len(point)):
                    point[dimension] = self._best_score(point, row, dimension, beta)
                every_row = np.arange(len(self.base.counts))
                eta, X, offset, far = self._predict(
                    point[:, None].repeat(len(every_row), axis=1), every_row, beta
                )
                row = eta.argmax()
                if not eta[row] > height + 1e-12:
                    break
                height = eta[row]
            corners.append(Corner(eta[row], X[:, row], offset[row], far[row]))
        return max(corners, key=lambda corner: corner.eta)

    def _best_score(self, point: Floats, row: int, dimension: int, beta: Floats) -> float:
        """Zoom in on the best value of one coordinate: an end, a peak, or the edge of `keep`."""
        best, grid = point[dimension], _GRID
        for width in 0.25 / 32.0 ** np.arange(6):
            tried = np.concatenate([[best], grid])
            scores = point[:, None].repeat(len(tried), axis=1)
            scores[dimension] = tried
            eta = self._predict(scores, np.full(len(tried), row), beta)[0]
            best = tried[eta.argmax()]
            if np.isinf(best) or eta.max() in (eta[1], eta[-1]) and grid is _GRID:
                break
            grid = best + np.linspace(-width, width, 65)
        return float(best)

    @np.errstate(all="ignore")
    def _predict(self, scores: Floats, rows: Integers, beta: Floats) -> tuple[Floats, Floats, Floats, Any]:
        if self.key and scores.size <= _STARTS:  # scenario after scenario tries these same points
            key = (self.key, scores.tobytes(), rows.tobytes())
            X, offset, possible, far = remembered(key, partial(self._rows_at, scores, rows))
        else:
            X, offset, possible, far = self._rows_at(scores, rows)
        eta = (X[beta != 0] * beta[beta != 0, None]).sum(axis=0) + offset
        return np.where(possible & ~np.isnan(eta), eta, -np.inf), X, offset, far

    def _rows_at(self, scores: Floats, rows: Integers) -> tuple[Floats, Floats, Any, Any]:
        self.shape, self.far = (1, len(rows)), np.zeros((1, len(rows)), bool)
        self.place(rows)
        self.scores = dict(zip(self.dimensions, scores[:, None], strict=True))
        self.add(self.names)
        batch = Batch({name: self.columns[name] for name in self.names}, np.array([len(rows)]))
        offsets = (part.evaluate(batch.columns) for part in self.layout.formula.offsets)
        possible = np.abs(batch.columns[KEEP][0]) > 0 if KEEP in batch.columns else True
        X = self.layout.matrix(batch, self.reference)[0]
        return X, sum(offsets, np.zeros(self.shape))[0], possible, self.far[0]
