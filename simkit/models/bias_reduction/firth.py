"""Firth's penalised logistic regression: the global maximum, and the outermost profile limits."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from simkit.design.matrices import Design, basis_of
from simkit.inference.estimates import Estimates, Request, Settings, Status
from simkit.inference.intervals import (
    Peak,
    add_wald,
    chi_squared_p,
    critical_value,
    null_fit,
    peak_of,
    profile_limit,
    report,
    wanted_terms,
)
from simkit.inference.likelihoods import LOGISTIC
from simkit.inference.separation import logistic_start, separation_of, trial_of
from simkit.models.bias_reduction.firth_search import diagnose, search
from simkit.models.bias_reduction.jeffreys import AUGMENTED, PENALISED
from simkit.models.contract import Model
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.basis import Basis
from simkit.numerics.newton import Maxima, examine, maximise
from simkit.numerics.profile import find_limits

_ROUNDS = 10  # of moving a limit out to a higher branch
_FAR_OUT = 5e5  # in typical deviations; beyond it, the information without the outlier is lost in rounding


@dataclass(frozen=True)
class _Modes:
    """The local maxima of each replicate's penalised likelihood."""

    basis: Basis
    threshold: float  # search wherever the multimodality score is above it
    multimodality: Floats  # (R,): the score near the highest maximum
    maxima: Maxima  # (R,): the highest
    root: Floats  # (R, p, p): of the inverse information there
    owner: Integers  # the replicates of the lower maxima
    lower: Maxima

    def to_search(self, which: Integers, beta: Floats, direction: Floats, statistic: float = 4) -> Integers:
        """Pick the jobs to search. Multimodality grows with the `statistic` from its score at the maximum."""
        jobs = np.flatnonzero(self.multimodality[which] * max(statistic, 4) > 2.4 * self.threshold)
        found = diagnose(self.basis, which[jobs], beta[jobs], direction[jobs])
        return jobs[found.multimodality > self.threshold]


def fit_firth(design: Design, settings: Settings, request: Request, always_search: bool = False) -> Estimates:
    """Fit every replicate, searching for other maxima and profile branches wherever there could be any."""
    modes = _find_modes(design, -np.inf if always_search else 1.0)
    basis, maxima = modes.basis, modes.maxima
    every = np.arange(len(basis.rows))
    root = reported = modes.root
    if settings.covariance == "augmented":
        reported = examine(AUGMENTED, basis, every, maxima.beta).root
    estimates = report(design.terms, basis, maxima, reported, request)
    estimates.separation = separation_of(design)
    if request.whole_fit:
        estimates.log_likelihood = examine(LOGISTIC, basis, every, maxima.beta).value
    add_wald(estimates, settings, request)
    if settings.interval != "profile" and settings.test == "wald":
        return estimates
    for term in wanted_terms(estimates, request):
        which = np.flatnonzero(estimates.status[:, term] == Status.OK)
        peak = peak_of(basis, maxima, root, which, term)
        if settings.interval == "profile":
            for side, limits in ((-1, estimates.lower), (1, estimates.upper)):
                limit = _outermost(modes, peak, settings.level, side)
                limits[which, term] = side * limit * basis.units[which, term]
        if settings.test == "likelihood_ratio":
            estimates.p_value[which, term] = _test(modes, peak)
    return estimates


def _find_modes(design: Design, threshold: float) -> _Modes:
    """Find the maxima once for all the methods that are built on Firth's fit."""
    if (key := f"firth {threshold}") in design.shared:
        return design.shared[key]
    basis, trial = basis_of(design), trial_of(design)
    every = np.arange(len(basis.rows))
    start = np.where(trial.precise[:, None], trial.maxima.beta, logistic_start(basis))
    maxima = maximise(PENALISED, basis, every, start)
    scores, nearby, root, _ = diagnose(basis, every, maxima.beta)
    scores[~maxima.converged] = np.inf
    owner = np.flatnonzero(scores > threshold)
    lower = maxima.take(owner)
    if len(owner):
        job, found = search(basis, owner, lower)
        highest = np.diff(job, prepend=-1) > 0
        maxima.put(owner, found.take(highest))
        _, nearby_now, root[owner], _ = diagnose(basis, owner, maxima.beta[owner])
        nearby[owner] = np.fmax(nearby[owner], nearby_now)
        # A maximum at which an outlier has lost its weight shows in a huge variance. It may be out of reach.
        held = owner[(scores[owner] > 1) & ((root[owner] ** 2).sum(axis=(1, 2)) < _FAR_OUT)]
        maxima.converged[held[_farthest_value(design, basis, held) > _FAR_OUT]] = False
        others = ~highest & found.converged & maxima.converged[owner[job]]
        owner, lower = owner[job[others]], found.take(others)
    design.shared[key] = _Modes(basis, threshold, nearby, maxima, root, owner, lower)
    return design.shared[key]


