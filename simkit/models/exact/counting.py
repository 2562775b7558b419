"""Choose the cheapest way to count a term's outcomes, and turn to the next if it passes a limit."""

import math

import numpy as np

from simkit.models.exact.distribution import Distribution, listed, single
from simkit.models.exact.fold import best_fold
from simkit.models.exact.forecast import HOPELESS, forecast
from simkit.models.exact.groups import EVENTS, SUMS, TRIALS, X
from simkit.models.exact.join import meet
from simkit.models.exact.lines import LOW, MOST_WORK, SIZE, START, STATE_WORK
from simkit.models.exact.route import dense_route, plain_route
from simkit.models.exact.sweep import Counting, sweep_in_place
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.compilation import kernel

_TRIVIAL = math.log(1e6)  # work so small that a better way is not worth compiling
_NEAR_LIMIT = math.log(MOST_WORK / 100)  # a forecast from which the real work may pass the limit
_FOLDED, _DENSE, _SPARSE = range(3)  # ways of counting


@kernel(inline="always")
def count_outcomes(
    groups: Integers, slacks: Integers, tie: int, tried: bool, state_room: Integers, count_room: Floats
) -> Distribution:
    """Count the outcome vectors that give each T while every sum from column SUMS on stays as observed.

    Where `count_in_place` has `tried` and refused, the dense sweep would only fail again.
    """
    plan = forecast(groups, slacks, tie)
    dense_work = math.inf if tried else plan.dense_work
    found, believed = single(np.empty(0, np.int64), np.empty(0)), HOPELESS
    for way in (_FOLDED, _DENSE, _SPARSE) if dense_work < plan.sparse_work else (_SPARSE, _FOLDED, _DENSE):
        dense, work = way != _SPARSE, plan.sparse_work if way == _SPARSE else dense_work
        if len(found.blocks) or work >= believed:
            continue
        column, stride = best_fold(groups, plan) if way == _FOLDED else (0, 1)
        if way == _FOLDED and not column:
            continue
        route = dense_route(groups, plan, column, stride) if dense else plain_route(groups, plan.middle, 1)
        # With long windows, a dry run costs little and spares the wait for a refusal.
        needs_dry_run = dense and work > _NEAR_LIMIT and plan.window_work * stride > 5 * STATE_WORK
        for stage in range(0 if needs_dry_run else 1, 2):  # stage 0 is the dry run
            how = Counting(dense, plan.logs, slacks[: route.groups.shape[1] - SUMS], tie, stage == 0)
            found = meet(route, how, state_room, count_room)
            if not len(found.blocks):
                break
        believed = math.log(MOST_WORK)  # after one failure, try only what is forecast to succeed
    return found


@kernel(inline="always")
def count_in_place(groups: Integers, slacks: Integers, tie: int, room: Floats) -> Distribution:
    """Do the same where only the event total is fixed. Give no blocks if `count_outcomes` would do better."""
    plan = forecast(groups, slacks, tie)
    n = events = least = np.int64(0)
    for g in range(len(groups)):
        n, events = n + groups[g, TRIALS], events + groups[g, EVENTS]
    # The table has a row for each count of events, so count the rarer outcome.
    mirrored, counts = 2 * events > n, room[:0]
    if plan.dense_work < min(max(plan.sparse_work, _TRIVIAL), HOPELESS):
        states = sweep_in_place(groups, n - events if mirrored else events, plan.logs, room).states
        if len(states):
            least, counts = states[0, LOW], room[states[0, START] : states[0, START] + states[0, SIZE]]
    for g in range(len(groups)):
        least -= groups[g, X] * (groups[g, TRIALS] - groups[g, EVENTS] if mirrored else groups[g, EVENTS])
    return listed(counts, 1 - least - len(counts) if mirrored else least, mirrored, plan.logs)
