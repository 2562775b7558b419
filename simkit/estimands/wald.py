"""Delta-method errors and the intervals and tests that follow from them."""

import numpy as np

from simkit.estimands.rows import Inference
from simkit.inference.estimates import Estimates, Request, Settings
from simkit.inference.intervals import add_wald
from simkit.numerics.arrays import Codes, Floats


def wald_inference(
    estimate: Floats, variance: Floats, status: Codes, level: float, df: float | Floats | None = None
) -> Inference:
    """Add an interval and a test of zero, normal or t, except where the variance is 0 or missing."""
    se = np.where(np.isfinite(estimate) & np.isfinite(variance), np.sqrt(variance), np.nan)
    found = Estimates.empty(("estimand",), len(estimate))
    found.estimate[:, 0], found.se[:, 0] = estimate, np.where(se > 0, se, np.nan)
    add_wald(
        found, Settings("", "wald", "wald", level), Request(), None if df is None else np.full_like(se, df)
    )
    return Inference(estimate, se, found.lower[:, 0], found.upper[:, 0], found.p_value[:, 0], status)


@np.errstate(invalid="ignore", over="ignore")
def delta_variance(gradient: Floats, covariance: Floats | None) -> Floats:
    """Give g'Vg for gradients (R, p) and covariances (R, p, p) or (1, p, p)."""
    if covariance is None:
        return np.full(len(gradient), np.nan)
    variance, size = np.zeros((2, len(gradient)))
    for j in range(gradient.shape[1]):
        products = np.ascontiguousarray(gradient[:, j, None] * covariance[:, j] * gradient)
        variance += products.sum(axis=1)
        size += np.abs(products).sum(axis=1)
    # Along a constraint the variance is 0, and rounding must not turn that into a tiny p-value.
    return np.where(np.isfinite(size) & (variance <= 1e-14 * size), 0.0, variance)
