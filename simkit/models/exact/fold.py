"""Fold one nuisance column z into the windows, by counting stride * x + z in place of x.

A state costs far more than a count, so a few long windows are quicker than many short ones. The stride is
more than the sum of z can differ from its observed value. So that sum is as observed exactly when the new sum
is a whole number of strides from its own observed value, and that number is the change in T.
"""

import math

import numpy as np

from simkit.models.exact.forecast import Plan, distinct_sums
from simkit.models.exact.groups import EVENTS, STRATUM, SUMS, TRIALS, X, reordered, sorted_rows
from simkit.models.exact.lines import MOST_WORK, STATE_WORK
from simkit.numerics.arrays import Integers
from simkit.numerics.compilation import kernel
from simkit.numerics.vectors import routine

_EMPTIEST = 8  # folded windows hold at most about this many cells for each one that is of use


@routine
def best_fold(groups: Integers, plan: Plan) -> tuple[int, int]:
    """Give the column that gains most by folding, and its stride; or (0, 1) if none gains."""
    best, best_stride, best_gain = 0, 1, 1.0
    for column in range(SUMS + 1, groups.shape[1]):
        sums = distinct_sums(groups, column, plan.middle, plan.rarer, plan.n)
        stride = _reach(groups, column) + 1
        gain = sums * (STATE_WORK + plan.window_work) / (STATE_WORK + stride * plan.window_work)
        if gain > best_gain and stride < min(_EMPTIEST * sums, MOST_WORK / plan.window_work):
            best, best_stride, best_gain = column, int(stride), gain
    return best, best_stride


@kernel
def folded(groups: Integers, column: int, stride: int) -> Integers:
    """Replace x by stride * x + z, and drop the column z."""
    width = groups.shape[1] - 1
    result = np.empty((len(groups), width + 1), np.int64)
    for g in range(len(groups)):
        for j in range(width):
            result[g, j] = groups[g, j + (j >= column)]
        result[g, X] = result[g, width] = stride * groups[g, X] + groups[g, column]
    return reordered(result, sorted_rows(result, np.int64(STRATUM)), width)


@routine
def _reach(groups: Integers, column: int) -> float:
    """Bound how far a column's sum can rise or fall while each stratum keeps its number of events."""
    rise, fall, first = 0.0, 0.0, 0
    for end in range(1, len(groups) + 1):
        if end == len(groups) or groups[end, STRATUM] != groups[first, STRATUM]:
            up, down = _rise_and_fall(groups[first:end], column)
            rise, fall, first = rise + up, fall + down, end
    return max(rise, fall)


@routine
def _rise_and_fall(groups: Integers, column: int) -> tuple[float, float]:
    """Measured from any pivot, a sum rises most if the events below it go and all the rows above it join."""
    least, greatest, n, total = math.inf, -math.inf, 0.0, 0.0
    for g in range(len(groups)):
        value, trials = float(groups[g, column]), groups[g, TRIALS]
        least, greatest = min(least, value), max(greatest, value)
        n, total = n + trials, total + trials * value
    rise = fall = math.inf
    for pivot in (least, float(math.floor(total / n)), greatest):
        up = down = 0.0
        for g in range(len(groups)):
            above, below = max(groups[g, column] - pivot, 0.0), max(pivot - groups[g, column], 0.0)
            events, others = groups[g, EVENTS], groups[g, TRIALS] - groups[g, EVENTS]
            up, down = up + others * above + events * below, down + events * above + others * below
        rise, fall = min(rise, up), min(fall, down)
    return rise, fall
