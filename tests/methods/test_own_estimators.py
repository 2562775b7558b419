"""A user's estimator: plain, batched, from a session or a notebook. test_r.py has those in R."""

import subprocess
import sys
import threading
from functools import lru_cache, partial

import nbformat
import numba
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

import simkit
from simkit.errors import SimkitError
from simkit.inference.estimates import Status
from simkit.methods import fitting_ahead

VARIABLES = {"x": "bernoulli(0.5)", "z": "normal()", "y": {"coefficients": {"x": 0.5, "z": 0.5}}}
NUMBERS = ("estimate", "se", "lower", "upper", "p_value", "status")


def own(function, **keys):
    return {"model": function, "scale": "log_odds", **keys}


def refit(data, rng, formula, level, model="logistic"):
    return simkit.fit(formula, data, model, level=level)


@simkit.batched
def refit_batched(data, rng, formula, level, model="logistic"):
    return simkit.fit(formula, data, model, level=level)


def assert_same(rows, other, **tolerance):
    for name in NUMBERS:
        np.testing.assert_allclose(getattr(rows, name), getattr(other, name), **{"rtol": 0, **tolerance})


@pytest.mark.parametrize("model", ["logistic", "firth", "log_binomial"])
@pytest.mark.parametrize("data", [{"n": 14}, {"n": 60, "keep": "z > -1"}])
def test_a_function_that_calls_fit_gives_the_built_ins_bits(toy, model, data):
    keys = {"level": 0.9, "options": {"model": model}, "scale": "log_risk" if "log_" in model else "log_odds"}
    methods = {
        "ours": {"model": model, "level": 0.9},
        "plain": own(refit, **keys),
        "batched": own(refit_batched, **keys),
    }
    estimands = {"x": {"term": "x", "truth": 0.5}}
    rows = toy(VARIABLES, "y ~ x + I(z > cut)", methods, estimands, {"factors": {"cut": 0.2}}, **data).rows(
        30
    )
    assert_same(rows["plain", "x"], rows["ours", "x"])
    assert_same(rows["batched", "x"], rows["ours", "x"])


@pytest.mark.parametrize("kind", [lambda function: function, simkit.batched])
def test_a_fit_to_changed_data_is_not_taken_from_the_study(toy, kind):
    @kind
    def flipped(data, rng):
        simkit.fit("y ~ x + z", data)
        data["y"] = 1 - data["y"]
        return simkit.fit("y ~ x + z", data)

    rows = toy(VARIABLES, "y ~ x + z", {"ml": "logistic", "flipped": own(flipped)}, n=80).rows(20)
    np.testing.assert_allclose(rows["flipped", "x"].estimate, -rows["ml", "x"].estimate, rtol=1e-9)


def test_fitting_ahead_changes_no_part_of_a_fit(toy, monkeypatch):
    def parts(data, rng):
        fit = simkit.fit("y ~ x + scale(z)", data, interval="profile")
        ratio = fit.contrast("risk_ratio", "x")
        return {
            "x": {
                "estimate": fit.aic,
                "se": fit.covariance.iloc[0, 1],
                "lower": fit.table.lower["x"],
                "upper": ratio.se,
            }
        }

    study = toy(VARIABLES, "y ~ x", {"m": own(parts)}, n=90, keep="z > -1.5")
    ahead = study.rows(12)["m", "x"]
    monkeypatch.setattr(fitting_ahead, "_IN_A_ROW", 99)
    assert_same(ahead, study.rows(12)["m", "x"])


def test_a_batched_function_gets_the_same_replicates_together_whatever_is_asked(toy):
    @simkit.batched
    def noisy(data, rng):
        if (data["z"][:, 0] > 2).any():
            raise ZeroDivisionError("not this one")
        return {"x": {"estimate": rng.normal(size=len(data["z"])) + data["z"].mean(), "se": data["z"][:, 0]}}

    def first(data, rng):
        return {"x": {"estimate": data["z"][0]}}

    study = toy(VARIABLES, "y ~ x", {"m": own(noisy), "first": own(first)}, n=20)
    whole, part = study.rows(600), study.rows(70, 250)["m", "x"]
    np.testing.assert_array_equal(part.estimate, whole["m", "x"].estimate[250:320])
    failed = whole["m", "x"].status == Status.ERROR
    assert failed.any() and (failed == (whole["first", "x"].estimate > 2)).all()
    np.testing.assert_array_equal(whole["m", "x"].se[~failed], whole["first", "x"].estimate[~failed])


