"""What R's glm would report with its default control, and whether that is the true maximum."""

from dataclasses import replace

import numpy as np
from scipy.special import gammaln, xlogy

from simkit.design.matrices import Design, basis_of
from simkit.inference.estimates import Estimates, Request, Settings, Status
from simkit.inference.intervals import add_wald, chi_squared_p, wanted_terms, withdraw
from simkit.models.contract import Model
from simkit.models.generalised_linear.fisher_scoring import (
    CONVERGED,
    FAILED,
    LOG_BINOMIAL,
    LOGIT,
    POISSON,
    PROBIT,
    Fits,
    score_batch,
)
from simkit.numerics.arrays import Flags, Floats, ordered_sum
from simkit.numerics.basis import Basis

_FAMILIES = frozendict(
    {
        "logistic": LOGIT,
        "probit": PROBIT,
        "log_binomial": LOG_BINOMIAL,
        "poisson": POISSON,
        "modified_poisson": POISSON,
    }
)
_LEVERAGE_POWERS = frozendict({"model": -1, "HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2})
# R's rule stops well within both of these when it has found the maximum.
_NEAR_ERRORS, _NEAR_PREDICTOR = 0.05, 0.01


def fit_r_glm(model: Model, design: Design, settings: Settings, request: Request) -> Estimates:
    """Run R's iteration, and judge each term against the model's own fit."""
    basis, family = basis_of(design), _FAMILIES[model.name]
    fits = score_batch(design, basis, family, power=_LEVERAGE_POWERS[settings.covariance])
    covariance, units = fits.covariance, basis.units
    if settings.covariance == "HC1":
        df = basis.count - fits.kept.sum(axis=1)
        covariance *= (basis.count / np.where(df > 0, df, np.nan))[:, None, None]
    estimates = Estimates.empty(design.terms, len(units))
    estimates.estimate = fits.beta * units
    estimates.se = np.sqrt(covariance.diagonal(axis1=1, axis2=2)) * units
    if request.whole_fit:
        estimates.covariance = covariance * units[:, :, None] * units[:, None, :]
        estimates.log_likelihood = _saturated(basis, family) - fits.deviance / 2

    plain = replace(settings, interval="none", test="wald", covariance="model", algorithm="default")
    true = model.fit(design, plain, Request(terms=frozenset()))
    estimates.separation = true.separation
    estimates.status[:] = np.where(_is_near(estimates, true, basis), true.status, Status.FALSE_CONVERGENCE)
    estimates.status[fits.ending != CONVERGED] = Status.ITERATION_LIMIT
    withdraw(estimates, ~fits.kept, Status.NOT_IDENTIFIED)
    failed = (fits.ending == FAILED) & (basis.rows > 0)
    withdraw(estimates, np.broadcast_to(failed[:, None], units.shape), Status.NOT_CONVERGED)

    add_wald(estimates, settings, request)
    if settings.test != "wald":
        for term in wanted_terms(estimates, request):
            smaller = score_batch(design, basis, family, without=term, score_test=settings.test == "score")
            estimates.p_value[:, term] = _compare(fits, smaller, settings.test)
            estimates.p_value[estimates.status[:, term] >= Status.INFINITE, term] = np.nan
    return estimates


def _is_near(found: Estimates, true: Estimates, basis: Basis) -> Flags:
    """Flag the terms that are near a finite true value, in standard errors and in the linear predictor."""
    gap = np.abs(found.estimate - true.estimate)
    se = np.where(true.se > 0, true.se, 10 * found.se)  # a constraint can hold a term still
    unit = np.abs(basis.to_terms).max(axis=2) * basis.units  # what moves the linear predictor by about 1
    return (true.status < Status.INFINITE) & (gap <= _NEAR_ERRORS * se) & (gap <= _NEAR_PREDICTOR * unit)


def _compare(larger: Fits, smaller: Fits, test: str) -> Floats:
    """Give the p-value of R's drop1. It has none if the smaller model fails or has the same rank."""
    statistic = smaller.score if test == "score" else smaller.deviance - larger.deviance
    one_less = (smaller.kept.sum(axis=1) == larger.kept.sum(axis=1) - 1) & (smaller.ending != FAILED)
    return np.where(one_less, chi_squared_p(statistic), np.nan)


def _saturated(basis: Basis, family: int) -> Floats | float:
    if family != POISSON:
        return 0.0
    return ordered_sum(basis.weights * (xlogy(basis.y, basis.y) - basis.y - gammaln(basis.y + 1)))
