from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, ndtr
from statsmodels.stats.contingency_tables import StratifiedTable

from simkit.design.matrices import Design
from simkit.errors import SimkitError
from simkit.estimands import tests_of_fit
from simkit.estimands.contrasts import CONTRASTS, standardised_contrast
from simkit.estimands.metrics import METRICS, prediction_metric
from simkit.estimands.predictions import fitted_means
from simkit.inference.estimates import Estimates, Request, Status
from simkit.models.registry import MODELS, fit_model, make_settings

FOLDER = Path(__file__).parents[1] / "reference" / "estimands"
TRIAL = pd.read_csv(FOLDER / "trial.csv")
R = pd.read_csv(FOLDER / "expected.csv", index_col=["model", "what"])
TRAIN, NEW = TRIAL[:160], TRIAL[160:]
FOUR = ["logistic", "probit", "modified_poisson", "linear"]


def design_of(y, columns, n_rows=None, **more):
    y = np.array(y, float, ndmin=2)
    X = np.stack([np.broadcast_to(column, y.shape) for column in (1.0, *columns.values())], axis=1)
    n_rows = np.full(len(y), y.shape[1]) if n_rows is None else n_rows
    more = {name: np.array(value, ndmin=2) for name, value in more.items() if value is not None}
    return Design(("Intercept", *columns), X.copy(), y, n_rows, **more)


def interacting(y, x, z, **more):
    return design_of(y, {"x": x, "z": z, "x:z": x * z}, **more)


def fitted(design, model="logistic"):
    return fit_model(design, make_settings(model), Request(whole_fit=True))


def contrast(name, make, x, model="logistic", random=False):
    design, link = make(x), MODELS[model].link
    return standardised_contrast(name, link, fitted(design, model), design, make(0), make(1), random, 0.95)


def agrees(inference, model, what):
    expected = R.loc[model, what].drop("df").dropna()
    assert {name: getattr(inference, name)[0] for name in expected.index} == pytest.approx(
        expected.to_dict(), rel=2e-6
    )
    assert inference.status[0] == Status.OK


@pytest.mark.parametrize("model", FOUR)
@pytest.mark.parametrize("name", CONTRASTS)
def test_contrasts_match_marginaleffects(model, name):
    def make(x):
        return interacting(TRAIN.y, x, TRAIN.z)

    agrees(contrast(name, make, TRAIN.x, model), model, name)
    agrees(contrast(name, make, TRAIN.x, model, random=True), model, f"{name} random")


@pytest.mark.parametrize("model", FOUR)
def test_metrics_and_tests_match_r(model):
    design, new = interacting(TRAIN.y, TRAIN.x, TRAIN.z), interacting(NEW.y, NEW.x, NEW.z)
    estimates, link = fitted(design, model), MODELS[model].link
    for name in METRICS:
        agrees(prediction_metric(name, *fitted_means(link, estimates, new), new), model, name)
    for groups in (10, 7):
        test = tests_of_fit.test_of_fit("hosmer_lemeshow", link, estimates, design, groups=groups)
        agrees(test, model, f"hosmer_lemeshow {groups}")
    agrees(tests_of_fit.test_of_fit("joint", link, estimates, design, ("x", "x:z")), model, "joint")


def test_pearson_matches_r_by_pattern_and_for_counts():
    columns = {"x": TRIAL.x, "b": TRIAL.g == "b", "c": TRIAL.g == "c", "alias": 2 * TRIAL.x}
    design = design_of(TRIAL.y, columns)
    agrees(tests_of_fit.test_of_fit("pearson", "logit", fitted(design), design), "logistic", "pearson")
    design = design_of(TRIAL["count"], {"x": TRIAL.x, "z": TRIAL.z}, offset=np.log(TRIAL.time))
    test = tests_of_fit.test_of_fit("pearson", "log", fitted(design, "poisson"), design, outcome="count")
    agrees(test, "poisson", "pearson")


def test_breslow_day_matches_statsmodels_and_skips_strata_without_information():
    tables = [pd.crosstab(part.x, part.y).to_numpy() for _, part in TRIAL.groupby("g")]
    expected = StratifiedTable(tables).test_equal_odds()
    strata = np.r_[TRIAL.g.map({"a": 7, "b": -2, "c": 0}), 3, 3]
    design = design_of(np.r_[TRIAL.y, 0, 0], {"x": np.r_[TRIAL.x, 0, 1]}, strata=strata)
    test = tests_of_fit.test_of_fit("breslow_day", "logit", Estimates.empty(("x",), 1), design)
    assert (test.estimate[0], test.p_value[0]) == pytest.approx((expected.statistic, expected.pvalue))


