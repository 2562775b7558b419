"""Time a user's own estimator, written each way, on one core: `python benchmarks/own_estimator.py`.

Each figure is the median of five rounds, in which the methods take turns. R is timed if Rscript is on
PATH or in $RSCRIPT. The exit code is 1 if a required ratio is missed.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import simkit

R_METHOD = """
estimate <- function(data) {
  found <- coef(summary(glm(y ~ x + z, binomial, data)))
  data.frame(term = "x", estimate = found["x", 1], se = found["x", 2])
}
"""
R_LOOP = """
for (replicate in 1:%d) {
  x <- rbinom(200, 1, 0.5)
  z <- rnorm(200)
  estimate(data.frame(x, z, y = rbinom(200, 1, plogis(0.5 * x + 0.3 * z))))
}
"""
R_REPLICATES = 3000


def constant(data: Any, rng: Any) -> Any:
    return {"x": {"estimate": 0.5}}


def refit(data: Any, rng: Any) -> Any:
    return simkit.fit("y ~ x + z", data)


@simkit.batched
def refit_batched(data: Any, rng: Any) -> Any:
    return simkit.fit("y ~ x + z", data)


def microseconds(model: Any, replicates: int) -> float:
    variables = {"x": "bernoulli(0.5)", "z": "normal()", "y": {"coefficients": {"x": 0.5, "z": 0.3}}}
    study = {
        "seed": 1,
        "replicates": replicates,
        "data": {"n": 200, "variables": variables},
        "formula": "y ~ x + z",
    }
    study |= {"methods": {"timed": {"model": model, "scale": "log_odds"}}, "estimands": {"x": "x"}}
    began = perf_counter()
    simkit.run(study, jobs=1, progress=False)
    return (perf_counter() - began) / replicates * 1e6


def in_r(rscript: str) -> float:
    began = perf_counter()
    subprocess.run([rscript, "-"], input=R_METHOD + R_LOOP % R_REPLICATES, text=True, check=True)
    return (perf_counter() - began) / R_REPLICATES * 1e6


def main() -> int:
    # Each way, with its replicates and the most that it may take, as a multiple of the built-in's time.
    ways = {
        "a plain function that returns a constant": (constant, 20_000, 80 / 12),
        "a plain function that returns simkit.fit": (refit, 3_000, 400 / 12),
        "a batched function that does the same": (refit_batched, 60_000, 2),
    }
    found = {}
    for name, (function, replicates, most) in ways.items():
        microseconds(function, 10)
        rounds = [(microseconds(function, replicates), microseconds("logistic", 80_000)) for _ in range(5)]
        found[name] = rounds, "the built-in", most
    if rscript := shutil.which(os.environ.get("RSCRIPT") or "Rscript"):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "timed.R").write_text(R_METHOD)
            rounds = [
                (microseconds(f"{folder}/timed.R:estimate", R_REPLICATES), in_r(rscript)) for _ in range(5)
            ]
        found["an R function that calls glm"] = rounds, "R's own loop", 1.3
    missed = False
    for name, (rounds, peer, most) in found.items():
        ratio = statistics.median(ours / theirs for ours, theirs in rounds)
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:<42}{ours:>8,.0f} µs{ratio:>7.2f} times {peer} ({theirs:,.0f} µs); at most {most:.1f}")
        missed |= ratio > most
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
