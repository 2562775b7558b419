"""fallback, drop_if, listwise deletion and a study's own measures, on six replicates worked by hand."""

import numpy as np
import pytest
from pytest import approx

from simkit import SimkitError
from simkit.estimands.rows import Rows, Truth
from simkit.inference.estimates import Status
from simkit.measures.custom import SUMMARY_COLUMNS, check_measures
from simkit.measures.scenario import summarize_scenario
from simkit.study.reading import read_study

INF, NAN = np.inf, np.nan
ESTIMATES = {"ml": [0, 2, 12, INF, NAN, 4], "firth": [0, 1, 3, 5, NAN, 2], "flac": [1, 1, 1, 1, 7, NAN]}
SEPARATION = [0, 0, 0, 2, 1, 1]


def study_with(ml=(), firth=(), flac=(), **sections):
    study = read_study(
        {
            "name": "by_hand",
            "seed": 1,
            "replicates": 6,
            "factors": {"n": 20, "limit": 10},
            "data": {"n": "n", "variables": {"x": "normal(0, 1)", "y": {"coefficients": {"x": 1}}}},
            "formula": "y ~ x",
            "methods": {
                "ml": {"model": "logistic", **dict(ml)},
                "firth": {"model": "firth", **dict(firth)},
                "flac": {"model": "firth", **dict(flac)},
            },
            **sections,
        }
    )
    check_measures(study)
    return study


def rows_of(method, weight):
    estimate = np.array(ESTIMATES[method], dtype=float)
    status = np.select([np.isinf(estimate), np.isnan(estimate)], [Status.INFINITE, Status.UNDETERMINED])
    finite, counts = np.where(np.isfinite(estimate), estimate, NAN), np.full(6, 20)
    numbers = [estimate, 1 + 0 * finite, finite - 1.5, finite + 1.5, 0.08 + 0 * finite]
    for column in numbers:
        column.flags.writeable = False  # stored fits are shared, so summarising must not alter them
    codes = status.astype(np.int8), np.array(SEPARATION, np.int8)
    return Rows(*numbers, *codes, counts, counts / 2, 0 * counts, weight)


def summarized(study, weight=None, truth_se=0.0):
    truths = {(method, "x"): Truth(1.0, truth_se, "given") for method in ESTIMATES}
    rows = summarize_scenario(study, study.scenarios[0], lambda method, _: rows_of(method, weight), truths)
    return {row["method"]: row for row in rows}


def test_by_default_each_method_leaves_out_its_own_failures():
    rows = summarized(study_with())
    assert [row["mean"] for row in rows.values()] == approx([18 / 4, 11 / 5, 11 / 5])
    assert set(rows["ml"]) | {"scenario", "scale"} == SUMMARY_COLUMNS | {"limit_", "left_out", "n_warnings"}


def test_tests_reject_at_each_methods_own_level():
    rows = summarized(study_with(flac={"level": 0.9}))
    assert (rows["firth"]["rejection_rate"], rows["flac"]["rejection_rate"]) == approx((0, 5 / 6))


def test_fallback_replaces_the_whole_result_and_keeps_the_separation():
    ml = summarized(study_with({"fallback": "firth"}))["ml"]
    assert (ml["mean"], ml["failure_rate"], ml["coverage"]) == approx((23 / 5, 1 / 6, 2 / 5))
    assert (ml["n_fallback"], ml["n_infinite"], ml["n_undetermined"], ml["separation_rate"]) == (1, 0, 1, 0.5)


def test_fallbacks_chain():
    ml = summarized(study_with({"fallback": "firth"}, {"fallback": "flac"}))["ml"]
    assert (ml["mean"], ml["n_fallback"]) == approx((30 / 6, 2))


def test_a_dropped_fit_is_a_failure_and_a_missing_condition_drops_nothing():
    ml = summarized(study_with({"drop_if": "abs(estimate) >= limit"}))["ml"]
    assert (ml["n_dropped"], ml["n_intervals"]) == (2, 3)
    assert (ml["mean"], ml["median"], ml["failure_rate"]) == approx((2, 2, 3 / 6))


