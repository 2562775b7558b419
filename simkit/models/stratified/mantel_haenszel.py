"""Mantel and Haenszel's log odds ratio and test, with the error of Robins, Breslow and Greenland."""

from dataclasses import replace

import numpy as np

from simkit.design.matrices import Design
from simkit.errors import SimkitError
from simkit.inference.estimates import Estimates, Request, Settings, Status
from simkit.inference.intervals import add_wald, chi_squared_p
from simkit.models.contract import Model
from simkit.models.stratified.strata import real_rows, slope_terms, sort_strata, stratified_separation
from simkit.numerics.arrays import Floats, ordered_sum


@np.errstate(divide="ignore", invalid="ignore")
def fit_mantel_haenszel(design: Design, settings: Settings, request: Request) -> Estimates:
    """Pool the strata's 2x2 tables. Without strata this is the crude odds ratio, with Woolf's error."""
    (d, c, b, a), step = _tables(design)  # a and b are exposed; a and c have the event
    n = a + b + c + d
    n[n == 0] = 1
    concordant, discordant, p, q = a * d / n, b * c / n, (a + d) / n, (b + c) / n
    R, S = ordered_sum(concordant), ordered_sum(discordant)
    variance = (
        ordered_sum(p * concordant) / R**2
        + ordered_sum(p * discordant + q * concordant) / (R * S)
        + ordered_sum(q * discordant) / S**2
    ) / 2
    # Only weights that are no counts can give an informative stratum a size of 1 or less.
    null_variance = ordered_sum((a + b) * (c + d) * (a + c) * (b + d) / (n * n * np.where(n > 1, n - 1, n)))

    estimates = Estimates.empty(slope_terms(design.terms), len(R))
    estimates.estimate[:, 0] = np.log(R / S) / step
    estimates.se[:, 0] = np.where((R > 0) & (S > 0), np.sqrt(variance) / step, np.nan)
    estimates.p_value[:, 0] = chi_squared_p((R - S) ** 2 / null_variance)
    estimates.status[:, 0] = np.select(
        [(R > 0) & (S > 0), R + S > 0, ordered_sum((a + b) * (c + d)) > 0],
        [Status.OK, Status.INFINITE, Status.UNDETERMINED],
        Status.NOT_IDENTIFIED,
    )
    estimates.separation = stratified_separation(design)
    if request.whole_fit:
        estimates.covariance = estimates.se[:, :, None] ** 2
    add_wald(estimates, settings, request)
    return estimates


def _tables(design: Design) -> tuple[Floats, Floats]:
    """Give the cells (4, R, strata) by exposure and then outcome, and the gap between the two exposures."""
    x, real = design.X[:, -1], real_rows(design)
    low = np.min(x, axis=1, where=real, initial=np.inf, keepdims=True)
    high = np.max(x, axis=1, where=real, initial=-np.inf, keepdims=True)
    if np.any(real & (x != low) & (x != high)):
        term = design.terms[-1]
        raise SimkitError(
            f"model 'mantel_haenszel' needs an exposure with two values, but {term!r} has more. "
            f"Split it, as in I({term} > 0), or use model conditional_logistic."
        )
    # Sorting by stratum measures columns from each stratum's first row, so the cell travels as the outcome.
    rows = sort_strata(replace(design, y=np.where(real, 2.0 * (x > low) + design.y, 0.0)))
    real = real_rows(rows)
    assert rows.strata is not None
    strata = np.where(real, rows.strata, 0)
    shape = 4, len(x), strata.max(initial=0) + 1
    places = np.ravel_multi_index((rows.y.astype(np.int64), np.arange(len(x))[:, None], strata), shape)
    weights = np.where(real, 1.0 if rows.weights is None else rows.weights, 0.0)
    cells = np.bincount(places.ravel(), weights.ravel(), minlength=np.prod(shape))
    return cells.reshape(shape).astype(np.float64), (high - low)[:, 0]


def _check_terms(settings: Settings, terms: tuple[str, ...]) -> None:
    if len(slopes := slope_terms(terms)) != 1:
        raise SimkitError(
            f"model 'mantel_haenszel' takes one exposure, as in y ~ x + strata(s), but this formula has "
            f"{len(slopes)} columns. Move the others into strata(), or use model conditional_logistic."
        )


MANTEL_HAENSZEL_MODEL = Model(
    "mantel_haenszel",
    fit_mantel_haenszel,
    scale="log_odds",
    link="logit",
    tests=("score",),
    strata="optional",
    takes_offset=False,
    predicts=False,
    reported_terms=slope_terms,
    check_terms=_check_terms,
)
