"""cbind(events, others) and the dot."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import simkit
from simkit.errors import SimkitError

REFERENCE = Path(__file__).parent.parent / "reference/steps"
ESOPH = pd.read_csv(REFERENCE / "esoph.csv")
DOSES = {
    "dose": [0, 1, 2, 3],
    "m": [10, 20, 10, 30],
    "y": {"coefficients": {"Intercept": -1, "dose": 0.6}},
    "k": "binomial(m, risk(y))",
}


def test_grouped_data_give_what_r_gives():
    fit = simkit.fit("cbind(ncases, ncontrols) ~ .", ESOPH)
    measures = [fit.log_likelihood, fit.deviance, fit.null_deviance, fit.aic]
    found = [*fit.table.estimate, *fit.table.se, *measures, *fit.predict().risk[:3]]
    np.testing.assert_allclose(found, pd.read_csv(REFERENCE / "grouped.csv").value, rtol=1e-7)
    assert fit.n_rows == len(fit.predict()) == 88
    assert "88 rows of 975 trials in all, with 200 events" in " ".join(fit.summary().split())


@pytest.mark.parametrize(
    ("model", "options"), [("firth", {}), ("modified_poisson", {}), ("logistic", {"bootstrap": 50})]
)
def test_grouped_data_are_one_row_for_each_trial(model, options):
    twice = ESOPH.loc[ESOPH.index.repeat(2)].assign(y=[1, 0] * 88)
    single = twice.iloc[np.repeat(np.arange(176), ESOPH[["ncases", "ncontrols"]].to_numpy().ravel())]
    grouped = simkit.fit("cbind(ncases, ncontrols) ~ age + scale(alcohol)", ESOPH, model, **options)
    expected = simkit.fit("y ~ age + scale(alcohol)", single, model, **options)
    pd.testing.assert_frame_equal(grouped.table, expected.table, rtol=1e-7)
    pd.testing.assert_series_equal(
        *(fit.contrast("risk_ratio", "age", (1, 2)) for fit in (grouped, expected))
    )


def test_a_study_of_grouped_data_has_its_truths(toy):
    methods = {"ml": "logistic", "risk": "linear", "theirs": {"model": "statsmodels", "class": "logit"}}
    estimands = {"dose": "dose", "rd": {"contrast": "risk_difference", "of": "dose", "values": [0, 1]}}
    study = toy(DOSES, "cbind(k, m - k) ~ dose", methods, estimands, require="events > 30 and not separated")
    truths, rows, data = study.truths(), study.rows(20), study.dataset(2)
    slope = np.polyfit(DOSES["dose"], expit(-1 + 0.6 * np.arange(4)), 1, w=np.sqrt(DOSES["m"]))[0]
    assert [truths[method, "dose"].value for method in methods] == pytest.approx([0.6, slope, 0.6], rel=2e-3)
    assert truths["ml", "rd"].value == pytest.approx(expit(-0.4) - expit(-1), rel=2e-3)
    np.testing.assert_allclose(rows["ml", "dose"].se, rows["theirs", "dose"].se, rtol=1e-5)
    assert rows["ml", "dose"].estimate[1] == pytest.approx(
        simkit.fit("cbind(k, m - k) ~ dose", data).table.estimate["dose"]
    )
    assert (rows["ml", "dose"].n_rows == 70).all() and (rows["ml", "dose"].n_events > 30).all()
    with pytest.raises(SimkitError, match="cannot be inferred"):  # the total is no count of others
        toy(DOSES, "cbind(k, m) ~ dose").truths()


@pytest.mark.parametrize(
    ("formula", "options", "terms"),
    [
        ("y ~ .", {}, "id a t"),
        ("y ~ . - id", {}, "a t"),
        ("y ~ (. - id)^2", {}, "a t a:t"),
        ("I(y == 1) ~ . - id + log(t)", {}, "a t log(t)"),
        ("y ~ . - id + offset(log(t))", {}, "a"),
        ("y ~ . - id", {"weights": "t"}, "a"),
        ("y ~ . - id - t", {"sampling_weights": "1 / t"}, "a"),
    ],
)
def test_the_dot_is_every_column_with_no_other_part(formula, options, terms):
    data = {
        "id": range(8),
        "y": [0, 1, 1, 0, 1, 0, 0, 1],
        "a": [0, 0, 1, 1] * 2,
        "t": [1, 2, 3, 4, 4, 2, 3, 5],
    }
    assert list(simkit.fit(formula, data, **options).table.index[1:]) == terms.split()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("cbind(ncases) ~ age", {}, "takes two counts"),
        ("cbind(ncases, ncontrols - 5) ~ age", {}, "ncontrols - 5 is -"),
        ("cbind(ncases / 2, ncontrols) ~ age", {}, "is 0.5"),
        ("age ~ cbind(ncases, ncontrols)", {}, "whole left side"),
        ("cbind(ncases, ncontrols) ~ age", {"covariance": "HC0"}, "Give each subject a row"),
        ("cbind(ncases, ncontrols) ~ age", {"sampling_weights": "age"}, "Give each subject a row"),
        ("cbind(ncases, ncontrols) ~ . - agee", {}, "nothing to remove"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(formula, options, message):
    with pytest.raises(SimkitError, match=message):
        simkit.fit(formula, ESOPH, **options)


def test_a_contrasts_error_counts_a_rows_covariate_once_for_all_its_trials(toy):
    variables = {
        "a": "bernoulli(0.5)",
        "x": "normal()",
        "y": {"coefficients": {"Intercept": -1, "a": 1, "x": 1.5}},
    }
    methods = {"wald": "logistic", "resampled": {"model": "logistic", "bootstrap": 50}}
    estimands = {"rr": {"contrast": "risk_ratio", "of": "a"}}
    rows = toy(
        variables | {"k": "binomial(200, risk(y))"}, "cbind(k, 200 - k) ~ a + x", methods, estimands, n=60
    ).rows(400)
    for found in rows.values():
        assert np.sqrt(np.mean(found.se**2)) == pytest.approx(found.estimate.std(), rel=0.12)


def test_a_stratified_table_of_counts_is_not_taken_for_matched_sets():
    table = {"e": [0, 2, 1, 0], "f": [4, 2, 5, 3], "x": [0, 1, 0, 1], "s": [1, 1, 2, 2]}
    fit = simkit.fit("cbind(e, f) ~ x + strata(s)", table, "mantel_haenszel")
    assert fit.table.estimate["x"] == pytest.approx(np.log((2 * 4 / 8) / (1 * 3 / 9)))
