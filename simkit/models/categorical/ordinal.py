"""The proportional-odds model, logit P(Y <= k) = cut_k - x'b (McCullagh, 1980).

A row's probability F(upper) - F(lower) is F(upper) F(-lower) (1 - exp(lower - upper)). The first two factors
are logistic likelihoods, and the third depends on the cutpoints alone, so nothing is lost in a subtraction.
"""

import math
from dataclasses import replace

import numpy as np

from simkit.design.matrices import Design, basis_of
from simkit.inference.estimates import Estimates, Request, Settings, Status
from simkit.inference.extended_likelihood import (
    Cone,
    Problem,
    Remainder,
    find_limit,
    fit_concave,
    penalise_flat_part,
)
from simkit.inference.intervals import withdraw
from simkit.models.categorical.categories import categorical_model, category_weights, check_size
from simkit.models.stratified.strata import slope_terms
from simkit.numerics.algebra import combine, cross_products
from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.numerics.basis import Basis
from simkit.numerics.newton import Likelihood, Sample, Work
from simkit.numerics.vectors import (
    WIDTH,
    entry,
    exp,
    fma,
    if_above,
    load,
    log,
    magnitude,
    routine,
    spread,
    store,
    total,
)

_ETA, _VARIANCE, _RESIDUAL, _SIDE_VARIANCE, _SIDE_RESIDUAL = range(5)  # rows of scratch


def fit_ordinal(design: Design, settings: Settings, request: Request) -> Estimates:
    """Fit by maximum likelihood. The cutpoints act as an intercept, whether the formula has one or not."""
    if not design.has_intercept:
        X = np.concatenate([np.ones_like(design.X[:, :1]), design.X], axis=1)
        design = replace(design, terms=("Intercept", *design.terms), X=X)
    p, n_cuts = len(design.terms), design.categories - 1
    check_size("ordinal", design.categories, p + n_cuts)
    basis = basis_of(design)
    counts = category_weights(basis, design.categories)
    # A category that nobody is in has no width, so the categories that occur are numbered afresh.
    seen = np.cumsum(counts > 0, axis=1)
    own_cut, n_seen = seen[:, :-1] - 1, seen[:, -1:]
    inner = (own_cut >= 0) & (own_cut < n_seen - 1)
    rank = np.take_along_axis(seen - 1, basis.y.astype(np.int64), axis=1)
    upper = np.where((basis.weights > 0) & (rank < n_seen - 1), p + rank, -1)
    lower = np.where((basis.weights > 0) & (rank > 0), p + rank - 1, -1)
    sides = np.concatenate([upper, lower], axis=1)

    start = np.zeros((len(counts), p + n_cuts))
    start[:, :p] = -basis.projections[:, 1]
    r, k = np.nonzero(inner)
    below, above = np.cumsum(counts, axis=1), np.cumsum(counts[:, ::-1], axis=1)[:, ::-1]
    start[r, p + own_cut[r, k]] = np.log(below[r, k] / above[r, k + 1])
    basis = _with_cutpoints(basis, own_cut, inner)
    problem = Problem(basis, lambda which: _cone(basis, sides[which], which), sides.shape[1] * (p + n_cuts))
    terms = ordinal_terms(design.terms, design.categories)
    estimates = fit_concave(ORDINAL, problem, find_limit(problem), start, terms, settings, request)

    def among_terms(cuts: Flags) -> Flags:
        return np.pad(cuts & (n_seen > 0), ((0, 0), (p - 1, 0)))

    withdraw(estimates, among_terms(own_cut < 0), Status.INFINITE, -np.inf)
    withdraw(estimates, among_terms(own_cut == n_seen - 1), Status.INFINITE, np.inf)
    touching = among_terms((counts[:, :-1] == 0) | (counts[:, 1:] == 0))
    estimates.status[touching & (estimates.status == Status.OK)] = Status.BOUNDARY
    return estimates


def ordinal_terms(terms: tuple[str, ...], categories: int) -> tuple[str, ...]:
    """Report the slopes, and then the cutpoints under the names that MASS::polr gives them."""
    return (*slope_terms(terms), *(f"{k}|{k + 1}" for k in range(categories - 1)))


def _with_cutpoints(basis: Basis, own_cut: Integers, inner: Flags) -> Basis:
    """Append thresholds to the parameters. A cutpoint is its threshold less the basis's intercept."""
    (R, p, _), n_cuts = basis.to_terms.shape, inner.shape[1]
    to_terms = np.zeros((R, p - 1 + n_cuts, p + n_cuts))
    to_terms[:, : p - 1, :p] = basis.to_terms[:, 1:]
    r, k = np.nonzero(inner)
    to_terms[r, p - 1 + k, :p] = -basis.to_terms[r, 0]
    to_terms[r, p - 1 + k, p + own_cut[r, k]] = 1
    return basis._replace(
        parameters=np.full(R, p + n_cuts),
        to_terms=to_terms,
        units=np.concatenate([basis.units[:, 1:], np.ones((R, n_cuts))], axis=1),
        identified=np.concatenate([basis.identified[:, 1:], inner], axis=1),
        mean=np.zeros(R),
    )


