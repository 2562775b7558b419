"""Firth's global maximum and outermost limits, against NumPy's arithmetic and SciPy's optimiser."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit
from scipy.stats import chi2

from simkit.design.matrices import Design, basis_of
from simkit.inference.estimates import Request, Status
from simkit.inference.separation import logistic_start
from simkit.models.bias_reduction.firth import fit_firth
from simkit.models.bias_reduction.firth_search import diagnose, search
from simkit.models.bias_reduction.jeffreys import PENALISED
from simkit.models.registry import fit_model, make_settings
from simkit.numerics.newton import EXACT, maximise, sample_of
from simkit.numerics.profile import hold
from tests.models.multistart import shortfalls
from tests.models.samples import design_of
from tests.models.sparse import long_tailed_design, replicate, sparse_design

FIRTH = make_settings("firth")
SLOPE = Request(frozenset({"x1"}))


def penalised(X, y, beta):
    """Give the penalised log-likelihood, at any stack of coefficients."""
    eta = beta @ X.T
    information = np.einsum("...i,ia,ib->...ab", expit(eta) * expit(-eta), X, X)
    return log_expit((2 * y - 1) * eta).sum(axis=-1) + np.linalg.slogdet(information)[1] / 2


def value_and_score(X, y, beta):
    eta = X @ beta
    Q, R = np.linalg.qr(X * np.sqrt(expit(eta) * expit(-eta) + 1e-300)[:, None])
    value = log_expit((2 * y - 1) * eta).sum() + np.log(np.abs(np.diag(R)) + 1e-300).sum()
    return value, (y - expit(eta) + (Q**2).sum(axis=1) * (0.5 - expit(eta))) @ X


def highest(X, y, starts, slope=None):
    """Climb from every start with BFGS, holding the first slope if it is given."""
    free = np.arange(X.shape[1]) != (-1 if slope is None else 1)

    def loss(part):
        beta = np.full(len(free), slope or 0.0)
        beta[free] = part
        value, score = value_and_score(X, y, beta)
        return -value, -score[free]

    return max(-minimize(loss, start[free], jac=True, options={"gtol": 1e-6}).fun for start in starts)


def our_point(design, r, estimate, slope):
    basis, which, at = basis_of(design), np.array([r]), np.array([slope])
    direction, start = basis.to_terms[which, 1], np.linalg.solve(basis.to_terms[r], estimate)[None]
    first = hold(PENALISED, basis, which, direction, start, at)
    return basis.to_terms[r] @ search(basis, which, first, direction, at)[1].beta[0]


def first_climb(design):
    basis = basis_of(design)
    return maximise(PENALISED, basis, np.arange(len(basis.rows)), logistic_start(basis))


@pytest.mark.parametrize("covariates", [1, 3, 8])
def test_the_modified_score_vanishes(covariates):
    design = sparse_design(6, 60, covariates)
    fit = fit_model(design, make_settings("firth", interval="wald"))
    assert np.isin(fit.status, [Status.OK, Status.NOT_IDENTIFIED]).all()
    for r in range(60):
        X, y = replicate(design, r)
        kept = fit.status[r] == Status.OK
        assert np.abs(value_and_score(X[:, kept], y, fit.estimate[r, kept])[1]).max() < 1e-5


@pytest.mark.parametrize("covariates", [1, 3, 5])
def test_no_start_climbs_higher_where_one_climb_is_not_enough(covariates):
    design = sparse_design(7, 1500 // covariates, covariates, fewest=12, most=50)
    basis, fit, first = (
        basis_of(design),
        fit_model(design, make_settings("firth", interval="wald")),
        first_climb(design),
    )
    moved = np.abs(np.einsum("rab,rb->ra", basis.to_terms, first.beta) - fit.estimate).max(axis=1) > 1e-3
    assert moved.any()
    rng = np.random.default_rng(0)
    for r in np.flatnonzero(moved)[:3]:
        X, y = replicate(design, r)
        starts = fit.estimate[r] * rng.uniform(0, 3, (15, 1)) + fit.se[r] * rng.normal(
            size=(15, covariates + 1)
        )
        assert highest(X, y, starts) < penalised(X, y, fit.estimate[r]) + 1e-7


def test_limits_and_tests_use_the_highest_branch():
    design, rng = sparse_design(8, 12, 3, fewest=10, most=30), np.random.default_rng(0)
    fit = fit_model(design, FIRTH, SLOPE)
    for r in np.flatnonzero((fit.status == Status.OK).all(axis=1)):
        X, y = replicate(design, r)
        starts = rng.uniform(0, 4, (8, 1)) * (fit.estimate[r] + fit.se[r] * rng.normal(size=(8, 4)))
        critical, statistic = chi2.ppf(0.95, 1), chi2.isf(fit.p_value[r, 1], 1)
        for slope, drop in ((fit.lower[r, 1], critical), (fit.upper[r, 1], critical), (0.0, statistic)):
            # Random starts can miss a narrow branch, so one start is our own. SciPy judges them all.
            best = highest(X, y, [*starts, our_point(design, r, fit.estimate[r], slope)], slope)
            assert 2 * (penalised(X, y, fit.estimate[r]) - best) == pytest.approx(drop, abs=1e-5), r


def test_nothing_outside_the_interval_is_above_the_target():
    design = sparse_design(9, 60, 1, fewest=6, most=14)
    fit = fit_model(design, FIRTH)
    for r in np.flatnonzero(fit.status[:, 1] == Status.OK):
        X, y = replicate(design, r)
        axes = [
            np.linspace(low - (high - low), high + (high - low), 61)
            for low, high in zip(fit.lower[r], fit.upper[r], strict=True)
        ]
        grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        inside = grid[
            2 * (penalised(X, y, fit.estimate[r]) - penalised(X, y, grid)) < chi2.ppf(0.95, 1) - 1e-6
        ]
        assert ((fit.lower[r] < inside) & (inside < fit.upper[r])).all(), r


@pytest.mark.parametrize(("covariates", "replicates"), [(1, 3000), (2, 1000), (4, 200)])
def test_the_trigger_misses_nothing_that_always_searching_finds(covariates, replicates):
    design = sparse_design(10, replicates, covariates)
    cheap, thorough = fit_firth(design, FIRTH, SLOPE), fit_firth(design, FIRTH, SLOPE, always_search=True)
    for name in ("estimate", "se", "lower", "upper", "p_value"):
        np.testing.assert_allclose(getattr(cheap, name), getattr(thorough, name), rtol=1e-5, atol=1e-6)
    scores = diagnose(basis_of(design), np.arange(replicates), first_climb(design).beta).multimodality
    assert 0.1 < np.mean(scores > 1) < 0.9


def test_a_fit_with_risks_near_a_half_can_have_a_second_branch_far_out():
    X = np.array([[np.ones(11), [2, 1, 0, 0, 3, 1, 1, 0, 2, 0, 2], [0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0]]])
    design = Design(
        ("Intercept", "x1", "x2"), X, np.array([[1, 0, 0, 1, 0, 0, 1, 0, 1, 1, 0.0]]), np.array([11])
    )
    settings = make_settings("firth", level=0.999)
    thorough = fit_firth(design, settings, SLOPE, always_search=True)
    assert fit_firth(design, settings, SLOPE).lower[0, 1] == pytest.approx(thorough.lower[0, 1], rel=1e-7)


def test_a_saturated_model_adds_a_half_to_each_cell():
    X, y, weights = (
        np.array([[[1, 1, 1, 1], [0, 0, 1, 1.0]]]),
        np.array([[0, 1, 0, 1.0]]),
        np.array([[7, 3, 4, 0.0]]),
    )
    fit = fit_model(Design(("Intercept", "x"), X, y, np.array([4]), weights), FIRTH)
    assert np.cumsum(fit.estimate[0]) == pytest.approx(logit([3.5 / 11, 0.5 / 5]), rel=1e-8)


def test_the_exact_hessian_matches_differences_of_the_score():
    basis = basis_of(sparse_design(11, 1, 6, fewest=30, most=30))
    sample, work, beta = sample_of(basis, 0), PENALISED.work(basis), np.linspace(-1, 1, 7)
    k = sample.columns
    PENALISED.evaluate(sample, beta, work, EXACT)
    X, y = sample.X[:k, : basis.rows[0]].T, sample.y[: basis.rows[0]]
    differences = [
        (value_and_score(X, y, beta[:k] - step)[1] - value_and_score(X, y, beta[:k] + step)[1]) / 2e-5
        for step in 1e-5 * np.eye(k)
    ]
    np.testing.assert_allclose(
        np.tril(work.information + work.correction)[:k, :k], np.tril(differences), atol=1e-7
    )


def test_more_columns_than_the_exact_hessian_allows():
    design = sparse_design(14, 1, 55, fewest=600, most=600)
    fit = fit_model(design, make_settings("firth", interval="wald"))
    assert np.abs(value_and_score(*replicate(design, 0), fit.estimate[0])[1]).max() < 1e-4


def with_outlier(seed, size):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=100)
    y = (rng.random(100) < expit(2 * x)).astype(float)
    x[0], y[0] = size, 1
    return np.column_stack([np.ones(100), x]), y


@pytest.mark.parametrize("size", [300, 999, 99_999])
@pytest.mark.parametrize("seed", range(4))
def test_an_outlier_does_not_hold_the_slope_near_zero(seed, size):
    X, y = with_outlier(seed, size)
    found = fit_model(design_of(y, X[:, 1]), FIRTH)
    best = highest(X, y, np.array([[0, 0.0], [0, 2.0]]))
    assert value_and_score(X, y, found.estimate[0])[0] == pytest.approx(best, abs=1e-7)


def test_an_outlier_that_hides_the_other_maximum_gives_no_numbers():
    X, y = with_outlier(1, 1e9)
    found = fit_model(design_of(y, X[:, 1]), FIRTH)
    assert (found.status == Status.NOT_CONVERGED).all() and np.isnan([found.estimate, found.upper]).all()


@pytest.mark.parametrize(
    ("seed", "shape", "r", "inside"),
    [
        (101, (1200, 5, 10, 80), 623, -29.5),
        (102, (1500, 3, 8, 60), 1194, 19.5),
        (102, (1200, 5, 10, 80), 593, -8.4),
    ],
)
def test_separated_data_have_branches_at_the_far_end_of_a_long_edge(seed, shape, r, inside):
    X, y = replicate(sparse_design(seed, *shape), r)
    design = design_of(y, *X.T[1:])
    found, rng = fit_model(design, FIRTH, SLOPE), np.random.default_rng(0)
    starts = abs(inside) * rng.normal(size=(60, X.shape[1]))
    assert 2 * (penalised(X, y, found.estimate[0]) - highest(X, y, starts, inside)) < chi2.ppf(0.95, 1)
    assert found.lower[0, 1] < inside < found.upper[0, 1]


def test_a_limit_reaches_a_far_point_on_the_cut_off():
    table = pd.read_csv(Path(__file__).parents[1] / "faults/firth_short_limit.csv")
    design = design_of(table.pop("y").to_numpy(float), *table.to_numpy().T)
    found, (X, y) = fit_model(design, FIRTH), replicate(design, 0)
    # The point needs no outside source: the next lines show that it lies on the cut-off.
    point = np.array([9.95151, -14.21785, 4.86165, -40.93302, 27.91431, -4.97989, 4.52148])
    drop = 2 * (value_and_score(X, y, found.estimate[0])[0] - value_and_score(X, y, point)[0])
    assert drop == pytest.approx(chi2.ppf(0.95, 1), abs=1e-3)
    assert ((found.lower[0] <= point + 1e-4) & (point <= found.upper[0])).all()


@pytest.mark.parametrize(
    ("seed", "covariates", "r"), [(3, 6, 161), (5, 6, 45), (17, 5, 31), (23, 4, 126), (23, 6, 128)]
)
def test_long_tailed_data_have_maxima_far_along_a_separating_direction(seed, covariates, r):
    X, y = replicate(long_tailed_design(seed, 200, covariates), r)
    found = fit_model(design_of(y, *X.T[1:]), FIRTH)
    numbers = found.estimate[0], found.lower[0], found.upper[0]
    gain, passed, _ = shortfalls(X, y, *numbers, 100, np.random.default_rng(0))
    assert gain < 1e-6 and passed.max() < 5e-5
