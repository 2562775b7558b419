"""Count sparsely: each state holds a sorted list of the values of T that occur, with their counts."""

import math

import numpy as np

from simkit.models.exact.groups import TRIALS, X
from simkit.models.exact.lines import (
    END,
    FEWEST,
    FIRST,
    HELD,
    LINE,
    MOST,
    MOST_WORK,
    MOVE_WORK,
    SIZE,
    SLOW_WORK,
    START,
    STATE_WORK,
    Layer,
    Tally,
    put_state,
)
from simkit.models.exact.windows import log_add
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.vectors import inline, routine


@routine
def add_to_lists(
    old: Layer,
    lines: Integers,
    order: Integers,
    group: Integers,
    ways: Floats,
    logs: bool,
    tie: int,
    table: Integers,
    new: Layer,
    tally: Tally,
) -> Tally:
    """Add one group, and append the resulting states to `new`. `table` is room for a line's lists."""
    (found, cells, work), trials = tally, group[TRIALS]
    for state in old.states:  # most of the work is known beforehand
        if state[LINE] >= 0:
            line = lines[state[LINE]]
            moves = min(state[HELD] + trials, line[MOST]) - max(state[HELD], line[FEWEST]) + 1
            work += moves * (MOVE_WORK + SLOW_WORK * state[SIZE])
    for i in range(len(lines)):
        line, members = lines[i], order[lines[i - 1, END] if i else 0 : lines[i, END]]
        first, last = line[FIRST], -1
        for s in members:
            last = max(last, old.states[s, HELD])
        for events in range(first, last + 1):
            table[events, SIZE] = 0
        for s in members:
            row = table[old.states[s, HELD]]
            row[START], row[SIZE] = old.states[s, START], old.states[s, SIZE]
        for events in range(max(first, line[FEWEST]), min(last + trials, line[MOST]) + 1):
            size = np.int64(0)
            for earlier in range(max(events - trials, first), min(events, last) + 1):
                added, source = events - earlier, table[earlier]
                work += 5 * size if source[SIZE] else 1
                if found == len(new.states) or cells + size + source[SIZE] > len(new.counts):
                    return Tally(found, cells, math.inf)
                if source[SIZE]:
                    size = _merge(old, source, added * group[X], ways[added], logs, tie, new, cells, size)
            if work > MOST_WORK:
                return Tally(found, cells, math.inf)
            if size:
                put_state(new.states[found], line, group, events, cells, size)
                found, cells, work = found + 1, cells + int(size), work + STATE_WORK
    return Tally(found, cells, work)


@inline
def _merge(
    old: Layer,
    source: Integers,
    shift: int,
    factor: float,
    logs: bool,
    tie: int,
    new: Layer,
    first: int,
    size: np.int64,
) -> np.int64:
    """Merge a shifted list into the one at `first`, from the back, and join ties. Give the new size."""
    (_, values, counts), (_, new_values, new_counts), start = old, new, source[START]
    a, b = first + size - 1, start + source[SIZE] - 1
    end = out = a + source[SIZE]
    while b >= start and a >= first:
        value, other = values[np.uint64(b)] + shift, new_values[np.uint64(a)]
        count = counts[np.uint64(b)] + factor if logs else counts[np.uint64(b)] * factor
        keep = other > value
        new_values[np.uint64(out)] = max(other, value)
        new_counts[np.uint64(out)] = new_counts[np.uint64(a)] if keep else count
        a, b, out = a - keep, b - (not keep), out - 1
    for i in range(np.uint64(b + 1 - start)):
        count = counts[np.uint64(start) + i]
        new_values[np.uint64(first) + i] = values[np.uint64(start) + i] + shift
        new_counts[np.uint64(first) + i] = count + factor if logs else count * factor
    return _join_ties(new_values, new_counts, first, end, tie, logs) if size else end + 1 - first


@inline
def _join_ties(values: Integers, counts: Floats, first: int, end: int, tie: int, logs: bool) -> np.int64:
    last = np.uint64(first)
    for i in range(np.uint64(first + 1), np.uint64(end + 1)):
        if values[i] - values[last] > tie:
            last += np.uint64(1)
            values[last], counts[last] = values[i], counts[i]
        else:
            counts[last] = log_add(counts[last], counts[i]) if logs else counts[last] + counts[i]
    return np.int64(last) + 1 - first
