"""Each method's value of a measure, on a stem from the ideal."""

import numpy as np
from matplotlib.figure import Figure

from simkit.errors import SimkitError
from simkit.reporting.overview import Overview
from simkit.reporting.plots import scales
from simkit.reporting.plots.loops import in_loop_order
from simkit.reporting.plots.panels import (
    LETTER,
    add_legend,
    grid,
    label_axes,
    method_handles,
    scenario_names,
    split,
)
from simkit.reporting.style import literal, method_looks

MOST_STEMS = 150


def lollipop(view: Overview, measure: str) -> Figure:
    """Draw a row for each scenario and method, with ticks at the ends of its Monte Carlo interval."""
    described, order, methods = view.measure(measure), in_loop_order(view), view.methods
    if (stems := len(order) * len(methods)) > MOST_STEMS:
        raise SimkitError(
            f"this figure would have {stems:,} stems, and {MOST_STEMS} is the most. Choose some results with "
            '`where` or `methods`, or use kind="nested_loop".'
        )
    panels, names, alone = split(view, described.unit == "estimate"), scenario_names(view), len(order) == 1
    labels = [literal(label, 36) for label in (methods if alone else map(names.get, order))]
    margin = LETTER * max(len(line) for label in labels for line in label.split("\n"))
    lines = max(label.count("\n") + 1 for label in labels)
    height = len(labels) * max(0.1 + 0.11 * lines, 0 if alone else 0.085 * (len(methods) + 1)) + 0.2
    columns = min(len(panels), 2 if len(panels) == 4 or margin > 1.5 else 3)
    figure, axes, width = grid([panel.title for panel in panels], columns, height, margin)
    ranges, looks = scales.group_ranges(panels, measure, described), method_looks(view.study_methods)
    partial = view.partial_share(measure).notna()
    for index, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        ranges[panel.group].apply(ax, "x", width)
        scales.draw_constant_ideals(ax, scales.ideal_of(panel.rows, measure, described), "x")
        for method, rows in panel.rows.groupby("method", sort=False):
            (colour, marker), rank = looks[str(method)], methods.index(str(method))
            offset = rank if alone else (rank + 1) / (len(methods) + 1) - 0.5
            y, values = order.get_indexer(rows["scenario"]) + offset, rows[measure].to_numpy(float)
            roots = np.nan_to_num(scales.ideal_of(rows, measure, described), nan=ax.get_xlim()[0])
            ax.hlines(y, roots, np.clip(values, *ax.get_xlim()), color=colour, linewidth=0.7, alpha=0.6)
            ax.plot(
                np.concatenate(scales.interval_of(rows, measure, described)), np.tile(y, 2), "|", c=colour
            )
            ax.plot(values, y, marker, color=colour)
            scales.mark_infinite(ax, y, values, colour, "x")
            scales.mark_partial(ax, values, y, partial[rows.index], colour)
        first = index % columns == 0
        ax.set_yticks(range(len(labels)) if first else [], labels if first else [])
        ax.set_ylim(len(labels) - 0.5, -0.5)
    label_axes(figure, axes, x=described.title)
    handles = {} if alone else method_handles(view, ls="", mfc=None)
    if (extras := scales.legend_extras(view, measure)) or handles:
        add_legend(figure, handles, extras)
    return figure
