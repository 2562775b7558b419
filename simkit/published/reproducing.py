"""`simkit.reproduce`: run a study, and judge each published cell against it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simkit.errors import counted
from simkit.estimands.rows import Rows
from simkit.measures.scenario import summarize_scenario
from simkit.published.cells import PublishedCell, read_cells
from simkit.published.kinds import kind_of
from simkit.published.rule import Ours, z_limit, z_score
from simkit.running.results import Results
from simkit.running.runner import Run, StudyLike, resolve
from simkit.running.wanted_fits import Need, Pair
from simkit.running.writing_results import locate, summarize_located
from simkit.store.fits import FitReader
from simkit.study.resolved import Study

FURTHER = 10  # a second look has this many times the replicates
_STAND_INS = 100_000  # replicates that stand in for an enumeration, to show a simulation's error

Row = Mapping[str, Any]  # of a summary


class Verdict(NamedTuple):
    ours: float
    ours_mcse: float
    our_replicates: int
    second_look: bool
    z: float


def reproduce(
    study: StudyLike,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    replicates: int | str | None = None,
    overrides: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    report: bool = False,
    progress: bool = True,
) -> Results:
    """Run a study as `simkit.run` does, and return its results with their `comparison`.

    The study is reproduced if every row of that table `agrees` or is `known`.
    """
    study = resolve(study, overrides, replicates)
    with ExitStack() as stack:
        run = Run(stack, study, out, jobs, scheduler, None, progress, report)
        table, cells = read_cells(study, run.needs)
        results = run.complete()
        limit = z_limit(sum(not cell.known for cell in cells))
        verdicts = _first_look(run, cells, results.summary)
        doubted = [cell for cell in cells if not cell.known and not abs(verdicts[cell].z) <= limit]
        if doubted and study.replicates is not None:
            verdicts |= _second_look(run, doubted)
        results.comparison = _comparison(table, verdicts, limit)
        run.add_comparison(results.comparison.to_parquet(index=False, write_page_checksum=True))
        if report:
            results.report()
        return results


def _first_look(
    run: Run, cells: Sequence[PublishedCell], summary: pd.DataFrame
) -> dict[PublishedCell, Verdict]:
    rows = {(row["scenario"], row["method"], row["estimand"]): row for row in summary.to_dict("records")}
    simulated = cache(lambda need: _as_if_simulated(run, need))
    verdicts = {}
    for cell in cells:
        row = rows[cell.need.scenario.label, *cell.pair]
        needs_stand_in = run.study.replicates is None and cell.replicates < math.inf
        verdicts[cell] = _judge(
            run.study, cell, row, simulated(cell.need)[cell.pair] if needs_stand_in else row
        )
    return verdicts


def _second_look(run: Run, cells: Sequence[PublishedCell]) -> dict[PublishedCell, Verdict]:
    """Judge cells on fresh replicates alone, since the first ones are suspect by selection."""
    by_need = defaultdict(list)
    for cell in cells:
        by_need[cell.need].append(cell)
    further = [_further(run.study, need, its_cells) for need, its_cells in by_need.items()]
    run.fill(further, f"A second look at {counted(len(cells), 'cell')}")
    verdicts = {}
    for need, its_cells in zip(further, by_need.values(), strict=True):
        rows = _by_pair(summarize_located(run.study, locate(need, run.store), FitReader(run.folder)))
        for cell in its_cells:
            verdicts[cell] = _judge(run.study, cell, rows[cell.pair], rows[cell.pair])._replace(
                second_look=True
            )
    return verdicts


def _further(study: Study, need: Need, cells: Sequence[PublishedCell]) -> Need:
    """Ask for the replicates after the study's own, of the pairs that these cells rest on."""
    pairs = {cell.pair for cell in cells}
    if study.failures == "listwise":
        pairs = {pair for pair in need.fits if pair[1] in {estimand for _, estimand in pairs}}
    for _ in need.scenario.methods:  # a fallback may have one of its own
        fallbacks = {
            (need.scenario.method(method).fallback or method, estimand) for method, estimand in pairs
        }
        pairs |= fallbacks & set(need.fits)
    count = max(
        FURTHER * need.stop, *(int(cell.replicates) if cell.replicates < math.inf else 0 for cell in cells)
    )
    fits = {pair: key for pair, key in need.fits.items() if pair in pairs}
    truths = {pair: need.truths[pair] for pair in fits}
    return replace(need, fits=fits, truths=truths, start=need.stop, stop=need.stop + count)


def _judge(study: Study, cell: PublishedCell, row: Row, simulated: Row) -> Verdict:
    """Judge a cell by our `row`. `simulated` shows the error of a simulation, even if we enumerated."""
    kind = kind_of(cell.measure, study.measures, cell.need.scenario.factors)
    count = simulated["replicates"]
    ours = Ours(
        value=row[cell.measure],
        mcse=row[f"{cell.measure}_mcse"],
        replicates=math.inf if study.replicates is None else count,
        unit_error=simulated[f"{cell.measure}_mcse"] * math.sqrt(count),
        used=min(simulated[kind.denominator], count - simulated["n_excluded"]) / count,
    )
    z = z_score(ours, cell.value, cell.decimals, cell.replicates, kind)
    return Verdict(ours.value, ours.mcse, row["replicates"], False, z)


def _as_if_simulated(run: Run, need: Need) -> dict[Pair, Row]:
    """Summarise a systematic sample of an enumeration's outcomes, each as often as it is probable."""
    scenario, spans, truths = locate(need, run.store)
    reader = FitReader(run.folder)

    def load(method: str, estimand: str) -> Rows:
        columns = vars(reader.read(spans[method, estimand]))
        cumulative = np.cumsum(columns.pop("weight"))
        chosen = np.searchsorted(cumulative, (np.arange(_STAND_INS) + 0.5) / _STAND_INS * cumulative[-1])
        return Rows(**{name: column[chosen] for name, column in columns.items()})

    return _by_pair(summarize_scenario(run.study, scenario, load, truths))


def _by_pair(rows: Sequence[Row]) -> dict[Pair, Row]:
    return {(row["method"], row["estimand"]): row for row in rows}


def _comparison(table: pd.DataFrame, verdicts: Mapping[PublishedCell, Verdict], limit: float) -> pd.DataFrame:
    """Add our side to the table, whose index becomes the column `row` unless it has one of its own."""
    cells = list(verdicts)
    comparison = table.reset_index(drop="row" in table).assign(
        scenario=[cell.need.scenario.label for cell in cells],
        method=[cell.pair[0] for cell in cells],
        estimand=[cell.pair[1] for cell in cells],
        decimals=[cell.decimals for cell in cells],
        replicates=["exact" if cell.replicates == math.inf else f"{cell.replicates:.0f}" for cell in cells],
        known=[cell.known for cell in cells],
    )
    comparison = comparison.join(pd.DataFrame(list(verdicts.values())))
    return comparison.assign(z_limit=limit, agrees=comparison["z"].abs() <= limit)
