"""Summarise one scenario: handle its failures as the study asks, then measure each cell."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from simkit.estimands.rows import Rows, Truth
from simkit.measures.builtin import measure_cell
from simkit.measures.cell import Cell
from simkit.measures.custom import own_measures
from simkit.measures.naming import free_name
from simkit.measures.probabilities import probabilities
from simkit.measures.scoring import Scored, Scoring
from simkit.simulation.plan import Pair
from simkit.study.resolved import Scenario, Study


def summarize_scenario(
    study: Study,
    scenario: Scenario,
    load: Callable[[str, str], Rows],
    truths: Mapping[Pair, Truth],
    pairs: Sequence[Pair] | None = None,
) -> list[dict[str, Any]]:
    """Give a summary row for each of `pairs`, by default every key of `truths`. No cell is altered."""
    conditions = {method.label: method.drop_if for method in scenario.methods}
    fallbacks = {method.label: method.fallback for method in scenario.methods}
    scoring = Scoring(load, truths, conditions, fallbacks, study.failures == "listwise")
    pairs = list(truths) if pairs is None else pairs
    with np.errstate(all="ignore"):
        summaries = {
            pair: _summarize_cell(study, scenario, pair, scoring.scored(*pair), truths[pair])
            for pair in sorted(pairs, key=lambda pair: pair[1])  # an estimand's methods share their deletions
        }
    return [summaries[pair] for pair in pairs]


def _summarize_cell(
    study: Study, scenario: Scenario, pair: Pair, scored: Scored, truth: Truth
) -> dict[str, Any]:
    level, known = scenario.method(pair[0]).traits.level, {**scenario.factors, "estimand": pair[1]}
    cell = Cell(scored.rows, truth, level, study.mcse == "normal", scored.kept)
    row = {
        "method": pair[0],
        "estimand": pair[1],
        "truth": truth.value,
        "truth_source": truth.source,
        "truth_se": truth.se,
        free_name("limit", study.factors, study.measures): truth.limit,
        free_name("left_out", study.factors, study.measures): truth.left_out,
        **measure_cell(cell),
        **scored.counts(),
        "n_redraws": sum(int(part.redraws.sum()) for part in cell.every.parts()),
        free_name("n_warnings", study.factors, study.measures): cell.every.count(lambda rows: rows.warned),
        "nominal_level": level,
    }
    row |= own_measures(study.measures, cell, row, known)
    if cell.every.enumerated:
        for name, probability in probabilities(cell, scored, study.measures, known).items():
            row[free_name(name, study.factors, study.measures)] = probability
    return row
