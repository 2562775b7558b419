"""Where Firth's penalised likelihood may have another maximum, and the search for it.

By the Cauchy-Binet formula the squared penalised likelihood is a sum of log-concave parts, one for each set
of p rows, in which those rows have a risk near a half. Another maximum is a place where other rows play
that part. So the search pulls rows in to a half, pushes influential rows out, tries other sets of p rows
(see `firth_vertices`), and repeats from every maximum that it finds.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from simkit.inference.likelihoods import LOGISTIC
from simkit.models.bias_reduction.firth_vertices import Effort, highest, vertices
from simkit.models.bias_reduction.jeffreys import (
    PENALISED,
    RESIDUAL,
    ROOT,
    SKEW,
    SPARE,
    SPREAD,
    VARIANCE,
    penalised_rows,
)
from simkit.numerics.algebra import combine, copy, dot, maximum, times_covariance
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.basis import Basis
from simkit.numerics.newton import Maxima, Sample, Work, maximise, sample_of
from simkit.numerics.profile import hold
from simkit.numerics.vectors import (
    WIDTH,
    entry,
    fma,
    if_above,
    inline,
    load,
    log,
    magnitude,
    spread,
    store,
    total,
)

_SCALINGS = (0.0, 2.0, 4.0)  # of the coefficients: separated data can have maxima all along that ray
_INWARD, _OUTWARD = 2, 4  # rows moved, one at a time; at least as many go out as there are columns
_SHORTEST_PUSH, _LONGEST_PUSH, _WELL_PREDICTED = 6.0, 100.0, 3.0  # in log odds
_SCATTER = 4  # random starts for each column beyond the second, at a multimodality of _MANY_MODES or more
_FOR_THE_ESTIMATE, _FOR_A_LIMIT, _LATER = Effort(1000, 20, 6.0), Effort(200, 8, 4.0), Effort(50, 3, 4.0)
_MANY_MODES = 2.5
_DEPTH, _BREADTH, _ROUNDS = 2.0, 4, 6  # go on from this many new maxima, this near the highest, this often
# Rows of `Work.rows`, once their first use is over.
_ETA, _FREE, _BEND, _GAIN, _MOVE = RESIDUAL, SPREAD, SKEW, SPARE, VARIANCE


class Diagnosis(NamedTuple):
    """What the rows say about each job's point."""

    multimodality: Floats  # (J,): a score, above 1 where there may be another local maximum
    nearby: Floats  # (J,): the same, allowing for risks that leave a half when a term is moved
    root: Floats  # (J, K, K): of the inverse information
    starts: Floats  # (J, any, K): the scattered ones, then moves of single rows or NaN


def diagnose(
    basis: Basis,
    which: Integers,
    beta: Floats,
    direction: Floats | None = None,
    scatter: Floats | None = None,
    rows: int = 0,
) -> Diagnosis:
    """Score each point for multimodality, with direction'beta held if it is given.

    With q a linear predictor's variance, h its leverage and a = 1 - 2 risk, another local maximum needs some
    large q, and either a large sum of h q a^2, which bounds the penalty's convexity, or a row that gains much
    penalty for little likelihood by moving to a half. Each threshold is below the least value seen with one.
    """
    J, K = beta.shape
    scatter = np.empty((0, K + 1)) if scatter is None else scatter
    starts = np.full((J, len(scatter) + rows, K), np.nan)
    results = Diagnosis(np.empty(J), np.empty(J), np.zeros((J, K, K)), starts)
    direction = np.zeros_like(beta) if direction is None else direction
    if J:
        _diagnose_each(
            basis, which, beta, direction, scatter, PENALISED.work(basis), np.empty((3, K)), results
        )
    return results


