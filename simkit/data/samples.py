"""Choose each replicate's rows among the candidates: a cohort, until so many events, or by case status."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from simkit.data.drawing import Solved
from simkit.data.layouts import population_key, population_sample
from simkit.data.population_cache import remembered
from simkit.data.streams import Attempt, Candidates, candidate_rows
from simkit.design.batch import Batch, distinct_rows
from simkit.language.functions import numeric
from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.study.process import MAX_CELLS, SET, Column, Computed, Process
from simkit.study.source import PlacedError

_MAX_EXTENSIONS = 1_000_000
_MAX_MATCHING_LOTS = 20_000


def expected_rows(process: Process) -> tuple[float, float]:
    """Give the usual number of rows in a data set, and of the candidates behind it."""
    sampling = process.sampling
    if not sampling.by_outcome:
        return sampling.n, sampling.n
    outcome = process.formula.outcome

    def event_rate() -> float:
        sample = population_sample(process, outcome.names)
        return float(sample.total(numeric(outcome.evaluate(sample.columns)))[0])

    rate = remembered(("rate", outcome, population_key(process, outcome.names)), event_rate)
    controls = sampling.controls * (sampling.cases if sampling.matched_by else 1)
    needed = max((sampling.events + sampling.cases) / max(rate, 1e-300), controls / max(1 - rate, 1e-300))
    if needed * len(process.variables) > MAX_CELLS:
        raise PlacedError(
            f"{process.places['data']}: the event rate is {rate:.3g}, so one data set would take over "
            f"{MAX_CELLS:,} cells to draw, which is the limit. Ask for fewer events, "
            "or move the rate towards 0.5."
        )
    return needed if sampling.events else sampling.cases + controls, needed


@dataclass(frozen=True)
class Sampler:
    """Draws data sets with the columns `names`."""

    process: Process
    solved: Solved
    names: list[str]  # with all their ancestors, in the order of drawing

    def sample(self, attempt: Attempt, wanted: Integers) -> Batch:
        """Draw the replicates at these places of a block."""
        sampling = self.process.sampling
        if not sampling.by_outcome:
            return self.cohort(attempt, wanted, sampling.n)
        if not sampling.matched_by:
            return self._by_outcome(attempt, wanted, sampling.events, sampling.cases, sampling.controls)
        return self._matched(attempt, wanted, self._by_outcome(attempt, wanted, 0, sampling.cases, 0))

    def cohort(self, attempt: Attempt, wanted: Integers, rows: int) -> Batch:
        """Draw so many rows, and drop those that fail `keep`."""
        batch, kept = self._candidates(attempt, wanted, rows)
        if kept is None:
            return batch
        chosen = _Chosen(len(wanted))
        chosen.take(batch, np.arange(len(wanted)), kept)
        return chosen.batch()

    def _candidates(
        self, attempt: Attempt, wanted: Integers, rows: int, preset: Iterable[tuple[str, Any]] = ()
    ) -> tuple[Batch, Flags | None]:
        candidates = Candidates(self.process, self.solved, (int(wanted[-1]) + 1, rows), attempt)
        candidates.columns.update(preset)
        candidates.add(self.names)
        kept = candidates.kept()
        batch = Batch(
            {name: candidates.columns[name] for name in self.names}, np.full(candidates.shape[0], rows)
        )
        places: Any = np.s_[wanted[0] :] if wanted[-1] - wanted[0] + 1 == len(wanted) else wanted
        return batch.select(places), None if kept is None else kept[places]

    def _outcome(self, batch: Batch) -> Floats:
        return np.broadcast_to(self.process.formula.outcome.evaluate(batch.columns), batch.shape)

    def _by_outcome(
        self, attempt: Attempt, wanted: Integers, events: int, cases: int, controls: int
    ) -> Batch:
        """Take candidates in order: all until `events` is reached, or else the first cases and controls."""
        lacking = np.array([[events + cases], [controls]], dtype=np.float64).repeat(len(wanted), axis=1)
        chosen = _Chosen(len(wanted))
        for extension in range(_MAX_EXTENSIONS):
            (short,) = np.nonzero((lacking > 0).any(axis=0))
            if not len(short):
                return chosen.batch()
            lot = replace(attempt, extension=extension)
            batch, kept = self._candidates(lot, wanted[short], candidate_rows(self.process.sampling))
            kept = np.ones(batch.shape, bool) if kept is None else kept
            y = self._outcome(batch)
            counted = np.stack([np.where(kept, y, 0.0), kept & (y == 0)])
            in_time = np.cumsum(counted, axis=2) - counted < lacking[:, short, None]
            taken = kept & in_time[0] if events else ((counted > 0) & in_time).any(axis=0)
            chosen.take(batch, short, taken)
            lacking[:, short] -= counted.sum(axis=2)
        raise PlacedError(f"{self.process.places['data']}: too few candidates are kept to fill a data set.")

    def _matched(self, attempt: Attempt, wanted: Integers, cases: Batch) -> Batch:
        """Give each case its controls: non-cases with the same values of the matching variables."""
        sampling = self.process.sampling
        sets, size = sampling.cases, sampling.controls + 1
        columns = {name: np.repeat(column, size, axis=1) for name, column in cases.columns.items()}
        vacant = np.tile(np.arange(sets * size) % size > 0, (len(wanted), 1))
        rows, settable = candidate_rows(sampling), _settable(self.process)
        earlier = self._cases_before(attempt, wanted, cases) if settable else {}
        for extension in count():
            (short,) = np.nonzero(vacant.any(axis=1))
            if not len(short):
                break
            if extension >= (100 if vacant.sum() == len(wanted) * sets * (size - 1) else _MAX_MATCHING_LOTS):
                raise PlacedError(
                    f"{self.process.places['matched']}: some cases find no control with the same values. "
                    "Match on wider bands, such as floor(age / 5)."
                )
            preset = [
                (name, earlier[name][: wanted[short[-1]] + 1, np.arange(rows) % sets]) for name in settable
            ]
            lot = replace(attempt, extension=extension, purpose=f"{attempt.purpose} controls")
            batch, kept = self._candidates(lot, wanted[short], rows, preset)
            eligible = (self._outcome(batch) == 0) & (True if kept is None else kept)
            _fill(columns, vacant, short, batch, eligible, sampling.matched_by)
        columns[SET] = np.repeat(np.arange(1.0, sets + 1), size)[None]
        return Batch(columns, np.full(len(wanted), sets * size))

    def _cases_before(self, attempt: Attempt, wanted: Integers, cases: Batch) -> dict[str, Any]:
        """Give the cases of every replicate up to the last wanted: a stream's later draws depend on them."""
        if len(wanted) <= wanted[-1]:
            cases = self._by_outcome(attempt, np.arange(wanted[-1] + 1), 0, self.process.sampling.cases, 0)
        return cases.columns


