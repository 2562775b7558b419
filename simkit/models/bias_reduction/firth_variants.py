"""FLIC and FLAC (Puhr et al., 2017): Firth's method, with the mean risk set right."""

from dataclasses import replace

import numpy as np

from simkit.design.matrices import Design, basis_of
from simkit.errors import SimkitError
from simkit.inference.estimates import Estimates, Request, Settings, Status
from simkit.inference.intervals import add_wald, withdraw
from simkit.inference.likelihoods import LOGISTIC
from simkit.inference.links import mean_slope
from simkit.models.bias_reduction.firth import fit_firth, penalised_model
from simkit.models.generalised_linear.glm import fit_logistic
from simkit.numerics.algebra import combine, whiten
from simkit.numerics.arrays import Flags, Floats, Integers, ordered_sum
from simkit.numerics.basis import Basis
from simkit.numerics.newton import examine, sample_of
from simkit.numerics.vectors import aligned, entry, routine

_POINT = Settings("firth", "none", "wald")
_NO_TERMS = Request(terms=frozenset())


def fit_flic(design: Design, settings: Settings, request: Request) -> Estimates:
    """Keep Firth's slopes, with their intervals and tests, and fit the intercept by maximum likelihood."""
    slopes = frozenset(design.terms[1:] if request.terms is None else request.terms) - {"Intercept"}
    estimates = fit_firth(design, settings, Request(slopes, whole_fit=True))
    basis = basis_of(design)
    eta, _ = _firth_rows(basis, estimates)
    ones = np.ones_like(eta)[:, None]
    alone = Design(("Intercept",), ones, basis.y, basis.rows, basis.weights, eta)
    shift = fit_logistic(alone, _POINT, Request(frozenset(), whole_fit=True))

    _intercept_covariance(design, eta + np.nan_to_num(shift.estimate, posinf=0, neginf=0), estimates)
    estimates.estimate[:, 0] += shift.estimate[:, 0]
    estimates.log_likelihood = shift.log_likelihood
    is_intercept = (np.arange(len(design.terms)) == 0) & (estimates.status == Status.OK)
    withdraw(estimates, is_intercept & (shift.estimate == np.inf), Status.INFINITE, np.inf)
    withdraw(estimates, is_intercept & (shift.estimate == -np.inf), Status.INFINITE, -np.inf)
    withdraw(estimates, is_intercept & np.isnan(shift.estimate), Status.NOT_CONVERGED)
    if request.terms is None or "Intercept" in request.terms:
        wald = replace(settings, interval="none" if settings.interval == "none" else "wald", test="wald")
        add_wald(estimates, wald, Request(frozenset({"Intercept"})))
    if not request.whole_fit:
        estimates.covariance = estimates.log_likelihood = None
    return estimates


def fit_flac(design: Design, settings: Settings, request: Request) -> Estimates:
    """Fit Firth's pseudo-observations along with the data, with one more column to tell them apart."""
    firth, basis = fit_firth(design, _POINT, _NO_TERMS), basis_of(design)
    (R, p, N), (eta, spread) = basis.X.shape, _firth_rows(basis, firth)
    half_leverage = 0.5 * basis.weights * mean_slope("logit", eta) * spread
    X = np.zeros((R, p + 1, N, 3))
    X[:, :p] = _columns(design)[..., None]
    X[:, p, :, 1:] = 1

    def interleaved(*parts: Floats) -> Floats:
        return np.stack(parts, axis=2).reshape(R, 3 * N)

    augmented = Design(
        (*design.terms, "(pseudo-observation)"),
        X.reshape(R, p + 1, 3 * N),
        interleaved(basis.y, basis.y, 1 - basis.y),
        3 * basis.rows,
        interleaved(basis.weights, half_leverage, half_leverage),
        interleaved(basis.offset, basis.offset, basis.offset),
    )
    wanted = frozenset(design.terms) if request.terms is None else request.terms
    fit = fit_logistic(augmented, settings, Request(wanted, request.whole_fit))
    estimates = Estimates.empty(design.terms, R)
    estimates.separation = firth.separation
    for name in ("estimate", "se", "lower", "upper", "p_value", "status"):
        getattr(estimates, name)[:] = getattr(fit, name)[:, :p]
    if fit.covariance is not None:
        estimates.covariance = fit.covariance[:, :p, :p].copy()
        estimates.log_likelihood = plain_log_likelihood(basis, estimates)
    withdraw(estimates, firth.status == Status.NOT_CONVERGED, Status.NOT_CONVERGED)
    return estimates


