"""Every ready-made study runs, and shows what its comments say."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import simkit

CONFIGS = Path(__file__).parent.parent / "configs"
NAMES = sorted(path.stem for path in CONFIGS.glob("*.yaml"))
FIVE_MODELS = {"logistic", "firth", "exact", "log_binomial", "modified_poisson"}


def run(name, replicates=None, **overrides):
    return simkit.run(
        CONFIGS / f"{name}.yaml", jobs=1, progress=False, replicates=replicates, overrides=overrides
    )


@cache
def briefly(name):
    return run(name, 10)


def one_scenario(name, replicates, **factors):
    summary = run(name, replicates, **factors).summary
    assert summary["scenario"].nunique() == 1
    return summary.set_index(["estimand", "method"])


def is_near(row, measure, expected):
    return abs(row[measure] - expected) < 4 * row[f"{measure}_mcse"]


@pytest.mark.parametrize("name", NAMES)
def test_each_study_runs(name):
    results = briefly(name)
    summary = results.summary
    assert results.manifest["name"] == name
    assert results.manifest["aim"]
    # R is optional, so tests/methods/test_r.py turns that method on.
    assert set(summary["method"]) == set(results.manifest["document"]["methods"]) - {"in_r"}
    assert (summary[["n_error", "n_too_large"]] == 0).all(axis=None)
    assert (summary.groupby(["method", "estimand"], observed=True)["n_estimates"].sum() > 0).all()
    assert np.isfinite(summary["truth"][~summary["scale"].isin(["metric", "test"])]).all()


@pytest.mark.parametrize("name", ["macular_hole", "sparsity", "separation"])
def test_the_main_studies_use_all_five_models(name):
    assert {
        method["model"] for method in briefly(name).manifest["document"]["methods"].values()
    } == FIVE_MODELS


def test_the_readme_lists_every_study():
    assert sorted(re.findall(r"\]\((\w+)\.yaml\)", (CONFIGS / "README.md").read_text())) == NAMES


def test_a_common_outcome_parts_the_odds_ratio_from_the_risk_ratio():
    summary = one_scenario("odds_ratio_vs_risk_ratio", 100, prevalence=0.4)
    assert summary["truth"].to_numpy() == pytest.approx(np.log(1.5))
    assert summary.loc[("read_as_risk_ratio", "logistic"), "bias"] > 0.2
    assert is_near(summary.loc["read_as_risk_ratio", "log_binomial"], "bias", 0)
    assert is_near(summary.loc["standardised", "logistic"], "bias", 0)


def test_a_maximum_exists_where_r_glm_fails():
    failures = one_scenario("log_binomial_convergence", 100, highest_risk=0.95, n=100)["failure_rate"]["dose"]
    assert failures["r_glm"] > 0.5
    assert failures["true_maximum"] == 0


def test_matched_pairs_obey_the_known_identities():
    fits = run("matched_case_control", 20, controls=1, odds_ratio=2.5).replicates
    estimates = fits.pivot(index="replicate", columns="method", values="estimate")
    np.testing.assert_allclose(estimates["mantel_haenszel"], estimates["conditional"], atol=1e-6)
    np.testing.assert_allclose(estimates["set_intercepts"], 2 * estimates["conditional"], atol=1e-6)


def test_the_enumerated_power_is_that_of_the_named_tests():
    power = one_scenario("two_by_two", None, group_size=10, control_risk=0.1, difference=0.3)[
        "rejection_rate"
    ]
    expected = {"fisher": 0.0, "pearson": 0.0}
    for a, b in np.ndindex(11, 11):
        if 0 < a + b < 20:
            table, weight = [[a, 10 - a], [b, 10 - b]], stats.binom.pmf([a, b], 10, [0.1, 0.4]).prod()
            expected["fisher"] += weight * (stats.fisher_exact(table).pvalue <= 0.05)
            expected["pearson"] += weight * (stats.chi2_contingency(table, correction=False).pvalue <= 0.05)
    assert power["treatment"][list(expected)].to_dict() == pytest.approx(expected, abs=1e-9)


def test_leaving_out_person_time_adds_the_log_ratio_of_follow_up():
    summary = one_scenario("person_time", 300, follow_up_ratio=0.6, frailty_variance=1, rate=1).loc[
        "rate_ratio"
    ]
    assert is_near(summary.loc["no_offset"], "bias", np.log(0.6))
    assert is_near(summary.loc["sandwich"], "coverage", 0.95)
    assert summary.loc["poisson", "coverage"] < 0.8


def test_an_ordinal_model_misses_a_spread():
    summary = one_scenario("ordinal_vs_multinomial", 200, effect="spread", n=300)
    assert summary["truth"]["log_odds_ratio"].to_dict() == pytest.approx(
        {"ordinal": 0, "top_grade": np.log(1.5)}, abs=1e-6
    )
    assert summary["rejection_rate"]["any_effect", "ordinal"] < 0.15
    assert summary["rejection_rate"]["any_effect", "multinomial"] > 0.5
