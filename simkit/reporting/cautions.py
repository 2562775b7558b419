"""Point out what would mislead a reader of the results."""

from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from simkit.errors import counted
from simkit.reporting.numerals import numeral, percent
from simkit.reporting.overview import Overview
from simkit.reporting.wording import cell_of, listed, methods_of, place_of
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


def cautions(view: Overview, but: Collection[object] = ()) -> list[Caution]:
    checks = [
        *(few_replicates, different_replicates, different_scales, different_truths, left_out, other_limits),
        *(missing_truths, heavy_tails, too_large, errors, dropped, fell_back, listwise, redrawn, outdated),
    ]
    return [caution for check in checks if check not in but and (caution := check(view))]


def rests_on_few(view: Overview, measure: str) -> pd.Series:
    """Flag the rows whose value rests on few of the replicates. Enumerated outcomes are no sample."""
    few = (view.count_behind(measure) < FEW) & view.summary[measure].notna()
    return few & (not view.enumerated)


def few_replicates(view: Overview) -> Caution | None:
    summary = view.summary
    if not view.enumerated and (most := int(summary["replicates"].max())) < FEW:
        count = counted(most, "replicate")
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
        f"Some measures of {methods_of(summary.loc[fewest.index])} rest on fewer than {FEW} replicates; "
        f"tables mark them {FEW_MARK}. The fewest is {fewest.min():.0f}, for {cell_of(worst)}.",
    )


def different_replicates(view: Overview) -> Caution | None:
    summary = view.summary
    given = view.share("n_estimates")
    with_interval = view.share("n_intervals").where(summary["n_intervals"] > 0)
    # What listwise deletion leaves out, it leaves out for every method.
    lost = 1 - view.share("n_excluded") - given.mask(with_interval < given, with_interval)
    lost = lost[lost > 1e-12]
    if lost.empty:
        return None
    # A method that never gives an estimate has no measures that could mislead.
    partly = lost[summary["n_estimates"] > 0]
    worst = lost.idxmax() if partly.empty else partly.idxmax()
    several = len(view.methods) > 1
    return Caution(
        "Methods are summarised over different replicates" if several else "Failed fits are left out",
        f"Some replicates have no finite estimate or no interval from {methods_of(summary.loc[lost.index])}: "
        f"{percent(lost[worst])} of {view.sample_space} for {cell_of(summary.loc[worst])}. Bias and standard "
        "errors leave out the first and coverage the second, and they are seldom a random few. "
        "overall_coverage counts a missing interval as a miss"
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
    scales = "; ".join(f"{scale}: {methods_of(rows)}" for scale, rows in mixed.groupby("scale", sort=False))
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
        f"The truths of {methods_of(apart)} differ, so one can have little bias and yet not estimate what "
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
            place += f" (for {listed(rows['estimand'].unique())})"
        sentences.append(f"Left out by {methods_of(rows)}{place}: {lacking}. {consequence}".strip())
    return Caution("Terms are left out", " ".join(sentences)) if sentences else None


def other_limits(view: Overview) -> Caution | None:
    rows, limits = view.summary[view.limit_differs], view.column("limit")
    if rows.empty:
        return None
    worst = (limits - rows["truth"]).abs().idxmax()
    return Caution(
        "Limits differ from the truth",
        f"As the sample grows, the estimates of {methods_of(rows)} tend to a limit that is not the truth: "
        f"{numeral(limits[worst])} against {numeral(rows['truth'][worst])} for {cell_of(rows.loc[worst])}.",
    )


def missing_truths(view: Overview) -> Caution | None:
    effects = [estimand for estimand in view.estimands if view.kind(estimand) == "effect"]
    missing = view.summary[view.summary["truth"].isna() & view.summary["estimand"].isin(effects)]
    if missing.empty:
        return None
    reasons = list(dict.fromkeys(view.stored.truth_notes))
    more = [f"({len(reasons) - 4} more reasons are in manifest.json.)"] if len(reasons) > 4 else []
    which = f" ({listed(missing['estimand'].unique())})" if view.several_estimands else ""
    opening = f"Bias and coverage are empty where there is no truth, for {methods_of(missing)}{which}."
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
        f"A handful of replicates make up most of the variance of {methods_of(wild)} (worst: "
        f"{cell_of(summary.loc[unsure.idxmax()])}). Means, variances and their errors are unsure there; "
        "medians are not affected.",
    )


