"""Draw a range of replicates, fit each method, and give each estimand's rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simkit.data.enumeration import enumeration_of
from simkit.data.requirement import sample_until_met
from simkit.data.samples import Sampler, gather
from simkit.data.solving import solve
from simkit.data.streams import Attempt, Training, block_size, candidate_rows
from simkit.design.batch import Batch
from simkit.design.frames import frame_of
from simkit.estimands.rows import Rows
from simkit.inference.estimates import Separation
from simkit.methods.protocol import Answers, Data
from simkit.numerics.arrays import Floats, Integers
from simkit.simulation import plan
from simkit.simulation.groups import known_groups
from simkit.simulation.plan import Analysis, Pair, Target
from simkit.study.process import KEEP, Process
from simkit.study.resolved import Scenario
from simkit.study.source import in_scenario, placed

_DESIGN_CELLS = 2**22  # of the design matrices fitted at once


@dataclass
class Simulated:
    rows: dict[Pair, Rows]
    tracebacks: dict[str, str] = field(default_factory=dict)  # the first of each method that raised


class Sample(NamedTuple):
    """Consecutive replicates of one block."""

    start: int
    batch: Batch
    redraws: Integers
    weight: Floats | None = None


def simulate(scenario: Scenario, start: int, stop: int, pairs: Sequence[Pair]) -> Simulated:
    """Give the zero-based replicates start..stop-1, with bits that depend on no other replicate or pair."""
    planned, found = plan.targets(scenario), Simulated({})
    for block in {planned[pair].analysis.block for pair in pairs}:
        # A batched function gets whole blocks, of which only the range that was asked for is kept.
        first = start - start % block
        last = stop + -stop % block
        if scenario.replicates is None:
            last = min(last, plan.replicate_count(scenario))
        own = [pair for pair in pairs if planned[pair].analysis.block == block]
        parts, tracebacks = _fit_range(scenario, first, last, own, block)
        found.rows |= {
            pair: _joined(each, slice(start - first, stop - first)) for pair, each in parts.items()
        }
        found.tracebacks |= tracebacks
    return replace(found, rows={pair: found.rows[pair] for pair in pairs})


def _fit_range(
    scenario: Scenario, start: int, stop: int, pairs: Sequence[Pair], block: int
) -> tuple[dict[Pair, list[Rows]], dict[str, str]]:
    planned = plan.targets(scenario)
    by_method: dict[str, list[Target]] = {}
    for pair in pairs:
        by_method.setdefault(pair[0], []).append(planned[pair])
    process, targets = scenario.process, [planned[pair] for pair in pairs]
    names = {name for target in targets for name in variables_read(process, target)}
    validation = (
        _Validation(scenario, names) if any(target.estimand.kind == "metric" for target in targets) else None
    )
    columns = max((len(target.analysis.layout.terms) for target in targets), default=1)
    parts: dict[Pair, list[Rows]] = {pair: [] for pair in pairs}
    tracebacks: dict[str, str] = {}
    with in_scenario(scenario.label):
        for sample in samples(scenario, names, start, stop):
            step = block_size(sample.batch.shape[1] * columns * 2**17 // _DESIGN_CELLS + 1)
            step = min(step, validation.step) if validation else step
            for part in _pieces(sample, block if block > 1 else step):
                fresh = validation.batch(part.start, part.redraws) if validation else None
                data = Data(part.batch, part.start, fresh)
                for label, own in by_method.items():
                    analysis = own[0].analysis
                    with placed(analysis.method.place):
                        answers = analysis.method.estimator.estimate(
                            analysis, data, [each.question for each in own]
                        )
                    if answers.traceback:
                        tracebacks.setdefault(label, answers.traceback)
                    facts = _facts(analysis, answers)
                    facts.update(redraws=part.redraws, weight=part.weight)
                    for target in own:
                        inference = answers.inferences[target.question]
                        parts[label, target.estimand.label].append(Rows(**vars(inference), **facts))
    return parts, tracebacks


def dataset(scenario: Scenario, replicate: int) -> Any:
    """Give one replicate's data, counted from 1, as a data frame."""
    with in_scenario(scenario.label):
        (sample,) = samples(scenario, scenario.process.variables, replicate - 1, replicate)
    return frame_of(sample.batch, 0, scenario.process.levels)


