"""Kills, full disks, damaged files and concurrent runs lose nothing finished and report nothing wrong."""

import errno
import itertools
import os
import random
import shutil
import signal
import sys
from pathlib import Path

import pytest

import simkit
from simkit.errors import RunFailed, SimkitError
from simkit.running import missing_fits
from simkit.store.folder import claim
from tests.running.studies import (
    clean,
    clean_tables,
    command,
    everything,
    run,
    script,
    study,
    tables,
    write_own_study,
)


@pytest.mark.parametrize("fork", [False, True])
def test_a_run_goes_on_after_each_kind_of_death(tmp_path, processes, fork):
    if fork and sys.platform != "linux":
        pytest.skip("workers are forked on Linux alone")
    path, out = write_own_study(tmp_path, replicates=200), tmp_path / "out"
    deaths = [
        ("kill_parent 45", 1, -signal.SIGKILL, ""),
        ("kill_parent 70", 2, -signal.SIGKILL, ""),
        ("kill_self 70", 2, 1, "a worker died"),
        ("interrupt 70", 2, 130, "Finished fits are kept"),
    ]
    stored = 0
    for number, (act, jobs, code, message) in enumerate(deaths[fork:]):  # one job has no workers to fork
        running = script("run", path, "--out", out, "--jobs", jobs, fork=fork)
        [(ended, errors)] = processes(running, ACT=act, CALL_LOG=tmp_path / f"log{number}")
        assert ended == code, errors
        assert message in errors and "Traceback" not in errors
        before, stored = stored, len(list(out.rglob("*.arrow")))
        assert stored > before
        with pytest.raises(SimkitError, match="unfinished run"):
            simkit.load(out)
    assert 0 < run(path, out).reused < 800
    assert tables(out) == clean_tables(path, tmp_path)
    assert not list((out / "simkit_store/scratch").iterdir())


