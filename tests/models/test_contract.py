"""What every model in the registry promises, under each of its options."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from simkit.design.matrices import Design
from simkit.inference.estimates import Request, Status
from simkit.models.registry import MODELS, check_design, fit_model, make_settings
from tests.models.samples import NUMBERS

R, N = 24, 22
WHOLE = Request(whole_fit=True)


def variants(model):
    """Give the defaults, and then each other option by itself."""
    yield {}
    for option in ("interval", "test", "covariance", "algorithm"):
        for value in getattr(model, f"{option}s")[1:]:
            yield {option: value}


@pytest.fixture(
    params=[(name, options) for name, model in MODELS.items() for options in variants(model)],
    ids=lambda method: "-".join([method[0], *method[1].values()]),
)
def settings(request):
    name, options = request.param
    return make_settings(name, **options)


@pytest.fixture
def design(settings):
    """Small sparse replicates, among them an empty one, one with no events and one with a constant column."""
    model, rng = MODELS[settings.model], np.random.default_rng(1)
    X = np.stack([np.ones((R, N)), rng.random((R, N)) < 0.3, rng.integers(-3, 4, (R, N)) / 2], axis=1)
    risk = expit(1.5 * X[:, 1] + 0.5 * X[:, 2] - 1)
    categories = 3 if "categories" in model.outcomes else 2
    y = rng.binomial(categories - 1, risk).astype(float)
    n_rows = rng.integers(8, N + 1, R)
    n_rows[0], n_rows[3], y[1], X[2, 1] = 0, 1, 0, 1
    strata = None if model.strata == "refused" else rng.choice([3, -8], (R, N))
    terms = ("Intercept", "x", "z")[: 2 if model.name == "mantel_haenszel" else 3]
    check_design(settings, terms=terms, outcome="binary", has_strata=strata is not None, has_offset=False)
    return Design(terms, X[:, : len(terms)].copy(), y, n_rows, strata=strata, categories=categories)


def rearranged(design, replicates=slice(None), rows=slice(None), **changes):
    """Take some replicates, and from each the `rows` (R, any), with nothing shared."""
    rows = np.broadcast_to(np.arange(N)[rows], (R, N)) if isinstance(rows, slice) else rows

    def take(array):
        return None if array is None else np.take_along_axis(array, rows, axis=1)[replicates].copy()

    X = np.take_along_axis(design.X, rows[:, None], axis=2)[replicates].copy()
    parts = {"y": take(design.y), "strata": take(design.strata), "n_rows": design.n_rows[replicates].copy()}
    return replace(design, X=X, **{**parts, **changes})


def assert_close(found, expected):
    np.testing.assert_array_equal(found.status, expected.status)
    np.testing.assert_array_equal(found.separation, expected.separation)
    # Where R has not found the maximum, its last iterate depends on rounding.
    settled = ~np.isin(expected.status, [Status.ITERATION_LIMIT, Status.FALSE_CONVERGENCE]).any(axis=1)
    for name in NUMBERS:
        one, other = getattr(found, name)[settled], getattr(expected, name)[settled]
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-6, err_msg=name)


def test_each_status_has_the_numbers_that_it_promises(design, settings):
    before = design.X.copy(), design.y.copy()
    found = fit_model(design, settings, WHOLE)
    np.testing.assert_equal((design.X, design.y), before)
    assert found.terms == MODELS[settings.model].reported_terms(design.terms, design.categories)
    status, ok = found.status, found.status == Status.OK
    assert ok.sum() >= 10 and not (status == Status.ERROR).any()
    assert settings.algorithm == "r_glm" or not (status == Status.NOT_CONVERGED).any()
    assert (status[0] == Status.NOT_IDENTIFIED).all()
    np.testing.assert_array_equal(np.isfinite(found.estimate), status < Status.INFINITE)
    np.testing.assert_array_equal(np.isinf(found.estimate), status == Status.INFINITE)
    assert (found.se[ok] >= 0).all() and ((found.p_value[ok] >= 0) & (found.p_value[ok] <= 1)).all()
    around = (found.lower < found.estimate) & (found.estimate < found.upper)
    exact_fit = (found.se == 0) & (found.lower == found.estimate) & (found.upper == found.estimate)
    assert (around | exact_fit)[ok].all()
    if MODELS[settings.model].predicts:
        np.testing.assert_allclose(found.covariance.diagonal(axis1=1, axis2=2)[ok], found.se[ok] ** 2)


def test_bits_depend_on_neither_batch_nor_padding_nor_request(design, settings):
    expected = fit_model(design, settings, WHOLE)
    order = np.arange(R)[::-2]
    rows = np.where(np.arange(N + 19) < design.n_rows[:, None], np.arange(N + 19), np.arange(N + 19) % 5)
    alone = rearranged(design, [7], np.broadcast_to(np.arange(design.n_rows[7]), (R, design.n_rows[7])))
    for replicates, other in ((order, rearranged(design, order, rows)), ([7], alone)):
        found = fit_model(other, settings, WHOLE)
        for name in (*NUMBERS, "status", "separation", "covariance", "log_likelihood"):
            if getattr(expected, name) is not None:
                np.testing.assert_array_equal(getattr(found, name), getattr(expected, name)[replicates], name)
    for j, term in enumerate(expected.terms):
        found = fit_model(design, settings, Request(frozenset({term})))
        for name in (*NUMBERS, "status"):
            np.testing.assert_array_equal(getattr(found, name)[:, j], getattr(expected, name)[:, j], name)


def test_a_weight_is_that_many_copies_in_any_order(design, settings):
    rng = np.random.default_rng(2)
    weights = rng.integers(0, 4, (R, N)) * (np.arange(N) < design.n_rows[:, None])
    rows = np.zeros((R, 3 * N), dtype=np.int64)
    for r in range(R):
        rows[r, : weights[r].sum()] = rng.permutation(np.repeat(np.arange(N), weights[r]))
    copies = rearranged(design, rows=rows, n_rows=weights.sum(axis=1))
    weighted = rearranged(design, weights=weights.astype(float))
    assert_close(fit_model(weighted, settings), fit_model(copies, settings))


@pytest.mark.parametrize("name", ["ordinal", "multinomial", "exact", "log_f", "flac"])
def test_separation_of_a_binary_outcome_does_not_depend_on_the_model(name):
    y, x = np.indices((2,) * 8).reshape(2, 4, -1).transpose(0, 2, 1).astype(float, order="C")
    design = Design(("Intercept", "x"), np.stack([np.ones_like(x), x], axis=1), y, np.arange(256) % 5)
    found, expected = (fit_model(design, make_settings(model)) for model in (name, "logistic"))
    np.testing.assert_array_equal(found.separation, expected.separation)


def test_no_interval_changes_nothing_else(design, settings):
    expected = fit_model(design, settings)
    found = fit_model(design, replace(settings, interval="none"))
    assert np.isnan(found.lower).all() and np.isnan(found.upper).all()
    np.testing.assert_array_equal(found.estimate, expected.estimate)
    if settings.interval != "mid_p":
        np.testing.assert_array_equal(found.p_value, expected.p_value)


SYMMETRIC = [name for name, model in MODELS.items() if model.link not in ("log", "multinomial_logit")]


@pytest.mark.parametrize("settings", [make_settings(name) for name in SYMMETRIC], ids=SYMMETRIC)
def test_swapping_the_outcomes_labels_changes_only_the_slopes_signs(design, settings):
    expected = fit_model(design, settings)
    found = fit_model(rearranged(design, y=design.categories - 1 - design.y), settings)
    j = expected.terms.index("x")
    np.testing.assert_array_equal(found.status[:, j], expected.status[:, j])
    mirrored = -found.estimate, found.se, -found.upper, -found.lower, found.p_value
    for name, values in zip(NUMBERS, mirrored, strict=True):
        np.testing.assert_allclose(values[:, j], getattr(expected, name)[:, j], rtol=1e-5, atol=1e-6)
