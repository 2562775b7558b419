"""Tables and figures show the fits that the summary scored, and say what each value rests on."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

import simkit
from simkit.reporting.scored import scored_frames

FAULTS = Path(__file__).parents[1] / "faults"


def words(results):
    return " ".join(repr(results).split())


@pytest.fixture(scope="module")
def handled():
    return simkit.run(FAULTS / "drop_fallback_ignored.yaml", jobs=1, progress=False)


def test_figures_read_the_fits_that_were_scored(handled):
    for index, fits in scored_frames(handled, handled.summary):
        row, finite = handled.summary.loc[index], fits.estimate[np.isfinite(fits.estimate)]
        assert (len(finite), finite.mean()) == (row.n_estimates, pytest.approx(row["mean"]))


def test_a_zip_plot_has_the_summarys_coverage(handled):
    for method in ("glm_dropped", "hybrid"):
        row = handled.summary.set_index("method").loc[method]
        (axes,) = handled.plot("zip", methods=method).axes
        ends = [line.get_xdata() for line in axes.lines if len(line.get_xdata()) > 2]
        limits = np.concatenate(ends).reshape(-1, 3)[:, :2]
        missed = np.mean((limits[:, 0] > row.truth) | (limits[:, 1] < row.truth))
        assert missed == pytest.approx(1 - row.coverage, abs=0.006)
        assert np.ptp(axes.get_xlim()) < 20  # a separated fit's interval would reach into the thousands


def test_replaced_fits_are_not_also_called_failures(handled):
    text = words(handled)
    assert "fits of glm_dropped met `drop_if`, and count as failures" in text
    assert "fits of hybrid failed or met `drop_if`, and are scored with" in text
    assert "hybrid met" not in text


def test_a_measure_says_what_share_of_the_probability_it_rests_on():
    results = simkit.run(FAULTS / "noninferiority_denominator.yaml", jobs=1, progress=False)
    risks = [0.1, 0.015 / (0.9 + 0.015)]
    with_events = np.prod([1 - binom.pmf(0, 60, risk) for risk in risks])
    assert results.summary.prob_noninferior[0] == pytest.approx(with_events)
    assert "noninferior" in words(results) and "rest on 63% of the probability" in words(results)


def test_infinite_estimates_of_both_signs_are_treated_alike(run_study):
    variables = {"x": "groups(4, 4)", "y": {"coefficients": {"x": 0}}}
    measures = {"ratio": "mean(exp(estimate))", "positive": "mean(estimate > 0)"}
    results = run_study({"n": 8}, {"ml": "logistic"}, variables, measures=measures)
    estimates, row = results.replicates.estimate, results.summary.iloc[0]
    assert {np.inf, -np.inf} <= set(estimates)
    assert row.ratio == pytest.approx(np.exp(estimates[np.isfinite(estimates)]).mean())
    assert row.positive == pytest.approx((estimates.dropna() > 0).mean())
    assert "In ratio, infinite estimates of both signs are left out" in words(results)


def test_an_estimand_without_a_truth_shows_its_mean(run_study):
    estimands = {"slope": "x", "base": {"term": "Intercept", "truth": "none"}}
    results = run_study({"n": 400}, {"ml": "logistic"}, estimands=estimands)
    line = next(line for line in repr(results).splitlines() if line.startswith("base"))
    assert f"{results.summary['mean'][1]:.2f}"[:4] in line


def test_what_a_formula_leaves_out_is_named_beside_its_limit(run_study):
    variables = {"z": "normal(0, 1)", "x": "bernoulli(expit(z))", "y": {"coefficients": {"x": 0, "z": 1}}}
    results = run_study({"n": 100}, {"ml": "logistic"}, variables)
    assert "Left out by ml: z" in words(results) and f"{results.summary.limit[0]:.4g}" in words(results)
