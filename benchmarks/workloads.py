"""Time simkit beside the loop that users write today, on one core: `make bench`.

Each figure is the median of three rounds, and in each round simkit and its peers take turns. R's peers
are timed too if Rscript is on PATH or in $RSCRIPT. The exit code is 1 if a required ratio is missed.
"""

import os

os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"))

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import statsmodels.api as sm
from firthmodels import FirthLogisticRegression
from scipy.special import expit

import simkit
from simkit.design.matrices import Design
from simkit.inference.estimates import Request
from simkit.models.registry import fit_model, make_settings

HERE = Path(__file__).parent
RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")
ROUNDS = 3
SLOPE = 0.3
METHODS: dict[str, dict[str, Any]] = {
    "logistic": {"model": "logistic"},
    "firth, profile": {"model": "firth"},
    "modified_poisson": {"model": "modified_poisson"},
    "log_binomial": {"model": "log_binomial"},
    "firth, Wald": {"model": "firth", "interval": "wald"},
}


@dataclass(frozen=True)
class Workload:
    name: str
    n: int
    covariates: int
    replicates: int  # for simkit
    peer_replicates: int
    required: float
    goal: float

    @property
    def methods(self) -> list[str]:
        return list(METHODS)[: 4 if self.name == "small" else 3]

    @property
    def intercept(self) -> float:
        """Give about 20% events."""
        return float(np.log(0.25) * np.sqrt(1 + 0.35 * SLOPE**2 * self.covariates))

    def study(self, round: int) -> dict[str, Any]:
        nudge = 1 + 1e-9 * round  # so that no round finds its truths already computed
        if self.name == "small":
            variables: dict[str, Any] = {"x1": "round(normal(486, 142, lower=100))"}
            variables["y"] = {"coefficients": {"Intercept": 10.89 * nudge, "x1": -0.016}}
        else:
            variables = {"x": {"draw": "normal(0, 1)", "count": self.covariates}}
            variables["y"] = {"coefficients": {"Intercept": self.intercept * nudge, "x": SLOPE}}
        return {
            "seed": round,
            "replicates": self.replicates,
            "data": {"n": self.n, "variables": variables},
            "formula": "y ~ x1" if self.name == "small" else "y ~ x",
            "methods": {name: METHODS[name] for name in self.methods},
            "estimands": {"slope": {"term": "x1"}},
        }

    def draw(self, rng: np.random.Generator) -> tuple[Any, Any]:
        """Draw one data set as a user's loop would: X with its intercept, and y."""
        X = np.ones((self.n, 1 + self.covariates))
        if self.name == "small":
            sizes = rng.normal(486, 142, 2 * self.n)
            X[:, 1] = np.round(sizes[sizes > 100][: self.n])
            eta = 10.89 - 0.016 * X[:, 1]
        else:
            X[:, 1:] = rng.standard_normal((self.n, self.covariates))
            eta = self.intercept + SLOPE * X[:, 1:].sum(axis=1)
        return X, (rng.random(self.n) < expit(eta)).astype(float)


WORKLOADS = [
    Workload("small", 100, 1, 100_000, 300, 100, 200),
    Workload("medium", 200, 5, 40_000, 400, 30, 60),
    Workload("large", 1_000, 10, 6_000, 200, 7, 15),
    Workload("huge", 20_000, 20, 100, 12, 2, 4),
]


def _wald(result: Any) -> Any:
    return result.params[1], result.bse[1], result.conf_int()[1], result.pvalues[1]


def _firth(X: Any, y: Any, profile: bool) -> Any:
    fit = FirthLogisticRegression(backend="numba").fit(X[:, 1:], y)
    return (fit.conf_int(method="pl", features=0), fit.lrt(0)) if profile else fit.conf_int()


def _log_binomial(X: Any, y: Any) -> Any:
    return _wald(sm.GLM(y, X, family=sm.families.Binomial(sm.families.links.Log())).fit())


PEERS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "logistic": ("statsmodels Logit", lambda X, y: _wald(sm.Logit(y, X).fit(disp=0))),
    "firth, profile": ("firthmodels", lambda X, y: _firth(X, y, profile=True)),
    "modified_poisson": (
        "statsmodels Poisson",
        lambda X, y: _wald(sm.Poisson(y, X).fit(disp=0, cov_type="HC0")),
    ),
    "log_binomial": ("statsmodels GLM", _log_binomial),
    "firth, Wald": ("firthmodels", lambda X, y: _firth(X, y, profile=False)),
}


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    began = perf_counter()
    work(*arguments, **options)
    return perf_counter() - began


def peer_fits(data_sets: Any, methods: list[str]) -> None:
    for X, y in data_sets:
        for method in methods:
            with suppress(np.linalg.LinAlgError, ValueError):  # a failed fit is a result too
                PEERS[method][1](X, y)


