"""Maximum likelihood for generalised linear models: logistic, probit, Poisson and modified Poisson."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, ndtri

from simkit.design.matrices import Design
from simkit.inference.estimates import Estimates, Request, Settings, Status
from simkit.inference.infinite import ExtendedFit, add_inference
from simkit.inference.intervals import (
    report,
    wanted_terms,
)
from simkit.inference.likelihoods import LOGISTIC, POISSON, PROBIT
from simkit.inference.sandwich import COVARIANCES, add_influence, sandwich_root
from simkit.inference.separation import (
    Part,
    held_basis,
    logistic_start,
    parts_of,
    separation_of,
    smoothed_risk,
)
from simkit.models.contract import Model
from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.numerics.basis import Basis, flat_start
from simkit.numerics.newton import Likelihood, Maxima, examine, maximise


class Solution(NamedTuple):
    """A fit to a basis on which every estimate is finite."""

    estimates: Estimates
    maxima: Maxima
    root: Floats  # (R, p, p): of the model's covariance


@dataclass(frozen=True)
class Family:
    """A concave likelihood, where to start on it, and the rule for its infinite estimates."""

    likelihood: Likelihood
    start: Callable[[Basis], Floats]
    log_link: bool
    solve: Callable[[Family, Part, Settings, Request], Solution]

    def fit(self, design: Design, settings: Settings, request: Request) -> Estimates:
        """Fit every replicate. The separated ones are few and need more work, so they are fitted apart."""
        settled, separated = parts_of(design, self.log_link)
        estimates = _fit_part(self, design, settled, settings, request)
        if len(separated.replicates):
            for name, values in vars(_fit_part(self, design, separated, settings, request)).items():
                if isinstance(values, np.ndarray):
                    getattr(estimates, name)[separated.replicates] = values
        estimates.separation = separation_of(design)
        if settings.covariance != "model":
            settle_exact_fits(estimates, settings, request, np.isnan(estimates.se))
        return estimates


def _solve(family: Family, part: Part, settings: Settings, request: Request) -> Solution:
    basis = part.basis
    every = np.arange(len(basis.rows))
    maxima = maximise(family.likelihood, basis, every, family.start(basis))
    root = examine(family.likelihood, basis, every, maxima.beta).root
    return Solution(report(part.terms, basis, maxima, root, request), maxima, root)


def _solve_logistic(family: Family, part: Part, settings: Settings, request: Request) -> Solution:
    """Finish the fit that the test for separation began."""
    if part.trial is None:
        return _solve(family, part, settings, request)
    basis, maxima, root = part.basis, part.trial.maxima, part.trial.curvature.root
    unfinished = (~(part.trial.overlap & maxima.converged) & (basis.rows > 0)).nonzero()[0]
    if len(unfinished):
        maxima, root = Maxima._make(array.copy() for array in maxima), root.copy()
        maxima.put(unfinished, maximise(LOGISTIC, basis, unfinished, logistic_start(basis)[unfinished]))
        root[unfinished] = examine(LOGISTIC, basis, unfinished, maxima.beta[unfinished]).root
    return Solution(report(part.terms, basis, maxima, root, request), maxima, root)


def _solve_poisson(family: Family, part: Part, settings: Settings, request: Request) -> Solution:
    """Add the factorials that the likelihood leaves out."""
    basis, (estimates, maxima, root) = part.basis, _solve(family, part, settings, request)
    if estimates.log_likelihood is not None and not basis.binary.all():
        estimates.log_likelihood -= np.cumsum(basis.weights * gammaln(basis.y + 1), axis=1)[:, -1]
    return Solution(estimates, maxima, root)


def _use_sandwich(
    estimates: Estimates,
    family: Family,
    part: Part,
    maxima: Maxima,
    root: Floats,
    settings: Settings,
    request: Request,
) -> None:
    """Replace the model's errors, for the terms that have any."""
    basis, model = part.basis, replace(estimates)
    robust, scores = sandwich_root(
        settings.covariance, family.likelihood, basis, part.inflation, maxima.beta, root
    )
    found, lacking = report(part.terms, basis, maxima, robust, request), np.isnan(model.se)
    estimates.se = np.where(lacking | (model.se == 0), model.se, found.se)
    if found.covariance is not None:
        estimates.covariance = np.where(lacking[:, :, None] | lacking[:, None, :], np.nan, found.covariance)
    clear_rounding(estimates, 1e-7 * model.se / np.sqrt(np.maximum(basis.mean, 1))[:, None])
    add_influence(estimates, model, scores)


