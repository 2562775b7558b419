"""How well fitted risks predict the outcomes of a sample."""

from collections.abc import Callable

import numpy as np
from scipy.special import logit

from simkit.design.matrices import Design
from simkit.errors import SimkitError, unknown
from simkit.estimands.predictions import ROUNDING
from simkit.estimands.rows import Inference
from simkit.estimands.sums import SAME_RISK, average, tally, total
from simkit.inference.estimates import Request, Settings, Status
from simkit.models.generalised_linear.glm import fit_logistic
from simkit.numerics.arrays import Codes, Floats, Integers
from simkit.numerics.compilation import kernel

INWARDS = 1e-10  # how far from 0 and 1 a risk is kept before its logit is taken


@np.errstate(invalid="ignore", over="ignore")
def prediction_metric(name: str, means: Floats, status: Codes, design: Design) -> Inference:
    """Score fitted risks (R, N) against the design's outcomes. `status` (R,) is that of the fit behind them.

    There is no standard error: one from this sample alone would leave out the variance of the fit.
    """
    if name not in METRICS:
        raise SimkitError(unknown("metric", name, METRICS))
    fitted = status < Status.INFINITE
    missing = np.isnan(means)
    n_rows = np.where(fitted & (total(missing, design) == 0), design.n_rows, 0)
    scored = Design(design.terms, design.X, design.y, n_rows, design.weights)
    estimate = METRICS[name](np.where(missing, 0.0, means), scored)
    status = status.astype(np.int8)
    status[fitted & np.isinf(estimate)] = Status.INFINITE
    status[fitted & np.isnan(estimate)] = Status.DEGENERATE
    se, lower, upper, p_value = np.full((4, len(status)), np.nan)
    return Inference(estimate, se, lower, upper, p_value, status)


def _auc(means: Floats, design: Design) -> Floats:
    size, events, _, blocks = tally(means, means, design)
    return _concordance(size, events, blocks)


def _brier(means: Floats, design: Design) -> Floats:
    return average((design.y - means) ** 2, design)


def _out_of_range(means: Floats, design: Design) -> Floats:
    return average(np.abs(means - 0.5) > 0.5 + ROUNDING, design)


def _calibration_slope(means: Floats, design: Design) -> Floats:
    log_odds = _log_odds(means)
    # Risks that differ by rounding error alone would give a slope of 1e15, where there is none.
    log_odds[average((log_odds - average(log_odds, design)[:, None]) ** 2, design) < SAME_RISK**2] = 0.0
    X = np.stack([np.ones_like(means), log_odds], axis=1)
    return _last_coefficient(Design(("Intercept", "slope"), X, design.y, design.n_rows, design.weights))


def _calibration_intercept(means: Floats, design: Design) -> Floats:
    X = np.ones_like(means)[:, None, :].copy()
    offset = _log_odds(means)
    return _last_coefficient(Design(("Intercept",), X, design.y, design.n_rows, design.weights, offset))


def _log_odds(means: Floats) -> Floats:
    return logit(np.clip(means, INWARDS, 1 - INWARDS))


def _last_coefficient(design: Design) -> Floats:
    estimates = fit_logistic(design, Settings("logistic", "none", "wald"), Request(terms=frozenset()))
    return np.where(estimates.status[:, -1] <= Status.INFINITE, estimates.estimate[:, -1], np.nan)


@kernel
def _concordance(size: Floats, events: Floats, blocks: Integers) -> Floats:
    """Give the share of pairs in which the event has the higher risk, counting a tie as a half."""
    auc = np.empty(len(blocks))
    for r in range(len(blocks)):
        concordant, cases, controls_below = 0.0, 0.0, 0.0
        for k in range(blocks[r]):
            controls = size[r, k] - events[r, k]
            concordant += events[r, k] * (controls_below + controls / 2)
            cases += events[r, k]
            controls_below += controls
        auc[r] = concordant / (cases * controls_below)
    return auc


METRICS: frozendict[str, Callable[[Floats, Design], Floats]] = frozendict(
    {
        "auc": _auc,
        "brier": _brier,
        "calibration_slope": _calibration_slope,
        "calibration_intercept": _calibration_intercept,
        "out_of_range": _out_of_range,
    }
)
