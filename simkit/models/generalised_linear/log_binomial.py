"""Log-binomial regression: the maximum of the likelihood subject to every risk being at most 1.

A row without an event keeps its own risk below 1, since its likelihood vanishes there. A row with an event
does not, so each Newton step is cut to the best one that respects every row's constraint.
"""

import math

import numpy as np

from simkit.inference.estimates import Request, Settings, Status
from simkit.inference.intervals import report, withdraw
from simkit.inference.sandwich import COVARIANCES
from simkit.inference.separation import Part, smoothed_risk
from simkit.models.contract import Model
from simkit.models.generalised_linear.glm import Family, Solution, clear_rounding
from simkit.numerics.algebra import (
    cholesky,
    combine,
    copy,
    cross_products,
    dot,
    invert_factor,
    maximum,
    project_out,
)
from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.numerics.basis import Basis, flat_start
from simkit.numerics.cones import FINITE, POLYHEDRON_MATRICES, TIE, nearest_point, recession
from simkit.numerics.newton import CONFINE, REPORTED, Likelihood, Sample, Work, maximise, sample_of
from simkit.numerics.vectors import WIDTH, entry, exp, fma, if_above, load, log, routine, spread, store, total

_ACTIVE = 1e-8  # a log risk this near 0 is on the boundary
_APPROACH = 0.8  # the most of its way to a risk of 1 that a row without an event goes in one step
_RUN = 16 * WIDTH  # rows of weight 1 that share a logarithm


def _solve(family: Family, part: Part, settings: Settings, request: Request) -> Solution:
    """Fit the constrained maximum. On the boundary, errors come from the information along it."""
    basis = part.basis
    R, p, N = basis.X.shape
    start = _feasible_start(basis)
    maxima = maximise(LOG_BINOMIAL, basis, np.arange(R), start)
    root, active, singular = (
        np.zeros((R, p, p)),
        np.zeros((R, N), dtype=np.bool_),
        np.empty(R, dtype=np.bool_),
    )
    boundary = np.empty(R, dtype=np.bool_)
    _covariance(basis, maxima.beta, LOG_BINOMIAL.work(basis), root, active, boundary, singular)
    estimates = report(part.terms, basis, maxima, root, request)
    if boundary.any():
        estimates.status[boundary[:, None] & (estimates.status == Status.OK)] = Status.BOUNDARY
        scale = basis.units * np.abs(basis.to_terms).max(axis=2) / np.sqrt(basis.count + 1e-300)[:, None]
        clear_rounding(estimates, 1e-9 * scale * boundary[:, None])
    if singular.any():
        varies = _not_unique(basis, singular & maxima.converged, active)
        withdraw(estimates, varies & (part.signs == FINITE), Status.DEGENERATE)
    if (infeasible := np.isnan(start[:, :1])).any():
        withdraw(estimates, infeasible & (basis.identified | (part.signs != FINITE)), Status.DEGENERATE)
    if settings.covariance != "model":
        for r in np.flatnonzero(boundary & np.isfinite(root).all(axis=(1, 2))):  # a sandwich needs a triangle
            k = basis.columns[r]
            root[r, :k, :k] = np.linalg.qr(root[r, :k, :k][:, ::-1], mode="r")[::-1, ::-1]
    return Solution(estimates, maxima, root)


def _feasible_start(basis: Basis) -> Floats:
    """Give coefficients with a positive likelihood, or NaN where there are none."""
    start = flat_start(basis, np.log(smoothed_risk(basis)))
    uneven = np.flatnonzero(
        basis.offset.any(axis=1) | (basis.projections[:, 0, 0] < 1 - 1e-12) & (basis.rows > 0)
    )
    if len(uneven):  # with an intercept and no offset, every row has that same risk
        _make_feasible(basis, uneven, start, LOG_BINOMIAL.work(basis), np.eye(start.shape[1]))
    return start


def _not_unique(basis: Basis, singular: Flags, active: Flags) -> Flags:
    """Find the terms that vary over the maximum. The likelihood is linear in the events' log risks."""
    X, y = basis.X[singular], basis.y[singular, None]
    pulls = X * y * basis.weights[singular, None]
    pull = np.cumsum(pulls, axis=2)[:, :, -1:]
    pull[np.abs(pull) < 1e-13 * basis.count[singular, None, None]] = 0
    rows = np.concatenate([X * (1 - y), -X * np.maximum(1 - y, active[singular, None]), pull], axis=2)
    varies = np.zeros_like(basis.identified)
    varies[singular] = recession(rows, basis.noise[singular], basis.to_terms[singular]).signs != FINITE
    return varies


