"""Count densely: each state holds a window of counts over consecutive values of T.

A line's windows form a table of events by T, to which groups are added in place. Every window starts on a
whole vector and has a vector of zeros on either side, so that it can be added without minding its ends.
"""

import math

import numpy as np

from simkit.models.exact.groups import TRIALS, X
from simkit.models.exact.lines import (
    END,
    FAR,
    FEWEST,
    FIRST,
    HELD,
    LOW,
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
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.vectors import WIDTH, fma, inline, load, routine, spread, store, total

# Columns of a line's table, which has a row for each number of events: the range of T so far, and the place
# that T = 0 would have among the counts.
_LOW, _HIGH, _ORIGIN = range(3)


@routine
def add_to_windows(
    old: Layer,
    lines: Integers,
    order: Integers,
    run: Integers,
    ways: Floats,
    logs: bool,
    dry_run: bool,
    table: Integers,
    new: Layer,
    tally: Tally,
) -> Tally:
    """Add a run of groups that differ in X alone, and append the resulting states to `new`.

    A `dry_run` gives the states their room, and leaves the counts alone.
    """
    (found, cells, work), trials = tally, len(ways) - len(run)
    for i in range(len(lines)):
        line, members = lines[i], order[lines[i - 1, END] if i else 0 : lines[i, END]]
        if not len(members):
            continue
        # A first pass without counts finds how wide each window will grow.
        last = _start_table(table, old.states, members, line, trials)
        first, most = line[FIRST], min(last + trials, line[MOST])
        work += _add_run(table, line, last, run, ways, logs, new.counts[:0])
        end = kept = cells
        for events in range(most, first - 1, -1):
            size = table[events, _HIGH] - table[events, _LOW] + 1
            if size <= 0:
                continue
            if found == len(new.states):
                return Tally(found, cells, math.inf)
            table[events, _ORIGIN] = end - table[events, _LOW]
            put_state(new.states[found], line, run[0], events, end, size)
            new.states[found, LOW] = table[events, _LOW]
            end += (size + 2 * WIDTH - 1) & -WIDTH
            if events >= line[FEWEST]:  # the others only help on the way, and the next line takes their room
                found, kept = found + 1, end
            work += STATE_WORK + size
        if end > len(new.counts) or work > MOST_WORK:
            return Tally(found, cells, math.inf)
        start, cells = cells, kept
        if dry_run:
            continue
        clear(new.counts, start, end, logs)
        _start_table(table, old.states, members, line, trials)
        for s in members:
            place = table[old.states[s, HELD], _ORIGIN] + old.states[s, LOW]
            _add(new.counts, place, old.counts, old.states[s, START], old.states[s, SIZE], 1.0 - logs, logs)
        _add_run(table, line, last, run, ways, logs, new.counts)
    return Tally(found, cells, work)


@inline
def clear(counts: Floats, start: int, end: int, logs: bool) -> None:
    for place in range(start, end, WIDTH):
        store(counts, place, spread(-math.inf if logs else 0.0))


@inline
def dot(left: Floats, a: int, right: Floats, b: int, size: int, logs: bool) -> float:
    """Sum the products of two stretches of windows, of which one must run to its window's end."""
    if logs:
        result = -math.inf
        for i in range(size):
            result = log_add(result, left[a + i] + right[b + i])
        return result
    sums = spread(0.0)
    for i in range(0, size, WIDTH):
        sums = fma(load(left, a + i), load(right, b + i), sums)
    return total(sums)


@routine
def log_add(a: float, b: float) -> float:
    larger, gap = max(a, b), abs(a - b)
    return larger + math.log1p(math.exp(-gap)) if gap < 40 else larger


@routine
def _start_table(table: Integers, states: Integers, members: Integers, line: Integers, trials: int) -> int:
    """Enter the ranges of a line's states, and give the most events among them."""
    last = 0
    for s in members:
        last = max(last, states[s, HELD])
    for events in range(line[FIRST], min(last + trials, line[MOST]) + 1):
        table[events, _LOW], table[events, _HIGH] = FAR // 2, -FAR // 2
    for s in members:
        row = table[states[s, HELD]]
        row[_LOW], row[_HIGH] = states[s, LOW], states[s, LOW] + states[s, SIZE] - 1
    return last


@routine
def _add_run(
    table: Integers, line: Integers, last: int, run: Integers, ways: Floats, logs: bool, counts: Floats
) -> float:
    """Add the groups to the table and give the work. Without `counts`, only the ranges grow."""
    first, to_come, own_ways, work = line[FIRST], len(ways) - len(run), 0, 0.0
    for g in range(len(run)):
        trials, x = run[g, TRIALS], run[g, X]
        to_come -= trials
        fewest, most = max(first, line[FEWEST] - to_come), min(last + trials, line[MOST])
        # Going down, each row is read before the group is added to it.
        for events in range(most, fewest - 1, -1):
            row = table[np.uint64(events)]
            low, high = row[_LOW], row[_HIGH]
            for earlier in range(max(events - trials, first), min(events - 1, last) + 1):
                source, shift = table[np.uint64(earlier)], (events - earlier) * x
                size = source[_HIGH] - source[_LOW] + 1
                work += MOVE_WORK + max(size, 0) * (SLOW_WORK if logs else 1.0)
                if size <= 0:
                    continue
                low, high = min(low, source[_LOW] + shift), max(high, source[_HIGH] + shift)
                if len(counts):
                    place, start = row[_ORIGIN] + source[_LOW] + shift, source[_ORIGIN] + source[_LOW]
                    factor = ways[np.uint64(own_ways + events - earlier)]
                    _add(counts, place, counts, start, size, factor, logs)
            row[_LOW], row[_HIGH] = low, high
            if work > MOST_WORK:
                return math.inf
        first, last, own_ways = fewest, most, own_ways + trials + 1
    return work


@inline
def _add(to: Floats, place: int, source: Floats, start: int, size: int, ways: float, logs: bool) -> None:
    if logs:
        for i in range(size):
            to[place + i] = log_add(to[place + i], source[start + i] + ways)
    else:
        for i in range(place & -WIDTH, place + size, WIDTH):
            store(to, i, fma(load(source, i + start - place), ways, load(to, i)))
