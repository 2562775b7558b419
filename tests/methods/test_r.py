"""Estimators in R, and the three ways of writing one on every kind of worker."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

import simkit
from simkit.errors import SimkitError
from simkit.language import r_session
from simkit.running import computing_fits, workers
from simkit.simulation.replicates import simulate
from simkit.store.fits import FitStore

HAS_R = bool(shutil.which(os.environ.get("RSCRIPT") or "Rscript"))
needs_r = pytest.mark.skipif(not HAS_R, reason="R is not installed")
VARIABLES = {"x": "bernoulli(0.5)", "z": "normal()", "y": {"coefficients": {"x": 0.5, "z": 0.5}}}
LOGISTIC = """
estimate <- function(data, formula, level) {
  cat(Sys.getpid(), "\\n", file = paste0(Sys.getenv("R_LOG", tempfile())), append = TRUE)
  fit <- glm(formula, binomial, data, epsilon = 1e-13)
  limits <- confint.default(fit, level = level)
  data.frame(term = names(coef(fit)), estimate = coef(fit), lower = limits[, 1], upper = limits[, 2])
}
"""


@pytest.fixture
def in_r(tmp_path, monkeypatch):
    monkeypatch.setenv("R_LOG", str(tmp_path / "log"))

    def method(code, **keys):
        (tmp_path / "mine.R").write_text(code, encoding="utf-8")
        return {"model": f"{tmp_path}/mine.R:estimate", "scale": "log_odds", **keys}

    yield method
    r_session.close_sessions()


def living(log):
    stats = [Path(f"/proc/{pid}/stat") for pid in set(log.read_text().split())]
    return [stat for stat in stats if stat.exists() and ") Z " not in stat.read_text()]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def plain(data, rng):
    return simkit.fit("y ~ x + z", data)


@simkit.batched
def batched(data, rng):
    return simkit.fit("y ~ x + z", data)


def test_every_way_gives_the_built_ins_estimates_on_every_kind_of_worker(toy, in_r, tmp_path, monkeypatch):
    methods = {"ml": "logistic"} | {
        each.__name__: {"model": each, "scale": "log_odds"} for each in (plain, batched)
    }
    methods |= {"r": in_r(LOGISTIC)} if HAS_R else {}
    study = toy(VARIABLES, "y ~ x + z", methods, {"x": "x"}, {"replicates": 600}, n=150).document

    def run(name, **options):
        found = simkit.run(study, out=tmp_path / name, progress=False, **options).replicates
        assert not (HAS_R and living(tmp_path / "log"))
        return found

    expected = run("one", jobs=1)
    wide = expected.pivot(index="replicate", columns="method", values=["estimate", "lower"])
    for method in methods:
        np.testing.assert_allclose(*(wide.xs(each, axis=1, level=1) for each in (method, "ml")), atol=1e-6)

    monkeypatch.setattr(computing_fits, "TASK_SECONDS", 0.01)
    monkeypatch.setattr(computing_fits, "_PROBE_SECONDS", 1e-4)
    add = FitStore.add

    def interrupted(store, file, scratch):
        add(store, file, scratch)
        if store.spans:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FitStore, "add", interrupted)
        run("resumed", jobs=1)
    assert not (HAS_R and living(tmp_path / "log"))
    resumed = simkit.run(study, out=tmp_path / "resumed", jobs=1, progress=False)
    assert resumed.reused and resumed.computed
    monkeypatch.setattr(workers, "WORTH_STARTING", 0)
    others = [resumed.replicates, run("two", jobs=2)]
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        others.append(run("dask", scheduler=cluster.scheduler_address))
    for found in others:
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


@needs_r
def test_terms_labels_and_factors_reach_r_and_come_back(toy, in_r):
    variables = {
        "arm": 'where(bernoulli(0.5), "né \\\\ ", "b")',
        "g": "categorical([0.3, 0.3, 0.4])",
        **VARIABLES,
    }
    formula = "y ~ arm * z + C(g) + I(z > cut) + offset(x)"
    methods = {"ml": {"model": "logistic", "level": 0.8}, "r": in_r(LOGISTIC, level=0.8)}
    rows = toy(variables, formula, methods, top={"factors": {"cut": 0.3}}, n=400).rows(3)
    assert len(rows) == 12
    for _, term in rows:
        np.testing.assert_allclose(rows["r", term].lower, rows["ml", term].lower, atol=1e-6)


@needs_r
def test_errors_crashes_and_warnings_cost_only_their_replicates(toy, in_r):
    code = """
    estimate <- function(data, text, factors) {
      print("noise"); message("more"); z <- data$z[1]
      if (z > 1) stop("too high: ", text)
      if (z < -1.8) quit(status = 3)
      if (z > 0) warning("high")
      estimate <- c(z, 0, runif(1) + factors$k)
      list(term = c("x", "z", "rd"), estimate = estimate, status = c(NA, "not_selected", NA))
    }"""
    estimands = {"x": "x", "z": "z", "rd": {"contrast": "risk_difference", "of": "x"}}
    method = in_r(code, options={"text": '"); quit() #'})
    study = toy(VARIABLES, "y ~ x + z", {"r": method}, estimands, {"factors": {"k": 5}}, n=20)
    results, first = study.run(60), np.array([study.dataset(r + 1).z[0] for r in range(60)])
    rows = dict(iter(results.replicates.groupby("estimand")))
    failed = (first > 1) | (first < -1.8)
    assert (first < -1.8).any() and ((rows["x"].status == "error") == failed).all()
    np.testing.assert_array_equal(rows["x"].estimate[~failed], first[~failed])
    assert set(rows["z"].status[~failed]) == {"not_selected"}
    assert rows["rd"].estimate[~failed].between(5, 6).all() and rows["rd"].estimate[~failed].is_unique
    assert study.rows(5, 50)["r", "rd"].estimate == pytest.approx(rows["rd"].estimate[50:55], nan_ok=True)
    assert (results.summary.n_warnings == ((first > 0) & ~failed).sum()).all()
    assert results.summary.truth_source.tolist()[2] == "population"
    high = int(np.argmax(first > 1))
    assert 'too high: "); quit() #' in simulate(study.scenario, high, high + 1, [("r", "x")]).tracebacks["r"]


@needs_r
def test_a_change_of_code_or_of_a_package_refits(toy, in_r, tmp_path, monkeypatch):
    def install(version):
        (home := tmp_path / "source").mkdir(exist_ok=True)
        (home / "DESCRIPTION").write_text(
            f"Package: tiny\nVersion: {version}\nTitle: T\nDescription: D.\nLicense: MIT\n"
        )
        (home / "NAMESPACE").write_text("")
        code = f'install.packages("{home}", "{tmp_path}/library", NULL, type = "source", quiet = TRUE)'
        subprocess.run([r_session.rscript(), "-e", code], check=True, capture_output=True)

    def run(helper):
        (tmp_path / "helper.R").write_text(helper)
        method = in_r(
            'library(tiny)\nsource("helper.R")\n'
            'estimate <- function(data) data.frame(term = "x", estimate = value)'
        )
        return simkit.run(
            toy(VARIABLES, "y ~ x", {"r": method}, n=20).document, out=tmp_path / "out", progress=False
        )

    (tmp_path / "library").mkdir()
    monkeypatch.setenv("R_LIBS", str(tmp_path / "library"))
    install("1.0")
    assert run("value <- 1").manifest["versions"]["R:tiny"] == "1.0"
    assert run("# A comment.\nvalue <- 1").computed == 0
    assert run("value <- 2").summary["mean"][0] == 2
    install("1.1")
    assert run("value <- 2").computed == 10


@needs_r
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("estimate <- function(data) absentpackage::fit(data)", r'install.packages\("absentpackage"\)'),
        ("estimate <- function(data) {", "not valid R"),
        ('for (file in paste0("part", 1:2)) source(file)\nestimate <- identity', "its name is computed"),
        ("other <- function(data) 1", "defines no function estimate"),
        (
            "estimate <- function(data) 0.5",
            "must be a data frame with the columns term and estimate, not a numeric",
        ),
        (
            'estimate <- function(data) data.frame(term = "x", estimate = 1, std.error = 1)',
            "unknown key 'std.error'",
        ),
        ('estimate <- function(data) data.frame(term = "x", estimate = 1:2)', "two rows for one term"),
    ],
)
def test_faulty_r_code_is_refused_in_the_pilot(toy, in_r, tmp_path, code, message):
    with pytest.raises(SimkitError, match=message):
        simkit.run(toy(VARIABLES, "y ~ x", {"r": in_r(code)}, n=20).document, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_missing_r_is_named(toy, in_r, monkeypatch):
    monkeypatch.setenv("RSCRIPT", "no-such-program")
    with pytest.raises(SimkitError, match="Install R"):
        toy(VARIABLES, "y ~ x", {"r": in_r(LOGISTIC)}, n=20)


@needs_r
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a busy R with its killed parent")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_busy_r_does_not_outlive_its_run(toy, in_r, tmp_path, ending):
    code = 'estimate <- function(data) { cat(Sys.getpid(), "\\n", file = Sys.getenv("R_LOG")); repeat {} }'
    study, log = toy(VARIABLES, "y ~ x", {"r": in_r(code)}, n=20).document, tmp_path / "log"
    script = f"import signal, simkit; signal.signal(2, signal.default_int_handler); simkit.run({study!r})"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: log.exists() and living(log))
        finally:
            process.send_signal(ending)
    wait_until(lambda: not living(log), 5)


@needs_r
def test_the_ready_made_study_gives_the_same_in_all_three_ways():
    path = Path(__file__).parent.parent.parent / "configs/own_estimator.yaml"
    rows = simkit.run(path, replicates=20, overrides={"with_r": 1, "n": [200]}, progress=False).replicates
    wide = rows.pivot(index="replicate", columns="method", values="estimate")
    np.testing.assert_allclose(wide[["batched", "in_r"]], wide[["plain", "plain"]], atol=1e-6)


@needs_r
@pytest.mark.parametrize(
    "formula", ["y ~ x + I(z > 0):z", "y ~ 0 + I(z > 0) + x", "y ~ x + I(min(z, 0)) + expit(z)"]
)
def test_a_formula_means_the_same_in_r(toy, in_r, formula):
    rows = toy(VARIABLES, formula, {"ml": "logistic", "r": in_r(LOGISTIC)}, n=300).rows(2)
    for _, term in rows:
        np.testing.assert_allclose(rows["r", term].estimate, rows["ml", term].estimate, atol=1e-6)


@needs_r
def test_one_files_settings_do_not_reach_another(toy, in_r, tmp_path):
    code = 'estimate <- function(data, ...) list(term = "x", estimate = getOption("mine", 1) * nrow(data))'
    (tmp_path / "other.R").write_text(f"options(mine = 2)\n{code}")
    methods = {
        "other": {"model": f"{tmp_path}/other.R:estimate", "scale": "log_odds"},
        "r": in_r(code, options={"d": 2}),
    }
    rows = toy(VARIABLES, "y ~ x", methods, n=20).rows(1)
    assert (rows["other", "x"].estimate, rows["r", "x"].estimate) == (40, 20)
