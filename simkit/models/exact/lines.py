"""Sort states into lines. Those on a line differ by copies of one row of nuisance values, and adding rows
like that one keeps them on it. So the hashing and the pruning are by line, not by state.
"""

from typing import NamedTuple

import numpy as np

from simkit.models.exact.groups import EVENTS, GOLDEN, STRATUM, SUMS, TRIALS, first_slot, observed_sum
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.compilation import kernel
from simkit.numerics.vectors import inline, routine

# Columns of a table of states: the least T of a window; the place and number of the counts; the state's
# line; and from HELD on, the partial sums, of which the first counts events.
LOW, START, SIZE, LINE, HELD = range(5)
# Columns of a table of lines: the fewest and most events that may be held after the step; the fewest among
# its present states; where those end in the order of `by_line`; and from HELD on, the sums at zero events.
FEWEST, MOST, FIRST, END = range(4)
FAR = 2**62  # beyond any value of T
MOST_WORK = 4e9  # in additions of two counts, for a sweep from either end
SLOW_WORK = 30.0  # what a count costs if it is a logarithm or in a sorted list
MOVE_WORK = 30.0  # what it costs to add one state's counts to another's, apart from the counts
STATE_WORK = 200.0  # what it costs to make a state, apart from its counts


class Layer(NamedTuple):
    """The states after some step, or room for them."""

    states: Integers
    values: Integers  # of T, beside the counts in sorted lists
    counts: Floats


class Tally(NamedTuple):
    """How much of a layer's room is taken, and the work so far, which is infinite once a limit is passed."""

    states: int
    cells: int
    work: float


@kernel
def find_bounds(groups: Integers, slacks: Integers) -> Integers:
    """Give, after each group, rows (column, pivot, low, high): low <= sum - pivot * events <= high.

    A state outside them cannot reach the observed sums. With the least or the greatest of the values still
    to come as the pivot, each remaining row moves the expression in one direction only.
    """
    n_groups, n_sums = len(groups), len(slacks)
    bounds = np.zeros((n_groups, 2 * n_sums - 1, 4), np.int64)
    events = 0
    for g in range(n_groups):
        events += groups[g, EVENTS]
        bounds[g, 0, 2] = bounds[g, 0, 3] = events
    for g in range(n_groups - 2, -1, -1):
        if groups[g, STRATUM] == groups[g + 1, STRATUM]:
            bounds[g, 0, 2] = bounds[g + 1, 0, 2] - groups[g + 1, TRIALS]
            bounds[g, 0, 3] = bounds[g + 1, 0, 3]
    for j in range(1, n_sums):
        observed, rest_trials, rest_sum = observed_sum(groups, SUMS + j), 0, 0
        least = greatest = groups[-1, SUMS + j]
        for g in range(n_groups - 1, -1, -1):
            for side in range(2):
                pivot = greatest if side else least
                goal, rest = observed - pivot * events, rest_sum - pivot * rest_trials
                bound = bounds[g, 2 * j - side]
                bound[0], bound[1] = j, pivot
                bound[2], bound[3] = goal - max(rest, 0) - slacks[j], goal - min(rest, 0) + slacks[j]
            value = groups[g, SUMS + j]
            least, greatest = min(least, value), max(greatest, value)
            rest_trials, rest_sum = rest_trials + groups[g, TRIALS], rest_sum + groups[g, TRIALS] * value
    return bounds


@routine
def find_lines(
    states: Integers, group: Integers, trials: int, bounds: Integers, lines: Integers, slots: np.ndarray
) -> np.int64:
    """Note the line of each state that can go on after `trials` rows like the group's. Count the lines."""
    found = np.int64(0)
    for s in range(len(states)):
        events, line = states[s, HELD], _look_up(states, s, group, lines, found, slots)
        if line == np.uint64(found):
            _prune(lines[line], group, bounds)
            found += 1
        goes_on = min(events + trials, lines[line, MOST]) >= max(events, lines[line, FEWEST])
        states[s, LINE] = np.int64(line) if goes_on else -1
        if goes_on:
            lines[line, END] += 1
            lines[line, FIRST] = min(lines[line, FIRST], events)
    return found


@kernel
def by_line(states: Integers, lines: Integers) -> Integers:
    """List the states line by line (a counting sort). Each line's END goes from its size to its end."""
    order, place = np.empty(len(states), np.int64), 0
    for line in range(len(lines)):
        lines[line, END], place = place, place + lines[line, END]
    for s in range(len(states)):
        if states[s, LINE] >= 0:
            order[lines[states[s, LINE], END]] = s
            lines[states[s, LINE], END] += 1
    return order


@inline
def put_state(state: Integers, line: Integers, group: Integers, events: int, start: int, size: int) -> None:
    """Write the state of a line that holds this many events."""
    state[START], state[SIZE] = start, size
    for j in range(np.uint64(HELD), np.uint64(len(state))):
        state[j] = line[j] + events * group[j + np.uint64(SUMS - HELD)]


@inline
def _look_up(
    states: Integers, s: int, group: Integers, lines: Integers, vacant: np.int64, slots: np.ndarray
) -> np.uint64:
    """Find a state's line, or else enter it in the `vacant` row."""
    new, key, events = np.uint64(vacant), np.uint64(0), states[np.uint64(s), HELD]
    for j in range(np.uint64(HELD), np.uint64(states.shape[1])):
        lines[new, j] = at_zero = states[np.uint64(s), j] - events * group[j + np.uint64(SUMS - HELD)]
        key = (key + np.uint64(at_zero)) * GOLDEN
    slot = np.uint64(first_slot(key, slots))
    while slots[slot] >= 0:
        old, column = np.uint64(slots[slot]), np.uint64(states.shape[1] - 1)
        while lines[old, column] == lines[new, column]:
            if column == HELD:
                return old
            column -= np.uint64(1)
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    slots[slot] = vacant
    return new


@inline
def _prune(line: Integers, group: Integers, bounds: Integers) -> None:
    """Start a line with no states, and note the stretch of it that lies within the bounds."""
    fewest, most = 0, FAR
    for b in range(len(bounds)):
        column = np.uint64(bounds[b, 0])
        now, slope = line[np.uint64(HELD) + column], group[np.uint64(SUMS) + column] - bounds[b, 1]
        low, high = bounds[b, 2] - now, bounds[b, 3] - now
        if slope < 0:
            slope, low, high = -slope, -high, -low
        if slope > 1:
            low, high = -(-low // slope), high // slope
        if slope:
            fewest, most = max(fewest, low), min(most, high)
        else:
            most = most if (low <= 0) & (high >= 0) else -1
    line[FEWEST], line[MOST], line[FIRST], line[END] = fewest, most, FAR, 0
