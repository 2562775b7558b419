"""Project parts of the true linear predictor on a formula's columns, over the rows that can occur."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from simkit.data.layouts import population_key
from simkit.data.population_cache import remembered
from simkit.data.possible_rows import DATA_SET, PossibleRows
from simkit.design.batch import Batch, distinct_rows
from simkit.design.layout import Layout
from simkit.errors import SimkitError
from simkit.language.expressions import Expression
from simkit.language.functions import numeric
from simkit.numerics.arrays import Flags, Floats
from simkit.study.process import SET, Process

_FEWEST_ROWS, _MOST_ROWS = 2**11, 2**17
_SPARE_ROWS = 100  # beyond the number of columns, below which a perfect fit could be chance
_ROUNDING = 1e-11  # relative to the size of what is added up


@dataclass(frozen=True, eq=False)
class ModelSpace:
    """All the linear predictors that a method's model can have."""

    process: Process
    layout: Layout
    strata: tuple[Expression, ...]
    implicit: tuple[Expression, ...]  # columns that it has beside the formula's, as cutpoints have a constant

    @cached_property
    def terms(self) -> tuple[str, ...]:
        return (*self.layout.terms, *(column.text for column in self.implicit))

    @cached_property
    def names(self) -> frozenset[str]:
        parts = (*self.strata, *self.implicit)
        return self.layout.formula.covariates.union(*(part.names for part in parts))

    def key(self, parts: Sequence[Expression]) -> object:
        names = self.names.union(*(part.names for part in parts))
        model = (self.layout.formula.definition, self.terms, self.strata, self.implicit)
        return model, tuple(parts), population_key(self.process, names)


class Projection(NamedTuple):
    """Least squares of m parts on p columns. Sizes are root mean squares."""

    shares: Floats  # (m, p): each part's coefficients
    residuals: Floats  # (k, m): columns with the same inner products as the parts' residuals
    noise: Floats  # (m,): the residual that rounding alone can leave
    errors: Floats  # (p,): how far a residual of size 1 can move each coefficient
    aliased: Flags  # (p,): the column's coefficient is not unique


def held_groups(space: ModelSpace, parts: Sequence[Expression]) -> frozenset[str]:
    """Name the groups behind these parts for which the model has an effect each, as strata or as columns."""
    process = space.process
    names = process.ancestry(space.names.union(*(part.names for part in parts)))
    groups = sorted({per for name in names if (per := getattr(process.variables[name], "per", None))})
    if not groups:
        return frozenset()

    def find() -> frozenset[str]:
        def arbitrary_effects(rows: Batch) -> list[Any]:
            places = [distinct_rows([rows.columns[name][0]], rows.shape[1])[1] for name in groups]
            return [np.random.default_rng(0).standard_normal(rows.shape[1])[each] for each in places]

        found = _on_enough_rows(space, set(groups), arbitrary_effects, {})
        return frozenset(np.array(groups)[is_spanned(found)].tolist())

    return remembered(("groups", tuple(groups), space.key(()), population_key(process, groups)), find)


def project(
    space: ModelSpace,
    parts: Sequence[Expression],
    *,
    mirrored: bool = False,
    at_median: frozenset[str] = frozenset(),
    reference: Batch | None = None,
) -> Projection:
    """Project `parts`. scale() takes its means and SDs from `reference`, or else arbitrary ones."""

    def values(rows: Batch) -> list[Any]:
        return [numeric(part.evaluate(rows.columns)) for part in parts]

    names = {name for part in parts for name in part.names}
    drawing = {"by_group": held_groups(space, parts), "mirrored": mirrored, "at_median": at_median}
    compute = partial(_on_enough_rows, space, names, values, drawing, reference)
    return compute() if reference else remembered((space.key(parts), mirrored, at_median), compute)


def is_spanned(projection: Projection) -> Flags:
    """Flag the parts that are combinations of the columns."""
    return np.linalg.norm(projection.residuals, axis=0) <= projection.noise


def combined_shares(projection: Projection, weights: Floats) -> Floats:
    """Give the coefficients of a weighted sum of the parts, without their rounding error."""
    shares = weights @ projection.shares
    noise = np.abs(weights) @ projection.noise * projection.errors
    return np.array([float(f"{share:.11g}") for share in np.where(np.abs(shares) > noise, shares, 0.0)])