def variables_read(process: Process, target: Target) -> frozenset[str]:
    """Name the variables that a method sees."""
    method = target.analysis.method
    read = (
        process.variables if method.traits.is_own_code else method.formula.variables | method.traits.variables
    )
    return frozenset(read).intersection(process.variables)


def samples(scenario: Scenario, names: Iterable[str], start: int, stop: int) -> Iterator[Sample]:
    """Draw a range of replicates, a block or less at a time."""
    process, block = scenario.process, plan.block_size(scenario)
    if scenario.replicates is None:
        for low, high in _ranges(start, stop, block):
            batch, weight = enumeration_of(process).outcomes(low, high)
            yield Sample(low, batch, np.zeros(high - low, np.int64), weight)
        return
    names = process.ancestry({*names, *process.selectors})
    sampler = Sampler(process, solve(process, names), names)
    # Sampling until a rare event makes data sets far longer than a lot of candidates.
    for low, high in _ranges(start, stop, plan.drawn_together(scenario)):
        number, place = divmod(low, block)
        yield Sample(low, *sample_until_met(sampler, Attempt(number), np.arange(place, place + high - low)))


@dataclass
class _Validation:
    """Fresh samples for the metrics, if the study asks for them."""

    scenario: Scenario
    names: set[str]

    @property
    def process(self) -> Process:
        return self.scenario.process

    @property
    def step(self) -> int:
        return block_size(self.process.validation or 1)

    @cached_property
    def sampler(self) -> Sampler:
        names = self.process.ancestry({*self.names, KEEP})
        return Sampler(self.process, solve(self.process, names), names)

    def batch(self, start: int, redraws: Integers) -> Batch | None:
        if not self.process.validation:
            return None
        count = len(redraws)
        if known_groups(self.scenario):
            own = (self._in_known_groups(start + place, int(redraws[place])) for place in range(count))
            return gather(((np.array([place]), batch) for place, batch in enumerate(own)), count)
        number, place = divmod(start, self.step)
        attempt = Attempt(number, purpose="validation")
        return self.sampler.cohort(attempt, np.arange(place, place + count), self.process.validation)

    def _in_known_groups(self, replicate: int, redraw: int) -> Batch:
        """Draw new rows of one replicate's own groups."""
        number, place = divmod(replicate, block_size(candidate_rows(self.process.sampling)))
        training = Training(Attempt(number, redraw), place, known_groups(self.scenario))
        attempt = Attempt(replicate, purpose="validation", training=training)
        return self.sampler.cohort(attempt, np.arange(1), self.process.validation)


def _facts(analysis: Analysis, answers: Answers) -> dict[str, Any]:
    """Describe the data sets that a method analysed."""
    design, separation = answers.design, answers.estimates.separation
    n_rows, n_events = design.totals
    if analysis.outcome != "binary":
        separation = np.full_like(separation, Separation.NOT_APPLICABLE)
    if analysis.outcome not in ("binary", "count"):
        n_events = np.full(len(n_rows), np.nan)
    warned = np.zeros(len(n_rows), np.int8) if answers.warned is None else answers.warned
    return {"separation": separation, "n_rows": n_rows, "n_events": n_events, "warned": warned}


def _ranges(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """Cut a range at the multiples of `step`."""
    for low in range(start - start % step, stop, step):
        yield max(low, start), min(low + step, stop)


def _pieces(sample: Sample, step: int) -> Iterator[Sample]:
    for low, high in _ranges(sample.start, sample.start + len(sample.redraws), step):
        part = slice(low - sample.start, high - sample.start)
        yield Sample(
            low,
            sample.batch.select(part),
            sample.redraws[part],
            None if sample.weight is None else sample.weight[part],
        )


def _joined(parts: list[Rows], wanted: slice) -> Rows:
    columns: dict[str, Any] = {
        each.name: [getattr(part, each.name) for part in parts] for each in fields(Rows)
    }
    return Rows(
        **{name: np.concatenate(pieces)[wanted] for name, pieces in columns.items() if pieces[0] is not None}
    )
