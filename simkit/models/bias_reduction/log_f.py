"""Logistic regression with a log-F(m, m) prior on each slope (Greenland and Mansournia, 2015)."""

import numpy as np
from numpy.typing import ArrayLike

from simkit.design.matrices import Design, basis_of
from simkit.inference.estimates import Estimates, Request, Settings
from simkit.inference.separation import separation_of
from simkit.models.bias_reduction.firth import penalised_model
from simkit.models.bias_reduction.firth_variants import plain_log_likelihood
from simkit.models.generalised_linear.glm import fit_logistic
from simkit.numerics.arrays import Floats


def fit_log_f(design: Design, settings: Settings, request: Request) -> Estimates:
    """Add each slope's prior as data: m trials, half of them events, in which that column alone is 1."""
    assert settings.m is not None
    (R, p, N), basis = design.X.shape, basis_of(design)
    prior = np.repeat(np.eye(p)[:, int(design.has_intercept) :], 2, axis=1)
    added = prior.shape[1]

    def after(first: ArrayLike, rows: Floats) -> Floats:
        return np.concatenate([np.broadcast_to(first, (*rows.shape[:-1], added)), rows], axis=-1)

    augmented = Design(
        design.terms,
        # A column that the data cannot identify would only report its prior, so it is left out.
        after(prior, design.X) * basis.identified[:, :, None],
        after(np.arange(added) % 2.0, design.y),
        design.n_rows + added,
        after(settings.m / 2, np.ones((R, N)) if design.weights is None else design.weights),
        None if design.offset is None else after(0.0, design.offset),
    )
    estimates = fit_logistic(augmented, settings, request)
    estimates.separation = separation_of(design)
    if request.whole_fit:
        estimates.log_likelihood = plain_log_likelihood(basis, estimates)
    return estimates


LOG_F_MODEL = penalised_model("log_f", fit_log_f, options={"m": 1.0})
