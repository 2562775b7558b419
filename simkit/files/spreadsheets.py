"""Find the header and the cells of a table in delimited text or in a workbook. All cells stay text."""

import csv
import re
from io import BytesIO, StringIO
from itertools import islice, pairwise
from statistics import median_low

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from simkit.errors import SimkitError, unknown
from simkit.files.cells import ANY_NUMBER, TWO_READINGS

# In order of preference: commas also occur inside the numbers of a file with tabs or semicolons.
DELIMITERS = "\t;,|"
SAMPLE_ROWS = 200


def read_delimited(content: bytes, source: str) -> tuple[pd.DataFrame, str, int]:
    """Give the cells of UTF-8 text, its delimiter, and the number of rows that end early."""
    try:
        text = content.decode("utf-8-sig")
        start = list(islice(StringIO(text[:1_000_000], newline=""), 10 * SAMPLE_ROWS))
        if _is_spaced(start):
            lines = map(str.strip, StringIO(text, newline=""))
            return _from_rows(list(csv.reader(lines, delimiter=" ", skipinitialspace=True)), source), " ", 0
        samples = {mark: list(islice(csv.reader(start, delimiter=mark), SAMPLE_ROWS)) for mark in DELIMITERS}
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SimkitError(
            f"{source}, line {line}: this is not UTF-8 text. Save the file as 'CSV UTF-8', or give it the "
            "ending of its format: .xlsx, .dta, .sav, .sas7bdat, .xpt or .parquet."
        ) from None
    except csv.Error:
        raise SimkitError(f"{source} has a field that never ends. Is a closing quote missing?") from None
    delimiter = max(DELIMITERS, key=lambda mark: _split_rows(samples[mark]))
    rows = samples[delimiter]
    top = _header_position(rows, source)
    header, below = rows[top], [row for row in rows[top + 1 :] if any(map(str.strip, row))]
    # Some programs end every row of data, but not the header, with a delimiter.
    if below and all(len(row) > len(header) and not row[-1].strip() for row in below):
        header += [""] * (len(below[0]) - len(header))
    cells, short = _split(content, delimiter, len(header), top + 1, source)
    return cells.set_axis(header, axis=1), delimiter, short


def read_workbook(content: bytes, source: str, sheet: str | None) -> pd.DataFrame:
    """Give the cells of the named sheet, or else of the first visible one that holds a table."""
    try:
        book = CalamineWorkbook.from_filelike(BytesIO(content))
        if sheet is not None and sheet not in book.sheet_names:
            raise SimkitError(f"{source}: {unknown('sheet', sheet, book.sheet_names)}")
        visible = [page.name for page in book.sheets_metadata if page.visible == SheetVisibleEnum.Visible]
        pages = [book.get_sheet_by_name(name) for name in ([sheet] if sheet else visible or book.sheet_names)]
        chosen = next((page for page in pages if page.width > 1 and page.height > 1), pages[0])
        rows = chosen.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise SimkitError(
            f"{source} cannot be read as a workbook: {error}. If it is text, rename it to end in .csv. "
            "If not, open it and save it again as .xlsx."
        ) from None
    return _from_rows([list(map(_cell_text, row)) for row in rows], source)


def _cell_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # A cell that holds the number 1.234 is surely not 1234, and a fourth decimal says so.
    return f"{cell}0" if re.fullmatch(TWO_READINGS, str(cell)) else str(cell).removesuffix(".0")


def _is_spaced(lines: list[str]) -> bool:
    """Tell whether every line has spaces between its fields, and no delimiter but decimal commas."""
    spaced = all(len(line.split()) != 1 for line in lines[:SAMPLE_ROWS])
    return spaced and not re.search(r"[\t;|]|,\D|\D,", re.sub('"[^"]*"', "", "".join(lines)))


def _split_rows(rows: list[list[str]]) -> int:
    """Count the neighbouring rows that a delimiter splits. A title that it splits stands alone."""
    return sum(len(row) > 1 and len(below) > 1 for row, below in pairwise(filter(any, rows)))


