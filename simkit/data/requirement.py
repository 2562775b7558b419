"""Redraw the data sets that fail `require`. Nothing else ever redraws."""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from simkit.data.layouts import layout_of, population_key
from simkit.data.population_cache import remembered
from simkit.data.samples import Sampler, expected_rows, gather
from simkit.data.solving import solve
from simkit.data.streams import Attempt, block_size, candidate_rows
from simkit.design.batch import CODED_OUTCOME, Batch
from simkit.design.trials import as_trials
from simkit.errors import SimkitError
from simkit.inference.estimates import SEPARATION_NAMES
from simkit.inference.separation import separation_of
from simkit.language.expressions import Expression
from simkit.language.functions import numeric
from simkit.language.tree import Call
from simkit.numerics.arrays import Flags, Integers
from simkit.study.process import Process
from simkit.study.source import placed

_PILOT_PASSES = 5
_PILOT_DATA_SETS = 5_000
_PILOT_CELLS = 3e7


def sample_until_met(sampler: Sampler, attempt: Attempt, wanted: Integers) -> tuple[Batch, Integers]:
    """Draw the replicates at these places of a block, and count the data sets turned down for each."""
    process = sampler.process
    redraws = np.zeros(len(wanted), np.int64)
    if process.require is None:
        return sampler.sample(attempt, wanted), redraws
    check_requirement(process)
    parts: list[tuple[Integers, Batch]] = []
    waiting = np.arange(len(wanted))
    for redraw in count():
        batch = sampler.sample(replace(attempt, redraw=redraw), wanted[waiting])
        passed = meets_requirement(process, batch)
        if passed.all() and not parts:
            return batch, redraws
        if passed.any():
            parts.append((waiting[passed], batch.select(passed)))
        waiting = waiting[~passed]
        if not len(waiting):
            break
        redraws[waiting] += 1
    return gather(parts, len(wanted)), redraws


def meets_requirement(process: Process, batch: Batch) -> Flags:
    """Flag the data sets that pass."""
    condition = process.require or Expression(1.0)
    with placed(process.places["require"]):
        trials = as_trials(process.formula, batch)
        y = trials.columns.get(CODED_OUTCOME, numeric(process.formula.outcome.evaluate(trials.columns)))
        facts: dict[str, Any] = {
            "n_rows": trials.total(1.0),
            "events": trials.total(y),
            "nonevents": trials.total(y == 0),
        }
        facts["n_events"] = facts["events"]
        if condition.names & {"separated", "separation"}:
            codes = separation_of(layout_of(process, process.formula).design(trials))
            if (codes < 0).any():
                raise SimkitError("separation is defined only for an outcome that is 0 or 1.")
            facts |= {"separated": (codes > 0) * 1.0, "separation": np.array(SEPARATION_NAMES, object)[codes]}

        def over_rows(call: Call) -> Any:
            total = batch.total(numeric(Expression(call.arguments[0]).evaluate(batch.columns)))
            return total if call.function == "sum" else total / batch.total(1.0)

        return np.broadcast_to(np.abs(numeric(condition.evaluate(facts, over_rows))) > 0, len(batch.n_rows))


def check_requirement(process: Process) -> None:
    """Refuse a condition that is hardly ever met, judged on a pilot with streams of its own."""
    if process.require is not None:
        selection = (process.require, process.formula, process.sampling)
        remembered(
            (process.seed, *selection, population_key(process, process.selectors)), lambda: _pilot(process)
        )


def _pilot(process: Process) -> None:
    names = process.ancestry(process.selectors)
    sampler = Sampler(process, solve(process, names), names)
    rows, candidates = expected_rows(process)
    most = max(min(_PILOT_DATA_SETS, _PILOT_CELLS / (candidates * max(len(names), 1))), 100)
    largest = min(block_size(candidate_rows(process.sampling)), block_size(int(rows) + 1))
    tried = passed = 0
    for block in count():
        size = min(16 << min(block, 12), largest)
        batch = sampler.sample(Attempt(block, purpose="pilot"), np.arange(size))
        tried, passed = tried + size, passed + int(meets_requirement(process, batch).sum())
        if passed >= _PILOT_PASSES:
            return
        if tried >= most:
            with placed(process.places["require"]):
                raise SimkitError(
                    f"it is hardly ever met: {passed} of {tried:,} data sets passed. Weaken it, "
                    "or change the "
                    "sample size or the coefficients, or leave this scenario out with `skip`."
                )
