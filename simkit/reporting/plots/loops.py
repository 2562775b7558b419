"""Figures that set every scenario in a row: the nested-loop plot, and stacked statuses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from simkit.inference.estimates import STATUS_NAMES
from simkit.numerics.arrays import Floats
from simkit.reporting.overview import Overview
from simkit.reporting.plots import scales
from simkit.reporting.plots.panels import (
    LETTER,
    Panel,
    add_legend,
    grid,
    label_axes,
    method_handles,
    scenario_names,
    split,
)
from simkit.reporting.scored import scored_frames
from simkit.reporting.style import GREY, PAGE_WIDTH, literal, method_looks, new_figure

# From Paul Tol's schemes: pale where there is a finite estimate, dark where there is none.
STATUS_COLOURS = dict(
    zip(
        STATUS_NAMES,
        [
            *("#E4E4E4", "#99DDFF", "#EEDD88", "#FFAABB", "#BBCC33", "#44BB99"),
            *("#332288", "#AA4499", "#777777", "#117733", "#CC3311", "#663333", "#000000"),
        ],
        strict=True,
    )
)
_DROPPED = frozendict(dropped="#BB5500")
_STRIP = frozendict(linewidth=3, alpha=0.5, solid_capstyle="butt")
_MOST_BARS = 30


def nested_loop(view: Overview, measure: str) -> Figure:
    """Draw a measure across all scenarios, above steps that show each factor's level."""
    described = view.measure(measure)
    panels = split(view, described.unit == "estimate")
    order, looks = in_loop_order(view), method_looks(view.study_methods)
    figure, axes = _loop_axes(view, order, panels, height=2.6 if len(panels) == 1 else 1.7)
    ranges = scales.group_ranges(panels, measure, described, bands=False)
    middles, width = np.arange(0.5, len(order), dtype=np.float64), 1.1 if len(order) < 150 else 0.6
    for ax, panel in zip(axes, panels, strict=True):
        constant = scales.draw_constant_ideals(ax, scales.ideal_of(panel.rows, measure, described))
        for method, rows in panel.rows.groupby("method", sort=False):
            rows = rows.set_index("scenario").reindex(order)
            values, colour = rows[measure].to_numpy(float), looks[str(method)].colour
            if not constant:
                ax.plot(*_steps(scales.ideal_of(rows, measure, described)), **scales.REFERENCE)
            ax.plot(*_steps(values), color=colour, linewidth=width)
            scales.mark_infinite(ax, middles, values, colour)
        ranges[panel.group].apply(ax)
        _mark_partial(ax, view, view.partial_share(measure)[panel.rows.index].dropna().index, order)
    label_axes(figure, axes, y=described.title)
    add_legend(figure, method_handles(view, marker=""), scales.legend_extras(view, measure, _STRIP))
    return figure


def status(view: Overview, measure: str) -> Figure:
    """Stack the share of each status, by scenario and method."""
    panels, order = split(view, False, ["method"]), in_loop_order(view)
    shares, colours = _status_shares(view), {**STATUS_COLOURS, **_DROPPED}
    upright = len(order) > _MOST_BARS
    if upright:
        figure, axes = _loop_axes(view, order, panels, height=0.75)
        label_axes(figure, axes, y="Share of replicates")
    else:
        figure, axes = _bar_axes(view, order, panels)
    for ax, panel in zip(axes, panels, strict=True):
        own = shares.loc[panel.rows.index].set_axis(panel.rows["scenario"]).reindex(order).fillna(0)
        base = np.zeros(len(order))
        # Trouble starts from the axis, where its size can be read off.
        for name in reversed(own.columns[own.any()]):
            _stack(ax, base, base := base + own[name].to_numpy(), colours[name], upright)
        axis = ax.yaxis if upright else ax.xaxis
        axis.set_ticks([0, 0.5, 1], ["0", "0.5", "1"])
        ax.set(**{"ylim" if upright else "xlim": (0, 1)})
    add_legend(figure, {name: Patch(color=colours[name]) for name in shares.columns[shares.any()]})
    return figure


def in_loop_order(view: Overview) -> pd.Index:
    """Order the scenarios so that the first factor changes slowest."""
    ranks = [pd.Index(view.levels(name)).get_indexer(view.scenarios[name]) for name in view.identifying()]
    return view.scenarios.index[np.lexsort(ranks[::-1])] if ranks else view.scenarios.index


