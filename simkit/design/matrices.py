"""A formula applied to a batch: the arrays that models are fitted to."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.numerics.basis import Basis, orthonormal_basis

Outcome = Literal["binary", "count", "continuous", "categories"]


@dataclass(frozen=True, eq=False)
class Design:
    """One formula applied to a batch. Arrays are finite, writable and C-ordered; padding is arbitrary."""

    terms: tuple[str, ...]  # p names; "Intercept", if present, is first
    X: Floats  # (R, p, N): column by column, so that inner loops run over rows
    y: Floats  # (R, N); categories are coded 0, 1, ...
    n_rows: Integers  # (R,); may be 0
    weights: Floats | None = None  # (R, N); a row counts this many times, and 0 removes it
    offset: Floats | None = None  # (R, N)
    strata: Integers | None = None  # (R, N); any codes, in any order
    categories: int = 2  # how many values a categorical outcome could take, whether seen or not
    sampling_weights: Floats | None = None  # (R, N): the part of `weights` that is no frequency
    # Work that one method leaves for the next. A copy with other arrays starts without it.
    shared: dict[str, Any] = field(default_factory=dict, init=False)

    @cached_property
    def totals(self) -> tuple[Integers, Floats]:
        """Count the rows, and add up an outcome of whole numbers."""
        if self.weights is None and (self.n_rows == self.y.shape[1]).all():
            return self.n_rows, self.y.sum(axis=1)
        counts = (np.arange(self.y.shape[1]) < self.n_rows[:, None]) * (
            1.0 if self.weights is None else self.weights
        )
        if self.sampling_weights is not None:
            counts /= self.sampling_weights
        return np.rint(counts.sum(axis=1)).astype(np.int64), np.rint((counts * self.y).sum(axis=1))

    @property
    def has_intercept(self) -> bool:
        return self.terms[:1] == ("Intercept",)


def basis_of(design: Design) -> Basis:
    """Give the design's basis, which all its methods share and none may change."""
    if "basis" not in design.shared:
        design.shared["basis"] = standardise(design)
    return design.shared["basis"]


def standardise(design: Design, allowed: Flags | None = None, merge: bool = True) -> Basis:
    given = design.X, design.y, design.n_rows, design.weights, design.offset, allowed
    if design.sampling_weights is None:
        return orthonormal_basis(*given, merge)
    basis = orthonormal_basis(*given, merge=False)  # a sandwich needs each row's own weight
    return basis._replace(extra=np.take_along_axis(design.sampling_weights, basis.source, axis=1))


def without_rows(design: Design, basis: Basis, which: Integers, dropped: Flags) -> Basis:
    """Build a basis for the replicates `which`, less the rows of `basis` that are `dropped` (J, N)."""
    weights = np.zeros((len(which), design.y.shape[1]))
    job, row = np.nonzero((basis.weights[which] > 0) & ~dropped)
    weights[job, basis.source[which[job], row]] = basis.weights[which[job], row]
    offset = None if design.offset is None else design.offset[which]
    rest = Design(design.terms, design.X[which], design.y[which], design.n_rows[which], weights, offset)
    if design.sampling_weights is not None:
        rest = replace(rest, sampling_weights=design.sampling_weights[which])
    return standardise(rest, basis.identified[which])
