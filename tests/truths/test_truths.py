"""Truths against quadrature, and against fits to the population that use none of simkit."""

from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special, stats

from simkit import SimkitError
from simkit.inference.estimates import Status
from simkit.simulation import plan
from simkit.study.reading import read_study
from simkit.truths import integration, rules

NORMAL = "normal(0, 1)"
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
CONFOUNDED = {
    "z": NORMAL,
    "x": "bernoulli(expit(z))",
    "y": {"coefficients": {"Intercept": -1, "x": 0.6, "z": 0.9}},
}
CONTRASTS = {name: {"contrast": name, "of": "x"} for name in ("risk_ratio", "risk_difference", "odds_ratio")}


def agrees(truth, expected, source):
    assert truth.source == source
    assert truth.value == pytest.approx(expected, rel=1e-3)
    assert truth.se < 1e-3 * abs(expected)


def test_macular_hole():
    scenario = read_study(Path(__file__).parents[2] / "configs/macular_hole.yaml").scenarios[0]
    found = {method: truth for (method, _), truth in rules.truths(scenario, plan.pairs(scenario)).items()}
    for method in ("ml", "firth", "exact"):
        agrees(found[method], -0.016, "generating")
    # Over the whole sizes, weighted by their probabilities: statsmodels' Poisson GLM of the true risks, and
    # SciPy's maximum of the expected log-binomial likelihood with a risk of 1 at the least size, 100.
    agrees(found["poisson"], -0.0014604, "limit")
    agrees(found["log_binomial"], -0.0004028, "limit")


def test_marginal_contrasts_against_quadrature(toy):
    risks = [WEIGHTS @ special.expit(-1 + 0.6 * x + 0.9 * NODES) for x in (0, 1)]
    found = toy(CONFOUNDED, "y ~ x + z", estimands=CONTRASTS, n=10).truths()
    for name, transform in zip(CONTRASTS, (np.log, np.positive, special.logit), strict=True):
        agrees(found["ml", name], np.diff(transform(risks))[0], "population")


def test_a_contrast_on_correlated_covariates_among_kept_rows(toy):
    variables = {
        "z": {"draw": NORMAL, "count": 2},
        "x": "groups(5, 5)",
        "y": {"coefficients": {"x": 1, "z": 0.5}},
    }
    settings = {"correlations": [{"among": "z", "value": 0.5}], "keep": "z1 + z2 > 0"}
    half_normal = stats.halfnorm(scale=0.5 * np.sqrt(3))
    expected = half_normal.expect(lambda eta: special.expit(1 + eta) - special.expit(eta))
    agrees(
        toy(variables, "y ~ x + z", estimands=CONTRASTS, **settings).truths()["ml", "risk_difference"],
        expected,
        "population",
    )


def test_with_fixed_covariates_the_truth_is_the_samples(toy):
    study = toy(CONFOUNDED, "y ~ x + z", estimands=CONTRASTS, n=25, fixed=["x", "z"])
    z = study.dataset().z
    truth = study.truths()["ml", "risk_difference"]
    assert truth.value == pytest.approx(
        np.mean(special.expit(-0.4 + 0.9 * z) - special.expit(-1 + 0.9 * z)), abs=1e-14
    )
    assert truth.se == 0


@pytest.mark.parametrize(
    "data",
    [{}, {"fixed": ["x", "z", "w"]}, {"fixed": ["z"]}, {"fixed": ["z", "w"], "keep": "bernoulli(0.7)"}],
    ids=["random", "fixed", "partly fixed", "thinned"],
)
def test_contrasts_have_nominal_coverage(toy, data):
    # The interaction is strong, so that the spread of z is a large part of the contrast's variance.
    variables = {"w": NORMAL} | CONFOUNDED | {"y": {"coefficients": {"x": 0.3, "z": -2, "x:z": 4, "w": 0.3}}}
    summary = toy(variables, "y ~ x * z + w", estimands=CONTRASTS, n=1000, **data).run(2000).summary
    assert (np.abs(summary.coverage - 0.95) < 4 * np.sqrt(0.95 * 0.05 / 2000)).all()


