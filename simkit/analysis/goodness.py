"""How well one model fits: its likelihood, its tests of fit, and its standing against a smaller model."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc, gammaln, xlog1py, xlogy

from simkit.analysis.fitted import Fitted
from simkit.design.matrices import Design
from simkit.errors import SimkitError, unknown
from simkit.estimands.metrics import prediction_metric
from simkit.estimands.predictions import ROUNDING, fitted_means
from simkit.estimands.sums import row_weights, total
from simkit.estimands.tests_of_fit import chi_squared
from simkit.inference.estimates import Request
from simkit.language.terms import find_term
from simkit.models.registry import fit_model

# Pearson's statistic is near chi-squared only if covariate patterns recur about this often.
ROWS_A_PATTERN = 5


def likelihood_of(fitted: Fitted) -> str:
    """Name the distribution behind the deviance. Only fits that share one can be compared by it."""
    if fitted.model.strata != "refused":
        return "conditional"
    if "categories" in fitted.model.outcomes:
        return "multinomial"
    if "continuous" in fitted.model.outcomes:
        return "normal"
    return "Poisson" if "count" in fitted.model.outcomes else "binomial"


def is_penalised(fitted: Fitted) -> bool:
    """Tell whether a model of risks gives something other than the likelihood's maximum."""
    return likelihood_of(fitted) == "binomial" and fitted.model.large_sample is not None


def log_likelihood(fitted: Fitted) -> float:
    """Give the log-likelihood at the estimates, without any penalty; under separation, its supremum."""
    return _of_single_rows(fitted) + _grouping(fitted)[0]


def _grouping(fitted: Fitted) -> tuple[float, float]:
    """Under cbind(), give the logarithm of the binomial coefficients, and the saturated log-likelihood."""
    groups, formula = fitted.sample.groups, fitted.layout.formula
    if groups is None or likelihood_of(fitted) != "binomial":
        return 0.0, 0.0
    events, others = (np.rint(part.evaluate(groups.batch.columns)) for part in formula.left_side)
    trials = events + others
    ways = gammaln(trials + 1) - gammaln(events + 1) - gammaln(others + 1)
    saturated = xlogy(events, events) + xlogy(others, others) - xlogy(trials, trials)
    return float(groups.batch.total(ways)[0]), float(groups.batch.total(saturated)[0])


def _of_single_rows(fitted: Fitted) -> float:
    if fitted.is_weighted:
        return np.nan
    if is_penalised(fitted):
        design = fitted.design
        risks, _ = fitted_means(fitted.model.link, fitted.estimates, design, design)
        return float(total(xlogy(design.y, risks) + xlog1py(1 - design.y, -risks), design)[0])
    value = fitted.estimates.log_likelihood
    return np.nan if value is None else float(value[0])


def deviance(fitted: Fitted) -> float:
    """Give the deviance as R does: for the linear model, the residual sum of squares."""
    design, value = fitted.design, _of_single_rows(fitted) - _grouping(fitted)[1]
    match likelihood_of(fitted):
        case "normal":
            return float(fitted.size * np.exp(-2 * value / fitted.size - 1) / (2 * np.pi))
        case "Poisson":
            value -= total(xlogy(design.y, design.y) - design.y - gammaln(design.y + 1), design)[0]
    return float(np.maximum(-2 * value, 0.0)) + 0.0


def null_deviance(fitted: Fitted) -> float:
    """Give the deviance of the same model with only its intercept and offset."""
    design = fitted.design
    if fitted.is_weighted or not design.has_intercept or likelihood_of(fitted) == "conditional":
        return np.nan
    if likelihood_of(fitted) == "multinomial" and design.offset is None:
        counts = np.bincount(design.y[0].astype(np.int64), row_weights(design)[0])
        return float(-2 * xlogy(counts, counts / counts.sum()).sum())
    null = replace(design, terms=design.terms[:1], X=design.X[:, :1].copy())
    estimates = fit_model(null, fitted.settings, Request(terms=frozenset(), whole_fit=True))
    return deviance(replace(fitted, design=null, estimates=estimates))


def aic(fitted: Fitted) -> float:
    return -2 * log_likelihood(fitted) + 2 * (fitted.rank + (likelihood_of(fitted) == "normal"))


def metric(fitted: Fitted, name: str, design: Design) -> float:
    """Score the fitted risks of some rows; NaN where the fit gives none."""
    if fitted.outcome.kind != "binary" or not fitted.model.predicts:
        return np.nan
    means, status = fitted_means(fitted.model.link, fitted.estimates, design, fitted.design)
    return float(prediction_metric(name, means, status, design).estimate[0])


