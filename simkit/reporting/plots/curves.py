"""A measure against a factor, and power curves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simkit.errors import SimkitError, unknown
from simkit.measures.builtin import Measure
from simkit.reporting.overview import Overview
from simkit.reporting.plots import scales
from simkit.reporting.plots.panels import (
    Panel,
    add_legend,
    continues_row,
    grid,
    label_axes,
    method_handles,
    split,
)
from simkit.reporting.style import method_looks


def line(view: Overview, measure: str, x: str | None = None) -> Figure:
    """Draw a measure against factor `x`, with a panel for each combination of the other factors."""
    x = checked_factor(view, x) if x else along(view)
    described, facets = view.measure(measure), view.identifying(x)
    panels = split(view, described.unit == "estimate", facets)
    figure, axes, width = grid([panel.title for panel in panels], _columns(view, panels, facets))
    levels, labels = view.levels(x), view.labels(x)
    numeric = view.is_numeric(x) and bool(np.isfinite(levels).all())
    places = np.array(levels if numeric else range(len(levels)), dtype=float)
    ranges = scales.group_ranges(panels, measure, described)
    for index, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        if numeric and _is_geometric(places):
            ax.set_xscale("log")
        at = places[pd.Index(levels).get_indexer(panel.rows[x])]
        _draw(ax, view, panel.rows, at, measure, described, joined=numeric)
        ax.set_xlim(*(_limits(ax, places) if numeric else (-0.6, len(levels) - 0.4)))
        scales.label_levels(ax, places, [labels[level] for level in levels], width, slant=not numeric)
        ranges[panel.group].apply(ax)
        if continues_row(axes, panels, index):
            ax.tick_params(labelleft=False)
    label_axes(figure, axes, x, described.title)
    add_legend(figure, method_handles(view, ls="-" if numeric else ""), scales.legend_extras(view, measure))
    return figure


def power(view: Overview, measure: str, x: str | None = None) -> Figure:
    """Draw the rejection rate against the factor that sets the size of the effect."""
    return line(view, measure, x or along_effect(view))


def along(view: Overview) -> str:
    """Choose a horizontal axis: the factor that needs the fewest panels, and a numeric one if possible."""
    if not view.varying:
        raise SimkitError('no factor varies in these results, so there is no curve. Use kind="lollipop".')

    def cost(name: str) -> tuple[bool, int, bool]:
        return not view.is_numeric(name), facet_count(view, name), name != "n"

    return min(view.varying, key=cost)


def along_effect(view: Overview) -> str:
    """Choose the numeric factor that moves the truth most, or else the usual axis."""
    moved = {}
    for name in view.varying:
        if view.is_numeric(name) and len(view.levels(name)) > 2:
            truths = view.summary.groupby([*view.identifying(name), "method", "estimand"])["truth"]
            low, high = truths.min(), truths.max()
            moved[name] = ((high - low) / np.maximum(high.abs(), low.abs())).median()
    moving = [name for name, share in moved.items() if share > 0.5]
    return max(moving, key=lambda name: moved[name]) if moving else along(view)


def facet_count(view: Overview, x: str) -> int:
    facets = view.identifying(x)
    return int((~view.scenarios.duplicated(facets)).sum()) if facets else 1


def checked_factor(view: Overview, name: str) -> str:
    if name not in view.scenarios:
        raise SimkitError(unknown("factor", name, view.scenarios.columns))
    return name


def _draw(
    ax: Axes, view: Overview, rows: pd.DataFrame, at: np.ndarray, name: str, measure: Measure, joined: bool
) -> None:
    looks, methods, values = (
        method_looks(view.study_methods),
        rows["method"].to_numpy(),
        rows[name].to_numpy(),
    )
    low, high = scales.interval_of(rows, name, measure)
    ideals, order = scales.ideal_of(rows, name, measure), np.argsort(at)
    partial = view.partial_share(name).notna()[rows.index].to_numpy()
    constant = scales.draw_constant_ideals(ax, ideals)
    for index, method in enumerate(view.methods):
        own, (colour, marker) = order[methods[order] == method], looks[method]
        if not own.size:
            continue
        x = at[own] + (0 if joined else 0.7 * ((index + 0.5) / len(view.methods) - 0.5))
        if not constant:
            ax.plot(x, ideals[own], **scales.REFERENCE, marker="" if joined else "_")
        if joined and np.isfinite(low[own]).sum() > 1:
            ax.fill_between(x, low[own], high[own], color=colour, alpha=0.16, linewidth=0)
        else:
            ax.vlines(x, low[own], high[own], color=colour, linewidth=0.8)
        every = 1 + len(x) // 20
        ax.plot(
            x, values[own], "-" if joined else " ", color=colour, marker=marker, mfc="none", markevery=every
        )
        scales.mark_infinite(ax, x, values[own], colour)
        scales.mark_partial(ax, x, values[own], partial[own], colour)


def _columns(view: Overview, panels: Sequence[Panel], facets: Sequence[str]) -> int | None:
    """Give the last factor a column for each level, if the design is crossed and they fit."""
    count = len(view.levels(facets[-1])) if facets else 0
    if not 2 <= count <= 5 or len(panels) % count:
        return None
    return 4 if count == 2 and len(panels) > 6 else count


def _is_geometric(levels: np.ndarray) -> bool:
    """Tell whether the levels are more evenly spread on a logarithmic axis."""
    if len(levels) < 3 or levels[0] <= 0 or levels[-1] < 4 * levels[0]:
        return False
    steps, ratios = np.diff(levels), np.diff(np.log(levels))
    return bool(ratios.max() / ratios.sum() < steps.max() / steps.sum())


def _limits(ax: Axes, places: np.ndarray) -> np.ndarray:
    transform = ax.xaxis.get_transform()
    low, high = transform.transform(places[[0, -1]])
    margin = 0.06 * (high - low) or 1
    return transform.inverted().transform(np.array([low - margin, high + margin]))
