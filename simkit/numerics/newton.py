"""One Newton solver for every smooth likelihood.

A likelihood is a kernel `evaluate(sample, beta, work, mode)` that returns its value and fills in `work`. The
solver calls it through a pointer, so each is compiled once, and only if a study uses it. A *job* is one
replicate with one starting point; `which` (J,) names each job's replicate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import register_jitable

from simkit.numerics.algebra import backward, cholesky, copy, dot, forward, invert_factor, update_factor
from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.numerics.basis import Basis
from simkit.numerics.pipeline import function_pointer
from simkit.numerics.vectors import WIDTH, aligned, entry, inline, padded, routine

# What a likelihood is asked for. Most give the same answer in the first three modes.
ROUGH = 0  # value, score and information; `correction` may stay as it is
EXACT = 1  # the same, with information + correction equal to minus the Hessian
REPORTED = 2  # value, score, and the information whose inverse is the covariance
CONFINE = (
    3  # bounded likelihoods only: turn factor^-1 gradient, passed as `beta`, into the best feasible step
)

ITERATIONS = 300
_FIRST_RADIUS = 4.0
Evaluate = Callable[..., float]


class Sample(NamedTuple):
    """One replicate of a `Basis`."""

    X: Floats
    y: Floats
    weights: Floats
    offset: Floats
    extra: Floats
    n: int  # rows, rounded up to whole vectors with rows of weight 0
    columns: int
    parameters: int
    size: float  # the order of the log-likelihood and of the information
    unweighted: bool


class Work(NamedTuple):
    """What a likelihood fills in, and room for its own use. Only lower triangles are read."""

    score: Floats  # (K,)
    information: Floats  # (K, K): positive semi-definite
    correction: Floats  # (K, K): the rest of minus the Hessian, such as a penalty's; 0 at first
    factor: Floats  # (K, K): the solver's Cholesky factor
    rows: Floats  # (any, N)
    spare: Floats  # (any, K, K padded)


class Penalty(NamedTuple):
    """A quadratic penalty, -weight (direction'beta - centre)^2 / 2, that holds one term near a value.

    A maximum with it lies exactly on the term's profile, and unlike a constraint it is never infeasible.
    """

    direction: Floats
    centre: float
    weight: float


@dataclass(frozen=True)
class Likelihood:
    """A function to maximise."""

    evaluate: Any  # a `vectors.entry` or any other numba kernel
    scratch: Callable[[Basis], tuple[int, int]] = lambda basis: (3, 1)  # lengths of `rows` and `spare`
    bounded: bool = False  # it is -inf outside a polyhedron, and answers CONFINE
    tolerance: float = 1e-11  # on the last step's squared length in standard errors

    @cached_property
    def pointer(self) -> Any:
        """Compile `evaluate`, and wrap it so that one compiled solver can call any likelihood."""
        vector, matrix, stack = (types.Array(types.float64, axes, "C") for axes in (1, 2, 3))
        scalars = [types.int64] * 3 + [types.float64, types.boolean]
        sample = types.NamedTuple([matrix, *[vector] * 4, *scalars], Sample)
        work = types.NamedTuple([vector, *[matrix] * 4, stack], Work)
        return function_pointer(self.evaluate, types.float64(sample, vector, work, types.int64))

    def work(self, basis: Basis) -> Work:
        """Allocate what one fit at a time needs."""
        K = basis.to_terms.shape[2]
        rows, spare = self.scratch(basis)
        information, correction, factor = np.zeros((3, K, K))
        return Work(
            np.zeros(K),
            information,
            correction,
            factor,
            aligned(rows, basis.X.shape[2]),
            np.zeros((spare, K, padded(K))),
        )


class Maxima(NamedTuple):
    """Where each job's climb ended."""

    beta: Floats  # (J, K)
    value: Floats  # (J,)
    converged: Flags  # (J,)

    def take(self, jobs: Integers | Flags) -> Maxima:
        """Copy some of the jobs."""
        return Maxima(self.beta[jobs], self.value[jobs], self.converged[jobs])

    def put(self, jobs: Integers, others: Maxima) -> None:
        """Replace some of the jobs."""
        self.beta[jobs], self.value[jobs], self.converged[jobs] = others


class Curvature(NamedTuple):
    """The likelihood around each job's point."""

    value: Floats  # (J,)
    root: Floats  # (J, K, K): lower triangular, and root'root is the inverse of the information
    step: Floats  # (J, K): Newton's
    decrement: Floats  # (J,): score' information^-1 score
    conditioning: Floats  # (J,): the smallest pivot of the information over its largest element


def maximise(
    likelihood: Likelihood, basis: Basis, which: Integers, start: Floats, iterations: int = ITERATIONS
) -> Maxima:
    """Climb from each `start` (J, K) to a local maximum."""
    maxima = Maxima(start.copy(), np.empty(len(which)), np.empty(len(which), dtype=np.bool_))
    work, vectors = likelihood.work(basis), np.zeros((4, start.shape[1]))
    options = likelihood.bounded, likelihood.tolerance, iterations
    _maximise(likelihood.pointer, basis, which, work, vectors, *options, maxima)
    return maxima


def examine(likelihood: Likelihood, basis: Basis, which: Integers, beta: Floats) -> Curvature:
    """Evaluate the reported information, and what follows from it, at each `beta` (J, K)."""
    J, K = beta.shape
    curvature = Curvature(np.empty(J), np.zeros((J, K, K)), np.zeros((J, K)), np.empty(J), np.empty(J))
    _examine(likelihood.pointer, basis, which, beta, likelihood.work(basis), curvature)
    return curvature


@register_jitable(inline="always")
def sample_of(basis: Basis, r: int) -> Sample:
    """Pick out one replicate."""
    n, size = (basis.rows[r] + WIDTH - 1) & -WIDTH, basis.count[r] * max(1.0, basis.mean[r])
    return Sample(
        basis.X[r],
        basis.y[r],
        basis.weights[r],
        basis.offset[r],
        basis.extra[r],
        n,
        basis.columns[r],
        basis.parameters[r],
        size,
        basis.unweighted[r],
    )


@routine
def climb(
    evaluate: Evaluate,
    sample: Sample,
    beta: Floats,
    work: Work,
    vectors: Floats,
    penalty: Penalty,
    bounded: bool,
    tolerance: float,
    iterations: int,
) -> tuple[float, bool]:
    """Move `beta` to a maximum. Give the unpenalised likelihood there, and whether it converged."""
    k, step, gradient, origin = sample.parameters, vectors[0], vectors[1], vectors[2]
    direction, centre, weight = penalty
    mode = EXACT if k <= 3 and not weight else ROUGH  # with few parameters, the exact Hessian is cheap
    reached, previous, value = -math.inf, math.inf, -math.inf
    # On orthonormal columns, a step's length is the typical change in the linear predictor.
    radius, length, distance = _FIRST_RADIUS, 1.0, 0.0
    negligible = 1e-10 * min(1.0, sample.size) + 1e-14 * sample.size
    clear_triangle(work.correction, k)  # so that no job depends on the one before
    for _ in range(iterations):
        value = evaluate(sample, beta, work, mode)
        gap = dot(direction, beta, k) - centre
        objective = value - 0.5 * weight * gap * gap
        noise = 1e-13 * (sample.size + abs(reached)) + (1e-6 if previous < 1e-8 else 0.0)
        if objective > reached - noise:
            for j in range(k):
                gradient[j] = work.score[j] - weight * gap * direction[j]
            radius = max(radius, 2 * length * distance)
            decrement, distance = _propose(evaluate, sample, work, gradient, penalty, bounded, radius, step)
            # An estimate must settle even where the likelihood is flat; a profile needs only its height.
            settled = decrement + (0.0 if weight else 0.01 * distance**2) < tolerance
            if settled or 0.8 * previous < decrement < negligible:  # or only rounding error is left
                if distance > 1:  # a long step that gains nothing could only leave the feasible region
                    return value, True
                moved = dot(direction, step, k)
                for j in range(k):
                    beta[j] += step[j]
                return value + dot(work.score, step, k) - 0.5 * (decrement - weight * moved**2), True
            mode = EXACT if decrement > 0.01 * previous else ROUGH
            reached, previous, length = objective, decrement, min(1.0, 2 * radius / distance)
            copy(beta, origin, k)
        elif reached == -math.inf or length < 1e-30:
            break
        else:
            length *= 0.5 if length > 0.2 else 0.2
            radius = max(length * distance, 0.1)
        for j in range(k):
            beta[j] = origin[j] + length * step[j]
    return value, False


@inline
def _propose(
    evaluate: Evaluate,
    sample: Sample,
    work: Work,
    gradient: Floats,
    penalty: Penalty,
    bounded: bool,
    radius: float,
    step: Floats,
) -> tuple[float, float]:
    """Set the next step. Give its squared length in standard errors, and its plain length."""
    k, score, damping = sample.parameters, work.score, 0.0
    direction, _, weight = penalty
    while True:
        factorise(work.information, work.correction, direction, weight, damping, k, work.factor, step)
        forward(work.factor, k, gradient, step)
        decrement = dot(step, step, k)
        if bounded:
            decrement = evaluate(sample, step, work, CONFINE)
        else:
            backward(work.factor, k, step, step)
        distance = math.sqrt(dot(step, step, k))
        if bounded or damping or not distance > radius:
            return decrement, distance
        # Damp the directions in which the likelihood is nearly linear, and leave the rest to Newton.
        along = dot(score, direction, k) ** 2 / dot(direction, direction, k) if weight else 0.0
        damping = math.sqrt(abs(dot(score, score, k) - along)) / radius + 1e-300


@routine
def clear_triangle(A: Floats, k: int) -> None:
    """Set the lower triangle to 0."""
    for a in range(k):
        for b in range(a + 1):
            A[a, b] = 0.0


@inline
def factorise(
    information: Floats,
    correction: Floats,
    direction: Floats,
    weight: float,
    damping: float,
    k: int,
    factor: Floats,
    room: Floats,
) -> float:
    """Factor the curvature, with as much of the correction as leaves it positive definite."""
    share, added = 1.0, weight
    while True:
        corrected = False
        for a in range(k):
            for b in range(a + 1):
                part = share * correction[a, b] if share else 0.0
                corrected |= part != 0
                factor[a, b] = information[a, b] + part + added * direction[a] * direction[b]
            factor[a, a] += damping
        conditioning = cholesky(factor, k, factor)
        if corrected and not conditioning > 0:
            share = 0.7 * share if share > 0.1 else 0.0
        elif added and not corrected and conditioning < 1e-11:
            added = 0.0  # the penalty swamped a flat direction; rotating it in afterwards will not
        else:
            break
    if added < weight:
        for a in range(k):
            room[a] = math.sqrt(weight) * direction[a]
        update_factor(factor, k, room)
    return conditioning


@entry
def _maximise(
    evaluate: Evaluate,
    basis: Basis,
    which: Integers,
    work: Work,
    vectors: Floats,
    bounded: bool,
    tolerance: float,
    iterations: int,
    maxima: Maxima,
) -> None:
    (beta, value, converged), none = maxima, Penalty(vectors[3], 0.0, 0.0)
    for job in range(len(which)):
        sample = sample_of(basis, which[job])
        value[job], converged[job] = climb(
            evaluate, sample, beta[job], work, vectors, none, bounded, tolerance, iterations
        )


@entry
def _examine(
    evaluate: Evaluate, basis: Basis, which: Integers, beta: Floats, work: Work, curvature: Curvature
) -> None:
    value, root, step, decrement, conditioning = curvature
    for job in range(len(which)):
        sample = sample_of(basis, which[job])
        k, move = sample.parameters, step[job]
        value[job] = evaluate(sample, beta[job], work, REPORTED)
        conditioning[job] = cholesky(work.information, k, work.factor)
        invert_factor(work.factor, k, root[job])
        forward(work.factor, k, work.score, move)
        decrement[job] = dot(move, move, k)
        backward(work.factor, k, move, move)
