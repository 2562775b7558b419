"""Local workers and a Dask cluster give the bits of one process."""

import gc
import os
import socket
import subprocess
import sys
import time
import weakref

import pytest
from distributed import LocalCluster
from joblib.externals.loky import get_reusable_executor

from simkit.errors import RunFailed, SimkitError
from simkit.running import cluster, computing_fits, tasks, workers
from simkit.running.wanted_fits import need_of
from simkit.study.reading import read_study
from tests.running.studies import ROOT, clean_tables, run, script, study, tables, write_own_study, write_study


def test_two_workers_give_the_bits_of_one(tmp_path, monkeypatch):
    path, log = write_own_study(tmp_path, replicates=100), tmp_path / "log"
    expected = clean_tables(path, tmp_path)
    monkeypatch.setattr(workers, "WORTH_STARTING", 0)
    monkeypatch.setattr(computing_fits, "_PROBE_SECONDS", 1e-4)  # or the first round may do it all
    monkeypatch.setenv("CALL_LOG", str(log))
    monkeypatch.setenv("ACT", "never 1000")
    try:
        run(path, tmp_path / "out", jobs=2)
    finally:
        get_reusable_executor(reuse=True).shutdown()
    assert set(log.read_text().split()) - {str(os.getpid())}
    assert len(log.read_text().split()) == 200
    assert tables(tmp_path / "out") == expected


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux alone")
def test_forked_workers_give_the_bits_of_one_and_serve_only_built_in_methods(tmp_path, processes):
    path = write_study(tmp_path, study(replicates=3000), "built_in.yaml")
    expected = clean_tables(path, tmp_path)
    # In a process of its own, since this one may have threads.
    code = f"""
import contextlib, multiprocessing, threading
from simkit.running import computing_fits
from simkit.running import runner
from simkit.running import workers
computing_fits._PROBE_SECONDS = 1e-4
workers.WORTH_STARTING = 0
def opened(stack, path, out):
    return runner.Run(stack, runner.read_study(path), out, 2, None, None, progress=True, report=False)

with contextlib.ExitStack() as stack:
    run = opened(stack, {str(path)!r}, {str(tmp_path / "out")!r})
    run.complete()
    assert [type(child).__name__ for child in multiprocessing.active_children()] == ["ForkProcess"] * 2
assert not multiprocessing.active_children()

def who(item):
    return item(), multiprocessing.parent_process() is not None

items = [lambda number=number: number for number in range(5)]
with contextlib.ExitStack() as stack:
    run = opened(stack, {str(write_own_study(tmp_path))!r}, None)
    assert run.local.map_inherited(who, items) == [(number, False) for number in range(5)]
assert workers.Workers(2, True).map_inherited(who, items) == [(number, True) for number in range(5)]
threading.Thread(target=threading.Event().wait, daemon=True).start()
assert workers.Workers(2, True).map_inherited(who, items) == [(number, False) for number in range(5)]
"""
    [(ended, errors)] = processes(code)
    assert ended == 0, errors
    assert tables(tmp_path / "out") == expected


def test_what_a_task_leaves_in_a_cycle_is_freed(monkeypatch):
    need, simulate, made = need_of(read_study(study()).scenarios[0]), tasks.simulate, []

    def leaving_a_cycle(*arguments):
        made.append(weakref.ref(batch := set()))
        cycle = [batch]
        cycle.append(cycle)
        return simulate(*arguments)

    monkeypatch.setattr(tasks, "simulate", leaving_a_cycle)
    gc.disable()
    try:
        tasks.perform(tasks.Task([tasks.Piece(need.scenario, need.fits)], seconds=1))
        assert made and all(batch() is None for batch in made)
    finally:
        gc.enable()


def test_a_tiny_study_starts_no_workers(monkeypatch):
    monkeypatch.setattr(workers.Workers, "map", None)
    assert len(run(study(), jobs=2).summary) == 4


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_bits(tmp_path, monkeypatch):
    path, log = write_own_study(tmp_path, replicates=100), tmp_path / "log"
    expected, resolved = clean_tables(path, tmp_path), read_study(path)
    (tmp_path / "own.py").unlink()  # workers have only what they are sent
    monkeypatch.setattr(computing_fits, "TASK_SECONDS", 0.1)
    environment = {"CALL_LOG": str(log), "ACT": "kill_self 60", "PYTHONPATH": str(ROOT)}
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50, "env": environment}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "allowed_failures": 1}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local:
        run(resolved, tmp_path / "out", scheduler=local.scheduler_address)
        assert (tmp_path / "log.acted").exists()
        assert len(set(log.read_text().split())) >= 2
        assert tables(tmp_path / "out") == expected

        # A task that kills every worker that takes it ends the run, rather than hanging it.
        remote = cluster.Cluster(local.scheduler_address)
        local.scheduler.allowed_failures = 0
        with pytest.raises(RunFailed, match="the Dask cluster failed: KilledWorker"):
            list(remote.map(os._exit, [1]))
        remote.close()


def test_a_remote_worker_with_other_code_refuses_the_work():
    need = need_of(read_study(study()).scenarios[0])
    piece = tasks.Piece(need.scenario, dict.fromkeys(need.fits, "a key from other code"))
    outcome = tasks.perform(tasks.Task([piece], seconds=1, remote=True))
    assert outcome.file is None and "Install the same versions" in str(outcome.error)


def test_a_scheduler_that_does_not_answer_is_bad_input(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(SimkitError, match="cannot reach a Dask scheduler"):
            run(study(), tmp_path / "out", scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert not (tmp_path / "out").exists()


def test_a_lost_scheduler_is_one_plain_message(tmp_path):
    path = write_own_study(tmp_path, replicates=5000)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50, "processes": False}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, protocol="tcp://", **options) as local:
        arguments = ["run", path, "--out", tmp_path / "out", "--scheduler", local.scheduler_address]
        code = "from simkit.running import cluster\ncluster.CONNECT_SECONDS = 2" + script(*arguments)
        client = subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stderr=subprocess.PIPE, text=True)
        while client.poll() is None and len(list((tmp_path / "out").glob("*/fits/*.arrow"))) < 3:
            time.sleep(0.05)
    errors = client.communicate(timeout=60)[1]
    assert client.returncode == 1 and "the Dask cluster failed" in errors and "Traceback" not in errors