@pytest.mark.parametrize(
    ("test", "model", "formula", "slope"),
    [
        ({"test": "pearson"}, "logistic", "y ~ x + C(g)", 0),
        ({"test": "hosmer_lemeshow"}, "logistic", "y ~ x + C(g) + z", 1),  # its theory needs continuous risks
        ({"test": "joint", "terms": ["z", "z:x"]}, "logistic", "y ~ x * z + C(g)", 0),
        ({"test": "breslow_day"}, "mantel_haenszel", "y ~ x + strata(g)", 0),
    ],
)
def test_tests_of_fit_hold_their_size(toy, test, model, formula, slope):
    variables = {"x": "groups(400, count=2)", "g": "categorical([0.3, 0.3, 0.4])", "z": NORMAL}
    variables["y"] = {"coefficients": {"x": 0.5, "C(g)": [0.3, -0.3], "z": slope}}
    size = toy(variables, formula, {"m": model}, {"t": test}).run(2000).summary.rejection_rate[0]
    assert abs(size - 0.05) < 4 * np.sqrt(0.95 * 0.05 / 2000)


def test_probit_limit_against_quadrature(toy):
    risks = special.expit(-1 + NODES)

    def loss(beta):
        eta = beta[0] + beta[1] * NODES
        return -WEIGHTS @ (risks * special.log_ndtr(eta) + (1 - risks) * special.log_ndtr(-eta))

    study = toy(
        {"x": NORMAL, "y": {"coefficients": {"Intercept": -1, "x": 1}}}, methods={"m": "probit"}, n=10
    )
    agrees(study.truths()["m", "x"], optimize.minimize(loss, [0, 0], tol=1e-10).x[1], "limit")


@pytest.mark.parametrize(
    ("x", "keep"),
    [("uniform(0, 2)", {}), ("2 - exponential(1, upper=2)", {}), ("uniform(0, 5)", {"keep": "x < 2"})],
)
def test_log_binomial_limit_is_constrained_over_the_support(toy, x, keep):
    grid = np.linspace(0, 2, 20_001)[1::2]
    density, risks = np.exp(grid) if "exponential" in x else 1.0, special.expit(-1 + 3 * grid)

    def loss(slope):  # with a risk of 1 at x = 2
        eta = slope * (grid - 2)
        return -np.sum(density * (risks * eta + (1 - risks) * np.log(-np.expm1(eta))))

    study = toy(
        {"x": x, "y": {"coefficients": {"Intercept": -1, "x": 3}}},
        methods={"m": "log_binomial"},
        n=10,
        **keep,
    )
    agrees(study.truths()["m", "x"], optimize.minimize_scalar(loss, bounds=(0.01, 2)).x, "limit")


def test_log_binomial_limit_on_an_unbounded_support(toy):
    def truth(slope):
        variables = {
            "x": "bernoulli(0.5)",
            "z": NORMAL,
            "y": {"coefficients": {"Intercept": -3, "x": 1, "z": slope}},
        }
        return toy(variables, "y ~ x + z", {"m": "log_binomial"}, n=10).truths()["m", "x"]

    assert truth(0.1).source == "none" and "unbounded" in truth(0.1).note
    agrees(truth(0), np.log(special.expit(-2) / special.expit(-3)), "limit")


def test_an_omitted_confounder_shows_as_bias(toy):
    agrees(toy(CONFOUNDED, n=10).truths()["ml", "x"], 0.6, "generating")
    unexposed = CONFOUNDED | {"y": {"coefficients": {"x": 0, "z": 1}}}
    assert toy(unexposed, n=10).truths()["ml", "x"].value == 0
    agrees(toy(CONFOUNDED, "y ~ C(x) + z", n=10).truths()["ml", "C(x)[T.1]"], 0.6, "generating")


@pytest.mark.parametrize(
    ("outcome", "formula", "expected"),
    [
        ({"coefficients": {"I(z - 60)": 0.05}}, "y ~ z", {"z": 0.05, "Intercept": -3}),
        ({"coefficients": {"tenth": 0.5, "I(1 - x)": 0.5}}, "y ~ x + z", {"z": 0.05, "x": -0.5}),
        ({"coefficients": {"x": -1, "x:z": 0.3}}, "y ~ x * I(z - 5)", {"x": 0.5, "I(z - 5)": 0}),
        ({"coefficients": {"x": -1, "x:z": 0.3}}, "y ~ x * I(z - 5) + tenth", {"x": 0.5}),
        ({"coefficients": {"x": -1, "x:z": 0.3}}, "y ~ x * scale(z)", {"x": 0.5, "x:scale(z)": 0.6}),
        ({"coefficients": {"x": 1}, "offset": "z / 4"}, "y ~ x + z", {"x": 1, "z": 0.25}),
        ({"coefficients": {"C(g)": [1, 3]}}, "y ~ C(g, reference=2)", {"C(g, reference=2)[T.1]": -2}),
        ({"coefficients": {"Intercept": -1, "g": 0.5}}, "y ~ 0 + C(g)", {"C(g)[0]": -1, "C(g)[2]": 0}),
    ],
)
def test_a_recoded_term_has_the_recoded_truth(toy, outcome, formula, expected):
    variables = {
        "x": "bernoulli(0.5)",
        "z": "normal(5, 2)",
        "tenth": "z / 10",
        "g": "groups(3, count=3)",
        "y": outcome,
    }
    found = toy(variables, formula, estimands={term: term for term in expected}).truths()
    assert {term: truth.value for (_, term), truth in found.items()} == pytest.approx(expected, rel=1e-3)


