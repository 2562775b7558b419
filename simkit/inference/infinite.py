"""Intervals and tests at an extended maximum of the likelihood, where some estimates may be infinite."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simkit.inference.estimates import Estimates, Request, Settings, Status
from simkit.inference.intervals import (
    Peak,
    add_wald,
    likelihood_test,
    peak_of,
    profile_limit,
    wanted_terms,
    withdraw,
)
from simkit.numerics.arrays import Codes, Floats, Integers
from simkit.numerics.basis import Basis
from simkit.numerics.cones import EITHER, FALLING, RISING
from simkit.numerics.newton import Likelihood, Maxima


class ExtendedFit(NamedTuple):
    """The maximum of what is left of each likelihood once the separated rows are fitted perfectly."""

    likelihood: Likelihood
    basis: Basis
    maxima: Maxima
    root: Floats  # (R, K, K): of the covariance
    signs: Codes  # (R, q): the ways in which each term diverges, as in `cones`
    start: Callable[[], Floats]  # gives a point at which each likelihood is finite
    held: Callable[
        [Integers, int], tuple[Basis, Floats]
    ]  # gives what is left with a term held, and such a point
    extrapolates: bool = True  # a fit with a term at 0 may start from the quadratic approximation


def add_inference(estimates: Estimates, fit: ExtendedFit, settings: Settings, request: Request) -> Estimates:
    """Mark the terms that are not finite, and add intervals and tests."""
    if fit.signs.any():
        withdraw(estimates, fit.signs == RISING, Status.INFINITE, np.inf)
        withdraw(estimates, fit.signs == FALLING, Status.INFINITE, -np.inf)
        withdraw(estimates, fit.signs == EITHER, Status.UNDETERMINED)
    add_wald(estimates, settings, request)
    if settings.interval != "profile" and settings.test == "wald":
        return estimates

    def profile(basis: Basis, peak: Peak, start: Floats, which: Integers, term: int, *sides: int) -> None:
        if settings.interval == "profile":
            for side in sides:
                limit = side * profile_limit(fit.likelihood, basis, peak, settings.level, side).limit
                (estimates.lower if side < 0 else estimates.upper)[which, term] = (
                    limit * basis.units[peak.which, term]
                )
        if settings.test != "wald":
            peak = peak if fit.extrapolates else peak._replace(trace=np.zeros_like(peak.trace))
            estimates.p_value[which, term] = likelihood_test(
                fit.likelihood, basis, peak, start, settings.test
            )

    start = fit.start()
    for term in wanted_terms(estimates, request):
        signs, finite = fit.signs[:, term], np.flatnonzero(estimates.status[:, term] < Status.INFINITE)
        profile(fit.basis, peak_of(fit.basis, fit.maxima, fit.root, finite, term), start, finite, term, -1, 1)
        for sign, side in ((RISING, -1), (FALLING, 1)):
            if len(which := np.flatnonzero((signs == sign) & fit.maxima.converged)):
                basis, flat = fit.held(which, term)
                direction = np.ascontiguousarray(basis.to_terms[:, term])
                peak = Peak(
                    np.arange(len(which)), direction, flat, fit.maxima.value[which], np.zeros_like(flat)
                )
                profile(basis, peak, flat, which, term, side)
        # The likelihood reaches its supremum in every direction in which the term can diverge.
        if settings.interval == "profile":
            estimates.lower[signs & FALLING > 0, term] = -np.inf
            estimates.upper[signs & RISING > 0, term] = np.inf
        if settings.test != "wald":
            estimates.p_value[signs == EITHER, term] = 1
    return estimates
