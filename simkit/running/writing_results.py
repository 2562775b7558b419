"""Turn a study's stored fits into its tables: `replicates/`, the summary and the manifest."""

import hashlib
import json
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from simkit.estimands.rows import Truth
from simkit.measures.scenario import summarize_scenario
from simkit.running.progress import Progress, notice
from simkit.running.wanted_fits import Need, Pair, keys_of
from simkit.running.workers import Workers
from simkit.simulation import plan
from simkit.source_hash import source_hash
from simkit.store.fits import FILE_ROWS, FitReader, FitStore, Span
from simkit.store.folder import SUMMARY, writing_to
from simkit.store.parquet_files import FIT_COLUMNS, Stretch, write_part, write_summary
from simkit.store.publishing import PART_NAME, Draft
from simkit.study.resolved import Scenario, Study
from simkit.version import VERSION

_LIBRARIES = ("numba", "numpy", "pyarrow", "scipy", "statsmodels")
_BATCH_SECONDS = 0.2
# Rough costs, which decide only how the work is shared out.
_ROW_SECONDS = 4e-7
_CELL_SECONDS = 5e-4


class Located(NamedTuple):
    """A scenario's results in the store."""

    scenario: Scenario
    spans: Mapping[Pair, Sequence[Span]]
    truths: Mapping[Pair, Truth]


class _Part(NamedTuple):
    folder: Path
    draft: Path
    name: str
    stretches: Sequence[Stretch]


class _Summaries(NamedTuple):
    folder: Path
    study: Study
    number: int
    cells: Sequence[tuple[Located, Sequence[Pair]]]


def finish(
    study: Study, needs: Sequence[Need], store: FitStore, scratch: Path, workers: Workers, progress: Progress
) -> None:
    """Write the tables and put them in place. A task holds one file, or one part of a cell, at a time."""
    with writing_to(store.folder):
        draft = Draft(store.folder, scratch, keys_of(needs))
        tasks: list[_Summaries | _Part] = [
            *_summaries(study, needs, store),
            *_parts(study, needs, store, draft),
        ]
        seconds = sum(len(need.fits) * _cell_seconds(need) for need in needs)
        done = (
            workers.map(_perform, tasks) if workers.are_worth(seconds) else ((t, _perform(t)) for t in tasks)
        )
        summaries = {}
        with progress.counting({"Summarising": len(tasks)}):
            for task, result in done:
                if isinstance(task, _Part):
                    draft.files[task.name] = result
                else:
                    summaries[task.number] = result
                progress.advance("Summarising", 1)
        draft.files[SUMMARY] = write_summary(draft.path / SUMMARY, [summaries[n] for n in sorted(summaries)])
        copies = draft.add_study_files(study.source.files)
        origin = str(study.source.path.resolve()) if study.source.path else None
        replaced = draft.publish(_description(study, needs, store) | {"study_files": copies}, origin)
    if replaced and replaced.has_own_fits:
        (notice if replaced.is_precious else progress.say)(
            f"These results replace those of {replaced.description}. Their summary is now in "
            f"{replaced.folder}. Their fits stay until `simkit clean`."
        )


def digest(study: Study, needs: Sequence[Need]) -> str:
    """Hash all that the tables depend on, to tell whether those in a folder still stand."""
    scenarios = [
        (
            need.scenario.label,
            dict(need.scenario.factors),
            need.stop,
            list(need.fits.items()),
            list(need.truths.values()),
        )
        for need in needs
    ]
    files = {
        name: hashlib.sha256(content).hexdigest() for name, content in sorted(study.source.files.items())
    }
    facts = (study.name, study.source.document, files, scenarios, _versions(), source_hash(__name__))
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def locate(need: Need, store: FitStore) -> Located:
    spans = {pair: store.locate(key, need.start, need.stop) for pair, key in need.fits.items()}
    return Located(need.scenario, spans, {pair: store.truths[key] for pair, key in need.truths.items()})


