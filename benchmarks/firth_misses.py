"""Count the sparse data sets on which an independent search beats Firth's maximum or one of its limits.

Run `python -m benchmarks.firth_misses` from the project's folder.
"""

import argparse
from collections import Counter
from time import perf_counter

import numpy as np
from joblib import Parallel, delayed

from simkit.inference.estimates import Status
from simkit.models.registry import fit_model, make_settings
from tests.models.multistart import shortfalls
from tests.models.sparse import long_tailed_design, replicate

COVARIATES = (2, 3, 4, 5, 6)
CHUNK = 200
COLUMNS = ("data sets", "complete", "no result", "higher maximum", "wider limit", "limits", "reached")


def check_chunk(seed: int, covariates: int, starts: int) -> tuple[int, Counter, list[str]]:
    design, rng = long_tailed_design(seed, CHUNK, covariates), np.random.default_rng(seed)
    began = perf_counter()
    fit = fit_model(design, make_settings("firth"))
    counts, misses = Counter({"microseconds": round(1e6 * (perf_counter() - began))}), []
    for r in range(CHUNK):
        (X, y), kept = replicate(design, r), fit.status[r] != Status.NOT_IDENTIFIED
        numbers = np.array([fit.estimate[r], fit.lower[r], fit.upper[r]])[:, kept]
        counts.update({"data sets": 1, "complete": int(fit.separation[r] == 2)})
        if not np.isfinite(numbers).all():
            counts["no result"] += 1
            continue
        gain, passed, reached = shortfalls(X[:, kept], y, *numbers, starts, rng)
        is_higher, is_wider = gain > 1e-6, passed.max() > 5e-5
        counts.update({"higher maximum": int(is_higher), "wider limit": int(is_wider)})
        counts.update(limits=reached.size, reached=int(reached.sum()))
        if is_higher or is_wider:
            where = f"seed {seed}, {covariates} covariates, replicate {r}, separation {fit.separation[r]}"
            misses.append(f"{where}: gain {gain:.2g}, a limit passed by {passed.max():.2%} of the width")
    return covariates, counts, misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=20_270_000, help="the search was not tuned on these data")
    parser.add_argument(
        "--starts", type=int, default=60, help="for each limit; the maximum gets three times as many"
    )
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.sets // (CHUNK * len(COVARIATES)))
    chunks = [delayed(check_chunk)(seed, count, options.starts) for seed in seeds for count in COVARIATES]
    totals = {count: Counter() for count in COVARIATES}
    for covariates, counts, misses in Parallel(n_jobs=-1, return_as="generator")(chunks):
        totals[covariates].update(counts)
        for miss in misses:
            print(miss, flush=True)
    print("covariates", *COLUMNS, "ms a fit", sep="  ")
    for covariates, counts in totals.items():
        cells = (f"{counts[name]:>{len(name)}}" for name in COLUMNS)
        print(
            f"{covariates:>10}",
            *cells,
            f"{counts['microseconds'] / counts['data sets'] / 1e3:>8.2f}",
            sep="  ",
        )


if __name__ == "__main__":
    main()
