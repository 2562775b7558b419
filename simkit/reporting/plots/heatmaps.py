"""A measure as colour, over a grid of factors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from simkit.errors import SimkitError
from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.reporting.numerals import numeral, rounded
from simkit.reporting.overview import Overview
from simkit.reporting.plots import scales
from simkit.reporting.plots.curves import along, checked_factor
from simkit.reporting.plots.panels import LETTER, grid, label_axes, split
from simkit.reporting.style import literal

Factors = str | Sequence[str] | None


def heatmap(view: Overview, measure: str, x: Factors = None, y: Factors = None) -> Figure:
    """Draw a panel for each method or, if one factor varies, a row. Unnamed factors go where they fit."""
    described = view.measure(measure)
    across, down = _sides(view, x, y)
    panels = split(view, described.unit == "estimate", ["method"] if down else [])
    column_of, column_labels = _cells(view, view.summary, across)
    sides = [_cells(view, view.summary if down else panel.rows, down or ["method"]) for panel in panels]
    margin = LETTER * min(30, max(len(label) for _, labels in sides for label in labels))
    columns = min(len(panels), 2 if len(panels) == 4 or len(column_labels) > 6 else 3) if down else 1
    lines = 1 + min(2, max(len(label) for _, labels in sides for label in labels) // 26)
    height = min(2.6 * lines, max(0.7, *((0.07 + 0.13 * lines) * len(labels) for _, labels in sides)))
    room = height + (0.6 if len(across) > 1 else 0.2)
    figure, axes, width = grid([panel.title for panel in panels], columns, room, margin)
    one_scale = len({panel.group for panel in panels}) == 1
    width -= 0.6 / columns if one_scale else 0.5
    slant = len(across) > 1 or not all(map(view.is_numeric, across))
    for index, (ax, panel, (row_of, row_labels)) in enumerate(zip(axes, panels, sides, strict=True)):
        values, errors = np.full((2, len(row_labels), len(column_labels)), np.nan)
        at = row_of[panel.rows.index].to_numpy(), column_of[panel.rows.index].to_numpy()
        values[at], errors[at] = panel.rows[measure], panel.rows[f"{measure}_mcse"]
        alike = pd.concat([other.rows for other in panels if other.group == panel.group])
        image = _paint(ax, values, alike[measure], scales.ideal_of(alike, measure, described))
        _write_values(ax, image, values, errors, width, height)
        _mark_partial(ax, image, *at, view.partial_share(measure).notna()[panel.rows.index].to_numpy())
        scales.label_levels(ax, np.arange(float(len(column_labels))), column_labels, width, slant)
        _label_rows(ax, row_labels if index % columns == 0 else [], height)
        if index == 0 or not one_scale:
            title = described.title if one_scale else ""
            _add_scale(figure, image, axes if one_scale else [ax], alike[measure], title)
    if not one_scale:
        figure.suptitle(literal(described.title))
    label_axes(figure, axes, " / ".join(across), " / ".join(down))
    return figure


def _sides(view: Overview, x: Factors, y: Factors) -> tuple[list[str], list[str]]:
    across, down = ([side] if isinstance(side, str) else list(side or ()) for side in (x, y))
    named = [checked_factor(view, name) for name in [*across, *down]]
    if not view.varying:
        raise SimkitError('no factor varies in these results, so there is no grid. Use kind="lollipop".')
    if not named:
        across = named = [along(view)]
    for name in view.identifying(*named):
        lengths = [math.prod(len(view.levels(other)) for other in side) for side in (across, down)]
        # Labels down the side need less room than those along the bottom.
        (across if 2 * lengths[0] <= lengths[1] or (down and not across) else down).append(name)
    return across, down


def _cells(view: Overview, rows: pd.DataFrame, factors: Sequence[str]) -> tuple[pd.Series, list[str]]:
    """Give each row's place along one side, and the places' labels."""
    if not factors:
        return pd.Series(0, rows.index), [""]
    levels = [{m: m for m in view.methods} if name == "method" else view.labels(name) for name in factors]
    ranks = [pd.Index(own).get_indexer(rows[name]) for name, own in zip(factors, levels, strict=True)]
    combinations, places = np.unique(np.column_stack(ranks), axis=0, return_inverse=True)
    names = [list(own.values()) for own in levels]
    labels = [" / ".join(name[rank] for name, rank in zip(names, row, strict=True)) for row in combinations]
    return pd.Series(places.ravel(), rows.index), labels


def _label_rows(ax: Axes, labels: Sequence[str], height: float) -> None:
    wrapped = [literal(label, 30) for label in labels]
    lines = max((label.count("\n") + 1 for label in wrapped), default=1)
    kept = range(0, len(labels), max(1, math.ceil(0.13 * lines * len(labels) / height)))
    ax.set_yticks(kept, [wrapped[i] for i in kept])


def _paint(ax: Axes, values: Floats, alike: pd.Series, ideals: Floats) -> AxesImage:
    """Diverge from the ideal, if there is one. Wild values saturate, so that the rest can be told apart."""
    every, ideal = scales.finite(alike), np.unique(scales.finite(ideals))
    every = every if every.size else np.zeros(1)
    if ideal.size == 1 and not str(alike.name).endswith("rejection_rate"):
        distances = np.abs(every - ideal[0])
        reach = (
            min(distances.max(), 3 * np.quantile(distances, 0.9, method="lower")) or distances.max() or 0.01
        )
        norm, colours = Normalize(ideal[0] - reach, ideal[0] + reach), "PuOr"
    elif every.max() > 100 * every.min() > 0 and not str(alike.name).endswith("rate"):
        norm, colours = LogNorm(every.min(), every.max()), "viridis"
    else:
        span = scales.padded(every.min(), every.max())
        norm, colours = Normalize(span.low, span.high), "viridis"
    shown = np.clip(values, norm.vmin, norm.vmax)
    image = ax.imshow(shown, colours, norm, aspect="auto", origin="upper", interpolation="none")
    # Hatching shows through where there is no value, which white would pass off as the ideal.
    if np.isnan(values).any():
        ax.patch.set(hatch="////", edgecolor="#BBBBBB", linewidth=0)
    return image


def _write_values(
    ax: Axes, image: AxesImage, values: Floats, errors: Floats, width: float, height: float
) -> None:
    """Write each value in its cell, if all fit."""
    if values.size > 64 or height < 0.15 * len(values):
        return
    texts = {
        at: str(rounded(value, float(errors[at]))[0] if errors[at] > 0 else numeral(value, 3))
        for at, value in np.ndenumerate(values)
        if value == value
    }
    if 0.055 * max(map(len, texts.values()), default=0) + 0.03 > width / values.shape[1]:
        return
    inks = _inks(image)
    for (row, column), text in texts.items():
        ax.text(
            column, row, text, ha="center", va="center", fontsize=6, color=inks[row, column], in_layout=False
        )


def _mark_partial(ax: Axes, image: AxesImage, rows: Integers, columns: Integers, partial: Flags) -> None:
    """Fill a corner of each cell that rests on only some of the replicates."""
    if partial.any():
        corner = np.array([[0.5, -0.5], [0.5, -0.15], [0.32, -0.5]])
        triangles = np.column_stack([columns, rows])[partial, None] + corner
        inks = _inks(image)[rows, columns][partial].tolist()
        ax.add_collection(PolyCollection(list(triangles), facecolors=inks, linewidths=0), autolim=False)


def _inks(image: AxesImage) -> np.ndarray:
    """Choose black or white to stand out against each cell."""
    colours: Any = image.to_rgba(np.asarray(image.get_array()))
    return np.where(colours[..., :3] @ [0.3, 0.59, 0.11] > 0.5, "black", "white")


def _add_scale(figure: Figure, image: AxesImage, axes: Sequence[Axes], alike: pd.Series, title: str) -> None:
    low, high = image.get_clim()
    ends = {(True, True): "both", (True, False): "min", (False, True): "max", (False, False): "neither"}
    beyond = ends[bool((alike < low - 1e-9 * abs(low)).any()), bool((alike > high + 1e-9 * abs(high)).any())]
    shape: dict[str, Any] = {
        "aspect": 25,
        "pad": 0.02,
        "shrink": min(1, 3.5 / figure.get_figheight()) if title else 1,
    }
    bar = figure.colorbar(image, ax=axes, extend=beyond, label=literal(title, 30), **shape)
    if str(alike.name).endswith("coverage"):
        low, high = max(low, 0), min(high, 1)
    span = scales.Range(low, high, "log" if isinstance(image.norm, LogNorm) else "linear")
    span.mark(bar.ax.yaxis, low, high, 1.0)
    bar.ax.set_ylim(low, high)