def search(
    basis: Basis, which: Integers, first: Maxima, direction: Floats | None = None, at: Floats | None = None
) -> tuple[Integers, Maxima]:
    """Find the distinct local maxima around each job's `first`, with direction'beta held `at` if given.

    Give the job of each, and the maxima, sorted by job and then from the highest down. They include `first`.
    """
    job, found = np.arange(len(which)), first._replace(value=np.where(first.converged, first.value, -np.inf))
    fresh = job
    for stage in range(_ROUNDS):
        parent = job[fresh]
        held = None if direction is None else direction[parent]
        starts = _starts(basis, which[parent], found.take(fresh), held, is_first=stage == 0)
        origin, start = np.nonzero(~np.isnan(starts[:, :, 0]))
        child, starts = parent[origin], starts[origin, start]
        if direction is None or at is None:
            new = maximise(PENALISED, basis, which[child], starts)
        else:
            new = hold(PENALISED, basis, which[child], direction[child], starts, at[child])
        job, found, fresh = _merge(job, found, child[new.converged], new.take(new.converged))
        if not len(fresh):
            break
    return job, found


def _starts(basis: Basis, which: Integers, known: Maxima, held: Floats | None, is_first: bool) -> Floats:
    """Give the points (J, any, K) to climb from around each maximum, with NaN for those not worth it."""
    K = known.beta.shape[1]
    scatter = _scatter(K) if is_first else np.empty((0, K + 1))
    scores, _, _, starts = diagnose(basis, which, known.beta, held, scatter, _INWARD + max(_OUTWARD, K))
    starts[scores < _MANY_MODES, len(_SCALINGS) : len(scatter)] = np.nan
    origin, effort = known.beta, _FOR_A_LIMIT if is_first else _LATER
    if is_first and held is None:
        # Maximum likelihood moves out along the separating directions, to where every margin is wide.
        origin, effort = maximise(LOGISTIC, basis, which, known.beta).beta, _FOR_THE_ESTIMATE
    direction = np.zeros_like(origin) if held is None else held
    return np.concatenate([starts, vertices(basis, which, origin, known, direction, effort)], axis=1)


def _merge(job: Integers, old: Maxima, child: Integers, new: Maxima) -> tuple[Integers, Maxima, Integers]:
    """Add the maxima not seen before. Also give the places of the highest of them, to search from next."""
    known = len(job)
    job = np.concatenate([job, child])
    found = Maxima._make(map(np.concatenate, zip(old, new, strict=True)))
    order = np.lexsort((-found.value, job))
    gap = np.diff(found.value[order]) < -1e-6
    apart = np.abs(np.diff(found.beta[order], axis=0)).max(axis=1) > 0.1  # symmetric maxima are equally high
    firsts = np.flatnonzero(np.concatenate([[True], gap | apart | (np.diff(job[order]) > 0)]))
    # Keep the earliest, so that a search that finds nothing changes no bit.
    kept = np.minimum.reduceat(order, firsts)
    job, found = job[kept], found.take(kept)
    fresh = np.flatnonzero((kept >= known) & (found.value > found.value[np.searchsorted(job, job)] - _DEPTH))
    return job, found, fresh[np.arange(len(fresh)) - np.searchsorted(job[fresh], job[fresh]) < _BREADTH]


@cache
def _scatter(K: int) -> Floats:
    """Give each start as a multiple of beta and K steps in standard errors. All data get the same ones."""
    count, rng = _SCATTER * min(max(K - 2, 0), 10), np.random.default_rng(0)
    multiples = np.concatenate([_SCALINGS, rng.uniform(0, 3, count) ** 1.5])
    steps = rng.uniform(0.3, 2.5, (count, 1)) * rng.standard_normal((count, K))
    return np.column_stack([multiples, np.concatenate([np.zeros((len(_SCALINGS), K)), steps])])


@entry
def _diagnose_each(
    basis: Basis,
    which: Integers,
    betas: Floats,
    directions: Floats,
    scatter: Floats,
    work: Work,
    vectors: Floats,
    results: Diagnosis,
) -> None:
    scores, nearby, roots, starts = results
    root, trace = work.spare[ROOT], vectors[0]
    for job in range(len(which)):
        sample, beta = sample_of(basis, which[job]), betas[job]
        k = sample.columns
        penalised_rows(sample, beta, work, np.bool_(False))
        variance = times_covariance(root, k, directions[job], vectors[2], trace)
        for j in range(k):
            trace[j] = trace[j] / math.sqrt(variance) if variance > 0 else 0.0
            copy(root[j], roots[job, j], j + 1)
        scores[job], nearby[job] = _rate_rows(sample, beta, trace, work.rows)
        for s in range(len(scatter)):
            for j in range(len(beta)):
                starts[job, s, j] = scatter[s, 0] * beta[j]
                for a in range(j, k):
                    starts[job, s, j] += scatter[s, 1 + a] * root[a, j]
        for s in range(len(scatter), starts.shape[1]):
            _move_row(sample, beta, work.rows, root, vectors, s - len(scatter) < _INWARD, starts[job, s])