def independent_columns(matrix: Floats, tolerances: Floats) -> list[int]:
    """List the columns that are no combination of earlier ones, by modified Gram-Schmidt."""
    rest, found = matrix.copy(), []
    for place, tolerance in enumerate(tolerances):
        if (length := np.linalg.norm(rest[:, place])) > tolerance:
            direction = rest[:, place] / length
            rest[:, place:] -= np.outer(direction, direction @ rest[:, place:])
            found.append(place)
    return found


def _on_enough_rows(
    space: ModelSpace, names: set[str], values: Any, drawing: dict[str, Any], reference: Batch | None = None
) -> Projection:
    """Add rows while too few pass `keep`, or while that tells more columns apart."""
    count, aliased = _FEWEST_ROWS, np.inf
    while True:
        rows = _usable_rows(space, PossibleRows(space.process, names | space.names, count, **drawing))
        table, sizes = _table(space, rows, values, reference)
        if len(table) > len(space.terms) + _SPARE_ROWS:
            found = _least_squares(table, sizes, len(space.terms))
            if found.aliased.sum() in (0, aliased) or count * len(sizes) >= 2**21 or count >= _MOST_ROWS:
                return found
            aliased = int(found.aliased.sum())
        elif count >= _MOST_ROWS:
            raise SimkitError(
                "next to no rows pass `keep`, have finite terms and share a stratum, so the formula cannot "
                "be compared with the outcome's regression."
            )
        count *= 8


def _usable_rows(space: ModelSpace, drawn: PossibleRows) -> Batch:
    """Leave out the rows that fail `keep`, or have a level so rare that the formula has no column for it."""
    columns = {SET: np.ones(drawn.shape)} | drawn.columns  # strata stand for the sets
    usable = drawn.usable()
    for factor, levels in space.layout.levels.items():
        values = np.broadcast_to(factor.expression.evaluate(columns), drawn.shape)[0]
        usable = usable & np.isin(values, np.array(levels, dtype=values.dtype))
    chosen = {name: np.broadcast_to(each, drawn.shape)[:, usable] for name, each in columns.items()}
    return Batch(chosen, np.array([usable.sum()]))


@np.errstate(all="ignore")
def _table(space: ModelSpace, rows: Batch, values: Any, reference: Batch | None) -> tuple[Floats, Floats]:
    """Give the columns and then the parts, as differences within strata; and their sizes before that."""
    count = rows.shape[1]
    if count < 2:
        return np.empty((0, 0)), np.empty(0)
    if reference is None:
        reference = Batch(rows.columns, rows.n_rows, 1 + np.random.default_rng(0).random(rows.shape))
    others = [*(numeric(column.evaluate(rows.columns)) for column in space.implicit), *values(rows)]
    columns = [*space.layout.matrix(rows, reference)[0], *others]
    table = np.stack([np.broadcast_to(column, rows.shape)[0] for column in columns], axis=1)
    finite = np.isfinite(table).all(axis=1)
    table = table[finite]
    sizes = np.sqrt(np.sum(table**2, axis=0) / len(table))
    if not space.strata:
        return table, sizes
    labels = [rows.columns[DATA_SET], *(part.evaluate(rows.columns) for part in space.strata)]
    strata = distinct_rows([np.broadcast_to(each, rows.shape)[0, finite] for each in labels], len(table))[1]
    order = np.argsort(strata, kind="stable")
    return np.diff(table[order], axis=0)[np.diff(strata[order]) == 0], sizes


def _least_squares(table: Floats, sizes: Floats, p: int) -> Projection:
    """Regress every column of the table on those of the first p that repeat no earlier one."""
    units = np.where(sizes > 0, sizes, 1.0)
    triangle: Any = np.linalg.qr(table / units / np.sqrt(len(table)), mode="r")
    used = independent_columns(triangle[:, :p], np.full(p, 10 * _ROUNDING))
    basis, root = np.linalg.qr(triangle[:, used])
    shares, errors = np.zeros((len(sizes), p)), np.zeros(p)
    shares[:, used] = np.linalg.solve(root, basis.T @ triangle).T
    errors[used] = np.linalg.norm(np.linalg.inv(root), axis=1)
    residuals = triangle - basis @ (basis.T @ triangle)
    noise = _ROUNDING * (1 + np.abs(shares).sum(axis=1))
    dropped = ~np.isin(np.arange(p), used)
    aliased = dropped | (np.abs(shares) > np.outer(noise, errors))[:p][dropped].any(axis=0)
    return Projection(
        (shares * units[:, None] / units[:p])[p:],
        (residuals * units)[:, p:],
        (noise * units)[p:],
        errors / units[:p],
        aliased,
    )
