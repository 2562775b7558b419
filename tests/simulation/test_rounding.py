"""Rounding error in a fit must not pass for a result."""

import numpy as np

from simkit.inference.estimates import Status


def test_a_contrast_pinned_by_a_constraint_has_no_test(toy):
    variables = {
        "x": "bernoulli(0.5)",
        "z": "bernoulli(0.5)",
        "y": {"coefficients": {"Intercept": 1, "z": 2}},
    }
    estimands = {
        "x": "x",
        **{name: {"contrast": name, "of": "x"} for name in ("risk_ratio", "risk_difference")},
    }
    rows = toy(variables, "y ~ x + z", {"m": "log_binomial"}, estimands, n=30).rows(2000)
    pinned = rows["m", "x"].se == 0
    assert pinned.sum() > 100
    for name in estimands:
        assert np.isnan(rows["m", name].p_value[pinned]).all()


def test_equal_risks_are_tied(toy):
    estimands = {"x": "x", **{name: {"metric": name} for name in ("auc", "calibration_slope")}}
    variables = {"x": "floor(uniform(0, 3))", "y": "bernoulli(0.5)"}
    rows = toy(variables, methods={"m": "modified_poisson"}, estimands=estimands, n=12).rows(2000)
    flat = np.abs(rows["m", "x"].estimate) < 1e-10
    assert flat.sum() > 50
    np.testing.assert_allclose(rows["m", "auc"].estimate[flat & np.isfinite(rows["m", "auc"].estimate)], 0.5)
    assert (rows["m", "calibration_slope"].status[flat] == Status.DEGENERATE).all()
