"""The probability of the outcomes behind each count. Under enumeration, their number says little."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simkit.measures.builtin import DENOMINATORS, STATUS_COUNTS
from simkit.measures.cell import Cell
from simkit.measures.custom import is_used, read_measure
from simkit.measures.scoring import Scored
from simkit.measures.statistics import total


def probabilities(
    cell: Cell, scored: Scored, measures: Mapping[str, str], known: Mapping[str, Any]
) -> dict[str, float]:
    """Give `prob_x` for each count `n_x` of an enumerated cell's replicates."""
    found = {count: cell.scored.probability(condition) for count, condition in DENOMINATORS.items()}
    statuses: Any = sum(
        np.bincount(rows.status, rows.weight, len(STATUS_COUNTS)) for rows in cell.every.parts()
    )
    found.update(zip(STATUS_COUNTS, statuses, strict=True))
    for count, flags in scored.affected().items():
        found[count] = sum(total(rows.weight[flags[rows.place]]) for rows in cell.every.parts())
    for name, text in measures.items():
        if (own := read_measure(text)).inner is not None:
            found[f"n_{name}"] = cell.scored.probability(is_used(own, {**known, "truth": cell.truth}))
    return {probability_of(count): float(value / statuses.sum()) for count, value in found.items()}


def probability_of(count: str) -> str:
    """Name the column that goes with a count."""
    return f"prob_{count.removeprefix('n_')}"