def _settable(process: Process) -> list[str]:
    """Name the matching variables that can be given to a control outright, as nothing else bears on them."""
    settable: list[str] = []
    correlated = {name for correlation in process.correlations for name in correlation.members}
    for name, variable in process.variables.items():
        drawn_alone = name not in correlated and not isinstance(variable, Column | Computed)
        if name in process.sampling.matched_by and drawn_alone and variable.parents <= set(settable):
            settable.append(name)
    return settable


def _fill(
    columns: dict[str, Any], vacant: Flags, short: Integers, lot: Batch, eligible: Flags, by: tuple[str, ...]
) -> None:
    """Put the k-th eligible candidate of each replicate and stratum in its k-th vacant place."""
    places, found = np.nonzero(vacant), np.nonzero(eligible)
    values = {name: np.broadcast_to(column, lot.shape)[found] for name, column in lot.columns.items()}
    keys = [np.concatenate([places[0], short[found[0]]])]
    keys += [np.concatenate([columns[name][places], values[name]]) for name in by]
    strata = distinct_rows(keys, len(keys[0]))[1]
    needs, offers = np.split(strata, [len(places[0])])
    tickets = [codes * len(strata) + _rank_within(codes) for codes in (needs, offers)]
    _, filled, used = np.intersect1d(tickets[0], tickets[1], assume_unique=True, return_indices=True)
    cells = (places[0][filled], places[1][filled])
    for name in lot.columns:
        columns[name][cells] = values[name][used]
    vacant[cells] = False


def _rank_within(codes: Integers) -> Integers:
    order = np.argsort(codes, kind="stable")
    ranks = np.empty_like(codes)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks


class _Chosen:
    """Rows gathered for each replicate, lot by lot."""

    def __init__(self, replicates: int) -> None:
        self.n_rows = np.zeros(replicates, np.int64)
        self.lots: list[tuple[Integers, Integers, dict[str, Any]]] = []

    def take(self, batch: Batch, replicates: Integers, taken: Flags) -> None:
        counts = taken.sum(axis=1)
        places = np.arange(counts.sum()) + np.repeat(
            self.n_rows[replicates] - (np.cumsum(counts) - counts), counts
        )
        values = {name: np.broadcast_to(column, taken.shape)[taken] for name, column in batch.columns.items()}
        self.lots.append((np.repeat(replicates, counts), places, values))
        self.n_rows[replicates] += counts

    def batch(self) -> Batch:
        shape = (len(self.n_rows), max(int(self.n_rows.max()), 1))
        columns = {
            name: np.full(shape, "", object) if values.dtype == object else np.zeros(shape)
            for name, values in self.lots[0][2].items()
        }
        for replicates, places, values in self.lots:
            cells = replicates * shape[1] + places
            for name, column in columns.items():
                column.reshape(-1)[cells] = values[name]
        return Batch(columns, self.n_rows)


def gather(parts: Iterable[tuple[Integers, Batch]], replicates: int) -> Batch:
    """Put together batches that each hold some of the replicates."""
    chosen = _Chosen(replicates)
    for places, batch in parts:
        chosen.take(batch, places, batch.present)
    return chosen.batch()
