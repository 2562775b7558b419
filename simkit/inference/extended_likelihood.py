"""Extended maximum likelihood for conditional, ordinal and multinomial models.

Each such likelihood rises for ever along the directions of a cone of linear inequalities. In the limit, the
inequalities that some direction makes strict drop out, and what remains is flat in the cone's span. A
quadratic penalty on just that flat part makes the maximum unique without moving any term that stays finite.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simkit.inference.estimates import Estimates, Request, Separation, Settings
from simkit.inference.infinite import ExtendedFit, add_inference
from simkit.inference.intervals import (
    report,
)
from simkit.numerics.algebra import combine, dot, maximum, project_out
from simkit.numerics.arrays import Codes, Flags, Floats, Integers
from simkit.numerics.basis import Basis
from simkit.numerics.cones import NOISY_GAP, recession
from simkit.numerics.newton import Likelihood, Sample, Work, examine, maximise
from simkit.numerics.vectors import WIDTH, aligned, entry, fma, load, padded, routine, spread, store

_CHUNK = 2**21  # numbers in the inequalities that are built at once
_FLAT = 1e-8  # a direction that moves no remaining row by more than this share is not identified


class Remainder(NamedTuple):
    """What is left of some replicates once their strict inequalities are gone."""

    marks: Floats  # (J, any): tells the likelihood what to leave out; follows the projector in `extra`
    rows: Floats  # (J, K, any): the likelihood is flat in the directions orthogonal to all of these
    left: Flags  # (J,): some outcome is still uncertain


class Cone(NamedTuple):
    """A model's inequalities for some replicates."""

    rows: Floats  # (J, K or more, M): columns past K are thresholds, which no term depends on
    remainder: Callable[[Flags], Remainder]  # of the strict inequalities (J, M)


class Problem(NamedTuple):
    """A batch, as far as its cone is concerned."""

    basis: Basis  # with the model's parameters and terms
    cone: Callable[[Integers], Cone]
    cone_size: int  # about how many numbers one replicate's inequalities take


class Limit(NamedTuple):
    """Some replicates as their likelihoods approach the supremum."""

    basis: Basis
    signs: Codes  # (J, q), as in `cones`
    separation: Codes  # (J,)


def fit_concave(
    likelihood: Likelihood,
    problem: Problem,
    limit: Limit,
    start: Floats,
    terms: tuple[str, ...],
    settings: Settings,
    request: Request,
) -> Estimates:
    """Fit every replicate from `start` (R, K), where the likelihood must be finite."""
    basis, every = limit.basis, np.arange(len(start))
    maxima = maximise(likelihood, basis, every, start)
    root = examine(likelihood, basis, every, maxima.beta).root
    estimates = report(terms, basis, maxima, root, request)
    estimates.separation = limit.separation.copy()

    def held(which: Integers, term: int) -> tuple[Basis, Floats]:
        return find_limit(problem, which, term).basis, start[which]

    fit = ExtendedFit(likelihood, basis, maxima, root, limit.signs, lambda: start, held, extrapolates=False)
    return add_inference(estimates, fit, settings, request)


