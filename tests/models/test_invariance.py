"""Changes to the data that must leave the results alone, or move them only as theory says."""

from dataclasses import replace

import numpy as np
import pytest

from simkit.design.matrices import Design, basis_of
from simkit.inference.estimates import Request, Status
from simkit.models.registry import fit_model, make_settings
from tests.models.sparse import sparse_design

METHODS = [
    make_settings("logistic", interval="profile"),
    make_settings("probit", test="score"),
    make_settings("firth", covariance="augmented"),
    make_settings("log_binomial", interval="profile"),
    make_settings("modified_poisson", covariance="HC3"),
    make_settings("poisson", interval="profile"),
    make_settings("linear", covariance="HC1"),
]
every_method = pytest.mark.parametrize("settings", METHODS, ids=lambda settings: settings.model)
NUMBERS = ("estimate", "se", "lower", "upper", "p_value")


def data(**changes):
    return changed(sparse_design(12, 60, 3, fewest=10, most=90), **changes)


def changed(design, **changes):
    changes = {name: np.ascontiguousarray(array) for name, array in changes.items()}
    return replace(design, **changes)


def assert_close(got, want, factors=1.0):
    np.testing.assert_array_equal(got.status, want.status)
    np.testing.assert_array_equal(got.separation, want.separation)
    sure = ~(want.se > 1e3)  # such a term hardly changes the likelihood, so rounding decides its digits
    for name in NUMBERS:
        values = getattr(got, name) * (1.0 if name == "p_value" else factors)
        np.testing.assert_allclose(
            values[sure], getattr(want, name)[sure], rtol=1e-5, atol=2e-6, err_msg=name
        )


def assert_same_bits(got, want, replicates=slice(None), terms=slice(None)):
    for name in (*NUMBERS, "status"):
        np.testing.assert_array_equal(
            getattr(got, name)[:, terms], getattr(want, name)[replicates, terms], name
        )


@every_method
def test_row_order(settings):
    design = data()
    keys = np.random.default_rng(0).random(design.y.shape) + (np.arange(90) >= design.n_rows[:, None])
    order = np.argsort(keys, axis=1)
    X, y = np.take_along_axis(design.X, order[:, None], 2), np.take_along_axis(design.y, order, 1)
    assert_close(fit_model(data(X=X, y=y), settings), fit_model(design, settings))


@every_method
def test_scales_of_columns(settings):
    design, factors = data(), np.array([1, 1e-200, 3e7, 1e200])
    assert_close(
        fit_model(data(X=design.X * factors[:, None]), settings), fit_model(design, settings), factors
    )


@every_method
def test_an_offset_moves_its_coefficient(settings):
    design, shift = data(), np.array([-40, 3, 0, 0])
    settings = replace(settings, test="wald")
    got, want = fit_model(data(offset=shift @ design.X), settings), fit_model(design, settings)
    got.estimate, got.lower, got.upper = got.estimate + shift, got.lower + shift, got.upper + shift
    got.p_value = want.p_value
    aliased = want.status[:, 1] == Status.NOT_IDENTIFIED  # then its share of the offset goes to the intercept
    for name in NUMBERS:
        getattr(got, name)[aliased] = getattr(want, name)[aliased]
    assert_close(got, want)


@pytest.mark.parametrize("settings", METHODS[:3], ids=lambda settings: settings.model)
def test_swapping_the_labels(settings):
    design = data()
    got = fit_model(data(y=1 - design.y), settings)
    got.estimate, got.lower, got.upper = -got.estimate, -got.upper, -got.lower
    assert_close(got, fit_model(design, settings))


@every_method
def test_a_weight_is_so_many_copies(settings):
    design = data()
    weights = np.random.default_rng(1).integers(0, 4, design.y.shape) * (
        np.arange(90) < design.n_rows[:, None]
    )
    rows = np.array(
        [np.resize(np.random.default_rng(2).permutation(np.repeat(np.arange(90), w)), 270) for w in weights]
    )
    X, y = np.take_along_axis(design.X, rows[:, None], 2), np.take_along_axis(design.y, rows, 1)
    copies = fit_model(data(X=X, y=y, n_rows=weights.sum(axis=1)), settings)
    assert_close(fit_model(data(weights=weights.astype(float)), settings), copies)


@every_method
def test_bits_ignore_the_batch_the_padding_the_request_and_other_methods(settings):
    design = data()
    alone = fit_model(design, settings)

    some = np.arange(59, 0, -3)
    junk = np.arange(131) >= design.n_rows[some, None]
    X, y = np.pad(design.X[some], ((0, 0), (0, 0), (0, 41))), np.pad(design.y[some], ((0, 0), (0, 41)))
    other = data(X=np.where(junk[:, None], 1e300, X), y=np.where(junk, 7, y), n_rows=design.n_rows[some])
    assert_same_bits(fit_model(other, settings), alone, some)
    for r in range(0, 60, 10):
        n = design.n_rows[r : r + 1]
        single = data(X=design.X[r : r + 1, :, : n[0]], y=design.y[r : r + 1, : n[0]], n_rows=n)
        assert_same_bits(fit_model(single, settings), alone, [r])

    used = data()
    for method in METHODS:
        for array in vars(fit_model(used, replace(method, interval="wald", test="wald"))).values():
            if isinstance(array, np.ndarray):
                array[:] = 0  # a caller may do as it likes with its results
    assert_same_bits(fit_model(used, settings), alone)
    assert_same_bits(
        fit_model(data(), settings, Request(frozenset({"x2"}), whole_fit=True)), alone, terms=[2]
    )


@every_method
def test_no_rows_and_no_replicates(settings):
    design = data()
    empty = fit_model(data(n_rows=np.zeros(60, dtype=np.int64)), settings, Request(whole_fit=True))
    assert (empty.status == Status.NOT_IDENTIFIED).all()
    assert fit_model(data(X=design.X[:0], y=design.y[:0], n_rows=design.n_rows[:0]), settings).se.shape == (
        0,
        4,
    )


@pytest.mark.parametrize(
    ("third", "kept"),
    [
        (lambda a, b, noise: 0.1 * a - b / 3, False),
        (lambda a, b, noise: np.round(a + b, 10), False),
        (lambda a, b, noise: np.float32(a + b), False),
        (lambda a, b, noise: 1e12 + a, False),
        (lambda a, b, noise: (0.1 + a) - a, False),
        (lambda a, b, noise: 0 * a, False),
        (lambda a, b, noise: a + 1e-5 * noise, True),
        (lambda a, b, noise: 1.7e9 + noise, True),
        (lambda a, b, noise: (2020 + 3 * a) ** 2, True),
    ],
)
def test_rank(third, kept):
    a, b, noise = np.random.default_rng(3).normal(size=(3, 40))
    X = np.array([[np.ones(40), a, b, third(a, b, noise), noise**2]])
    basis = basis_of(Design(("Intercept", "a", "b", "c", "d"), X, np.zeros((1, 40)), np.array([40])))
    assert list(basis.identified[0]) == [True, True, True, kept, True]
    np.testing.assert_allclose(basis.X[0] @ basis.X[0].T / 40, np.diag([1, 1, 1, 1, kept]), atol=1e-13)


def test_more_columns_than_rows():
    design = sparse_design(13, 20, 10, fewest=5, most=8)
    ranks = [np.linalg.matrix_rank(X[:, :n]) for X, n in zip(design.X, design.n_rows, strict=True)]
    assert list(basis_of(design).identified.sum(axis=1)) == ranks
