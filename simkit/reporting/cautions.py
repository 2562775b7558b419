"""Point out what would mislead a reader of the results."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from simkit.reporting.numerals import numeral
from simkit.reporting.overview import Overview
lazy from simkit.models.exact.model import TOO_LARGE_ADVICE

FEW = 100  # below this, a rate's Monte Carlo error can pass 0.05, and the errors are themselves unsure
FEW_MARK = "†"
FEW_NOTE = f"{FEW_MARK} Rests on fewer than {FEW} replicates."
_IN_THE_BIAS = "The bias includes the effect of that."
_OF_LEAVING_OUT = frozendict(
    {
        "population_averaged": "Scoring is against the population-averaged coefficient.",
        "limit": "Scoring is against the method's own limit, so the bias does not show that.",
        "none": "",
    }
)


class Caution(NamedTuple):
    title: str
    text: str


def cautions(view: Overview) -> list[Caution]:
    checks = [
        *(few_replicates, different_replicates, different_scales, different_truths, left_out, other_limits),
        *(missing_truths, heavy_tails, too_large, errors, dropped, fell_back, listwise, redrawn),
    ]
    return [caution for check in checks if (caution := check(view))]


def rests_on_few(view: Overview, measure: str) -> pd.Series:
    """Flag the rows whose value rests on few of the replicates. Enumerated outcomes are no sample."""
    few = (view.count_behind(measure) < FEW) & view.summary[measure].notna()
    return few & (not view.enumerated)


def few_replicates(view: Overview) -> Caution | None:
    summary = view.summary
    if not view.enumerated and (most := int(summary["replicates"].max())) < FEW:
        count = f"{most} replicate{'s' * (most != 1)}"
        text = f"The study has only {count}, so every measure is rough, and so is its error."
        return Caution("Few replicates", text)
    names = ["mean", "model_se", "coverage", "conditional_rejection_rate", *view.own_measures]
    counts = pd.concat([view.count_behind(name).where(rests_on_few(view, name)) for name in names], axis=1)
    fewest = counts.min(axis=1).dropna()
    if fewest.empty:
        return None
    worst = summary.loc[fewest.idxmin()]
    return Caution(
        "Few replicates",
        f"Some measures of {_methods(summary.loc[fewest.index])} rest on fewer than {FEW} replicates; tables "
        f"mark them {FEW_MARK}. The fewest is {fewest.min():.0f}, for {_cell(worst)}.",
    )


def different_replicates(view: Overview) -> Caution | None:
    summary = view.summary
    if view.document.get("failures") == "listwise":
        lost = pd.Series(0.0, summary.index)
    else:
        lost = summary["failure_rate"]
    if not view.enumerated:
        given = summary["n_intervals"].where(summary["n_intervals"] > 0)
        lost = lost.where(lost > 0, 1 - given / (summary["replicates"] - summary["n_excluded"]))
    lost = lost[lost > 0]
    if lost.empty:
        return None
    # A method that never gives an estimate has no measures that could mislead.
    worst = lost[lost < 1].idxmax() if (lost < 1).any() else lost.idxmax()
    several = len(view.methods) > 1
    return Caution(
        "Methods are summarised over different replicates" if several else "Failed fits are left out",
        f"Some replicates have no finite estimate or no interval from {_methods(summary.loc[lost.index])}: "
        f"{100 * lost[worst]:.3g}% for {_cell(summary.loc[worst])}. Bias, standard errors and coverage leave "
        "those out, and they are seldom a random few. overall_coverage counts a missing interval as a miss"
        + (
            "; `failures: listwise` compares the methods where all have a finite estimate."
            if several
            else "."
        ),
    )


def different_scales(view: Overview) -> Caution | None:
    pairs = view.summary.drop_duplicates(["estimand", "method", "scale"])
    mixed = pairs[pairs.groupby("estimand")["scale"].transform("nunique") > 1]
    if mixed.empty:
        return None
    scales = "; ".join(f"{scale}: {_methods(rows)}" for scale, rows in mixed.groupby("scale", sort=False))
    return Caution(
        "Truths are on different scales",
        f"Each method is scored against the truth on its own scale ({scales}). Bias, standard errors and "
        "interval widths cannot be compared across scales.",
    )


def different_truths(view: Overview) -> Caution | None:
    alike = view.summary.groupby(["scenario", "estimand", "scale"])
    low, high = alike["truth"].transform("min"), alike["truth"].transform("max")
    apart = view.summary[high - low > 0.01 * high.abs() + 8 * alike["truth_se"].transform("max") + 1e-9]
    apart = apart[apart["truth"].notna()]
    if apart.empty:
        return None
    return Caution(
        "Truths differ on one scale",
        f"The truths of {_methods(apart)} differ, so one can have little bias and yet not estimate what "
        "another does.",
    )


def left_out(view: Overview) -> Caution | None:
    summary, terms = view.summary, view.column("left_out").astype(object).fillna("")
    consequences = summary["truth_source"].astype(object).map(_OF_LEAVING_OUT).fillna(_IN_THE_BIAS)
    sentences = []
    for (lacking, consequence), rows in summary.groupby([terms, consequences], sort=False):
        if not lacking:
            continue
        same = summary[summary["method"].isin(rows["method"]) & summary["estimand"].isin(rows["estimand"])]
        place = " in some scenarios" if len(rows) < len(same) else ""
        if view.several_estimands:
            place += f" (for {_listed(rows['estimand'].unique())})"
        sentences.append(f"Left out by {_methods(rows)}{place}: {lacking}. {consequence}".strip())
    return Caution("Terms are left out", " ".join(sentences)) if sentences else None


def other_limits(view: Overview) -> Caution | None:
    rows, limits = view.summary[view.limit_differs], view.column("limit")
    if rows.empty:
        return None
    worst = (limits - rows["truth"]).abs().idxmax()
    return Caution(
        "Limits differ from the truth",
        f"As the sample grows, the estimates of {_methods(rows)} tend to a limit that is not the truth: "
        f"{numeral(limits[worst])} against {numeral(rows['truth'][worst])} for {_cell(rows.loc[worst])}.",
    )


def missing_truths(view: Overview) -> Caution | None:
    effects = [estimand for estimand in view.estimands if view.kind(estimand) == "effect"]
    missing = view.summary[view.summary["truth"].isna() & view.summary["estimand"].isin(effects)]
    if missing.empty:
        return None
    reasons = list(dict.fromkeys(view.stored.truth_notes))
    more = [f"({len(reasons) - 4} more reasons are in manifest.json.)"] if len(reasons) > 4 else []
    opening = f"Bias and coverage are empty where there is no truth, for {_methods(missing)}."
    return Caution("No truth", " ".join([opening, *(f"{text.rstrip('.')}." for text in reasons[:4]), *more]))


def heavy_tails(view: Overview) -> Caution | None:
    summary = view.summary
    # With a single wild estimate, the empirical SE's error is half its value at any number of replicates.
    unsure = (summary["empirical_se_mcse"] / summary["empirical_se"]).where(summary["n_estimates"] >= FEW)
    wild = summary[unsure > 0.25]
    if wild.empty:
        return None
    return Caution(
        "A few wild estimates",
        f"A handful of replicates make up most of the variance of {_methods(wild)} (worst: "
        f"{_cell(summary.loc[unsure.idxmax()])}). Means, variances and their errors are unsure there; "
        "medians are not affected.",
    )


def too_large(view: Overview) -> Caution | None:
    if not view.summary["n_too_large"].any():
        return None

    text = f"failed with the status {TOO_LARGE_ADVICE}"
    return _counted(view, "n_too_large", "Too large for exact regression", text)


def errors(view: Overview) -> Caution | None:
    advice = "ended in an error, and count as failures. `simkit replay` shows one replicate's data and fits."
    return _counted(view, "n_error", "Errors", advice)


def dropped(view: Overview) -> Caution | None:
    return _counted(view, "n_dropped", "Dropped fits", "met `drop_if`, and are treated as failures.")


def fell_back(view: Overview) -> Caution | None:
    text = "failed, and took the result and status of the `fallback` method. They do not count as failures."
    return _counted(view, "n_fallback", "Fallback", text)


def listwise(view: Overview) -> Caution | None:
    worst = view.summary.loc[(view.summary["n_excluded"] / view.summary["replicates"]).idxmax()]
    if not worst["n_excluded"]:
        return None
    return Caution(
        "Listwise deletion",
        f"A replicate in which any method failed is left out for all: up to {worst['n_excluded']:,} of "
        f"{worst['replicates']:,}{_place(worst)}. The measures describe the easier data sets only.",
    )


def redrawn(view: Overview) -> Caution | None:
    worst = view.summary.loc[view.summary["n_redraws"].idxmax()]
    if not worst["n_redraws"]:
        return None
    share = worst["n_redraws"] / (worst["n_redraws"] + worst["replicates"])
    return Caution(
        "Data sets were redrawn",
        f"`require` turned down up to {100 * share:.3g}% of the data sets drawn{_place(worst)}. Every "
        "measure is conditional on that requirement.",
    )


def _counted(view: Overview, column: str, title: str, text: str) -> Caution | None:
    rows = view.summary[view.summary[column] > 0]
    if rows.empty:
        return None
    # A fit has a row for each estimand, and must be counted once.
    fits = rows.groupby(["scenario", "method"])[column].max().sum()
    return Caution(title, f"{fits:,} of the fits of {_methods(rows)} {text}")


def _methods(rows: pd.DataFrame) -> str:
    return _listed(rows["method"].unique())


def _listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def _cell(row: pd.Series) -> str:
    return f"{row['method']}{_place(row)}"


def _place(row: pd.Series) -> str:
    return f" at {row['scenario']}" if "=" in row["scenario"] else ""
