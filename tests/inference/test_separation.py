"""Separation and infinite terms, against SciPy's linear programmes."""

import numpy as np
import pytest
from scipy.optimize import linprog

from simkit.design.matrices import Design
from simkit.inference.estimates import Separation, Status
from simkit.inference.separation import separation_of
from simkit.models.registry import fit_model, make_settings
from simkit.numerics.cones import EITHER, FALLING, FINITE, RISING, recession
from tests.models.sparse import replicate, sparse_design


def strict_rows(A):
    """Maximise the sum of min(A d, 1) over the cone A d >= 0."""
    m, k = A.shape
    bounds = [(None, None)] * k + [(0, 1)] * m
    result = linprog(np.r_[np.zeros(k), -np.ones(m)], np.c_[-A, np.eye(m)], np.zeros(m), bounds=bounds)
    return result.x[k:] > 0.5


def fates(A):
    def moves(c):
        return linprog(-c, -A, np.zeros(len(A)), bounds=(-1, 1)).fun < -1e-7

    return [RISING * moves(c) + FALLING * moves(-c) for c in np.eye(A.shape[1])]


def reported_fates(fit, r):
    estimate, status = fit.estimate[r], fit.status[r]
    found = np.select(
        [estimate == np.inf, estimate == -np.inf, status == Status.UNDETERMINED], [1, 2, 3], FINITE
    )
    return list(found[status != Status.NOT_IDENTIFIED])


@pytest.mark.parametrize("covariates", [1, 2, 4, 8])
def test_separation_agrees_with_linear_programming(covariates):
    design = sparse_design(1, 60, covariates, most=80)
    codes = separation_of(design)
    for r, code in enumerate(codes):
        X, y = replicate(design, r)
        strict = strict_rows(X * (2 * y[:, None] - 1))
        assert code == int(strict.any()) + int(strict.all()), r
    assert set(codes) == {Separation.NONE, Separation.QUASI, Separation.COMPLETE}


@pytest.mark.parametrize("model", ["logistic", "poisson"])
@pytest.mark.parametrize("covariates", [2, 5])
def test_each_terms_fate_agrees_with_linear_programming(model, covariates):
    design = sparse_design(2, 20, covariates, most=60)
    fit, seen = fit_model(design, make_settings(model)), set()
    for r in range(20):
        X, y = replicate(design, r)
        X = X[:, fit.status[r] != Status.NOT_IDENTIFIED]
        expected = fates(X * (2 * y[:, None] - 1) if model == "logistic" else np.r_[-X, X[y == 1]])
        assert reported_fates(fit, r) == expected, r
        seen |= set(expected)
    assert seen == {FINITE, RISING, FALLING, EITHER}


def test_degenerate_cones():
    rng = np.random.default_rng(3)
    rows = rng.integers(-1, 2, (30, 4, 9)).astype(float)
    rows[::2, :, -1] = -rows[::2, :, 0]
    found = recession(rows, np.zeros(30), np.tile(np.eye(4), (30, 1, 1)))
    for A, strict, signs in zip(rows, *found, strict=True):
        assert list(strict) == list(strict_rows(A.T))
        assert list(signs) == fates(A.T)


@pytest.mark.parametrize("scale", [1e-150, 1.0, 1e150])
@pytest.mark.parametrize(
    ("gap", "expected"), [(1e-6, Separation.COMPLETE), (0, Separation.QUASI), (-1e-6, Separation.NONE)]
)
def test_a_small_gap_decides(scale, gap, expected):
    x = scale * (2000 + np.array([-3, -2, -1, 0, gap, 1, 2, 3]))
    design = Design(
        ("Intercept", "x"), np.array([[np.ones(8), x]]), np.repeat([[0.0, 1]], 4, 1), np.array([8])
    )
    assert separation_of(design)[0] == expected
    assert np.isfinite(fit_model(design, make_settings("logistic")).estimate).all() == (gap < 0)


def test_counts_have_no_separation():
    design = Design(("Intercept",), np.ones((2, 1, 3)), np.array([[0, 2, 1.0], [0, 1, 1]]), np.array([3, 3]))
    assert list(separation_of(design)) == [Separation.NOT_APPLICABLE, Separation.NONE]


@pytest.mark.parametrize("model", ["logistic", "poisson", "ordinal", "multinomial", "conditional_logistic"])
@pytest.mark.parametrize(
    "recode",
    [
        lambda a, b: (3e6 * a, 3e6 * a + b),
        lambda a, b: (1e8 + a / 10, 1e8 + b / 10),
        lambda a, b: (1e6 + a, 2e6 + a + 1e-5 * b),
    ],
    ids=["collinear", "far from 0", "both"],
)
def test_rounding_in_the_columns_does_not_break_the_ties_of_quasi_separation(model, recode):
    rng = np.random.default_rng(4)
    a, b = rng.integers(0, 4, (2, 400, 12)).astype(float)
    y = (a - b + 0.7 * rng.normal(size=a.shape) > 0).astype(float)
    strata = np.tile([0, 1], (400, 6)) if model == "conditional_logistic" else None

    def fitted(*columns):
        X = np.stack([np.ones_like(a), *columns], axis=1)
        design = Design(("Intercept", "x1", "x2"), X, y, np.full(400, 12), strata=strata)
        return fit_model(design, make_settings(model))

    plain, recoded = fitted(a, b), fitted(*recode(a, b))
    kept = (recoded.status != Status.NOT_IDENTIFIED).all(axis=1)
    assert kept.mean() > 0.95 and {Separation.NONE, Separation.QUASI} <= set(plain.separation)
    np.testing.assert_array_equal(recoded.separation[kept], plain.separation[kept])