def everything(y, x, z, s, **more):
    design = interacting(y, x, z, **more)
    estimates = fitted(design)
    pair = [interacting(y, value, z, **more) for value in (0, 1)]
    found = [standardised_contrast(name, "logit", estimates, design, *pair, True) for name in CONTRASTS]
    found += [prediction_metric(name, *fitted_means("logit", estimates, design), design) for name in METRICS]
    for name in tests_of_fit.TESTS:
        used = design_of(y, {"x": x}, strata=s, **more) if name == "breslow_day" else design
        found.append(tests_of_fit.test_of_fit(name, "logit", estimates, used, ("x", "x:z")))
    return np.array([astuple(inference) for inference in found])


def draw(rng, shape):
    x, z, s = rng.integers(2, size=shape), rng.integers(-6, 7, shape) / 3, rng.integers(3, size=shape)
    return rng.random(shape) < expit(0.5 * x + 0.6 * z), x, z, s


@pytest.mark.parametrize("weighted", [False, True])
def test_no_bit_depends_on_the_batch_or_the_padding(weighted):
    rng = np.random.default_rng(3)
    data, n_rows = draw(rng, (8, 300)), np.array([300, 0, 1, 6, 37, 64, 129, 251])
    weights = rng.random((8, 300)) * rng.integers(3, size=(8, 300)) if weighted else None
    together = everything(*data, n_rows=n_rows, weights=weights)
    assert np.isfinite(together[:, 0, -3:]).all()
    assert (np.isfinite(together[:, 0]) == (together[:, 5] < Status.INFINITE)).all()
    for r, n in enumerate(n_rows):
        rows = np.s_[r : r + 1, : max(n, 1)]
        own = weights[rows] if weighted else None
        alone = everything(*(column[rows] for column in data), n_rows=n_rows[r : r + 1], weights=own)
        np.testing.assert_array_equal(alone[..., 0], together[..., r])


def test_a_weight_is_so_many_copies():
    rng = np.random.default_rng(4)
    data, copies = draw(rng, 120), rng.integers(4, size=120)
    repeated = everything(*(np.repeat(column, copies) for column in data))
    np.testing.assert_allclose(everything(*data, weights=1.0 * copies), repeated, rtol=1e-7, atol=1e-9)


def test_auc_counts_a_tie_as_a_half():
    rng = np.random.default_rng(5)
    means, y = rng.integers(5, size=(20, 30)) / 4, rng.random((20, 30)) < 0.4
    auc = prediction_metric("auc", means, np.zeros(20, np.int8), design_of(y, {})).estimate
    pairs = [np.sign(risk[events, None] - risk[~events]) for risk, events in zip(means, y, strict=True)]
    np.testing.assert_allclose(auc, [(signs.mean() + 1) / 2 for signs in pairs])


def test_metrics_at_the_edges():
    means = np.array([[-0.1, 0.4, 0.6, 1 + 1e-15], [0.2, 0.2, 0.2, 0.2], [0.1, np.nan, 0.3, 0.4]])
    design, status = design_of([[0, 0, 1, 1]] * 3, {}), np.full(3, Status.BOUNDARY, np.int8)
    share = prediction_metric("out_of_range", means, status, design)
    np.testing.assert_array_equal(share.estimate, [0.25, 0, np.nan])
    assert share.status.tolist() == [Status.BOUNDARY, Status.BOUNDARY, Status.DEGENERATE]
    slope = prediction_metric("calibration_slope", means, status, design)
    np.testing.assert_array_equal(slope.estimate, [np.inf, np.nan, np.nan])
    intercept = prediction_metric("calibration_intercept", means, status, design)
    assert intercept.estimate[1] == pytest.approx(-logit(0.2))


def test_a_separated_fit_gives_no_value_and_passes_its_status_on():
    design = design_of([0, 0, 0, 1, 0, 1], {"x": np.array([0, 0, 0, 1, 1, 1])})
    brier = prediction_metric("brier", *fitted_means("logit", fitted(design), design), design)
    assert np.isnan(brier.estimate[0]) and brier.status[0] == Status.INFINITE


