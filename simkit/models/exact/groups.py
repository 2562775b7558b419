"""Turn one replicate's rows into groups of identical rows, with every column on an integer lattice."""

import math

import numpy as np

from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.compilation import kernel
from simkit.numerics.vectors import routine

# Columns of a table of groups. From SUMS on come the columns whose sums are held fixed: first a 1,
# which counts events, then the nuisance covariates. X is the covariate under test.
TRIALS, EVENTS, DUMMY, X, STRATUM, SUMS = range(6)

GOLDEN = np.uint64(
    0x9E3779B97F4A7C15
)  # Fibonacci hashing: the top bits of a product with this are well mixed
_EPSILON = 2.0**-52
_MOST_STEPS = 1e7  # beyond this, double precision cannot tell a lattice from arbitrary numbers


@kernel
def merge_rows(
    covariates: Floats, y: Floats, weights: Floats, strata: Integers, n: int
) -> tuple[Floats, Integers]:
    """Merge equal rows. Give their covariates (p, G) and a table (G, SUMS) with trials, events and stratum.

    `weights` and `strata` may be empty.
    """
    p = len(covariates)
    bits = covariates.view(np.uint64)
    slots = hash_table(n)
    values = np.empty((p, n))
    table = np.empty((n, SUMS), np.int64)
    found = 0
    for i in range(n):
        copies = int(weights[i]) if len(weights) else 1
        stratum = strata[i] if len(strata) else 0
        if copies == 0:
            continue
        key = np.uint64(stratum) * GOLDEN
        for j in range(p):
            key = (key ^ bits[j, i] ^ (bits[j, i] >> np.uint64(32))) * GOLDEN
        slot = first_slot(key, slots)
        while slots[slot] >= 0:
            same = table[slots[slot], STRATUM] == stratum
            for j in range(p):
                same &= values[j, slots[slot]] == covariates[j, i]
            if same:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot] = found
            for j in range(p):
                values[j, found] = covariates[j, i]
            table[found, TRIALS] = table[found, EVENTS] = 0
            table[found, STRATUM] = stratum
            found += 1
        table[slots[slot], TRIALS] += copies
        table[slots[slot], EVENTS] += copies * int(y[i])
    return values, table[:found]


@routine
def to_lattice(values: Floats, n: int, shifted: bool, integers: Integers) -> tuple[float, int, int]:
    """Write `values` as whole steps from zero, or if `shifted` from their minimum. Give step, span and slack.

    Decimals, thirds and standardised scores have a common step, and no slack. Other numbers keep all the
    precision that sums of `n` of them allow, and sums within the slack of each other count as equal.
    """
    low = high = values[0] if shifted else 0.0
    for value in values:
        low, high = min(low, value), max(high, value)
    origin = low if shifted else 0.0
    span, largest = high - low, max(abs(low), abs(high))
    step, slack = 1.0, 0
    if span > 0:
        tolerance = 1e-13 + 4 * _EPSILON * largest / span
        steps = 1.0
        for value in values:
            if steps <= _MOST_STEPS:
                steps *= _denominator((value - origin) / span * steps, tolerance * steps)
        step = span / steps
        if steps > _MOST_STEPS:
            step, slack = max(largest * _EPSILON, span * n * 2.0**-60), n
    for g in range(len(values)):
        integers[g] = int(np.rint((values[g] - origin) / step))
    return step, int(span / step + 0.5), slack


@kernel
def arrange(
    table: Integers, x: Integers, lattice: Integers, nuisance: Integers, conditional: bool
) -> Integers:
    """Make the table of groups for one term, sorted by stratum, nuisance covariates and X.

    With no intercept or strata to condition on, a dummy group takes whatever events the others leave,
    in just one way, so that fixing the total fixes nothing.
    """
    real = len(table)
    width = SUMS + 1 + len(nuisance)
    groups = np.zeros((real + (not conditional), width + 1), np.int64)
    for g in range(real):
        groups[g, TRIALS], groups[g, EVENTS] = table[g, TRIALS], table[g, EVENTS]
        groups[g, STRATUM] = table[g, STRATUM]
        groups[g, X] = groups[g, width] = x[g]
        groups[g, SUMS] = 1
        for j in range(len(nuisance)):
            groups[g, SUMS + 1 + j] = lattice[nuisance[j], g]
        if not conditional:
            groups[real, TRIALS] += table[g, TRIALS]
            groups[real, EVENTS] += table[g, TRIALS] - table[g, EVENTS]
            groups[real, DUMMY] = groups[real, SUMS] = 1
    return reordered(groups, sorted_rows(groups, np.int64(STRATUM)), width)


@routine
def observed_sum(groups: Integers, column: int | np.int64) -> int:
    total = 0
    for group in groups:
        total += group[EVENTS] * group[column]
    return total


@kernel
def reordered(rows: Integers, order: Integers, width: int) -> Integers:
    """Give `rows[order, :width]`, which as written would be slow to compile."""
    result = np.empty((len(order), width), np.int64)
    for i in range(len(order)):
        for j in range(width):
            result[i, j] = rows[order[i], j]
    return result


@kernel
def sorted_rows(rows: Integers, first: int) -> Integers:
    """Give the stable lexicographic order of `rows` by their columns from `first` on (a merge sort)."""
    n, width = rows.shape
    order, spare = np.empty(n, np.int64), np.empty(n, np.int64)
    for i in range(n):
        order[i] = i
    run = 1
    while run < n:
        for start in range(0, n, 2 * run):
            middle, end = min(start + run, n), min(start + 2 * run, n)
            a, b = start, middle
            for out in range(start, end):
                take_b = a == middle
                if a < middle and b < end:
                    j = first
                    while j < width - 1 and rows[order[a], j] == rows[order[b], j]:
                        j += 1
                    take_b = rows[order[b], j] < rows[order[a], j]
                spare[out] = order[b if take_b else a]
                a, b = a + (not take_b), b + take_b
        order, spare = spare, order
        run *= 2
    return order


@kernel
def hash_table(entries: int) -> np.ndarray:
    """Make a table of vacant slots (-1), a power of two in number, that `entries` cannot fill."""
    size = 4
    while size <= entries + entries // 2:
        size *= 2
    return np.full(size, -1, np.int32)


@kernel(inline="always")
def first_slot(key: np.uint64, slots: np.ndarray) -> np.int64:
    return np.int64(((key >> np.uint64(32)) * np.uint64(len(slots))) >> np.uint64(32))


@routine
def _denominator(ratio: float, tolerance: float) -> float:
    """Give the denominator of the first continued-fraction convergent within `tolerance` of `ratio`."""
    earlier, denominator = 0.0, 1.0
    rest = ratio - math.floor(ratio)
    while abs(ratio * denominator - np.rint(ratio * denominator)) > tolerance * denominator:
        if denominator > _MOST_STEPS or rest == 0:
            return math.inf
        whole = np.floor(1 / rest)
        rest = 1 / rest - whole
        earlier, denominator = denominator, whole * denominator + earlier
    return denominator
