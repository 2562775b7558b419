"""Nothing that a run needs, and nothing that simkit did not write, is deleted."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import simkit
from simkit.errors import RunFailed
from simkit.reporting import report
from simkit.store import folder as layout
from tests.running.studies import clean, clean_tables, command, everything, run, study, tables, write_study


def test_shards_outlast_a_short_run_and_a_cleaning(tmp_path):
    for shard in ("1/4", "2/4", "3/4"):
        run(study(), tmp_path, shard=shard)
    run(study(), tmp_path, replicates=2)
    assert command("clean", tmp_path, "--yes") == 0
    assert run(study(), tmp_path).computed == 60
    assert not list((tmp_path / "simkit_store/unfinished").iterdir())


def test_an_abandoned_run_is_deleted_only_when_asked(tmp_path, capsys):
    run(study(seed=8), tmp_path, shard="1/2")
    run(study(), tmp_path)
    assert command("clean", tmp_path) == 0 and "--unfinished" in capsys.readouterr().out
    assert command("clean", tmp_path, "--unfinished") == 0 and "120 fits" in capsys.readouterr().out
    assert run(study(seed=8), tmp_path).reused == 0


@pytest.mark.parametrize("number", [errno.EACCES, errno.ESTALE])
def test_a_file_that_cannot_be_read_stops_a_cleaning_and_a_run(tmp_path, monkeypatch, number):
    run(study(), tmp_path)
    before, real = everything(tmp_path), Path.open

    def refusing(path, *arguments, **options):
        if path.suffix == ".arrow":
            raise OSError(number, os.strerror(number), str(path))
        return real(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", refusing)
        for attempt in (lambda: clean(tmp_path), lambda: run(study(), tmp_path)):
            with pytest.raises(RunFailed, match="cannot read .*arrow.*Nothing was deleted"):
                attempt()
    assert everything(tmp_path) == before


def test_a_users_files_outlast_an_edit_and_a_cleaning(tmp_path):
    run(study(factors={"n": 30, "slope": 1}), tmp_path).report(figure_files=True)
    figure, *others = sorted((tmp_path / "figures").iterdir())
    names = [
        "figures/mine.pdf",
        "simkit_store/fits/mine.arrow",
        "simkit_store/current/mine.py",
        "report.html",
    ]
    for path in [figure, tmp_path / "summary.parquet", *(tmp_path / name for name in names)]:
        path.write_text(f"my {path.name}")
    mine = {content for content in everything(tmp_path).values() if content.startswith(b"my ")}
    run(study(), tmp_path)
    (tmp_path / "simkit_store/superseded/1/notes.txt").write_text("notes")
    clean(tmp_path)
    assert mine | {b"notes"} <= set(everything(tmp_path).values()) and len(mine) == 6
    assert (tmp_path / "figures/mine.pdf").exists() and not (tmp_path / "report.html").exists()
    assert not any(list(tmp_path.rglob(other.name)) for other in others)


@pytest.mark.parametrize("second", ["another study", "a short run"])
def test_replacing_valuable_results_is_said_and_deleting_them_needs_consent(tmp_path, capsys, second):
    first, out = write_study(tmp_path), tmp_path / "out"
    run(first, out)
    if second == "a short run":
        run(first, out, replicates=2)
    else:
        run(write_study(tmp_path, study(seed=8), "other.yaml"), out)
    said = capsys.readouterr().err
    assert "study.yaml, 2 scenarios of 60 replicates" in said and "superseded/1" in said
    before = everything(out)
    assert command("clean", out) == 2 and everything(out) == before
    listed = capsys.readouterr()
    assert "To delete: the results of" in listed.out and "--yes" in listed.err
    assert command("clean", out, "--yes") == 0 and run(first, out).computed > 0


def test_an_earlier_draft_of_the_same_file_is_deleted_without_asking(tmp_path, capsys):
    run(write_study(tmp_path), tmp_path / "out")
    run(write_study(tmp_path, study(seed=8)), tmp_path / "out")
    assert command("clean", tmp_path / "out") == 0 and "240 fits" in capsys.readouterr().out


def test_a_report_of_tables_that_were_replaced_meanwhile_is_not_written(tmp_path, monkeypatch):
    results = run(study(), tmp_path)

    def drawing_slowly(*_):
        run(study(seed=8), tmp_path)
        return report.defaultdict(list), {}

    monkeypatch.setattr(report, "_figures", drawing_slowly)
    with pytest.raises(RunFailed, match="out of date"):
        results.report()
    assert not (tmp_path / "report.html").exists()


def test_the_store_may_be_a_link_to_another_disk(tmp_path, monkeypatch):
    out, disk = tmp_path / "out", tmp_path / "disk"
    out.mkdir()
    disk.mkdir()
    (out / "simkit_store").symlink_to(disk)
    expected = clean_tables(study(seed=8), tmp_path)

    def within_one_disk(real):
        def rename(source, target):
            if len({Path(path).parent.resolve().is_relative_to(disk) for path in (source, target)}) > 1:
                raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
            return real(source, target)

        return rename

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, within_one_disk(getattr(os, name)))
    run(study(), out)
    run(study(seed=8), out)
    assert clean(out) > 0 and tables(out) == expected
    shutil.rmtree(disk)
    with pytest.raises(RunFailed, match="is a link to"):
        run(study(), out)


def test_a_lock_that_is_in_the_way_is_named(tmp_path):
    run(study(), tmp_path)
    with layout.claim(tmp_path, "run"), pytest.raises(RunFailed, match=r"delete .*locks/run\.lock"):
        run(study(), tmp_path)


def test_the_data_of_a_folder_of_version_1_are_drawn_again(capsys):
    folder = Path(__file__).parent / "version_1"
    results = simkit.load(folder)
    row = results.replicates.query("method == 'firth'").iloc[-1]
    fit = simkit.fit("y ~ x", results.dataset(row.replicate, n=row.n), "firth")
    assert fit.table.estimate["x"] == pytest.approx(row.estimate)
    assert command("replay", folder, "--replicate", 1, "--where", f"n={row.n}") == 0


def test_data_that_are_drawn_otherwise_now_are_refused(monkeypatch):
    results = simkit.load(Path(__file__).parent / "version_1")
    monkeypatch.setattr("numpy.random.SFC64", np.random.PCG64)
    with pytest.raises(simkit.SimkitError, match="do not give the stored fits"):
        results.dataset(1, n=results.summary.n[0])


def test_an_enumeration_is_not_deleted_without_consent_after_a_short_run(tmp_path):
    data = {"variables": {"x": "groups(4, 4)", "y": {"coefficients": {"x": 1}}}}
    path = write_study(tmp_path, study(data=data, factors={}, replicates="exact"))
    run(path, tmp_path / "out")
    run(path, tmp_path / "out", replicates=2)
    assert command("clean", tmp_path / "out") == 2
