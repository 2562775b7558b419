"""Render a table for the terminal, CSV, Markdown, LaTeX or HTML. Users' text stays text in each."""

import csv
import html
import io
import re
import shutil
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from rich.cells import cell_len

from simkit.errors import SimkitError, unknown
from simkit.reporting.numerals import Numeral, numeral


@dataclass(frozen=True)
class Table:
    """A cell is text, a number, a `Numeral` (a number already rounded) or None."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    notes: Sequence[str] = ()  # CSV has neither these nor the caption
    keys: int = 1  # the leading columns that say what a row is about


def render(table: Table, format: str = "table") -> str:
    """Give the table as text that ends with a new line. Print it with `print`, which reads no markup."""
    check_format(format)
    digits = 15 if format == "csv" else 4
    rows = [[_written(cell, digits) for cell in row] for row in table.rows]
    return FORMATS[format](replace(table, rows=rows))


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise SimkitError(unknown("format", format, FORMATS))


def printable(text: object) -> str:
    """Put text on one line, and spell out the control characters that would act on a terminal."""
    return _CONTROL.sub(lambda found: " " if found[0] in "\t\n\r" else ascii(found[0])[1:-1], str(text))


def terminal_width() -> int:
    return max(80, shutil.get_terminal_size((120, 24)).columns)


def paragraph(text: str) -> str:
    """Wrap prose for the terminal."""
    width = min(terminal_width(), 100)
    return textwrap.fill(printable(text), width, break_long_words=False, break_on_hyphens=False)


def fits_terminal(table: Table) -> bool:
    """Tell whether the terminal can show a row's values side by side."""
    widths = _widths(
        [table.header, *_marks_aligned([[_written(cell, 4) for cell in row] for row in table.rows])]
    )
    return _span(widths[max(0, table.keys - 1) :]) <= terminal_width()


def _written(cell: Any, digits: int) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None:
        return Numeral("")
    if isinstance(cell, bool) or not isinstance(cell, Real):
        return str(cell)
    return Numeral(cell) if isinstance(cell, Integral) else numeral(float(cell), digits)


def _numeric(table: Table) -> list[bool]:
    columns = range(len(table.header))
    return [all(isinstance(row[j], Numeral) or not row[j] for row in table.rows) for j in columns]


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + 2 * (len(widths) - 1)