@pytest.mark.parametrize("function", [refit, refit_batched])
def test_steps_metrics_and_enumeration_treat_a_function_as_a_built_in(toy, function):
    steps = {"subset": "z > -1", "bootstrap": 40}
    methods = {"ours": {"model": "logistic", **steps}, "own": own(function, **steps)}
    rows = toy(VARIABLES, "y ~ x + z", methods, {"x": "x"}, n=3000).rows(1)
    assert rows["own", "x"].estimate == rows["ours", "x"].estimate
    assert_same(rows["own", "x"], rows["ours", "x"], rtol=1e-7)
    methods = {"ours": "logistic", "own": own(function)}
    rows = toy(
        VARIABLES, "y ~ x + z", methods, {"e": {"metric": "brier"}}, n=15, validation=50, keep="z < 1"
    ).rows(20)
    assert_same(rows["own", "e"], rows["ours", "e"], rtol=1e-9)
    fixed = {"x": "groups(4, count=2)", "y": {"coefficients": {"x": 0.5}}}
    rows = toy(fixed, "y ~ x", methods, top={"replicates": "exact"}).rows(25)
    assert_same(rows["own", "x"], rows["ours", "x"], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("kind", [lambda function: function, simkit.batched])
def test_a_function_gives_a_contrast_leaves_a_term_out_and_learns_the_factors(toy, kind):
    @kind
    def full(data, rng, factors):
        ratio = simkit.fit("y ~ x + z", data).contrast("risk_ratio", "x")
        return {"rr": ratio, "x": {"estimate": factors["k"]}, "z": {"status": "not_selected"}}

    estimands = {"rr": {"contrast": "risk_ratio", "of": "x"}, "x": "x", "z": "z"}
    study = toy(
        VARIABLES,
        "y ~ x + z",
        {"ml": "logistic", "own": own(full)},
        estimands,
        {"factors": {"k": [2, 3]}},
        n=80,
    )
    summary = study.run().summary.set_index(["method", "estimand", "k"]).sort_index()
    columns = ["truth", "truth_source", "bias", "coverage"]
    pd.testing.assert_frame_equal(summary.loc["own", "rr"][columns], summary.loc["ml", "rr"][columns])
    assert list(summary.loc["own", "x"]["mean"]) == [2, 3]
    assert list(summary.loc["own", "z", 2][["bias", "failure_rate", "n_not_selected"]]) == [-0.5, 0, 10]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda data, rng: 0.5, "wrong shape.*not float"),
        (lambda data, rng: {"x": 0.5}, "must have keys"),
        (lambda data, rng: {"w": {"estimate": 1}}, "lacks 'x', and has 'w'"),
        (lambda data, rng: {"x": {"estimate": 1, "std_err": 1}}, "unknown key 'std_err'"),
        (lambda data, rng: {"x": {"estimate": data["z"]}}, "must be one number"),
        (lambda data, rng: {"x": {"estimate": 1, "status": "infinite"}}, "does not go with"),
        (
            simkit.batched(lambda data, rng: {"x": {"estimate": data["z"].mean(axis=0)}}),
            "each of the 256 replicates",
        ),
        (partial(refit, model=threading.Lock()), "cannot be sent to workers"),
    ],
)
def test_a_faulty_function_is_refused_before_anything_is_written(toy, tmp_path, function, message):
    with pytest.raises(SimkitError, match=message):
        simkit.run(toy(VARIABLES, "y ~ x", {"m": own(function)}, n=30).document, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


SESSION = """
import dataclasses, functools, sys
import numba, numpy as np, pandas as pd, simkit
NAMES, TABLE, unread = {"a", "b", "c"}, pd.DataFrame({"v": [1.0, 2.0]}), 1

@dataclasses.dataclass
class Prior:
    scale: float = 3.0
    @property
    def half(self):
        return self.scale / 2

@numba.njit
def compiled(value):
    return value + 4

@functools.cache
def helper(depth):
    return 5 if depth == 0 else helper(depth - 1)

def make(shift):
    def mine(data, rng, extra=6):
        "A docstring."
        parts = len(NAMES), TABLE.v.sum(), Prior().half, compiled(0.0), helper(2), shift, extra
        return {"x": {"estimate": np.sum(parts)}}
    return mine

data = {"n": 20, "variables": {"x": "normal()", "y": {"coefficients": {"x": 1}}}}
methods = {"m": {"model": make(7), "scale": "log_odds"}}
study = dict(seed=1, replicates=2, data=data, formula="y ~ x", methods=methods)
results = simkit.run(study, out=OUT, progress=False)
found = results.computed, results.summary["mean"][0]
"""


def test_fits_are_reused_until_a_function_or_what_it_reads_changes(tmp_path):
    def run(old="", new=""):
        assert old in SESSION
        namespace = {"__name__": "__main__", "OUT": tmp_path / "out"}
        exec(SESSION.replace(old, new), namespace)
        return namespace["found"]

    assert run() == (2, 29.5)
    for old, new in [
        ("A docstring.", "Reworded."),
        ("def make", "# A comment.\n\ndef make"),
        ("]}), 1", "]}), 2"),
    ]:
        assert run(old, new) == (0, 29.5)
    edits = {
        '"c"}': '"c", "d"}',
        "2.0]": "3.0]",
        "3.0\n": "5.0\n",
        "/ 2": "/ 2 + 1",
        "+ 4": "+ 5",
        "5 if": "6 if",
    }
    for old, new in (edits | {"extra=6": "extra=7", "make(7)": "make(8)"}).items():
        assert run(old, new) == (2, 30.5), old
    script = f"OUT = {str(tmp_path / 'other')!r}\n{SESSION}\nprint(found[0])"
    assert [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)] == [
        "2\n",
        "0\n",
    ]