def find_limit(problem: Problem, which: Integers | None = None, held: int | None = None) -> Limit:
    """Find what diverges in the replicates `which` (all by default), perhaps with one term `held` fixed."""
    basis = problem.basis
    if which is None:
        which = np.arange(len(basis.rows))
    else:
        basis = Basis._make(array[which] for array in basis)
    step = max(_CHUNK // max(problem.cone_size, 1), 1)
    parts = [_limit_part(problem, which[i : i + step], held) for i in range(0, max(len(which), 1), step)]
    extra, signs, separation = map(np.concatenate, zip(*parts, strict=True))
    return Limit(basis._replace(extra=extra), signs, separation)


@routine
def penalise_flat_part(sample: Sample, beta: Floats, work: Work) -> float:
    """Add the penalty on the flat directions to the score and information, and give its value."""
    k, value = sample.parameters, 0.0
    for a in range(k):
        pull = sample.size * dot(sample.extra[a * k :], beta, k)
        work.score[a] -= pull
        value -= 0.5 * pull * pull / sample.size
        for b in range(a + 1):
            work.information[a, b] += sample.size * sample.extra[a * k + b]
    return value


def _limit_part(problem: Problem, which: Integers, held: int | None) -> tuple[Floats, Codes, Codes]:
    cone, to_terms = problem.cone(which), problem.basis.to_terms[which]
    (J, _, K), (_, width, M) = to_terms.shape, cone.rows.shape
    terms, rows = np.pad(to_terms, ((0, 0), (0, 0), (0, width - K))), cone.rows
    if held is not None:
        rows = np.concatenate([rows, terms[:, held, :, None], -terms[:, held, :, None]], axis=2)
    noise = problem.basis.noise[which]
    strict = recession(rows, noise).strict[:, :M]
    marks, remaining, left = cone.remainder(strict)
    flat, moved = np.zeros((J, K, K)), np.zeros(J, dtype=np.bool_)
    room = aligned(K + 2, padded(remaining.shape[2])), np.empty((K + 1, K))
    _flat_parts(np.ascontiguousarray(remaining), noise, to_terms, *room, flat, moved)
    signs = np.zeros(to_terms.shape[:2], dtype=np.int8)
    # As for logistic regression, a constant outcome is separated even if no term is left to show it.
    separated = moved | strict.any(axis=1) | (~left & (problem.basis.rows[which] > 0))
    if held is None and separated.any():
        signs[separated] = recession(rows[separated], noise[separated], terms[separated]).signs
    separation = np.where(separated, np.where(left, Separation.QUASI, Separation.COMPLETE), Separation.NONE)
    return np.concatenate([flat.reshape(J, K * K), marks], axis=1), signs, separation.astype(np.int8)


@entry
def _flat_parts(
    rows: Floats, noise: Floats, to_terms: Floats, A: Floats, Q: Floats, flat: Floats, moved: Flags
) -> None:
    """Set `flat` to the projector orthogonal to all rows, and say whether it moves any term."""
    _, k, m = rows.shape
    n, lengths, products, parts = (m + WIDTH - 1) & -WIDTH, A[k], A[k + 1], Q[k]
    for job in range(len(rows)):
        for j in range(k):
            for i in range(n):
                A[j, i] = rows[job, j, i] if i < m else 0.0
        rank, floor, share = 0, 0.0, max(_FLAT, NOISY_GAP * noise[job])
        while rank < k:  # Gram and Schmidt's method, longest row first
            for i in range(0, n, WIDTH):
                square = spread(0.0)
                for j in range(k):
                    square = fma(load(A, (j, i)), load(A, (j, i)), square)
                store(lengths, i, square)
                store(products, i, spread(0.0))
            longest = maximum(lengths, n)
            floor = max(floor, share * share * longest)
            if not longest > floor:
                break
            pivot = 0
            while lengths[pivot] != longest:
                pivot += 1
            for j in range(k):
                Q[rank, j] = A[j, pivot]
            length = project_out(Q, rank, k, Q[rank], parts)
            for j in range(k):
                Q[rank, j] /= length
            combine(A, k, n, Q[rank], products, products)
            for j in range(k):
                for i in range(0, n, WIDTH):
                    store(A, (j, i), fma(load(products, i), -Q[rank, j], load(A, (j, i))))
            rank += 1
        if rank == k:
            continue
        for a in range(k):
            flat[job, a, a] = 1.0
            project_out(Q, rank, k, flat[job, a], parts)
        for term in range(to_terms.shape[1]):
            direction = to_terms[job, term]
            least = share * math.sqrt(dot(direction, direction, k))
            for a in range(k):
                moved[job] |= abs(dot(flat[job, a], direction, k)) > least
