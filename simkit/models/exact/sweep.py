"""Count outcome vectors group by group: the multivariate shift algorithm of Hirji, Mehta and Patel (1987).

A state is one value of the partial sums that are conditioned on. It holds the counts of T = sum(x * y),
either densely (windows.py) or sparsely (lists.py).
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.models.exact.groups import DUMMY, STRATUM, TRIALS, hash_table, reordered, sorted_rows
from simkit.models.exact.lines import (
    END,
    FEWEST,
    HELD,
    MOST,
    MOST_WORK,
    SIZE,
    START,
    Layer,
    Tally,
    by_line,
    find_bounds,
    find_lines,
)
from simkit.models.exact.lists import add_to_lists
from simkit.models.exact.windows import add_to_windows, clear
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.compilation import kernel
from simkit.numerics.vectors import WIDTH, aligned, routine

# Limits for one term. With MOST_WORK, they keep a process under 1 GB and a refusal to a few seconds.
MOST_CELLS = 2**24  # counts held after any step; a sparse count and its value take two
MOST_STATES = 2**19
_ROOT_CELLS = 3 * WIDTH  # the one count that a sweep starts from, and the zeros around it


class Counting(NamedTuple):
    """How the counts are held, and what is conditioned on."""

    dense: bool
    logs: bool  # the counts are logarithms
    slacks: Integers  # how far apart equal sums of each held column may be
    tie: int  # the same for X
    dry_run: bool  # only find out whether a dense sweep stays within the limits


def make_room() -> tuple[Integers, Floats]:
    """Reserve room for two passing layers, for two sweeps' results and for lines. Only use takes memory.

    Touching fresh memory costs as much as the counting does, so one batch's fits all share it.
    """
    return np.empty((5, MOST_STATES * 9), np.int64), aligned(4, MOST_CELLS + 2 * _ROOT_CELLS)


@kernel
def sweep(
    groups: Integers, turn: int, stop: int, how: Counting, state_room: Integers, count_room: Floats, half: int
) -> Layer:
    """Add the first `stop` groups, in the room of this `half` (0 or 1). There are no states past a limit.

    From group `turn` on, states with different numbers of events are taken to the end one lot at a time.
    That spares memory, and loses nothing if no two lots can meet in one state.
    """
    bounds, width = find_bounds(groups, how.slacks), HELD + len(how.slacks)
    table = np.empty((bounds[-1, 0, 3] + 1, 3), np.int64)
    result = _room(state_room, count_room, 2 + half, width, how)
    _write_root(result, how.logs)
    first, tally = 0, Tally(1, _ROOT_CELLS, 0.0)
    for start, end in ((np.int64(0), turn), (turn, stop)):
        if start == end:
            continue
        states = result.states[first : tally.states]
        states, first = reordered(states, sorted_rows(states, np.int64(HELD)), width), tally.states
        sizes, part, limits = np.zeros(len(table), np.int64), groups[start:end], bounds[start:end]
        for s in range(len(states)):
            sizes[states[s, HELD]] += 1
        for events in range(len(sizes)):
            lot, states, before = states[: sizes[events]], states[sizes[events] :], tally.work
            if not len(lot):
                continue
            tally = _advance(lot, part, limits, how, table, state_room, count_room, result, tally)
            larger = 0  # lots to come that will cost at least as much
            for later in range(events + 1, len(sizes)):
                larger += sizes[later] > len(lot)
            if not tally.work + (tally.work - before) * larger <= MOST_WORK:
                return Layer(states[:0], result.values, result.counts)
    found, cells, _ = tally
    return Layer(result.states[first:found], result.values[:cells], result.counts[:cells])


@kernel
def sweep_in_place(groups: Integers, events: int, logs: bool, room: Floats) -> Layer:
    """Count densely with only the event total fixed, so that all the groups are one run on one line."""
    states = np.zeros((4, HELD + 1), np.int64)
    root, line, result = Layer(states[:1], states[0, :0], room), states[1:2], states[2:]
    _write_root(root, logs)
    line[0, FEWEST], line[0, MOST], line[0, END] = events, events, 1
    order, table = np.zeros(1, np.int64), np.empty((events + 1, 3), np.int64)
    new, tally = Layer(result, root.values, room), Tally(0, _ROOT_CELLS, 0.0)
    ways, dry_run = _binomials(groups, logs), np.bool_(False)
    tally = add_to_windows(root, line, order, groups, ways, logs, dry_run, table, new, tally)
    return Layer(result[: int(tally.work <= MOST_WORK)], root.values, room)


@kernel(inline="always")
def _advance(
    states: Integers,
    groups: Integers,
    bounds: Integers,
    how: Counting,
    table: Integers,
    state_room: Integers,
    count_room: Floats,
    result: Layer,
    tally: Tally,
) -> Tally:
    """Add the groups to some states of `result`, and append to it the states that they end in."""
    layer, width = Layer(states, result.values, result.counts), states.shape[1]
    room = state_room[4, : result.states.size].reshape(result.states.shape)
    g, side, work = 0, 0, tally.work
    while True:
        run = groups[g : _end_of_run(groups, g) if how.dense else g + 1]
        g, ways = g + len(run), _binomials(run, how.logs)
        slots, trials = hash_table(len(layer.states)), len(ways) - len(run)
        lines = room[: find_lines(layer.states, run[0], trials, bounds[g - 1], room, slots)]
        order, new = by_line(layer.states, lines), result
        taken = Tally(tally.states, tally.cells, work)
        if g < len(groups):
            new = _room(state_room, count_room, side, width, how)
            taken = Tally(0, WIDTH, work)
            clear(new.counts, 0, WIDTH, how.logs)
        if how.dense:
            taken = add_to_windows(layer, lines, order, run, ways, how.logs, how.dry_run, table, new, taken)
        else:
            taken = add_to_lists(layer, lines, order, run[0], ways, how.logs, how.tie, table, new, taken)
        if g == len(groups):
            return taken
        # Once a step is costly, those still to come are seldom much cheaper, so do not wait to find out.
        added, work = taken.work - work, taken.work
        if work + (added * (len(groups) - g) / len(run) / 4 if added > MOST_WORK / 1000 else 0.0) > MOST_WORK:
            return Tally(tally.states, tally.cells, math.inf)
        layer, side = Layer(new.states[: taken.states], new.values, new.counts), 1 - side


@kernel
def _room(state_room: Integers, count_room: Floats, index: int, width: int, how: Counting) -> Layer:
    """Give room for a layer. Sparse counts leave the second half of theirs to the values."""
    most, counts = min(MOST_STATES, state_room.shape[1] // width), count_room[index]
    size = len(counts) if how.dense else len(counts) // 2
    states = state_room[index, : most * width].reshape((most, width))
    return Layer(states, counts[size:].view(np.int64), counts[:size])


@routine
def _write_root(layer: Layer, logs: bool) -> None:
    """Write the state of no rows at all, which is reached in one way and has T = 0."""
    layer.states[0].fill(0)
    layer.states[0, START], layer.states[0, SIZE] = WIDTH, 1
    clear(layer.counts, 0, _ROOT_CELLS, logs)
    layer.counts[WIDTH] = 0.0 if logs else 1.0
    if len(layer.values):
        layer.values[WIDTH] = 0


@routine
def _end_of_run(groups: Integers, first: int) -> int:
    """Find the first group after this one that differs from it in more than X."""
    for g in range(first + 1, len(groups)):
        for j in range(STRATUM, groups.shape[1]):
            if groups[g, j] != groups[first, j]:
                return g
    return len(groups)


@kernel
def _binomials(groups: Integers, logs: bool) -> Floats:
    """List, group after group, the number of ways to place 0, 1, ... events in it."""
    size = len(groups)
    for g in range(len(groups)):
        size += groups[g, TRIALS]
    ways, first = np.full(size, 0.0 if logs else 1.0), 0
    for g in range(len(groups)):
        m = groups[g, TRIALS]
        if not groups[g, DUMMY]:
            for k in range(1, m // 2 + 1):
                ratio, before = (m - k + 1) / k, ways[first + k - 1]
                ways[first + k] = ways[first + m - k] = before + math.log(ratio) if logs else before * ratio
        first += m + 1
    return ways
