"""Fit random sparse data sets with every model that suits them, and report every fit that goes wrong.

Run `python benchmarks/stress.py [--sets N] [--jobs J]`. It exits with 1 if a fit raises, ends as `error` or
`not_converged`, or lacks a number that its status promises. `--batch B` repeats one batch of the report.
"""

import argparse
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from scipy import special

import simkit
from simkit.analysis.fitting import estimator_for
from simkit.design.batch import Batch
from simkit.design.layout import make_layout
from simkit.design.matrices import Design
from simkit.inference.estimates import STATUS_NAMES, Estimates, Request, Settings, Status
from simkit.language.formulas import parse_formula
from simkit.methods.protocol import Context, Data, Question
from simkit.models import registry  # workers get the module by name, since its models cannot be pickled
from simkit.models.registry import fit_model, make_settings
from simkit.numerics.arrays import Floats

BATCH = 200
STEPS_EVERY, STEPS_SETS = 5, 20  # a bootstrap is many fits, so steps get fewer data sets
LONGEST_WAIT = 600  # seconds for one batch, after which the run counts as hung


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=100_000, help="how many data sets")
    parser.add_argument("--jobs", type=int, default=-1, help="worker processes; all cores by default")
    parser.add_argument(
        "--model", action="append", choices=list(registry.MODELS), help="only this; may be repeated"
    )
    parser.add_argument("--batch", type=int, help="only this batch")
    args = parser.parse_args()
    if args.sets < 1:
        parser.error("--sets must be at least 1")
    models = args.model or list(registry.MODELS)
    tasks = [(batch, min(BATCH, args.sets - batch * BATCH)) for batch in range(-(-args.sets // BATCH))]
    tasks = tasks if args.batch is None else [(args.batch, BATCH)]

    results = [check_batch(*tasks[0], models)]  # this compiles most kernels once, for every worker
    in_workers = Parallel(args.jobs, timeout=None if args.jobs == 1 else LONGEST_WAIT)
    results += in_workers(delayed(check_batch)(*task, models) for task in tasks[1:])
    counts: Counter[tuple[str, str]] = Counter()
    faults = [fault for _, found in results for fault in found]
    for own, _ in results:
        counts.update(own)
    for label in dict.fromkeys(label for label, _ in counts):
        statuses = ", ".join(f"{counts[label, name]} {name}" for name in STATUS_NAMES if counts[label, name])
        sets, seconds = counts[label, "sets"], counts[label, "seconds"]
        print(f"{label:<30}{sets:>7} sets {seconds:>6.1f} s  terms: {statuses}")
    print(*faults[:100], f"{len(faults)} faults in {sum(size for _, size in tasks)} data sets", sep="\n")
    return int(bool(faults))


def check_batch(batch: int, size: int, models: list[str]) -> tuple[Counter[tuple[str, str]], list[str]]:
    """Count each method's statuses on one batch, and describe its faults."""
    counts: Counter[tuple[str, str]] = Counter()
    faults = []
    for design, settings, term in methods(batch, size):
        if settings.model not in models:
            continue
        label = settings.model + " r_glm" * (settings.algorithm == "r_glm")
        where, start = f"batch {batch}, {label} ({settings.interval}, {settings.test})", time.process_time()
        try:
            estimates = fit_model(design, settings, Request(frozenset({term}), whole_fit=True))
        except Exception:
            faults.append(f"{where}: {traceback.format_exc()}")
            continue
        counts[label, "seconds"] += time.process_time() - start
        counts[label, "sets"] += size
        counts.update((label, STATUS_NAMES[code]) for code in estimates.status.ravel())
        for fault, flags in faults_of(estimates, settings, term):
            faults += [f"{where}, set {r}: {fault}" for r in np.flatnonzero(flags.any(axis=1))]
    if batch % STEPS_EVERY == 0:
        faults += check_steps(batch, models, counts)
    return counts, faults


def check_steps(batch: int, models: list[str], counts: Counter[tuple[str, str]]) -> list[str]:
    """Wrap each model that gives risks in random steps, on a few of a batch's data sets."""
    rng = np.random.default_rng([2027, batch])
    design, faults = first_columns(draw_design(rng, STEPS_SETS)[0], 4), []
    names = design.terms[1:]
    columns = {name: design.X[:, place + 1] for place, name in enumerate(names)}
    columns |= {"y": design.y, "u": rng.random(design.y.shape), "w": rng.lognormal(0, 1.5, design.y.shape)}
    rows = Batch(columns, design.n_rows)
    layout = make_layout(parse_formula(f"y ~ {' + '.join(names)}"), rows)
    context = Context(layout=layout, outcome="binary", categories=2, seed=batch)
    questions = [
        Question("term", "", ("x1",)),
        Question("contrast", "risk_difference", of="x1", values=(0.0, 1.0)),
    ]
    for model in (registry.MODELS[name] for name in models if registry.MODELS[name].predicts):
        steps: dict[str, object] = {"subset": "u < 0.8"} if rng.random() < 0.5 else {}
        if rng.random() < 0.5:
            steps["sampling_weights"] = rng.choice(["w", "w * (u > 0.1)", "1 + 9 * (1 - y)"]).item()
        if "HC0" not in model.covariances or rng.random() < 0.5:
            steps["bootstrap"] = {
                "resamples": 40,
                "interval": rng.choice(["percentile", "normal", "bca"]).item(),
            }
        label, start = f"{model.name} in steps", time.process_time()
        try:
            answers = estimator_for(model.name, steps).estimate(context, Data(rows), questions)
        except Exception:
            faults.append(f"batch {batch}, {label} {steps}: {traceback.format_exc()}")
            continue
        counts[label, "seconds"] += time.process_time() - start
        counts[label, "sets"] += STEPS_SETS
        if not steps.keys() - {"sampling_weights"}:  # as a batched function would ask for it
            whole = Batch(columns, np.full(STEPS_SETS, design.y.shape[1]))
            expected = estimator_for(model.name, steps).estimate(context, Data(whole), questions[:1])
            batched = simkit.fit(layout.formula.text, columns, model.name, **steps)["x1"]["estimate"]
            if not np.array_equal(batched, expected.inferences[questions[0]].estimate, equal_nan=True):
                faults.append(f"batch {batch}, {label} {steps}: simkit.fit differs on a batch")
        counts.update((label, STATUS_NAMES[code]) for code in answers.inferences[questions[0]].status)
        for found in (answers.inferences[question] for question in questions):
            wrong = np.isin(found.status, (Status.ERROR, Status.NOT_CONVERGED))
            wrong |= (found.status < Status.INFINITE) != np.isfinite(found.estimate)
            wrong |= (found.lower > found.upper) | (found.se < 0) | (found.p_value < 0) | (found.p_value > 1)
            if "bootstrap" not in steps:
                wrong |= (found.status == Status.OK) & ~np.isfinite(found.se)
            faults += [f"batch {batch}, {label} {steps}, set {r}" for r in np.flatnonzero(wrong)]
    return faults


def faults_of(estimates: Estimates, settings: Settings, term: str) -> Iterator[tuple[str, np.ndarray]]:
    """Name each kind of fault, with flags (R, q) for the terms that have it."""
    status, estimate, se = estimates.status, estimates.estimate, estimates.se
    yield "error", status == Status.ERROR
    if settings.algorithm != "r_glm":
        yield "not_converged", status == Status.NOT_CONVERGED
    yield "finite status without an estimate", (status < Status.INFINITE) != np.isfinite(estimate)
    yield "infinite status without an infinity", (status == Status.INFINITE) != np.isinf(estimate)
    ok = status == Status.OK
    yield "ok without a standard error", ok & ~np.isfinite(se)
    tested = ok & (np.array(estimates.terms) == term)
    # A mid-p interval follows the median of a skewed distribution, and the estimate its mean.
    inside = estimates.lower if settings.interval == "mid_p" else estimate
    yield "ok without its interval", tested & ~((estimates.lower <= inside) & (inside <= estimates.upper))
    yield "ok without a p-value", tested & ~((estimates.p_value >= 0) & (estimates.p_value <= 1))
    # The cutpoint beside an empty first or last category has no interval.
    if settings.interval == "profile" and "|" not in term:
        limits = np.isnan(estimates.lower) | np.isnan(estimates.upper)
        yield (
            "infinite without profile limits",
            (status == Status.INFINITE) & (np.array(estimates.terms) == term) & limits,
        )


def methods(batch: int, size: int) -> Iterator[tuple[Design, Settings, str]]:
    """Give each model a suitable design, one of its intervals and tests, and a term to apply them to."""
    rng = np.random.default_rng([2024, batch])
    binary, eta = draw_design(rng, size)
    designs = {
        "counts": replace(binary, y=rng.poisson(np.exp(np.minimum(eta, 3))).astype(float)),
        "stratified": replace(binary, strata=draw_strata(rng, binary)),
        "categories": draw_categories(rng, binary, eta),
    }
    for name, model in registry.MODELS.items():
        design = binary
        if "categories" in model.outcomes:
            design = designs["categories"]
        elif name == "poisson":
            design = designs["counts"]
        elif model.strata == "required" or (model.strata == "optional" and batch % 2):
            design = designs["stratified"]
        if name == "mantel_haenszel":
            design = first_columns(design, 1)
            design.X[:, 1] = design.X[:, 1] > design.X[:, 1, :1]
        elif name == "exact":  # its work grows exponentially with both, so it suits only small problems
            design = replace(
                first_columns(design, 3), n_rows=np.minimum(design.n_rows, 5 + design.n_rows % 16)
            )
        terms = model.reported_terms(design.terms, design.categories)
        options = {"interval": rng.choice(model.intervals).item(), "test": rng.choice(model.tests).item()}
        if name == "flic":  # its profiles are Firth's, which are the slowest to check
            options = {"interval": "wald"}
        yield design, make_settings(name, **options), rng.choice(terms).item()
        if "r_glm" in model.algorithms and name != "modified_poisson":
            yield design, make_settings(name, algorithm="r_glm"), terms[-1]


def draw_design(rng: np.random.Generator, size: int) -> tuple[Design, Floats]:
    """Draw data sets of 5 to 200 rows with rare events, which share their number and kinds of covariates."""
    p, shape = rng.integers(1, 11), (size, 200)
    X = np.stack([np.ones(shape), *(draw_covariate(rng, shape) for _ in range(p))], axis=1)
    standard = (X[:, 1:] - X[:, 1:].mean(axis=2, keepdims=True)) / (
        X[:, 1:].std(axis=2, keepdims=True) + 1e-300
    )
    slopes = rng.normal(size=(size, p, 1)) * rng.choice([0.3, 1.0, 3.0], (size, 1, 1)) / np.sqrt(p)
    eta = rng.uniform(-4, 0.5, (size, 1)) + (slopes * standard).sum(axis=1)
    n_rows = np.exp(rng.uniform(np.log(5), np.log(201), size)).astype(np.int64)
    y = (rng.random(shape) < special.expit(eta)).astype(float)
    return Design(("Intercept", *(f"x{j + 1}" for j in range(p))), X, y, n_rows), eta


def draw_covariate(rng: np.random.Generator, shape: tuple[int, int]) -> Floats:
    match rng.integers(8):
        case 0 | 1 | 2:
            return (rng.random(shape) < rng.choice([0.03, 0.1, 0.3, 0.5], (shape[0], 1))).astype(float)
        case 3:
            return rng.integers(0, 4, shape).astype(float)
        case 4:
            return np.rint(rng.normal(486, 142, shape))
        case 5:
            return rng.lognormal(0, 1.5, shape)
        case 6:
            return rng.normal(size=shape).round(1)
    return rng.normal(size=shape)


def draw_strata(rng: np.random.Generator, design: Design) -> np.ndarray:
    per_stratum = rng.choice([2, 4, 10, 50], (len(design.y), 1))
    return rng.integers(0, design.n_rows[:, None] // per_stratum + 1, design.y.shape)


def draw_categories(rng: np.random.Generator, design: Design, eta: Floats) -> Design:
    n_cuts = 3 if len(design.terms) <= 5 else 2
    cutpoints = np.sort(rng.uniform(-4, 2, (n_cuts, len(eta), 1)), axis=0)
    y = (eta + rng.logistic(size=eta.shape) > cutpoints).sum(axis=0).astype(float)
    return replace(design, y=y, categories=len(cutpoints) + 1)


def first_columns(design: Design, most: int) -> Design:
    return replace(design, terms=design.terms[: most + 1], X=design.X[:, : most + 1].copy())


if __name__ == "__main__":
    sys.exit(main())
