"""Measure how far the inner kernels are from one core's arithmetic peak.

Run `python benchmarks/kernel_peak.py` on an idle machine. The peak is that of independent fused multiply-adds
held in registers. A kernel is credited only with the multiply-adds that a row needs: p(p + 1)/2 for X'WX, as
many for the leverages, p for each product with a vector, and 24 for the risk and its logarithm.
"""

import time
from functools import partial

import numpy as np
from scipy.special import expit

from simkit.design.matrices import Design, basis_of
from simkit.inference.likelihoods import LOGISTIC
from simkit.models.bias_reduction.jeffreys import PENALISED
from simkit.numerics.algebra import cross_products
from simkit.numerics.newton import ROUGH, sample_of
from simkit.numerics.vectors import WIDTH, entry, fma, spread, total

SIZES = ((100, 1), (200, 5), (1_000, 10), (20_000, 20))
CHAINS = 12  # enough to hide the latency of a multiply-add on two units


def main():
    peak = 2 * CHAINS * WIDTH / seconds_each(partial(multiply_add, 0.5))
    print(f"peak {peak / 1e9:.1f} GFLOP/s\n")
    print(
        f"{'rows':>6} {'covariates':>10}  {'kernel':<20} {'microseconds':>12} {'GFLOP/s':>8} {'of peak':>8}"
    )
    for n, covariates in SIZES:
        basis, p = basis_of(simulate(n, covariates)), covariates + 1
        work, beta, triangle = PENALISED.work(basis), np.full(p, 0.1), p * (p + 1) // 2
        kernels = {
            "X'WX and X'r": (partial(accumulate, basis, work), triangle + p),
            "logistic evaluation": (
                partial(evaluate, LOGISTIC.pointer, basis, beta, work),
                triangle + 2 * p + 24,
            ),
            "Firth evaluation": (
                partial(evaluate, PENALISED.pointer, basis, beta, work),
                2 * triangle + 4 * p + 24,
            ),
        }
        for name, (run, each_row) in kernels.items():
            seconds = seconds_each(run)
            rate = 2 * n * each_row / seconds
            print(
                f"{n:>6} {covariates:>10}  {name:<20} "
                f"{seconds * 1e6:>12.2f} {rate / 1e9:>8.1f} {rate / peak:>8.0%}"
            )


def simulate(n, covariates):
    rng = np.random.default_rng(1)
    X = np.concatenate([np.ones((1, 1, n)), rng.normal(size=(1, covariates, n))], axis=1)
    y = rng.random((1, n)) < expit(0.5 * X[:, 1] - 1.5)
    return Design(("Intercept", *(f"x{j}" for j in range(covariates))), X, y.astype(float), np.array([n]))


def seconds_each(run):
    """Give the least CPU time of one repetition, over five runs of at least 20 ms."""

    def timed(repeats):
        start = time.process_time()
        run(repeats)
        return time.process_time() - start

    run(1)
    repeats = 1
    while timed(repeats) < 0.02:
        repeats *= 2
    return min(timed(repeats) for _ in range(5)) / repeats


@entry
def multiply_add(x, repeats):
    a, b, c, d = spread(x), spread(x + 1), spread(x + 2), spread(x + 3)
    e, f, g, h, i, j, k, m = a * x, b * x, c * x, d * x, a / x, b / x, c / x, d / x
    for _ in range(repeats):
        a, b, c, d = fma(a, x, x), fma(b, x, x), fma(c, x, x), fma(d, x, x)
        e, f, g, h = fma(e, x, x), fma(f, x, x), fma(g, x, x), fma(h, x, x)
        i, j, k, m = fma(i, x, x), fma(j, x, x), fma(k, x, x), fma(m, x, x)
    return total(a + b + c + d + e + f + g + h + i + j + k + m)


@entry
def accumulate(basis, work, repeats):
    sample = sample_of(basis, 0)
    for _ in range(repeats):
        cross_products(
            sample.X, sample.columns, sample.n, sample.weights, sample.y, work.information, work.score
        )


@entry
def evaluate(likelihood, basis, beta, work, repeats):
    sample = sample_of(basis, 0)
    for _ in range(repeats):
        likelihood(sample, beta, work, ROUGH)


if __name__ == "__main__":
    main()
