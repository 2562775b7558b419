"""Sum a distribution of T on either side of a point, under any slope."""

import math
from typing import NamedTuple

import numpy as np

from simkit.models.exact.distribution import Distribution
from simkit.numerics.algebra import maximum
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.compilation import kernel
from simkit.numerics.vectors import WIDTH, exp, if_above, load, looping, routine, spread, store

BELOW, EQUAL, ABOVE = range(3)  # rows of a table of moments
_STRETCH = 512  # right values whose running sums are held at once, so that they stay in the cache


class Tails(NamedTuple):
    """A distribution cut in three, and room for summing it."""

    found: Distribution
    cuts: np.ndarray  # for each left value of each block: how many right values put T in either tail
    weights: Floats
    running: Floats  # sums over a stretch of the right values


@kernel
def cut(found: Distribution, low: int, high: int) -> Tails:
    """Part the values of T below `low` and those above `high` from the rest. No slope moves these cuts."""
    n_cuts = longest = place = 0
    for b in range(len(found.blocks)):
        n_left, n_right = found.blocks[b, 1] - found.blocks[b, 0], found.blocks[b, 3] - found.blocks[b, 2]
        n_cuts, longest = n_cuts + n_left, max(longest, n_left + n_right)
    cuts = np.empty((n_cuts, 2), np.uint32)
    for b in range(len(found.blocks)):
        right = found.right[found.blocks[b, 2] : found.blocks[b, 3]]
        j = len(right)
        for own in found.left[found.blocks[b, 0] : found.blocks[b, 1]]:
            while j and own + right[np.uint64(j - 1)] > high:
                j -= 1
            k = j
            while k and own + right[np.uint64(k - 1)] >= low:
                k -= 1
            cuts[place, 0], cuts[place, 1], place = k, len(right) - j, place + 1
    return Tails(found, cuts, np.empty(longest + WIDTH), np.empty((min(longest, _STRETCH) + 1, 3)))


@routine
def sum_moments(tails: Tails, slope: float, out: Floats) -> float:
    """Sum count * exp(slope * T) * T^(0, 1, 2) in each tail, and the mass between them.

    All are divided by one factor, whose logarithm is returned. Each tail is summed directly, so that a tiny
    one keeps its relative precision.
    """
    out.fill(0.0)
    found, log_scale, place = tails.found, -math.inf, 0
    for b in range(len(found.blocks)):
        block = found.blocks[b]
        left, right = found.left[block[0] : block[1]], found.right[block[2] : block[3]]
        left_weights, right_weights = tails.weights[: len(left)], tails.weights[len(left) :]
        log_factor = _tilt(left, found.left_logs[block[0] : block[1]], slope, left_weights)
        log_factor += _tilt(right, found.right_logs[block[2] : block[3]], slope, right_weights)
        factor = math.exp(min(log_factor - log_scale, 0.0))
        shrink, log_scale = math.exp(min(log_scale - log_factor, 0.0)), max(log_scale, log_factor)
        cuts, place = tails.cuts[place : place + len(left)], place + len(left)
        for side in range(2):
            sums = _sum_tail(left, left_weights, right, right_weights, cuts, side, tails.running)
            row = ABOVE if side else BELOW
            for power in range(3):
                out[row, power] = shrink * out[row, power] + factor * sums[power]
        equal = 0.0
        for i in range(np.uint64(len(left))):
            for j in range(cuts[i, 0], len(right) - cuts[i, 1]):
                equal += left_weights[i] * right_weights[j]
        out[EQUAL, 0] = shrink * out[EQUAL, 0] + factor * equal
    return log_scale


@routine
def _sum_tail(
    left: Integers,
    left_weights: Floats,
    right: Integers,
    right_weights: Floats,
    cuts: np.ndarray,
    upper: int,
    running: Floats,
) -> tuple[float, float, float]:
    """Walk the left values from the far end, so that their partners in the tail only ever grow in number."""
    i, end, step, j = (0, len(left), 1, len(right) - 1) if upper else (len(left) - 1, -1, -1, 0)
    needed, side = int(np.int64(cuts[end - step, upper])), np.uint64(upper)
    mass = first = second = tail_mass = tail_first = tail_second = 0.0
    running[0, 0] = running[0, 1] = running[0, 2] = 0.0
    for done in range(0, needed, _STRETCH):
        size = min(needed - done, _STRETCH)
        for k in range(np.uint64(1), np.uint64(size + 1)):
            weight, value, j = right_weights[np.uint64(j)], float(right[np.uint64(j)]), j - step
            mass, first, second = mass + weight, first + weight * value, second + weight * value * value
            running[k, 0], running[k, 1], running[k, 2] = mass, first, second
        while i != end and cuts[np.uint64(i), side] <= done + size:
            at = np.uint64(cuts[np.uint64(i), side] - done)
            weight, value, i = left_weights[np.uint64(i)], float(left[np.uint64(i)]), i + step
            moved = running[at, 1] + value * running[at, 0]
            tail_mass, tail_first = tail_mass + weight * running[at, 0], tail_first + weight * moved
            tail_second += weight * (running[at, 2] + value * (running[at, 1] + moved))
    return tail_mass, tail_first, tail_second


@looping
def _tilt(values: Integers, log_counts: Floats, slope: float, weights: Floats) -> float:
    """Write count * exp(slope * value), scaled to a maximum of 1, and give the logarithm of the scale."""
    n = len(values)
    for i in range(n):
        weights[i] = log_counts[i] + slope * values[i]
    store(weights, n, spread(-math.inf))  # this overruns into room that is spare, or yet to be filled
    log_scale = maximum(weights, n)
    for i in range(0, n, WIDTH):
        relative = load(weights, i) - log_scale
        store(weights, i, if_above(relative, -700.0, exp(relative), 0.0))
    return log_scale
