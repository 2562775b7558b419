"""Sampling weights, against R's sandwich and survey packages and against stacked estimating equations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import simkit
from simkit.errors import SimkitError

REFERENCE = Path(__file__).parent.parent / "reference/steps"
DATA = pd.read_csv(REFERENCE / "data.csv")
IN_R = pd.read_csv(REFERENCE / "weighted.csv", dtype={"weights": str}).groupby(["model", "weights"])
CASE_CONTROL = {
    "a": "bernoulli(0.4)",
    "x": "normal(0, 1)",
    "y": {"coefficients": {"Intercept": -2, "a": 0.7, "x": 1}},
    "p": "where(y == 1, 0.9, 0.2)",
}


@pytest.mark.parametrize(("model", "weights"), IN_R.groups)
@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_errors_are_those_of_sandwich_and_survey(model, weights, kind):
    expected = IN_R.get_group((model, weights))
    steps = {"sampling_weights": "w"} if weights == "w" else {}
    table = simkit.fit("y ~ a + x", DATA, model, covariance=kind, **steps).table
    np.testing.assert_allclose(table.estimate, expected.estimate, rtol=1e-6)
    np.testing.assert_allclose(table.se, expected[kind], rtol=1e-6)
    if kind == "HC0":  # survey takes the variance of the scores with the divisor n - 1
        np.testing.assert_allclose(table.se * np.sqrt(120 / 119), expected.survey, rtol=1e-6)


@pytest.mark.parametrize("model", ["logistic", "probit", "log_binomial", "poisson", "linear", "firth"])
@pytest.mark.parametrize("scale", [1e-200, 0.37, 1e200])
def test_the_scale_of_the_weights_does_not_matter(model, scale):
    steps = {"bootstrap": 50} if model == "firth" else {}
    plain, scaled = (
        simkit.fit("y ~ a + x", DATA.assign(w=DATA.w * each), model, sampling_weights="w", **steps)
        for each in (1, scale)
    )
    pd.testing.assert_frame_equal(plain.table, scaled.table, rtol=1e-7)
    pd.testing.assert_series_equal(*(fit.contrast("risk_ratio", "a") for fit in (plain, scaled)), rtol=1e-7)
    assert scaled.details["effective_size"] == pytest.approx(DATA.w.sum() ** 2 / (DATA.w**2).sum())


def test_frequencies_are_copies_and_a_weight_of_zero_is_no_row():
    data = DATA.assign(f=1 + DATA.index % 3, w=DATA.w * (DATA.index % 7 > 0))
    copies = data.loc[data.index.repeat(data.f)].query("w > 0")
    for kind in ("HC1", "HC3"):
        fits = [
            simkit.fit("y ~ a + x", rows, weights=f, sampling_weights="w", covariance=kind)
            for rows, f in ((data, "f"), (copies, None))
        ]
        pd.testing.assert_frame_equal(fits[0].table, fits[1].table, rtol=1e-8)
        pd.testing.assert_series_equal(*(fit.contrast("odds_ratio", "a") for fit in fits), rtol=1e-8)


def test_a_contrasts_error_is_that_of_the_stacked_equations():
    fit = simkit.fit("y ~ a + x", DATA, sampling_weights="w")
    X, found = np.column_stack([np.ones(120), DATA.a, DATA.x]), fit.contrast("risk_difference", "a")

    def scores(theta):
        risks = [expit(theta[0] + theta[1] * value + theta[2] * DATA.x) for value in (0, 1)]
        parts = [X * (DATA.y - expit(X @ theta[:3])).to_numpy()[:, None], risks[1] - risks[0] - theta[3]]
        return np.column_stack(parts) * DATA.w.to_numpy()[:, None]

    theta = np.array([*fit.table.estimate, found.estimate])
    np.testing.assert_allclose(scores(theta).sum(axis=0), 0, atol=1e-7)
    slopes = [(scores(theta + step) - scores(theta - step)).sum(axis=0) / 2e-6 for step in 1e-6 * np.eye(4)]
    influence = np.linalg.solve(np.transpose(slopes), scores(theta).T)
    assert found.se == pytest.approx(np.linalg.norm(influence[3]), rel=1e-6)


def test_a_sandwich_on_the_boundary_stays_on_it():
    x = np.repeat([0.0, 1, 2], 10)
    data = pd.DataFrame({"x": x, "y": np.r_[[1] * 2, [0] * 8, [1] * 6, [0] * 4, [1] * 10]})
    fit = simkit.fit("y ~ x", data, "log_binomial", covariance="HC0")
    # With the risk held at 1 where x is 2, the model is log(risk) = slope * (x - 2).
    free = data[x < 2]
    risk = np.exp(fit.table.estimate["x"] * (free.x - 2))
    information = ((free.x - 2) ** 2 * risk / (1 - risk)).sum()
    expected = np.linalg.norm((free.x - 2) * (free.y - risk) / (1 - risk)) / information
    assert list(fit.table.status) == ["boundary"] * 2
    np.testing.assert_allclose(fit.table.se, [2 * expected, expected], rtol=1e-6)


def test_weights_recover_the_source_populations_contrast(toy):
    methods = {"weighted": {"model": "logistic", "sampling_weights": "1 / p"}, "naive": "logistic"}
    estimands = {"rd": {"contrast": "risk_difference", "of": "a", "population": "source"}}
    study = toy(CASE_CONTROL, "y ~ a + x", methods, estimands, n=2000, keep="bernoulli(p)")
    points, masses = np.polynomial.hermite_e.hermegauss(60)
    truth = np.average(expit(-1.3 + points) - expit(-2 + points), weights=masses)
    summary = study.run(3000).summary.set_index("method")
    np.testing.assert_allclose(summary.truth, truth, rtol=1e-3)
    assert summary.limit["weighted"] == pytest.approx(truth, rel=2e-3)
    assert abs(summary.bias["weighted"]) < 4 * summary.bias_mcse["weighted"]
    assert abs(summary.coverage["weighted"] - 0.95) < 4 * summary.coverage_mcse["weighted"]
    assert summary.limit["naive"] > 1.3 * truth


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"sampling_weights": "x"}, "not negative, but x is -"),
        ({"sampling_weights": "1 / a"}, "must be finite"),
        ({"sampling_weights": "0 * a"}, "0 in every row"),
        ({"sampling_weights": "q"}, "unknown .*'q'"),
        ({"sampling_weights": "p", "interval": "profile"}, "no valid interval"),
        ({"sampling_weights": "p", "covariance": "model"}, "numbers of rows"),
        ({"sampling_weights": "p", "algorithm": "r_glm"}, "numbers of rows"),
        ({"sampling_weights": "p", "model": "firth"}, "has no sandwich"),
        ({"sampling_weights": "p", "model": "exact", "bootstrap": 100}, "cannot be weighted"),
        ({"sampling_weights": "p", "model": "statsmodels", "class": "logit"}, "needs a built-in model"),
    ],
)
def test_what_has_no_meaning_is_refused_before_the_run(toy, method, message):
    with pytest.raises(SimkitError, match=message):
        toy(CASE_CONTROL, "y ~ a + x", {"m": {"model": "logistic", **method}}, n=50).truths()


def test_a_weighted_fit_claims_no_likelihood_and_names_a_negative_weight():
    fit = simkit.fit("y ~ a + x", DATA, sampling_weights="w")
    assert np.isnan([fit.log_likelihood, fit.deviance, fit.null_deviance, fit.aic]).all() and fit.tests.empty
    assert f"120 rows, with {DATA.y.sum()} events" in fit.summary()
    with pytest.raises(SimkitError, match="not chi-squared"):
        fit.test("hosmer_lemeshow")
    with pytest.raises(SimkitError, match="row 3: the sampling weight is -2"):
        simkit.fit("y ~ a", DATA.assign(w=DATA.w.mask(DATA.index == 3, -2)), sampling_weights="w")


def test_the_error_allows_for_held_rows_that_are_kept_unevenly(toy):
    variables = {
        "a": "bernoulli(0.5)",
        "x": "bernoulli(0.5)",
        "p": "where(x == 1, 0.95, 0.3)",
        "y": "normal(10 * a * x, 1)",
    }
    methods = {"m": {"model": "linear", "sampling_weights": "1 / p"}}
    estimands = {"rd": {"contrast": "risk_difference", "of": "a", "truth": "none"}}
    found = toy(
        variables, "y ~ a * x", methods, estimands, n=200, fixed=["a", "x"], keep="bernoulli(p)"
    ).rows(1000)
    assert np.mean(found["m", "rd"].se ** 2) > found["m", "rd"].estimate.var()


def test_a_columns_name_is_not_read_as_arithmetic():
    with pytest.raises(SimkitError, match="For the column, write `2020`"):
        simkit.fit("y ~ a", DATA.rename(columns={"w": "2020"}), sampling_weights="2020")


def test_a_bins_interval_goes_by_its_effective_size():
    data = pd.DataFrame({"x": np.repeat([0.5, 1.5], 100), "y": [0, 1] * 100, "w": np.repeat([1, 20], 100)})
    axes = simkit.fit("y ~ x", data, sampling_weights="w").plot("bins", of="x", bin_width=1).axes[0]
    (lines,) = (each for each in axes.collections if hasattr(each, "get_segments"))
    np.testing.assert_allclose(
        [each[:, 1] for each in lines.get_segments()], [[0.4038, 0.5962]] * 2, atol=1e-4
    )
