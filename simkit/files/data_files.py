"""Read a data file of any format into a table of numbers and text."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from simkit.errors import SimkitError, unknown
from simkit.files.cells import ANY_NUMBER, TWO_READINGS, decimal_marks, read_cells, widened
from simkit.files.spreadsheets import read_delimited, read_workbook
from simkit.files.totals import refuse_totals
from simkit.files.typed_formats import TYPED_FORMATS, read_typed

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True, eq=False)
class Table:
    """A data set as it was saved. A fault in a column is raised only when that column is asked for."""

    source: str
    frame: pd.DataFrame  # a file's index holds each row's number, as a spreadsheet shows it
    cells: pd.DataFrame | None = None  # the same as it was typed, if the format has no types of its own
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    decimal_mark: str = "."
    short_rows: int = 0
    is_file: bool = True

    def place(self, name: str) -> int:
        """Find the one column of that name."""
        names = self.frame.columns
        if name in names and isinstance(place := names.get_loc(name), int | np.integer):
            return int(place)
        if name in names:
            raise SimkitError(f"{self.source} has two columns named {name!r}. Rename one.")
        message = f"{self.source}: {unknown('column', name, names)}"
        if any(name in str(other) and not str(other).isidentifier() for other in names):
            message += " A name with spaces or signs goes in `backticks`."
        raise SimkitError(message)

    def numbers(self, column: pd.Series) -> pd.Series:
        """Give one of the columns as floats, NaN where missing, or name the first cell that is no number."""
        if is_numeric_dtype(column):
            return widened(column)
        text, numbers = read_cells(column.astype("str").str.strip(), self.decimal_mark)
        if numbers is not None:
            return numbers
        if (wrong := text.notna() & ~text.str.fullmatch(ANY_NUMBER)).any():
            raise SimkitError(
                f"{self.source}, row {wrong.idxmax()}: column {column.name!r} should hold numbers, but has "
                f"{text[wrong].iloc[0]!r}. "
                "Correct it, or leave the cell empty if the value is missing."
            )
        wrong = text.str.fullmatch(TWO_READINGS)
        whole, decimals = re.split("[.,]", text[wrong].iloc[0])
        raise SimkitError(
            f"{self.cell(text, wrong)}, which is {whole}{decimals} if its mark separates thousands and "
            f"{whole}.{decimals}0 if it is a decimal mark. Write such numbers in one of those two ways."
        )

    def cell(self, column: pd.Series, wrong: pd.Series) -> str:
        """Point at the first of the `wrong` cells of a column."""
        value = str(column[wrong].iloc[0]).removesuffix(".0" if is_numeric_dtype(column) else "")
        return f"{self.source}, row {wrong.idxmax()}: column {column.name!r} has {value!r}"


def parse_table(content: bytes, name: str) -> pd.DataFrame:
    """Read a table of settings or results, all of whose columns are used, as numbers and text."""
    table, columns = load_table(content, name), {}
    for head in table.frame:
        column = table.frame.iloc[:, table.place(head)]
        if is_numeric_dtype(column) or column.dropna().astype("str").str.fullmatch(ANY_NUMBER).all():
            column = table.numbers(column)
        elif table.decimal_mark == ",":
            column = column.mask(column.str.fullmatch(ANY_NUMBER), column.str.replace(",", "."))
        if labels := table.value_labels.get(head):
            column = column.astype(object).replace(labels)
        columns[head] = column
    return pd.DataFrame(columns)


def read_table(path: str | Path, sheet: str | None = None) -> Table:
    return load_table(read_bytes(path), str(path), sheet)


def read_bytes(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise SimkitError(f"cannot read {path}: {error.strerror}.") from None


def load_table(content: bytes, name: str, sheet: str | None = None) -> Table:
    """Read a table, in the format that the ending of `name` says."""
    suffix = PurePath(name).suffix.lower()
    if sheet is not None and suffix not in WORKBOOKS:
        raise SimkitError(f"{name} is not a workbook, so it has no sheet {sheet!r}.")
    if suffix in TYPED_FORMATS:
        table = _from_values(name, *read_typed(content, name, suffix))
    elif suffix in WORKBOOKS:
        table = _from_cells(name, read_workbook(content, name, sheet))
    else:
        table = _from_cells(name, *read_delimited(content, name))
    if table.frame.empty:
        raise SimkitError(f"{name} has column names but no rows of data.")
    refuse_totals(table.frame, name)
    return table


def _from_cells(source: str, cells: pd.DataFrame, delimiter: str = "", short_rows: int = 0) -> Table:
    cells = pd.concat([text.str.strip() for _, text in cells.items()], axis=1)
    filled = cells.ne("").to_numpy(dtype=bool)
    names = [unicodedata.normalize("NFC", " ".join(name.split()).strip('"')) for name in cells.columns]
    cells.columns = pd.Index([name or f"column {place}" for place, name in enumerate(names, 1)])
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0) | (np.array(names) != "")].rename_axis("row")
    if all(
        re.fullmatch(f"{ANY_NUMBER}|column \\d+", head) or text.eq(head).any() for head, text in cells.items()
    ):
        raise SimkitError(
            f"{source} has the same kind of values in its first row as below it. Add a header row that "
            "names the columns, or delete the header where it is repeated."
        )
    # Semicolons separate the fields where a comma is the decimal mark.
    marks = decimal_marks(pd.concat([text.head(1000) for _, text in cells.items()]))
    mark = "".join(sorted(marks)) or ("," if delimiter == ";" else ".")
    columns = [read_cells(text, mark) for _, text in cells.items()]
    frame = pd.concat([text if numbers is None else numbers for text, numbers in columns], axis=1)
    return Table(source, frame, pd.concat([text for text, _ in columns], axis=1), {}, mark, short_rows)


def _from_values(source: str, frame: pd.DataFrame, value_labels: Mapping[str, Mapping[Any, str]]) -> Table:
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))
    for place, (_, column) in enumerate(frame.items()):
        if infer_dtype(column) == "string":
            frame.isetitem(place, read_cells(column.astype("str").str.strip(), ".")[0])
    return Table(source, frame.rename(columns=lambda name: str(name).strip()), None, value_labels)
