"""The estimate, limits and tests that one conditional distribution gives. Slopes are per lattice step."""

import math

import numpy as np

from simkit.inference.estimates import Status
from simkit.models.exact.distribution import Distribution, coarsened, write_out
from simkit.models.exact.tails import ABOVE, BELOW, EQUAL, Tails, cut, sum_moments
from simkit.numerics.arrays import Floats
from simkit.numerics.compilation import kernel
from simkit.numerics.vectors import routine

TESTS = ("central", "probability", "score")
_CENTRAL, _PROBABILITY, _SCORE = range(3)
_MEAN, _UPPER_TAIL, _LOWER_TAIL = range(3)  # the equations that are solved for the slope
_EQUALLY_PROBABLE = 1e-7  # relative, as in R's fisher.test


@kernel
def infer(
    found: Distribution, tie: int, test: int, own_share: float, alpha: float, z: float, out: Floats
) -> int:
    """Write the estimate, its error, the limits and the p-value to `out`, and give the status.

    `own_share` of the observed point belongs to each tail: 1, or 1/2 under mid-p. A negative `test` or a zero
    `alpha` skips that work. `z` is the normal quantile, which only starts the search for the limits.
    """
    if not len(found.blocks):
        return Status.TOO_LARGE.value
    has_below = has_above = False
    for b in range(len(found.blocks)):
        block = found.blocks[b]
        has_below |= found.left[block[0]] + found.right[block[2]] < -tie
        has_above |= found.left[block[1] - 1] + found.right[block[3] - 1] > tie
    if not has_below and not has_above:
        return Status.DEGENERATE.value
    tails, null = cut(found, -tie, tie), np.empty((3, 3))
    # Log counts are good to about their last digits, so large counts need a wider notion of a tie.
    noise = 1e-13 * (1 + abs(sum_moments(tails, 0.0, null)))
    if test == _PROBABILITY:
        whole = write_out(found, tie)
        if not len(whole.blocks):
            return Status.TOO_LARGE.value
        out[4] = _probability_test(whole, own_share, _EQUALLY_PROBABLE + noise)
    elif test == _SCORE:
        out[4] = _score_test(found, tie, own_share, noise, null)
    elif test == _CENTRAL:
        tail = min(null[BELOW, 0], null[ABOVE, 0]) + own_share * null[EQUAL, 0]
        out[4] = min(2 * tail / _total(null, 0), 1.0)

    inside = has_below and has_above
    moments, coarse = null.copy(), cut(coarsened(found), -tie, tie)
    equation = np.int64(_MEAN if inside else _UPPER_TAIL if has_below else _LOWER_TAIL)
    start = _approach(coarse, tie, equation, 1.0, 0.0, 0.0, moments)
    if len(coarse.cuts):
        sum_moments(tails, start, moments)
    out[0] = _solve(tails, tie, equation, 1.0, 0.0, start, moments)
    spread = 1 / _deviation(moments)
    out[1] = spread if inside else math.nan
    if alpha:
        for side in range(2):
            sign = 2 * side - 1
            out[2 + side] = sign * math.inf
            if has_above if side else has_below:
                start, logit = out[0] + sign * z * spread, math.log(alpha / (2 - alpha))
                start = _approach(coarse, tie, _UPPER_TAIL + side, own_share, logit, start, moments)
                sum_moments(tails, start, moments)
                out[2 + side] = _solve(tails, tie, _UPPER_TAIL + side, own_share, logit, start, moments)
    if math.isnan(out[0]) or (alpha > 0 and math.isnan(out[2] - out[3])):
        return Status.NOT_CONVERGED.value
    return Status.OK.value if inside else Status.MEDIAN_UNBIASED.value


@routine
def _approach(
    coarse: Tails, tie: int, equation: int, own_share: float, logit: float, slope: float, moments: Floats
) -> float:
    """Improve a starting slope on the coarse distribution, if any, to spare passes over the real one."""
    if not len(coarse.cuts):
        return slope
    sum_moments(coarse, slope, moments)
    root = _solve(coarse, tie, equation, own_share, logit, slope, moments)
    return root if math.isfinite(root) else slope


