"""Exact conditional logistic regression: each slope given the other columns' sufficient statistics."""

from dataclasses import replace

import numpy as np

from simkit.design.matrices import Design, basis_of
from simkit.errors import OptionError, SimkitError, unknown
from simkit.inference.estimates import Estimates, Request, Settings, Status
from simkit.inference.intervals import critical_value
from simkit.inference.separation import separation_of
from simkit.models.contract import Model, require_slope
from simkit.models.exact.inference import TESTS
from simkit.models.exact.slopes import Options, fit_slopes
from simkit.models.stratified.strata import real_rows, slope_terms, stratified_problem, stratified_separation

TOO_LARGE_ADVICE = (
    "too_large: exact regression had too many outcomes to count. Round continuous covariates with the "
    "method's `resolution` (such as resolution: 0.1), adjust for fewer covariates, keep the method to small "
    "samples with `where`, or use model firth."
)


def fit_exact(design: Design, settings: Settings, request: Request) -> Estimates:
    """Fit the slopes that are asked for. Each has a distribution of its own, so the rest are left out."""
    _check_weights(design)
    design = _rounded(design, settings)
    terms = slope_terms(design.terms)
    estimates = Estimates.empty(terms, len(design.y))
    if design.strata is None:
        identified, estimates.separation = basis_of(design).identified, separation_of(design)
    else:
        identified, estimates.separation = (
            stratified_problem(design).basis.identified,
            stratified_separation(design),
        )
    identified = np.ascontiguousarray(identified[:, -len(terms) :])
    tested = np.array([request.terms is None or term in request.terms for term in terms], dtype=np.bool_)
    estimates.status[~identified] = Status.NOT_IDENTIFIED
    options = Options(
        TESTS.index(settings.test),
        0.5 if settings.interval == "mid_p" else 1.0,
        0.0 if settings.interval == "none" else 1 - settings.level,
        critical_value(settings.level),
    )
    numbers = fit_slopes(design, identified, tested | request.whole_fit, tested, options, estimates.status)
    estimates.estimate, estimates.se, estimates.lower, estimates.upper, estimates.p_value = numbers
    return estimates


def _check_weights(design: Design) -> None:
    if design.weights is not None and np.any(real_rows(design) & (design.weights % 1 != 0)):
        raise SimkitError(
            "model 'exact' counts outcomes, so its weights must be whole numbers. Use model firth instead."
        )


def _rounded(design: Design, settings: Settings) -> Design:
    """Round to the nearest multiple of the resolution. One resolution for all terms spares 0/1 columns."""
    if settings.resolution is None:
        return design
    X = design.X.copy()
    if isinstance(settings.resolution, tuple):
        for term, step in settings.resolution:
            j = _column(term, design.terms)
            X[:, j] = np.rint(X[:, j] / step) * step
    else:
        graded = np.any((X != 0) & (X != 1) & real_rows(design)[:, None], axis=2)
        X[graded] = np.rint(X[graded] / settings.resolution) * settings.resolution
    return replace(design, X=X)


def _column(term: str, terms: tuple[str, ...]) -> int:
    def key(name: str) -> list[str]:
        return sorted("".join(name.replace("^", "**").replace("`", "").split()).split(":"))

    for j, name in enumerate(terms):
        if name != "Intercept" and key(name) == key(term):
            return j
    raise OptionError(f"resolution names an {unknown('term', term, slope_terms(terms))}", "resolution")


def _check_terms(settings: Settings, terms: tuple[str, ...]) -> None:
    require_slope(settings, terms, "y ~ x")
    if isinstance(settings.resolution, tuple):
        for term, _ in settings.resolution:
            _column(term, terms)


EXACT_MODEL = Model(
    "exact",
    fit_exact,
    scale="log_odds",
    link="logit",
    intervals=("exact", "mid_p"),
    tests=TESTS,
    options={"resolution": None},
    strata="optional",
    takes_offset=False,
    predicts=False,
    large_sample="logistic",
    reported_terms=slope_terms,
    check_terms=_check_terms,
)
