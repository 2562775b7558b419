"""What `simkit.run` and `simkit.load` give, and the commands around them."""

import io
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import statsmodels.api as sm

import simkit
from simkit.errors import SimkitError
from simkit.running import progress, writing_results
from simkit.store import stored
from tests.running.studies import ROOT, command, run, study, write_own_study, write_study


def test_without_a_folder_the_same_results_live_in_memory(tmp_path, monkeypatch):
    on_disk = run(study(), tmp_path / "out")
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setattr(tempfile, "tempdir", str(empty))
    monkeypatch.setattr(stored, "_HELD_BYTES", 0)
    results = run(study())
    assert results.folder is None and not list(empty.iterdir())
    assert results.summary.equals(on_disk.summary) and results.replicates.equals(on_disk.replicates)
    assert results.dataset(3, n=40).equals(on_disk.dataset(3, n=40))
    assert "firth" in repr(results) and "<table" in results._repr_html_()
    assert results.plot().axes


def test_both_tables_start_with_typed_factors():
    results = run(study(factors={"n": [15, 40], "slope": 0.8, "arm": ["a", "b"]}, replicates=3))
    for table in (results.summary, results.replicates):
        assert list(table)[:8] == ["n", "slope", "arm", "scenario", "method", "estimand", "scale", "truth"]
        assert (table["n"].dtype, table["slope"].dtype) == (np.int64, np.float64)
        assert list(table["arm"].unique()) == ["a", "b"] and set(table["truth"]) == {0.8}
    assert list(results.replicates) == results.manifest["replicate_columns"]
    assert results.computed == 12  # `arm` changes nothing, so its scenarios share their fits


