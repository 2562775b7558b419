"""A scenario's population, as weighted points.

What is held fixed contributes its distinct rows. A draw with few values branches into all of them,
weighted by their probabilities. Every other draw takes one dimension of scrambled Sobol points.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import lru_cache, reduce
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
lazy from scipy.stats import qmc

from simkit.data.base_rows import base_rows
from simkit.data.drawing import Drawing, Solved, correlate
from simkit.data.inversion import from_scores
from simkit.data.streams import cholesky
from simkit.design.batch import Batch, constant_column
from simkit.language.distributions import DISTRIBUTIONS, Distribution
from simkit.language.tree import Call
from simkit.numerics.arrays import Floats, Integers
from simkit.study.process import KEEP, Correlation, Drawn, Process, Regression, Variable
from simkit.study.source import PlacedError

Draw = tuple[str, int]  # a variable, and which of its draws

_CACHED = 2**20  # numbers in the largest array that is kept for the next scenario
_PROPOSAL_SD = 1.5  # of a normal score, in importance sampling
_BRANCHES = 64  # beside Sobol points
_BRANCHES_ALONE = 2**20  # times the distinct rows, where branching alone makes the population exact


class NothingKept(PlacedError):
    """`keep` left none of a population's points."""


class Population(Drawing):
    """The first axis runs over branches, the second over scrambles, base rows and Sobol points.

    Call `add` to evaluate the variables. Where `expected` names a Poisson outcome, it gets its mean.
    """

    def __init__(
        self,
        process: Process,
        solved: Solved,
        names: Iterable[str],
        points: int,
        scrambles: int = 1,
        expected: str = "",
    ) -> None:
        self.names, self.scrambles = process.ancestry(names), scrambles
        self.base = base_rows(process, solved, self.names, points, scrambles)
        counts = self.base.counts
        sizes = _draw_sizes(process, [name for name in self.names if name not in self.base.columns], expected)
        self.branched = self.choose_branches(sizes)
        self.dimensions = sorted(sizes.keys() - self.branched.keys())
        self.exact = not (self.dimensions or self.base.sampled)
        self.scrambles = 1 if self.exact else scrambles
        branches = int(np.prod(list(self.branched.values())))
        share = max(points // max(branches // 4, 1), 64) / len(counts)
        each = 1 << max(int(np.ceil(np.log2(share))), 0) if self.dimensions else 1
        super().__init__(process, solved, (branches, self.scrambles * len(counts) * each))
        self.place(np.repeat(np.arange(len(counts)), each))
        own_shares = np.tile(np.repeat(counts / counts.sum(), each), self.scrambles)
        self.masses: dict[Draw, Any] = {("", 0): own_shares[None]}
        self.scores: dict[Draw, Floats] = {}
        self.far_out: Any = np.False_  # points beyond where samples reach

    @property
    def weights(self) -> Floats:
        """Give numbers in proportion to each point's probability, before `keep`."""
        return np.broadcast_to(
            reduce(np.multiply, [self.masses[draw] for draw in sorted(self.masses)]), self.shape
        )

    def choose_branches(self, sizes: Mapping[Draw, int]) -> dict[Draw, int]:
        """Branch the draws nearest the outcome first. `sizes` has their numbers of values, or 0 for many."""
        everything = float(np.prod(list(sizes.values()), dtype=float)) * len(self.base.counts)
        room = np.inf if 0 < everything <= _BRANCHES_ALONE else _BRANCHES
        branched: dict[Draw, int] = {}
        for draw, size in sizes.items():
            if size and (size <= room or not branched):
                branched[draw], room = size, room / size
        return branched

    def place(self, rows: Integers) -> None:
        """Start from these base rows, one for each point of a scramble."""
        self.columns = {
            name: np.broadcast_to(values[:, rows], (self.scrambles, len(rows))).reshape(1, -1)
            for name, values in self.base.columns.items()
        }

    def whole(self) -> Self:
        self.add(self.names)
        return self

    def with_value(self, name: str, value: Any, affected: set[str]) -> Self:
        """Copy the points, with a variable set to one value. Those `affected` are yet to be added."""
        other = copy(self)
        other.masses, other._causes = dict(self.masses), dict(self._causes)
        other.columns = {key: each for key, each in self.columns.items() if key not in affected}
        other.columns[name] = constant_column(value, self.shape[1])
        return other

    def flat(self, columns: Mapping[str, Any]) -> Batch:
        """Give `columns` as one weighted data set for each scramble, whose weights sum to 1."""
        weights = self.weights
        kept = np.asarray(self.kept((weights > 0) & ~self.far_out))
        if self.far_out.any():  # so far out, a point that cannot be drawn is left out, and is no error
            sound = reduce(
                np.logical_and, (np.isfinite(self.columns[name]) for name in self._causes), self.far_out
            )
            kept = kept | (sound & (weights > 0) & (self.columns.get(KEEP, 1) != 0))
        everywhere, first = kept.all(), np.unravel_index(kept.argmax(), self.shape)

        def by_scramble(values: Any, elsewhere: Any = None) -> Any:
            values = np.broadcast_to(values, self.shape)
            if not everywhere:  # a point that cannot occur may hold anything, so it copies one that can
                values = np.where(kept, values, values[first] if elsewhere is None else elsewhere)
            return (
                values.reshape(self.shape[0], self.scrambles, -1).swapaxes(0, 1).reshape(self.scrambles, -1)
            )

        weights = by_scramble(weights, 0.0)
        totals = weights.sum(axis=1, keepdims=True)
        if not totals.all():
            raise NothingKept(f"{self.process.places['keep']}: next to no row meets this condition.")
        values = {name: by_scramble(each) for name, each in columns.items()}
        return Batch(values, np.full(self.scrambles, weights.shape[1]), weights / totals)

    def draw(
        self, variable: Variable, index: int, distribution: Distribution, arguments: Sequence[Any]
    ) -> Any:
        draw = (variable.name, index)
        if draw in self.branched and distribution.masses:
            digits = np.unravel_index(np.arange(self.shape[0]), list(self.branched.values()))
            values = digits[list(self.branched).index(draw)][:, None]
            masses = np.broadcast_arrays(*distribution.masses(*arguments), values)[:-1]
            self.masses[draw] = np.stack([masses[value][branch] for branch, value in enumerate(values[:, 0])])
            return values.astype(np.float64)
        if draw not in self.dimensions:
            return arguments[0]  # the mean of an `expected` Poisson outcome
        return self.from_dimension(draw, distribution, arguments)

    def from_dimension(self, draw: Draw, distribution: Distribution, arguments: Sequence[Any]) -> Any:
        grid = (len(self.dimensions), self.shape[1] // self.scrambles, self.scrambles)
        alone = not any(draw[0] in correlation.members for correlation in self.process.correlations)
        if alone and not self.scores and np.prod(grid) <= _CACHED and not any(map(np.ndim, arguments)):
            # Inverting a distribution is slow, and scenario after scenario asks for the same.
            return _inverted(distribution, tuple(map(float, arguments)), grid, self.dimensions.index(draw))
        if not self.scores:
            self.turn_to({})
        return from_scores(distribution, self.scores[draw], arguments)

    def steepest_axis(self, outcome: Any, also: Collection[str] = ()) -> dict[Draw, float]:
        """Find the direction, among the scores of normal draws, in which an outcome changes most.

        Sobol points are at their most even along one axis. Turning this direction onto it leaves the
        distribution as it is, and makes a regression on twenty covariates nearly as easy as on one.
        The scores of the variables in `also` take part, whatever their distribution.
        """
        normal = [
            (name, index)
            for name, index in self.dimensions
            if name in also or _is_normal(self.process.variables[name], index)
        ]
        if not normal:
            return {}
        chosen = self._sobol_scores()[[self.dimensions.index(draw) for draw in normal]]
        weights = self.weights
        means = (weights * np.where(weights > 0, np.nan_to_num(outcome), 0.0)).sum(axis=0) / weights.sum(
            axis=0
        )
        slopes = np.linalg.lstsq(chosen @ chosen.T, chosen @ (means - means.mean()))[0]
        size = np.linalg.norm(slopes)
        return dict(zip(normal, (slopes / size).tolist(), strict=True)) if 1e-12 < size < np.inf else {}

    def turn_to(
        self, axis: Mapping[Draw, float], along_sd: float = _PROPOSAL_SD, across: float = 1.0
    ) -> None:
        """Make the scores, with the first Sobol dimension of the normal draws along `axis`.

        A log link's fit and a rare outcome hang on the tails, so this is importance sampling too: the
        proposal's standard deviation in that dimension is `along_sd`, and in the others `across`.
        """
        scores = self.scores = dict(zip(self.dimensions, self._sobol_scores()[:, None], strict=True))
        widths = {} if across == 1 else dict.fromkeys(self.dimensions, across)
        if axis:
            widths[next(iter(axis))] = along_sd
        for place, (draw, width) in enumerate(widths.items(), start=1):
            self.masses["", place] = np.exp((1 - width**2) * scores[draw] ** 2 / 2)
            scores[draw] = width * scores[draw]
            self.far_out = self.far_out | (np.abs(scores[draw]) > 4.5)
        if axis:
            mirror = np.array(list(axis.values()))
            mirror[0] += np.copysign(1, mirror[0])  # a Householder reflection
            along = sum(part * scores[draw] for part, draw in zip(mirror, axis, strict=True))
            for part, draw in zip(2 * mirror / (mirror @ mirror), axis, strict=True):
                scores[draw] = scores[draw] - part * along
        for correlation in self.process.correlations:
            self._correlate(correlation)

    def _sobol_scores(self) -> Floats:
        return _sobol_scores(len(self.dimensions), self.shape[1] // self.scrambles, self.scrambles)

    def _correlate(self, correlation: Correlation) -> None:
        places = [place for place, name in enumerate(correlation.members) if (name, 0) in self.scores]
        draws = [(correlation.members[place], 0) for place in places]
        if len(draws) > 1:
            mixed = np.stack([self.scores[each] for each in draws], axis=1)
            correlate(mixed, cholesky(tuple(tuple(correlation.matrix[i][j] for j in places) for i in places)))
            self.scores.update(zip(draws, mixed[0][:, None], strict=True))


def _draw_sizes(process: Process, names: list[str], expected: str) -> dict[Draw, int]:
    """Count each draw's values, 0 for many. The latest come first, whatever their order in the file."""
    correlated = {name for correlation in process.correlations for name in correlation.members}
    depth: dict[str, int] = {}
    for name in names:
        depth[name] = 1 + max((depth.get(parent, 0) for parent in process.variables[name].parents), default=0)
    sizes: dict[Draw, int] = {}
    for name in sorted(names, key=lambda name: (-depth[name], name)):
        variable = process.variables[name]
        if name == expected and name not in correlated and is_poisson(variable):
            found = (
                [_values(call) for call in variable.draw_calls[:-1]] if isinstance(variable, Drawn) else []
            )
        elif isinstance(variable, Regression):
            found = [0 if variable.family == "poisson" else variable.categories]
        else:
            found = [_values(call) for call in getattr(variable, "draw_calls", ())]
        sizes |= {(name, index): 0 if name in correlated else size for index, size in enumerate(found)}
    return sizes


def is_poisson(variable: Variable) -> bool:
    if isinstance(variable, Drawn):
        return isinstance(variable.expression.root, Call) and variable.expression.root.function == "poisson"
    return isinstance(variable, Regression) and variable.family == "poisson"


def _is_normal(variable: Variable, index: int) -> bool:
    call = variable.draw_calls[index] if isinstance(variable, Drawn) else None
    return call is not None and call.function.endswith("normal") and call.arguments[2:] == (-np.inf, np.inf)


def _values(call: Call) -> int:
    masses = DISTRIBUTIONS[call.function].masses
    return len(masses(*[0.5] * len(call.arguments))) if masses else 0


@lru_cache(maxsize=16)
def _inverted(
    distribution: Distribution, arguments: tuple[float, ...], grid: tuple[int, int, int], dimension: int
) -> Any:
    return from_scores(distribution, _sobol_scores(*grid)[None, dimension], arguments)


def _sobol_scores(dimensions: int, points: int, scrambles: int) -> Floats:
    """Give normal scores (dimensions, scrambles * points)."""
    make = _make_scores if dimensions * points * scrambles <= _CACHED else _make_scores.__wrapped__
    return make(dimensions, points, scrambles)


@lru_cache(maxsize=12)
def _make_scores(dimensions: int, points: int, scrambles: int) -> Floats:
    sequences = (qmc.Sobol(dimensions, bits=30, rng=np.random.default_rng(seed)) for seed in range(scrambles))
    uniforms = np.concatenate([each.random_base2((points - 1).bit_length())[:points] for each in sequences])
    return np.ascontiguousarray(ndtri(uniforms + 2.0**-31).T)
