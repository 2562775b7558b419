"""Which truth a term gets, against closed forms and quadrature."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special

from simkit import SimkitError
from simkit.simulation import plan
from simkit.study.reading import read_study
from simkit.truths import rules

FAULTS = Path(__file__).parents[1] / "faults"
NORMAL = "normal(0, 1)"
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
CENTRES = {
    "c": "groups(10, count=20)",
    "u": {"draw": "normal(0, 1.5)", "per": "c"},
    "x": "bernoulli(0.5)",
    "y": {"coefficients": {"Intercept": -1, "x": 0.7, "u": 1}},
}


def only_truth(name):
    scenario = read_study(FAULTS / name).scenarios[0]
    (truth,) = rules.truths(scenario, plan.pairs(scenario)).values()
    return truth


def averaged(slope, sd, transform=special.logit):
    risks = [WEIGHTS @ special.expit(-1 + slope * x + sd * NODES) for x in (0, 1)]
    return np.diff(transform(risks))[0]


@pytest.mark.parametrize(
    ("name", "expected", "source"),
    [
        ("truth_combined_term.yaml", 0.5, "generating"),
        ("truth_subgroup_keep.yaml", 1.0, "generating"),
        ("truth_offset_with_latent.yaml", averaged(0.7, 0.2), "population_averaged"),
        ("truth_marginal.yaml", averaged(np.log(3), 1.5), "population_averaged"),
    ],
)
def test_truths_that_no_listed_number_gives(name, expected, source):
    truth = only_truth(name)
    assert (truth.value, truth.source) == (pytest.approx(expected, rel=1e-3), source)


def test_an_assignment_that_acts_through_adherence_is_refused_with_its_limit():
    limit = special.logit(0.8 * special.expit(-0.3) + 0.2 * special.expit(-1)) + 1
    with pytest.raises(SimkitError, match=rf"leaves out took, and it converges to {limit:.4f}.*`arm: 0`"):
        only_truth("truth_zero_upstream.yaml")


def test_a_misclassified_exposure_is_refused():
    with pytest.raises(SimkitError, match="leaves out x, and it converges to"):
        only_truth("truth_zero_proxy.yaml")


@pytest.mark.parametrize(
    "earlier",
    [
        {"w": NORMAL, "x": "w + normal(0, 1)"},
        {"t": NORMAL, "w": "t + normal(0, 1)", "x": "t + normal(0, 1)"},
        {"x": NORMAL, "w": "bernoulli(expit(x))"},
    ],
    ids=["Berkson error", "two noisy measures", "confounded"],
)
@pytest.mark.parametrize("estimand", ["w", {"contrast": "risk_difference", "of": "w", "values": [0, 1]}])
def test_an_associated_term_is_zero_only_if_listed(toy, earlier, estimand):
    def truth(coefficients):
        variables = earlier | {"y": {"coefficients": coefficients}}
        return toy(variables, "y ~ w", estimands={"e": estimand}, n=10).truths()["ml", "e"]

    if estimand == "w" or earlier["x"] != "w + normal(0, 1)":  # there, setting w does change the risk
        with pytest.raises(SimkitError, match="converges to"):
            truth({"x": 0.7})
        listed = truth({"x": 0.7, "w": 0})
        assert listed.value == 0 and listed.limit > 0.05
    else:
        assert truth({"x": 0.7}).value > 0.05


def test_an_unlisted_term_whose_limit_is_zero_is_zero(toy):
    # Given x, w says nothing of the outcome, though it is made from x.
    variables = {"z": NORMAL, "x": "bernoulli(0.5)", "w": "x + normal(0, 1)"}
    variables["y"] = {"coefficients": {"x": 1, "z": 1}}
    truth = toy(variables, "y ~ x + w", n=10).truths()["ml", "w"]
    assert (truth.value, truth.limit, truth.left_out) == (0, 0, "z")


def test_equally_small_choices_that_disagree_are_refused(toy):
    # Without the first term the rest is 2 (a + b), and without the last it is a + b.
    variables = {"a": NORMAL, "b": NORMAL, "y": {"coefficients": {"a": 1, "b": 1, "I(2 * a + b)": 1}}}
    with pytest.raises(SimkitError, match="converges to"):
        toy(variables, "y ~ I(a + b)", n=10).truths()


def test_the_limit_shows_what_an_omitted_covariate_does(toy):
    variables = {"z": NORMAL, "x": "bernoulli(0.5)", "y": {"coefficients": {"Intercept": -1, "x": 1, "z": 2}}}
    truth = toy(variables, n=10).truths()["ml", "x"]
    assert (truth.value, truth.left_out) == (1, "z")
    assert truth.limit == pytest.approx(averaged(1, 2), rel=1e-3)


@pytest.mark.parametrize(
    ("method", "formula", "expected"),
    [
        ("logistic", "y ~ x", averaged(0.7, 1.5)),
        ("modified_poisson", "y ~ x", averaged(0.7, 1.5, np.log)),
        ("logistic", "y ~ x + C(c)", 0.7),
        ("logistic", "y ~ x + u", 0.7),
        ("conditional_logistic", "y ~ x + strata(c)", 0.7),
        ({"model": "statsmodels", "class": "conditional_logit", "options": {"groups": "c"}}, "y ~ x", 0.7),
    ],
)
def test_a_model_that_holds_the_groups_is_conditional_and_any_other_averaged(toy, method, formula, expected):
    truth = toy(CENTRES, formula, {"m": method}, {"x": "x"}).truths()["m", "x"]
    assert truth.value == pytest.approx(expected, rel=1e-3)


def test_a_group_effect_that_confounds_shows_as_bias(toy):
    truth = toy(CENTRES | {"x": "bernoulli(expit(u))"}).truths()["ml", "x"]
    assert (truth.value, truth.source, truth.left_out) == (0.7, "generating", "u") and truth.limit > 1


def test_a_redrawn_group_effect_has_no_truth_and_a_fixed_one_has(toy):
    assert toy(CENTRES, "y ~ x + C(c)").truths()["ml", "C(c)[T.1]"].source == "none"
    study = toy(CENTRES, "y ~ x + C(c)", fixed=["u"])
    effects = study.dataset().groupby("c").u.first()
    assert study.truths()["ml", "C(c)[T.1]"].value == pytest.approx(effects[1] - effects[0])


def test_a_function_that_leaves_out_a_group_effect_must_be_given_a_truth(toy, tmp_path):
    (tmp_path / "mine.py").write_text("def fit(data, rng):\n    return {'x': {'estimate': 0}}\n")
    methods = {"m": {"model": f"{tmp_path}/mine.py:fit", "scale": "log_odds"}}
    with pytest.raises(SimkitError, match="conditional or a population-averaged"):
        toy(CENTRES, methods=methods).truths()
    assert toy(CENTRES, "y ~ x + strata(c)", methods).truths()["m", "x"].value == 0.7


@pytest.mark.parametrize("age", ["normal(50, 10)", "floor(uniform(4, 8))"])
def test_matched_sets_hold_the_matching_variables(toy, age):
    variables = {"age": age, "w": "normal(age, 1)", "x": "bernoulli(0.3)"}
    variables["y"] = {"coefficients": {"Intercept": -4, "x": 0.7, "sqrt(abs(age))": 0.3}}
    sampling = {"matched": {"by": ["age"], "sets": 20, "controls": 2}}
    found = toy(variables, "y ~ x + w + strata(set)", {"m": "conditional_logistic"}, **sampling).truths()
    assert [(each.value, each.limit, each.left_out) for each in found.values()] == [
        (0.7, 0.7, ""),
        (0, 0, ""),
    ]


def test_a_scaled_term_is_converted_even_where_something_is_left_out(toy):
    variables = {"z": "normal(5, 3)", "w": NORMAL, "y": {"coefficients": {"z": 0.2, "w": 1}}}
    assert toy(variables, "y ~ scale(z)", n=10).truths()["ml", "scale(z)"].value == pytest.approx(
        0.6, rel=1e-3
    )


def test_no_limit_is_claimed_for_a_model_with_a_term_for_each_centre(toy):
    confounded = CENTRES | {"x": "bernoulli(expit(u))"}
    with pytest.raises(SimkitError, match="cannot compute the limit"):
        toy(confounded, "y ~ x + C(c)", {"m": "linear"}, {"x": "x"}).truths()
    estimands = {"rd": {"contrast": "risk_difference", "of": "x"}}
    assert np.isnan(toy(confounded, "y ~ x + C(c)", estimands=estimands).truths()["ml", "rd"].limit)


def test_a_gee_averages_over_the_groups_that_strata_names(toy):
    method = {"model": "statsmodels", "class": "gee", "options": {"family": "binomial"}}
    truth = toy(CENTRES, "y ~ x + strata(c)", {"m": method}).truths()["m", "x"]
    assert truth.value == pytest.approx(averaged(0.7, 1.5), rel=1e-3)


def test_a_mixed_model_is_not_taken_to_be_right_where_it_is_not(toy):
    methods = {"m": {"model": "statsmodels", "class": "mixedlm", "options": {"groups": "c"}}}
    variables = CENTRES | {"u": {"draw": "uniform(0, 0.3)", "per": "c"}, "x": "bernoulli(3 * u)"}
    variables["y"] = {"link": "identity", "coefficients": {"Intercept": 0.1, "x": 0.2, "u": 1}}
    truth = toy(variables, methods=methods).truths()["m", "x"]
    assert truth.value == 0.2 and np.isnan(truth.limit)
    with pytest.raises(SimkitError, match="mean of the group effects"):
        toy(variables, methods=methods, estimands={"a": "Intercept"}).truths()


def test_a_matching_variable_is_not_zero_unless_listed(toy):
    variables = {"sex": "bernoulli(0.5)", "x": "bernoulli(0.2 + 0.5 * sex)", "y": {"coefficients": {"x": 1}}}
    with pytest.raises(SimkitError, match="`sex: 0`"):
        toy(variables, "y ~ x + sex", matched={"by": ["sex"], "sets": 20}).truths()
