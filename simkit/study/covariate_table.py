"""Real covariates from a file, and the rows of it that belong to each scenario."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import numpy as np

from simkit.errors import SimkitError, unknown
from simkit.study.process import Column, digest
from simkit.study.schema import TableEntry
from simkit.study.source import Source
lazy from simkit.files.tables import numeric_column, parse_table


class CovariateTable:
    """A study's `table`, read once."""

    def __init__(self, entry: TableEntry, source: Source) -> None:
        self.entry, self.place = entry, source.where("data", "table")
        self.frame = parse_table(source.file(entry.file), entry.file)
        for name in entry.match:
            if name not in self.frame:
                raise SimkitError(f"in {entry.file}: {unknown('column', name, self.frame.columns)}")
        self.values = {
            name: np.array(column, dtype=np.float64 if column.dtype.kind in "biuf" else object)
            for name, column in self.frame.items()
        }
        self.missing = {name: column.isna().to_numpy() for name, column in self.frame.items()}
        self.rows: dict[tuple[Any, ...], list[int]] = {}
        for row, key in enumerate(zip(*(map(_key, self.values[name]) for name in entry.match), strict=True)):
            self.rows.setdefault(key, []).append(row)

    def columns(self, factors: Mapping[str, Any]) -> list[Column]:
        """Give the columns that have values in a scenario's rows."""
        rows = self._rows(factors)
        columns = []
        for name, whole in self.values.items():
            if name in self.entry.match or self.missing[name][rows].all():
                continue
            if name in factors:
                raise SimkitError(
                    f"{name!r} is both a factor and a column. List it under `match`, or rename it."
                )
            values = whole[rows]
            contents = (
                digest(values.tolist()) if values.dtype == object else blake2b(values + 0.0).hexdigest()
            )
            columns.append(Column(name, self.place, values, contents))
        return columns

    def check(self, name: str, factors: Mapping[str, Any]) -> None:
        """Refuse a column that the study uses, if it has a gap or is numbers but for a stray word."""
        rows = self._rows(factors)
        if (gaps := self.missing[name][rows]).any():
            raise SimkitError(
                f"{self.entry.file}, row {self.frame.index[rows][gaps.argmax()]}: "
                f"column {name!r} has no value. "
                "Fill it in, or delete the row."
            )
        if (
            self.values[name].dtype == object
            and self.frame[name].astype(str).str.fullmatch(r"[-\d.,]+").mean() > 0.5
        ):
            numeric_column(self.frame, name, self.entry.file)

    def _rows(self, factors: Mapping[str, Any]) -> Any:
        if not self.entry.match:
            return slice(None)
        for name in self.entry.match:
            if name not in factors:
                raise SimkitError(f"`match` names factors: {unknown('factor', name, factors)}")
        key = tuple(_key(factors[name]) for name in self.entry.match)
        if key not in self.rows:
            wanted = ", ".join(f"{name} = {value}" for name, value in zip(self.entry.match, key, strict=True))
            raise SimkitError(f"{self.entry.file} has no rows with {wanted}.")
        return self.rows[key]


def _key(value: Any) -> str:
    return value if isinstance(value, str) else f"{value + 0.0:.12g}"