def clear_rounding(estimates: Estimates, noise: Floats) -> None:
    """Set to 0 the standard errors below `noise` (R, q), and their estimates if those are below it too."""
    exact = estimates.se <= noise
    if not exact.any():
        return
    estimates.estimate[exact & (np.abs(estimates.estimate) <= noise)] = 0
    estimates.se[exact] = 0
    if estimates.covariance is not None:
        estimates.covariance *= ~(exact[:, :, None] | exact[:, None, :])


def settle_exact_fits(estimates: Estimates, settings: Settings, request: Request, no_df: Flags) -> None:
    """Give Wald's limiting answer where there are no residuals, and mark fits that could not have any."""
    estimates.status[no_df & (estimates.status == Status.OK)] = Status.BOUNDARY
    exact = (estimates.se == 0) & (estimates.status == Status.OK)
    if not exact.any():
        return
    for term in wanted_terms(estimates, request):
        which = exact[:, term]
        estimates.p_value[which, term] = estimates.estimate[which, term] == 0
        if settings.interval == "wald":
            estimates.lower[which, term] = estimates.upper[which, term] = estimates.estimate[which, term]


def _fit_part(family: Family, design: Design, part: Part, settings: Settings, request: Request) -> Estimates:
    """Mark the terms that are not finite, and add intervals and tests."""
    estimates, maxima, root = family.solve(family, part, settings, request)
    if settings.covariance != "model":
        _use_sandwich(estimates, family, part, maxima, root, settings, request)

    def held(which: Integers, term: int) -> tuple[Basis, Floats]:
        basis = held_basis(design, part.replicates[which], term, family.log_link)
        return basis, family.start(basis)

    signs = part.signs * (estimates.status != Status.DEGENERATE.value)
    fit = ExtendedFit(
        family.likelihood, part.basis, maxima, root, signs, lambda: family.start(part.basis), held
    )
    return add_inference(estimates, fit, settings, request)


def _poisson_start(basis: Basis) -> Floats:
    return flat_start(basis, np.log(np.where(basis.mean > 0, basis.mean, 1)))


_LOGISTIC = Family(LOGISTIC, logistic_start, False, _solve_logistic)
_PROBIT = Family(PROBIT, lambda basis: flat_start(basis, ndtri(smoothed_risk(basis))), False, _solve)
_POISSON = Family(POISSON, _poisson_start, True, _solve_poisson)
fit_logistic = _LOGISTIC.fit

LOGISTIC_MODEL = Model(
    "logistic",
    fit_logistic,
    scale="log_odds",
    link="logit",
    intervals=("wald", "profile"),
    tests=("wald", "likelihood_ratio", "score"),
    covariances=("model", *COVARIANCES),
    algorithms=("default", "r_glm"),
)
PROBIT_MODEL = replace(LOGISTIC_MODEL, name="probit", fit=_PROBIT.fit, scale="probit", link="probit")
POISSON_MODEL = replace(
    LOGISTIC_MODEL,
    name="poisson",
    fit=_POISSON.fit,
    scale="log_risk",
    link="log",
    outcomes=("binary", "count"),
)
# Zou (2004)
MODIFIED_POISSON_MODEL = replace(
    POISSON_MODEL,
    name="modified_poisson",
    intervals=("wald",),
    tests=("wald",),
    covariances=(*COVARIANCES, "model"),
)
