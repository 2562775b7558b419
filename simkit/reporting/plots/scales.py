"""Choose the range, scale and ticks of an axis."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from simkit.measures.builtin import Measure
from simkit.numerics.arrays import Floats
from simkit.reporting.overview import Overview
from simkit.reporting.plots.panels import LETTER, Panel
from simkit.reporting.style import GREY, literal

Z = 1.959964  # bands and bars are 95% Monte Carlo intervals
REFERENCE: frozendict[str, Any] = frozendict(
    {"color": GREY, "linewidth": 0.7, "linestyle": (0, (4, 2)), "zorder": 1}
)
INFINITE: tuple[str, Mapping[str, Any]] = ("infinite", frozendict(marker="*", linestyle="", markersize=6))
RING: frozendict[str, Any] = frozendict(
    marker="o", linestyle="", mfc="none", markersize=7.5, markeredgewidth=0.5
)


@dataclass(frozen=True)
class Range:
    """The axis of a measure."""

    low: float
    high: float
    scale: Literal["linear", "log", "symlog"] = "linear"
    linear_within: float = 0.0  # of a symlog scale

    def apply(self, ax: Axes, along: str = "y", inches: float = 1.7) -> None:
        axis: Any = getattr(ax, f"{along}axis")
        options = {}
        if self.scale == "symlog":
            # However far the wildest value lies, the usual ones keep a good part of the axis.
            decades = math.log10(max(self.high, -self.low) / self.linear_within)
            options = {"linthresh": self.linear_within, "linscale": max(1, decades / 3)}
        if self.scale != "linear":
            getattr(ax, f"set_{along}scale")(self.scale, **options)
        transform = axis.get_transform()
        ends = transform.transform(np.array([self.low, self.high]))
        limits = transform.inverted().transform(ends + np.array([-0.05, 0.05]) * (ends[1] - ends[0]))
        getattr(ax, f"set_{along}lim")(*limits)
        self.mark(axis, limits[0], limits[1], inches)

    def mark(self, axis: Any, low: float, high: float, inches: float) -> None:
        """Put as many ticks between `low` and `high` as there is room for."""
        transform, ticks = axis.get_transform(), self._ticks(low, high)
        ends = transform.transform(np.array([low, high]))
        labels = even_labels(ticks) if self.scale == "linear" else [tick_label(tick) for tick in ticks]
        places = (transform.transform(ticks) - ends[0]) / (ends[1] - ends[0]) * inches
        sizes = [len(label) * LETTER + 0.06 if axis.axis_name == "x" else 0.2 for label in labels]
        kept = spaced(places, sizes, start=int(np.abs(ticks).argmin()))
        kept = kept if len(kept) > 1 else sorted({0, len(ticks) - 1})  # one tick gives no sense of scale
        axis.set_ticks(ticks[kept], [labels[i] for i in kept])
        axis.set_minor_locator(NullLocator())

    def _ticks(self, low: float, high: float) -> Floats:
        if self.scale == "linear":
            ticks = np.array(MaxNLocator(6, steps=[1, 2, 5, 10], min_n_ticks=3).tick_values(low, high))
            ticks[np.abs(ticks) < 1e-9 * (high - low)] = 0
        else:
            first = math.floor(math.log10(self.linear_within or low))
            ticks = 10.0 ** np.arange(first, math.log10(max(high, -low)) + 1)
            if len(ticks) < 5 and self.scale == "log":
                ticks = np.outer(ticks, [1, 3]).ravel()
            ticks = np.concatenate([-ticks[::-1], [0], ticks])
        return ticks[(low <= ticks) & (ticks <= high)]


def group_ranges(
    panels: Sequence[Panel], name: str, measure: Measure, bands: bool = True
) -> dict[tuple[str, ...], Range]:
    """Give one range to all the panels of an estimand and scale, so that they can be compared."""
    groups = dict.fromkeys(panel.group for panel in panels)
    rows = {group: pd.concat([panel.rows for panel in panels if panel.group == group]) for group in groups}
    return {group: _range_of(rows[group], name, measure, bands) for group in groups}


def _range_of(rows: pd.DataFrame, name: str, measure: Measure, bands: bool) -> Range:
    values, ideals = finite(rows[name]), finite(ideal_of(rows, name, measure))
    limits = finite(np.concatenate(interval_of(rows, name, measure))) if bands else values
    if measure.unit != "share" or not values.size:
        return range_holding(values, np.concatenate([limits, ideals]), logarithmic=not ideals.size)
    floor = [0.0, 0.01] if measure.ideal is None else []
    return padded(*_ends(np.concatenate([values, limits, ideals, floor])))


def range_holding(values: Floats, others: Any = (), logarithmic: bool = True) -> Range:
    """Hold finite `values` and `others`. Where a few values would flatten the rest, go logarithmic."""
    if not values.size:
        return Range(0, 1)
    every, sizes = np.concatenate([values, others]), np.abs(values[values != 0])
    if logarithmic and values.max() > 30 * values.min() > 0:
        return Range(*_ends(every[every > values.min() / 2]), "log")
    low, high = _ends(every)
    if sizes.size:
        # Where most values are rounding error about 0, they are no guide to the usual size.
        usual = np.quantile(sizes, 0.6, method="lower")
        within = 10.0 ** math.ceil(math.log10(usual))
        if sizes.max() > max(60 * usual, 10 * within) and usual > 1e-12:
            low, high = _ends(np.concatenate([values, every[np.abs(every) < 10 * within], [0]]))
            return Range(low, high, "symlog", within)
    return padded(low, high)


def padded(low: float, high: float) -> Range:
    """Give a linear range, with some width even where every value is the same."""
    if high - low > 1e-9 * abs(high):
        return Range(low, high)
    return Range(low - (abs(low) / 10 or 0.01), high + (abs(high) / 10 or 0.01))


def interval_of(rows: pd.DataFrame, name: str, measure: Measure) -> tuple[Floats, Floats]:
    value, reach = rows[name].to_numpy(float), Z * rows[f"{name}_mcse"].to_numpy(float)
    reach = np.where(np.isfinite(reach) & np.isfinite(value), reach, np.nan)
    bounds = (0, 1) if measure.unit == "share" else (-np.inf, np.inf)
    return np.clip(value - reach, *bounds), np.clip(value + reach, *bounds)


def ideal_of(rows: pd.DataFrame, name: str, measure: Measure) -> Floats:
    """Give the value that each row would have if its method were perfect, or NaN."""
    if name.endswith("rejection_rate"):
        return 1 - rows["nominal_level"].to_numpy(float)
    if measure.ideal in ("level", "truth"):
        return rows["nominal_level" if measure.ideal == "level" else "truth"].to_numpy(float)
    return np.full(len(rows), np.nan if measure.ideal is None else measure.ideal, dtype=float)


def draw_constant_ideals(ax: Axes, ideals: Floats, along: str = "y") -> bool:
    """Draw the ideal across the panel and return True, unless it changes from row to row."""
    distinct = np.unique(finite(ideals))
    if distinct.size and np.ptp(distinct) > 1e-3 * np.abs(distinct).max():
        return False
    if distinct.size:
        (ax.axhline if along == "y" else ax.axvline)(distinct[0], **REFERENCE)
    return True


def legend_extras(
    view: Overview, measure: str, partial: Mapping[str, Any] = RING
) -> list[tuple[str, Mapping[str, Any]]]:
    """Explain the marks in use. `partial` is the look of a value that rests on only some replicates."""
    extras = [INFINITE] if np.isinf(view.summary[measure]).any() else []
    if view.measure(measure).ideal == "truth" and view.has("truth"):
        extras.append(("truth", REFERENCE))
    if view.partial_share(measure).notna().any():
        extras.append((partial_label(view), partial))
    return extras


def partial_label(view: Overview) -> str:
    return f"rests on part of {view.sample_space}"


def mark_partial(ax: Axes, x: Floats, y: Floats, partial: Any, colour: Any = GREY) -> None:
    """Ring the flagged points, which rest on only some of the replicates."""
    flags = np.asarray(partial) & np.isfinite(x) & np.isfinite(y)
    if flags.any():
        ax.scatter(x[flags], y[flags], 7.5**2, facecolors="none", edgecolors=colour, linewidths=0.5, zorder=3)


def mark_infinite(ax: Axes, places: Floats, values: Floats, colour: str, along: str = "y") -> None:
    """Show infinite values as stars on the panel's edge, where a gap would hide them."""
    infinite = np.isinf(values)
    if infinite.any():
        points = (places[infinite], (values[infinite] > 0).astype(float))
        transform = ax.get_xaxis_transform() if along == "y" else ax.get_yaxis_transform()
        options: dict[str, Any] = {"transform": transform, "clip_on": False, "in_layout": False}
        ax.plot(*points[:: 1 if along == "y" else -1], color=colour, **INFINITE[1], **options)


