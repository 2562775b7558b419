"""Our figures against the published ones."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from simkit.errors import SimkitError
from simkit.reporting.overview import Overview
from simkit.reporting.plots import scales
from simkit.reporting.plots.panels import add_legend, grid, label_axes, method_handles
from simkit.reporting.style import GREY, method_looks

_MARKS: frozendict[str, dict[str, Any]] = frozendict(
    {
        "disagrees": {"marker": "x", "color": "black", "markersize": 7, "linestyle": ""},
        "known not to reproduce": {
            "marker": "s",
            "color": GREY,
            "mfc": "none",
            "markersize": 7,
            "linestyle": "",
        },
    }
)


def published(view: Overview, measure: str | None) -> Figure:
    """Draw a panel for each published measure, or for one, with the line of equality."""
    cells = view.stored.comparison
    if cells is None:
        raise SimkitError("these results have no comparison with published figures. Run `simkit reproduce`.")
    cells = cells[_among(cells, view.summary)]
    names = [name for name in cells["measure"].unique() if measure in (None, name)]
    if not names:
        raise SimkitError(f"the published table has no cell{f' of {measure}' if measure else ''} here.")
    figure, axes, width = grid(names, height=1.8)
    looks, flags = method_looks(view.study_methods), verdicts(cells)
    any_partial = False
    for ax, name in zip(axes, names, strict=True):
        theirs, ours = (
            cells[column].where(cells["measure"] == name).to_numpy(float) for column in ("value", "ours")
        )
        shown = np.isfinite(theirs) & np.isfinite(ours)
        span = scales.range_holding(np.concatenate([theirs[shown], ours[shown]]))
        span.apply(ax, "x", width)
        span.apply(ax, "y")
        ax.plot([0, 1], [0, 1], transform=ax.transAxes, **scales.REFERENCE)
        for method in view.methods:
            own, (colour, marker) = shown & (cells["method"] == method), looks[method]
            ax.plot(theirs[own], ours[own], marker, color=colour, mfc="none", markeredgewidth=0.7)
        partial = shown & _among(cells, view.summary[view.partial_share(name).notna()])
        scales.mark_partial(ax, theirs, ours, partial)
        any_partial = any_partial or partial.any()
        for flag, mark in zip(flags, _MARKS.values(), strict=True):
            ax.plot(theirs[shown & flag], ours[shown & flag], **mark)
    label_axes(figure, axes, "Published", "Ours")
    compared = view.among(view.summary["method"].isin(cells["method"]))
    marks = [mark for mark, flag in zip(_MARKS.items(), flags, strict=True) if flag.any()]
    rings = [(scales.partial_label(view), scales.RING)] if any_partial else []
    add_legend(figure, method_handles(compared, ls=""), [*marks, *rings])
    return figure


def verdicts(cells: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Flag the cells that disagree unexplained, and those that are known not to reproduce."""
    known = (cells["known"].fillna("") != "").to_numpy(bool)
    return ~cells["agrees"].fillna(False).to_numpy(bool) & ~known, known


def _among(cells: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """Flag the published cells that belong to these rows of the summary."""
    keys = ["scenario", "method", "estimand"]
    return pd.MultiIndex.from_frame(cells[keys]).isin(pd.MultiIndex.from_frame(rows[keys]))