def test_a_data_frame_stands_for_a_file_and_a_function_for_a_variable(toy, tmp_path):
    table = pd.DataFrame(
        {"arm": pd.Categorical(["old", "new"] * 20, ["old", "new"]), "z": np.arange(40) / 40}
    )

    @lru_cache
    def spread():
        return 2.0

    variables = {
        "u": lambda data, rng: rng.normal(0, spread(), len(data)),
        "y": {"coefficients": {"arm[T.new]": 1}},
    }
    top = {"scenarios": pd.DataFrame({"k": [1, 2]})}
    study = toy(variables, "y ~ arm", top=top, table={"file": table}).document
    simkit.run(study, out=tmp_path / "out", progress=False)
    results = simkit.load(tmp_path / "out")
    pd.testing.assert_frame_equal(results.dataset(3, k=2)[["arm", "z"]], table)
    assert list(results.summary.truth) == [1, 1] and 1.2 < results.dataset(3, k=2).u.std() < 2.8
    assert simkit.run(study, out=tmp_path / "out", progress=False).computed == 0
    table.loc[0, "arm"] = "new"
    assert simkit.run(study, out=tmp_path / "out", progress=False).computed > 0


@numba.njit
def row_means(values):
    return values.sum(axis=1) / values.shape[1]


def test_a_batched_function_may_call_its_own_numba_code(toy):
    function = simkit.batched(lambda data, rng: {"x": {"estimate": row_means(data["z"])}})
    study = toy(VARIABLES, "y ~ x", {"m": own(function)}, n=30)
    assert study.rows(3)["m", "x"].estimate[2] == pytest.approx(study.dataset(3).z.mean())