def _farthest_value(design: Design, basis: Basis, which: Integers) -> Floats:
    """Give the greatest deviation from any column's median, over the median of those that are not 0."""
    rows = basis.rows[which, None, None]
    X = np.take_along_axis(design.X[which], basis.source[which, None], axis=2)
    X = np.sort(np.where(np.arange(X.shape[2]) < rows, X, np.inf), axis=2)
    deviations = np.sort(np.abs(X - np.take_along_axis(X, rows // 2, axis=2)), axis=2)
    zeros = (deviations == 0).sum(axis=2, keepdims=True)
    typical = np.take_along_axis(deviations, (zeros + rows - 1) // 2, axis=2)
    greatest = np.take_along_axis(deviations, rows - 1, axis=2)
    return (greatest / np.where(typical > 0, typical, np.inf)).max(axis=(1, 2), initial=0)


def _outermost(modes: _Modes, peak: Peak, level: float, side: int) -> Floats:
    """Find the furthest value, times `side`, at which some branch of the profile reaches the target.

    Each connected part of the region above the target holds a local maximum. So it is enough to set out from
    each maximum, and to look for a higher branch at the furthest limit reached.
    """
    basis, statistic = modes.basis, critical_value(level) ** 2
    beta, limit = profile_limit(PENALISED, basis, peak, level, side)
    direction, target = side * peak.direction, peak.value - statistic / 2

    def advance(jobs: Integers, starts: Maxima) -> Integers:
        above = starts.value > target[jobs] + 1e-6
        jobs = jobs[above]
        if not len(jobs):
            return jobs
        found = find_limits(
            PENALISED, basis, peak.which[jobs], direction[jobs], starts.beta[above], target[jobs]
        )
        np.fmax.at(limit, jobs, found.limit)
        furthest = found.limit == limit[jobs]
        moved, first = np.unique(jobs[furthest], return_index=True)
        beta[moved] = found.beta[furthest][first]
        return moved

    if len(modes.owner):
        profiled = np.isin(modes.owner, peak.which)
        advance(np.searchsorted(peak.which, modes.owner[profiled]), modes.lower.take(profiled))
    jobs = modes.to_search(peak.which, beta, direction, statistic)
    for _ in range(_ROUNDS):
        if not len(jobs := jobs[~np.isnan(limit[jobs])]):
            break
        reached = Maxima(beta[jobs], target[jobs], np.ones(len(jobs), dtype=np.bool_))
        job, found = search(basis, peak.which[jobs], reached, direction[jobs], limit[jobs])
        jobs = advance(jobs[job], found)
    return limit


def _test(modes: _Modes, peak: Peak) -> Floats:
    """Give penalised likelihood-ratio p-values, from the highest maximum with the term at 0."""
    basis = modes.basis
    null = null_fit(PENALISED, basis, peak, logistic_start(basis))
    jobs = modes.to_search(peak.which, null.beta, peak.direction)
    if not null.converged.all():
        jobs = np.union1d(jobs, np.flatnonzero(~null.converged))
    if len(jobs):
        job, found = search(
            basis, peak.which[jobs], null.take(jobs), peak.direction[jobs], np.zeros(len(jobs))
        )
        null.put(jobs, found.take(np.diff(job, prepend=-1) > 0))
    return np.where(null.converged, chi_squared_p(2 * (peak.value - null.value)), np.nan)


# What every penalised logistic regression declares.
penalised_model = partial(
    Model,
    scale="log_odds",
    link="logit",
    intervals=("profile", "wald"),
    tests=("likelihood_ratio", "wald"),
    large_sample="logistic",
)
FIRTH_MODEL = penalised_model("firth", fit_firth, covariances=("model", "augmented"))
