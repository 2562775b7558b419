"""The two ways out: statsmodels, and a user's own function."""

import numpy as np
import pytest

import simkit
from simkit.errors import RunFailed
from simkit.inference.estimates import Status

VARIABLES = {"x": "normal(0, 1)", "s": "groups(20, count=5)", "y": {"coefficients": {"x": 0.5}}}
CODE = """
import simkit

def refit(data, rng, model):
    return simkit.fit("y ~ x", data, model=model)

def moody(data, rng, share):
    if rng.random() < share:
        raise ZeroDivisionError("not today")
    slope = data.x[data.y == 1].mean() - data.x[data.y == 0].mean()
    return {"x": {"estimate": slope, "se": 0.2}, "predict": lambda new: 0.5 + 0 * new.x}
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    return lambda name, **options: {
        "model": f"{tmp_path}/mine.py:{name}",
        "scale": "log_odds",
        "options": options,
    }


@pytest.mark.parametrize(
    ("ours", "theirs", "formula"),
    [
        ("logistic", {"class": "Logit"}, "y ~ x"),
        (
            "probit",
            {"class": "glm", "options": {"family": "Binomial", "link": "probit", "tol": 1e-12}},
            "y ~ x",
        ),
        ("modified_poisson", {"class": "poisson", "options": {"cov_type": "HC0"}}, "y ~ x"),
        ("linear", {"class": "ols"}, "y ~ x + C(s)"),
        ("multinomial", {"class": "mnlogit"}, "I(y + (s > 2)) ~ x"),
        (
            "conditional_logistic",
            {"class": "conditional_logit", "options": {"method": "newton"}},
            "y ~ x + strata(s)",
        ),
    ],
)
def test_statsmodels_agrees_with_the_built_in_model(toy, ours, theirs, formula):
    rows = toy(VARIABLES, formula, {"ours": ours, "theirs": {"model": "statsmodels", **theirs}}).rows(3)
    for label in {label for _, label in rows}:
        for name in ("estimate", "se", "lower", "p_value", "status"):
            np.testing.assert_allclose(
                getattr(rows["theirs", label], name), getattr(rows["ours", label], name), rtol=1e-4
            )


def test_a_function_may_return_a_fit(toy, own):
    estimands = {"x": "x", "brier": {"metric": "brier"}}
    rows = toy(
        VARIABLES,
        methods={"a": "firth", "b": own("refit", model="firth")},
        estimands=estimands,
        validation=50,
    ).rows(4)
    for label in estimands:
        np.testing.assert_allclose(rows["b", label].estimate, rows["a", label].estimate)
        np.testing.assert_allclose(rows["b", label].upper, rows["a", label].upper)


def test_an_exception_is_one_replicates_status(toy, own, capsys):
    study = toy(
        VARIABLES, methods={"m": own("moody", share=0.3)}, estimands={"x": "x", "brier": {"metric": "brier"}}
    )
    rows = study.rows(100)
    failed = rows["m", "x"].status == Status.ERROR
    assert 15 < failed.sum() < 45 and np.isnan(rows["m", "x"].lower).all()
    np.testing.assert_allclose(rows["m", "brier"].estimate, np.where(failed, np.nan, 0.25))
    assert simkit.run(study.document, replicates=100, jobs=1).summary.n_error[0] == failed.sum()
    assert capsys.readouterr().err.count("ZeroDivisionError: not today") == 1


def test_a_method_that_always_fails_fails_the_run(toy, own):
    with pytest.raises(RunFailed, match="every replicate"):
        toy(VARIABLES, methods={"m": own("moody", share=1)}).run()


def test_a_returned_fit_must_be_on_the_stated_scale(toy, own):
    with pytest.raises(simkit.SimkitError, match="a fit whose scale is log_risk"):
        toy(VARIABLES, methods={"m": own("refit", model="modified_poisson")}).rows(1)


@pytest.mark.parametrize(
    ("method", "estimand"),
    [
        ({"class": "wls", "options": {"weights": "t"}}, {"contrast": "risk_difference", "of": "x"}),
        ({"class": "negativebinomial"}, {"test": "pearson"}),
    ],
)
def test_what_statsmodels_fit_cannot_support_is_refused(toy, method, estimand):
    variables = {"x": "normal(0, 1)", "t": "uniform(1, 2)", "y": "poisson(3 * t)"}
    with pytest.raises(simkit.SimkitError, match="cannot give"):
        toy(
            variables, methods={"m": {"model": "statsmodels", **method}}, estimands={"e": estimand}, n=50
        ).rows(1)


def test_statsmodels_on_sparse_data(toy):
    theirs = {"model": "statsmodels", "class": "glm", "options": {"family": "poisson"}}
    rows = toy(
        {"x": "bernoulli(0.1)", "y": "bernoulli(0.4)"}, methods={"a": "poisson", "b": theirs}, n=20
    ).rows(40)
    for ours, expected in [
        (Status.INFINITE, Status.FALSE_CONVERGENCE),
        (Status.NOT_IDENTIFIED,) * 2,
        (Status.OK,) * 2,
    ]:
        assert set(rows["b", "x"].status[rows["a", "x"].status == ours]) == {expected}
