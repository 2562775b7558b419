"""Risk ratios, risk differences and odds ratios, standardised over the sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from simkit.design.matrices import Design
from simkit.errors import SimkitError, unknown
from simkit.estimands.clusters import clustered_variance
from simkit.estimands.predictions import ROUNDING, linear_predictor, overall_status, without_aliases
from simkit.estimands.rows import Inference
from simkit.estimands.sums import average, column_totals, sample_size
from simkit.estimands.wald import delta_variance, wald_inference
from simkit.inference.estimates import Estimates, Status
from simkit.inference.links import inverse_link, mean_slope
from simkit.numerics.arrays import Floats, Integers


@dataclass(frozen=True)
class Contrast:
    """The difference between two mean risks, after a transform."""

    scale: str
    transform: Callable[[Any], Any]
    slope: Callable[[Any], Any]  # of the transform


class PartlyHeld(NamedTuple):
    """Where some covariates are the same in every replicate, their spread is no sampling variance."""

    order: Integers  # (R, N) or (1, N): the rows sorted by those covariates, with the padding last
    share: Floats  # (R,): of the held rows, the share that a random `keep` left


CONTRASTS = frozendict(
    {
        "risk_ratio": Contrast("log_risk", np.log, np.reciprocal),
        "risk_difference": Contrast("risk", np.positive, np.ones_like),
        "odds_ratio": Contrast("log_odds", logit, lambda risk: 1 / (risk * (1 - risk))),
    }
)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def standardised_contrast(
    name: str,
    link: str,
    estimates: Estimates,
    design: Design,
    reference: Design,
    exposed: Design,
    random_covariates: bool,
    level: float = 0.95,
    held: PartlyHeld | None = None,
    groupings: Sequence[Integers] = (),
) -> Inference:
    """Compare the mean risk with everyone `exposed` to that with everyone at the `reference` value.

    Those two designs hold the rows of `design` with the exposure set. With `random_covariates` the target
    is the population's contrast, so the error includes the variance of averaging over a sample of rows.
    `groupings` code the groups whose rows share a draw of some covariate.
    """
    if name not in CONTRASTS:
        raise SimkitError(unknown("contrast", name, CONTRASTS))
    contrast = CONTRASTS[name]
    estimates = without_aliases(estimates, design, reference, exposed)
    means0, risk0, gradient0 = standardised_mean(link, estimates, design, reference)
    means1, risk1, gradient1 = standardised_mean(link, estimates, design, exposed)
    risk0, risk1 = _on_boundary(link, risk0, risk1), _on_boundary(link, risk1, risk0)
    estimate = contrast.transform(risk1) - contrast.transform(risk0)

    slope0, slope1 = contrast.slope(risk0)[:, None], contrast.slope(risk1)[:, None]
    gradient = slope1 * gradient1 - slope0 * gradient0
    variance = delta_variance(gradient, estimates.covariance)
    if estimates.covariance is not None:
        # Where a constraint pins the contrast at 0, the two gradients cancel but for rounding.
        apart = delta_variance(
            np.abs(slope1 * gradient1) + np.abs(slope0 * gradient0), np.abs(estimates.covariance)
        )
        variance[np.isfinite(apart) & (variance <= 1e-20 * apart)] = 0.0
    df = None
    if random_covariates:
        influence = slope1 * (means1 - risk1[:, None]) - slope0 * (means0 - risk0[:, None])
        weights = 1.0 if design.sampling_weights is None else design.sampling_weights
        spread = average(weights * influence**2, design)
        if held is not None:
            spread = (
                held.share * _spread_within(weights * influence, held.order, design)
                + (1 - held.share) * spread
            )
        # Where the model makes the contrast the same in every row, only rounding is left.
        constant = spread <= 1e-20 * ((slope0[:, 0] * risk0) ** 2 + (slope1[:, 0] * risk1) ** 2)
        if groupings:
            between, group_df = clustered_variance(influence, groupings, design)
            between[constant] = 0.0
            variance += between
            df = np.fmin(group_df * (variance / between) ** 2, 1e9)  # Satterthwaite's
        else:
            variance += np.where(constant, 0.0, spread) / sample_size(design)
        if estimates.scores is not None:
            shared = _covariance_with_fit(influence, gradient, estimates, design)
            variance = np.maximum(variance + 2 * np.where(constant, 0.0, shared), 0.0)

    status = overall_status(estimates.status)
    fitted = status < Status.INFINITE
    status[fitted & np.isinf(estimate)] = Status.INFINITE
    status[fitted & np.isnan(estimate)] = Status.DEGENERATE
    return wald_inference(estimate, variance, status, level, df)


def standardised_mean(
    link: str, estimates: Estimates, design: Design, setting: Design
) -> tuple[Floats, Floats, Floats]:
    """Give the means (R, N) of the rows in `setting`, their average (R,) and its gradient (R, p)."""
    eta = linear_predictor(estimates, setting)
    means = inverse_link(link, eta)
    if estimates.covariance is None:  # there is no use for a gradient, which costs as much again
        return means, average(means, design), np.zeros_like(estimates.estimate)
    weighted = Design(setting.terms, setting.X, design.y, design.n_rows, design.weights)
    gradient = column_totals(mean_slope(link, eta), weighted) / sample_size(design)[:, None]
    return means, average(means, design), gradient


def _spread_within(values: Floats, order: Integers, design: Design) -> Floats:
    """Estimate the variance given the held covariates, from differences between neighbours in their order."""
    ordered = np.take_along_axis(values, order, axis=1)
    squares = np.diff(ordered, axis=1, prepend=ordered[:, :1]) ** 2 / 2
    return average(squares if design.sampling_weights is None else squares / design.sampling_weights, design)


def _covariance_with_fit(influence: Floats, gradient: Floats, estimates: Any, design: Design) -> Floats:
    """Give the covariance between averaging over the rows and fitting to them.

    It is 0 in a model that is right for the rows as sampled, but weights may depend on the outcome.
    """
    direction = np.cumsum(estimates.bread * gradient[:, None, :], axis=2)[:, :, -1]
    moves = linear_predictor(replace(estimates, estimate=direction), replace(design, offset=None))
    return average(influence * moves * estimates.scores[:, : moves.shape[1]], design)


def _on_boundary(link: str, risk: Floats, other: Floats) -> Floats:
    """Round a risk that should be 0 or 1, lest an infinite ratio pass for a large finite one."""
    if link == "identity":
        risk = np.where(np.abs(risk) < ROUNDING * np.abs(other), 0.0, risk)
    if link in ("identity", "log"):
        risk = np.where(np.abs(risk - 1) < ROUNDING, 1.0, risk)
    return risk