@pytest.mark.parametrize(("label", "dropped"), [("x", 2), ("fit", 0)])
def test_a_condition_can_be_kept_to_one_estimand(label, dropped):
    estimands = {"x": {"term": "x"}, "fit": {"test": "hosmer_lemeshow"}}
    study = study_with({"drop_if": f"estimand == '{label}' and estimate > 10"}, estimands=estimands)
    assert summarized(study)["ml"]["n_dropped"] == dropped
    with pytest.raises(SimkitError, match="Did you mean 'fit'"):
        study_with({"drop_if": "estimand != 'fitt'"}, estimands=estimands)


def test_firth_where_the_data_are_separated():
    ml = summarized(study_with({"drop_if": "separated", "fallback": "firth"}))["ml"]
    assert (ml["mean"], ml["n_dropped"], ml["n_fallback"]) == approx(((0 + 2 + 12 + 5 + 2) / 5, 3, 2))


def test_listwise_scores_common_replicates_but_reports_every_failure():
    rows = summarized(study_with(failures="listwise", measures={"low": "mean(estimate < truth)"}))
    assert [row["mean"] for row in rows.values()] == approx([14 / 3, 4 / 3, 1])
    assert [row["failure_rate"] for row in rows.values()] == approx([2 / 6, 1 / 6, 1 / 6])
    assert (rows["firth"]["n_excluded"], rows["firth"]["low"], rows["firth"]["n_low"]) == approx(
        (3, 1 / 3, 3)
    )


def test_listwise_under_enumeration_conditions_the_probabilities():
    weight = np.array([0.1, 0.2, 0.3, 0.2, 0.1, 0.1])
    ml = summarized(study_with(failures="listwise"), weight)["ml"]
    assert (ml["mean"], ml["mean_mcse"], ml["failure_rate"]) == approx((4 / 0.6, 0, 0.3))


@pytest.mark.parametrize(
    ("text", "same_as", "times"),
    [
        ("100 * relative_bias", "relative_bias", 100),
        ("-bias * n", "bias", -20),
        ("mean(estimate - truth)", "bias", 1),
        ("100 * mean((estimate - truth)^2)", "mse", 100),
        ("median(estimate)", "median", 1),
        ("sd(2 * estimate)", "empirical_se", 2),
    ],
)
def test_own_measures_carry_their_errors(text, same_as, times):
    ml = summarized(study_with(measures={"own": text}), truth_se=0.01)["ml"]
    assert (ml["own"], ml["own_mcse"]) == approx((times * ml[same_as], abs(times) * ml[f"{same_as}_mcse"]))


def test_a_comparison_with_a_missing_value_is_left_out():
    measures = {"high": "mean(estimate > truth)", "runs_off": "mean(status == 'infinite')"}
    ml = summarized(study_with(measures=measures))["ml"]
    assert (ml["high"], ml["n_high"], ml["runs_off"], ml["n_runs_off"]) == approx((4 / 5, 5, 1 / 6, 6))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("own", "100 * relative_bais", "Did you mean 'relative_bias'"),
        ("own", "mean(estimat)", "Did you mean 'estimate'"),
        ("own", "mean(status == 'infinit')", "Did you mean 'infinite'"),
        ("own", "bias / empirical_se", "not independent"),
        ("own", "mean(upper) - mean(lower)", "not independent"),
        ("own", "estimate < truth", "names no measure"),
        ("own", "mean(estimate", "never closed"),
        ("own", "mean(status)", "one number for each replicate"),
        ("bias", "mean(estimate)", "already has a column 'bias'"),
        ("limit", "mean(estimate)", "already has a column 'limit'"),
    ],
)
def test_bad_measures_are_refused(name, text, message):
    with pytest.raises(SimkitError, match=message):
        study_with(measures={name: text})


@pytest.mark.parametrize("text", ["seperated", "separation == 'quasy'", "'boundry' == status"])
def test_a_misspelt_condition_is_refused(text):
    with pytest.raises(SimkitError, match="Did you mean"):
        study_with({"drop_if": text})
