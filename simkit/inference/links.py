"""The mean that a linear predictor stands for, on whole arrays."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, ndtr

from simkit.errors import SimkitError, unknown
from simkit.numerics.arrays import Floats

SCALES = frozendict(logit="log_odds", log="log_risk", identity="risk", probit="probit", cloglog="cloglog")
LINKS = tuple(SCALES)
# The ordinary model of each link that has one.
PLAIN_MODELS = frozendict(logit="logistic", probit="probit", log="poisson", identity="linear") | frozendict(
    cumulative_logit="ordinal", multinomial_logit="multinomial"
)


@np.errstate(over="ignore")
def inverse_link(link: str, eta: ArrayLike) -> Floats:
    """Give the mean at each linear predictor."""
    eta = np.asarray(eta, dtype=np.float64)
    match link:
        case "logit":
            return expit(eta)
        case "log":
            return np.exp(eta)
        case "identity":
            return eta.copy()
        case "probit":
            return ndtr(eta)
        case "cloglog":
            return -np.expm1(-np.exp(eta))
    raise SimkitError(unknown("link", link, LINKS))


@np.errstate(over="ignore")
def mean_slope(link: str, eta: ArrayLike) -> Floats:
    """Give the derivative of the mean with respect to each linear predictor."""
    eta = np.asarray(eta, dtype=np.float64)
    match link:
        case "logit":
            odds = np.exp(-np.abs(eta))
            return odds / (1 + odds) ** 2
        case "log":
            return np.exp(eta)
        case "identity":
            return np.ones_like(eta)
        case "probit":
            return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
        case "cloglog":
            # The slope underflows to 0 long before the cap, which only keeps inf - inf away.
            capped = np.minimum(eta, 700.0)
            return np.exp(capped - np.exp(capped))
    raise SimkitError(unknown("link", link, LINKS))