@entry
def _log_binomial(sample: Sample, beta: Floats, work: Work, mode: int) -> float:
    """Use the observed information: Fisher scoring is repelled from some maxima."""
    rows, k, n = work.rows, sample.columns, sample.n
    if mode == CONFINE:
        return nearest_point(sample.X, k, n, rows[3], work.factor, beta, rows[0], work.spare, 0.0, TIE)
    combine(sample.X, k, n, beta, sample.offset, rows[0])
    value, product = spread(0.0), spread(1.0)
    for i in range(0, n, WIDTH):
        eta, weight, y = load(rows, (0, i)), load(sample.weights, i), load(sample.y, i)
        events, others = weight * y, weight * (1.0 - y)
        risk = exp(eta)
        rest = if_above(eta, -1e-4, eta * fma(eta, fma(eta, -1 / 6, -0.5), -1.0), 1.0 - risk)
        rest = if_above(others, 0.0, rest, 1.0)
        value, product = fma(events, eta, value), product * if_above(rest, 0.0, rest, 0.0)
        if not sample.unweighted or i % _RUN == _RUN - WIDTH or i == n - WIDTH:
            logs = if_above(product, 1e-300, log(product), -math.inf)
            value, product = value + (logs if sample.unweighted else others * logs), spread(1.0)
        inverse = 1.0 / rest
        if mode == REPORTED:  # the expected information, which a risk of 1 leaves to the constraint
            store(rows, (1, i), if_above(eta, -_ACTIVE, 0.0, weight * risk / (1.0 - risk)))
        else:
            store(rows, (1, i), others * risk * inverse * inverse)
        store(rows, (2, i), events - others * risk * inverse)
        store(rows, (3, i), if_above(eta, 0.0, 0.0, if_above(y, 0.0, eta, _APPROACH * eta)))
    cross_products(sample.X, k, n, rows[1], rows[2], work.information, work.score)
    # Events add no curvature. A ridge bounds the step where there is none, and cannot move the maximum.
    ridge = 1e-8 * math.sqrt(dot(work.score, work.score, k)) + 1e-12 * sample.size
    ridge /= 1 + 0.1 * math.sqrt(dot(beta, beta, k))
    for j in range(k):
        work.information[j, j] += ridge
    return total(value)


@entry
def _make_feasible(basis: Basis, which: Integers, start: Floats, work: Work, identity: Floats) -> None:
    rows, guess = work.rows, work.score
    for r in which:
        sample, beta = sample_of(basis, r), start[r]
        k, n = sample.columns, sample.n
        copy(beta, guess, k)
        for margin in (1e-2, 1e-4, 1e-7):
            for i in range(0, n, WIDTH):
                room = if_above(load(sample.weights, i), 0.0, margin * (1.0 - load(sample.y, i)), 0.0)
                store(rows, (3, i), load(sample.offset, i) + room)
            copy(guess, beta, k)
            if nearest_point(sample.X, k, n, rows[3], identity, beta, rows[0], work.spare, 0.0, TIE) >= 0:
                break
        else:
            beta[0] = math.nan


@entry
def _covariance(
    basis: Basis, beta: Floats, work: Work, root: Floats, active: Flags, boundary: Flags, singular: Flags
) -> None:
    """Invert the expected information, as R does, within the directions that stay on the boundary."""
    rows, information, factor = work.rows, work.information, work.factor
    for r in range(len(beta)):
        sample = sample_of(basis, r)
        k, n = sample.columns, sample.n
        combine(sample.X, k, n, beta[r], sample.offset, rows[0])
        for i in range(0, n, WIDTH):
            eta, weight, y = load(rows, (0, i)), load(sample.weights, i), load(sample.y, i)
            risk = exp(eta)
            store(rows, (1, i), if_above(eta, -_ACTIVE, 0.0, weight * risk / (1.0 - risk)))
            store(rows, (2, i), weight * (1.0 - y))
            store(rows, (3, i), if_above(weight * y, 0.0, eta, -math.inf))
        cross_products(sample.X, k, n, rows[2], rows[2], information, work.score)
        singular[r] = cholesky(information, k, factor) < 1e-9
        cross_products(sample.X, k, n, rows[1], rows[1], information, work.score)
        boundary[r] = maximum(rows[3], n) > -_ACTIVE
        if boundary[r]:
            for i in range(n):
                active[r, i] = rows[3, i] > -_ACTIVE
            _root_along_boundary(sample.X, k, n, active[r], work, root[r])
        else:
            cholesky(information, k, factor)
            invert_factor(factor, k, root[r])


@routine
def _root_along_boundary(X: Floats, k: int, n: int, active: Flags, work: Work, root: Floats) -> None:
    Q, reduced, inverse, information = work.spare[0], work.spare[1], work.spare[2], work.information
    found = fixed = 0
    for i in range(
        n + k
    ):  # span the active rows first; the axes then complete the basis with free directions
        if found < k and (i >= n or active[i]):
            for j in range(k):
                Q[found, j] = X[j, i] if i < n else 1.0 * (j == i - n)
            length = math.sqrt(dot(Q[found], Q[found], k))
            left = project_out(Q, found, k, Q[found], work.score)
            if left > (1e-8 * length if i < n else 0.5 / math.sqrt(k)):
                for j in range(k):
                    Q[found, j] /= left
                found, fixed = found + 1, fixed + (i < n)
    for a in range(k - fixed):
        for b in range(a + 1):
            reduced[a, b] = 0.0
            for c in range(k):
                for d in range(k):
                    reduced[a, b] += Q[fixed + a, c] * information[max(c, d), min(c, d)] * Q[fixed + b, d]
    cholesky(reduced, k - fixed, reduced)
    invert_factor(reduced, k - fixed, inverse)
    for a in range(k - fixed):
        for b in range(a + 1):
            for j in range(k):
                root[a, j] += inverse[a, b] * Q[fixed + b, j]


LOG_BINOMIAL = Likelihood(
    _log_binomial, lambda basis: (4, POLYHEDRON_MATRICES), bounded=True, tolerance=1e-13
)
_FAMILY = Family(LOG_BINOMIAL, _feasible_start, True, _solve)

LOG_BINOMIAL_MODEL = Model(
    "log_binomial",
    _FAMILY.fit,
    scale="log_risk",
    link="log",
    intervals=("wald", "profile"),
    tests=("wald", "likelihood_ratio"),
    covariances=("model", *COVARIANCES),
    algorithms=("default", "r_glm"),
)
