"""Figures of one fit against one covariate."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from simkit.analysis.fitted import Fitted
from simkit.analysis.margins import covariate, is_factor, marginal_means
from simkit.errors import SimkitError, unknown
from simkit.estimands.sums import row_weights
from simkit.reporting.style import COLOURS, GREY, figure_style, literal, new_figure

KINDS = ("outcomes", "bins", "curve", "scales")
MOST_BINS = 500


def plot(
    fitted: Fitted,
    kind: str,
    of: str | None = None,
    span: Sequence[float] | None = None,
    bin_width: float | None = None,
) -> Figure:
    """Draw a binary outcome against the covariate `of`, over `span`. The others are as in marginal means."""
    if kind not in KINDS:
        raise SimkitError(unknown("figure", kind, KINDS))
    if fitted.outcome.kind != "binary":
        raise SimkitError("these figures show risks, so they need a binary outcome.")
    x = _horizontal(fitted, of)
    span = (x.min(), x.max()) if span is None else span
    if (
        np.shape(span) != (2,)
        or not all(isinstance(end, Real) for end in span)
        or not -np.inf < span[0] < span[1] < np.inf
    ):
        raise SimkitError(f"span must be the lowest and the highest value of {x.name} to show, not {span!r}.")
    curve = (
        None
        if kind == "outcomes"
        else marginal_means(fitted, at={str(x.name): np.linspace(span[0], span[1], 201)})
    )
    with figure_style():
        figure = new_figure(3.5, 5.4) if kind == "scales" else new_figure(4.6, 3.3)
        if kind == "scales":
            panels = figure.subplots(3, sharex=True)
            for axes, scale in zip(panels, ("log_odds", "odds", "risk"), strict=True):
                _curve(axes, fitted, curve, scale)
        else:
            axes = figure.subplots()
            if kind == "bins":
                _bins(axes, fitted, x, bin_width)
            else:
                _outcomes(axes, fitted, x)
            if curve is not None:
                _curve(axes, fitted, curve, "risk")
        margin = 0.04 * (span[1] - span[0])
        axes.set(xlabel=literal(x.name, 50), xlim=(span[0] - margin, span[1] + margin))
        if curve is not None:
            figure.legend(*axes.get_legend_handles_labels(), loc="outside upper left")
            figure.align_ylabels()
    return figure


def _horizontal(fitted: Fitted, of: str | None) -> pd.Series:
    formula = fitted.layout.formula
    names = sorted({name for factor in formula.factors for name in factor.expression.names})
    numbers = [name for name in names if not is_factor(fitted, name)]
    if of is None and len(numbers) == 1:
        of = numbers[0]
    if of is not None and covariate(fitted, of).name in numbers:
        if covariate(fitted, of).hasnans:
            raise SimkitError(f"{of} is missing in some of the fitted rows, so a figure cannot run along it.")
        return covariate(fitted, of)
    choices = f"Choose one with `of`: {', '.join(numbers)}." if numbers else "This formula has none."
    raise SimkitError(f"a figure needs a numeric covariate to run along. {choices}")


def _outcomes(axes: Axes, fitted: Fitted, x: pd.Series) -> None:
    # Spread evenly by the golden ratio, so that the same data always give the same figure.
    jitter = 0.07 * ((np.arange(len(x)) * 0.6180339887) % 1 - 0.5)
    weights = row_weights(fitted.design)[0]
    axes.scatter(
        x,
        fitted.outcome.y + jitter,
        s=np.minimum(6 * weights / weights.min(), 200),
        color=GREY,
        alpha=float(np.clip(12 / np.sqrt(len(x)), 0.03, 0.8)),
        linewidths=0,
        rasterized=len(x) > 5000,
        label="Observed, jittered",
    )
    axes.set_yticks([0, 1], [literal(name, 14) for name in fitted.outcome.labels])
    axes.set_ylabel(literal(fitted.sample.outcome.name, 40))


def _bins(axes: Axes, fitted: Fitted, x: pd.Series, width: float | None) -> None:
    if width is None:
        width = float(np.diff(MaxNLocator(15, steps=[1, 2, 5, 10]).tick_values(x.min(), x.max()))[0])
    if not isinstance(width, Real) or not np.ptp(x) / MOST_BINS <= width < np.inf or width <= 0:
        raise SimkitError(f"bin_width must be a positive number that gives at most {MOST_BINS} bins.")
    _, bins = np.unique(np.floor(np.round(x / width, 9)), return_inverse=True)
    weights = row_weights(fitted.design)[0]
    n, events, centres = (np.bincount(bins, weights * values) for values in (1, fitted.outcome.y, x))
    share, centres, z = events / n, centres / n, ndtri(0.5 + fitted.settings.level / 2)
    if fitted.design.sampling_weights is not None:  # a bin is then worth its effective size
        n = n**2 / np.bincount(bins, weights * fitted.design.sampling_weights[0])
        events = share * n
    # Wilson's interval, which stays in [0, 1] and has a width even where a bin has no events.
    middle = (events + z**2 / 2) / (n + z**2)
    half = z * np.sqrt(n * share * (1 - share) + z**2 / 4) / (n + z**2)
    axes.vlines(centres, middle - half, middle + half, color=GREY, linewidth=0.6)
    axes.plot(centres, share, "o", color="black", zorder=3, label=f"Observed, in bins of {width:g}")


def _curve(axes: Axes, fitted: Fitted, curve: Any, scale: str) -> None:
    held = ", others held" if len(fitted.layout.formula.covariates) > 1 else ""
    name = f"Fitted ({fitted.model.name}{held}), with {100 * fitted.settings.level:.10g}% band"
    axes.plot(curve.index, curve[scale], color=COLOURS[0], label=name)
    lower, upper = curve[f"{scale}_lower"], curve[f"{scale}_upper"]
    axes.fill_between(curve.index, lower, upper, color=COLOURS[0], alpha=0.2, linewidth=0)
    event = f"{fitted.sample.outcome.name} = {fitted.outcome.labels[1]}"
    axes.set_ylabel(literal(f"{scale.replace('_', ' ').capitalize()} of {event}", 28))
    if scale == "odds" and np.isfinite(top := curve.odds[np.isfinite(curve.odds)].max()):
        axes.set_ylim(-0.04 * top, min(axes.get_ylim()[1], 4 * top))  # a wider band would flatten the curve
    if scale != "risk":
        return
    bottom, top = np.nanmin([-0.06, *curve.risk, *lower]), np.nanmax([1.06, *curve.risk, *upper])
    axes.yaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_formatter("{x:g}")
    if (np.abs(curve.risk - 0.5) > 0.5 + 1e-9).any():
        bottom, top = bottom - 0.03, top + 0.03
        for edge, end, label in ((0, bottom, "Impossible risks"), (1, top, None)):
            axes.axhspan(edge, end, color=COLOURS[1], alpha=0.1, linewidth=0, label=label)
    axes.set_ylim(bottom, top)