def test_a_function_that_looks_across_rows_has_the_right_population(toy, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def lowest(data, rng):\n    return data.z.to_numpy().argsort().argsort() < 30\n"
    )
    variables = {
        "z": NORMAL,
        "x": f"{tmp_path}/mine.py:lowest",
        "y": {"coefficients": {"x": 2}, "prevalence": 0.2},
    }
    assert toy(variables | {"p": "risk(y)"}, n=200).dataset().p.mean() == pytest.approx(0.2, abs=1e-9)


def test_a_generating_level_must_occur(toy):
    with pytest.raises(SimkitError, match="has the label 'drug'"):
        toy({"x": ["drug", "control"], "y": {"coefficients": {"x[T.Drug]": 1}}}).truths()


def test_given_truths(toy):
    methods = {"ml": "logistic", "rr": "modified_poisson"}
    found = toy(
        CONFOUNDED, methods=methods, estimands={"b": {"term": "x", "truth": {"log_risk": "log(2)"}}}, n=9
    ).truths()
    agrees(found["rr", "b"], np.log(2), "given")
    agrees(found["ml", "b"], 0.6, "generating")
    with pytest.raises(SimkitError, match="must be a mapping"):
        toy(CONFOUNDED, methods=methods, estimands={"b": {"term": "x", "truth": 0.6}}, n=9).truths()


def test_limit_under_case_control_sampling(toy):
    variables = {"x": "bernoulli(0.3)", "y": {"coefficients": {"Intercept": -3, "x": 1}}}
    rate = 0.7 * special.expit(-3) + 0.3 * special.expit(-2)
    estimands = {"a": {"term": "Intercept", "truth": "limit"}}
    truth = toy(variables, estimands=estimands, cases=10, controls=40).truths()["ml", "a"]
    assert truth.value == pytest.approx(-3 + np.log(10 / 40) - special.logit(rate), abs=1e-9)


@pytest.mark.parametrize(
    ("more", "formula", "model", "estimand", "message"),
    [
        ({}, "y ~ x", "modified_poisson", "x", "another link, and its formula lacks z"),
        ({"seen": "bernoulli(0.9 * y)"}, "seen ~ x + z", "logistic", "x", "not drawn from a regression"),
        (
            {"seen": "bernoulli(0.9 * y)"},
            "seen ~ x + z",
            "logistic",
            CONTRASTS["risk_ratio"],
            "another outcome",
        ),
        ({"w": "z + normal(0, 1)"}, "y ~ x + w", "logistic", "w", "leaves out z, and it converges to"),
        (
            {"w": "bernoulli(0.9 * x)"},
            "y ~ w + z",
            "logistic",
            {"contrast": "risk_ratio", "of": "w"},
            "gives w no effect",
        ),
        ({"xz": "x * z"}, "y ~ x + z + xz", "logistic", CONTRASTS["risk_ratio"], "would not move"),
        ({}, "y ~ x + I(z > 0)", "logistic", "I(z > 0)", "add `'I.z > 0.': 0`"),
        (
            {"y": {"coefficients": {"I(x + z^2)": 1}}},
            "y ~ x + z",
            "logistic",
            "x",
            r"leaves out I\(x \+ z\^2\)",
        ),
        ({"w": "normal(y, 1)"}, "y ~ x + z + w", "logistic", "w", "drawn from the outcome"),
        (
            {"y": {"coefficients": {"x:z": 1}}},
            "y ~ x",
            "logistic",
            "x",
            "leaves out x:z",
        ),
    ],
)
def test_a_truth_that_would_mislead_must_be_stated(toy, more, formula, model, estimand, message):
    with pytest.raises(SimkitError, match=message):
        toy(CONFOUNDED | more, formula, {"m": model}, {"e": estimand}, n=10).truths()


