"""Replace each replicate's columns by orthonormal ones, and find those that add nothing.

Every fit runs on this basis, so a column's location, scale and correlation with others never reach a solver.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.numerics.algebra import combine, inner
from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.numerics.vectors import (
    WIDTH,
    aligned,
    entry,
    if_above,
    largest,
    load,
    looping,
    magnitude,
    padded,
    routine,
    spread,
    store,
)

_ALIASED = 1e-7  # of a column's spread, as in R's lm
_ROUNDING = 1e-13  # of the size of the numbers that cancel to leave the column's own part
_EPSILON = 2.0**-53
_MOST_NOISE = 2e-5  # allowing for more would blur real differences between rows
_MOST_MERGED = 64  # distinct rows; with more, a replicate is left as it is
_SLOTS = 256


class Basis(NamedTuple):
    """A batch on orthonormal columns. Rows of weight 0 are gone, and repeated rows may be merged.

    Coefficients `beta` on X give the terms `units * (to_terms @ beta)`. Padding is zero throughout.
    """

    X: Floats  # (R, p, N): the weighted mean of each square is 1; the first `columns` are in use
    y: Floats  # (R, N)
    weights: Floats  # (R, N)
    offset: Floats  # (R, N)
    source: Integers  # (R, N): the row of the design
    rows: Integers  # (R,)
    columns: Integers  # (R,): the rank
    parameters: Integers  # (R,): the length of beta; a model with cutpoints or several equations has more
    to_terms: Floats  # (R, q, K), where K is the most parameters
    units: Floats  # (R, q): powers of two, kept apart so that no variance overflows
    identified: Flags  # (R, q)
    count: Floats  # type: ignore[assignment]  # (R,): the sum of the weights
    mean: Floats  # (R,): of the outcome
    binary: Flags  # (R,): every outcome is 0 or 1
    unweighted: Flags  # (R,): every weight is 1
    projections: Floats  # (R, 3, p): the least-squares coefficients of a constant 1, the offset and y
    noise: Floats  # (R,): the error in X that can come from rounding the design's numbers
    extra: Floats  # (R, any): whatever else a likelihood needs


def orthonormal_basis(
    X: Floats,
    outcome: Floats,
    n_rows: Integers,
    row_weights: Floats | None,
    row_offset: Floats | None,
    allowed: Flags | None,
    merge: bool,
) -> Basis:
    """Build a basis from the `allowed` (R, p) columns. Of aliased columns, the later is left out."""
    R, p, N = X.shape
    N = padded(N)
    y, weights, offset = aligned(3, R, N)
    rows, columns = np.empty((2, R), dtype=np.int64)
    count, mean = np.empty((2, R))
    binary, unweighted = np.empty((2, R), dtype=np.bool_)
    identified = np.ones((R, p), dtype=np.bool_) if allowed is None else allowed.copy()
    basis = Basis(
        *(aligned(R, p, N), y, weights, offset, np.empty((R, N), dtype=np.int64), rows, columns, columns),
        *(np.zeros((R, p, p)), np.ones((R, p)), identified, count, mean, binary, unweighted),
        *(np.zeros((R, 3, p)), np.zeros(R), np.empty((R, 0))),
    )
    absent = np.empty((R, 0))
    given = [absent if array is None else array for array in (row_weights, row_offset)]
    slots = np.empty(_SLOTS if merge else 0, dtype=np.int64)
    _standardise(X, outcome, *given, n_rows, basis, slots, aligned(2, N), np.empty((3, p)))
    return basis


def noise_from(basis: Basis, sizes: Floats) -> Floats:
    """Give the noise in a basis whose design was derived from columns of these `sizes` (R, p)."""
    cancelled = np.abs(basis.to_terms * (basis.units * sizes)[:, :, None]).sum(axis=1).max(axis=1, initial=0)
    return np.minimum(_EPSILON * cancelled, _MOST_NOISE)


def flat_start(basis: Basis, eta: Floats) -> Floats:
    """Give the coefficients that come nearest to one linear predictor, `eta` (R,), in every row."""
    return eta[:, None] * basis.projections[:, 0] - basis.projections[:, 1]


def residual_df(basis: Basis) -> Floats:
    """Give the rows less the rank, or NaN where that is not positive."""
    return np.where(basis.count > basis.columns, basis.count - basis.columns, np.nan)


@entry
def _standardise(
    X: Floats,
    y: Floats,
    weights: Floats,
    offset: Floats,
    n_rows: Integers,
    basis: Basis,
    slots: Integers,
    rows: Floats,
    vectors: Floats,
) -> None:
    for r in range(len(n_rows)):
        source, kept, outcome, shift = basis.source[r], basis.weights[r], basis.y[r], basis.offset[r]
        n = _merge_rows(X[r], y[r], weights[r], offset[r], n_rows[r], slots, source, kept)
        if n < 0:
            n = _keep_rows(weights[r], n_rows[r], source, kept)
        for i in range(n, len(kept)):
            source[i], kept[i] = 0, 0.0
        _gather(y[r], source, n, outcome)
        _gather(offset[r], source, n * (offset.shape[1] > 0), shift)
        basis.rows[r], basis.binary[r], basis.unweighted[r] = n, _zero_or_one(outcome), _zero_or_one(kept)
        _orthonormalise(X[r], basis, r, rows, vectors)


@looping
def _keep_rows(weights: Floats, n: int, source: Integers, kept: Floats) -> int:
    """List the rows whose weight is positive, and count them."""
    if len(weights) == 0:
        for i in range(n):
            source[i], kept[i] = i, 1.0
        return n
    count = 0
    for i in range(n):
        source[count], kept[count] = i, weights[i]
        count += weights[i] > 0
    return count


@routine
def _zero_or_one(values: Floats) -> bool:
    others = spread(0.0)
    for i in range(0, len(values), WIDTH):
        others += magnitude(load(values, i) * (load(values, i) - 1.0))
    return largest(others) == 0


@routine
def _merge_rows(
    X: Floats,
    y: Floats,
    weights: Floats,
    offset: Floats,
    n: int,
    slots: Integers,
    source: Integers,
    kept: Floats,
) -> int:
    """Add up the weights of equal rows and count the distinct ones, or give -1 if they are too many."""
    if len(slots) == 0 or n <= 2 * WIDTH:
        return -1
    for slot in range(_SLOTS):
        slots[slot] = -1
    distinct = 0
    for i in range(n):
        weight = weights[i] if len(weights) else 1.0
        if not weight > 0:
            continue
        key = y[i] + (offset[i] if len(offset) else 0.0)
        for j in range(len(X)):
            key = key * 1.6180339887498949 + X[j, i]
        slot = int(min(abs(key), 1e9) * 1000003.0) & (_SLOTS - 1)
        while slots[slot] >= 0:
            other = source[slots[slot]]
            same = y[i] == y[other] and (len(offset) == 0 or offset[i] == offset[other])
            for j in range(len(X)):
                same &= X[j, i] == X[j, other]
            if same:
                break
            slot = (slot + 1) & (_SLOTS - 1)
        if slots[slot] < 0:
            # A run of distinct rows at the start means a continuous covariate.
            if distinct == _MOST_MERGED or distinct == i == 3 * WIDTH:
                return -1
            slots[slot], source[distinct], kept[distinct] = distinct, i, 0.0
            distinct += 1
        kept[slots[slot]] += weight
    return distinct


@routine
def _gather(values: Floats, source: Integers, n: int, out: Floats) -> None:
    for i in range(n - n % WIDTH, len(out), WIDTH):
        store(out, i, spread(0.0))
    if n and source[n - 1] == n - 1:  # sources increase, so no row is missing
        for i in range(0, n - WIDTH + 1, WIDTH):
            store(out, i, load(values, i))
        for i in range(n - n % WIDTH, n):
            out[i] = values[i]
    else:
        for i in range(n):
            out[i] = values[source[i]]


@routine
def _orthonormalise(X: Floats, basis: Basis, r: int, rows: Floats, vectors: Floats) -> None:
    """Apply Gram and Schmidt's method to one replicate, keeping each new column's recipe in `to_terms`."""
    Z, recipes, weights, weighted = basis.X[r], basis.to_terms[r], basis.weights[r], rows[0]
    parts, sizes = vectors[0], vectors[1]
    n = (basis.rows[r] + WIDTH - 1) & -WIDTH
    for i in range(0, n, WIDTH):
        store(rows, (1, i), spread(1.0))
    count = inner(rows, 1, n, weights)
    k, constant_first = 0, False
    for j in range(len(X)):
        column = Z[k]
        _gather(X[j], basis.source[r], basis.rows[r], column)
        basis.units[r, j] = _rescale(column, n)
        recipes[j, k] = 1.0
        left = variation = sizes[j] = _root_mean_square(Z, k, n, weights, count, weighted)
        if k:
            for attempt in range(3):
                for a in range(k):
                    parts[a] = -inner(Z, a, n, weighted) / count
                    for b in range(j):
                        recipes[b, k] += parts[a] * recipes[b, a]
                combine(Z, k, n, parts, column, column)
                before, left = left, _root_mean_square(Z, k, n, weights, count, weighted)
                if attempt == 0 and constant_first:
                    variation = left * left
                    for a in range(1, k):
                        variation += parts[a] * parts[a]
                    variation = math.sqrt(variation)
                if left > 0.1 * before:  # little cancelled, so little rounding error is left to remove
                    break
        cancelled = 0.0
        for b in range(j + 1):
            cancelled += abs(recipes[b, k]) * sizes[b]
        keep = basis.identified[r, j] and left > _ALIASED * variation and left > _ROUNDING * cancelled
        basis.identified[r, j], factor = keep, 1 / left if keep else 0.0
        for i in range(0, n, WIDTH):
            store(column, i, load(column, i) * factor)
        for b in range(j + 1):
            recipes[b, k] *= factor
        if keep:
            basis.noise[r] = max(basis.noise[r], min(_EPSILON * cancelled / left, _MOST_NOISE))
            basis.projections[r, 0, k] = inner(rows, 1, n, weighted) * factor / count
            basis.projections[r, 1, k] = inner(basis.offset, r, n, weighted) * factor / count
            basis.projections[r, 2, k] = inner(basis.y, r, n, weighted) * factor / count
            constant_first |= k == 0 and abs(basis.projections[r, 0, 0]) > 1 - 1e-15
            k += 1
    for j in range(k, len(X)):
        Z[j, :] = 0.0
    basis.columns[r], basis.count[r] = k, count
    basis.mean[r] = inner(basis.y, r, n, weights) / count if n else 0.0


@routine
def _rescale(column: Floats, n: int) -> float:
    """Multiply a column of extreme size by a power of two, which loses nothing, and give that power."""
    peaks = spread(0.0)
    for i in range(0, n, WIDTH):
        size = magnitude(load(column, i))
        peaks = if_above(size, peaks, size, peaks)
    peak = largest(peaks)
    if peak == 0 or 1e-20 < peak < 1e20:
        return 1.0
    unit = math.ldexp(1.0, min(-math.frexp(peak)[1], 1000))
    for i in range(0, n, WIDTH):
        store(column, i, load(column, i) * unit)
    return unit


@routine
def _root_mean_square(Z: Floats, k: int, n: int, weights: Floats, count: float, weighted: Floats) -> float:
    for i in range(0, n, WIDTH):
        store(weighted, i, load(Z, (k, i)) * load(weights, i))
    return math.sqrt(inner(Z, k, n, weighted) / count) if n else 0.0
