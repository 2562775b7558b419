"""Solved prevalences and AUCs, against quadrature on distributions that are known in closed form."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit, ndtr

from simkit.data.solving import solve

Z = np.linspace(-9, 9, 36001)
NORMAL = stats.norm.pdf(Z) / stats.norm.pdf(Z).sum()


def solved(toy, draw, count, outcome, others=None, **data):
    variables = {"x": {"draw": draw, "count": count}, **(others or {})}
    study = toy(variables | {"y": {"coefficients": {"x": 1}, **outcome}}, n=50, **data)
    return solve(study.scenario.process, ["y"])["y"]


def assert_reached(risks, weights, outcome):
    """The risks rise, and no two are equal."""
    cases, controls = weights * risks, weights * (1 - risks)
    assert cases.sum() == pytest.approx(outcome["prevalence"], rel=1e-3)
    assert controls.sum() == pytest.approx(1 - outcome["prevalence"], rel=1e-3)
    if "auc" in outcome:
        auc = cases @ (np.cumsum(controls) - controls / 2) / cases.sum() / controls.sum()
        assert auc == pytest.approx(outcome["auc"], rel=1e-3)


@pytest.mark.parametrize(
    ("draw", "count", "total", "outcome"),
    [
        ("normal(0, 1)", 20, stats.norm(0, 20**0.5), {"prevalence": 0.001, "auc": 0.9}),
        ("normal(0, 1)", 5, stats.norm(0, 5**0.5), {"prevalence": 1e-6}),
        ("normal(0, 1)", 5, stats.norm(0, 5**0.5), {"prevalence": 0.9999, "auc": 0.95}),
        ("gamma(0.5)", 12, stats.gamma(6), {"prevalence": 1e-4, "auc": 0.97}),
        ("lognormal(0, 1.5)", 1, stats.lognorm(1.5), {"prevalence": 1e-4}),
        ("t(1)", 3, stats.cauchy(0, 3), {"prevalence": 5e-4}),
    ],
)
def test_a_rare_outcome_has_its_prevalence_and_auc(toy, draw, count, total, outcome):
    intercept, scale = solved(toy, draw, count, outcome)
    values = np.where(Z < 0, total.ppf(ndtr(Z)), total.isf(ndtr(-Z)))
    assert_reached(expit(intercept + scale * values), NORMAL, outcome)


def test_many_binary_covariates(toy):
    outcome, total = {"prevalence": 0.001, "auc": 0.9}, np.arange(31)
    intercept, scale = solved(toy, "bernoulli(0.1)", 30, outcome)
    assert_reached(expit(intercept + scale * total), stats.binom(30, 0.1).pmf(total), outcome)


def test_correlated_covariates_and_an_offset_that_is_not_scaled(toy):
    outcome = {"prevalence": 0.0005, "auc": 0.92, "offset": "t"}
    correlations = [{"among": ["x"], "value": 0.3}]
    intercept, scale = solved(
        toy, "normal(0, 1)", 10, outcome, {"t": "normal(2, 1)"}, correlations=correlations
    )
    sd = np.sqrt(scale**2 * (10 + 90 * 0.3) + 1)
    assert_reached(expit(intercept + 2 + sd * Z), NORMAL, outcome)


def test_correlated_skewed_covariates(toy):
    correlations = [{"among": ["x"], "value": 0.5}]
    intercept, _ = solved(toy, "lognormal(0, 0.7)", 2, {"prevalence": 1e-4}, correlations=correlations)
    first, other = np.meshgrid(Z[::20], Z[::20])
    total = np.exp(0.7 * first) + np.exp(0.7 * (0.5 * first + 0.75**0.5 * other))
    density = stats.norm.pdf(first) * stats.norm.pdf(other)
    prevalence = integrate.trapezoid(
        integrate.trapezoid(density * expit(intercept + total), dx=0.01), dx=0.01
    )
    assert prevalence == pytest.approx(1e-4, rel=1e-3)


def test_fixed_rows_beside_random_covariates(toy):
    variables = {"g": "groups(30, 20)", "x": {"draw": "exponential(1)", "count": 6}}
    study = toy(variables | {"y": {"coefficients": {"g": 2, "x": 1}, "prevalence": 2e-4}})
    intercept, _ = solve(study.scenario.process, ["y"])["y"]
    total = stats.gamma(6).isf(ndtr(-Z))
    risks = 0.6 * expit(intercept + total) + 0.4 * expit(intercept + 2 + total)
    assert_reached(risks, NORMAL, {"prevalence": 2e-4})


def test_a_solution_that_was_accurate_in_release_0_1_0_is_the_same(toy):
    """Other values would draw other outcomes from the same seed."""
    found = solved(toy, "normal(0, 1)", 20, {"prevalence": 0.2, "auc": 0.8})
    # A snapshot of simkit's own output. It detects a change, and does not show that the values are right.
    assert found == pytest.approx((-1.8257804824367625, 0.29962915553005237), rel=1e-9)
