"""The ordinal and multinomial models against statsmodels, SciPy and the logistic model."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax
from statsmodels.discrete.discrete_model import MNLogit

import simkit
from simkit.errors import SimkitError
from tests.models.limits import assert_fates, assert_profiles
from tests.models.samples import assert_same, design_of, fit


def sparse_sample(seed, n=16):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.arange(n) < 3, rng.normal(size=n)])
    latent = X @ [4, 1 + seed % 3] + rng.logistic(size=n)
    return X, np.digitize(latent, np.quantile(latent, [0.3, 0.6]))


@pytest.mark.parametrize("seed", range(6))
def test_sparse_ordinal_data_agree_with_scipy(seed):
    X, y = sparse_sample(seed)
    upper, lower = np.hstack([-X, np.eye(3)[y, :2]]), np.hstack([-X, np.eye(3)[y, 1:]])

    def log_likelihood(beta):
        risks = np.where(y < 2, expit(upper @ beta), 1) - np.where(y > 0, expit(lower @ beta), 0)
        return np.log(np.maximum(risks, 1e-300)).sum()

    table = fit("ordinal", design_of(y, *X.T, categories=3), interval="profile")
    assert list(table.index) == ["x1", "x2", "0|1", "1|2"]
    assert_fates(table, np.vstack([upper[y < 2], -lower[y > 0]]))
    assert_profiles(table, log_likelihood, np.array([0.0, 0, -1, 1]), terms=2)


@pytest.mark.parametrize("seed", range(4))
def test_sparse_multinomial_data_agree_with_scipy(seed):
    X, y = sparse_sample(seed, 24)
    table = fit("multinomial", design_of(y, *X.T, categories=3), interval="profile")
    X, coding = np.column_stack([np.ones(24), X]), np.eye(3)[:, 1:]
    assert_fates(
        table,
        np.array([np.kron(coding[own] - other, x) for x, own in zip(X, y, strict=True) for other in coding]),
    )
    assert_profiles(
        table, lambda beta: log_softmax(X @ (coding @ beta.reshape(2, 3)).T, axis=1)[np.arange(24), y].sum()
    )


def test_multinomial_agrees_with_statsmodels():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(200, 2)), rng.integers(0, 4, 200)
    theirs = MNLogit(y, np.column_stack([np.ones(200), X])).fit(disp=False)
    table = fit("multinomial", design_of(y, *X.T, categories=4))
    np.testing.assert_allclose(table.estimate, theirs.params.T.ravel(), atol=1e-8)
    np.testing.assert_allclose(table.se, theirs.bse.T.ravel(), rtol=1e-7)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("test", ["likelihood_ratio", "score"])
def test_two_categories_give_the_logistic_model(seed, test):
    X, y = sparse_sample(seed)
    design, options = design_of(y > 1, *X.T, X[:, 1] * 2), {"interval": "profile", "test": test}
    expected = fit("logistic", design, **options)
    assert_same(fit("multinomial", design, **options).set_axis(expected.index), expected, 1e-5)
    ordinal = fit("ordinal", design, **options)
    assert_same(ordinal.iloc[:-1], expected.iloc[1:], 1e-5)
    assert -ordinal.estimate["0|1"] == pytest.approx(expected.estimate.Intercept, nan_ok=True)


def test_empty_ordinal_categories_leave_the_slopes_alone():
    X, y = sparse_sample(0, 60)
    x = X[:, 1]
    plain = fit("ordinal", design_of(y, x, categories=3))
    gaps = fit("ordinal", design_of(np.array([1, 2, 4])[y], x, categories=6))
    assert list(gaps.status) == ["ok", "infinite", "ok", "boundary", "boundary", "infinite"]
    slope, first, second = plain.estimate
    np.testing.assert_allclose(gaps.estimate, [slope, -np.inf, first, second, second, np.inf])
    assert list(fit("ordinal", design_of(0 * y + 1, x, categories=3)).status) == [
        "undetermined",
        "infinite",
        "infinite",
    ]


def test_an_empty_multinomial_category_leaves_the_others_alone():
    X, y = sparse_sample(0, 60)
    gaps = fit("multinomial", design_of(np.array([0, 1, 3])[y], X[:, 1], categories=4))
    assert list(gaps.status[2:4]) == ["infinite", "undetermined"]
    plain = fit("multinomial", design_of(y, X[:, 1], categories=3))
    assert_same(gaps.iloc[[0, 1, 4, 5]].set_axis(plain.index), plain)


@pytest.mark.parametrize("seed", range(4))
def test_a_long_multinomial_sample_has_the_same_fates_in_any_order(seed):
    """The first rows alone may be separated, lack a column, or settle everything."""
    rng = np.random.default_rng(seed)
    x, rare, y = rng.normal(size=300), rng.random(300) < 0.2, rng.integers(0, 3, 300)
    y[rare & (y == 2) & (seed % 2 == 1)] = 0
    table = fit("multinomial", design_of(y, x, rare, categories=3))
    assert list(table.status) == ["ok"] * 5 + ["infinite" if seed % 2 else "ok"]
    for order in (np.argsort(y), np.argsort(rare), np.argsort(~rare)):
        assert_same(fit("multinomial", design_of(y[order], x[order], rare[order], categories=3)), table)


def test_a_population_gives_its_own_coefficients():
    x = np.linspace(1900, 2000, 5)
    y, column, offset = np.repeat([0, 1, 2], 5), np.tile(x, 3), np.sin(x)
    cumulative = expit(np.array([[-np.inf], [38], [40], [np.inf]]) - 0.02 * x - offset)
    weights = 1e-3 * np.diff(cumulative, axis=0).ravel()
    ordinal = design_of(y, column, weights=weights, offset=np.tile(offset, 3), categories=3)
    np.testing.assert_allclose(fit("ordinal", ordinal).estimate, [0.02, 38, 40], rtol=1e-8)
    weights = 1e-3 * softmax([0 * x, 0.02 * x - 39, 20 - 0.01 * x], axis=0).ravel()
    multinomial = design_of(y, column, weights=weights, categories=3)
    np.testing.assert_allclose(fit("multinomial", multinomial).estimate, [-39, 0.02, 20, -0.01], rtol=1e-8)


def test_ordinal_cutpoints_stand_in_for_a_missing_intercept():
    X, y = sparse_sample(1, 40)
    without = design_of(y, *X.T, categories=3, intercept=False)
    assert_same(fit("ordinal", without), fit("ordinal", design_of(y, *X.T, categories=3)))


def test_an_outcome_with_hundreds_of_values_is_refused():
    with pytest.raises(SimkitError, match="300 categories"):
        fit("multinomial", design_of(np.arange(300), np.arange(300) % 2, categories=300))


def test_a_profile_goes_on_where_another_cutpoint_is_all_but_free():
    x, y = np.array([735, 567, 419, 201, 400, 555, 420.0]), np.array([3, 3, 1, 0, 0, 2, 0])
    table = simkit.fit("y ~ x", {"x": x, "y": y}, model="ordinal", interval="profile").table
    # From SciPy's Nelder-Mead on the profile, and Brent's method on its height.
    assert table.upper["0|1"] == pytest.approx(1393.588136, rel=1e-6)