def test_an_empty_cell_makes_the_linear_models_ratio_infinite():
    y, x = np.r_[np.zeros(7), np.ones(3), np.zeros(6)], np.r_[np.zeros(7), np.ones(9)]
    ratio = contrast("risk_ratio", lambda x: design_of(y, {"x": x}), x, "linear")
    assert (ratio.estimate[0], ratio.status[0]) == (np.inf, Status.INFINITE) and np.isnan(ratio.p_value[0])


def test_an_aliased_column_matters_only_if_the_contrast_depends_on_it():
    def with_column(column):
        return lambda x: design_of(TRAIN.y, {"x": x, "z": TRAIN.z, "x:z": x * TRAIN.z, "extra": column})

    agrees(contrast("risk_ratio", with_column(3 - TRAIN.z), TRAIN.x), "logistic", "risk_ratio")
    confounded = contrast("risk_ratio", with_column(TRAIN.x + TRAIN.z), TRAIN.x)
    nobody_exposed = contrast("risk_ratio", with_column(TRAIN.time), 0)
    for ratio in (confounded, nobody_exposed):
        assert np.isnan(ratio.estimate[0]) and ratio.status[0] == Status.NOT_IDENTIFIED


def test_random_covariates_restore_coverage_of_the_populations_contrast():
    rng = np.random.default_rng(6)
    x, z = rng.integers(2, size=(2, 2000, 600))
    y = rng.random(x.shape) < expit(2.5 * (2 * x - 1) * (2 * z - 1))  # the true difference is 0
    rates = {
        random: np.mean(
            contrast("risk_difference", lambda x: interacting(y, x, z), x, random=random).p_value > 0.05
        )
        for random in (True, False)
    }
    assert rates[True] == pytest.approx(0.95, abs=0.015)
    # The coefficients account for only 4pq of the variance.
    share = 4 * expit(2.5) * expit(-2.5)
    assert rates[False] == pytest.approx(2 * ndtr(1.96 * np.sqrt(share)) - 1, abs=0.03)


def test_the_tests_have_their_size_under_the_null():
    rng = np.random.default_rng(7)
    x, z, s = (
        rng.integers(2, size=(2000, 600)),
        rng.normal(size=(2000, 600)),
        rng.integers(4, size=(2000, 600)),
    )
    y = rng.random(x.shape) < expit(-0.8 + 0.7 * x + 0.3 * s)
    grouped, smooth = design_of(y, {"x": x, "s": s}), design_of(y, {"x": x, "s": s, "z": z, "x:z": x * z})
    estimates = fitted(smooth)
    # Hosmer and Lemeshow's degrees of freedom are for continuous risks; clustered ones make it conservative.
    continuous = design_of(rng.random(x.shape) < expit(-0.5 + z), {"z": z})
    tests = [
        tests_of_fit.test_of_fit("pearson", "logit", fitted(grouped), grouped),
        tests_of_fit.test_of_fit("hosmer_lemeshow", "logit", fitted(continuous), continuous),
        tests_of_fit.test_of_fit("joint", "logit", estimates, smooth, ("z", "x:z")),
        tests_of_fit.test_of_fit("breslow_day", "logit", estimates, design_of(y, {"x": x}, strata=s)),
    ]
    assert [np.mean(test.p_value <= 0.05) for test in tests] == pytest.approx([0.05] * 4, abs=0.015)


def test_a_saturated_model_leaves_nothing_to_test():
    design = design_of(TRIAL.y, {"b": TRIAL.g == "b", "c": TRIAL.g == "c"})
    for name in ("pearson", "hosmer_lemeshow"):
        test = tests_of_fit.test_of_fit(name, "logit", fitted(design), design)
        assert np.isnan(test.p_value[0]) and test.status[0] == Status.DEGENERATE


def test_unsuitable_tests_are_refused():
    design = interacting(TRAIN.y, TRAIN.x, TRAIN.z)
    estimates = fitted(design)
    for name, options, message in [
        ("hosmer", {}, "unknown test"),
        ("breslow_day", {}, "one exposure and strata"),
        ("hosmer_lemeshow", {"groups": 2}, "3 or more groups"),
        ("hosmer_lemeshow", {"outcome": "count"}, "0 or 1"),
        ("joint", {"terms": ("x:zz",)}, "Did you mean 'x:z'"),
    ]:
        with pytest.raises(SimkitError, match=message):
            tests_of_fit.test_of_fit(name, "logit", estimates, design, **options)
    with pytest.raises(SimkitError, match="covariance"):
        tests_of_fit.test_of_fit("joint", "logit", replace(estimates, covariance=None), design, ("x",))
