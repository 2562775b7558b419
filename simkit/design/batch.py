"""The unit of work: many replicates of one data set, column by column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simkit.numerics.arrays import Flags, Floats, Integers

CODED_OUTCOME = "(outcome)"  # a column that stands in for the left side of the formula
GROUPED_ROW = "(row)"  # numbers the rows of cbind(events, others), once each has become two


@dataclass(eq=False)
class Batch:
    """R replicates, each padded to N rows."""

    columns: dict[str, NDArray[Any]]  # floats or text; (R, N), or (1, N) if all replicates share it
    n_rows: Integers  # (R,)
    weights: Floats | None = None  # (R, N): frequencies
    sampling_weights: Any = None  # (R, N): positive, with a mean of 1

    @property
    def shape(self) -> tuple[int, int]:
        if not self.columns:
            return len(self.n_rows), int(self.n_rows.max(initial=0))
        return len(self.n_rows), next(iter(self.columns.values())).shape[1]

    @property
    def present(self) -> Flags:
        """Flag the cells that are no padding."""
        return np.arange(self.shape[1]) < self.n_rows[:, None]

    @property
    def row_weights(self) -> Floats:
        """Give how much each cell counts: 0 for padding."""
        return np.where(self.present, 1.0 if self.weights is None else self.weights, 0.0)

    def rows_of(self, replicate: int) -> Integers:
        """List a replicate's rows, each as often as its weight says."""
        rows = np.arange(self.n_rows[replicate])
        return (
            rows if self.weights is None else np.repeat(rows, self.weights[replicate, rows].astype(np.int64))
        )

    def repeated(self) -> Batch:
        """Give each row as often as its weight says."""
        if self.weights is None:
            return self
        counts = self.row_weights.astype(np.int64)
        n_rows = counts.sum(axis=1)
        rows = np.zeros((len(counts), int(n_rows.max(initial=1))), np.int64)
        places = np.tile(np.arange(counts.shape[1]), len(counts))
        rows[np.arange(rows.shape[1]) < n_rows[:, None]] = np.repeat(places, counts.ravel())
        return Batch(self.columns, self.n_rows).take_rows(rows, n_rows)

    def select(self, replicates: slice | Integers | Flags) -> Batch:
        """Give some of the replicates."""
        shared = len(self.n_rows) > 1
        columns = {
            name: column if shared and len(column) == 1 else column[replicates]
            for name, column in self.columns.items()
        }
        weights = (
            None if each is None else each[replicates] for each in (self.weights, self.sampling_weights)
        )
        return Batch(columns, self.n_rows[replicates], *weights)

    def keep_rows(self, kept: Flags) -> Batch:
        """Give the rows that are `kept` (R, N), in their order."""
        n_rows = kept.sum(axis=1)
        order = np.argsort(~kept, axis=1, kind="stable")[:, : max(n_rows.max(), 1)]
        return self.take_rows(order, n_rows)

    def take_rows(self, rows: Integers, n_rows: Integers) -> Batch:
        """Give the first `n_rows` of each replicate's `rows` (R, M)."""
        columns = {name: np.take_along_axis(column, rows, axis=1) for name, column in self.columns.items()}
        weights = (
            None if each is None else np.take_along_axis(each, rows, axis=1)
            for each in (self.weights, self.sampling_weights)
        )
        return Batch(columns, n_rows, *weights)

    def total(self, values: Any) -> Floats:
        """Sum over each replicate's rows, with their weights."""
        values = np.where(self.present, values if self.weights is None else values * self.weights, 0.0)
        # A running sum, because the bits of NumPy's pairwise sum would depend on the padding.
        return np.cumsum(values, axis=1)[:, -1] if values.shape[1] else np.zeros(len(values))


def constant_column(value: float | str, rows: int) -> NDArray[Any]:
    """Give every row of every replicate the same number or label."""
    return np.full((1, rows), value, dtype=object if isinstance(value, str) else np.float64)


def is_hidden(name: str) -> bool:
    """Tell the columns that simkit makes for itself, which no data set shows."""
    return name.startswith("(")


def distinct_rows(columns: Sequence[Any], rows: int) -> tuple[Integers, Integers]:
    """Give the first row of each distinct pattern, in sorted order, and each row's pattern."""
    patterns = np.zeros(rows, np.int64)
    for column in columns:
        levels, codes = np.unique(
            column.astype(str) if column.dtype == object else column, return_inverse=True
        )
        patterns = np.unique(patterns * len(levels) + codes, return_inverse=True)[1]
    return np.unique(patterns, return_index=True)[1], patterns
