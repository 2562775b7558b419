"""Say under a table or a figure which values rest on only some of the replicates."""

from collections.abc import Sequence

import pandas as pd

from simkit.measures.builtin import MEASURES
from simkit.reporting.numerals import percent
from simkit.reporting.overview import Overview
from simkit.reporting.wording import listed, methods_of

_MOST_METHODS = 8


def table_notes(view: Overview, measures: Sequence[str]) -> list[str]:
    """Explain the shares in square brackets, and give each measure's least."""
    by_extent: dict[str, list[str]] = {}
    for name in measures:
        shares = view.partial_share(name).dropna()
        if not shares.empty:
            by_extent.setdefault(_extent(shares), []).append(name)
    if not by_extent:
        return []
    clauses = [
        f"{listed(names)} {'rests' if len(names) == 1 else 'rest'} on {extent} of {view.sample_space}"
        for extent, names in by_extent.items()
    ]
    return [f"Where square brackets give a share, {'; '.join(clauses)}.", *_of_own_measures(view, measures)]


def figure_notes(view: Overview, measure: str) -> list[str]:
    """Give the share on which each method's values rest, where that is not all."""
    shares = view.partial_share(measure).dropna()
    if shares.empty:
        return []
    methods = view.summary["method"].loc[shares.index]
    parts = [f"{_extent(own)} for {method}" for method, own in shares.groupby(methods, sort=False)]
    if len(parts) > _MOST_METHODS:
        parts = [f"{_extent(shares)} for {len(parts)} methods"]
    opening = f"Share of {view.sample_space} behind the marked values"
    return [f"{opening}: {'; '.join(parts)}.", *_of_own_measures(view, [measure])]


def handling_notes(view: Overview, measure: str) -> list[str]:
    """Name the settings that changed which fits a figure shows."""
    summary, steps = view.summary, []
    for count, setting in {"n_dropped": "drop_if", "n_fallback": "fallback"}.items():
        if summary[count].any():
            steps.append(f"{setting} ({methods_of(summary[summary[count] > 0])})")
    if summary["n_excluded"].any() and view.counted_by(measure) != "replicates":
        steps.append("listwise deletion")
    return [f"Fits are shown as scored, after {listed(steps)}."] if steps else []


def _extent(shares: pd.Series) -> str:
    least, most = percent(shares.min()), percent(shares.max())
    return least if least == most else f"{least} to {most}"


def _of_own_measures(view: Overview, measures: Sequence[str]) -> list[str]:
    """Say how infinite estimates were treated, which a study's own expression does not show."""
    infinite = view.summary["n_infinite"] > 0
    names = [
        name
        for name in measures
        if name not in MEASURES
        and view.counted_by(name) == f"n_{name}"
        and (view.count_behind(name) < view.summary["replicates"] - view.summary["n_excluded"])[
            infinite
        ].any()
    ]
    if not names or view.outdated:
        return []
    return [
        f"In {listed(names)}, infinite estimates of both signs are left out, unless the expression has a "
        "usable value for both."
    ]
