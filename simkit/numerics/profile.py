"""One profiler for every likelihood: the limits of a term's interval, and fits with the term held fixed."""

import math
from typing import NamedTuple

import numpy as np
from numba import int64

from simkit.numerics.algebra import backward, copy, dot, forward
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.basis import Basis
from simkit.numerics.newton import (
    EXACT,
    ITERATIONS,
    ROUGH,
    Evaluate,
    Likelihood,
    Maxima,
    Penalty,
    Sample,
    Work,
    clear_triangle,
    climb,
    factorise,
    sample_of,
)
from simkit.numerics.vectors import entry, routine

_PENALTY_WEIGHT = 1e4  # over the most information that the data could have about the term that is held
_STALLS = 12
_NEAR = 5.0  # a longer jump in the linear predictor is no longer a safe guess


class Limits(NamedTuple):
    """Where each job's profile falls to its target."""

    beta: Floats  # (J, K)
    limit: Floats  # (J,): in the basis's units, and NaN if the search failed


def find_limits(
    likelihood: Likelihood,
    basis: Basis,
    which: Integers,
    direction: Floats,
    start: Floats,
    target: Floats,
    jump: Floats | None = None,
) -> Limits:
    """Raise direction'beta from `start` (J, K) until the profile log-likelihood falls to `target` (J,).

    A lower limit is minus the upper limit of -direction. `jump` (J, K) is a guess at the whole move.
    """
    limits = Limits(start.copy(), np.empty(len(which)))
    jump = np.zeros_like(start) if jump is None else jump
    work, vectors = likelihood.work(basis), np.empty((4, start.shape[1]))
    given = np.ascontiguousarray(direction), target, jump
    _find_limits(likelihood.pointer, basis, which, work, vectors, likelihood.bounded, *given, *limits)
    return limits


def hold(
    likelihood: Likelihood,
    basis: Basis,
    which: Integers,
    direction: Floats,
    start: Floats,
    at: Floats,
    precise: bool = False,
) -> Maxima:
    """Maximise with direction'beta held `at` (J,). Unless `precise`, only the value has all its digits."""
    maxima = Maxima(start.copy(), np.empty(len(which)), np.empty(len(which), dtype=np.bool_))
    work, vectors = likelihood.work(basis), np.empty((4, start.shape[1]))
    given = np.ascontiguousarray(direction), at, precise
    _hold(likelihood.pointer, basis, which, work, vectors, likelihood.bounded, *given, maxima)
    return maxima


@entry
def _hold(
    evaluate: Evaluate,
    basis: Basis,
    which: Integers,
    work: Work,
    vectors: Floats,
    bounded: bool,
    directions: Floats,
    at: Floats,
    precise: bool,
    maxima: Maxima,
) -> None:
    betas, values, converged = maxima
    for job in range(len(which)):
        sample, beta, direction = sample_of(basis, which[job]), betas[job], directions[job]
        k, centre = sample.parameters, at[job]
        most_information = sample.size / dot(direction, direction, k)
        weight, tolerance = _PENALTY_WEIGHT * most_information, 1e-14 if precise else 1e-9
        for _ in range(9):  # the method of multipliers: move the penalty's centre until the term is in place
            penalty = Penalty(direction, centre, weight)
            value, converged[job] = climb(
                evaluate, sample, beta, work, vectors, penalty, bounded, tolerance, int64(ITERATIONS)
            )
            position = dot(direction, beta, k)
            miss, slope = at[job] - position, weight * (position - centre)
            values[job], gap = value + slope * miss, abs(slope * miss)
            # Near a bound the curvature has no limit, so only a small gap shows that the tangent will do.
            close = gap < 1e-8 if bounded else most_information * miss * miss < (1e-18 if precise else 1e-7)
            if close or not converged[job] or (bounded and gap > 1e4):
                break
            weight *= 30 if bounded else 1
            centre = at[job] - slope / weight
        if bounded and gap > 1e-2 and (converged[job] or centre != at[job]):  # the value is not feasible
            values[job], converged[job] = -math.inf, True


@entry
def _find_limits(
    evaluate: Evaluate,
    basis: Basis,
    which: Integers,
    work: Work,
    vectors: Floats,
    bounded: bool,
    directions: Floats,
    targets: Floats,
    jumps: Floats,
    betas: Floats,
    limits: Floats,
) -> None:
    for job in range(len(which)):
        sample, beta, direction, jump = sample_of(basis, which[job]), betas[job], directions[job], jumps[job]
        k, guess = sample.parameters, vectors[3]
        distance = math.sqrt(dot(jump, jump, k))
        if not bounded and 0 < distance < _NEAR:
            for j in range(k):
                guess[j] = beta[j] + jump[j]
            if _solve_directly(evaluate, sample, guess, work, vectors, direction, targets[job]):
                copy(guess, beta, k)
                limits[job] = dot(direction, beta, k)
                continue
        stride = dot(direction, jump, k) * min(1.0, _NEAR / distance)
        limits[job] = _bracket(
            evaluate, sample, beta, work, vectors, bounded, direction, targets[job], stride
        )


