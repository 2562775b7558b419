"""Contrasts and validation samples where rows share their groups' draws, and a contrast's default values."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import simkit
from simkit import SimkitError
from simkit.design.matrices import Design
from simkit.estimands.clusters import clustered_variance

FAULTS = Path(__file__).parents[1] / "faults"
DIFFERENCE = {"rd": {"contrast": "risk_difference", "of": "x"}}
SLOPE = {"slope": {"metric": "calibration_slope"}}


def summary_of(name):
    return simkit.run(FAULTS / name, jobs=1, progress=False).summary


def test_an_exposure_with_two_values_is_compared_at_them(toy):
    assert summary_of("contrast_default_values.yaml").truth[0] == pytest.approx(expit(-0.2) - expit(-1.4))
    variables = {"x": ["old", "new"] * 5, "y": {"coefficients": {"x[T.old]": 1}}}
    assert toy(variables, estimands=DIFFERENCE).truths()["ml", "rd"].value == pytest.approx(expit(1) - 0.5)


@pytest.mark.parametrize("x", ["normal(60, 10)", "1 + categorical([0.3, 0.3, 0.4])"])
def test_an_exposure_that_is_never_0_needs_its_values(toy, x):
    with pytest.raises(SimkitError, match="say which two to compare"):
        toy({"x": x, "y": {"coefficients": {"x": 0.01}}}, estimands=DIFFERENCE, n=10).truths()


def test_a_groups_covariate_counts_once_for_its_group():
    row = summary_of("contrast_se_per_covariate.yaml").iloc[0]
    assert row.model_se == pytest.approx(row.empirical_se, rel=0.06)
    assert row.coverage == pytest.approx(0.95, abs=0.02)


def test_crossed_groups_count_each_pair_of_rows_once():
    rng = np.random.default_rng(1)
    first, second = rng.integers(400, size=(2, 1, 3000))
    influence = rng.normal(size=400)[first] + rng.normal(size=400)[second]
    influence -= influence.mean()
    design = Design(("x",), np.ones((1, 1, 3000)), np.zeros((1, 3000)), np.array([3000]))
    shared = (first == first.T) | (second == second.T)
    variance, _ = clustered_variance(influence, [first, second], design)
    assert variance[0] == pytest.approx((influence @ shared @ influence.T).item() / 3000**2, rel=0.005)


def test_fixed_centres_keep_their_effects_in_a_validation_sample():
    assert summary_of("validation_redraws_centres.yaml")["mean"].tolist() == pytest.approx(
        [0.97, 0.79], abs=0.02
    )


@pytest.mark.parametrize("selection", [{}, {"require": "events > 500"}])
def test_so_do_random_centres_that_a_method_knows_by_label(toy, selection):
    variables = {"c": "groups(200, count=5)", "u": {"draw": "normal(0, 1)", "per": "c"}, "site": "c + 1"}
    variables["y"] = {"coefficients": {"u": 1}}
    study = toy(variables, "y ~ C(site)", estimands=SLOPE, validation=2000, **selection)
    slopes = study.rows(140)["ml", "slope"].estimate
    assert np.median(slopes) == pytest.approx(0.97, abs=0.05)
    np.testing.assert_array_equal(study.rows(9, start=131)["ml", "slope"].estimate, slopes[131:])


def test_a_contrast_with_a_term_for_each_centre_allows_for_new_centres(toy):
    variables = {
        "c": "groups(100, count=20)",
        "u": {"draw": "normal(0, 0.8)", "per": "c"},
        "x": "bernoulli(0.5)",
    }
    variables["y"] = {"coefficients": {"x": 1.5, "u": 1}}
    row = (
        toy(variables, "y ~ x + C(c)", estimands={"rr": {"contrast": "risk_ratio", "of": "x"}})
        .run(1000)
        .summary
    )
    assert row.coverage[0] == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("region", ["c // 2", "groups(400, count=5)"])
def test_a_region_keeps_its_effect_where_a_method_knows_its_centres(toy, region):
    variables = {
        "c": "groups(200, count=10)",
        "region": region,
        "v": {"draw": "normal(0, 1)", "per": "region"},
    }
    study = toy(variables | {"y": {"coefficients": {"v": 1}}}, "y ~ C(c)", estimands=SLOPE, validation=2000)
    assert np.median(study.rows(40)["ml", "slope"].estimate) == pytest.approx(0.95, abs=0.08)


def test_a_reference_that_reverses_the_default_values_is_refused(toy):
    variables = {"x": ["treated", "untreated"] * 5, "y": {"coefficients": {"x[T.treated]": 1}}}
    with pytest.raises(SimkitError, match="say which two"):
        toy(variables, "y ~ C(x, reference='untreated')", estimands=DIFFERENCE).truths()
