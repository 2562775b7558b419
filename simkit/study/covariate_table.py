"""Real covariates from a file, and the rows of it that belong to each scenario."""

from collections.abc import Mapping
from functools import cache
from hashlib import blake2b
from typing import Any

import numpy as np
lazy import pandas as pd

from simkit.errors import SimkitError, unknown
from simkit.numerics.random_streams import digest
from simkit.study.process import Column
from simkit.study.schema import TableEntry
from simkit.study.source import Source
from simkit.study.uses import Use, Uses
lazy from simkit.files.data_files import load_table
lazy from simkit.study.table_columns import levels_of, read_column


class CovariateTable:
    """A study's `table`, read once."""

    def __init__(self, entry: TableEntry, source: Source) -> None:
        self.entry, self.place = entry, source.where("data", "table")
        self.table = load_table(source.file(entry.file), entry.file)
        self.rows: dict[tuple[str, ...], list[int]] = {}
        matched = [map(_key, read_column(self.table, name, frozenset({Use.LEVELS}))) for name in entry.match]
        for row, key in enumerate(zip(*matched, strict=True)):
            self.rows.setdefault(key, []).append(row)
        self._read = cache(lambda name, uses: read_column(self.table, name, uses))
        self._column = cache(self._column_in_rows)

    def columns(self, factors: Mapping[str, Any]) -> list[Column]:
        """Give the columns that have values in a scenario's rows, before it is known how they are used."""
        columns, key = [], self._key_of(factors)
        for name in self.table.frame.columns.drop(self.entry.match):
            if self._values(name, frozenset(), key).isna().all():
                continue
            if name in factors:
                raise SimkitError(
                    f"{name!r} is both a factor and a column. List it under `match`, or rename it."
                )
            columns.append(self._column(name, frozenset(), key))
        return columns

    def column_as_used(self, name: str, uses: Uses, factors: Mapping[str, Any]) -> Column:
        """Read a column that the study uses as `simkit.fit` would, but refuse a gap in it."""
        key = self._key_of(factors)
        if (gaps := self._values(name, uses, key).isna()).any():
            raise SimkitError(
                f"{self.entry.file}, row {gaps.idxmax()}: column {name!r} has no value. "
                "Fill it in, or delete the row."
            )
        return self._column(name, uses, key)

    def _values(self, name: str, uses: Uses, key: tuple[str, ...]) -> pd.Series:
        whole = self._read(name, uses)
        return whole.iloc[self.rows[key]] if key else whole

    def _column_in_rows(self, name: str, uses: Uses, key: tuple[str, ...]) -> Column:
        column = self._values(name, uses, key)
        is_factor = column.dtype.kind == "O"
        levels = tuple(levels_of(column)) if is_factor else ()
        if column.dtype.kind in "biuf" or (levels and isinstance(levels[0], float)):
            values = np.array(column, dtype=np.float64)
            return Column(name, self.place, values, blake2b(values + 0.0).hexdigest(), levels)
        labels = np.array(column, dtype=object)
        return Column(name, self.place, labels, digest(labels.tolist()), levels)

    def _key_of(self, factors: Mapping[str, Any]) -> tuple[str, ...]:
        for name in self.entry.match:
            if name not in factors:
                raise SimkitError(f"`match` names factors: {unknown('factor', name, factors)}")
        key = tuple(_key(factors[name]) for name in self.entry.match)
        if key and key not in self.rows:
            wanted = ", ".join(f"{name} = {value}" for name, value in zip(self.entry.match, key, strict=True))
            raise SimkitError(f"{self.entry.file} has no rows with {wanted}.")
        return key


def _key(value: Any) -> str:
    return value if isinstance(value, str) else f"{value + 0.0:.12g}"