def _firth_rows(basis: Basis, firth: Estimates) -> tuple[Floats, Floats]:
    """Give each row's linear predictor at Firth's estimates, and its variance, both (R, N)."""
    beta = on_basis(basis, firth)
    root = examine(LOGISTIC, basis, np.arange(len(beta)), beta).root
    eta, spread = aligned(2, *basis.y.shape)
    eta[:] = spread[:] = 0
    room = aligned(3, eta.shape[1])
    _evaluate_rows(basis, beta, root, room, eta, spread)
    return eta, spread


def on_basis(basis: Basis, estimates: Estimates) -> Floats:
    """Give the basis's coefficients (R, p), with 0 in place of any term that is not finite."""
    values = np.where(np.isfinite(estimates.estimate), estimates.estimate, 0) / basis.units
    beta = np.zeros_like(values)
    _on_basis(basis.to_terms, basis.identified, basis.columns, values, beta)
    return beta


def plain_log_likelihood(basis: Basis, estimates: Estimates) -> Floats:
    """Give the data's own log-likelihood. It is 0 if a term is infinite, as the outcome is then constant."""
    value = examine(LOGISTIC, basis, np.arange(len(basis.y)), on_basis(basis, estimates)).value
    value[(estimates.status == Status.INFINITE).any(axis=1)] = 0
    value[(estimates.status == Status.NOT_CONVERGED).any(axis=1)] = np.nan
    return value


@routine
def solve_terms(to_terms: Floats, identified: Flags, k: int, values: Floats, beta: Floats) -> None:
    """Solve to_terms @ beta = values, which is triangular in the `k` identified terms."""
    a = k
    for term in range(len(values) - 1, -1, -1):
        if identified[term]:
            a -= 1
            rest = values[term]
            for b in range(a + 1, k):
                rest -= to_terms[term, b] * beta[b]
            beta[a] = rest / to_terms[term, a]


@entry
def _on_basis(to_terms: Floats, identified: Flags, columns: Integers, values: Floats, beta: Floats) -> None:
    for r in range(len(beta)):
        solve_terms(to_terms[r], identified[r], columns[r], values[r], beta[r])


@entry
def _evaluate_rows(
    basis: Basis, beta: Floats, root: Floats, room: Floats, eta: Floats, spread: Floats
) -> None:
    for r in range(len(beta)):
        sample = sample_of(basis, r)
        combine(sample.X, sample.columns, sample.n, beta[r], sample.offset, eta[r])
        whiten(sample.X, sample.columns, sample.n, root[r], room, np.bool_(False), spread[r])


@np.errstate(divide="ignore", invalid="ignore")
def _intercept_covariance(design: Design, eta: Floats, estimates: Estimates) -> None:
    """Given the slopes b, the intercept is a - m'b, where m is the columns' mean weighted by the variances.

    The part a is uncorrelated with b, and its variance is 1 over the sum of those weights.
    """
    basis, covariance = basis_of(design), estimates.covariance
    assert covariance is not None
    weights = basis.weights * mean_slope("logit", eta)
    means = ordered_sum(_columns(design)[:, 1:] * weights[:, None]) / ordered_sum(weights)[:, None]
    between = -ordered_sum(np.nan_to_num(covariance[:, 1:, 1:]) * means[:, None])
    variance = np.where(
        estimates.status[:, 0] == Status.OK, 1 / ordered_sum(weights) - ordered_sum(between * means), np.nan
    )
    covariance[:, 0, 1:] = covariance[:, 1:, 0] = np.where(
        estimates.status[:, 1:] == Status.OK, between, np.nan
    )
    covariance[:, 0, 0], estimates.se[:, 0] = variance, np.sqrt(variance)


def _columns(design: Design) -> Floats:
    """Give the design's own columns on the rows of its basis, with zeros in the aliased ones."""
    basis = basis_of(design)
    if not design.y.size:
        return basis.X
    return np.take_along_axis(design.X, basis.source[:, None], axis=2) * basis.identified[:, :, None]


def _needs_intercept(settings: Settings, terms: tuple[str, ...]) -> None:
    if terms[0] != "Intercept":
        raise SimkitError("model 'flic' corrects the intercept, but this formula has none. Use model firth.")


FLAC_MODEL = penalised_model("flac", fit_flac)
FLIC_MODEL = penalised_model("flic", fit_flic, check_terms=_needs_intercept)