@inline
def _rate_rows(sample: Sample, beta: Floats, trace: Floats, rows: Floats) -> tuple[float, float]:
    """Give both scores. Leave in `rows` the predictors, their held variances, and each move's merit."""
    n, eta, free, bend, gain = sample.n, rows[_ETA], rows[_FREE], rows[_BEND], rows[_GAIN]
    combine(sample.X, sample.columns, n, beta, sample.offset, eta)
    combine(sample.X, sample.columns, n, trace, sample.offset, gain)
    bends = growth = spread(0.0)
    for i in range(0, n, WIDTH):
        whole, skew, e = load(rows, (SPREAD, i)), load(rows, (SKEW, i)), load(eta, i)
        along, leverage = load(gain, i) - load(sample.offset, i), load(rows, (VARIANCE, i)) * whole
        q = whole - along * along
        q = if_above(q, 1e-6 * whole, q, 0.0)
        bends = fma(leverage * q, skew * skew, bends)
        growth = fma(leverage * q, (1.0 - skew * skew) * q / (q + 2.0), growth)
        store(free, i, q)
        store(bend, i, leverage * q)
        profit = if_above(q, 0.0, log(fma(whole, 0.25, 1.0)) - e * e / q, -math.inf)
        store(gain, i, if_above(magnitude(e), 2.0, profit, -math.inf))
    least_variance = min(max(2.0, 2 * sample.columns / 3), 4.0)
    looseness, pull = maximum(free, n) / least_variance, math.exp((maximum(gain, n) + 2.5) / 3)
    here, nearby = total(bends) / 1.3, total(bends + growth) / 1.3
    return min(looseness, max(here, pull)), min(looseness, max(nearby, pull))


@inline
def _move_row(
    sample: Sample, beta: Floats, rows: Floats, root: Floats, vectors: Floats, inward: bool, start: Floats
) -> None:
    """Set `start` to the cheapest change of beta that moves the most promising row not yet moved, if any."""
    k, trace, row = sample.columns, vectors[0], vectors[1]
    merit, used = (rows[_GAIN], -math.inf) if inward else (rows[_BEND], 0.0)
    i = highest(merit[: sample.n])
    if i < 0 or not merit[i] > used:
        return
    merit[i] = used
    for j in range(k):
        row[j] = sample.X[j, i]
    along, sign = dot(row, trace, k), 2 * sample.y[i] - 1
    times_covariance(root, k, row, vectors[2], row)
    for j in range(k):  # the change that takes this row 1 further towards its outcome
        row[j] = sign / rows[_FREE, i] * (row[j] - along * trace[j])
    distance = -sign * rows[_ETA, i] if inward else _push_length(sample, row, rows)
    copy(beta, start, len(beta))
    for j in range(k):
        start[j] += distance * row[j]


@inline
def _push_length(sample: Sample, change: Floats, rows: Floats) -> float:
    """Go along `change` until a well-predicted row comes in to a half, and can take the pushed row's part.

    Under separation the maxima lie near the corners of a polyhedron, and this is the simplex method's step.
    """
    combine(sample.X, sample.columns, sample.n, change, sample.offset, rows[_MOVE])
    length = _LONGEST_PUSH
    for i in range(sample.n):
        sign = 2 * sample.y[i] - 1
        margin, fall = sign * rows[_ETA, i], sign * (sample.offset[i] - rows[_MOVE, i])
        if sample.weights[i] > 0 and margin > _WELL_PREDICTED and fall * length > margin:
            length = margin / fall
    return max(length, _SHORTEST_PUSH)
