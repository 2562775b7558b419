"""The look of every figure: fit for print, and legible without colour vision."""

import io
import re
import sys
import textwrap
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patheffects import Normal
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

from simkit.reporting.formats import printable

# Okabe and Ito's palette without its pale yellow, then three of Paul Tol's muted colours.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288"),
)
MARKERS = "os^DvPX<>"  # one fewer than the colours, so that no two of 90 methods look alike
GREY = "#666666"
PAGE_WIDTH = 7.0  # inches: a journal's two columns
FILE_TYPES = ("svg", "pdf", "png")

_SETTINGS: frozendict[Any, Any] = frozendict(
    {
        "figure.autolayout": False,
        "figure.constrained_layout.use": False,
        "font.size": 8,
        "axes.titlesize": 8,
        "axes.labelsize": 8,
        "figure.labelsize": 8,
        "figure.titlesize": 9,
        "xtick.labelsize": 7,
        "ytick.labelsize": 7,
        "legend.fontsize": 8,
        "legend.frameon": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.linewidth": 0.6,
        "xtick.major.width": 0.6,
        "ytick.major.width": 0.6,
        "axes.titley": 1.0,  # placing titles automatically is slow
        "axes.titlepad": 4,
        "axes.formatter.useoffset": False,
        "axes.prop_cycle": cycler(color=COLOURS),
        "lines.linewidth": 1.2,
        "lines.markersize": 3.5,
        "text.hinting": "none",  # so that text has one width at every resolution
        "text.usetex": False,
        "text.parse_math": True,
        "svg.fonttype": "none",
        "savefig.dpi": 300,
        "svg.hashsalt": "simkit",  # with no date either, the same figure gives the same bytes
    }
)
_MISSING_GLYPH = "Glyph .* missing from font"
_UNDATED: frozendict[str, Any] = frozendict({"svg": {"Date": None}, "pdf": {"CreationDate": None}})


class Look(NamedTuple):
    colour: str
    marker: str


class ShownFigure(Figure):
    """A figure that a notebook displays although pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return figure_bytes(self, "png", dpi=130)


def figure_style() -> AbstractContextManager[None]:
    """Draw inside this context. The user's own matplotlib settings are left as they were."""
    return matplotlib.rc_context(dict(_SETTINGS))


def new_figure(width: float = PAGE_WIDTH, height: float = 3.0) -> Figure:
    """Make a figure, sized in inches, that keeps its labels apart and needs no display."""
    return ShownFigure(figsize=(width, height), layout="constrained")


def method_looks(methods: Iterable[str]) -> dict[str, Look]:
    """Give each method a colour and a marker. Pass all of a study's methods, so that figures agree."""
    return {
        method: Look(COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)])
        for index, method in enumerate(methods)
    }


def literal(text: object, width: int | None = None, most_lines: int = 3) -> str:
    """Keep matplotlib from reading a user's text as mathematics; with `width`, wrap it."""
    line = printable(text)
    if width is not None and len(line) > width:
        lines = textwrap.wrap(line, width)
        if len(lines) > most_lines:
            lines[most_lines - 1 :] = ["…" + line[1 - width :]]
        line = "\n".join(lines)
    return line.replace("$", r"\$")


def fix_layout(figure: Figure) -> None:
    """Lay a finished figure out once. Otherwise every file would lay it out and draw it twice."""
    with figure_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)


def figure_bytes(figure: Figure, file_type: str, dpi: int = 300) -> bytes:
    """Give a figure's file. Text stays editable in an SVG, and becomes outlines in a PDF."""
    content = io.BytesIO()
    # Journals refuse matplotlib's Type 3 fonts, and embedding TrueType takes longer than all the drawing.
    texts = (
        [text for text in figure.findobj(Text) if not text.get_path_effects()] if file_type == "pdf" else []
    )
    with figure_style(), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _MISSING_GLYPH)
        try:
            for text in texts:
                text.set_path_effects([Normal()])
            figure.savefig(content, format=file_type, dpi=dpi, metadata=_UNDATED.get(file_type))
        finally:
            for text in texts:
                text.set_path_effects([])
    for warning in caught:
        if not re.match(_MISSING_GLYPH, str(warning.message)):
            warnings.warn(warning.message, stacklevel=2)
        elif file_type != "svg":  # there the viewer's own fonts draw the letters
            _say_letters_are_missing()
    return content.getvalue()


@cache
def _say_letters_are_missing() -> None:
    """Say it once, where matplotlib would for every letter of every figure."""
    print(
        "The font lacks some letters of your labels, so use the SVG figures, not PNG or PDF.", file=sys.stderr
    )


def save_figure(figure: Figure, stem: Path, file_types: Iterable[str] = FILE_TYPES) -> list[Path]:
    """Write `stem`.svg, `stem`.pdf and `stem`.png."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    paths = [stem.with_name(f"{stem.name}.{file_type}") for file_type in file_types]
    for path in paths:
        path.write_bytes(figure_bytes(figure, path.suffix[1:]))
    return paths
