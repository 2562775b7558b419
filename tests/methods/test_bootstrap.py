"""The bootstrap, against R's boot on the same resamples, and by what it resamples."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simkit
from simkit.design.batch import Batch
from simkit.design.resamples import Units
from simkit.errors import SimkitError
from simkit.inference.bootstrap import bootstrap_inference
from simkit.methods.steps import bootstrap
from simkit.models.registry import MODELS
from simkit.numerics.random_streams import generator

REFERENCE = Path(__file__).parent.parent / "reference/steps"
DATA = pd.read_csv(REFERENCE / "data.csv")
KINDS = ["percentile", "normal", "bca"]
VARIABLES = {"a": "bernoulli(0.5)", "x": "normal(0, 1)", "y": {"coefficients": {"a": 0.5, "x": 0.7}}}
SPY = """
import numpy as np

def spy(data, rng, what):
    return {"a": {"estimate": float(eval(what, {"d": data, "np": np, "rng": rng}))}}
"""


def resamples_of(data, count):
    units = Units(Batch({"y": data.y.to_numpy()[None]}, np.array([len(data)])), (), ())
    return next(units.resamples(generator(1, ("bootstrap",), 0), count, count)).weights


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_are_those_of_boot(kind):
    expected = pd.read_csv(REFERENCE / "bootstrap.csv").query("interval == @kind").set_index("quantity")
    fit = simkit.fit("y ~ a + x", DATA, level=0.9, bootstrap={"resamples": 200, "interval": kind})
    found = pd.concat([fit.table[1:], fit.contrast("risk_ratio", "a").to_frame().T])
    columns = ["se", "lower", "upper"]
    np.testing.assert_allclose(found[columns].astype(float), expected[columns], atol=1e-7)
    np.testing.assert_allclose(np.diag(fit.covariance), fit.table.se**2)
    assert fit.predict({"a": 0, "x": 0}).log_odds_se[0] == pytest.approx(fit.table.se["Intercept"])


@pytest.mark.parametrize("kind", KINDS)
def test_the_p_value_is_the_level_at_which_the_interval_reaches_zero(kind):
    rng = np.random.default_rng(3)
    for _ in range(100):
        estimate, skew = rng.normal(0, 1), rng.uniform(-0.1, 0.1) * (kind == "bca")
        values = estimate + rng.gamma(9, 1 / 3, 500) - 3
        p = bootstrap_inference(estimate, values, kind, 0.95, skew)[3]
        if 0.01 < p < 0.99:
            limits = bootstrap_inference(estimate, values, kind, 1 - p, skew)[1:3]
            assert min(np.abs(limits)) < 1e-7


def test_intervals_cover(toy):
    methods = {kind: {"model": "firth", "bootstrap": {"resamples": 199, "interval": kind}} for kind in KINDS}
    estimands = {"x": "x", "rr": {"contrast": "risk_ratio", "of": "a"}}
    summary = toy(VARIABLES, "y ~ a + x", methods, estimands, n=200).run(500).summary
    assert len(summary) == 6
    assert ((summary.coverage - 0.95).abs() < 3.5 * np.sqrt(0.95 * 0.05 / 500)).all()


def test_failed_resamples_are_counted_and_infinite_ones_keep_their_rank():
    data = pd.DataFrame({"a": [0] * 20 + [1] * 20, "y": [1] * 8 + [0] * 12 + [1] * 2 + [0] * 18})
    cells = resamples_of(data, 400) @ pd.get_dummies(2 * data.a + data.y).to_numpy(float)
    with np.errstate(divide="ignore"):
        log_odds_ratios = np.log(cells) @ [1, -1, -1, 1]
    fit = simkit.fit("y ~ a", data, bootstrap=400)
    assert fit.details["failed_resamples"] == np.isinf(log_odds_ratios).sum() > 20
    assert fit.table.lower["a"] == -np.inf
    assert fit.table.se["a"] == pytest.approx(log_odds_ratios[np.isfinite(log_odds_ratios)].std(ddof=1))
    assert f"In {fit.details['failed_resamples']:.0f} of the resamples" in fit.summary()


@pytest.mark.parametrize("model", MODELS)
def test_every_model_is_refitted_to_each_resample(model):
    stratified = MODELS[model].strata == "required"
    data = DATA.assign(s=0)
    formula = "y ~ a + strata(s)" if stratified else "y ~ a"
    options = {"resamples": 5, "interval": "normal", **({"strata": "within"} if stratified else {})}
    each = [simkit.fit(formula, data, model, weights=counts).table for counts in resamples_of(data, 5)]
    term = each[0].index[each[0].index.str.endswith("a")][0]
    found = simkit.fit(formula, data, model, bootstrap=options).table.se[term]
    assert found == pytest.approx(np.std([table.estimate[term] for table in each], ddof=1), rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "data", "constant", "varying"),
    [
        ("y ~ a", {"n": 40}, "len(d)", "d.y.sum()"),
        ("y ~ a", {"cases": 15, "controls": 25}, "d.y.sum()", "d.a.sum()"),
        ("y ~ a + strata(g)", {"n": 40}, "d.g.sum()", "d.a.sum()"),
        ("y ~ a", {"matched": {"by": "g", "sets": 12}}, "d.groupby('set').y.sum().prod()", "d.a.sum()"),
        ("y ~ a + strata(c)", {"n": 40}, "d.groupby('c').u.nunique().eq(1).sum()", "d.u.nunique()"),
    ],
)
def test_resamples_keep_what_the_design_fixed(toy, tmp_path, formula, data, constant, varying):
    (tmp_path / "spy.py").write_text(SPY)
    variables = {"a": "bernoulli(0.5)", "g": "bernoulli(0.5)", "y": {"coefficients": {"a": 0.5}}}
    if "(c)" in formula:
        groups = {"c": "groups(4, count=10)", "u": {"draw": "normal()", "per": "c"}}
        variables = groups | variables | {"y": {"coefficients": {"a": 0.5, "u": 1}}}
    methods = {
        what: {
            "model": f"{tmp_path}/spy.py:spy",
            "scale": "log_odds",
            "options": {"what": what},
            "bootstrap": 40,
        }
        for what in (constant, varying)
    }
    rows = toy(variables, formula, methods, **data).rows(2)
    assert (rows[constant, "a"].se == 0).all() and (rows[varying, "a"].se > 0).all()


def test_copies_of_a_matched_set_are_separate_sets():
    # In 1:1 pairs the estimate is the log ratio of the two kinds of discordant pair.
    exposures = np.repeat([[1, 0], [0, 1], [1, 1]], [30, 15, 10], axis=0)
    data = pd.DataFrame({"a": exposures.ravel(), "y": [1, 0] * 55, "pair": np.repeat(np.arange(55), 2)})
    chosen = (generator(1, ("bootstrap",), 0).random((60, 55)) * 55).astype(int)
    expected = np.log((chosen < 30).sum(axis=1) / ((chosen >= 30) & (chosen < 45)).sum(axis=1)).std(ddof=1)
    options = {"resamples": 60, "strata": "whole", "interval": "bca"}
    fit = simkit.fit("y ~ a + strata(pair)", data, "conditional_logistic", bootstrap=options)
    assert fit.table.se["a"] == pytest.approx(expected)
    with pytest.raises(SimkitError, match="say how to resample the strata"):
        simkit.fit("y ~ a + strata(pair)", data, "conditional_logistic", bootstrap=60)


def test_memory_does_not_grow_with_the_resamples_nor_results_change_with_their_batches(monkeypatch):
    def peak(resamples):
        tracemalloc.start()
        simkit.fit("y ~ a + x", DATA, bootstrap=resamples)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    whole = simkit.fit("y ~ a + x", DATA, bootstrap={"interval": "bca"}).table
    # All that is kept of a resample is its three estimates, a few times over.
    assert peak(30_000) - peak(3_000) < 27_000 * 3 * 8 * 4
    monkeypatch.setattr(bootstrap, "_CELLS", 5000)
    assert whole.equals(simkit.fit("y ~ a + x", DATA, bootstrap={"interval": "bca"}).table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bootstrap": 20}, "takes 39 to 1,000,000 resamples"),
        ({"bootstrap": 10**9}, "takes 39 to 1,000,000 resamples"),
        ({"bootstrap": 99.5}, "whole number"),
        ({"bootstrap": {"interval": "basic"}}, "unknown interval 'basic'"),
        ({"bootstrap": {"resample": 100}}, "resamples"),
        ({"bootstrap": {"strata": "whole"}}, r"formula with strata\(\)"),
        ({"bootstrap": 100, "interval": "profile"}, "would do nothing"),
        ({"bootstrap": 100, "weights": "w"}, "whole numbers"),
        ({"bootstrp": 100}, "bootstrap"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(SimkitError, match=message):
        simkit.fit("y ~ a", DATA, **options)


def test_resamples_that_may_fill_a_tail_are_not_left_out_of_an_interval():
    data = pd.DataFrame({"a": [0] * 100 + [1] * 100, "y": [1] * 6 + [0] * 94 + [1] + [0] * 99})
    fit = simkit.fit("y ~ a", data, bootstrap=400)
    assert fit.contrast("risk_difference", "a")[["lower", "upper", "p_value"]].isna().all()
    assert fit.covariance.isna().all(axis=None) and fit.table.upper.notna().all()


def test_an_aliased_column_costs_the_others_nothing():
    fits = [simkit.fit(f"y ~ {terms}", DATA.assign(copy=DATA.a), bootstrap=50) for terms in ("a + copy", "a")]
    pd.testing.assert_frame_equal(fits[0].table[:2], fits[1].table)


def test_what_resampling_would_get_wrong_is_refused(toy):
    with pytest.raises(SimkitError, match=r"its own scale\(\)"):
        simkit.fit("y ~ scale(x)", DATA, bootstrap=50).predict()
    methods = {"m": {"model": "conditional_logistic", "bootstrap": 50}}
    with pytest.raises(SimkitError, match="strata are so small"):
        toy({"s": "groups(4, count=50)", **VARIABLES}, "y ~ x + strata(s)", methods).truths()
