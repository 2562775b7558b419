"""The replicates of one scenario, method and estimand, with the work that several measures share."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from simkit.estimands.rows import Rows, Truth
from simkit.inference.estimates import Status
from simkit.measures import parts, statistics
from simkit.measures.parts import Part
from simkit.measures.statistics import MISSING, Measured, Moments, Values
from simkit.numerics.arrays import Flags, Floats

COMPUTED_TRUTHS = ("limit", "population", "population_averaged")

Quantity = Callable[[Part], Any]  # gives a value for each replicate of a part


class Replicates:
    """Statistics of any quantity over some replicates. Each goes through them a part at a time."""

    def __init__(self, rows: Rows, kept: Flags | None = None) -> None:
        self._rows, self._kept = rows, kept
        self.n = len(rows.status) if kept is None else int(np.count_nonzero(kept))
        self.enumerated = rows.weight is not None
        # A lone part can stay in memory from one statistic to the next.
        self._held = list(parts.parts_of(rows, kept)) if len(rows.status) <= parts.PART_ROWS else None

    def parts(self) -> Iterable[Part]:
        return self._held or parts.parts_of(self._rows, self._kept)

    def count(self, condition: Quantity) -> int:
        return int(sum([np.count_nonzero(condition(part)) for part in self.parts()]))

    def share(self, hit: Quantity, among: Quantity | None = None) -> Measured:
        """Give the share of hits, which must lie within `among` (None for every replicate)."""
        if not self.enumerated:
            if not (n := self.count(among) if among else self.n):
                return MISSING
            value = self.count(hit) / n
            return Measured(value, (value * (1 - value) / n) ** 0.5)
        value = self.probability(hit) / self.probability(among or (lambda _: slice(None)))
        return Measured(value, 0 * value)

    def probability(self, condition: Quantity) -> float:
        return sum(statistics.total(part.weight[condition(part)]) for part in self.parts())

    def moments(self, quantity: Quantity) -> Moments:
        return Moments(self._values(quantity), self.enumerated)

    def median(self, quantity: Quantity) -> Measured:
        if self.enumerated:
            return statistics.population_median(self._values(quantity))
        return statistics.median(lambda: map(quantity, self.parts()))

    def _values(self, quantity: Quantity) -> Values:
        return ((quantity(part), part.weight) for part in self.parts())


class Cell:
    """What a measure is computed from.

    `every` has all the replicates, and gives the rates of failure and separation. `scored` has those
    that are scored: the same, unless `kept` leaves out the ones in which some method failed.
    """

    def __init__(
        self, rows: Rows, truth: Truth, level: float = 0.95, normal: bool = False, kept: Flags | None = None
    ) -> None:
        self.every = Replicates(rows)
        self.scored = self.every if kept is None else Replicates(rows, kept)
        self.truth, self.truth_se = np.float64(truth.value), truth.se
        self.truth_is_computed = truth.source in COMPUTED_TRUTHS or truth.se > 0
        self.level = level
        self.normal = normal  # use the Monte Carlo errors that assume normal estimates
        self.estimates = self.scored.moments(lambda rows: rows.estimate)
        self.model_variances = self.scored.moments(model_variance)

    @cached_property
    def median(self) -> Measured:
        return self.scored.median(lambda rows: rows.estimate)

    def rejects(self, rows: Part) -> Flags:
        # Exact p-values land on 0.05 itself, give or take rounding error.
        return rows.p_value <= (1 - self.level) * (1 + 1e-9)

    def covering(self, value: float, among: Quantity | None) -> Measured:
        """Give the share of intervals that hold `value`."""
        if value != value:
            return MISSING
        return self.scored.share(lambda rows: (rows.lower <= value) & (value <= rows.upper), among)

    def never_gives(self, has: Quantity) -> bool:
        """Tell a method that has no intervals or tests at all from one whose every fit failed."""
        return self.scored.count(has) == 0 and any(
            (np.isfinite(rows.estimate) & (rows.status == Status.OK.value)).any()
            for rows in self.scored.parts()
        )


def has_interval(rows: Part) -> Flags:
    return rows.lower <= rows.upper


def has_test(rows: Part) -> Flags:
    return rows.p_value >= 0


def model_variance(rows: Part) -> Floats:
    """Give se^2, where the estimate is finite too."""
    return np.where(np.isfinite(rows.estimate), rows.se * rows.se, np.nan)