def test_a_dataset_is_the_very_data_that_were_fitted_even_without_the_study_file(tmp_path):
    (home := tmp_path / "home").mkdir()
    run(write_own_study(home, replicates=20), tmp_path / "out")
    shutil.rmtree(home)
    results = simkit.load(shutil.move(tmp_path / "out", tmp_path / "moved"))
    data = results.dataset(replicate=17, n=40)
    fit = sm.Logit(data["y"], sm.add_constant(data["x"])).fit(disp=0, tol=1e-12)
    row = results.replicates.query("n == 40 and replicate == 17 and method == 'ml'").iloc[0]
    assert (row.estimate, row.se) == pytest.approx((fit.params["x"], fit.bse["x"]), rel=1e-7)
    assert (row.n_rows, row.n_events) == (40, data["y"].sum())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"replicate": 0, "n": 15}, "from 1 to 60, not 0"),
        ({"replicate": 61, "n": 15}, "from 1 to 60, not 61"),
        ({"replicate": 1.5, "n": 15}, "whole number"),
        ({"replicate": 1}, "2 scenarios exist.*n=15"),
        ({"replicate": 1, "n": 16}, "no scenario has n=16. Its values are: 15, 40"),
        ({"replicate": 1, "slop": 0.8}, "Did you mean 'slope'"),
    ],
)
def test_a_dataset_that_does_not_exist_is_refused(arguments, message):
    with pytest.raises(SimkitError, match=message):
        run(study()).dataset(**arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": 0}, "jobs must be"),
        ({"jobs": 1.5}, "jobs must be"),
        ({"shard": "0/2"}, "I from 1 to K"),
        ({"shard": (3, 2)}, "I from 1 to K"),
        ({"shard": "half"}, "I from 1 to K"),
        ({"scheduler": ""}, "must be an address"),
        ({"replicates": 0}, "replicates"),
    ],
)
def test_bad_options_make_no_folder(tmp_path, options, message):
    with pytest.raises(SimkitError, match=message):
        run(study(), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_factor_cannot_hide_behind_a_measure():
    with pytest.raises(SimkitError, match="a column 'variance' of its own"):
        run(study(factors={"n": 15, "slope": 0.8, "variance": [1, 2]}))


def test_a_filtered_read_equals_filtering_everything(monkeypatch):
    monkeypatch.setattr(writing_results, "FILE_ROWS", 50)
    results = run(study())
    rows, scenario = results.replicates, results.summary["scenario"].iloc[-1]
    found = results.read_replicates([scenario], "ml", columns=["se", "replicate"], replicates=range(25, 36))
    wanted = rows.query("n == 40 and method == 'ml' and 25 <= replicate <= 35")[["se", "replicate"]]
    assert len(found) == 11 and found.equals(wanted.reset_index(drop=True))
    assert list(results.read_replicates(methods=[])) == list(rows)
    with pytest.raises(SimkitError, match="Did you mean 'firth'"):
        results.read_replicates(methods=["frith"])


def test_results_never_show_the_rows_of_a_later_run(tmp_path, monkeypatch):
    small = run(study(), tmp_path)
    monkeypatch.setattr(stored, "_HELD_BYTES", 0)
    large = simkit.load(tmp_path)
    run(study(replicates=70), tmp_path)
    assert len(small.replicates) == 240 and set(large.summary["replicates"]) == {60}
    with pytest.raises(SimkitError, match="another run has changed"):
        large.read_replicates()


def test_the_command_runs_reports_and_says_what_it_reused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    path, out = write_study(tmp_path), tmp_path / "results/sweep"
    assert command("run", path, "--jobs", 1) == 0
    assert "firth" in capsys.readouterr().out and (out / "report.html").exists()
    assert command("run", path, "--replicates", 70, "--set", "n=[15, 20]", "--no-report") == 0
    errors = capsys.readouterr().err
    assert "280 fits; 120 reused, 160 to compute" in errors and "\x1b" not in errors
    assert not (out / "report.html").exists()  # it would show the earlier study
    assert simkit.load(out).summary[["n", "replicates"]].drop_duplicates().values.tolist() == [
        [15, 70],
        [20, 70],
    ]


def test_replay_shows_the_data_and_the_stored_fits(tmp_path, capsys):
    results = run(study(), tmp_path)
    assert command("replay", tmp_path, "--replicate", 9, "--where", "n=15", "--csv") == 0
    data = np.loadtxt(io.StringIO(capsys.readouterr().out), delimiter=",", skiprows=1)
    np.testing.assert_array_equal(data, results.dataset(9, n=15))
    assert command("replay", tmp_path, "--replicate", 9, "--where", "n=15") == 0
    estimate = results.replicates.query("n == 15 and replicate == 9 and method == 'firth'")["estimate"].item()
    assert f"{estimate:.4g}" in capsys.readouterr().out
    assert command("replay", tmp_path, "--replicate", 9, "--where", "15") == 2


def test_a_method_that_errs_at_times_gives_rows_and_one_traceback(tmp_path, capsys):
    path, out = write_own_study(tmp_path, replicates=30), tmp_path / "out"
    code = "def difference(data, rng):\n    return {'x': {'estimate': 1 / int(rng.integers(3)), 'se': 1}}"
    (tmp_path / "own.py").write_text(code)
    failed = run(path, out).replicates.query("status == 'error'")
    assert 0 < len(failed) < 60 and capsys.readouterr().err.count("ZeroDivisionError") == 1
    first = failed.iloc[0]
    assert command("replay", out, "--replicate", first["replicate"], "--where", f"n={first['n']}") == 0
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_a_bar_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    monkeypatch.setattr(stream, "isatty", lambda: terminal, raising=False)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "monotonic", iter([0, 30]).__next__)
    messages = progress.Progress(shown=True)
    with messages.counting({"Fitting": 8}):
        messages.advance("Fitting", 2)
    if terminal:
        assert "\x1b[" in stream.getvalue() and "25%" in stream.getvalue()
    else:
        assert stream.getvalue() == "Fitting: 25% done, about 90 s left.\n"


def test_help_and_workers_import_no_heavy_library():
    code = """
import sys
from simkit.cli import main
try:
    main(["--help"])
except SystemExit:
    assert "numpy" not in sys.modules
import simkit.running.tasks, simkit.running.writing_results
assert not {"pandas", "formulaic", "scipy.stats", "statsmodels", "matplotlib"} & set(sys.modules)
"""
    finished = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
