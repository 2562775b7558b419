"""From a maximum on the basis to estimates, standard errors, intervals and tests of the terms."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erfc, ndtri, stdtr, stdtrit

from simkit.inference.estimates import Estimates, Request, Settings, Status
from simkit.numerics.algebra import dot
from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.numerics.basis import Basis
from simkit.numerics.newton import Likelihood, Maxima, examine
from simkit.numerics.profile import Limits, find_limits, hold
from simkit.numerics.vectors import entry


class Peak(NamedTuple):
    """Each job's maximum, seen along one term."""

    which: Integers  # (J,)
    direction: Floats  # (J, K): the term is direction'beta
    beta: Floats  # (J, K)
    value: Floats  # (J,)
    trace: Floats  # (J, K): how beta moves when the term rises by one standard error; 0 if unknown


def report(terms: tuple[str, ...], basis: Basis, maxima: Maxima, root: Floats, request: Request) -> Estimates:
    """Give estimates and standard errors, where root'root (R, K, K) is the covariance of beta."""
    R, q, K = basis.to_terms.shape
    estimates = Estimates.empty(terms, R)
    covariance = np.full((R if request.whole_fit else 0, q, q), np.nan)
    outputs = estimates.estimate, estimates.se, estimates.status, covariance
    _report(basis, maxima, root, np.empty((q, K)), outputs)
    if request.whole_fit:
        estimates.covariance = covariance
        estimates.log_likelihood = np.where(maxima.converged, maxima.value, np.nan)
    return estimates


def withdraw(estimates: Estimates, where: Flags, status: Status, estimate: float = math.nan) -> None:
    """Mark the terms `where` (R, q) as having no finite estimate."""
    estimates.estimate[where], estimates.se[where], estimates.status[where] = estimate, np.nan, status
    estimates.lower[where] = estimates.upper[where] = estimates.p_value[where] = np.nan
    if estimates.covariance is not None:
        estimates.covariance[where[:, :, None] | where[:, None, :]] = np.nan


def wanted_terms(estimates: Estimates, request: Request) -> list[int]:
    """List the terms that need an interval and a test."""
    return [j for j, term in enumerate(estimates.terms) if request.terms is None or term in request.terms]


def add_wald(estimates: Estimates, settings: Settings, request: Request, df: Floats | None = None) -> None:
    """Add whichever of the interval and the test is Wald's: normal, or t on `df` (R,) degrees of freedom."""
    if "wald" not in (settings.interval, settings.test):
        return
    tail = (1 - settings.level) / 2
    if df is None:
        quantile = -ndtri(tail)
    else:
        distinct, index = np.unique(df, return_inverse=True)
        quantile = -stdtrit(distinct, tail)[index, None]
    wanted: Any = wanted_terms(estimates, request)
    if len(wanted) == len(estimates.terms):
        wanted = slice(None)
    estimate, se = estimates.estimate[:, wanted], estimates.se[:, wanted]
    se = np.where(se > 0, se, np.nan)  # a standard error of 0 supports no inference
    if settings.interval == "wald":
        half = quantile * se
        estimates.lower[:, wanted], estimates.upper[:, wanted] = estimate - half, estimate + half
    if settings.test == "wald":
        z = np.abs(estimate / se)
        estimates.p_value[:, wanted] = erfc(z / math.sqrt(2)) if df is None else 2 * stdtr(df[:, None], -z)


def critical_value(level: float) -> float:
    """Give the normal quantile of a two-sided interval. A profile falls by half its square."""
    return float(-ndtri((1 - level) / 2))


def chi_squared_p(statistic: Floats) -> Floats:
    """Give the upper tail on one degree of freedom."""
    return erfc(np.sqrt(np.maximum(statistic, 0) / 2))


