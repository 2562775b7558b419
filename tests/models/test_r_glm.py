"""`algorithm: r_glm` against what R's glm reported on 1,000 sparse data sets."""

import numpy as np
import pandas as pd
import pytest

from simkit.inference.estimates import Request, Separation, Status
from simkit.models.registry import MODELS, fit_model, make_settings
from tests.models.samples import REFERENCE, design_of, fit, stacked

DESIGN = stacked(pd.read_csv(REFERENCE / "r_glm" / "data.csv.xz"), ["x1", "x2", "x3"])
FITS = dict(list(pd.read_csv(REFERENCE / "r_glm" / "fits.csv.xz").groupby("model")))


def like_r(model, **options):
    return fit_model(DESIGN, make_settings(model, algorithm="r_glm", **options), Request(frozenset({"x1"})))


@pytest.mark.parametrize("model", FITS)
def test_convergence_estimates_and_errors_are_rs(model):
    # Where R's own answer changes with the order of the rows, there is nothing to agree with.
    stable = FITS[model].stable.to_numpy() == 1
    assert stable.sum() >= (970 if model == "log_binomial" else 1000)
    found, expected = like_r(model), FITS[model][stable]
    endings = {Status.NOT_CONVERGED: "error", Status.ITERATION_LIMIT: "iteration_limit"}
    assert [endings.get(code, "converged") for code in found.status[stable, 0]] == list(expected.ending)
    np.testing.assert_allclose(found.estimate[stable], expected[list(DESIGN.terms)], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(found.se[stable, 1], expected.se, rtol=1e-4)


@pytest.mark.parametrize("model", ["logistic", "probit", "poisson"])
@pytest.mark.parametrize("test", ["likelihood_ratio", "score"])
def test_tests_are_those_of_drop1(model, test):
    np.testing.assert_allclose(
        like_r(model, test=test).p_value[:, 1], FITS[model][test], rtol=1e-5, atol=1e-6
    )


@pytest.mark.parametrize("covariance", ["HC0", "HC3"])
def test_sandwich_errors_are_those_of_vcovhc(covariance):
    found, expected = (
        like_r("modified_poisson", covariance=covariance),
        FITS["poisson"][covariance].to_numpy(),
    )
    # Under separation R multiplies a huge bread by a tiny meat, and its product is rounding error.
    sound = ~(found.status == Status.FALSE_CONVERGENCE).any(axis=1) & (found.status[:, 1] == Status.OK)
    sound &= np.isfinite(expected)
    assert sound.sum() > 500
    np.testing.assert_allclose(found.se[sound, 1], expected[sound], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("model", [name for name, model in MODELS.items() if "r_glm" in model.algorithms])
def test_false_convergence_is_convergence_away_from_the_maximum(model):
    found, true = like_r(model), fit_model(DESIGN, make_settings(model))
    claimed = np.isin(found.status, [Status.OK, Status.BOUNDARY, Status.FALSE_CONVERGENCE])
    runs_off = np.isin(true.status, [Status.INFINITE, Status.UNDETERMINED])
    assert (claimed & runs_off).sum() > 50
    assert (found.status[claimed & runs_off] == Status.FALSE_CONVERGENCE).all()
    ok = found.status == Status.OK
    np.testing.assert_allclose(found.estimate[ok], true.estimate[ok], atol=0.02)
    # Only under a canonical link is scoring Newton's method, which does not stop short of a finite maximum.
    if model not in ("probit", "log_binomial"):
        assert not (found.status[true.separation == Separation.NONE] == Status.FALSE_CONVERGENCE).any()


def test_an_offset_is_followed():
    y, x, time = [2, 0, 5, 1, 7, 3], [0, 0, 0, 1, 1, 1], np.array([1.0, 2, 3, 1, 2, 1])
    table = fit("poisson", design_of(y, x, offset=np.log(time)), algorithm="r_glm")
    np.testing.assert_allclose(table.estimate, np.log([7 / 6, (11 / 4) / (7 / 6)]), rtol=1e-7)
