"""Sandwich covariances, HC0 to HC3, for models with a log or an identity link (MacKinnon and White, 1985)."""

import math

import numpy as np

from simkit.numerics.algebra import combine, cross_products, whiten
from simkit.numerics.arrays import Floats
from simkit.numerics.basis import Basis
from simkit.numerics.newton import sample_of
from simkit.numerics.vectors import WIDTH, aligned, entry, exp, if_above, load, spread, store

COVARIANCES = ("HC0", "HC1", "HC2", "HC3")


def sandwich_root(
    kind: str, basis: Basis, inflation: Floats, beta: Floats, root: Floats, log_link: bool
) -> Floats:
    """Give a root (R, p, p) of the sandwich whose bread is root'root. HC1 multiplies by `inflation` (R,)."""
    _, p, N = basis.X.shape
    result = np.zeros_like(root)
    power = {"HC2": 1, "HC3": 2}.get(kind, 0)
    _sandwich(
        basis, beta, root, log_link, power, aligned(p + 2, N), aligned(3, N), np.empty((p + 1, p)), result
    )
    if kind == "HC1":
        result *= np.sqrt(inflation)[:, None, None]
    return result


@entry
def _sandwich(
    basis: Basis,
    beta: Floats,
    root: Floats,
    log_link: bool,
    power: int,
    whitened: Floats,
    rows: Floats,
    meat: Floats,
    result: Floats,
) -> None:
    for r in range(len(beta)):
        sample = sample_of(basis, r)
        k, n = sample.columns, sample.n
        combine(sample.X, k, n, beta[r], sample.offset, rows[0])
        whiten(sample.X, k, n, root[r], whitened, np.bool_(True), rows[1])
        for i in range(0, n, WIDTH):
            mean = exp(load(rows, (0, i))) if log_link else load(rows, (0, i))
            residual = load(sample.y, i) - mean
            square = load(sample.weights, i) * residual * residual
            room = 1.0 - load(rows, (1, i)) * (mean if log_link else spread(1.0))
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
