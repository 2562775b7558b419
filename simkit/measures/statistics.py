"""Shares, means, spreads and medians over replicates, each with its Monte Carlo error.

`weight` is None for simulated replicates. Under enumeration it holds each outcome's probability: the
statistic is then the population's, and its error is 0. Values are NumPy scalars, so that 0/0 is NaN;
callers silence the warnings. Sums avoid BLAS, whose last bits depend on its thread count.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from simkit.numerics.arrays import Floats

NAN = np.float64("nan")
ZERO = np.float64(0)
total = np.add.reduce
_MARK_STEP = 512

Values = Iterable[tuple[Floats, Floats | None]]  # each part's values, with their weights


class Measured(NamedTuple):
    value: float
    mcse: float


MISSING = Measured(NAN, NAN)


class Moments:
    """The mean and central moments of the finite values."""

    def __init__(self, parts: Values, exact: bool) -> None:
        self.exact = exact
        self.n = 0
        found = []
        for values, weight in parts:
            used = np.isfinite(values)
            self.n += int(np.count_nonzero(used))
            if used.any() and (weight is None or weight[used].any()):
                found.append(_moments(values[used], None if weight is None else weight[used]))
        _, self.centre, self.m2, self.m3, self.m4 = _pooled(found) if found else (NAN,) * 5
        self.variance = self.m2 if exact else self.m2 * self.n / (self.n - 1)

    def mean(self) -> Measured:
        return self._measured(self.centre, self.variance / self.n)

    def mean_square_about(self, point: float) -> Measured:
        offset = self.centre - point
        spread = self.m4 - self.m2**2 + 4 * offset * (self.m3 + offset * self.m2)
        return self._measured(self.m2 + offset**2, abs(spread) / (self.n - 1))

    def spread(self, normal: bool) -> Measured:
        """Give the variance. Its error depends on the fourth moment, unless normality is assumed."""
        if self.n < 2:
            return self._measured(self.variance, NAN)
        if normal:
            return self._measured(self.variance, 2 * self.variance**2 / (self.n - 1))
        return self._measured(
            self.variance, (self.m4 - self.variance**2 * (self.n - 3) / (self.n - 1)) / self.n
        )

    def _measured(self, value: float, error_variance: float) -> Measured:
        if value != value:
            return MISSING
        return Measured(value, ZERO if self.exact else error_variance**0.5)


def median(parts: Callable[[], Iterable[Floats]]) -> Measured:
    """Give the median of the values that are not missing, infinite ones included.

    The error is distribution-free: the order statistics sqrt(n) either side of the middle bound an
    interval for the median, and the binomial law says how many standard errors that spans.
    """
    n, marks = 0, []
    for values in parts():
        ordered = np.sort(values)  # NaN sorts last
        ordered = ordered[: ordered.searchsorted(NAN)]
        n += len(ordered)
        marks.append(ordered[_MARK_STEP - 1 :: _MARK_STEP].copy())
    if n == 0:
        return MISSING
    rank = max(1, round((n + 1) / 2 - n**0.5))
    ranks = [rank - 1, (n - 1) // 2, n // 2, n - rank]
    low, below, above, high = ordered[ranks] if len(marks) == 1 else _ranked(parts(), marks, ranks)
    value = (below + above) / 2
    if n == 1 or value != value:
        return Measured(value, NAN)
    return Measured(value, ZERO if low == high else (high - low) * n**0.5 / (2 * (n + 1 - 2 * rank)))


def population_median(parts: Values) -> Measured:
    """Give the median of enumerated outcomes, which are few enough to hold."""
    values, weight = map(np.concatenate, zip(*parts, strict=True))
    possible = ~np.isnan(values) & (weight > 0)
    if not possible.any():
        return MISSING
    values, weight = values[possible], weight[possible]
    order = values.argsort(kind="stable")
    cumulative = weight[order].cumsum()
    # Where exactly half the probability lies below a gap, take the gap's middle, as a sample would.
    low, high = values[order[cumulative.searchsorted(cumulative[-1] * (0.5 + np.array([-1e-12, 1e-12])))]]
    value = (low + high) / 2
    return Measured(value, ZERO if value == value else NAN)


def root(square: Measured) -> Measured:
    """Take a square root, with its delta-method error."""
    value = square.value**0.5
    return Measured(value, square.mcse / (2 * value) if square.mcse else ZERO)


def allowing_for_truth(measure: Callable[[float], Measured], truth: float, truth_se: float) -> Measured:
    """Evaluate a measure at the truth, adding to its error what a computed truth's error moves it by."""
    measured = measure(truth)
    if not truth_se > 0:
        return measured
    above, below = measure(truth + truth_se).value, measure(truth - truth_se).value
    moved = 0 if above == below else (above - below) / 2
    return Measured(measured.value, (measured.mcse**2 + moved * moved) ** 0.5)


def _moments(values: Floats, weight: Floats | None) -> tuple[float, ...]:
    """Give the size, the mean, and the second to fourth central moments."""
    size = len(values) if weight is None else total(weight)
    # Measuring from one of the values gives a constant a variance of exactly 0.
    origin = values[0 if weight is None else weight.argmax()]
    deviation = values - origin
    shift = total(deviation if weight is None else weight * deviation) / size
    deviation -= shift
    power = deviation.copy() if weight is None else weight * deviation
    central = [total(np.multiply(power, deviation, out=power)) / size for _ in range(3)]
    return size, origin + shift, *central


def _pooled(parts: Sequence[tuple[float, ...]]) -> tuple[float, ...]:
    """Move each part's moments to the common mean, by the binomial theorem, and average them."""
    if len(parts) == 1:
        return parts[0]
    sizes, centres, m2, m3, m4 = np.array(parts).T
    size, centre, *_ = _moments(centres, sizes)
    d = centres - centre
    moved = m2 + d * d, m3 + d * (3 * m2 + d * d), m4 + d * (4 * m3 + d * (6 * m2 + d * d))
    return size, centre, *(total(sizes * moment) / size for moment in moved)


def _ranked(parts: Iterable[Floats], marks: Sequence[Floats], ranks: Sequence[int]) -> Floats:
    """Give the values of some ascending ranks, from 0, holding only those near them.

    `marks` has every _MARK_STEP-th value of each sorted part. So the marks below a value tell its rank to
    within a step for each part, and two of them are sure to enclose the ranks.
    """
    ordered = np.sort(np.concatenate(marks))
    first, last = ranks[0] // _MARK_STEP - len(marks), ranks[-1] // _MARK_STEP
    low = ordered[first] if first >= 0 else -np.inf
    high = ordered[last] if last < len(ordered) else np.inf
    passed, between = 0, []
    for values in parts:
        passed += int(np.count_nonzero(values <= low))
        between.append(values[(low < values) & (values < high)])
    # Any number of values may tie with either end.
    near = np.sort(np.concatenate([[low, high], *between]))
    return near.take(np.array(ranks) - passed + 1, mode="clip")