def _cone(basis: Basis, sides: Integers, which: Integers) -> Cone:
    """Each row's upper threshold may only move away from it upwards, and its lower one downwards."""
    (_, p, N), X = basis.X.shape, basis.X[which]
    signs = np.repeat([1.0, -1.0], N) * (sides >= 0)
    rows = np.zeros((len(which), basis.to_terms.shape[2], 2 * N))
    rows[:, :p] = np.tile(X, 2) * -signs[:, None]
    job, m = np.nonzero(signs)
    rows[job, sides[job, m], m] = signs[job, m]

    def remainder(strict: Flags) -> Remainder:
        marks = np.where(strict, -1.0, sides)
        return Remainder(marks, rows * ~strict[:, None], marks.max(axis=1) >= 0)

    return Cone(rows, remainder)


@entry
def _ordinal(sample: Sample, beta: Floats, work: Work, mode: int) -> float:
    k, p, n, N = sample.parameters, len(sample.X), sample.n, len(sample.y)
    rows, score, information, between = work.rows, work.score, work.information, work.spare[0, 0]
    combine(sample.X, p, n, beta, sample.offset, rows[_ETA])
    for a in range(p, k):
        score[a] = between[a] = 0.0
        for b in range(a + 1):
            information[a, b] = 0.0
    for i in range(n):
        rows[_VARIANCE, i] = rows[_RESIDUAL, i] = 0.0
    loss = spread(0.0)
    for side in range(2):
        sign, cuts = 1.0 - 2 * side, sample.extra[k * k + side * N :]
        for i in range(n):
            rows[_SIDE_RESIDUAL, i] = sign * (beta[int(cuts[i])] - rows[_ETA, i]) if cuts[i] >= 0 else 0.0
        for i in range(0, n, WIDTH):
            margin = load(rows, (_SIDE_RESIDUAL, i))
            weight = if_above(load(cuts, i), -0.5, load(sample.weights, i), 0.0)
            odds = exp(0.0 - magnitude(margin))
            larger = 1.0 / (1.0 + odds)
            variance = weight * odds * larger * larger
            residual = sign * weight * larger * if_above(margin, 0.0, odds, 1.0)
            loss = fma(weight, log(1.0 + odds) - if_above(margin, 0.0, 0.0, margin), loss)
            store(rows, (_SIDE_VARIANCE, i), variance)
            store(rows, (_SIDE_RESIDUAL, i), residual)
            store(rows, (_VARIANCE, i), load(rows, (_VARIANCE, i)) + variance)
            store(rows, (_RESIDUAL, i), load(rows, (_RESIDUAL, i)) - residual)
        for i in range(n):
            if cuts[i] >= 0:
                a = int(cuts[i])
                score[a] += rows[_SIDE_RESIDUAL, i]
                information[a, a] += rows[_SIDE_VARIANCE, i]
                for b in range(p):
                    information[a, b] -= rows[_SIDE_VARIANCE, i] * sample.X[b, i]
                if not side and cuts[N + i] >= 0:
                    between[a] += sample.weights[i]
    cross_products(sample.X, p, n, rows[_VARIANCE], rows[_RESIDUAL], information, score)
    return _add_widths(beta, between, p, k, work) - total(loss) + penalise_flat_part(sample, beta, work)


@routine
def _add_widths(beta: Floats, between: Floats, p: int, k: int, work: Work) -> float:
    """Add log(1 - exp(-width)) for the weight that lies `between` each threshold and the one before."""
    value = 0.0
    for a in range(p + 1, k):
        if between[a]:
            width = beta[a] - beta[a - 1]
            if not width > 0:
                return -math.inf
            slope = 1 / math.expm1(width)
            curvature = between[a] * slope * (1 + slope)
            value += between[a] * math.log(-math.expm1(-width))
            work.score[a] += between[a] * slope
            work.score[a - 1] -= between[a] * slope
            work.information[a, a] += curvature
            work.information[a - 1, a - 1] += curvature
            work.information[a, a - 1] -= curvature
    return value


ORDINAL = Likelihood(_ordinal, lambda basis: (5, 1))
ORDINAL_MODEL = categorical_model(
    "ordinal", fit_ordinal, link="cumulative_logit", reported_terms=ordinal_terms
)