def test_a_notebooks_estimator_runs_on_two_workers_and_can_be_edited(tmp_path):
    define = """
def mine(data, rng):
    slope = simkit.fit("y ~ x", data).table.estimate["x"]
    return {"x": {"estimate": slope * FACTOR%s, "se": os.getpid()}}
"""
    run = """
methods = {"ml": "logistic", "mine": {"model": mine, "scale": "log_odds"}}
results = simkit.run(study | {"methods": methods}, out="out", jobs=2, progress=False)
ml, own = (rows for _, rows in results.replicates.groupby("method", sort=False))
on_workers = own.se.isin([os.getpid()]).mean() < 0.9
print(results.computed, round(own.estimate.sum() / ml.estimate.sum(), 9), on_workers)
"""
    start = """
import os, simkit
from simkit.running import computing_fits, workers
workers.WORTH_STARTING, computing_fits._PROBE_SECONDS = 0, 1e-4
FACTOR = 0.5
data = {"n": 200, "variables": {"x": "normal()", "y": {"coefficients": {"x": 1}}}}
study = {"seed": 1, "replicates": 600, "data": data, "formula": "y ~ x"}
"""
    cells = [start, define % "", run, define % "", run, define % " / 2", run, "FACTOR = 4", run]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=240, resources={"metadata": {"path": tmp_path}}).execute()
    printed = [
        each.text.split() for cell in notebook.cells for each in cell.outputs if each.get("name") == "stdout"
    ]
    assert printed == [
        ["1200", "0.5", "True"],
        ["0", "0.5", "True"],
        ["600", "0.25", "True"],
        ["600", "2.0", "True"],
    ]


def test_a_run_leaves_a_sessions_classes_and_compiled_functions_as_they_were(toy):
    code = """
import enum, functools, numba, numpy as np
K, Kind = 1, enum.Enum("Kind", "A B")

class Estimator:
    def __init__(self):
        self.itself = self
    def fit(self):
        return K * Kind.A.value

@numba.njit
def compiled():
    return 10 * K

@functools.wraps(np.mean)
def disguised():
    return 100 * K

made = Estimator()
def mine(data, rng):
    return {"x": {"estimate": made.fit() + compiled() + disguised()}}
"""
    exec(code, session := {"__name__": "__main__"})
    for session["K"] in (1, 2, 3):
        rows = toy(VARIABLES, "y ~ x", {"m": own(session["mine"])}, n=10).rows(1)
        assert rows["m", "x"].estimate == 111 * session["K"] and session["made"].fit() == session["K"]


def test_a_file_in_any_folder_that_a_function_names_is_tracked(toy, tmp_path):
    (folder := tmp_path / "in-puts 1").mkdir()
    method = own(lambda data, rng: {"x": {"estimate": float((folder / "prior.txt").read_text())}})
    for value in (1, 2):
        (folder / "prior.txt").write_text(str(value))
        results = simkit.run(
            toy(VARIABLES, "y ~ x", {"m": method}, n=10).document, out=tmp_path / "out", progress=False
        )
        assert results.summary["mean"][0] == value


def test_any_dict_of_a_batchs_arrays_keeps_the_studys_levels(toy):
    table = pd.DataFrame({"arm": pd.Categorical(["placebo", "high", "low"] * 20, ["placebo", "high", "low"])})
    variables = {"g": "categorical([0.02, 0.49, 0.49])", "y": {"coefficients": {"arm[T.low]": 0.5}}}
    copied = simkit.batched(lambda data, rng: simkit.fit("y ~ arm + C(g)", {**data}))
    methods = {"ml": "logistic", "own": own(copied)}
    rows = toy(variables, "y ~ arm + C(g)", methods, table={"file": table}, keep="bernoulli(0.8)").rows(40)
    for _, term in rows:
        assert_same(rows["own", term], rows["ml", term])


def test_a_batchs_contrast_does_not_guess_the_exposures_values():
    data = {"arm": np.tile([1.0, 2.0], (1, 4)), "y": np.array([[0, 1, 0, 1, 1, 1, 0, 0]])}
    fit = simkit.fit("y ~ arm", data)
    assert fit.contrast("risk_ratio", "arm", (1, 2))["estimate"] == pytest.approx(np.log(3))
    with pytest.raises(SimkitError, match="say which two values of arm"):
        fit.contrast("risk_ratio", "arm")
