"""Forecast the work of counting densely and sparsely, to choose between them or to refuse at once."""

import math
from typing import NamedTuple

from simkit.models.exact.groups import EVENTS, STRATUM, SUMS, TRIALS, X
from simkit.models.exact.lines import FAR, MOST_WORK, SLOW_WORK
from simkit.numerics.arrays import Integers
from simkit.numerics.vectors import routine

HOPELESS = math.log(100 * MOST_WORK)  # forecasts are rough, so only one this large is believed
_LARGEST_LOG = 700.0  # of a count that still fits a float
_FEW_VALUES = 6


class Plan(NamedTuple):
    """How one term could be counted."""

    n: float
    rarer: float  # events or non-events, whichever each stratum has fewer of
    middle: int  # the group at which sparse sweeps from both ends meet
    logs: bool  # the counts would overflow
    window_work: float  # of adding one typical window to another
    dense_work: float  # logarithms, in the unit of MOST_WORK
    sparse_work: float


@routine
def forecast(groups: Integers, slacks: Integers, tie: int) -> Plan:
    """Look at groups whose nuisance columns have these `slacks`, and whose X has the slack `tie`."""
    log_count = largest = log_vectors = 0.0
    n = rarer = widest = trials = events = least = greatest = 0.0
    for g in range(len(groups)):
        trials, events = trials + groups[g, TRIALS], events + groups[g, EVENTS]
        least, greatest = min(least, groups[g, X]), max(greatest, groups[g, X])
        log_vectors += math.log(groups[g, TRIALS] + 1.0)
        if g + 1 == len(groups) or groups[g + 1, STRATUM] != groups[g, STRATUM]:
            ways = _log_choose(trials, events)
            log_count, largest = log_count + ways, max(largest, ways)
            n, rarer = n + trials, rarer + min(events, trials - events)
            widest, trials, events = max(widest, min(events, trials - events)), 0.0, 0.0
    middle, passed = 0, 0.0
    while passed + math.log(groups[middle, TRIALS] + 1.0) / 2 < log_vectors / 2:
        passed += math.log(groups[middle, TRIALS] + 1.0)
        middle += 1

    log_states, on_lattice = math.log1p(widest), tie == 0
    for j in range(1, len(slacks)):
        log_states += min(math.log(distinct_sums(groups, SUMS + j, middle, rarer, n)), log_vectors / 2)
        on_lattice &= slacks[j] == 0
    logs, width = log_count > _LARGEST_LOG, 1 + rarer * (greatest - least) / 2
    log_half = min(log_vectors / 2, (log_count + largest) / 2, _log_choose(n / 2, min(rarer, n / 4)) + 1)
    # In a 2x2 table the first group's events fix T, so its windows hold one count.
    window_work = (width / 2 if len(groups) > 2 else 1.0) * (SLOW_WORK if logs else 1.0)
    dense_work = min(log_states, log_vectors, log_count) + math.log(len(groups) * window_work)
    sparse_work = min(log_half, log_states + math.log(width)) + math.log(400.0)
    return Plan(n, rarer, middle, logs, window_work, dense_work if on_lattice else math.inf, sparse_work)


@routine
def distinct_sums(groups: Integers, column: int, middle: int, rarer: float, n: float) -> float:
    """Guess how many partial sums a column has at the `middle`, where `rarer` of `n` rows are counted."""
    # A sum that is fixed overall varies only as far as both sides can vary it.
    before, after = _spread(groups[:middle], column), _spread(groups[middle:], column)
    if not (before > 0 and after > 0):
        return 1.0
    spanned = 1 + 4 * math.sqrt(rarer / n * before * after / (before + after))
    return min(spanned, _mixtures(groups, column, rarer))  # a lattice may be mostly gaps


@routine
def _mixtures(groups: Integers, column: int, events: float) -> float:
    """Count the usual ways to share the events among a column's distinct values, if those are few."""
    passed = -FAR
    for distinct in range(_FEW_VALUES + 1):
        following = FAR
        for g in range(len(groups)):
            following = min(following, groups[g, column]) if groups[g, column] > passed else following
        if following == FAR:
            return math.exp((distinct - 1) * math.log1p(2 * math.sqrt(events / distinct)))
        passed = following
    return math.inf


@routine
def _log_choose(n: float, k: float) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


@routine
def _spread(groups: Integers, column: int) -> float:
    """Give a column's sum of squares about its mean."""
    n = total = squares = 0.0
    for g in range(len(groups)):
        trials, value = groups[g, TRIALS], float(groups[g, column] - groups[0, column])
        n, total, squares = n + trials, total + trials * value, squares + trials * value * value
    return squares - total * total / n if n else 0.0
