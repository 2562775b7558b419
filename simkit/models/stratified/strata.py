"""What the stratified models share: columns measured within strata, and conditional separation.

The likelihood rises for ever along d if, in every stratum, no event has a lower x'd than a non-event.
"""

import numpy as np

from simkit.design.matrices import Design, standardise
from simkit.inference.extended_likelihood import Cone, Limit, Problem, Remainder, find_limit
from simkit.numerics.arrays import Codes, Flags, Floats, Integers
from simkit.numerics.basis import Basis, noise_from
from simkit.numerics.vectors import entry, routine


def stratified_problem(design: Design) -> Problem:
    """Give a basis for the slopes, with rows in order of stratum, and the inequalities on it."""
    if "stratified" not in design.shared:
        within = sort_strata(design)
        basis = standardise(within, merge=False)
        strata = np.full(basis.y.shape, -1)
        strata[:, : design.y.shape[1]] = within.strata
        sizes = np.zeros((len(strata), 2), dtype=np.int64)
        _measure_cones(strata, basis.y, basis.rows, sizes)
        given = np.abs(design.X[:, int(design.has_intercept) :])
        noise = noise_from(basis, given.max(axis=2, where=real_rows(design)[:, None], initial=0))
        basis = basis._replace(parameters=np.full(len(strata), len(within.terms)), noise=noise)
        most, thresholds = sizes.max(axis=0, initial=0)
        design.shared["stratified"] = Problem(
            basis,
            lambda which: _cone(basis, strata, sizes, which),
            int(most * (len(within.terms) + thresholds)),
        )
    return design.shared["stratified"]


def stratified_limit(design: Design) -> Limit:
    """Find the separated rows and diverging slopes. A row is marked with its stratum, or -1 if separated."""
    if "stratified limit" not in design.shared:
        design.shared["stratified limit"] = find_limit(stratified_problem(design))
    return design.shared["stratified limit"]


def stratified_separation(design: Design) -> Codes:
    """Classify each replicate. Strata with a constant outcome carry no information, and do not count."""
    return stratified_limit(design).separation.copy()


def sort_strata(design: Design) -> Design:
    """Put the rows that count in order of stratum, coded 0, 1, ..., with X measured from each first row."""
    real = real_rows(design)
    codes = np.zeros(real.shape, dtype=np.int64) if design.strata is None else design.strata
    order = np.lexsort((codes, ~real), axis=1)
    codes, opens = np.take_along_axis(codes, order, axis=1), np.ones(real.shape, dtype=np.bool_)
    opens[:, 1:] = codes[:, 1:] != codes[:, :-1]
    first = np.maximum.accumulate(np.where(opens, np.arange(real.shape[1]), 0), axis=1)
    X = np.take_along_axis(design.X[:, int(design.has_intercept) :], order[:, None], axis=2)
    X = np.ascontiguousarray(X - np.take_along_axis(X, first[:, None], axis=2))
    weights, offset = (
        None if array is None else np.take_along_axis(array, order, axis=1)
        for array in (design.weights, design.offset)
    )
    y, strata = np.take_along_axis(design.y, order, axis=1), np.cumsum(opens, axis=1) - 1
    return Design(slope_terms(design.terms), X, y, real.sum(axis=1), weights, offset, strata)


def real_rows(design: Design) -> Flags:
    """Flag the rows (R, N) that are neither padding nor of weight 0."""
    real = np.arange(design.y.shape[1]) < design.n_rows[:, None]
    return real if design.weights is None else real & (design.weights > 0)


def slope_terms(terms: tuple[str, ...], categories: int = 2) -> tuple[str, ...]:
    """Report every column but the intercept."""
    return terms[1:] if terms[:1] == ("Intercept",) else terms


def _cone(basis: Basis, strata: Integers, sizes: Integers, which: Integers) -> Cone:
    X, y, codes, n_rows = basis.X[which], basis.y[which], strata[which], basis.rows[which]
    most, thresholds = sizes[which].max(axis=0, initial=0)
    rows = np.zeros((len(which), X.shape[1] + thresholds, max(most, 1)))
    ends = np.full((len(which), rows.shape[2], 2), -1)
    _fill_cones(X, y, codes, n_rows, rows, ends)

    def remainder(strict: Flags) -> Remainder:
        marks, differences = np.full(y.shape, -1.0), np.zeros_like(X)
        _mark_remaining(X, codes, ends, np.ascontiguousarray(strict), marks, differences)
        return Remainder(marks, differences, marks.max(axis=1) >= 0)

    return Cone(rows, remainder)


@routine
def _next_stratum(strata: Integers, y: Floats, n: int, start: int) -> tuple[int, int, bool]:
    """Give a stratum's end, its number of inequalities, and whether they go through a threshold.

    A large stratum has too many pairs of an event and a non-event, so its rows are compared with a threshold.
    That takes one more unknown, which pays only if the strata are few or very large.
    """
    end, events = start, 0
    while end < n and strata[end] == strata[start]:
        events += y[end] > 0
        end += 1
    pairs = events * (end - start - events)
    threshold = pairs > (end - start) * max(2, min(32, strata[n - 1] // 2))
    return end, end - start if threshold else pairs, threshold


@entry
def _measure_cones(strata: Integers, y: Floats, n_rows: Integers, sizes: Integers) -> None:
    for r in range(len(y)):
        start = np.int64(0)
        while start < n_rows[r]:
            start, count, threshold = _next_stratum(strata[r], y[r], n_rows[r], start)
            sizes[r, 0] += count
            sizes[r, 1] += threshold


@entry
def _fill_cones(
    X: Floats, y: Floats, strata: Integers, n_rows: Integers, rows: Floats, ends: Integers
) -> None:
    """Write each inequality, and in `ends` the two rows (or twice the one row) that it compares."""
    p = X.shape[1]
    for r in range(len(y)):
        start, m, column = np.int64(0), 0, p
        while start < n_rows[r]:
            end, _, threshold = _next_stratum(strata[r], y[r], n_rows[r], start)
            for a in range(start, end):
                if threshold:
                    sign = 2 * y[r, a] - 1
                    for j in range(p):
                        rows[r, j, m] = sign * X[r, j, a]
                    rows[r, column, m], ends[r, m, 0], ends[r, m, 1] = -sign, a, a
                    m += 1
                elif y[r, a]:
                    for b in range(start, end):
                        if not y[r, b]:
                            for j in range(p):
                                rows[r, j, m] = X[r, j, a] - X[r, j, b]
                            ends[r, m, 0], ends[r, m, 1] = a, b
                            m += 1
            start, column = end, column + threshold


@entry
def _mark_remaining(
    X: Floats, strata: Integers, ends: Integers, strict: Flags, marks: Floats, differences: Floats
) -> None:
    for r in range(len(X)):
        for m in range(ends.shape[1]):
            a, b = ends[r, m, 0], ends[r, m, 1]
            if a >= 0 and not strict[r, m]:
                marks[r, a] = marks[r, b] = strata[r, a]
        first = -1
        for i in range(marks.shape[1]):
            if marks[r, i] >= 0:
                first = first if first >= 0 and marks[r, first] == marks[r, i] else i
                for j in range(X.shape[1]):
                    differences[r, j, i] = X[r, j, i] - X[r, j, first]
