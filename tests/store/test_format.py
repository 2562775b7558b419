"""Version 1 of the format stays readable, a newer one is refused, and cleaning keeps what is current."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simkit
from simkit.errors import SimkitError
from simkit.store.fits import gaps
from tests.running.studies import clean, command, everything, run, study, tables

VERSION_1 = Path(__file__).parent / "version_1"


def stored_fits(folder):
    return sum(len(pd.read_feather(path)) for path in (folder / "simkit_store/fits").iterdir())


def test_a_folder_of_version_1_opens():
    results = simkit.load(VERSION_1)
    assert results.manifest["format_version"] == 1
    rows = results.replicates
    assert len(rows) == 40 and list(rows) == results.manifest["replicate_columns"]
    finite = rows[np.isfinite(rows["estimate"])]
    means = finite.groupby(["n", "method"], sort=False)["estimate"].mean()
    np.testing.assert_allclose(results.summary["mean"], means)
    assert "firth" in repr(results)


def test_a_run_takes_over_a_folder_of_version_1(tmp_path, capsys):
    out = shutil.copytree(VERSION_1, tmp_path / "out")
    assert len(run(study(), out).replicates) == 240
    assert "damaged" not in capsys.readouterr().err


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    out = shutil.copytree(VERSION_1, tmp_path / "out")
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest | {"format_version": 2}))
    before = everything(out)
    for attempt in (lambda: simkit.load(out), lambda: run(study(), out), lambda: clean(out)):
        with pytest.raises(SimkitError, match="format 2, from a newer simkit.*Upgrade"):
            attempt()
    assert everything(out) == before


def test_clean_deletes_superseded_fits_and_no_others(tmp_path, capsys):
    run(study(seed=8), tmp_path)
    run(study(), tmp_path)
    current = study(replicates=45, methods={"ml": {"model": "logistic"}})
    run(current, tmp_path)
    before = tables(tmp_path)
    assert stored_fits(tmp_path) == 480
    assert command("clean", tmp_path, "--yes") == 0 and "Deleted" in capsys.readouterr().out
    assert stored_fits(tmp_path) == 90 and not (tmp_path / "simkit_store/superseded").exists()
    assert tables(tmp_path) == before
    assert clean(tmp_path) == 0
    assert run(current, tmp_path).computed == 0
    assert run(study(), tmp_path).computed == 150


def test_clean_keeps_the_work_of_an_unfinished_run(tmp_path, capsys):
    run(study(), tmp_path)
    run(study(seed=8), tmp_path, shard="2/2")
    clean(tmp_path)
    assert simkit.load(tmp_path).manifest["seed"] == 7 and "is unfinished" in capsys.readouterr().err
    assert run(study(seed=8), tmp_path).reused == 120
    assert "unfinished" not in capsys.readouterr().err


@pytest.mark.parametrize("selection", [{}, {"keep": "x > -1", "require": "events >= 6"}])
def test_long_cells_are_summarised_as_short_ones_are(monkeypatch, selection):
    document = study(measures={"size": "mean(n_rows)"}, failures="listwise")
    document["data"] |= selection
    expected = run(document).summary
    monkeypatch.setattr("simkit.store.fits.FILE_ROWS", 10)
    assert run(document).summary.equals(expected)
    assert expected["n_redraws"].any() == bool(selection)


def test_clean_deletes_nothing_when_it_cannot_tell_what_is_current(tmp_path):
    run(study(), tmp_path)
    (tmp_path / "manifest.json").write_text("{")
    before = everything(tmp_path)
    with pytest.raises(SimkitError, match="manifest.json is damaged or missing, so nothing was deleted"):
        clean(tmp_path)
    assert everything(tmp_path) == before


def test_gaps_are_the_replicates_that_no_range_holds():
    rng = random.Random(3)
    for _ in range(500):
        (start, stop), *ranges = (sorted(rng.sample(range(30), 2)) for _ in range(rng.randint(1, 6)))
        covered = {replicate for first, last in ranges for replicate in range(first, last)}
        found = [replicate for first, last in gaps(ranges, start, stop) for replicate in range(first, last)]
        assert found == sorted(set(range(start, stop)) - covered)