def _header_position(rows: list[list[str]], source: str) -> int:
    """Find the column names: the fullest row above the first row of data, so that titles are passed over."""
    cells = [[cell.strip() for cell in row] for row in rows[:SAMPLE_ROWS]]
    # The first column counts as filled, because R and pandas leave their row labels unnamed.
    filled = {place: 1 + sum(map(bool, row[1:])) for place, row in enumerate(cells) if any(row)}
    if not filled:
        raise SimkitError(f"{source} is empty.")
    usual = median_low(filled.values())
    numbers = {place: [re.fullmatch(ANY_NUMBER, cell) for cell in cells[place] if cell] for place in filled}
    first_data = next((p for p in filled if filled[p] >= usual and any(numbers[p])), len(cells))
    above = [place for place in filled if place < first_data and 2 * filled[place] > usual]
    if above:
        return max(above, key=lambda place: (filled[place], place + 1 in filled or first_data == len(cells)))
    return first_data


def _from_rows(rows: list[list[str]], source: str) -> pd.DataFrame:
    top = _header_position(rows, source)
    body = {number: row for number, row in enumerate(rows[top + 1 :], top + 2) if row}
    if body and all(len(row) == len(rows[top]) + 1 for row in body.values()):
        rows[top].insert(0, "")  # R's write.table gives the rows' names no heading
    if ragged := next((number for number, row in body.items() if len(row) != len(rows[top])), None):
        raise SimkitError(
            f"{source}, row {ragged} has {len(body[ragged])} fields, but the header has {len(rows[top])}. "
            "Write NA for a missing value, and quote text that holds a space."
        )
    return pd.DataFrame(list(body.values()), list(body), rows[top], dtype="str")


def _split(content: bytes, delimiter: str, width: int, top: int, source: str) -> tuple[pd.DataFrame, int]:
    """Split and number the rows below row `top`, and count the short ones, whose last cells are empty."""
    irregular: list[pyarrow.csv.InvalidRow] = []
    # A quote left open would swallow the rest of the file in silence, and this last row with it.
    end = delimiter.join(["end"] * width)
    try:
        cells = _fields(content + f"\n{end}\n".encode(), delimiter, width, irregular)
    except pa.ArrowInvalid as error:
        raise SimkitError(f"{source} cannot be read as a table: {error}") from None
    count = len(cells) + len(irregular)
    cells.index = np.delete(np.arange(1, count + 1), [row.number - 1 for row in irregular])
    if count not in cells.index[-1:] or cells.iloc[-1, -1] != "end":
        raise SimkitError(f"{source}, row {count}: a quote is never closed.")
    cells = cells.loc[top + 1 : count - 1]
    if b'"' in content and max(map(content.count, b"\r\n")) >= count - 1:
        _refuse_swallowed_rows(cells, delimiter, source)
    ragged = [row for row in irregular if row.number > top and row.text.replace(delimiter, "").strip()]
    if long := next((row for row in ragged if row.actual_columns > width), None):
        raise SimkitError(
            f"{source}, row {long.number}: {long.text[:60]!r} has {long.actual_columns} fields, but the "
            f"header has {width}. Give each column a name, and quote text that holds {delimiter!r}."
        )
    if ragged:
        padded = "".join(f"{row.text}{delimiter * (width - row.actual_columns)}\n" for row in ragged)
        short = _fields(padded.encode(), delimiter, width, []).set_axis([row.number for row in ragged])
        cells = pd.concat([cells, short]).sort_index()
    return cells, len(ragged)


def _refuse_swallowed_rows(cells: pd.DataFrame, delimiter: str, source: str) -> None:
    """Two stray quotes, such as ditto marks, make one field of all the rows between them."""
    mark = re.escape(delimiter)
    for _, column in cells.items():
        lines = column[column.str.contains(r"[\r\n]") & column.str.contains(rf"\d{mark}|{mark}\d")]
        swallowed = lines.str.count(mark) >= (cells.shape[1] - 1) * lines.str.count(r"[\r\n]+")
        if swallowed.any():
            raise SimkitError(
                f"{source}, row {swallowed.idxmax()}: a quote opens a field that takes in the rows below it. "
                'Delete the quote, or write the cell as """" if it is just that sign.'
            )


def _fields(content: bytes, delimiter: str, width: int, others: list[pyarrow.csv.InvalidRow]) -> pd.DataFrame:
    """Give the rows that have `width` fields, and add the rest to `others`."""

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        others.append(row)
        return "skip"

    names = [str(place) for place in range(width)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    ).to_pandas()