def _mark_partial(ax: Axes, view: Overview, index: pd.Index, order: pd.Index) -> None:
    """Run a strip for each method beneath the scenarios in which it rests on only some of the replicates."""
    rows, looks = view.summary.loc[index], method_looks(view.study_methods)
    if rows.empty:
        return
    step, transform = 0.03, ax.yaxis.get_transform()
    low, high = transform.transform(np.array(ax.get_ylim()))
    ax.set_ylim(
        bottom=transform.inverted().transform([low - step * rows["method"].nunique() * (high - low)])[0]
    )
    for rank, (method, own) in enumerate(rows.groupby("method", sort=False)):
        starts, height = (
            order.get_indexer(own["scenario"]),
            step * (rank + 0.6) / (1 + step * rows["method"].nunique()),
        )
        look: dict[str, Any] = {"color": looks[str(method)].colour, "linewidth": 3, "alpha": 0.5}
        ax.hlines(np.full(len(own), height), starts, starts + 1, transform=ax.get_xaxis_transform(), **look)


def _status_shares(view: Overview) -> pd.DataFrame:
    """Give each status's share. A dropped fit keeps its status, but is a failure, so here it is set apart."""
    shares = pd.DataFrame({name: view.share(f"n_{name}") for name in view.statuses})
    shares = shares.reindex(columns=[*STATUS_NAMES, "dropped"], fill_value=0.0)
    for index, fits in scored_frames(view.stored, view.summary[view.summary["n_dropped"] > 0]):
        shown = fits["status"].cat.add_categories("dropped").mask(fits["dropped"], "dropped")
        shares.loc[index] = fits["weight"].groupby(shown, observed=False).sum() / fits["weight"].sum()
    return shares


def _stack(ax: Axes, base: Floats, top: Floats, colour: str, upright: bool) -> None:
    if upright:
        (x, low), (_, high) = _steps(base), _steps(top)
        ax.fill_between(x, low, high, color=colour, linewidth=0)
        return
    # One polygon, pinched shut between the bars, is far cheaper than a rectangle for each.
    y = (np.arange(len(base))[:, None] + [-0.4, -0.4, 0.4, 0.4]).ravel()
    inside = np.tile([0, 1, 1, 0], len(base))
    ax.fill_betweenx(y, base.repeat(4) * inside, top.repeat(4) * inside, color=colour, linewidth=0)


def _bar_axes(view: Overview, order: pd.Index, panels: Sequence[Panel]) -> tuple[Figure, list[Axes]]:
    names = scenario_names(view)
    labels = [literal(names[scenario], 44) for scenario in order]
    margin = LETTER * max(len(line) for label in labels for line in label.split("\n"))
    columns = min(len(panels), 5 if margin < 1 and len(panels) != 6 else 3)
    height = len(order) * (0.05 + 0.11 * max(label.count("\n") + 1 for label in labels)) + 0.15
    figure, axes, _ = grid([panel.title for panel in panels], columns, height, margin)
    for index, ax in enumerate(axes):
        ax.set_ylim(len(order) - 0.4, -0.6)
        first = index % columns == 0 and any(labels)
        ax.set_yticks(range(len(order)) if first else [], labels if first else [])
    label_axes(figure, axes, x="Share of replicates")
    return figure, axes


def _loop_axes(
    view: Overview, order: pd.Index, panels: Sequence[Panel], height: float
) -> tuple[Figure, list[Axes]]:
    """Make a wide panel for each title and, beneath them, the key to the scenarios."""
    factors = view.identifying()
    heights = [height] * len(panels)
    if factors:
        heights.append(0.36 * len(factors))
    figure = new_figure(PAGE_WIDTH, sum(heights) + 0.27 * len(panels) + 0.2)
    places = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    axes = [figure.add_subplot(places[row]) for row in range(len(heights))]
    for ax in axes:
        ax.set(xlim=(0, len(order)), xticks=[])
    for ax, panel in zip(axes, panels, strict=False):
        ax.set_title(literal(panel.title.replace("\n", ", "), 90))
    if factors:
        key = axes.pop()
        key.set_ylim(-len(factors), 0)
        key.set_axis_off()
        for row, name in enumerate(factors):
            _draw_key(key, view, order, name, row)
    return figure, axes


def _draw_key(ax: Axes, view: Overview, order: pd.Index, name: str, row: int) -> None:
    levels, labels = view.levels(name), list(view.labels(name).values())
    ranks = pd.Index(levels).get_indexer(view.scenarios[name].loc[order])
    ax.plot(*_steps(-row - 0.92 + 0.45 * ranks / (len(levels) - 1)), color=GREY, linewidth=0.7)
    text = f"{name}: {', '.join(labels)}"
    if len(text) > 95:
        text = f"{name[:25]}: {labels[0][:25]}, …, {labels[-1][:25]} ({len(labels)} levels)"
    ax.text(0, -row - 0.36, literal(text), fontsize=7)


def _steps(values: Floats) -> tuple[Floats, Floats]:
    """Give a line that holds each value for one unit, so that a scenario between two gaps still shows."""
    return np.arange(len(values) + 1.0).repeat(2)[1:-1], np.where(np.isinf(values), np.nan, values).repeat(2)
