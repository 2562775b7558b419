"""Exact regression against brute force, closed forms and SciPy."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import gammaln, logsumexp

from simkit.design.matrices import Design
from simkit.errors import SimkitError
from simkit.inference.estimates import Status
from simkit.models.registry import check_design, fit_model, make_settings
from tests.models.samples import NUMBERS, assert_same, design_of, fit


def enumerate_sums(y, x, held):
    """Give each T minus its observed value, with its log count. Sums within 1e-11 are equal."""
    outcomes = np.array(list(itertools.product([0.0, 1.0], repeat=len(y)))) - y
    for column in held:
        outcomes = outcomes[np.abs(outcomes @ column) < 1e-11]
    values, counts = np.unique((outcomes @ x).round(11), return_counts=True)
    return values, np.log(counts)


def by_definition(values, log_counts, interval="exact", test="central", level=0.95):
    """Give the five numbers and the status, straight from the conventions."""
    if len(values) == 1:
        return [np.nan] * 5, "degenerate"
    share = 0.5 if interval == "mid_p" else 1.0

    def mass(slope):
        return np.exp(log_counts + slope * values - logsumexp(log_counts + slope * values))

    def tail(slope, sign, share=share):
        return mass(slope)[sign * values > 0].sum() + share * mass(slope)[values == 0].sum()

    def root(function):
        reach = 50 / np.abs(values[values != 0]).min()
        return brentq(function, -reach, reach, xtol=1e-13, rtol=1e-13, maxiter=500)

    inside = values[0] < 0 < values[-1]
    if inside:
        estimate = root(lambda slope: mass(slope) @ values)
    else:
        estimate = root(lambda slope: mass(slope)[values == 0].sum() - 0.5)
    lower = root(lambda slope: tail(slope, 1) - (1 - level) / 2) if values[0] < 0 else -np.inf
    upper = root(lambda slope: tail(slope, -1) - (1 - level) / 2) if values[-1] > 0 else np.inf
    if test == "central":
        p_value = min(1, 2 * tail(0, 1), 2 * tail(0, -1))
    else:
        extremity = -log_counts if test == "probability" else np.abs(values - mass(0) @ values)
        excess = extremity - extremity[values == 0]
        p_value = mass(0)[excess > 1e-7].sum() + share * mass(0)[np.abs(excess) <= 1e-7].sum()
    se = (mass(estimate) @ values**2) ** -0.5 if inside else np.nan
    return [estimate, se, lower, upper, p_value], "ok" if inside else "median_unbiased"


def assert_follows(row, expected):
    numbers, status = expected
    assert row.status == status
    np.testing.assert_allclose(row[list(NUMBERS)].astype(float), numbers, rtol=1e-6, atol=1e-9)


KINDS = {
    "binary": lambda rng, n: rng.integers(0, 2, n),
    "signed": lambda rng, n: rng.integers(-2, 3, n),
    "decimal": lambda rng, n: rng.choice([0.5, 1.25, 2.1], n),
    "thirds": lambda rng, n: rng.integers(0, 5, n) / 3 + math.pi,
    "wide": lambda rng, n: np.rint(rng.normal(486, 142, n)),
    "logarithms": lambda rng, n: np.log(rng.choice([1, 2, 3, 6], n)),  # log 2 + log 3 ties with log 6
    "unrounded": lambda rng, n: rng.normal(size=n),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("conditioning", ["intercept", "strata", "nothing"])
def test_every_kind_of_covariate_agrees_with_brute_force(kind, conditioning):
    rng = np.random.default_rng([list(KINDS).index(kind), len(conditioning)])
    options = itertools.cycle(itertools.product(["exact", "mid_p"], ["central", "probability", "score"]))
    statuses = Counter()
    for others in [0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3]:
        n, (interval, test) = int(rng.integers(9, 14)), next(options)
        kinds = [kind, *rng.choice(list(KINDS) if others == 1 else ["binary"], others)]
        columns = [KINDS[name](rng, n).astype(float) for name in kinds]
        y = (rng.random(n) < rng.uniform(0.2, 0.8)).astype(float)
        strata = rng.choice([7, -3, 40], n) if conditioning == "strata" else np.zeros(n)
        totals = [] if conditioning == "nothing" else [1.0 * (strata == code) for code in np.unique(strata)]
        design = design_of(
            y, *columns, intercept=bool(totals), strata=strata if conditioning == "strata" else None
        )
        table = fit("exact", design, interval=interval, test=test, level=0.9)
        kept = [j for j in range(len(columns)) if table.status.iloc[j] != "not_identified"]
        assert len(kept) + len(totals) == np.linalg.matrix_rank(np.array(totals + columns))
        for j in kept:
            sums = enumerate_sums(y, columns[j], totals + [columns[k] for k in kept if k != j])
            assert_follows(table.iloc[j], by_definition(*sums, interval, test, 0.9))
        statuses.update(table.status)
    assert statuses["ok"]


def test_an_outlier_can_put_the_estimate_outside_the_mid_p_interval():
    x, y = np.array([*range(15), 2000.0]), np.isin(range(16), [0, 1, 2, 15]).astype(float)
    row = fit("exact", design_of(y, x), interval="mid_p").iloc[0]
    assert_follows(row, by_definition(*enumerate_sums(y, x, [np.ones(16)]), "mid_p"))
    assert row.estimate > row.upper


def test_all_tables_of_two_groups_agree_with_scipy():
    a, b = np.indices((9, 13)).reshape(2, -1)
    X, y = np.tile([[1.0, 1, 1, 1], [1, 1, 0, 0]], (len(a), 1, 1)), np.tile([1.0, 0, 1, 0], (len(a), 1))
    cells = np.column_stack([a, 8 - a, b, 12 - b])
    design = Design(("Intercept", "x"), X, y, np.full(len(a), 4), cells.astype(float))
    found = fit_model(design, make_settings("exact", test="probability"))
    assert list(found.status[[0, -1], 0]) == [Status.DEGENERATE] * 2
    for r in range(1, len(a) - 1):
        assert found.p_value[r, 0] == pytest.approx(stats.fisher_exact(cells[r].reshape(2, 2)).pvalue)
    for r in range(1, len(a) - 1, 9):
        limits = stats.contingency.odds_ratio(cells[r].reshape(2, 2)).confidence_interval()
        np.testing.assert_allclose(np.exp([found.lower[r, 0], found.upper[r, 0]]), limits, rtol=1e-7)


@pytest.mark.parametrize(
    "cells", [(9000, 400, 700, 8000), (5100, 4900, 5000, 5000), (3000, 0, 2, 4000), (3, 200_000, 12, 300_000)]
)
@pytest.mark.parametrize("test", ["central", "probability", "score"])
def test_counts_that_overflow_follow_the_hypergeometric_distribution(cells, test):
    a, b, c, d = cells
    k = np.arange(max(0, a - d), a + min(b, c) + 1)
    log_counts = -sum(gammaln(1.0 + cell) for cell in (k, a + b - k, a + c - k, d - a + k))
    table = fit("exact", design_of([1, 0, 1, 0], [1, 1, 0, 0], weights=cells), test=test)
    assert_follows(table.iloc[0], by_definition(k - a * 1.0, log_counts, test=test))


def test_many_matched_pairs_give_the_binomial_interval():
    x = np.repeat([[1, 0], [0, 1], [1, 1]], [700, 600, 50], axis=0).ravel()
    row = fit("exact", design_of(np.tile([1, 0], 1350), x, strata=np.arange(2700) // 2)).iloc[0]
    test = stats.binomtest(700, 1300)
    limits = np.array(test.proportion_ci())
    expected = [np.log(7 / 6), *np.log(limits / (1 - limits)), test.pvalue]
    np.testing.assert_allclose([row.estimate, row.lower, row.upper, row.p_value], expected, rtol=1e-8)


def test_sweeps_from_both_ends_agree_with_conditioning_on_strata():
    rng = np.random.default_rng(4)
    level, x, y = rng.integers(0, 6, 90), rng.integers(0, 3, 90), rng.integers(0, 2, 90)
    by_columns = fit("exact", design_of(y, x, *(level == k for k in range(1, 6))))
    assert_same(by_columns.iloc[:1], fit("exact", design_of(y, x, strata=level)), 1e-9)


def count_in_a_box(y, x, z):
    """Count outcomes row by row in one array over every sum, with no pruning."""
    rows = np.vstack([np.ones_like(y), z, x]).T
    box = np.zeros([*(y @ rows[:, :-1] + 1), x.sum() + 1])
    box.flat[0] = 1
    for row in rows:
        to, source = zip(
            *((slice(k, None), slice(max(size - k, 0))) for k, size in zip(row, box.shape, strict=True)),
            strict=True,
        )
        box[to] += box[source].copy()
    counts = box.reshape(-1, box.shape[-1])[-1]
    return np.flatnonzero(counts) - x @ y, np.log(counts[counts > 0])


@pytest.mark.parametrize("seed", range(12))
def test_several_nuisance_covariates_agree_with_a_plain_count(seed):
    rng = np.random.default_rng(seed)
    n, k = (44, 3) if seed % 2 else (30, 4)
    z = (rng.random((k, n)) < rng.uniform(0.3, 0.7, (k, 1))).astype(int)
    if seed % 3 == 0:  # uneven values leave gaps among the states
        z[-1] = rng.choice([0, 1, 4], n)
    x, y = rng.integers(0, 2 + seed // 4, n), (rng.random(n) < 0.4).astype(int)
    assert_follows(fit("exact", design_of(y, x, *z)).iloc[0], by_definition(*count_in_a_box(y, x, z)))


@pytest.mark.parametrize("rate", [0.2, 0.5, 0.8])
def test_a_count_with_five_binary_covariates_does_not_depend_on_their_coding(rate):
    """The order and the coding decide which column halves the rows, and which is folded into T."""
    rng = np.random.default_rng(int(10 * rate))
    (x, *z), y = rng.integers(0, 2, (6, 70)), rng.random(70) < rate
    plain = fit("exact", design_of(y, x, *z)).iloc[:1]
    assert list(plain.status) == ["ok"]
    for recoded in (
        z[::-1],
        [1 - z[2], z[4], z[0], 1 - z[3], z[1]],
        [*z[:3], z[3] + z[4], z[3] - z[4] + z[0]],
    ):
        assert_same(fit("exact", design_of(y, x, *recoded)).iloc[:1], plain, 1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_a_sum_that_could_move_far_is_still_held_fixed(seed):
    """When the events lie at one end of a column, its sum has all its room on one side."""
    rng = np.random.default_rng(seed)
    x, z = rng.integers(0, 2, 36), rng.integers(0, [[2], [2 + 2 * seed]], (2, 36))
    y = (np.argsort(np.argsort((-1) ** seed * z[1] + rng.logistic(size=36) / 2)) < 12).astype(int)
    assert_follows(fit("exact", design_of(y, x, *z)).iloc[0], by_definition(*count_in_a_box(y, x, z)))


def test_overflowing_counts_with_a_covariate_agree_with_a_convolution_of_hypergeometrics():
    cells = np.array([[300, 280, 250, 330], [270, 300, 310, 290]])
    total = np.ones(1)
    for a, b, c, d in cells:
        total = np.convolve(total, stats.hypergeom(a + b + c + d, a + b, a + c).pmf(range(600)))
    values = np.flatnonzero(total)
    design = design_of([1, 0] * 4, [1, 1, 0, 0] * 2, [0] * 4 + [1] * 4, weights=cells.ravel())
    assert_follows(fit("exact", design).iloc[0], by_definition(values - 570.0, np.log(total[values])))


@pytest.mark.parametrize("slope", [0, 1, 4, 100])
def test_long_halves_agree_with_all_their_pairs(slope):
    rng = np.random.default_rng(slope)
    x = rng.integers(0, 10**9, 26) / 2**28
    y = np.zeros(26, int)
    y[np.argsort(slope * x + rng.logistic(size=26))[-6:]] = 1
    sums = np.fromiter(map(sum, itertools.combinations(x.tolist(), 6)), float) - x @ y
    assert_follows(fit("exact", design_of(y, x)).iloc[0], by_definition(np.sort(sums), np.zeros(len(sums))))


def test_meeting_in_the_middle_agrees_with_the_lattice():
    rng = np.random.default_rng(5)
    x, y = rng.integers(0, 10**4, 28), rng.integers(0, 2, 28)
    blurred = fit("exact", design_of(y, x + 1e-4 * rng.normal(size=28)), interval="mid_p")
    np.testing.assert_allclose(
        blurred[list(NUMBERS)], fit("exact", design_of(y, x), interval="mid_p")[list(NUMBERS)], rtol=1e-4
    )


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (-1e12, 0), (0.1, 2000), (1 / 7, -3), (1e-200, 0)])
def test_rescaling_a_column_only_rescales_its_slope(scale, shift):
    rng = np.random.default_rng(6)
    x, z, y = rng.integers(0, 30, 60), rng.integers(0, 2, 60), rng.integers(0, 2, 60)
    plain, moved = fit("exact", design_of(y, x, z)), fit("exact", design_of(y, scale * x + shift, z))
    assert_same(moved.iloc[1:], plain.iloc[1:], 1e-9)
    assert moved.estimate.x1 * scale == pytest.approx(plain.estimate.x1)
    assert moved.p_value.x1 == pytest.approx(plain.p_value.x1)


def test_resolution_rounds_and_spares_indicators():
    rng = np.random.default_rng(7)
    x, z, y = rng.normal(486, 142, 80), rng.integers(0, 2, 80), rng.integers(0, 2, 80)
    assert set(fit("exact", design_of(y, x, z)).status) == {"too_large"}
    expected = fit("exact", design_of(y, x.round(-1), z))
    assert set(expected.status) == {"ok"}
    assert_same(fit("exact", design_of(y, x, z), resolution=10), expected)
    assert_same(fit("exact", design_of(y, x, z), resolution={"x1": 10}), expected)


def test_large_problems_are_refused_without_numbers():
    rng = np.random.default_rng(8)
    many = design_of(rng.integers(0, 2, 200), *rng.integers(0, 4, (9, 200)))
    heavy = design_of([1, 0, 1, 0], [1, 1, 0, 0], weights=[1e12] * 4)
    for design in many, heavy:
        table = fit("exact", design)
        assert set(table.status) == {"too_large"} and table[list(NUMBERS)].isna().all(axis=None)


def test_aliased_columns_are_left_out_of_the_conditioning():
    rng = np.random.default_rng(9)
    x, z, y = rng.integers(0, 2, (3, 30))
    table = fit("exact", design_of(y, x, z, x + z, 0 * x + 3))
    assert list(table.status[2:]) == ["not_identified"] * 2
    assert_same(table.iloc[:2], fit("exact", design_of(y, x, z)))


def test_bad_input_names_its_cause():
    with pytest.raises(SimkitError, match="whole numbers"):
        fit("exact", design_of([1, 0], [1, 0], weights=[0.5, 1]))
    suits = {"outcome": "binary", "has_strata": False, "has_offset": False}
    with pytest.raises(SimkitError, match="Did you mean 'size'"):
        check_design(make_settings("exact", resolution={"sise": 1}), terms=("Intercept", "size"), **suits)
    with pytest.raises(SimkitError, match="needs a covariate"):
        check_design(make_settings("exact"), terms=("Intercept",), **suits)
