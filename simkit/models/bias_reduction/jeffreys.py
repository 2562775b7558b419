"""The logistic log-likelihood with Firth's (1993) penalty, half the log-determinant of the information."""

import math

import numpy as np

from simkit.inference.likelihoods import logistic_rows
from simkit.numerics.algebra import cholesky, cross_products, dot, inner, invert_factor, whiten
from simkit.numerics.arrays import Floats
from simkit.numerics.basis import Basis
from simkit.numerics.newton import EXACT, Likelihood, Sample, Work
from simkit.numerics.vectors import WIDTH, entry, fma, if_above, inline, load, routine, spread, store, total

# The rows of `Work.rows`. `logistic_rows` sets the first three, and the whitened columns come last.
# SKEW is 1 - 2 risk, and SPREAD the variance of the linear predictor.
SKEW, VARIANCE, RESIDUAL, SPREAD, SPARE, WHITENED = range(6)
# The matrices of `Work.spare`: the information's Cholesky factor, its inverse, and room for the Hessian.
FACTOR, ROOT, PENALTY, PRODUCT, MOMENTS = range(5)

_MOST_EXACT = 48  # columns: the exact Hessian takes room in their cube


@entry
def _penalised(sample: Sample, beta: Floats, work: Work, mode: int) -> float:
    rows, k, n = work.rows, sample.columns, sample.n
    value = penalised_rows(sample, beta, work, mode == EXACT)
    bend = spread(0.0)
    for i in range(0, n, WIDTH):
        leverage = load(rows, (VARIANCE, i)) * load(rows, (SPREAD, i))
        store(rows, (SPARE, i), 0.5 * leverage * load(rows, (SKEW, i)))
        bend = fma(leverage, load(rows, (SPREAD, i)), bend)
    for j in range(k):
        work.score[j] += inner(sample.X, j, n, rows[SPARE])
    # `bend` bounds the penalty's share of the curvature, which in large samples is not worth its cost.
    if mode == EXACT and total(bend) > 0.02 * k and value > -math.inf:
        if k <= _MOST_EXACT:
            _penalty_curvature(k, n, work)
        else:
            _leverage_curvature(sample, work, work.correction)
    return value


@entry
def _augmented(sample: Sample, beta: Floats, work: Work, mode: int) -> float:
    """Report the information of the data with half a leverage added to each outcome, as logistf does."""
    value = penalised_rows(sample, beta, work, np.bool_(False))
    _leverage_curvature(sample, work, work.correction)
    for a in range(sample.columns):
        for b in range(a + 1):
            work.information[a, b] += work.correction[a, b]
    return value


@inline
def penalised_rows(sample: Sample, beta: Floats, work: Work, keep: bool) -> float:
    """Give the penalised log-likelihood. Set the plain score and information, and each row's SPREAD."""
    rows, k, n, factor, root = work.rows, sample.columns, sample.n, work.spare[FACTOR], work.spare[ROOT]
    value = logistic_rows(sample, beta, rows)
    cross_products(sample.X, k, n, rows[VARIANCE], rows[RESIDUAL], work.information, work.score)
    conditioning = cholesky(work.information, k, factor)
    invert_factor(factor, k, root)
    whiten(sample.X, k, n, root, rows[WHITENED:], keep, rows[SPREAD])
    product = 1.0
    for a in range(k):
        product *= factor[a, a]
        if a == k - 1 or not 1e-100 < product < 1e100:
            value, product = value - math.log(product), 1.0
    return value if conditioning > 1e-14 else -math.inf


@routine
def _leverage_curvature(sample: Sample, work: Work, out: Floats) -> None:
    """Set X'WHX, which is the penalty's curvature in a saturated model."""
    rows = work.rows
    for i in range(0, sample.n, WIDTH):
        variance, weight = load(rows, (VARIANCE, i)), load(sample.weights, i)
        store(
            rows,
            (SPARE, i),
            if_above(weight, 0.0, variance / weight * variance * load(rows, (SPREAD, i)), 0.0),
        )
    cross_products(sample.X, sample.columns, sample.n, rows[SPARE], rows[SPARE], out, work.spare[PRODUCT, 0])


@routine
def _penalty_curvature(k: int, n: int, work: Work) -> None:
    """Set `correction` to minus the penalty's Hessian, from third and fourth moments of the whitened rows."""
    rows, spare, U, weight = work.rows, work.spare, work.rows[WHITENED:], work.rows[SPARE]
    penalty, product, factor = spare[PENALTY], spare[PRODUCT], spare[FACTOR]
    for a in range(k):
        for i in range(0, n, WIDTH):
            store(weight, i, load(rows, (VARIANCE, i)) * load(rows, (SKEW, i)) * load(U, (a, i)))
        cross_products(U, a + 1, n, weight, weight, spare[MOMENTS + a], product[0])
        for b in range(a + 1):
            for c in range(b + 1):
                spare[MOMENTS + b, a, c] = spare[MOMENTS + c, a, b] = spare[MOMENTS + a, b, c]
    for i in range(0, n, WIDTH):
        skew = load(rows, (SKEW, i))
        store(weight, i, load(rows, (VARIANCE, i)) * load(rows, (SPREAD, i)) * fma(skew * skew, -0.75, 0.25))
    cross_products(U, k, n, weight, weight, penalty, product[0])
    for a in range(k):
        for b in range(a + 1):
            one, other, value = spare[MOMENTS + a], spare[MOMENTS + b], penalty[a, b]
            for c in range(k):
                value += dot(one[c], other[c], c) + 0.5 * one[c, c] * other[c, c]
            penalty[a, b] = penalty[b, a] = value
    for a in range(k):  # undo the whitening: L penalty L'
        for b in range(k):
            product[a, b] = dot(factor[a], penalty[b], a) + penalty[b, a] / factor[a, a]
        for b in range(a + 1):
            work.correction[a, b] = dot(product[a], factor[b], b) + product[a, b] / factor[b, b]


def _scratch(basis: Basis) -> tuple[int, int]:
    p = basis.X.shape[1]
    return WHITENED + p + 2, MOMENTS + min(p, _MOST_EXACT)


PENALISED = Likelihood(_penalised, _scratch, tolerance=1e-13)
AUGMENTED = Likelihood(_augmented, _scratch)
