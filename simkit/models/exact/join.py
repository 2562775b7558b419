"""Join the sweeps from the two ends of the rows into one distribution."""

import math

import numpy as np

from simkit.models.exact.distribution import Distribution, listed
from simkit.models.exact.groups import GOLDEN, SUMS, X, observed_sum, sorted_rows
from simkit.models.exact.lines import HELD, LOW, SIZE, START, Layer
from simkit.models.exact.route import Route
from simkit.models.exact.sweep import MOST_CELLS, Counting, sweep
from simkit.models.exact.windows import dot, log_add
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.compilation import kernel
from simkit.numerics.vectors import routine


@kernel(inline="always")
def meet(route: Route, how: Counting, state_room: Integers, count_room: Floats) -> Distribution:
    """Sweep from both ends, and join the states that add up to the observed sums."""
    groups, (turn, split, back_turn) = route.groups, route.quarters
    left = sweep(groups, turn, split, how, state_room, count_room, np.int64(0))
    _centre(groups[:split], left, how)
    backwards, stop = groups[::-1].copy(), len(groups) - split if len(left.states) else 0
    if how.dense:
        for g in range(stop):
            backwards[g, X] = -backwards[g, X]  # so that the windows of both halves can be read forwards
    turn = min(len(groups) - back_turn, stop)
    right = sweep(backwards, turn, stop, how, state_room, count_room, np.int64(1))
    _centre(backwards[:stop], right, how)
    blocks = _partners(left.states, right.states, how.slacks)
    if how.dense and not how.dry_run:
        least, counts = _convolve(left.counts, right.counts, blocks, route.stride, how.logs)
        return listed(counts, least, np.bool_(False), how.logs)
    return Distribution(left.values, left.counts, right.values, right.counts, blocks)


@routine
def _centre(groups: Integers, layer: Layer, how: Counting) -> None:
    """Measure every sum from its observed value in these groups, and take the logarithms of sparse counts."""
    states, values, counts = layer
    for column in range(SUMS, groups.shape[1]):
        observed = observed_sum(groups, column)
        for state in states:
            state[HELD + column - SUMS] -= observed
    observed = observed_sum(groups, np.int64(X))
    for state in states:
        state[LOW] -= observed
        if not how.dense:
            for i in range(state[START], state[START] + state[SIZE]):
                values[i] -= observed
                counts[i] = counts[i] if how.logs else 0.0 if counts[i] == 1 else math.log(counts[i])


@kernel
def _partners(left: Integers, right: Integers, slacks: Integers) -> Integers:
    """Give a block for each pair of centred states that add up to zero, within the columns' slacks."""
    keys, reach = np.empty((len(right), 1), np.int64), 0
    for s in range(len(right)):
        keys[s, 0] = _key(right, s, slacks)
    for j in range(len(slacks)):
        reach += slacks[j]
    order = sorted_rows(keys, np.int64(0))
    blocks = np.empty((4 * (len(left) + len(right)), 5), np.int64)
    n_blocks = cells = 0
    for s in range(len(left)):
        wanted = -_key(left, s, slacks)
        first, last = 0, len(order)
        while first < last:
            middle = (first + last) // 2
            first, last = (middle + 1, last) if keys[order[middle], 0] < wanted - reach else (first, middle)
        while first < len(order) and keys[order[first], 0] <= wanted + reach:
            t, fits = order[first], True
            for j in range(len(slacks)):
                fits &= abs(left[s, HELD + j] + right[t, HELD + j]) <= slacks[j]
            if fits:
                cells += left[s, SIZE] + right[t, SIZE]
                if n_blocks == len(blocks) or cells > MOST_CELLS:
                    return blocks[:0]
                blocks[n_blocks, 0], blocks[n_blocks, 1] = left[s, START], left[s, START] + left[s, SIZE]
                blocks[n_blocks, 2], blocks[n_blocks, 3] = right[t, START], right[t, START] + right[t, SIZE]
                blocks[n_blocks, 4] = left[s, LOW] - right[t, LOW]
                n_blocks += 1
            first += 1
    return blocks[:n_blocks]


@kernel
def _convolve(left: Floats, right: Floats, blocks: Integers, stride: int, logs: bool) -> tuple[int, Floats]:
    """Count the pairs whose left value exceeds the right by T strides. Give the least T and the counts."""
    least, end = 0, 1 if len(blocks) else 0
    for b in range(len(blocks)):
        least = min(least, (blocks[b, 4] - blocks[b, 3] + blocks[b, 2]) // stride)
        end = max(end, (blocks[b, 4] + blocks[b, 1] - blocks[b, 0]) // stride + 1)
    counts = np.full(end - least, -math.inf if logs else 0.0)
    for b in range(len(blocks)):
        n_left, n_right, gap = blocks[b, 1] - blocks[b, 0], blocks[b, 3] - blocks[b, 2], blocks[b, 4]
        for t in range((gap - n_right) // stride + 1, (gap + n_left - 1) // stride + 1):
            i, j = max(t * stride - gap, 0), max(gap - t * stride, 0)
            count = dot(left, blocks[b, 0] + i, right, blocks[b, 2] + j, min(n_left - i, n_right - j), logs)
            counts[t - least] = log_add(counts[t - least], count) if logs else counts[t - least] + count
    return least, counts


@routine
def _key(states: Integers, s: int, slacks: Integers) -> np.int64:
    """Hash a state linearly. Columns with slack enter as they are, so that near sums have near keys."""
    exact, near = np.uint64(0), 0
    for j in range(len(slacks)):
        if slacks[j]:
            near += states[s, HELD + j]
        else:
            exact = (exact + np.uint64(states[s, HELD + j])) * GOLDEN
    return np.int64(exact) + near
