"""Lay out the groups so that the sweeps from both ends pass through few states."""

import math
from typing import NamedTuple

import numpy as np

from simkit.models.exact.fold import folded
from simkit.models.exact.forecast import Plan
from simkit.models.exact.groups import STRATUM, SUMS, TRIALS, reordered, sorted_rows
from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.numerics.compilation import kernel
from simkit.numerics.vectors import routine


class Route(NamedTuple):
    """The groups in the order of the sweeps."""

    groups: Integers
    quarters: tuple[int, int, int]  # where the first sweep turns, where the two meet, where the second turns
    stride: int  # what a step of 1 in T has become in column X


@kernel(inline="always")
def plain_route(groups: Integers, split: int, stride: int) -> Route:
    return Route(groups, (split, split, split), stride)


@kernel
def dense_route(groups: Integers, plan: Plan, column: int, stride: int) -> Route:
    """Fold this `column` (if not 0) into X, and meet where a sum closes, near the middle of the rows."""
    # Joining two halves pays if the states are many and their windows short.
    meets = groups.shape[1] - SUMS > (2 if column else 3) and plan.window_work < 100
    if column:
        groups = folded(groups, column, stride)
    if not meets:
        return plain_route(groups, len(groups), stride)
    split, seen, nearest = len(groups), 0, plan.n
    for g in range(1, len(groups)):
        seen += groups[g - 1, TRIALS]
        closes = (
            groups[g, STRATUM] != groups[g - 1, STRATUM] or groups[g, SUMS + 1] != groups[g - 1, SUMS + 1]
        )
        if closes and abs(2 * seen - plan.n) < nearest:
            split, nearest = g, abs(2 * seen - plan.n)
    route = plain_route(groups, split, stride)
    return _quartered(route) if split < len(groups) else route


@kernel
def _quartered(route: Route) -> Route:
    """Reorder the groups for dense sweeps from both ends.

    One 0/1 column halves the rows, and another divides each half. A sweep tracks one more sum in its second
    part than in its first, and spends nearly all its time there, so choose columns that make that part small.
    """
    groups, z = route.groups, route.groups[:, SUMS + 1 :]
    k = z.shape[1]
    # rows[i, a, j, b] counts the rows in which column i is a and column j is b.
    rows, binary = np.zeros((k, 2, k, 2)), np.full(k, groups[0, STRATUM] == groups[-1, STRATUM])
    for g in range(len(groups)):
        for i in range(k):
            binary[i] &= 0 <= z[g, i] <= 1
            for j in range(k):
                rows[i, z[g, i] & 1, j, z[g, j] & 1] += groups[g, TRIALS]
    least, halving, work = math.inf, 0, np.empty((k, 2))
    for i in range(k):
        for side in range(2):
            second_part = _smallest_part(rows[i, side], binary, i)[0] if binary[i] else math.inf
            if (
                second_part == 0
            ):  # as with a factor's indicators, whose sums close soonest in the present order
                return route
            # Each other column multiplies the states by about the half's rows. The rest is fitted to timings.
            work[i, side] = (rows[i, side, i, side] + 1) ** (k - 1.0) * (second_part + 4) ** 2.5
        if work[i, 0] + work[i, 1] < least:
            least, halving = work[i, 0] + work[i, 1], i
    if least == math.inf:
        return route
    harder = work[halving, 1] > work[halving, 0]  # this half goes first, so that a refusal comes soon
    quarters, turn, split, back_turn = np.empty((len(groups), 1), np.int64), 0, 0, 0
    for g in range(len(groups)):
        _, column, value = _smallest_part(rows[halving, z[g, halving]], binary, halving)
        second = z[g, column] == value  # the second parts of both sweeps lie in the middle
        quarter = quarters[g, 0] = int(second) if z[g, halving] == harder else 3 - second
        turn, split, back_turn = turn + (quarter < 1), split + (quarter < 2), back_turn + (quarter < 3)
    groups = reordered(groups, sorted_rows(quarters, np.int64(0)), groups.shape[1])
    return Route(groups, (turn, split, back_turn), route.stride)


@routine
def _smallest_part(rows: Floats, binary: Flags, halving: int) -> tuple[float, int, int]:
    """Give the fewest rows of a half that share a value of another 0/1 column, with that column and value."""
    best = math.inf, 0, 0
    for column in range(len(binary)):
        for value in range(2):
            if binary[column] and column != halving and rows[column, value] < best[0]:
                best = rows[column, value], column, value
    return best
