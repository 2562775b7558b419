"""The vector exponential and logarithm, against the same functions in 40-digit decimals."""

from decimal import Context, Decimal

import numpy as np
import pytest

from simkit.numerics.vectors import WIDTH, entry, exp, load, log, store

DIGITS = Context(prec=40)


@entry
def apply(x, exponentials, logarithms):
    for i in range(0, len(x), WIDTH):
        store(exponentials, i, exp(load(x, i)))
        store(logarithms, i, log(load(x, i)))


def both(x):
    results = np.empty((2, len(x)))
    apply(x, *results)
    return results


def worst_ulps(x, got, exact):
    errors = (
        abs(Decimal(y) - exact(Decimal(v))) / Decimal(np.spacing(abs(y))) for v, y in zip(x, got, strict=True)
    )
    return max(errors)


def test_exp_is_within_two_units_in_the_last_place():
    rng = np.random.default_rng(1)
    joins = np.log(2) * (rng.integers(-900, 900, 2000) + 0.5) + rng.normal(0, 1e-3, 2000)
    x = np.concatenate(
        [rng.uniform(-700, 700, 4000), rng.normal(0, 2, 4000), rng.normal(0, 1e-8, 400), joins]
    )
    assert worst_ulps(x, both(x)[0], DIGITS.exp) < 2


def test_log_is_within_three_units_in_the_last_place():
    rng = np.random.default_rng(2)
    x = np.concatenate(
        [10 ** rng.uniform(-300, 300, 2000), rng.uniform(0.5, 2, 4000), rng.normal(1, 1e-9, 400)]
    )
    assert worst_ulps(x, both(x)[1], DIGITS.ln) < 3


def test_exp_is_held_in_range_and_keeps_nan():
    got = both(np.array([0, -np.inf, -1e4, 1e4, np.inf, np.nan, -700, 700.0]))[0]
    low, high = np.exp([-700, 700])
    assert got == pytest.approx([1, low, low, high, high, np.nan, low, high], rel=1e-15, abs=0, nan_ok=True)
