"""A cell that is summarised a part at a time gives what it would give whole."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx

from simkit.estimands.rows import Rows, Truth
from simkit.measures import parts, statistics
from simkit.measures.scenario import summarize_scenario
from simkit.store.fits import FitReader, FitStore, Fitted, encode
from simkit.store.folder import FITS
from simkit.study.reading import read_study

TRUTHS = {(method, "x"): Truth(1e6, 0.01, "limit") for method in ("ml", "firth")}


def study_with(failures):
    return read_study(
        {
            "seed": 1,
            "replicates": 5,
            "data": {"n": 9, "variables": {"x": "normal(0, 1)", "y": {"coefficients": {"x": 1}}}},
            "formula": "y ~ x",
            "methods": {
                "ml": {"model": "logistic", "drop_if": "separated or replicate < 9", "fallback": "firth"},
                "firth": {"model": "firth"},
            },
            "measures": {"drift": "mean(replicate * se)", "miss": "median(abs(estimate - truth))"},
            "failures": failures,
        }
    )


def random_rows(rng, count, enumerated=False):
    """Skewed estimates far from 0 that drift, with a long run of failures and of impossible outcomes."""
    estimate = 1e6 + rng.exponential(size=count) * np.linspace(1, 3, count) - 1
    estimate += rng.choice([0, np.inf, -np.inf, np.nan], count, p=[0.85, 0.08, 0.02, 0.05])
    estimate[:300] = np.nan
    se, counts = rng.lognormal(size=count), rng.integers(0, 3, count)
    codes = rng.integers(0, 3, (2, count), np.int8)
    weight = rng.random(count) * (np.arange(count) < count - 300) / count if enumerated else None
    numbers = estimate, se, estimate - se, estimate + se, rng.random(count)
    return Rows(*numbers, *codes, counts, 1.0 * counts, counts, weight)


@pytest.mark.parametrize("enumerated", [False, True])
@pytest.mark.parametrize("failures", ["per_method", "listwise"])
def test_every_measure_is_the_same_in_parts(monkeypatch, failures, enumerated):
    rng, study = np.random.default_rng(3), study_with(failures)
    cells = {pair: random_rows(rng, 2000, enumerated) for pair in TRUTHS}
    arguments = study, study.scenarios[0], lambda *pair: cells[pair], TRUTHS
    whole = summarize_scenario(*arguments)
    monkeypatch.setattr(parts, "PART_ROWS", 130)
    monkeypatch.setattr(statistics, "_MARK_STEP", 4)
    for pair, expected in zip(TRUTHS, whole, strict=True):
        (found,) = summarize_scenario(*arguments, [pair])
        for name, value in expected.items():
            assert found[name] == (
                approx(value, rel=1e-8, nan_ok=True) if isinstance(value, float) else value
            ), name
        assert all(found[name] == expected[name] for name in ("median", "median_mcse", "miss"))


def test_a_median_of_parts_is_that_of_the_sorted_values(monkeypatch):
    rng = np.random.default_rng(4)
    for _ in range(400):
        monkeypatch.setattr(statistics, "_MARK_STEP", int(rng.integers(1, 9)))
        choices = [np.nan, np.inf, -np.inf, *rng.normal(size=rng.choice([1, 3, 300]))]
        values = np.append(rng.choice(choices, rng.integers(2, 500), p=rng.dirichlet([1] * len(choices))), 0)
        values = np.sort(values) if rng.random() < 0.3 else values
        pieces = np.split(values, np.sort(rng.integers(0, len(values), rng.integers(1, 7))))
        with np.errstate(all="ignore"):
            found = statistics.median(pieces.copy)
            np.testing.assert_equal(found.value, np.nanmedian(values))
            np.testing.assert_equal(found, statistics.median([values].copy))


def test_a_stored_cell_gives_the_same_bits_however_it_is_filed_and_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 4096)
    monkeypatch.setattr(statistics, "_MARK_STEP", 32)
    rng, study, count = np.random.default_rng(5), study_with("listwise"), 200_000
    cells = {pair: random_rows(rng, count) for pair in TRUTHS}
    (tmp_path / FITS).mkdir(parents=True)
    store, reader = FitStore(tmp_path, ()), FitReader(tmp_path)
    ends = [0, *np.sort(rng.integers(1, count, 9)).tolist()]
    for place in map(slice, ends, [*ends[1:], count], strict=True):
        fits = [Fitted(method, place.start, [parts.Part(rows, place)]) for (method, _), rows in cells.items()]
        store.add(encode(fits, {}), tmp_path)
    expected = summarize_scenario(study, study.scenarios[0], lambda *pair: cells[pair], TRUTHS)
    tracemalloc.start()
    try:
        found = summarize_scenario(
            study, study.scenarios[0], lambda method, _: reader.open(store.locate(method, 0, count)), TRUTHS
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == expected
    assert peak < cells["ml", "x"].estimate.nbytes
