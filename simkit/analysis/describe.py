"""Write out one fit, or several fits of one formula side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simkit.analysis import goodness
from simkit.analysis.coefficient_tables import coefficient_table, ratio_name, ratio_table, separation_in_words
from simkit.analysis.fitted import Fitted
from simkit.analysis.sample import listed
from simkit.design.layout import level_name
from simkit.methods.step import steps_of
from simkit.reporting.formats import Table, render
from simkit.reporting.numerals import Numeral, numeral

TEST_NAMES = frozendict(
    {"hosmer_lemeshow": "Hosmer-Lemeshow", "pearson": "Pearson", "breslow_day": "Breslow-Day"}
)
STATUS_MEANINGS = frozendict(
    {
        "boundary": "a fitted risk is 1, the most that it can be, so Wald intervals and tests are rough",
        "median_unbiased": "the conditional maximum is infinite, so this is the median unbiased estimate",
        "iteration_limit": "R's glm would stop here, out of iterations",
        "false_convergence": "R's glm would claim to have converged here, away from the maximum",
        "infinite": "the likelihood rises for ever as this term grows or falls",
        "undetermined": "the likelihood has no maximum, and does not settle even this term's sign",
        "not_identified": "the term is constant or a combination of others, so the data say nothing about it",
        "degenerate": "given the other terms, the data hold no information on this one",
        "not_converged": "the search for the maximum failed",
        "too_large": "there are too many outcomes to count; round covariates with `resolution`, or use firth",
        "error": "the fit failed",
    }
)


def describe(fits: Sequence[Fitted], format: str = "table") -> str:
    """Give the coefficients and the measures of fit. CSV is one tidy table of coefficients, unrounded."""
    if format == "csv":
        tidy = _tidy(fits)
        return render(Table(list(tidy.columns), tidy.to_numpy(dtype=object).tolist()), format)
    tables = [_coefficients(fits), _measures(fits)]
    return "\n".join(render(table, format) for table in tables if table.rows)


def data_in_words(fitted: Fitted) -> str:
    """Say which rows were used, and what the event is."""
    sample, outcome = fitted.sample, fitted.outcome
    text = f"{len(sample.as_given):,} rows"
    if sample.groups:
        text += f" of {fitted.size:,.10g} trials in all"
    elif sample.weights is not None:
        text += f", weighted to count as {fitted.size:,.10g}"
    if outcome.kind == "binary":
        text += f", with {sample.batch.total(outcome.y)[0]:,.10g} events"
        if not sample.groups:
            text += f"; the event is {sample.outcome.name} = {outcome.labels[1]}"
    elif outcome.kind == "categories":
        text += f"; the levels of {sample.outcome.name}, in order, are {', '.join(outcome.labels)}"
    if sample.n_dropped:
        rows = "row was" if sample.n_dropped == 1 else "rows were"
        text += f". {sample.n_dropped:,} incomplete {rows} dropped (missing: {listed(sample.missing)})"
    if sample.short_rows:
        rows = "row of the file has" if sample.short_rows == 1 else "rows of the file have"
        text += f". {sample.short_rows:,} {rows} fewer fields than the header; the last cells count as empty"
    return f"{text}."


def warnings_in_words(fits: Sequence[Fitted]) -> list[str]:
    """Explain the steps, separation, and each status other than ok."""
    seen = {status for fitted in fits for status in coefficient_table(fitted).status}
    notes = [f"{status}: {meaning}." for status, meaning in STATUS_MEANINGS.items() if status in seen]
    steps = [step.in_words(fits[0].context) for step in steps_of(fits[0].estimator)]
    for fitted in fits:
        if (failed := fitted.details.get("failed_resamples", 0)) > 0:
            steps.append(
                f"In {failed:,.0f} of the resamples, {fitted.model.name} has a slope with no finite estimate."
            )
    return [note for note in (*steps, separation_in_words(*fits), *notes) if note]


def _tidy(fits: Sequence[Fitted]) -> pd.DataFrame:
    parts = []
    for fitted in fits:
        table = coefficient_table(fitted).assign(model=fitted.model.name, scale=fitted.model.scale)
        ratios = ratio_table(fitted).reindex(table.index).to_numpy() if ratio_name(fitted) else np.nan
        table[["ratio", "ratio_lower", "ratio_upper"]] = ratios
        parts.append(table.reset_index())
    tidy = pd.concat(parts, ignore_index=True)
    return tidy[["model", *tidy.columns.drop("model")]]


def _coefficients(fits: Sequence[Fitted]) -> Table:
    tidy, several = _tidy(fits), len(fits) > 1
    tidy = tidy.iloc[np.argsort(pd.factorize(tidy.term)[0], kind="stable")]
    interval = f"{100 * fits[0].settings.level:.10g}% interval"
    kinds = {name.replace("_", " ") for name in map(ratio_name, fits) if name}
    columns: list[tuple[str, Any]] = [("term", tidy.term)]
    if several:
        columns.append(("model", tidy.model))
    columns += [
        ("estimate", tidy.estimate),
        ("se", tidy.se),
        (interval, map(_span, tidy.lower, tidy.upper, strict=True)),
    ]
    columns += [("p", map(_p_value, tidy.p_value))]
    if kinds:
        columns += [
            (
                next(iter(kinds)) if len(kinds) == 1 else "ratio",
                map(_ratio, tidy.ratio, tidy.ratio_lower, tidy.ratio_upper, strict=True),
            )
        ]
        columns += [(interval, map(_span, tidy.ratio_lower, tidy.ratio_upper, strict=True))]
    if (tidy.status != "ok").any():
        columns.append(("status", tidy.status))
    rows = list(zip(*(cells for _, cells in columns), strict=True))
    data = " ".join(dict.fromkeys(map(data_in_words, fits)))
    notes = [*map(_method_in_words, fits), *_references(fits[0]), *warnings_in_words(fits)]
    caption = f"{fits[0].layout.formula.text}: {data}"
    return Table([name for name, _ in columns], rows, caption, notes, keys=1 + several)


def _references(fitted: Fitted) -> list[str]:
    named = [
        f"{factor.name} = {level_name(levels[0])}"
        for factor, levels in fitted.layout.levels.items()
        if any(f"{factor.name}[T." in term for term in fitted.layout.terms)
    ]
    return [f"Reference levels: {'; '.join(named)}."] if named else []


def _method_in_words(fitted: Fitted) -> str:
    settings, ratio = fitted.settings, ratio_name(fitted)
    scale, wald = fitted.model.scale, "t" if fitted.model.name == "linear" else "Wald"
    if fitted.outcome.kind in ("count", "continuous"):
        scale = scale.replace("risk", "mean")
    parts = [f"estimates on the {scale} scale" + (f", with {ratio}s" if ratio else "")]
    if fitted.is_resampled:
        return f"{settings.model}: {parts[0].replace('_', ' ')}."
    if settings.interval != "none":
        parts.append(f"{settings.interval} intervals")
    parts.append(f"{settings.test} tests")
    if settings.covariance != "model":
        parts.append(f"{settings.covariance} errors")
    return f"{settings.model}: " + "; ".join(parts).replace("_", " ").replace("wald", wald) + "."


def _measures(fits: Sequence[Fitted]) -> Table:
    columns = [_measures_of(fitted) for fitted in fits]
    names = dict.fromkeys(name for column in columns for name, cell in column.items() if cell)
    rows = [[name, *(column.get(name) for column in columns)] for name in names]
    notes = []
    likelihoods = {
        fitted.model.name: goodness.likelihood_of(fitted)
        for fitted, column in zip(fits, columns, strict=True)
        if column["AIC"]
    }
    if len(set(likelihoods.values())) > 1:
        kinds = ", ".join(f"{model} ({likelihood})" for model, likelihood in likelihoods.items())
        notes.append(f"Deviances and AICs compare only between models with the same likelihood: {kinds}.")
    return Table(["fit", *(fitted.model.name for fitted in fits)], rows, notes=notes)


def _measures_of(fitted: Fitted) -> dict[str, Numeral]:
    cells = {
        "null deviance": _fixed(goodness.null_deviance(fitted), 2),
        "deviance": _fixed(goodness.deviance(fitted), 2),
        "AIC": _fixed(goodness.aic(fitted), 2),
        "AUC, in these data": _fixed(goodness.metric(fitted, "auc", fitted.design), 3),
    }
    if (outside := goodness.metric(fitted, "out_of_range", fitted.design)) > 0:
        cells["fitted risks outside [0, 1]"] = Numeral(f"{100 * outside:.3g}%")
    for name, test in goodness.suitable_tests(fitted).iterrows():
        cells[f"{TEST_NAMES[name]} statistic (df)"] = Numeral(f"{test.statistic:.2f} ({test.df:.10g})")
        cells[f"{TEST_NAMES[name]} p"] = _p_value(test.p_value)
    return cells


def _fixed(value: float, decimals: int) -> Numeral:
    return Numeral(f"{value:.{decimals}f}") if value == 0 or 0.1 <= abs(value) < 1e12 else numeral(value, 3)


def _span(lower: float, upper: float) -> Numeral:
    if np.isnan(lower) and np.isnan(upper):
        return Numeral("")
    digits = _digits(lower, upper)
    return Numeral(f"{_padded(lower, digits) or '?'} to {_padded(upper, digits) or '?'}")


def _ratio(ratio: float, lower: float, upper: float) -> Numeral:
    return _padded(ratio, _digits(lower, upper))


@np.errstate(all="ignore")
def _digits(lower: float, upper: float) -> int:
    """Give enough digits to tell the limits apart, as for a ratio per gram."""
    wanted = 2.5 + np.log10(max(abs(lower), abs(upper)) / np.float64(upper - lower))
    return int(np.clip(np.nan_to_num(wanted, nan=3, posinf=3), 3, 8))


def _padded(value: float, digits: int) -> Numeral:
    """Keep trailing zeros, so that a limit of 1.00 does not read as exactly 1."""
    return (
        Numeral(f"{value:#.{digits}g}")
        if 0 < abs(value) < 10 ** (digits - 1) - 0.05
        else numeral(value, digits)
    )


def _p_value(p: float) -> Numeral:
    return Numeral("<0.0001") if p < 1e-4 else numeral(p, 3 if p >= 0.001 else 2)
