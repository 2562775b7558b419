"""FLIC, FLAC, log-F and median bias reduction against R, and against their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from simkit.errors import SimkitError
from simkit.inference.estimates import Request, Status
from simkit.models.registry import check_design, fit_model, make_settings
from tests.models.samples import REFERENCE, assert_same, design_of, fit, stacked

DATA = pd.read_csv(REFERENCE / "bias_reduction" / "data.csv")
DESIGN = stacked(DATA, ["x1", "x2"])
WHOLE = Request(whole_fit=True)


@pytest.mark.parametrize(
    ("file", "model", "options"),
    [
        ("flac", "flac", {}),
        ("log_f_1", "log_f", {}),
        ("log_f_4", "log_f", {"m": 4}),
        ("median_bias_reduced", "median_bias_reduced", {}),
    ],
)
def test_numbers_are_rs(file, model, options):
    expected = pd.read_csv(REFERENCE / "bias_reduction" / f"{file}.csv")
    found = fit_model(
        stacked(DATA[DATA.set.isin(expected.set)], ["x1", "x2"]), make_settings(model, **options)
    )
    for column in expected.columns[2:]:
        np.testing.assert_allclose(getattr(found, column).ravel(), expected[column], atol=1e-7)


@pytest.mark.parametrize("model", ["flic", "flac", "log_f"])
def test_the_mean_risk_is_the_share_of_events(model):
    found = fit_model(DESIGN, make_settings(model), WHOLE)
    risks = expit(np.einsum("rj,rjn->rn", found.estimate, DESIGN.X) + DESIGN.offset)
    real = np.arange(DESIGN.y.shape[1]) < DESIGN.n_rows[:, None]
    np.testing.assert_allclose(risks.sum(axis=1, where=real), DESIGN.y.sum(axis=1), rtol=1e-9)
    own = np.log(np.where(DESIGN.y, risks, 1 - risks)).sum(axis=1, where=real)
    np.testing.assert_allclose(found.log_likelihood, own, rtol=1e-9)


def test_the_stored_sets_include_separated_ones():
    assert fit_model(DESIGN, make_settings("flac")).separation.any()


def test_flic_keeps_firths_slopes():
    flic, firth = (fit_model(DESIGN, make_settings(model)) for model in ("flic", "firth"))
    for name in ("estimate", "se", "lower", "upper", "p_value"):
        np.testing.assert_array_equal(getattr(flic, name)[:, 1:], getattr(firth, name)[:, 1:])


def test_flics_covariance_becomes_the_logistic_one():
    rng = np.random.default_rng(1)
    x, z = rng.normal(3, 1, (2, 40))
    design = design_of(rng.random(40) < expit(x - z), x, z, weights=np.full(40, 1e6))
    flic, plain = (fit_model(design, make_settings(model), WHOLE) for model in ("flic", "logistic"))
    np.testing.assert_allclose(flic.covariance, plain.covariance, rtol=1e-5)


def test_flic_needs_an_intercept():
    with pytest.raises(SimkitError, match="corrects the intercept"):
        check_design(
            make_settings("flic"), terms=("x",), outcome="binary", has_strata=False, has_offset=False
        )


@pytest.mark.parametrize(("events", "n"), [(0, 10), (3, 10), (25, 25)])
def test_median_bias_reduction_adds_a_sixth_to_one_proportion(events, n):
    table = fit("median_bias_reduced", design_of(np.arange(n) < events))
    assert expit(table.estimate.Intercept) == pytest.approx((events + 1 / 6) / (n + 1 / 3))


def test_the_median_adjusted_score_vanishes_on_sparse_data():
    rng = np.random.default_rng(2)
    for _ in range(40):
        X = np.column_stack([np.ones(16), rng.normal(size=(16, 3)), np.arange(16) < 3])
        y = rng.random(16) < expit(2 * X[:, 1] - 1)
        risk = expit(X @ fit("median_bias_reduced", design_of(y, *X.T[1:])).estimate.to_numpy())
        w = risk * (1 - risk)
        V = np.linalg.inv(X.T * w @ X)
        shift = -(w * (1 - 2 * risk)) @ (X @ V) ** 3 / (3 * V.diagonal())
        leverage = w * ((X @ V) * X).sum(axis=1)
        np.testing.assert_allclose(X.T @ (y - risk + leverage * (0.5 - risk) + w * (X @ shift)), 0, atol=1e-7)


def test_a_median_flow_that_runs_off_gives_no_estimate():
    # Two rows of this saturated model drift off together, in steps of ever fewer standard errors.
    columns = [
        [0.447, 23.602, 0.118, 1.526, 0.322],
        [463, 407, 498, 385, 663],
        [0, 1, 0, 1, 1],
        [-0.1, -0.7, 0.1, 0.2, 1.7],
    ]
    found = fit_model(design_of([0] * 5, *columns), make_settings("median_bias_reduced"))
    assert (found.status == Status.DEGENERATE).all() and np.isnan(found.estimate).all()


@pytest.mark.parametrize("model", ["flic", "flac", "median_bias_reduced"])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_rescaling_a_column_only_rescales_its_slope(model, scale):
    data = DATA[DATA.set == 2]
    moved = fit(model, design_of(data.y, data.x1, data.x2 * scale))
    moved.loc["x2", ["estimate", "se", "lower", "upper"]] *= scale
    assert_same(moved, fit(model, design_of(data.y, data.x1, data.x2)))


@pytest.mark.parametrize("scale", [1e-7, 1e3, 1e7])
def test_log_f_solves_its_score_equation_under_separation_at_any_scale(scale):
    x, y = scale * np.array([-3.0, -2, -1, 1, 2, 4]), np.array([0, 0, 0, 1, 1, 1])
    intercept, slope = fit("log_f", design_of(y, x)).estimate
    residuals = np.where(y, expit(-intercept - slope * x), -expit(intercept + slope * x))
    assert residuals @ x == pytest.approx(np.tanh(slope / 2) / 2, rel=1e-5)
