"""Small studies, and the means to tell whether two results folders are the same."""

import copy
from pathlib import Path

import yaml

import simkit
from simkit.store import cleaning

ROOT = Path(simkit.__file__).parent.parent

STUDY = {
    "name": "sweep",
    "seed": 7,
    "replicates": 60,
    "factors": {"n": [15, 40], "slope": 0.8},
    "data": {
        "n": "n",
        "variables": {"x": "normal(0, 1)", "y": {"coefficients": {"Intercept": -1, "x": "slope"}}},
    },
    "formula": "y ~ x",
    "methods": {"ml": {"model": "logistic"}, "firth": {"model": "firth"}},
}

# A user's method that notes each call's process, and misbehaves as the environment tells it to.
METHOD = """
import os
import signal
import time
from pathlib import Path


def difference(data, rng, factor=1.0):
    if log := os.environ.get("CALL_LOG"):
        with open(log, "a") as file:
            print(os.getpid(), file=file)
        if act := os.environ.get("ACT"):
            time.sleep(0.004)
            name, after = act.split()
            if Path(log).read_text().count("\\n") >= int(after):
                _act_once(name, log)
    if os.environ.get("BROKEN"):
        raise ImportError("no module named [bold]helper")
    estimate = factor * (data.x * (data.y - data.y.mean())).mean() + rng.normal(0, 0.01)
    return {"x": {"estimate": estimate, "se": 0.1}}


def _act_once(name, log):
    try:
        Path(log + ".acted").touch(exist_ok=False)
    except FileExistsError:
        return
    if name == "interrupt":
        os.killpg(os.getsid(0), signal.SIGINT)
    else:
        os.kill(os.getsid(0) if name == "kill_parent" else os.getpid(), signal.SIGKILL)
"""


def study(**changes):
    return copy.deepcopy(STUDY | changes)


def write_study(folder, document=None, name="study.yaml"):
    path = folder / name
    path.write_text(yaml.safe_dump(document or STUDY, sort_keys=False))
    return path


def write_own_study(folder, **changes):
    """Write a study with the user's method above beside a built-in one."""
    (folder / "own.py").write_text(METHOD)
    methods = {"ml": {"model": "logistic"}, "own": {"model": "own.py:difference", "scale": "log_odds"}}
    return write_study(
        folder, study(**{"methods": methods, "estimands": {"x": {"term": "x", "truth": 0.8}}} | changes)
    )


def run(study, out=None, **options):
    return simkit.run(study, out, **{"jobs": 1, "progress": False} | options)


def tables(folder):
    """Give the bytes of all that users read."""
    paths = [folder / "manifest.json", folder / "summary.parquet", *(folder / "replicates").iterdir()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def everything(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.parent.name != "locks")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def clean_tables(study, folder, **options):
    """Give the tables of one undisturbed run, into a new folder inside `folder`."""
    out = folder / f"clean-{len(list(folder.glob('clean-*')))}"
    run(study, out, **options)
    return tables(out)


def clean(folder):
    return cleaning.clean(folder, approve=lambda _: None)


def script(*arguments, fork=False):
    """Write a script that runs the command, with tasks so short that a small study needs many.

    With `fork`, workers are forked although the study has code of its own, so that they can misbehave.
    """
    return f"""
import sys
from simkit.cli import main
from simkit.running import computing_fits
from simkit.running import runner
from simkit.running import workers
computing_fits.TASK_SECONDS, workers.WORTH_STARTING = 0.05, 0
if {fork}:
    runner.Workers = lambda jobs, may_fork: workers.Workers(jobs, True)
sys.argv[1:] = {list(map(str, arguments))!r}
main()
"""


def command(*arguments):
    """Run the command in this process, and give its exit code."""
    from simkit.cli import main

    try:
        main(list(map(str, arguments)))
    except SystemExit as stop:
        return stop.code
    return 0