def too_large(view: Overview) -> Caution | None:

    text = f"failed with the status {TOO_LARGE_ADVICE}"
    return _counted(view, "n_too_large", "Too large for exact regression", text)


def errors(view: Overview) -> Caution | None:
    advice = "ended in an error, and count as failures. `simkit replay` shows one replicate's data and fits."
    return _counted(view, "n_error", "Errors", advice)


def dropped(view: Overview) -> Caution | None:
    """Speak of the methods that had no dropped fit replaced. `fell_back` speaks of the others."""
    replaced = view.summary.loc[view.summary["n_fallback"] > 0, "method"]
    unreplaced = view.among(~view.summary["method"].isin(replaced))
    sentences = [
        f"{_amount(part, 'n_dropped')} met `drop_if`, and count as failures."
        for part in _each_method(unreplaced, "n_dropped")
    ]
    return Caution("Dropped fits", " ".join(sentences)) if sentences else None


def fell_back(view: Overview) -> Caution | None:
    sentences = []
    for part in _each_method(view, "n_fallback"):
        cause = "failed or met `drop_if`" if part.summary["n_dropped"].any() else "failed"
        rest = (
            " Any that it could not replace count as failures." if part.summary["failure_rate"].any() else ""
        )
        sentences.append(
            f"{_amount(part, 'n_fallback')} {cause}, and are scored with the result and status of the "
            f"`fallback` method.{rest}"
        )
    return Caution("Fallback", " ".join(sentences)) if sentences else None


def listwise(view: Overview) -> Caution | None:
    if not view.summary["n_excluded"].any():
        return None
    shares = view.share("n_excluded")
    worst = view.summary.loc[shares.fillna(0).idxmax()]
    amount = f"{worst['n_excluded']:,} of {worst['replicates']:,}"
    if view.enumerated and shares.notna().all():
        amount = f"{percent(shares.max())} of the probability"
    return Caution(
        "Listwise deletion",
        f"A replicate in which any method failed is left out for all: up to {amount}{place_of(worst)}. "
        "The measures describe the easier data sets only.",
    )


def redrawn(view: Overview) -> Caution | None:
    worst = view.summary.loc[view.summary["n_redraws"].idxmax()]
    if not worst["n_redraws"]:
        return None
    share = worst["n_redraws"] / (worst["n_redraws"] + worst["replicates"])
    return Caution(
        "Data sets were redrawn",
        f"`require` turned down up to {100 * share:.3g}% of the data sets drawn{place_of(worst)}. Every "
        "measure is conditional on that requirement.",
    )


def outdated(view: Overview) -> Caution | None:
    return Caution("Summarised by an earlier simkit", " ".join(view.outdated)) if view.outdated else None


def _counted(view: Overview, count: str, title: str, text: str) -> Caution | None:
    affected = view.summary[count] > 0
    return Caution(title, f"{_amount(view.among(affected), count)} {text}") if affected.any() else None


def _amount(view: Overview, count: str) -> str:
    """Say how many fits a count stands for, or how probable they are, as the subject of a sentence."""
    summary, shares = view.summary, view.share(count)
    if view.enumerated and shares.notna().all():
        extent = percent(shares.max()) if shares.nunique() == 1 else f"up to {percent(shares.max())}"
        return f"Fits of {methods_of(summary)} with {extent} of the probability"
    # A fit has a row for each estimand, and must be counted once. Its estimands may not all fare alike.
    counts = summary.groupby(["scenario", "method"])[count]
    bound = "At least " if (counts.size() > 1).any() else ""
    return f"{bound}{counts.max().sum():,} of the fits of {methods_of(summary)}"


def _each_method(view: Overview, count: str) -> list[Overview]:
    """Give all the rows of each method for which a count is ever above 0."""
    methods = view.summary["method"]
    return [view.among(methods == method) for method in methods[view.summary[count] > 0].unique()]
