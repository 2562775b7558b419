"""What a run of a study would be like, from a short pilot. Nothing is stored."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from time import perf_counter
from typing import Any

import numpy as np

from simkit.data.layouts import layout_of, outcome_of
from simkit.design.batch import Batch
from simkit.design.trials import as_trials
from simkit.errors import RunFailed
from simkit.estimands.rows import Truth
from simkit.inference.estimates import Status
from simkit.inference.separation import separation_of
from simkit.measures.scenario import summarize_scenario
from simkit.running.computing_fits import check_results
from simkit.running.wanted_fits import check_columns, need_of
from simkit.simulation import plan
from simkit.simulation.plan import Pair
from simkit.simulation.replicates import Sample, samples, simulate
from simkit.study.process import Process
from simkit.study.resolved import Scenario, Study
from simkit.truths.rules import truths

MOST_SCENARIOS = 24
_REPLICATES = 400
_SECONDS = 6.0  # of fitting, shared among the piloted scenarios
_DRAWN_ROWS = 400_000


@dataclass(frozen=True)
class Pilot:
    """One scenario's pilot."""

    scenario: Scenario
    replicates: int  # of the whole run
    data: dict[str, float]  # per data set: rows, event rate, separation rate and redraws
    correlations: list[tuple[str, float, float]]  # between which variables, latent, realised
    truths: dict[Pair, Truth]
    fitted: int  # replicates of the pilot
    summaries: list[dict[str, Any]]  # of those; none under enumeration
    seconds: float  # expected for the whole run, on one core
    tracebacks: dict[str, str]


def preview(study: Study) -> list[Pilot]:
    """Check every scenario, and pilot some that are spread over the study."""
    check_columns(study)
    for scenario in study.scenarios:
        need_of(scenario)
        next(samples(scenario, scenario.process.variables, 0, 1))
    places = np.linspace(0, len(study.scenarios) - 1, min(len(study.scenarios), MOST_SCENARIOS))
    return [_pilot(study, study.scenarios[round(place)], _SECONDS / len(places)) for place in places]


def check_methods_work(pilots: list[Pilot]) -> None:
    """Fail as a run would, if a method raised an error in every replicate of the pilot."""
    errors: dict[str, list[bool]] = defaultdict(list)
    for pilot in pilots:
        for row in pilot.summaries:
            errors[row["method"]].append(row[f"n_{Status.ERROR.name.lower()}"] == pilot.fitted)
    if broken := [method for method, flags in errors.items() if all(flags)]:
        raise RunFailed(f"method {broken[0]!r} raised an error in every replicate of the pilot.")


def _pilot(study: Study, scenario: Scenario, budget: float) -> Pilot:
    pairs, total = plan.pairs(scenario), plan.replicate_count(scenario)
    true_values = truths(scenario, pairs)
    # Outcomes are listed from the fewest events to the most, so the middle ones cost what most do.
    start = 0 if scenario.replicates else total // 2
    check_results(scenario, simulate(scenario, start, start + 1, pairs), start, total)  # which also compiles
    count = 2
    while True:
        count = count if scenario.replicates else min(count, total - start)
        began = perf_counter()
        simulated = simulate(scenario, start, start + count, pairs)
        seconds = perf_counter() - began
        more = min(_REPLICATES, 20 * count, int(count * budget / seconds))
        if more < 2 * count or (scenario.replicates is None and start + count == total):
            break
        count = more
    summaries = []
    if scenario.replicates:
        summaries = summarize_scenario(study, scenario, lambda *pair: simulated.rows[pair], true_values)
    drawn = (
        total
        if scenario.replicates is None
        else max(2, min(2000, int(_DRAWN_ROWS / plan.rows_per_replicate(scenario))))
    )
    data, correlations = _describe_data(scenario, drawn)
    expected = seconds / count * total
    return Pilot(
        scenario, total, data, correlations, true_values, count, summaries, expected, simulated.tracebacks
    )


def _describe_data(scenario: Scenario, count: int) -> tuple[dict[str, float], list[tuple[str, float, float]]]:
    totals = np.zeros(4)
    correlations: list[tuple[str, float, float]] = []
    for sample in samples(scenario, scenario.process.variables, 0, count):
        weight = np.full(len(sample.redraws), 1 / count) if sample.weight is None else sample.weight
        totals += [(weight * values).sum() for values in (*_facts(scenario.process, sample), sample.redraws)]
        if scenario.replicates and not correlations:
            correlations = _correlations(scenario.process, sample.batch)
    rows, events, separated, redraws = totals
    rate = events / rows if rows else np.nan
    return {"rows": rows, "event rate": rate, "separated": separated, "redraws": redraws}, correlations


def _facts(process: Process, sample: Sample) -> tuple[Any, Any, Any]:
    formula, batch = process.formula, as_trials(process.formula, sample.batch)
    kind = "binary" if formula.others else outcome_of(process, formula.outcome).kind
    design = layout_of(process, formula).design(batch)
    events = batch.total(design.y) if kind in ("binary", "count") else np.nan
    return batch.total(1.0), events, separation_of(design) > 0 if kind == "binary" else np.nan


@np.errstate(all="ignore")
def _correlations(process: Process, batch: Batch) -> list[tuple[str, float, float]]:
    """Pair each latent correlation with the realised one, averaged over the pairs that share it."""
    found = []
    for correlation in process.correlations:
        members = correlation.members
        columns = [np.broadcast_to(batch.columns[name], batch.shape)[batch.present] for name in members]
        if any(column.dtype == object for column in columns):
            continue
        realised = np.corrcoef(columns)
        by_value: dict[float, list[tuple[int, int]]] = defaultdict(list)
        for i, j in combinations(range(len(members)), 2):
            by_value[correlation.matrix[i][j]].append((i, j))
        for latent, pairs in sorted(by_value.items(), key=lambda item: -abs(item[0]))[:6]:
            others = f" and {len(pairs) - 1} more" if len(pairs) > 1 else ""
            name = f"{members[pairs[0][0]]}, {members[pairs[0][1]]}{others}"
            found.append((name, latent, float(np.mean([realised[pair] for pair in pairs]))))
    return found