def label_levels(ax: Axes, places: Floats, labels: Sequence[str], inches: float, slant: bool) -> None:
    """Label a factor's levels along the bottom. Those that do not fit are wrapped, slanted or thinned out."""
    transform = ax.xaxis.get_transform()
    start, stop = transform.transform(np.array(ax.get_xlim()))
    at = (transform.transform(places) - start) / (stop - start) * inches
    kept = spaced(at, [len(label) * LETTER + 0.04 for label in labels])
    if len(kept) == len(labels) or not slant:
        ax.set_xticks(places[kept], [literal(labels[i]) for i in kept])
    elif max(map(len, labels)) < 2.5 * (letters := int(inches / (len(labels) + 0.2) / LETTER)) > 20:
        ax.set_xticks(places, [literal(label, letters) for label in labels])
    else:
        slanted = [literal(label, 24) for label in labels]
        kept = spaced(at, [0.145 * (label.count("\n") + 1) for label in slanted])
        ax.set_xticks(
            places[kept], [slanted[i] for i in kept], rotation=45, ha="right", rotation_mode="anchor"
        )
    ax.xaxis.set_minor_locator(NullLocator())


def spaced(places: Any, sizes: Sequence[float], start: int = 0) -> list[int]:
    """Choose labels that do not touch, working outwards from `start`; evenly, where the places are even."""
    steps = np.diff(places)
    if len(steps) and np.allclose(steps, steps[0]):
        every = math.ceil(max(np.add(sizes[1:], sizes[:-1])) / 2 / steps[0])
        every = every if every == 1 else math.ceil(max(sizes) / steps[0])
        return list(range(start % every, len(sizes), every))
    kept = [start]
    for side in (range(start + 1, len(sizes)), range(start - 1, -1, -1)):
        last = start
        for index in side:
            if abs(places[index] - places[last]) >= (sizes[index] + sizes[last]) / 2:
                kept.append(last := index)
    return sorted(kept)


def even_labels(ticks: Floats) -> list[str]:
    """Write evenly spaced ticks in one notation, with the same decimals."""
    largest = np.abs(ticks).max()
    if not 1e-5 <= largest < 1e6:
        return [tick_label(tick, scientific=True) for tick in ticks]
    decimals = max(0, -math.floor(math.log10(1.001 * np.diff(ticks).min(initial=largest))))
    return [f"{tick + 0.0:.{decimals}f}".replace("-", "\N{MINUS SIGN}") for tick in ticks]


def tick_label(value: float, scientific: bool = False) -> str:
    text = f"{value + 0.0:.10g}"
    if value and (scientific or not 0.99e-4 <= abs(value) < 0.99e5):
        mantissa, exponent = f"{value:.9e}".split("e")
        text = f"{float(mantissa):.10g}e{int(exponent)}"
    return text.replace("-", "\N{MINUS SIGN}")


def finite(values: Any) -> Floats:
    numbers = np.asarray(values, dtype=float)
    return numbers[np.isfinite(numbers)]


def _ends(values: Floats) -> tuple[float, float]:
    return float(values.min()), float(values.max())