def run(study: Any, **options: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return simkit.run(study, out=Path(folder, "results"), jobs=1, progress=False, **options).summary


def whole_studies(workloads: list[Workload]) -> bool:
    """Time drawing, fitting, separation, truths, Parquet and the summary, against the Python loop."""
    print("Whole studies, in microseconds a replicate")
    print(f"{'workload':<8}{'loop':>10}{'simkit':>10}{'ratio':>8}{'required':>10}{'goal':>6}")
    met, rng = True, np.random.default_rng(0)
    for each in workloads:
        run(each.study(0), replicates=2)
        peer_fits([each.draw(rng)], each.methods)
        theirs, ours = [], []
        for round in range(1, ROUNDS + 1):
            data_sets = (each.draw(rng) for _ in range(each.peer_replicates))
            theirs.append(1e6 * seconds(peer_fits, data_sets, each.methods) / each.peer_replicates)
            ours.append(1e6 * seconds(run, each.study(round)) / each.replicates)
        ratio = statistics.median(np.divide(theirs, ours))
        met &= ratio >= each.required
        times = f"{statistics.median(theirs):>10,.0f}{statistics.median(ours):>10,.1f}"
        print(f"{each.name:<8}{times}{ratio:>7.1f}x{each.required:>9}x{each.goal:>5}x", flush=True)
    return met


def single_models(workloads: list[Workload]) -> bool:
    """Time each model alone on the same data sets as its peers, without the drawing."""
    print("\nEach model beside its fastest peer, in microseconds a fit")
    print(f"{'workload':<8}  {'model':<18}{'simkit':>9}{'peer':>10}{'ratio':>8}  fastest peer")
    met, rng = True, np.random.default_rng(1)
    for each in workloads:
        data_sets = [each.draw(rng) for _ in range(max(2, 100_000 // each.n))]
        few = data_sets[: max(2, each.peer_replicates // 6)]
        in_r = r_peers(few) if RSCRIPT else {}
        for method, (peer, _) in PEERS.items():
            own_fits(data_sets[:1], method)
            peer_fits([WORKLOADS[0].draw(rng)], [method])
            ours = statistics.median(own_fits(data_sets, method) for _ in range(ROUNDS)) / len(data_sets)
            python = statistics.median(seconds(peer_fits, few, [method]) for _ in range(ROUNDS)) / len(few)
            theirs, peer = min([(python, peer), *in_r.get(method, [])])
            met &= theirs / ours >= (1 if each.name == "huge" else 2)
            times = f"{1e6 * ours:>9,.1f}{1e6 * theirs:>10,.0f}{theirs / ours:>7.1f}x"
            print(f"{each.name:<8}  {method:<18}{times}  {peer}", flush=True)
    return met


def own_fits(data_sets: Any, method: str) -> float:
    X, y = np.array([X.T for X, _ in data_sets], order="C"), np.array([y for _, y in data_sets])
    terms = ("Intercept", *(f"x{place}" for place in range(1, X.shape[1])))
    design = Design(terms, X, y, np.full(len(y), y.shape[1]))
    return seconds(fit_model, design, make_settings(**METHODS[method]), Request(frozenset({"x1"})))


def r_peers(data_sets: Any) -> dict[str, list[tuple[float, str]]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        np.array([np.column_stack([y, X]).T for X, y in data_sets]).tofile(path)
        printed = in_r("models", path, len(data_sets), *data_sets[0][0].shape)
    found: dict[str, list[tuple[float, str]]] = {}
    for method, peer, time in (line.split("\t") for line in printed.splitlines()):
        found.setdefault(method, []).append((float(time), f"R {peer}"))
    return found


def beside_simdesign() -> None:
    """Time the macular-hole study, without the exact model, which R lacks."""
    study, changes = HERE.parent / "configs/macular_hole.yaml", {"methods.exact": None}
    run(study, overrides=changes, replicates=2)
    ours = statistics.median(seconds(run, study, overrides=changes) for _ in range(ROUNDS)) / 5000
    theirs = statistics.median(float(in_r("study", 60)) for _ in range(ROUNDS)) / 60
    print(
        f"\nThe macular-hole study, in ms for a replicate of all five sizes: SimDesign {1e3 * theirs:.1f}, "
        f"simkit {1e3 * ours:.3f}, {theirs / ours:.0f}x"
    )


def in_r(*arguments: object) -> str:
    command = [str(RSCRIPT), str(HERE / "peers.R"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"R's peers need fastglm, logistf, sandwich and SimDesign:\n{done.stderr}")
    return done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=[each.name for each in WORKLOADS])
    parser.add_argument("--studies-only", action="store_true", help="leave out single models and SimDesign")
    options = parser.parse_args()
    workloads = [each for each in WORKLOADS if each.name in (options.workload or [each.name])]
    warnings.simplefilter("ignore")
    met = whole_studies(workloads)
    if not options.studies_only:
        met &= single_models(workloads)
        if RSCRIPT:
            beside_simdesign()
    return not met


if __name__ == "__main__":
    sys.exit(main())
