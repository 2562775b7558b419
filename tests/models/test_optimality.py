"""Estimates, limits and tests meet their definitions, as NumPy and SciPy work them out."""

import numpy as np
import pytest
from scipy.optimize import minimize, nnls
from scipy.special import expit, log_expit
from scipy.stats import chi2, norm

from simkit.design.matrices import Design
from simkit.inference.estimates import Request, Status
from simkit.models.registry import fit_model, make_settings
from tests.models.sparse import replicate, sparse_design

WHOLE = Request(whole_fit=True)


def rows(model, eta, y):
    """Give each row's log-likelihood and its derivative."""
    sign = 2 * y - 1
    if model == "logistic":
        return log_expit(sign * eta), y - expit(eta)
    if model == "probit":
        return norm.logcdf(sign * eta), sign * np.exp(norm.logpdf(eta) - norm.logcdf(sign * eta))
    if model == "poisson":
        return y * eta - np.exp(eta), y - np.exp(eta)
    rest = np.where(y == 1, 1, -np.expm1(np.minimum(eta, -1e-12)))
    return y * eta + np.log(rest), y - (1 - y) * np.exp(np.minimum(eta, 0)) / rest


def held_maximum(model, X, y, term, value):
    """Maximise over the other terms, from 0 but for an intercept that keeps risks below 1."""
    offset, X = value * X[:, term], np.delete(X, term, axis=1)

    def loss(beta):
        values, slopes = rows(model, X @ beta + offset, y)
        return -values.sum(), -slopes @ X

    start = np.r_[-1 - offset.max() if model in ("poisson", "log_binomial") else 0, np.zeros(X.shape[1] - 1)]
    if model != "log_binomial":
        return -minimize(loss, start, jac=True, options={"gtol": 1e-9}).fun
    feasible = {"type": "ineq", "fun": lambda beta: -X @ beta - offset - 1e-5 * (1 - y), "jac": lambda _: -X}
    return -minimize(loss, start, jac=True, constraints=feasible, options={"ftol": 1e-13, "maxiter": 500}).fun


def one(x, y, terms=("Intercept", "x"), **more):
    X = np.array([[np.ones(len(y)) if term == "Intercept" else x for term in terms]], dtype=float)
    more = {name: np.array([values], dtype=float) for name, values in more.items()}
    return Design(terms, X, np.array([y], dtype=float), np.array([len(y)]), **more)


@pytest.mark.parametrize("model", ["logistic", "probit", "poisson", "log_binomial"])
@pytest.mark.parametrize("covariates", [1, 3, 7])
def test_the_gradient_vanishes_or_presses_on_active_constraints(model, covariates):
    design = sparse_design(4, 150, covariates)
    fit = fit_model(design, make_settings(model), WHOLE)
    finite = np.flatnonzero(np.isfinite(fit.estimate).all(axis=1))
    assert len(finite) > 30
    assert not np.isin(fit.status, [Status.NOT_CONVERGED, Status.ERROR]).any()
    for r in finite:
        X, y = replicate(design, r)
        eta = X @ fit.estimate[r]
        values, slopes = rows(model, eta, y)
        active = (eta > -1e-8) & (model == "log_binomial")
        left = nnls(X[active].T, slopes @ X)[1] if active.any() else np.linalg.norm(slopes @ X)
        assert left < 1e-7, r
        assert model != "log_binomial" or eta.max() < 1e-10
        assert (fit.status[r] == (Status.BOUNDARY if active.any() else Status.OK)).all()
        assert fit.log_likelihood[r] == pytest.approx(values.sum(), abs=1e-8)


@pytest.mark.parametrize("model", ["logistic", "poisson", "log_binomial"])
def test_profile_limits_and_tests_for_finite_and_infinite_terms(model):
    design = sparse_design(5, 40, 2, fewest=10, most=50)
    fit = fit_model(design, make_settings(model, interval="profile", level=0.99), WHOLE)
    assert (fit.status[:, 1] == Status.INFINITE).any()
    for r in np.flatnonzero(fit.status[:, 1] <= Status.INFINITE):
        X, y = replicate(design, r)
        drops = {
            limit: chi2.ppf(0.99, 1) for limit in (fit.lower[r, 1], fit.upper[r, 1]) if np.isfinite(limit)
        }
        assert len(drops) == 1 + np.isfinite(fit.estimate[r, 1])
        for value, drop in {**drops, 0.0: chi2.isf(fit.p_value[r, 1], 1)}.items():
            assert 2 * (fit.log_likelihood[r] - held_maximum(model, X, y, 1, value)) == pytest.approx(
                drop, abs=1e-5
            )


def test_the_score_test_of_a_table_with_an_empty_cell_is_pearsons():
    fit = fit_model(
        one([0, 0, 1, 1], [0, 1, 0, 1], weights=[7, 5, 9, 0]), make_settings("logistic", test="score")
    )
    assert fit.estimate[0, 1] == -np.inf
    assert fit.p_value[0, 1] == pytest.approx(chi2.sf(21 * (5 * 9) ** 2 / (12 * 9 * 16 * 5), 1), rel=1e-7)


