"""Every class and option that is offered, against statsmodels called directly."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import simkit
from simkit import SimkitError
from simkit.inference.estimates import Status
from simkit.methods.statsmodels_options import CLASSES, COLUMN

VARIABLES = {
    "g": "groups(4, count=30)",
    "t": list(range(4)) * 30,
    "u": {"draw": "normal(0, 0.7)", "per": "g"},
    "x": "normal(0, 1)",
    "z": "normal(0, 1)",
    "w": "1 + poisson(1)",
    "start": "uniform(0, 0.5)",
    "binary": {"coefficients": {"Intercept": -0.5, "x": 0.2, "u": 1}},
    "count": {"family": "poisson", "coefficients": {"Intercept": 0.5, "x": 0.2, "u": 1}},
    "grade": {"family": "ordinal", "cutpoints": [-0.7, 0.7], "coefficients": {"x": 0.5, "u": 1}},
    "size": "1 + round(exp(0.2 * x + u + normal(0, 0.3)), 1)",
}
OUTCOMES = dict.fromkeys(["logit", "probit", "conditional_logit"], "binary")
OUTCOMES |= dict.fromkeys(["mnlogit", "conditional_mnlogit", "ordinal_gee"], "grade")
OUTCOMES |= dict.fromkeys(["poisson", "negativebinomial", "conditional_poisson", "glm", "gee"], "count")
EXAMPLES = {
    "maxiter": 1,
    "tol": 0.3,
    "gtol": 0.05,
    "ctol": 1e3,
    "q": 0.3,
    "reml": False,
    "use_t": True,
    "exposure": "w",
    "weights": "w",
    "freq_weights": "w",
    "var_weights": "w",
    "status": "binary",
    "entry": "size_before",
    "time": "order",
}
VARIABLES |= {"size_before": "size * start", "order": "t + 2 * (t == 3)"}
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}
FAMILIES = {each.__name__.lower(): each for each in sm.families.Family.__subclasses__()}
LINKS = {
    name.lower(): getattr(sm.families.links, name)
    for name in ("Logit", "Probit", "CLogLog", "Log", "Identity")
}


def settings(name, option):
    """Give the outcome, the options to start from, and each change of one option."""
    offered, outcome = CLASSES[name].options, OUTCOMES.get(name, "size")
    base = {"groups": "g"} if "groups" in offered else {}
    base |= {"family": "poisson"} if "family" in offered else {}
    base |= {"cov_struct": "exchangeable"} if name == "gee" and option != "cov_struct" else {}
    match option:
        case "cov_kwds":
            base |= CLUSTERED | {"use_t": True}
            return (
                outcome,
                base,
                [{option: {"groups": "g", flag: False}} for flag in ("use_correction", "df_correction")],
            )
        case "groups":
            return outcome, base, [{"groups": "t"} if name == "mixedlm" else {"groups": "pairs"}]
        case "start_params":
            size = {"mnlogit": 6, "negativebinomial": 4}.get(name, 3)
            return outcome, base | {"maxiter": 2}, [{option: [0.1] * size}]
        case "link":
            outcome, base = "binary", base | {"family": "binomial"}
        case "tol" | "gtol" if name != "glm":
            base |= {"method": "newton" if option == "tol" else "bfgs"}
        case "time":
            base |= {"cov_struct": "autoregressive"}
        case "use_t" if name in ("ols", "wls"):
            return outcome, base, [{option: False}]
        case "use_t" if name == "negativebinomial":
            base |= {"cov_type": "HC0"}
        case "family":
            return "binary", base, [{option: each} for each in ("gaussian", "binomial", "negativebinomial")]
    values = offered[option] if isinstance(offered[option], tuple) else [EXAMPLES[option]]
    return outcome, base, [CLUSTERED if value == "cluster" else {option: value} for value in values]


def called_directly(name, outcome, options, data):
    """Give the estimates, errors and upper limits of x and z, for each equation in turn."""
    offered = CLASSES[name].options
    fit = {key: data[value].to_numpy() if offered[key] == COLUMN else value for key, value in options.items()}
    if "cov_kwds" in fit:
        fit["cov_kwds"] = fit["cov_kwds"] | {"groups": data.g.to_numpy()}
    if "family" in fit:
        fit["family"] = FAMILIES[fit["family"]](LINKS[fit.pop("link")]() if "link" in fit else None)
    if "cov_struct" in fit:
        fit["cov_struct"] = getattr(sm.cov_struct, fit["cov_struct"].title())()
    own = {
        "family",
        "cov_struct",
        "loglike_method",
        "ties",
        *(key for key in offered if offered[key] == COLUMN),
    }
    build = {key: fit.pop(key) for key in own & fit.keys()}
    if name == "conditional_mnlogit":
        fit["start_params"] = np.zeros(4)
    formula = f"{outcome} ~ {'' if CLASSES[name].has_intercept else '0 +'} x + z"
    model = getattr(smf, name)(formula, data=data, **build)
    result = model.fit(**fit)
    places = [model.exog_names.index(term) for term in "xz"]
    estimate, se = np.asarray(result.params)[places], np.asarray(result.bse)[places]
    if name == "conditional_mnlogit":  # its bse is laid out otherwise than its params
        se = np.sqrt(np.diag(result._results.normalized_cov_params)).reshape(2, 2)
    if name.endswith("mnlogit"):
        return estimate.T.ravel(), se.T.ravel()
    return estimate, se, np.asarray(result.conf_int())[places, 1]


@pytest.mark.parametrize(
    ("name", "option"), [(name, option) for name in CLASSES for option in CLASSES[name].options]
)
def test_an_option_is_passed_on_and_has_an_effect(toy, name, option):
    outcome, base, changes = settings(name, option)
    terms = [f"{k}:{term}" for k in (1, 2) for term in "xz"] if name.endswith("mnlogit") else ["x", "z"]
    estimands = {term: {"term": term, "truth": "none"} for term in terms}
    found = []
    for change in [{}, *changes]:
        method = {"model": "statsmodels", "class": name, "options": base | change}
        method |= {"scale": "log_hazard"} if name == "phreg" else {}
        study = toy(
            VARIABLES | {"pairs": "groups(2, count=60)"}, f"{outcome} ~ x + z", {"m": method}, estimands
        )
        rows = study.rows(1)
        ours = [[getattr(rows["m", term], key)[0] for term in terms] for key in ("estimate", "se", "upper")]
        with warnings.catch_warnings(action="ignore"):
            theirs = called_directly(name, outcome, base | change, study.dataset())
        np.testing.assert_allclose(ours[: len(theirs)], theirs, rtol=1e-7, err_msg=str(change))
        found.append(np.array(ours).tobytes())
    # One of the changes may be to the default, and no other two are alike.
    assert len(set(found)) >= max(len(changes), 2)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("conditional_logit", {"groups": "g", "cov_type": "HC0"}, "unknown option of conditional_logit"),
        ("quantreg", {"cov_type": "HC0"}, "unknown option of quantreg"),
        ("mixedlm", {"groups": "g", "cov_type": "HC0"}, "unknown option of mixedlm"),
        ("logit", {"cov_type": "HC3"}, "one of nonrobust, HC0, cluster"),
        ("glm", {"cov_type": "HC3"}, "one of nonrobust, HC0, cluster"),
        ("logit", {"covtype": "HC0"}, "Did you mean 'cov_type'"),
        ("logit", {"cov_kwds": {"groups": "g"}}, "go together"),
        ("logit", {"method": "bfgs", "tol": 1e-9}, "ignores `tol`"),
        ("gee", {}, "needs either `groups`"),
        ("nominal_gee", {"groups": "g"}, "offers no statsmodels class"),
    ],
)
def test_what_would_be_ignored_is_refused(toy, name, options, message):
    with pytest.raises(SimkitError, match=message):
        toy(VARIABLES, "binary ~ x", {"m": {"model": "statsmodels", "class": name, "options": options}}).rows(
            1
        )


@pytest.mark.parametrize("name", [name for name in CLASSES if "maxiter" in CLASSES[name].options])
def test_running_out_of_iterations_is_a_status(toy, name):
    outcome, base, (change,) = settings(name, "maxiter")
    method = {"model": "statsmodels", "class": name, "options": base | change}
    rows = toy(VARIABLES, f"{outcome} ~ x + z", {"m": method}).rows(1)
    assert {each.status[0] for each in rows.values()} == {Status.ITERATION_LIMIT}


def test_a_conditional_multinomial_fit_gives_the_same_bits_twice(toy):
    method = {"model": "statsmodels", "class": "conditional_mnlogit", "options": {"groups": "g"}}
    study = toy(VARIABLES, "grade ~ x", {"m": method})
    assert study.rows(1)["m", "2:x"].estimate == study.rows(1)["m", "2:x"].estimate


def test_an_ordinal_gee_reports_the_slope():
    study = Path(__file__).parents[1] / "faults/statsmodels_ordinal_gee.yaml"
    means = simkit.run(study, jobs=1, progress=False, replicates=3).summary["mean"]
    assert means.tolist() == pytest.approx([means[0]] * 3, abs=0.02)


def test_an_exposure_is_an_offset_to_the_truth_too(toy):
    variables = {"x": "normal(0, 1)", "t": "exp(x + normal(0, 1))"}
    variables["y"] = {"family": "poisson", "coefficients": {"x": 0.3}, "offset": "log(t)"}
    method = {"model": "statsmodels", "class": "poisson", "options": {"exposure": "t"}}
    truth = toy(variables, methods={"m": method}, n=50).truths()["m", "x"]
    assert (truth.value, truth.limit, truth.left_out) == (0.3, 0.3, "")


@pytest.mark.parametrize("name", [name for name in CLASSES if CLASSES[name].takes_offset])
def test_an_offset_moves_its_own_coefficient(toy, name):
    options = {"groups": "g"} if "groups" in CLASSES[name].options else {}
    method = {"model": "statsmodels", "class": name, "options": options}
    method |= {"scale": "log_hazard"} if name == "phreg" else {}
    outcome = OUTCOMES.get(name, "size")
    plain, moved = (
        toy(VARIABLES, f"{outcome} ~ x{more}", {"m": method}, {"x": "x"}).rows(1)["m", "x"].estimate[0]
        for more in ("", " + offset(0.25 * x)")
    )
    assert moved == pytest.approx(plain - 0.25, abs=1e-3)


@pytest.mark.parametrize(
    ("method", "ours", "more"),
    [
        ({"class": "conditional_logit"}, "conditional_logistic", " + strata(g)"),
        ({"class": "conditional_poisson"}, "poisson", " + C(g)"),
        ({"class": "glm", "options": {"family": "negativebinomial"}}, "poisson", ""),
    ],
)
def test_an_infinite_estimate_is_never_ok(toy, method, ours, more):
    variables = {"g": "groups(8, count=3)", "x": "bernoulli(0.2)", "y": "bernoulli(0.3)"}
    theirs = {"model": "statsmodels", "formula": "y ~ x + strata(g)" if more else "y ~ x"} | method
    rows = toy(variables, f"y ~ x{more}", {"a": ours, "b": theirs}, {"x": "x"}).rows(30)
    infinite, finite = (rows["a", "x"].status == status for status in (Status.INFINITE, Status.OK))
    assert infinite.any() and not (rows["b", "x"].status[infinite] == Status.OK).any()
    assert (rows["b", "x"].status[finite] == Status.OK).mean() > 0.8
