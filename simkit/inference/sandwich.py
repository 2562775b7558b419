"""Sandwich covariances over rows' scores, HC0 to HC3 (MacKinnon and White, 1985).

Any likelihood will do that leaves each row's weighted information in `work.rows[1]`, and its weighted
score in `work.rows[2]`, both with respect to the linear predictor.
"""

import math

import numpy as np

from simkit.inference.estimates import Estimates
from simkit.numerics.algebra import cross_products, whiten
from simkit.numerics.arrays import Floats
from simkit.numerics.basis import Basis
from simkit.numerics.newton import REPORTED, Evaluate, Likelihood, Work, sample_of
from simkit.numerics.vectors import WIDTH, aligned, entry, if_above, load, store

COVARIANCES = ("HC0", "HC1", "HC2", "HC3")


def sandwich_root(
    kind: str, likelihood: Likelihood, basis: Basis, inflation: Floats, beta: Floats, root: Floats
) -> tuple[Floats, Floats]:
    """Give a root (R, p, p) of the sandwich whose bread is root'root. HC1 multiplies by `inflation` (R,).

    Under sampling weights, which are `basis.extra`, also give the weighted scores of the design's rows.
    """
    _, p, N = basis.X.shape
    result, scores = np.zeros_like(root), np.zeros_like(basis.extra)
    power = {"HC2": 1, "HC3": 2}.get(kind, 0)
    room = likelihood.work(basis), aligned(p + 2, N), np.empty((p + 1, p))
    _sandwich(likelihood.pointer, basis, beta, root, power, *room, result, scores)
    if kind == "HC1":
        result *= np.sqrt(inflation)[:, None, None]
    return result, scores


def add_influence(estimates: Estimates, bread: Estimates, scores: Floats) -> None:
    """Keep what a contrast needs to tell how each row moves the coefficients."""
    if scores.shape[1] and bread.covariance is not None:
        estimates.bread, estimates.scores = np.nan_to_num(bread.covariance), scores


@entry
def _sandwich(
    evaluate: Evaluate,
    basis: Basis,
    beta: Floats,
    root: Floats,
    power: int,
    work: Work,
    whitened: Floats,
    meat: Floats,
    result: Floats,
    scores: Floats,
) -> None:
    rows = work.rows
    for r in range(len(beta)):
        sample = sample_of(basis, r)
        k, n = sample.columns, sample.n
        evaluate(sample, beta[r], work, REPORTED)
        whiten(sample.X, k, n, root[r], whitened, np.bool_(True), rows[0])
        if len(sample.extra):
            for i in range(basis.rows[r]):
                scores[r, basis.source[r, i]] = rows[2, i] * sample.extra[i] / sample.weights[i]
        for i in range(0, n, WIDTH):
            # A row stands for several equal ones, and each has its own share of the score and the leverage.
            weight, score = load(sample.weights, i), load(rows, (2, i))
            share = if_above(weight, 0.0, 1.0 / weight, 0.0)
            if len(sample.extra):
                share = share * load(sample.extra, i)
            square = share * score * score
            room = 1.0 - share * load(rows, (1, i)) * load(rows, (0, i))
            for _ in range(power):  # a row with leverage 1 has no residual, and adds nothing
                square = if_above(room, 1e-9, square / room, 0.0)
            store(rows, (2, i), square)
        cross_products(whitened, k, n, rows[2], rows[2], meat, meat[-1])
        # Factor the meat, largest pivot first, so that a direction without residuals keeps a variance of 0.
        for a in range(k):
            for b in range(a):
                meat[b, a] = meat[a, b]
        floor, column = 0.0, meat[-1]
        for a in range(k):
            pivot = 0
            for b in range(k):
                pivot = b if meat[b, b] > meat[pivot, pivot] else pivot
            floor = max(floor, 1e-14 * meat[pivot, pivot])
            if not meat[pivot, pivot] > floor:
                break
            for b in range(k):
                column[b] = meat[pivot, b] / math.sqrt(meat[pivot, pivot])
            for b in range(k):
                for c in range(k):
                    meat[b, c] -= column[b] * column[c]
                    result[r, a, c] += column[b] * root[r, b, c]