@routine
def _solve(
    tails: Tails, tie: int, equation: int, own_share: float, logit: float, slope: float, moments: Floats
) -> float:
    """Find the slope at which the mean is as observed, or a tail has this logit. `moments` are at the start.

    Each equation is a log ratio that rises almost linearly with the slope, which suits Halley's method.
    """
    low, high = -math.inf, math.inf
    reach = 0.0
    for _ in range(300):
        value, first, second = _equation(moments, equation, own_share)
        value -= -logit if equation == _LOWER_TAIL else logit
        step = -value / first
        if abs(step * second) < first:
            step /= 1 + step * second / (2 * first)
        if abs(value) < (1e-9 if equation == _MEAN else 1e-5):
            return slope + step
        low, high = (slope, high) if value < 0 else (low, slope)
        if high - low <= 4e-16 * abs(slope):
            return slope
        if low < slope + step < high:
            slope += step
        elif math.isfinite(high - low):
            slope = (low + high) / 2
        else:  # a tail has underflowed, so only the direction is known
            reach = 2 * reach if reach else 10 / max(_deviation(moments), tie + 1.0)
            slope += reach if value < 0 else -reach
        sum_moments(tails, slope, moments)
    return math.nan


@routine
def _equation(moments: Floats, equation: int, own_share: float) -> tuple[float, float, float]:
    """Give the log ratio of what lies above the observed point to what lies below, and two derivatives."""
    below, above = moments[BELOW], moments[ABOVE]
    if equation == _MEAN:
        return math.log(above[1] / abs(below[1])), above[2] / above[1] - below[2] / below[1], 0.0
    upper_share = own_share if equation == _UPPER_TAIL else 1 - own_share
    upper = above[0] + upper_share * moments[EQUAL, 0]
    lower = below[0] + (1 - upper_share) * moments[EQUAL, 0]
    upper_mean, lower_mean = above[1] / upper, below[1] / lower
    curvature = above[2] / upper - upper_mean * upper_mean - below[2] / lower + lower_mean * lower_mean
    return math.log(upper / lower), upper_mean - lower_mean, curvature


@routine
def _probability_test(whole: Distribution, own_share: float, slack: float) -> float:
    """Add up the values of T that are no more probable than the observed one."""
    nearest, highest = 0, -math.inf
    for i in range(len(whole.right)):
        highest = max(highest, whole.right_logs[i])
        if abs(whole.left[0] + whole.right[i]) < abs(whole.left[0] + whole.right[nearest]):
            nearest = i
    tail = total = 0.0
    for log_count in whole.right_logs:
        mass, excess = math.exp(log_count - highest), log_count - whole.right_logs[nearest]
        total += mass
        if excess <= slack:
            tail += mass * (1.0 if excess < -slack else own_share)
    return tail / total


@kernel(inline="always")
def _score_test(found: Distribution, tie: int, own_share: float, noise: float, null: Floats) -> float:
    """Add up the values of T that are at least as far from their null mean as the observed one."""
    total = _total(null, 0)
    mirror = 2 * _total(null, 1) / total
    slack = tie + noise * (abs(mirror) + _deviation(null))
    if abs(mirror) <= slack:
        return 1 - (1 - own_share) * null[EQUAL, 0] / total
    far = np.empty((3, 3))
    sum_moments(cut(found, int(np.ceil(mirror - slack)), int(np.floor(mirror + slack))), 0.0, far)
    beyond = null[BELOW, 0] + far[ABOVE, 0] if mirror > 0 else null[ABOVE, 0] + far[BELOW, 0]
    return min((beyond + own_share * (null[EQUAL, 0] + far[EQUAL, 0])) / total, 1.0)


@kernel(inline="always")
def _total(moments: Floats, power: int) -> float:
    return moments[BELOW, power] + moments[EQUAL, power] + moments[ABOVE, power]


@routine
def _deviation(moments: Floats) -> float:
    mass = _total(moments, 0)
    return math.sqrt(max(_total(moments, 2) / mass - (_total(moments, 1) / mass) ** 2, 0.0))
