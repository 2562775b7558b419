"""Random sparse data sets, of the kinds on which fitting goes wrong."""

import numpy as np
from scipy.special import expit

from simkit.design.matrices import Design


def sparse_design(seed, replicates, covariates, fewest=5, most=200):
    """Mix normal, skewed, rounded, rare binary and small whole-number covariates, with few events."""
    rng = np.random.default_rng([seed, covariates])
    shape = replicates, covariates, most
    normal = rng.normal(size=shape)
    kinds = [
        normal,
        np.exp(normal),
        normal.round(1),
        rng.random(shape) < rng.uniform(0.03, 0.5, (replicates, covariates, 1)),
        rng.random(shape) < 0.5,
        rng.integers(0, 4, shape),
    ]
    columns = np.choose(rng.integers(len(kinds), size=(replicates, covariates, 1)), kinds)
    slopes = rng.normal(size=(replicates, covariates, 1)) * rng.choice([0.3, 1, 3], (replicates, 1, 1))
    eta = (slopes * (columns - columns.mean(axis=2, keepdims=True))).sum(axis=1)
    y = rng.random((replicates, most)) < expit(eta + rng.uniform(-3.5, 1.5, (replicates, 1)))
    n_rows = np.exp(rng.uniform(np.log(fewest), np.log(most + 1), replicates)).astype(np.int64)
    X = np.concatenate([np.ones((replicates, 1, most)), columns], axis=1)
    return Design(("Intercept", *(f"x{j + 1}" for j in range(covariates))), X, y.astype(float), n_rows)


def replicate(design, r):
    """Give one replicate's matrix (rows, columns) and outcome."""
    return design.X[r, :, : design.n_rows[r]].T, design.y[r, : design.n_rows[r]]


def long_tailed_design(seed, replicates, covariates, fewest=8, most=44):
    """Mix normal, lognormal, t(2), Poisson and binary covariates. About half the sets are separated."""
    rng = np.random.default_rng([seed, covariates])
    shape, each = (replicates, covariates, most), (replicates, covariates, 1)
    kinds = [
        rng.normal(size=shape),
        rng.lognormal(size=shape),
        rng.standard_t(2, shape),
        rng.poisson(rng.uniform(0.5, 3, each), shape),
        rng.random(shape) < rng.uniform(0.1, 0.5, each),
    ]
    columns = np.choose(rng.integers(len(kinds), size=each), kinds)
    slopes = rng.normal(size=each) * rng.choice([0.5, 1, 2], (replicates, 1, 1))
    eta = (slopes * (columns - np.median(columns, axis=2, keepdims=True))).sum(axis=1)
    y = rng.random((replicates, most)) < expit(eta + rng.uniform(-2.5, 1, (replicates, 1)))
    X = np.concatenate([np.ones((replicates, 1, most)), columns], axis=1)
    terms = ("Intercept", *(f"x{j + 1}" for j in range(covariates)))
    return Design(terms, X, y.astype(float), rng.integers(fewest, most + 1, replicates))