def test_ctrl_c_stops_a_run_even_if_a_method_swallows_it(tmp_path):
    path = write_own_study(tmp_path)
    (tmp_path / "own.py").write_text(
        "import signal\n"
        "def difference(data, rng):\n"
        "    try:\n"
        "        signal.raise_signal(signal.SIGINT)\n"
        "    except BaseException:\n"
        "        return {'x': {'estimate': 0, 'se': 1}}\n"
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert command("run", path, "--out", tmp_path / "out", "--jobs", 1) == 130
    finally:
        signal.signal(signal.SIGINT, before)
    assert not (tmp_path / "out").exists()


def fail_at(monkeypatch, moment, error, *names):
    """Make the n-th call among some of Path's methods fail; a write gets half way first."""
    calls = itertools.count()

    def failing(name, real):
        def call(path, *arguments, **options):
            if next(calls) == moment:
                if name.startswith("write"):
                    real(path, arguments[0][: len(arguments[0]) // 2], **options)
                raise error
            return real(path, *arguments, **options)

        return call

    for name in names:
        monkeypatch.setattr(Path, name, failing(name, getattr(Path, name)))


def test_a_disk_that_fills_at_any_write_leaves_the_earlier_results_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(missing_fits, "FILE_ROWS", 60)
    run(study(), tmp_path / "first")
    earlier, grown, reused = tables(tmp_path / "first"), clean_tables(study(replicates=90), tmp_path), []
    for moment in itertools.count():
        out = shutil.copytree(tmp_path / "first", tmp_path / str(moment))
        with monkeypatch.context() as patch:
            fail_at(
                patch, moment, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "write_bytes", "write_text"
            )
            try:
                run(study(replicates=90), out)
                break
            except RunFailed as error:
                assert "No space left on device" in str(error)
        assert tables(out) == earlier
        reused.append(run(study(replicates=90), out).reused)
        assert tables(out) == grown
    assert reused[0] == 240 and reused[-1] == 360 and len(set(reused)) > 2


def test_a_stop_between_any_two_renames_never_shows_a_mixture(tmp_path, monkeypatch):
    run(study(), tmp_path / "first")
    earlier, edited, unfinished = tables(tmp_path / "first"), clean_tables(study(seed=8), tmp_path), 0
    for moment in itertools.count():
        out = shutil.copytree(tmp_path / "first", tmp_path / str(moment))
        with monkeypatch.context() as patch:
            fail_at(patch, moment, KeyboardInterrupt(), "rename")
            try:
                run(study(seed=8), out)
                break
            except KeyboardInterrupt:
                pass
        try:
            simkit.load(out)
            assert tables(out) == earlier
        except SimkitError as error:
            unfinished += "unfinished run" in str(error)
        assert run(study(seed=8), out).computed == 0
        assert tables(out) == edited
    assert unfinished == moment > 3


@pytest.mark.parametrize("harm", ["truncated", "emptied", "bit flipped"])
def test_any_damaged_file_is_named_and_made_again(tmp_path, capsys, harm):
    path, first, rng = write_own_study(tmp_path, replicates=4), tmp_path / "first", random.Random(2)
    expected = run(path, first)
    for number, (name, content) in enumerate(everything(first).items()):
        if name.endswith("origin.json"):  # without it, `simkit clean` is only more careful
            continue
        out, place = shutil.copytree(first, tmp_path / str(number)), rng.randrange(len(content))
        flipped = content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]
        (out / name).write_bytes({"truncated": content[:-9], "emptied": b"", "bit flipped": flipped}[harm])
        try:
            results = simkit.load(out)
            assert results.summary.equals(expected.summary) and results.replicates.equals(expected.replicates)
            assert results.dataset(2, n=15).equals(expected.dataset(2, n=15))
            assert name.endswith(".arrow")
        except SimkitError as error:
            assert f"{out / name} is damaged" in str(error)
        run(path, out)
        assert f"{out / name} is damaged" in capsys.readouterr().err
        assert tables(out) == tables(first)
        assert run(path, out).computed == 0 and not capsys.readouterr().err


def test_a_deleted_table_is_written_again_without_fitting(tmp_path):
    run(study(), tmp_path)
    before = tables(tmp_path)
    shutil.rmtree(tmp_path / "replicates")
    with pytest.raises(SimkitError, match="part-000000.parquet is missing"):
        simkit.load(tmp_path).read_replicates()
    assert run(study(), tmp_path).computed == 0
    assert tables(tmp_path) == before


def test_rows_whose_fits_were_deleted_are_kept_when_superseded(tmp_path):
    run(study(), tmp_path)
    before = tables(tmp_path)
    shutil.rmtree(tmp_path / "simkit_store")
    run(study(seed=8), tmp_path)
    assert tables(tmp_path / "simkit_store/superseded/1") == before


def test_a_users_files_are_kept_but_not_among_the_replicates(tmp_path, capsys):
    run(study(), tmp_path)
    before = tables(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    shutil.copy(tmp_path / "replicates/part-000000.parquet", tmp_path / "replicates/copy.parquet")
    run(study(), tmp_path)
    clean(tmp_path)
    assert tables(tmp_path) == before and "copy.parquet" in capsys.readouterr().err
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert (tmp_path / "simkit_store/set_aside/1/copy.parquet").exists()


def test_a_second_run_is_turned_away_but_a_shard_is_not(tmp_path):
    run(study(), tmp_path)
    before = tables(tmp_path)
    with claim(tmp_path, "run"):
        with pytest.raises(RunFailed, match="another simkit run is using"):
            run(study(seed=8), tmp_path)
        run(study(seed=8), tmp_path, shard="1/2")
    with claim(tmp_path, "shard-2-of-2"), pytest.raises(RunFailed, match="another simkit run is using"):
        clean(tmp_path)
    assert tables(tmp_path) == before


def test_shards_and_a_plain_run_may_all_start_at_once(tmp_path, processes):
    path, out = write_own_study(tmp_path), tmp_path / "out"
    options = (["--shard", "1/2"], ["--shard", "2/2"], ["--no-report"])
    for ended, errors in processes(
        *(script("run", path, "--out", out, "--jobs", 1, *each) for each in options)
    ):
        assert ended == 0, errors
    assert tables(out) == clean_tables(path, tmp_path)


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "summary.parquet", "replicates/a.parquet"])
def test_a_folder_that_is_not_simkits_is_left_alone(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"format_version": 1}')
    before = sorted(tmp_path.rglob("*")), everything(tmp_path)
    for attempt in (lambda: run(study(), tmp_path), lambda: clean(tmp_path), lambda: simkit.load(tmp_path)):
        with pytest.raises(SimkitError, match="not a simkit results folder"):
            attempt()
    with pytest.raises(SimkitError, match="cannot be a results folder"):
        run(study(), tmp_path / name)
    assert (sorted(tmp_path.rglob("*")), everything(tmp_path)) == before


def risky(slope):
    """A study whose risks pass 1 when x passes 1 / slope."""
    variables = {"x": "exponential(1)", "y": {"link": "log", "coefficients": {"Intercept": -1, "x": "slope"}}}
    estimands = {"x": {"term": "x", "truth": 0}}
    return study(factors={"slope": slope}, data={"n": 10, "variables": variables}, estimands=estimands)


def test_bad_input_in_any_scenario_touches_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("simkit.running.computing_fits._PILOT_SECONDS", 60)
    run(study(), tmp_path / "old")
    before = everything(tmp_path / "old")
    for out in ("old", "new"):
        with pytest.raises(SimkitError, match="slope=9"):
            run(risky([-1, 9, -2]), tmp_path / out)
    assert everything(tmp_path / "old") == before and not (tmp_path / "new").exists()


def test_bad_input_that_shows_only_midway_leaves_the_earlier_results_whole(tmp_path):
    run(risky([0.125]), tmp_path, replicates=1)
    before = tables(tmp_path)
    with pytest.raises(SimkitError, match="risk"):
        run(risky([0.125]), tmp_path, replicates=20_000)
    assert tables(tmp_path) == before
    assert len(simkit.load(tmp_path).replicates) == 2


def test_a_method_that_always_errs_fails_the_run_and_is_tried_again(tmp_path, monkeypatch, capsys):
    path, out = write_own_study(tmp_path, replicates=10), tmp_path / "out"
    with monkeypatch.context() as broken:
        broken.setenv("BROKEN", "1")
        assert command("run", path, "--out", out, "--jobs", 1) == 1
    errors = capsys.readouterr().err
    assert errors.count("ImportError: no module named [bold]helper") == 1
    assert "method 'own' raised an error in every replicate" in errors
    results = run(path, out)
    assert (results.reused, results.computed) == (20, 20)
    assert tables(out) == clean_tables(path, tmp_path)
