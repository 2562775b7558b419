"""Conditional logistic regression and Mantel-Haenszel against brute force, statsmodels and closed forms."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.stats.contingency_tables import StratifiedTable

from simkit.errors import SimkitError
from simkit.inference.estimates import Request, Separation
from simkit.models.registry import check_design, fit_model, make_settings
from tests.models.limits import assert_fates, assert_profiles
from tests.models.samples import assert_same, design_of, fit


def alternatives(X, y, strata):
    """Give, for each stratum, the sums of X over every outcome with its total, less the observed sums."""
    found = []
    for code in np.unique(strata):
        rows, own = X[strata == code], y[strata == code]
        subsets = itertools.combinations(range(len(rows)), int(own.sum()))
        found.append(np.array([rows[list(subset)].sum(axis=0) for subset in subsets]) - own @ rows)
    return found


@pytest.mark.parametrize("seed", range(12))
def test_sparse_sets_agree_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    strata = rng.permutation(np.repeat([5, -1, 9, 2], [2, 4, 6, 7]))
    X = np.column_stack([rng.random(19) < 0.25, rng.normal(size=19), rng.random(19) < 0.5])
    y = (rng.random(19) < expit(X @ [3, 0.5, -1.5])).astype(float)
    sums = alternatives(X, y, strata)
    table = fit("conditional_logistic", design_of(y, *X.T, strata=strata), interval="profile")
    assert_fates(table, -np.concatenate(sums))
    assert_profiles(table, lambda beta: -sum(logsumexp(own @ beta) for own in sums))


def test_large_strata_agree_with_statsmodels():
    rng = np.random.default_rng(1)
    strata, X = rng.integers(0, 3, 150), rng.normal(size=(150, 2))
    y = (rng.random(150) < expit(X @ [1, -0.5] + strata - 1)).astype(float)
    found = fit_model(
        design_of(y, *X.T, strata=strata), make_settings("conditional_logistic"), Request(whole_fit=True)
    )
    theirs, beta = ConditionalLogit(y, X, groups=strata), found.estimate[0]
    np.testing.assert_allclose(theirs.score(beta), 0, atol=1e-8)
    np.testing.assert_allclose(found.covariance[0], np.linalg.inv(-theirs.hessian(beta)), rtol=1e-5)
    assert found.log_likelihood[0] == pytest.approx(theirs.loglike(beta), rel=1e-12)


@pytest.mark.parametrize("cells", [(9000, 400, 700, 8000), (2, 100_000, 9, 90_000), (1, 30, 40, 1)])
def test_one_huge_table_gives_the_exact_models_estimate_and_error(cells):
    design = design_of([1, 0, 1, 0], [1, 1, 0, 0], weights=cells, strata=[0] * 4)
    columns = ["estimate", "se"]
    assert_same(fit("conditional_logistic", design)[columns], fit("exact", design)[columns], 1e-8)


@pytest.mark.filterwarnings("ignore:Dropped")
def test_weights_count_as_copies_in_strata_of_any_length():
    rng = np.random.default_rng(3)
    strata = np.repeat(np.arange(7), [3, 8, 1, 13, 5, 2, 17])
    X, y, copies = rng.normal(size=(2, 49)), rng.random(49) < 0.4, rng.integers(0, 4, 49)
    weighted = fit("conditional_logistic", design_of(y, *X, weights=copies, strata=strata))
    X, y, strata = X.repeat(copies, axis=1), y.repeat(copies), strata.repeat(copies)
    assert_same(weighted, fit("conditional_logistic", design_of(y, *X, strata=strata)), 1e-9)
    theirs = ConditionalLogit(1.0 * y, X.T, groups=strata)
    np.testing.assert_allclose(theirs.score(weighted.estimate.to_numpy()), 0, atol=1e-8)


def test_a_large_stratum_can_be_separated():
    rng = np.random.default_rng(2)
    x, z, y = np.arange(400) < 20, rng.normal(size=400), rng.random(400) < 0.4
    strata = np.arange(400) % 2
    table = fit("conditional_logistic", design_of(y | x, x, z, strata=strata))
    rest = fit("conditional_logistic", design_of(y[20:], z[20:], strata=strata[20:]))
    assert table.estimate.x1 == np.inf
    assert_same(table.iloc[1:].set_axis(["x1"]), rest)


def test_matched_pairs_give_mcnemars_test():
    x = np.repeat([[1, 0], [0, 1], [1, 1]], [15, 6, 9], axis=0).ravel()
    design = design_of(np.tile([1, 0], 30), x, strata=np.arange(60) // 2)
    expected = [np.log(15 / 6), np.sqrt(1 / 15 + 1 / 6), stats.chi2.sf(81 / 21, 1)]
    for model in ("conditional_logistic", "mantel_haenszel"):
        row = fit(model, design, test="score").iloc[0]
        np.testing.assert_allclose([row.estimate, row.se, row.p_value], expected, rtol=1e-8)


def test_an_offset_moves_the_slope():
    rng = np.random.default_rng(3)
    x, y, strata = rng.normal(size=50), rng.random(50) < 0.4, np.arange(50) // 5
    plain = fit("conditional_logistic", design_of(y, x, strata=strata))
    moved = fit("conditional_logistic", design_of(y, x, strata=strata, offset=2 * x + 10 * strata))
    assert moved.estimate.x1 == pytest.approx(plain.estimate.x1 - 2)


@pytest.mark.parametrize("model", ["conditional_logistic", "mantel_haenszel"])
def test_a_population_gives_its_own_odds_ratio(model):
    x, strata = np.tile([0.0, 1], 3), np.repeat([0, 1, 2], 2)
    risk, mass = expit(0.7 * x + strata - 2), np.array([0.1, 0.2, 0.05, 0.3, 0.15, 0.2])
    weights = np.concatenate([mass * risk, mass * (1 - risk)])
    design = design_of(np.repeat([1, 0], 6), np.tile(x, 2), strata=np.tile(strata, 2), weights=weights)
    assert fit(model, design).estimate.x1 == pytest.approx(0.7)


def test_mantel_haenszel_agrees_with_statsmodels():
    rng = np.random.default_rng(4)
    x, y, strata = rng.random(90) < 0.4, rng.random(90) < 0.3, rng.integers(0, 6, 90)
    cells = np.zeros((2, 2, 6))
    np.add.at(cells, (1 - x, 1 - y, strata), 1)
    theirs, row = StratifiedTable(cells), fit("mantel_haenszel", design_of(y, x, strata=strata)).iloc[0]
    expected = [theirs.logodds_pooled, theirs.logodds_pooled_se, theirs.test_null_odds().pvalue]
    np.testing.assert_allclose([row.estimate, row.se, row.p_value], expected)
    coded = fit("mantel_haenszel", design_of(y, 3 - 2 * x, strata=strata))
    assert coded.estimate.x1 == pytest.approx(row.estimate / -2)


@pytest.mark.parametrize("model", ["conditional_logistic", "mantel_haenszel"])
@pytest.mark.parametrize(
    ("y", "x", "status", "separation"),
    [
        ([1, 0, 1, 0], [1, 0, 0, 1], "ok", Separation.NONE),
        ([1, 0, 1, 0], [1, 0, 1, 1], "infinite", Separation.QUASI),
        ([1, 0, 1, 1], [0, 1, 0, 1], "infinite", Separation.COMPLETE),
        ([1, 1, 0, 0], [1, 0, 1, 0], "undetermined", Separation.COMPLETE),
        ([1, 0, 1, 0], [1, 1, 0, 0], "not_identified", Separation.NONE),
    ],
)
def test_two_pairs_show_every_ending(model, y, x, status, separation):
    design = design_of(y, x, strata=[0, 0, 1, 1])
    assert fit(model, design).status.x1 == status
    assert fit_model(design, make_settings(model)).separation[0] == separation


def test_mantel_haenszel_refuses_what_is_no_set_of_tables():
    with pytest.raises(SimkitError, match="two values"):
        fit("mantel_haenszel", design_of([0, 1, 1], [0, 1, 2]))
    with pytest.raises(SimkitError, match="one exposure"):
        terms = ("Intercept", "x", "z")
        check_design(
            make_settings("mantel_haenszel"), terms=terms, outcome="binary", has_strata=True, has_offset=False
        )