@routine
def _solve_directly(
    evaluate: Evaluate,
    sample: Sample,
    beta: Floats,
    work: Work,
    vectors: Floats,
    direction: Floats,
    target: float,
) -> bool:
    """Step to each quadratic approximation's limit (Venzon and Moolgavkar, 1988), while that goes well."""
    k, step, along = sample.parameters, vectors[0], vectors[1]
    mode, previous = ROUGH, math.inf
    clear_triangle(work.correction, k)
    for _ in range(20):
        value = evaluate(sample, beta, work, mode)
        conditioning = factorise(work.information, work.correction, direction, 0.0, 0.0, k, work.factor, step)
        forward(work.factor, k, work.score, step)
        forward(work.factor, k, direction, along)
        room = 2 * (value - target) + dot(step, step, k)
        if not (room > 0 and conditioning > 1e-10):
            return False
        multiplier = math.sqrt(room / dot(along, along, k))
        for j in range(k):
            step[j] += multiplier * along[j]
        decrement = dot(step, step, k)
        backward(work.factor, k, step, step)
        if not (decrement < 2 * previous and dot(step, step, k) < _NEAR**2):
            return False
        for j in range(k):
            beta[j] += step[j]
        if decrement < 1e-8 * min(1.0, room):  # the limit's error is of the order of the decrement
            return True
        mode, previous = EXACT if decrement > 0.01 * previous else ROUGH, decrement
    return False


@routine
def _bracket(
    evaluate: Evaluate,
    sample: Sample,
    beta: Floats,
    work: Work,
    vectors: Floats,
    bounded: bool,
    direction: Floats,
    target: float,
    stride: float,
) -> float:
    """Follow the profile in growing strides until it crosses the target, then close in by Newton's method."""
    k, last_inside = sample.parameters, vectors[3]
    unit = math.sqrt(dot(direction, direction, k))
    weight = _PENALTY_WEIGHT * sample.size / unit**2
    position = dot(direction, beta, k)
    inside, outside = position if stride > 0 else -math.inf, math.inf  # a stride comes only with a maximum
    copy(beta, last_inside, k)
    centre = position + (stride if stride > 0 else 0.0)
    stride = stride if stride > 0 else unit
    missed, stalls = math.inf, 0
    for _ in range(200):
        penalty, before = Penalty(direction, centre, weight), position
        value, converged = climb(
            evaluate, sample, beta, work, vectors, penalty, bounded, 1e-11, int64(ITERATIONS)
        )
        position = dot(direction, beta, k)
        height, slope = value - target, weight * (position - centre)
        # A climb that stalls above the target has still shown that its point is inside.
        if not (converged or height > 0):
            stalls += 1
            if stalls > _STALLS:
                return math.nan
            if inside > -math.inf and stalls % 2 == 0:  # climbing on did not help, so take a shorter stride
                centre, stride = inside + 0.25 * (centre - inside), 0.25 * stride
                copy(last_inside, beta, k)
            continue
        if converged and abs(height) < 1e-6 and abs(height) < -1e-6 * slope * stride:
            return position - height / slope
        if height > 0:
            if bounded and centre - position > 0.1 * unit and abs(position - before) < 1e-10 * unit:
                return position  # no feasible point lies further out
            inside = centre
            copy(beta, last_inside, k)
        else:
            outside = centre
        if outside - inside < 1e-11 * (unit + abs(centre)):
            return position
        move = -height / slope if slope < 0 else math.copysign(math.inf, height)
        if bounded and centre - position > 1e-3 * unit:  # the term lags far behind, so it is at a bound
            move = stride if height > 0 else position - centre
        slow, missed = abs(height) > 0.5 * missed, abs(height)
        if outside - inside == math.inf:
            centre += math.copysign(stride, height) if slow else max(-stride, min(stride, move))
            stride *= 2 if slow or abs(move) >= stride else 1
        elif inside < centre + move < outside and not slow:
            centre += move
        else:
            centre = 0.5 * (inside + outside)
            copy(last_inside, beta, k)  # a profile with several branches may have left the one that it was on
    return math.nan
