"""Figures of the replicates themselves: the zip plot, and the distribution of estimates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from simkit.numerics.arrays import Floats
from simkit.reporting.numerals import percent
from simkit.reporting.overview import Overview
from simkit.reporting.plots import scales
from simkit.reporting.plots.panels import LETTER, Panel, add_legend, continues_row, grid, label_axes, split
from simkit.reporting.scored import scored_frames
from simkit.reporting.style import GREY, literal, method_looks

_INTERVALS_DRAWN = 200
_BINS = 50
_COVERING = "#C4C4C4"


def zip_plot(view: Overview, measure: str) -> Figure:
    """Stack intervals from the one that holds the truth most easily to the one that misses it furthest."""
    panels, looks = split(view, False, ["scenario", "method"]), method_looks(view.study_methods)
    fits = dict(scored_frames(view.stored, view.summary))
    figure, axes, width = _zip_grid(view, panels)
    rows = [panel.rows.iloc[0] for panel in panels]
    drawn = [_zipped(fits[row.name], row["truth"]) for row in rows]
    keys = [(row["scenario"], row["estimand"], row["scale"]) for row in rows]
    spans = [_bulk([np.concatenate(pair)], row["truth"]) for pair, row in zip(drawn, rows, strict=True)]
    for ax, row, key, span, (lower, upper) in zip(axes, rows, keys, spans, drawn, strict=True):
        # Methods on one scale share an axis, unless one's intervals would shrink another's to a line.
        alike = [
            other
            for other, its_key in zip(spans, keys, strict=True)
            if its_key == key and other.high - other.low <= 8 * (span.high - span.low)
        ]
        scales.Range(min(other.low for other in alike), max(other.high for other in alike)).apply(
            ax, "x", width
        )
        _draw_intervals(ax, lower, upper, row["truth"], looks[row["method"]].colour)
        ax.axvline(row["truth"], color="black", linewidth=0.7)
        ax.axhline(100 * row["nominal_level"], **scales.REFERENCE | {"zorder": 3})
        _write_share(ax, view.partial_share(measure).at[row.name])
        place: Any = ax.get_subplotspec()
        ax.set(ylim=(0, 101), yticks=[0, 50, 100] if place.is_first_col() else [])
    label_axes(figure, axes, "Interval", "Centile of intervals")
    looks_of: dict[str, Any] = {
        "holds the truth (others in colour)": {"color": _COVERING},
        "truth": {"color": "black", "lw": 0.7},
    }
    add_legend(figure, {}, [*looks_of.items(), ("nominal level", scales.REFERENCE)])
    return figure


def distribution(view: Overview, measure: str) -> Figure:
    """Draw a histogram for each method, and write what share of its estimates lies off each end."""
    panels, looks = split(view, True, ["scenario"]), method_looks(view.study_methods)
    fits = dict(scored_frames(view.stored, view.summary))
    count, most = len(view.scenarios), max(len(panel.rows) for panel in panels)
    columns = count if 2 <= count <= 4 and len(panels) % count == 0 else min(3, len(panels))
    margin = LETTER * min(20, max(map(len, view.methods)))
    figure, axes, width = grid([panel.title for panel in panels], columns, 0.2 + 0.42 * most, margin)
    for index, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        alike = {name for other in panels if other.group == panel.group for name in _methods(other)}
        methods = [name for name in view.methods if name in alike]
        bases = -pd.Index(methods).get_indexer(_methods(panel))
        cells = [fits[place] for place in panel.rows.index]
        truths = panel.rows["truth"].to_numpy(float)
        span = _bulk(
            [_evenly(cell["estimate"].to_numpy(), cell["weight"].to_numpy()) for cell in cells], truths
        )
        span.apply(ax, "x", width)
        for base, method, cell in zip(bases, _methods(panel), cells, strict=True):
            _histogram(ax, cell, base, looks[method].colour)
        ax.vlines(truths, bases, bases + 0.75, color="black", linewidth=0.8)
        ax.set_ylim(1 - len(methods) - 0.05, 1.05)
        ax.spines["left"].set_visible(False)
        ax.tick_params(left=False)
        labels = [] if continues_row(axes, panels, index) else [literal(name, 20) for name in methods]
        ax.set_yticks(0.3 - np.arange(len(labels)), labels)
    label_axes(figure, axes, "Estimate")
    if view.has("truth"):
        add_legend(figure, {}, [("truth", {"color": "black", "marker": "|", "markersize": 8, "ls": ""})])
    return figure


def _zip_grid(view: Overview, panels: Sequence[Panel]) -> tuple[Figure, list[Axes], float]:
    """Start a row for each scenario, under one heading. A method that skips it leaves a gap."""
    headings: dict[str, list[str]] = {}
    for panel in panels:
        (method,) = _methods(panel)
        heading = panel.title.removesuffix(method).rstrip(", \n").replace("\n", ": ")
        headings.setdefault(heading, []).append(method)
    columns = math.ceil(len(view.methods) / math.ceil(len(view.methods) / 5))
    places = [*view.methods, *[None] * (-len(view.methods) % columns)]
    titles = [name if name in methods else None for methods in headings.values() for name in places]
    figure, axes, width = grid(titles, columns, height=1.6)
    first, letters = 0, int((width + 0.45) / LETTER)
    for heading, methods in headings.items():
        own = axes[first : first + len(methods)]
        place: Any = own[0].get_subplotspec()
        lines = max(ax.get_title().count("\n") + 1 for ax in own)
        if heading:
            text = literal(heading, letters * (columns - place.colspan.start) - 8, most_lines=6)
            title = own[0].set_title(text, loc="left", style="italic")
            title.set_transform(offset_copy(title.get_transform(), figure, y=11 * lines, units="points"))
        first += len(methods)
    # Only the first column labels its centiles.
    return figure, axes, width + 0.2 * (columns > 2)


def _methods(panel: Panel) -> list[str]:
    return panel.rows["method"].tolist()


def _write_share(ax: Axes, share: float) -> None:
    if not math.isnan(share):
        box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        ax.text(0.98, 0.03, f"[{percent(share)}]", transform=ax.transAxes, ha="right", fontsize=6, bbox=box)


def _zipped(fits: pd.DataFrame, truth: float) -> tuple[Floats, Floats]:
    """Give the limits of intervals at evenly spaced centiles of their distance from the truth."""
    fits = fits[fits["lower"] <= fits["upper"]]
    estimate, lower, upper = (fits[name].to_numpy(float) for name in ("estimate", "lower", "upper"))
    # For a Wald interval this orders as |z| does, and it needs no standard error.
    with np.errstate(all="ignore"):
        reach = np.abs((truth - estimate) / (np.where(truth < estimate, lower, upper) - estimate))
    covers = (lower <= truth) & (truth <= upper)
    order = np.lexsort((np.nan_to_num(reach, nan=np.inf), ~covers))
    chosen = order[_centiles(fits["weight"].to_numpy()[order])]
    return lower[chosen], upper[chosen]


def _draw_intervals(ax: Axes, lower: Floats, upper: Floats, truth: float, colour: str) -> None:
    centile, covers = (np.arange(len(lower)) + 0.5) * 100 / len(lower), (lower <= truth) & (truth <= upper)
    # An interval that lies wholly off the axis is the worst of misses, so a stub of it stays in view.
    low, high = ax.get_xlim()
    stub = 0.03 * (high - low)
    ends = np.column_stack([lower.clip(low, high - stub), upper.clip(low + stub, high), np.nan * centile])
    for chosen, ink in ((covers, _COVERING), (~covers, colour)):
        ax.plot(ends[chosen].ravel(), centile[chosen].repeat(3), color=ink, lw=0.7, solid_capstyle="butt")


def _centiles(weight: Floats) -> np.ndarray:
    count = min(len(weight), _INTERVALS_DRAWN) if np.all(weight == 1) else _INTERVALS_DRAWN
    return weight.cumsum().searchsorted(weight.sum() * (np.arange(count) + 0.5) / max(count, 1))


def _evenly(values: Floats, weight: Floats) -> Floats:
    order = np.flatnonzero(np.isfinite(values))
    order = order[values[order].argsort()]
    return values[order[_centiles(weight[order])]]


def _bulk(samples: Sequence[Floats], truths: float | Floats) -> scales.Range:
    """Cover the truth and the bulk of each sample. Sparse fits have tails that would hide all else."""
    ends = [scales.finite(np.ravel(truths))]
    for sample in map(scales.finite, samples):
        if sample.size:
            first, third = np.quantile(sample, [0.25, 0.75])
            reach = 3 * (third - first) or np.inf
            ends.append(np.clip([sample.min(), sample.max()], first - reach, third + reach))
    every = np.concatenate(ends)
    return scales.padded(every.min(), every.max()) if every.size else scales.Range(0, 1)


def _histogram(ax: Axes, fits: pd.DataFrame, base: float, colour: str) -> None:
    values, weight = fits["estimate"].to_numpy(float), (fits["weight"] / fits["weight"].sum()).to_numpy()
    low, high = ax.get_xlim()
    inside = (low <= values) & (values <= high)
    bins = int(np.clip(2 * len(values) ** 0.5, 10, _BINS))
    heights, edges = np.histogram(values[inside], bins, (low, high), weights=weight[inside])
    tops = base + 0.7 * heights.repeat(2) / (heights.max() or 1)
    ax.fill_between(edges.repeat(2)[1:-1], base, tops, color=colour, linewidth=0.3)
    dropped = fits["dropped"].to_numpy()
    excluded = fits["excluded"].to_numpy() & ~dropped
    for side, infinite, beyond, name in ((0, -np.inf, values < low, "−∞"), (1, np.inf, values > high, "+∞")):
        shares = {
            name: weight[values == infinite].sum(),
            "beyond": weight[beyond & np.isfinite(values)].sum(),
        }
        if side == 0:
            shares["missing"] = weight[np.isnan(values) & ~dropped & ~excluded].sum()
        else:
            shares |= {"dropped": weight[dropped].sum(), "excluded": weight[excluded].sum()}
        text = "\n".join(f"{percent(share)} {what}" for what, share in shares.items() if share >= 0.0005)
        if text:
            place: dict[str, Any] = {
                "ha": ("left", "right")[side],
                "va": "top",
                "transform": ax.get_yaxis_transform(),
            }
            ax.text(side, base + 0.8, text, fontsize=6, color=GREY, in_layout=False, **place)