def _aligned(cells: Sequence[str], widths: Sequence[int], numeric: Sequence[bool]) -> list[str]:
    gaps = (" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
    return [
        gap + cell if right else cell + gap for cell, gap, right in zip(cells, gaps, numeric, strict=True)
    ]


def _marks_aligned(rows: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    """Pad after each number, so that a share or a dagger does not push it out of line with its column."""
    columns = []
    for column in zip(*rows, strict=True):
        marks = [
            len(found[0]) if isinstance(cell, Numeral) and (found := _MARKS.search(cell)) else 0
            for cell in column
        ]
        longest = max(marks)
        columns.append([cell + " " * (longest - mark) for cell, mark in zip(column, marks, strict=True)])
    return list(zip(*columns, strict=True))


def _terminal(table: Table) -> str:
    """Never cut a number short: turn leading keys into headings, then continue in further blocks."""
    rows = [[printable(cell) for cell in row] for row in [table.header, *_marks_aligned(table.rows)]]
    widths, numeric, room = _widths(rows), _numeric(table), terminal_width()
    headings = 0
    while headings < table.keys - 1 and _span(widths[headings:]) > room:
        headings += 1
    keys = list(range(headings, min(table.keys, len(widths))))
    blocks = [keys.copy()]
    for column in range(table.keys, len(widths)):
        if blocks[-1] != keys and _span([widths[j] for j in [*blocks[-1], column]]) > room:
            blocks.append(keys.copy())
        blocks[-1].append(column)
    padded = [_aligned(row, widths, numeric) for row in [rows[0], ["-" * w for w in widths], *rows[1:]]]
    titles = [", ".join(f"{rows[0][j]}={row[j]}" for j in range(headings)) for row in rows[1:]]
    parts = [paragraph(table.caption)] if table.caption else []
    for block in blocks:
        lines, previous = [], ""
        for title, row in zip(["", "", *titles], padded, strict=True):
            if title != previous:
                lines.append(paragraph(f"{title}:"))
            lines.append("  ".join(row[j] for j in block).rstrip())
            previous = title
        parts.append("\n".join(lines))
    if table.notes:
        parts.append("\n".join(map(paragraph, table.notes)))
    return "\n\n".join(parts) + "\n"


def _csv(table: Table) -> str:
    def inert(cell: str) -> str:
        # A spreadsheet would run such text as a formula; an apostrophe tells it not to.
        formula = not isinstance(cell, Numeral) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return printable(f"'{cell}" if formula else cell)

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in [table.header, *table.rows])
    return text.getvalue()


def _markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        if isinstance(text, Numeral):
            return text
        return _MARKDOWN.sub(r"\\\g<0>", html.escape(printable(text), quote=False))

    rows = [[escaped(cell) for cell in row] for row in [table.header, *table.rows]]
    widths, numeric = [max(3, width) for width in _widths(rows)], _numeric(table)
    rows.insert(
        1, ["-" * (w - 1) + (":" if right else "-") for w, right in zip(widths, numeric, strict=True)]
    )
    body = "\n".join(f"| {' | '.join(_aligned(row, widths, numeric))} |" for row in rows)
    return "\n\n".join(filter(None, [escaped(table.caption), body, *map(escaped, table.notes)])) + "\n"


def _latex(table: Table) -> str:
    """Write a booktabs table; a long one also needs the longtable package."""

    def escaped(text: str) -> str:
        if isinstance(text, Numeral):
            text = re.sub(r"e([-+]\d+)", lambda found: rf"\times10^{{{int(found[1])}}}", text)
            return "$" + text.replace("inf", r"\infty").translate(_LATEX_NUMERAL) + "$" if text else ""
        return printable(text).translate(_LATEX).replace("--", "-{}-{}")

    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in [table.header, *table.rows])
    columns = "".join("r" if right else "l" for right in _numeric(table))
    caption = [rf"\caption{{{escaped(table.caption)}}}"] if table.caption else []
    notes = [rf"\par\noindent{{\footnotesize {escaped(note)}\par}}" for note in table.notes]
    top = [r"\toprule", header, r"\midrule"]
    if len(body) > 45:
        start = [rf"\begin{{longtable}}{{{columns}}}", *(line + r" \\" for line in caption)]
        lines = [*start, *top, r"\endfirsthead", *top, r"\endhead", *body, r"\bottomrule", r"\end{longtable}"]
        return "\n".join([*lines, *notes]) + "\n"
    start = [r"\begin{table}", r"\centering\small", *caption, rf"\begin{{tabular}}{{{columns}}}"]
    return "\n".join([*start, *top, *body, r"\bottomrule", r"\end{tabular}", *notes, r"\end{table}"]) + "\n"


def _html(table: Table) -> str:
    def escaped(text: str) -> str:
        # A notebook would typeset whatever lay between two dollar signs in one element.
        return html.escape(printable(text)).replace("$", "<span>$</span>")

    # Notebooks and the report both align cells on the right unless told otherwise.
    sides = ["" if right else ' style="text-align:left"' for right in _numeric(table)]

    def line(tag: str, row: Sequence[str]) -> str:
        cells = (f"<{tag}{side}>{escaped(cell)}</{tag}>" for cell, side in zip(row, sides, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    caption = f"<caption>{escaped(table.caption)}</caption>" if table.caption else ""
    body = "\n".join(line("td", row) for row in table.rows)
    notes = "".join(f'<p class="note">{escaped(note)}</p>\n' for note in table.notes)
    return (
        f"<table>{caption}<thead>{line('th', table.header)}</thead><tbody>\n{body}\n</tbody></table>\n{notes}"
    )


FORMATS: frozendict[str, Callable[[Table], str]] = frozendict(
    {
        "table": _terminal,
        "csv": _csv,
        "markdown": _markdown,
        "latex": _latex,
        "html": _html,
    }
)

_MARKS = re.compile(r" \[.*|†")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# An underscore inside a word, as in log_binomial, means nothing to Markdown.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= )")
_LATEX_NUMERAL = str.maketrans({" ": r"\ ", "%": r"\%", "†": r"^\dagger"})
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        # At the start of a row, these would be read as options of the line break before it.
        **{sign: f"{{{sign}}}" for sign in "[]*`"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "†": r"\dag{}",
    }
)
