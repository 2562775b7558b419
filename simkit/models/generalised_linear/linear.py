"""Least squares, which for a binary outcome estimates risk differences."""

import numpy as np

from simkit.design.matrices import Design, basis_of
from simkit.inference.estimates import Estimates, Request, Settings
from simkit.inference.intervals import add_wald, report
from simkit.inference.likelihoods import NORMAL
from simkit.inference.sandwich import COVARIANCES, add_influence, sandwich_root
from simkit.inference.separation import separation_of
from simkit.models.contract import Model
from simkit.models.generalised_linear.glm import clear_rounding, settle_exact_fits
from simkit.numerics.algebra import combine, inner
from simkit.numerics.arrays import Floats
from simkit.numerics.basis import Basis, residual_df
from simkit.numerics.newton import Maxima, sample_of
from simkit.numerics.vectors import WIDTH, aligned, entry, load, store


@np.errstate(divide="ignore", invalid="ignore")
def fit_linear(design: Design, settings: Settings, request: Request) -> Estimates:
    """Fit by least squares, with t intervals and tests. On orthonormal columns that is a projection."""
    basis = basis_of(design)
    R, p, N = basis.X.shape
    beta = basis.projections[:, 2] - basis.projections[:, 1]
    squares, outcome_squares = np.empty((2, R))
    _sums_of_squares(basis, beta, aligned(2, N), squares, outcome_squares)
    df = residual_df(basis)
    unit = np.eye(p) / np.sqrt(basis.count)[:, None, None]
    if settings.covariance == "model":
        root, scores = unit * np.sqrt(squares / df)[:, None, None], np.empty((R, 0))
    else:
        root, scores = sandwich_root(settings.covariance, NORMAL, basis, basis.count / df, beta, unit)
    log_likelihood = -0.5 * basis.count * (np.log(2 * np.pi * squares / basis.count) + 1)
    maxima = Maxima(beta, log_likelihood, np.ones(R, dtype=np.bool_))
    estimates = report(design.terms, basis, maxima, root, request)
    noise = np.sqrt((1e-26 * outcome_squares + 1e-18 * squares) / basis.count)
    bread = report(design.terms, basis, maxima, unit, request)
    clear_rounding(estimates, noise[:, None] * bread.se)
    add_influence(estimates, bread, scores)
    estimates.separation = separation_of(design)
    add_wald(estimates, settings, request, df)
    settle_exact_fits(estimates, settings, request, np.isnan(df)[:, None])
    return estimates


@entry
def _sums_of_squares(basis: Basis, beta: Floats, rows: Floats, residual: Floats, outcome: Floats) -> None:
    for r in range(len(beta)):
        sample = sample_of(basis, r)
        combine(sample.X, sample.columns, sample.n, beta[r], sample.offset, rows[0])
        for i in range(0, sample.n, WIDTH):
            y = load(sample.y, i)
            error = y - load(rows, (0, i))
            store(rows, (0, i), error * error)
            store(rows, (1, i), y * y + load(sample.offset, i) * load(sample.offset, i))
        residual[r] = inner(rows, 0, sample.n, sample.weights)
        outcome[r] = inner(rows, 1, sample.n, sample.weights)


LINEAR_MODEL = Model(
    "linear",
    fit_linear,
    scale="risk",
    link="identity",
    outcomes=("binary", "count", "continuous"),
    covariances=("model", *COVARIANCES),
)
