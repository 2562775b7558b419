"""Random undersampling and oversampling, which balance the classes only on average, as the paper's did."""

import numpy as np
from scipy.special import expit

from simkit.design.matrices import Design
from simkit.inference.estimates import Request
from simkit.models.registry import fit_model, make_settings

R_GLM = make_settings("logistic", algorithm="r_glm", interval="none")


def undersampled(data, rng):
    """Keep the smaller class, and thin the larger one to about its size."""
    smaller, larger = _classes(data)
    count = rng.binomial(2 * len(smaller), 0.5)
    if count > len(larger):  # the paper falls back on the original data
        count = len(larger)
    return _fit(data, np.concatenate([smaller, rng.choice(larger, count, replace=False)]))


def oversampled(data, rng):
    """Keep the larger class, and resample the smaller one to about its size."""
    smaller, larger = _classes(data)
    count = rng.binomial(2 * len(larger), 0.5)
    return _fit(data, np.concatenate([larger, rng.choice(smaller, count)]))


def _classes(data):
    """Give the rows of the smaller class and of the larger."""
    y = data["y"].to_numpy()
    return sorted([np.flatnonzero(y == 1), np.flatnonzero(y == 0)], key=len)


def _fit(data, rows):
    """Fit all predictors to these rows. `simkit.fit` would spend far longer on the frame than on the fit."""
    predictors = data.columns != "y"
    X = np.ones((1, 1 + predictors.sum(), len(rows)))
    X[0, 1:] = data.to_numpy()[rows].T[predictors]
    y = data["y"].to_numpy(float)[None, rows]
    design = Design(("Intercept", *data.columns[predictors]), X, y, np.array([len(rows)]))
    beta = fit_model(design, R_GLM, Request()).estimate[0]
    return {"predict": lambda new: expit(beta[0] + beta[1:] @ new.to_numpy().T[predictors])}
