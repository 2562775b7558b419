"""Truths of random processes and formulas, against statsmodels' fit to a huge sample."""

import re

import formulaic
import numpy as np
import pytest
import statsmodels.api as sm

from simkit import SimkitError

GROUPS = 50_000  # of four rows
COVARIATES = {
    "c": f"groups(4, count={GROUPS})",
    "u": {"draw": "normal(0, 1)", "per": "c"},
    "a": "normal(1, 1)",
    "b": "uniform(-1, 2)",
    "z": "bernoulli(0.5)",
    "x": "bernoulli(expit(a - 1))",
    "mediator": "x * bernoulli(0.8)",
    "proxy": "a + normal(0, 1)",
    "total": "a + b",
    "noise": "normal(0, 1)",
}
GENERATING = ["a", "b", "z", "x", "x:z", "a:z", "I(a - 2)", "I(a + b)", "total", "mediator", "u"]
FITTED = [*GENERATING[:-1], "I(2 * b + 1)", "I(1 - x)", "I(a - b)", "proxy", "noise", "noise:z", "collider"]
# Each offset, with its summands under the names that `left_out` gives them.
OFFSETS = {
    "0.5 * (x + u)": {"x in the offset": "0.5 * x", "u in the offset": "0.5 * u"},
    "(b - 1) / 4": {"b in the offset": "b / 4", "a constant in the offset": "-0.25"},
    "0.3 * z": {"z in the offset": "0.3 * z"},
}


def random_design(rng):
    terms = rng.choice(GENERATING, rng.integers(1, 5), replace=False).tolist()
    coefficients = {term: rng.choice([-0.6, 0.4, 0.4, 0.7]).item() for term in terms}
    outcome = {"coefficients": {"Intercept": -1} | coefficients}
    if rng.random() < 0.3:
        outcome["offset"] = rng.choice(list(OFFSETS)).item()
    # Most formulas are near the generating one, so that every rule comes up.
    fitted = [term for term in terms if term != "u" and rng.random() < 0.7]
    fitted += rng.choice(FITTED, rng.integers(1, 3), replace=False).tolist()
    keep = {"keep": rng.choice(["z == 1", "a + b > 0.5"]).item()} if rng.random() < 0.25 else {}
    return outcome, list(dict.fromkeys(fitted)), keep


def column(term, data):
    return np.asarray(formulaic.model_matrix(f"0 + {term}", data)).ravel()


def fit(X, data, offset=None):
    model = sm.GLM(data.y.to_numpy(), X, sm.families.Binomial(), offset=offset)
    result = model.fit(method="newton", cov_type="cluster", cov_kwds={"groups": data.c.to_numpy(int)})
    return result.params[1:], result.bse[1:]


def what_is_left_out(names, outcome, data):
    total = np.zeros(len(data))
    for name in names.split(", "):
        if name in outcome["coefficients"]:
            total += outcome["coefficients"][name] * column(name, data)
        else:
            total += data.eval(OFFSETS[outcome["offset"]][name])
    return total


def check_design(toy, seed):
    """Check each term of one design, and name the rules that came up."""
    outcome, terms, keep = random_design(np.random.default_rng(seed))
    variables = COVARIATES | {"y": outcome, "collider": "y + b + normal(0, 1)"}
    formula = f"y ~ {' + '.join(terms)}"
    data = toy(variables, formula, **keep).dataset()
    X = np.column_stack([np.ones(len(data)), *(column(term, data) for term in terms)])
    if np.linalg.matrix_rank(X[:2000]) < X.shape[1]:
        return []
    estimates, errors = fit(X, data)
    rules = []
    for place, term in enumerate(terms):
        near = pytest.approx(estimates[place], abs=4.5 * errors[place])
        try:
            truth = toy(variables, formula, estimands={"e": term}, **keep).truths()["ml", "e"]
        except SimkitError as refusal:
            assert term not in outcome["coefficients"] or "leaves out" in str(refusal)
            assert float(re.search(r"converges to (\S+),", str(refusal))[1]) == near
            rules.append("refused")
            continue
        assert np.isnan(truth.limit) or truth.limit == near
        is_unlisted_zero = truth.value == 0 and term not in outcome["coefficients"]
        if truth.source == "population_averaged" or not (truth.left_out or "collider" in terms):
            assert truth.value == near
            rules.append(truth.source)
        elif is_unlisted_zero:
            assert truth.value == near
            rules.append("zero limit")
        else:
            # With what is left out as an offset, and no collider, the model is right.
            kept = [0, *(index + 1 for index, each in enumerate(terms) if each != "collider")]
            offset = what_is_left_out(truth.left_out, outcome, data) if truth.left_out else None
            right, right_errors = fit(X[:, kept], data, offset)
            own = kept.index(place + 1) - 1
            assert truth.value == pytest.approx(right[own], abs=4.5 * right_errors[own])
            rules.append("left out")
    return rules


def test_random_truths_agree_with_a_fit_to_a_huge_sample(toy):
    rules = {rule for seed in range(25) for rule in check_design(toy, seed)}
    assert rules == {"generating", "population_averaged", "left out", "zero limit", "refused"}


def test_a_count_has_a_limit(toy):
    counts = {"family": "poisson", "coefficients": {"x": 0.4}, "offset": "log(t)"}
    variables = {"x": "bernoulli(0.5)", "t": "1 + x", "y": counts}
    truths = toy(variables, "y ~ x", {"m": "poisson"}, {"x": {"term": "x", "truth": "limit"}}, n=50).truths()
    assert truths["m", "x"].value == pytest.approx(0.4 + np.log(2))