def peak_of(basis: Basis, maxima: Maxima, root: Floats, which: Integers, term: int) -> Peak:
    """Look at the replicates `which` along one term."""
    direction = basis.to_terms[which, term]
    trace = np.zeros_like(direction)
    _traces(root, which, direction, np.empty(direction.shape[1]), trace)
    return Peak(which, direction, maxima.beta[which], maxima.value[which], trace)


def profile_limit(likelihood: Likelihood, basis: Basis, peak: Peak, level: float, side: float) -> Limits:
    """Find the upper limit if `side` is 1, or minus the lower limit if it is -1."""
    z = critical_value(level)
    target, jump = peak.value - z * z / 2, side * z * peak.trace
    return find_limits(likelihood, basis, peak.which, side * peak.direction, peak.beta, target, jump)


def null_fit(likelihood: Likelihood, basis: Basis, peak: Peak, flat: Floats, precise: bool = False) -> Maxima:
    """Maximise with the term held at 0. `flat` (R, K) is the model's usual start."""
    start = peak.beta
    if not likelihood.bounded:
        start = flat[peak.which]
        _null_starts(peak.direction, peak.beta, peak.trace, start)
    return hold(likelihood, basis, peak.which, peak.direction, start, np.zeros(len(start)), precise)


def likelihood_test(likelihood: Likelihood, basis: Basis, peak: Peak, flat: Floats, test: str) -> Floats:
    """Give the p-values of the `likelihood_ratio` or `score` test that the term is 0."""
    null = null_fit(likelihood, basis, peak, flat, precise=test == "score")
    if test == "score":
        statistic = examine(likelihood, basis, peak.which, null.beta).decrement
    else:
        statistic = 2 * (peak.value - null.value)
    return np.where(null.converged, chi_squared_p(statistic), np.nan)


@entry
def _report(basis: Basis, maxima: Maxima, root: Floats, loadings: Floats, outputs: tuple) -> None:
    to_terms, units, identified, (beta, _, converged) = basis.to_terms, basis.units, basis.identified, maxima
    estimate, se, status, covariance = outputs
    R, q, K = to_terms.shape
    for r in range(R):
        for a in range(q):
            if not (identified[r, a] and converged[r]):
                status[r, a] = Status.NOT_CONVERGED.value if identified[r, a] else Status.NOT_IDENTIFIED.value
                continue
            for j in range(K):
                loadings[a, j] = dot(root[r, j], to_terms[r, a], K)
            estimate[r, a] = units[r, a] * dot(to_terms[r, a], beta[r], K)
            se[r, a] = units[r, a] * math.sqrt(dot(loadings[a], loadings[a], K))
            status[r, a] = Status.OK.value
            if len(covariance):
                for b in range(a + 1):
                    if identified[r, b]:
                        product = units[r, a] * dot(loadings[a], loadings[b], K) * units[r, b]
                        covariance[r, a, b] = covariance[r, b, a] = product


@entry
def _traces(root: Floats, which: Integers, direction: Floats, loading: Floats, trace: Floats) -> None:
    K = len(loading)
    for job in range(len(which)):
        for j in range(K):
            loading[j] = dot(root[which[job], j], direction[job], K)
        se = math.sqrt(dot(loading, loading, K))
        if se > 0:
            for j in range(K):
                for a in range(K):
                    trace[job, a] += root[which[job], j, a] * loading[j] / se


@entry
def _null_starts(direction: Floats, beta: Floats, trace: Floats, start: Floats) -> None:
    """Replace a flat start by the quadratic approximation's, where that is the shorter extrapolation."""
    K = beta.shape[1]
    for job in range(len(beta)):
        z = dot(direction[job], beta[job], K) / dot(direction[job], trace[job], K)
        remaining = 0.0
        for j in range(K):
            remaining += (beta[job, j] - z * trace[job, j] - start[job, j]) ** 2
        if K > 2 and z * z * dot(trace[job], trace[job], K) < min(4.0, 4 * remaining):
            for j in range(K):
                start[job, j] = beta[job, j] - z * trace[job, j]