def summarize_located(
    study: Study, located: Located, reader: FitReader, pairs: Sequence[Pair] | None = None
) -> list[dict[str, Any]]:
    """Give a scenario's rows of the summary, or those of some of its pairs."""
    scenario, spans, truths = located
    pairs = pairs or list(truths)
    rows = summarize_scenario(study, scenario, lambda *pair: reader.open(spans[pair]), truths, pairs)
    return [
        _heading(study, scenario, pair, truths[pair]) | row for pair, row in zip(pairs, rows, strict=True)
    ]


def _perform(task: _Summaries | _Part) -> dict[str, Any]:
    if isinstance(task, _Part):
        return write_part(task.draft / task.name, task.stretches, task.folder)
    reader = FitReader(task.folder)
    rows = [
        row for located, pairs in task.cells for row in summarize_located(task.study, located, reader, pairs)
    ]
    return {name: [row[name] for row in rows] for name in rows[0]}


def _summaries(study: Study, needs: Sequence[Need], store: FitStore) -> Iterator[_Summaries]:
    bare = replace(study, scenarios=())  # or every task would carry every scenario
    batches: list[list[tuple[Located, Sequence[Pair]]]] = []
    room = 0.0
    for need in needs:
        located = locate(need, store)
        # Long cells are summarised apart, so that workers can share even a lone scenario.
        for pairs in [[pair] for pair in need.truths] if need.stop > FILE_ROWS else [list(need.truths)]:
            if room <= 0:
                batches.append([])
                room = _BATCH_SECONDS
            batches[-1].append((located, pairs))
            room -= len(pairs) * _cell_seconds(need)
    return (_Summaries(store.folder, bare, number, batch) for number, batch in enumerate(batches))


def _cell_seconds(need: Need) -> float:
    return _CELL_SECONDS + _ROW_SECONDS * need.stop


def _parts(study: Study, needs: Sequence[Need], store: FitStore, draft: Draft) -> Iterator[_Part]:
    """Cut the study's rows into files of equal length, whatever tasks they were fitted in."""
    parts: list[list[Stretch]] = []
    room = 0
    for need in needs:
        for pair, key in need.fits.items():
            heading = _heading(study, need.scenario, pair, store.truths[need.truths[pair]])
            start = 0
            while start < need.stop:
                if room == 0:
                    parts.append([])
                    room = FILE_ROWS
                stop = min(need.stop, start + room)
                parts[-1].append(Stretch(heading, store.locate(key, start, stop)))
                start, room = stop, room - (stop - start)
    for number, stretches in enumerate(parts):
        yield _Part(store.folder, draft.path, PART_NAME.format(number), stretches)


def _heading(study: Study, scenario: Scenario, pair: Pair, truth: Truth) -> dict[str, Any]:
    return {name: scenario.factors[name] for name in study.factors} | {
        "scenario": scenario.label,
        "method": pair[0],
        "estimand": pair[1],
        "scale": plan.scale_of(scenario, pair),
        "truth": truth.value,
    }


def _description(study: Study, needs: Sequence[Need], store: FitStore) -> dict[str, Any]:
    notes = (
        f"{method} has no truth for {estimand}: {note}"
        for need in needs
        for (method, estimand), key in need.truths.items()
        if (note := store.truths[key].note)
    )
    labels = ("scenario", "method", "estimand", "scale", "truth")
    weight = ("weight",) if study.replicates is None else ()
    return {
        "name": study.name,
        "aim": study.aim,
        "seed": study.seed,
        "replicates": "exact" if study.replicates is None else study.replicates,
        "factors": study.factors,
        "varying": study.varying,
        "document": study.source.document,
        "scenarios": [
            {"label": need.scenario.label, "factors": dict(need.scenario.factors)} for need in needs
        ],
        "replicate_columns": (*study.factors, *labels, *FIT_COLUMNS, *weight),
        "truth_notes": list(dict.fromkeys(notes)),
        "versions": _versions() | _r_versions(study),
        "digest": digest(study, needs),
    }


def _r_versions(study: Study) -> dict[str, str]:
    methods = (method for scenario in study.scenarios for method in scenario.methods)
    return {
        name if name == "R" else f"R:{name}": version
        for each in methods
        for name, version in each.traits.r_versions
    }


@cache
def _versions() -> dict[str, str]:
    return {"simkit": VERSION, "python": platform.python_version()} | {
        name: version(name) for name in _LIBRARIES
    }