def test_cell_means_have_no_generating_truth_under_case_control_sampling(toy):
    with pytest.raises(SimkitError, match="moves the intercept"):
        toy(CONFOUNDED, "y ~ 0 + C(x) + z", cases=5, controls=5).truths()


def test_contrasts_are_refused_under_case_control_sampling(toy):
    with pytest.raises(SimkitError, match="case-control"):
        toy(CONFOUNDED, estimands=CONTRASTS, cases=5, controls=5).truths()


@pytest.mark.parametrize(
    ("model", "more"), [("firth", ""), ("exact", ""), ("conditional_logistic", " + strata(s)")]
)
def test_no_level_is_estimated_where_the_reference_level_is_absent(toy, model, more):
    variables = {
        "g": "categorical([0.05, 0.45, 0.45, 0.05])",
        "x": "groups(10, 10)",
        "s": "groups(5, count=4)",
    }
    variables["y"] = {"coefficients": {"C(g)": [1, 2, 0]}}
    study = toy(variables, f"y ~ C(g){more or ' + x'}", {"m": model})
    rows = study.rows(40)
    absent = np.array([0 not in set(study.dataset(replicate + 1).g) for replicate in range(40)])
    withdrawn = rows["m", "C(g)[T.1]"].status == Status.NOT_IDENTIFIED
    assert (
        absent.any() and withdrawn[absent].all() and np.isnan(rows["m", "C(g)[T.1]"].estimate[absent]).all()
    )
    if not more:  # within strata, other replicates can lack the comparison too
        assert not withdrawn[~absent].any() and not (rows["m", "x"].status == Status.NOT_IDENTIFIED).any()


@pytest.mark.parametrize(("x", "keep"), [("u < 0.0002", {}), ("bernoulli(0.5)", {"keep": "u < 0.0005"})])
def test_a_limit_that_rests_on_rare_rows(toy, x, keep):
    variables = {"u": "uniform(0, 1)", "x": x, "y": {"coefficients": {"Intercept": -2, "x": 1}}}
    truth = toy(variables, methods={"m": "modified_poisson"}, n=10, **keep).truths()["m", "x"]
    agrees(truth, np.log(special.expit(-1) / special.expit(-2)), "limit")


def test_a_limit_that_does_not_settle_is_no_truth(toy, monkeypatch):
    monkeypatch.setattr(integration, "ENOUGH_CELLS", 2**19)  # give up sooner
    truth = toy({"x": "t(2)", "y": {"coefficients": {"x": 0.5}}}, methods={"m": "linear"}, n=10).truths()[
        "m", "x"
    ]
    assert truth.source == "none" and "long tails" in truth.note


def test_scale_in_a_fixed_design_uses_the_rows_that_are_kept(toy):
    variables = {"x": list(range(20)), "y": {"link": "identity", "coefficients": {"x": 0.05}}}
    truth = toy(variables, "y ~ scale(x)", {"m": "linear"}, keep="x < 4").truths()["m", "scale(x)"]
    assert truth.value == pytest.approx(0.05 * np.std(range(4), ddof=1))


def test_a_limit_on_twenty_correlated_covariates_against_quadrature(toy):
    # The risk depends on one normal index, so the Poisson limit is a multiple of the generating slopes.
    variables = {"x": {"draw": NORMAL, "count": 20}, "y": {"coefficients": {"Intercept": -2, "x": 0.2}}}
    study = toy(
        variables,
        methods={"m": "modified_poisson"},
        estimands={"b": "x3"},
        n=50,
        correlations=[{"among": "x", "value": 0.1}],
    )
    spread = 0.2 * np.sqrt(20 + 380 * 0.1)
    risks = WEIGHTS * special.expit(-2 + spread * NODES)
    truth = study.truths()["m", "b"]
    assert truth.se < 2e-4 and truth.value == pytest.approx(
        0.2 * (risks @ NODES) / risks.sum() / spread, abs=2e-4
    )


def test_a_risk_above_one_only_far_in_the_tail_is_no_obstacle(toy):
    variables = {"x": NORMAL, "y": {"link": "log", "coefficients": {"Intercept": -5.5, "x": 1}}}
    agrees(toy(variables, methods={"m": "linear"}, n=10).truths()["m", "x"], np.exp(-5), "limit")
