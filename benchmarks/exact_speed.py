"""Time exact logistic regression, with its interval, on one core.

Run `python benchmarks/exact_speed.py`. R's fisher.test is timed too if Rscript is on PATH or in $RSCRIPT.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from simkit.design.matrices import Design
from simkit.inference.estimates import Request, Status
from simkit.models.registry import fit_model, make_settings
from simkit.numerics.arrays import Floats

FISHER_TEST = """
cells <- matrix(scan(file("stdin"), quiet = TRUE), nrow = 4)
invisible(fisher.test(matrix(cells[, 1], 2)))
used <- system.time(for (r in seq_len(ncol(cells))) fisher.test(matrix(cells[, r], 2)))
cat(1000 * (used[["user.self"]] + used[["sys.self"]]) / ncol(cells))
"""


def main() -> None:
    rng = np.random.default_rng(1)
    tables = binary(rng, 20_000, 50, 0)
    other = np.random.default_rng(2)
    x = other.normal(size=(2, 1, 30))
    for design in (tables, binary(other, 2, 50, 2), drawn(other, x, x[:, 0])):
        milliseconds(design)  # compiles or loads the kernels
    print(f"{'Problem':<44}{'CPU ms a term':>14}{'too large':>11}")
    for name, design in workloads(rng, tables):
        used, too_large = milliseconds(design)
        print(f"{name:<44}{used:>14.4f}{too_large:>11.0%}")
    if rscript := os.environ.get("RSCRIPT") or shutil.which("Rscript"):
        theirs, ours = fisher_milliseconds(rscript, tables), milliseconds(tables)[0]
        print(f"\n2x2, n = 50: fisher.test takes {theirs:.3f} ms, {theirs / ours:.0f} times as long.")


def workloads(rng: np.random.Generator, tables: Design) -> Iterator[tuple[str, Design]]:
    yield "2x2, n = 50", tables
    yield "all 22,801 2x2 tables of 150 + 150", enumerated(150)
    for replicates, n, nuisance in ((5000, 50, 2), (200, 100, 4), (30, 100, 5), (15, 200, 4)):
        yield f"n = {n}, {nuisance} binary nuisance", binary(rng, replicates, n, nuisance)
    for replicates, n in ((500, 30), (100, 100)):
        size = np.rint(rng.normal(486, 142, (replicates, 1, n)))
        yield f"n = {n}, integer x with SD 142", drawn(rng, size, (size[:, 0] - 486) / 200)
    for n in (20, 30, 50, 100):
        size = np.rint(rng.normal(486, 142, (500, 1, n)))
        yield f"n = {n}, macular holes", drawn(rng, size, 10.89 - 0.016 * size[:, 0])
    for replicates, n in ((500, 20), (100, 30), (15, 40), (6, 46), (100, 200)):
        x = rng.normal(size=(replicates, 1, n))
        yield f"n = {n}, unrounded x", drawn(rng, x, 0.5 * x[:, 0])


def binary(rng: np.random.Generator, replicates: int, n: int, nuisance: int) -> Design:
    x = rng.integers(0, 2, (replicates, 1 + nuisance, n)).astype(float)
    return drawn(rng, x, 0.5 * x[:, 0] - 0.25)


def drawn(rng: np.random.Generator, x: Floats, eta: Floats) -> Design:
    replicates, p, n = x.shape
    X = np.concatenate([np.ones((replicates, 1, n)), x], axis=1)
    y = (rng.random(eta.shape) < expit(eta)).astype(float)
    return Design(("Intercept", *(f"x{j + 1}" for j in range(p))), X, y, np.full(replicates, n))


def enumerated(m: int) -> Design:
    a, b = np.indices((m + 1, m + 1)).reshape(2, -1).astype(float)
    X = np.tile([[1.0, 1, 1, 1], [0, 0, 1, 1]], (len(a), 1, 1))
    y = np.tile([1.0, 0, 1, 0], (len(a), 1))
    return Design(("Intercept", "x1"), X, y, np.full(len(a), 4), np.column_stack([a, m - a, b, m - b]))


def milliseconds(design: Design) -> tuple[float, float]:
    """Give the CPU time for one term of one data set, and the share of fits that were too large."""
    design.shared.clear()
    start = time.process_time()
    estimates = fit_model(design, make_settings("exact"), Request(terms=frozenset({"x1"})))
    used = time.process_time() - start
    return 1000 * used / len(design.y), np.mean(estimates.status[:, 0] == Status.TOO_LARGE)


def fisher_milliseconds(rscript: str, tables: Design) -> float:
    cell = (2 * tables.X[:2000, 1] + tables.y[:2000]).astype(int)
    counts = " ".join(str(count) for row in cell for count in np.bincount(row, minlength=4))
    done = subprocess.run(
        [rscript, "-e", FISHER_TEST], input=counts, capture_output=True, text=True, check=True
    )
    return float(done.stdout)


if __name__ == "__main__":
    main()