def test_log_binomial_on_the_boundary_in_closed_form():
    design = one([0, 0, 1], [1, 0, 1], weights=[6, 14, 8])
    wald = fit_model(design, make_settings("log_binomial"))
    assert wald.estimate[0] == pytest.approx([np.log(0.3), -np.log(0.3)], rel=1e-10)
    assert wald.se[0] == pytest.approx([np.sqrt(0.7 / 6)] * 2, rel=1e-9)

    design = one([0, 1, 1], [1, 1, 0], weights=[8, 6, 14])
    wald = fit_model(design, make_settings("log_binomial"))
    assert wald.se[0, 0] == 0
    assert np.isnan([wald.lower[0, 0], wald.upper[0, 0], wald.p_value[0, 0]]).all()
    profile = fit_model(design, make_settings("log_binomial", interval="profile"))
    assert [profile.lower[0, 0], profile.upper[0, 0]] == pytest.approx([-chi2.ppf(0.95, 1) / 16, 0], abs=1e-8)
    assert profile.p_value[0, 0] == pytest.approx(1, abs=1e-6)


def test_a_log_binomial_test_near_a_bound_agrees_with_the_interval():
    # The outlier makes the intercept's profile so steep at 0 that it is easily taken for infeasible.
    X = np.array([[np.ones(6), [14000, 0.3, -0.7, 0.3, -0.6, -0.9], [0.6, 0.6, 0, 0.2, 1.6, 1.3]]])
    design = Design(("Intercept", "x", "z"), X, np.array([[0, 1, 1, 0, 0, 0.0]]), np.array([6]))
    p_value = fit_model(design, make_settings("log_binomial", interval="profile")).p_value[0, 0]
    matching = fit_model(design, make_settings("log_binomial", interval="profile", level=1 - p_value))
    assert matching.upper[0, 0] == pytest.approx(0, abs=1e-9)


def test_a_log_binomial_test_of_an_infeasible_value_rejects():
    fit = fit_model(one([0, 0, 1, 1], [0, 1, 0, 1]), make_settings("log_binomial", interval="profile"))
    assert list(fit.p_value[0]) == [0, pytest.approx(1, abs=1e-6)]


def test_log_binomial_does_not_pick_a_point_on_a_ridge():
    # With every non-event at x = 0 and the events balanced around it, the slope cancels from the likelihood.
    fit = fit_model(one([-1, 1, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0]), make_settings("log_binomial"))
    assert fit.estimate[0, 0] == pytest.approx(np.log(1 / 3))
    assert fit.status[0, 1] == Status.DEGENERATE


def test_log_binomial_without_an_intercept_or_with_an_offset():
    settings = make_settings("log_binomial")
    assert (fit_model(one([-1, 1, 2], [0, 0, 1], ("x",)), settings).status == Status.DEGENERATE).all()
    assert fit_model(one([2, 2, 2, 2], [0, 0, 0, 1], ("x",)), settings).estimate[0] == pytest.approx(
        -np.log(2)
    )
    shifted = fit_model(one([0, 0, 1, 1, 1], [0, 1, 0, 0, 1], offset=[5, 5, 30, 30, 30]), settings)
    assert shifted.estimate[0] == pytest.approx([np.log(1 / 2) - 5, np.log(2 / 3) - 25])


@pytest.mark.parametrize(
    ("model", "covariance"), [("linear", "model"), ("linear", "HC3"), ("poisson", "HC0")]
)
def test_an_exact_fit_leaves_no_rounding_error_to_test(model, covariance):
    fit = fit_model(one(np.arange(9) / 7, np.ones(9)), make_settings(model, covariance=covariance))
    assert (fit.se == 0).all()
    assert (fit.estimate[0, 1], fit.lower[0, 1], fit.upper[0, 1], fit.p_value[0, 1]) == (0, 0, 0, 1)


@pytest.mark.parametrize(
    ("model", "covariance"), [("linear", "model"), ("linear", "HC0"), ("poisson", "HC1")]
)
def test_a_fit_without_residual_degrees_of_freedom_has_no_inference(model, covariance):
    fit = fit_model(one([0, 1], [2, 3]), make_settings(model, covariance=covariance))
    assert (fit.status == Status.BOUNDARY).all()
    assert np.isnan([fit.lower, fit.upper, fit.p_value]).all()


def test_a_sandwich_of_zero_for_one_term_leaves_the_others():
    fit = fit_model(one([0] * 5 + [1] * 10, [1] * 9 + [0] * 6), make_settings("modified_poisson"))
    assert list(fit.se[0]) == [0, pytest.approx(np.sqrt(0.6 / 4), rel=1e-10)]
