"""Summarise one scenario: handle its failures as the study asks, then measure each cell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from simkit.estimands.rows import NUMBERS, Rows, Truth
from simkit.measures.builtin import measure_cell
from simkit.measures.cell import Cell
from simkit.measures.columns import evaluate
from simkit.measures.custom import own_measures
from simkit.measures.naming import free_name
from simkit.measures.parts import Patched, flags_of
from simkit.models.contract import Flags
from simkit.study.resolved import Method, Scenario, Study

Pair = tuple[str, str]  # the labels of a method and an estimand


def summarize_scenario(
    study: Study,
    scenario: Scenario,
    load: Callable[[str, str], Rows],
    truths: Mapping[Pair, Truth],
    pairs: Sequence[Pair] | None = None,
) -> list[dict[str, Any]]:
    """Give a summary row for each of `pairs`, by default every key of `truths`. No cell is altered."""
    fits = _Fits({method.label: method for method in scenario.methods}, scenario.factors, load, truths)
    pairs = list(truths) if pairs is None else pairs
    summaries = {}
    with np.errstate(all="ignore"):
        for estimand in dict.fromkeys(estimand for _, estimand in pairs):
            kept = fits.complete(estimand) if study.failures == "listwise" else None
            for pair in (pair for pair in pairs if pair[1] == estimand):
                summaries[pair] = _summarize_cell(study, scenario, fits, pair, kept)
    return [summaries[pair] for pair in pairs]


def _summarize_cell(
    study: Study, scenario: Scenario, fits: _Fits, pair: Pair, kept: Flags | None
) -> dict[str, Any]:
    method, truth = fits.methods[pair[0]], fits.truths[pair]
    rows, n_dropped, n_fallback = fits.handled(*pair)
    cell = Cell(rows, truth, method.level, study.mcse == "normal", kept)
    row = {
        "method": pair[0],
        "estimand": pair[1],
        "truth": truth.value,
        "truth_source": truth.source,
        "truth_se": truth.se,
        free_name("limit", study.factors, study.measures): truth.limit,
        free_name("left_out", study.factors, study.measures): truth.left_out,
        **measure_cell(cell),
        "n_dropped": n_dropped,
        "n_fallback": n_fallback,
        "n_excluded": cell.every.n - cell.scored.n,
        "n_redraws": sum(int(part.redraws.sum()) for part in cell.every.parts()),
        "nominal_level": method.level,
    }
    return row | own_measures(study.measures, cell, row, {**scenario.factors, "estimand": pair[1]})


@dataclass
class _Fits:
    """A scenario's stored fits, as they stand after `drop_if` and `fallback`."""

    methods: Mapping[str, Method]
    factors: Mapping[str, Any]
    load: Callable[[str, str], Rows]
    truths: Mapping[Pair, Truth]

    def handled(self, label: str, estimand: str, tried: tuple[str, ...] = ()) -> tuple[Rows, int, int]:
        """Give a cell's rows, the number dropped, and the number that fell back.

        A dropped fit is a failed one, so `drop_if: separated` with `fallback: firth` is the usual
        "Firth's method where the data are separated".
        """
        method, rows = self.methods[label], self.load(label, estimand)
        n_dropped = n_fallback = 0
        if (condition := method.drop_if) is not None:
            known = {**self.factors, "truth": self.truths[label, estimand].value, "estimand": estimand}
            # A missing condition drops nothing.
            dropped = flags_of(rows, lambda part: np.abs(evaluate(condition, part, known)) > 0)
            n_dropped = int(np.count_nonzero(dropped))
            blanked: dict[str, Any] = {name: Patched(getattr(rows, name), dropped) for name in NUMBERS}
            rows = replace(rows, **blanked)
        if method.fallback is not None and method.fallback not in tried:
            failed = ~_has_estimate(rows)
            if (method.fallback, estimand) in self.truths and failed.any():
                other, _, _ = self.handled(method.fallback, estimand, (*tried, label))
                rescued = failed & _has_estimate(other)
                n_fallback = int(np.count_nonzero(rescued))
                merged: dict[str, Any] = {
                    name: Patched(getattr(rows, name), rescued, getattr(other, name))
                    for name in (*NUMBERS, "status")
                }
                rows = replace(rows, **merged)
        return rows, n_dropped, n_fallback

    def complete(self, estimand: str) -> Flags:
        """Flag the replicates in which every method has a finite estimate."""
        cells = (self.handled(*pair)[0] for pair in self.truths if pair[1] == estimand)
        return reduce(np.logical_and, map(_has_estimate, cells))


def _has_estimate(rows: Rows) -> Flags:
    return flags_of(rows, lambda part: np.isfinite(part.estimate))
