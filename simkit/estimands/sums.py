"""Sums over each replicate's own rows, so that no bit depends on the padding or on the batch."""

from typing import NamedTuple

import numpy as np

from simkit.design.matrices import Design
from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.numerics.compilation import VECTOR_MATH, kernel

SAME_RISK = 1e-9  # on the scale of log odds


class Tally(NamedTuple):
    """Rows merged by a key, in its order. The first `blocks[r]` entries of each (R, N) array are used."""

    size: Floats
    events: Floats
    expected: Floats
    blocks: Integers  # (R,)


def average(values: Floats | Flags, design: Design) -> Floats:
    """Average `values` (R, N) over the rows; NaN where there are none."""
    with np.errstate(invalid="ignore"):
        return total(values, design) / sample_size(design)


def total(values: Floats | Flags, design: Design) -> Floats:
    """Add `values` (R, N) over the rows, each as often as its weight says."""
    return _totals(np.ascontiguousarray(values, dtype=np.float64), row_weights(design), design.n_rows)


def column_totals(values: Floats, design: Design) -> Floats:
    """Add `values` (R, N) times each column over the rows, giving (R, p)."""
    return _column_totals(design.X, values, row_weights(design), design.n_rows)


def sample_size(design: Design) -> Floats:
    """Count the rows, each as often as its weight says."""
    if design.weights is None:
        return design.n_rows.astype(np.float64)
    return total(np.ones_like(design.y), design)


def row_weights(design: Design) -> Floats:
    """Give the weights, with ones where the design has none."""
    if design.weights is not None:
        return design.weights
    if "unit_weights" not in design.shared:
        design.shared["unit_weights"] = np.ones_like(design.y)
    return design.shared["unit_weights"]


def tally(keys: Floats | Integers, means: Floats, design: Design) -> Tally:
    """Merge the rows that share a key, adding their weights, outcomes and fitted means.

    Keys that are floats are risks, and count as equal if only the fit's rounding error parts them.
    """
    order, slack = np.argsort(keys, axis=1), SAME_RISK * (keys.dtype.kind == "f")
    return Tally(*_tally(keys, slack, order, design.y, means, row_weights(design), design.n_rows))


@kernel(fastmath=VECTOR_MATH)
def _totals(values: Floats, weights: Floats, n_rows: Integers) -> Floats:
    totals = np.empty(len(n_rows))
    for r in range(len(n_rows)):
        added = 0.0
        for i in range(n_rows[r]):
            added += weights[r, i] * values[r, i] if weights[r, i] > 0 else 0.0
        totals[r] = added
    return totals


@kernel(fastmath=VECTOR_MATH)
def _column_totals(X: Floats, values: Floats, weights: Floats, n_rows: Integers) -> Floats:
    totals = np.empty((X.shape[0], X.shape[1]))
    for r in range(X.shape[0]):
        for j in range(X.shape[1]):
            added = 0.0
            for i in range(n_rows[r]):
                added += weights[r, i] * values[r, i] * X[r, j, i] if weights[r, i] > 0 else 0.0
            totals[r, j] = added
    return totals


@kernel
def _tally(
    keys: Floats, slack: float, order: Integers, y: Floats, means: Floats, weights: Floats, n_rows: Integers
) -> tuple[Floats, Floats, Floats, Integers]:
    size, events, expected = np.zeros(y.shape), np.zeros(y.shape), np.zeros(y.shape)
    blocks = np.zeros(len(n_rows), np.int64)
    block_of = np.empty(y.shape[1], np.int64)
    for r in range(len(n_rows)):
        last = 0
        for i in order[r]:
            if i < n_rows[r] and weights[r, i] > 0:
                key, before = keys[r, i], keys[r, last]
                near = slack > 0 and key - before <= slack * (min(abs(key), abs(1 - key)) + 1e-6 * abs(key))
                if blocks[r] == 0 or not (near or key == before):
                    blocks[r] += 1
                block_of[i], last = blocks[r] - 1, i
        # Adding in the rows' own order keeps the sort's treatment of ties out of the last bits.
        for i in range(n_rows[r]):
            if weights[r, i] > 0:
                size[r, block_of[i]] += weights[r, i]
                events[r, block_of[i]] += weights[r, i] * y[r, i]
                expected[r, block_of[i]] += weights[r, i] * means[r, i]
    return size, events, expected, blocks
