"""Split results into panels, and lay the panels out."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simkit.errors import SimkitError
from simkit.reporting.overview import Overview
from simkit.reporting.style import GREY, PAGE_WIDTH, literal, method_looks, new_figure

MOST_PANELS = 48
LETTER = 0.068  # the width, in inches, to allow for one character of a label


class Panel(NamedTuple):
    group: tuple[str, ...]  # the estimand and perhaps the scale; panels of one group share their axis
    title: str
    rows: pd.DataFrame


def split(view: Overview, by_scale: bool, factors: Sequence[str] = ()) -> list[Panel]:
    """Give a panel for each estimand, scale and combination of `factors` (or "method", or "scenario")."""
    summary, keys = view.summary, ["estimand", "scale"] if by_scale else ["estimand"]
    numeric = [name for name in factors if view.is_numeric(name)]
    ranks = [pd.factorize(summary[name], sort=name in numeric)[0] for name in [*keys, *factors]]
    if "method" in factors:
        ranks[[*keys, *factors].index("method")] = pd.Index(view.methods).get_indexer(summary["method"])
    combinations, which = np.unique(np.column_stack(ranks), axis=0, return_inverse=True)
    if len(combinations) > MOST_PANELS:
        raise SimkitError(
            f"this figure would have {len(combinations):,} panels, and {MOST_PANELS} is the most. Choose "
            'some results with `where`, `methods` or `estimands`, or use kind="nested_loop".'
        )
    labels = {name: view.labels(name) for name in factors if name not in ("method", "scenario")}
    names = scenario_names(view) if "scenario" in factors else {}
    panels = []
    for index in range(len(combinations)):
        rows = summary[which.ravel() == index]
        first = {name: rows[name].iloc[0] for name in [*keys, *factors]}
        heading = [first["estimand"]] if view.several_estimands else []
        if by_scale and view.kind(first["estimand"]) == "effect":
            heading.append(f"{first['scale'].replace('_', ' ')} scale")
        place = [f"{name}={labels[name][first[name]]}" if name in labels else first[name] for name in factors]
        if "scenario" in factors:
            place[list(factors).index("scenario")] = names[first["scenario"]]
        title = "\n".join(filter(None, [", ".join(heading), ", ".join(filter(None, place))]))
        panels.append(Panel(tuple(first[name] for name in keys), title, rows))
    return panels


def scenario_names(view: Overview) -> dict[str, str]:
    """Name each scenario by the factors that tell apart those of the whole study."""
    whole = view.whole
    columns = [
        [f"{name}={labels[level]}" for level in view.scenarios[name].tolist()]
        for name in whole.identifying()
        for labels in [whole.labels(name)]
    ]
    return {label: ", ".join(column[i] for column in columns) for i, label in enumerate(view.scenarios.index)}


def grid(
    titles: Sequence[str | None], columns: int | None = None, height: float = 1.7, margin: float = 0.0
) -> tuple[Figure, list[Axes], float]:
    """Make titled axes in rows, and give their rough width. A title of None leaves its place empty.

    `margin` is the room, in inches, that the labels at the start of each row need.
    """
    columns = columns or {1: 1, 2: 2, 4: 2, 7: 4, 8: 4}.get(len(titles), 3 if len(titles) < 13 else 4)
    page = PAGE_WIDTH if len(titles) > 1 else min(PAGE_WIDTH, 4.8 + margin)
    width = max(0.7, (page - 0.3 - margin) / columns - 0.45)
    wrapped = {
        index: "\n".join(literal(line, int(width / LETTER) + 3, 6) for line in title.split("\n"))
        for index, title in enumerate(titles)
        if title is not None
    }
    rows, lines = math.ceil(len(titles) / columns), max(title.count("\n") + 1 for title in wrapped.values())
    height = max(height, 2.5) if len(titles) == 1 else height
    figure = new_figure(0.3 + margin + columns * (width + 0.45), 0.45 + rows * (height + 0.2 + 0.14 * lines))
    places = figure.add_gridspec(rows, columns)
    axes = [figure.add_subplot(places[divmod(index, columns)]) for index in wrapped]
    for ax, title in zip(axes, wrapped.values(), strict=True):
        ax.set_title(title)
    return figure, axes, width


def label_axes(figure: Figure, axes: Sequence[Axes], x: str = "", y: str = "") -> None:
    """Label a lone panel's axes, or a whole grid's once."""
    width, height = (int(inches / LETTER) - 14 for inches in figure.get_size_inches())
    x, y = literal(x, width), literal(y, height)
    if len(axes) == 1:
        axes[0].set(xlabel=x, ylabel=y)
        return
    if x:
        figure.supxlabel(x)
    if y:
        figure.supylabel(y)


def continues_row(axes: Sequence[Axes], panels: Sequence[Panel], index: int) -> bool:
    """Tell whether the panel to the left has the same axis, and so has labelled it already."""
    place: Any = axes[index].get_subplotspec()
    return not place.is_first_col() and panels[index - 1].group == panels[index].group


def method_handles(view: Overview, **unlike_a_curve: Any) -> dict[str, Artist]:
    looks = method_looks(view.study_methods)
    return {
        method: Line2D([], [], color=colour, **{"marker": marker, "mfc": "none", **unlike_a_curve})
        for method in view.methods
        for colour, marker in [looks[method]]
    }


def add_legend(figure: Figure, handles: dict[str, Artist], extra: Iterable[tuple[str, Mapping]] = ()) -> None:
    """Put a legend above the panels, and make the figure taller by as much."""
    handles = handles | {label: Line2D([], [], **{"color": GREY, **look}) for label, look in extra}
    labels = [literal(label, 36) for label in handles]
    width, height = figure.get_size_inches()
    lengths = [max(map(len, label.split("\n"))) * LETTER + 0.45 for label in labels]
    across = len(labels) if sum(lengths) < width else max(1, int(width / max(lengths)))
    rows = math.ceil(len(labels) / across)
    lines = max(label.count("\n") + 1 for label in labels)
    figure.set_size_inches(width, height + 0.1 + rows * (0.06 + 0.12 * lines))
    options: dict[str, Any] = {"columnspacing": 1.2, "handlelength": 1.6, "handletextpad": 0.5}
    columns = math.ceil(len(labels) / rows)
    figure.legend(list(handles.values()), labels, loc="outside upper center", ncols=columns, **options)


def add_notes(figure: Figure, notes: Sequence[str]) -> None:
    """Write notes beneath everything else, and make the figure taller by as much."""
    if not notes:
        return
    width, height = figure.get_size_inches()
    text = literal(" ".join(notes), int(width / (0.85 * LETTER)), most_lines=20)
    room = 0.1 + 0.118 * (text.count("\n") + 1)
    figure.set_size_inches(width, height := height + room)
    figure.text(0.05 / width, 0.04 / height, text, fontsize=7, color=GREY, va="bottom", in_layout=False)
    # The layout would put a shared label at the very bottom, and leaves no room for one placed by hand.
    if label := figure.get_supxlabel():
        figure.supxlabel(label, y=room / height)
        room += 0.06 + 0.135 * (label.count("\n") + 1)
    figure.set_layout_engine("constrained", rect=(0, room / height, 1, 1 - room / height))