def run_test(fitted: Fitted, name: str, terms: tuple[str, ...] = (), groups: int = 10) -> pd.Series:
    """Run a test of fit or a joint test. A factor's name stands for all its coefficients."""
    if fitted.is_weighted and name in ("hosmer_lemeshow", "pearson"):
        raise SimkitError(f"under sampling weights, the {name} statistic is not chi-squared.")
    if name in ("hosmer_lemeshow", "pearson") and not fitted.model.predicts:
        fitted.coefficients_for()  # raises, with the reason
    columns = tuple(column for term in terms for column in _coefficients(fitted, term))
    link, kind = fitted.model.link, fitted.outcome.kind
    found = chi_squared(name, link, fitted.estimates, fitted.design, columns, groups, kind)
    return pd.Series({key: getattr(found, key)[0] for key in ("statistic", "df", "p_value")}, name=name)


def suitable_tests(fitted: Fitted) -> pd.DataFrame:
    """Run the tests of fit whose chi-squared distribution can be expected to hold here."""
    design, binary = fitted.design, fitted.outcome.kind == "binary"
    names = []
    if fitted.model.predicts and binary and not fitted.is_weighted:
        names += ["hosmer_lemeshow", "pearson"]
    elif likelihood_of(fitted) == "Poisson" and not fitted.is_weighted:
        names += ["pearson"]
    strata = 0 if design.strata is None else len(np.unique(design.strata))
    if 0 < ROWS_A_PATTERN * strata <= fitted.size and len(design.terms) - design.has_intercept == 1:
        names += ["breslow_day"]
    table = pd.DataFrame([run_test(fitted, name) for name in names], columns=["statistic", "df", "p_value"])
    if binary and "pearson" in names and ROWS_A_PATTERN * (table.df["pearson"] + fitted.rank) > fitted.size:
        table = table.drop("pearson")
    return table.dropna().rename_axis("test")


def likelihood_ratio(first: Fitted, second: Fitted) -> pd.Series:
    """Test the smaller of two nested fits against the larger."""
    small, large = sorted((first, second), key=lambda fitted: fitted.rank)
    for fitted in (small, large):
        _check_likelihood(fitted)
    _check_nested(small, large)
    statistic = max(2 * (_of_single_rows(large) - _of_single_rows(small)), 0.0)
    df = large.rank - small.rank
    return pd.Series(
        {"statistic": statistic, "df": df, "p_value": chdtrc(df, statistic)}, name="likelihood_ratio"
    )


def _coefficients(fitted: Fitted, term: str) -> list[str]:
    reported, groups = fitted.estimates.terms, tuple(fitted.layout.term_columns)
    if term in reported:
        return [term]
    if (place := find_term(term, groups)) is not None:
        columns = [fitted.layout.terms[column] for column in fitted.layout.term_columns[groups[place]]]
    elif (place := find_term(term, fitted.layout.terms)) is not None:
        columns = [fitted.layout.terms[place]]
    else:
        raise SimkitError(unknown("term", term, dict.fromkeys((*groups, *reported))))
    if fitted.model.link == "multinomial_logit":
        return [name for name in reported if name.partition(":")[2] in columns]
    return columns


def _check_likelihood(fitted: Fitted) -> None:
    name, instead = fitted.model.name, "Use fit.test('joint', terms=[...]) on the larger fit."
    misfit = likelihood_of(fitted) in ("Poisson", "normal") and fitted.outcome.kind == "binary"
    if is_penalised(fitted) or misfit or fitted.settings.covariance != "model" or fitted.is_resampled:
        raise SimkitError(
            f"this {name} fit does not maximise the outcome's own likelihood with its own variance, "
            f"so a likelihood ratio would not be chi-squared. {instead}"
        )
    if not np.isfinite(log_likelihood(fitted)):
        raise SimkitError(f"this {name} fit has no likelihood to compare.")


def _check_nested(small: Fitted, large: Fitted) -> None:
    if small.model.name != large.model.name:
        raise SimkitError(
            f"a {small.model.name} fit is not nested in a {large.model.name} fit. Compare AICs."
        )
    a, b = small.design, large.design
    pairs = ((a.y, b.y), (row_weights(a), row_weights(b)), (a.strata, b.strata))
    if not all(np.array_equal(*pair) for pair in pairs):
        raise SimkitError(
            f"the fits must have the same rows, outcome, weights and strata, but do not ({a.n_rows[0]:,} and "
            f"{b.n_rows[0]:,} rows). If values are missing, fit both to the rows that the larger can use."
        )
    shift = (0.0 if a.offset is None else a.offset) - (0.0 if b.offset is None else b.offset)
    needed = np.vstack([a.X[0], np.broadcast_to(shift, a.y.shape)]).T
    basis = b.X[0].T / np.maximum(np.abs(b.X[0]).max(axis=1), np.finfo(float).tiny)
    residual = needed - basis @ np.linalg.lstsq(basis, needed)[0]
    if (np.abs(residual).max(axis=0) > 100 * ROUNDING * np.abs(needed).max(axis=0)).any():
        raise SimkitError(
            "neither formula is a special case of the other, so they are not nested. Compare AICs."
        )
    if small.rank == large.rank:
        raise SimkitError("the two formulas describe the same model, so there is nothing to test.")
