"""Work out from the replicates what a summary of simkit 0.1.0 does not say."""

import numpy as np
import pandas as pd

from simkit.errors import SimkitError
from simkit.measures.cell import Cell
from simkit.measures.custom import own_measures
from simkit.measures.naming import free_name
from simkit.measures.probabilities import probabilities, probability_of
from simkit.reporting.scored import factors_of, scored_cells, truth_of
from simkit.store.stored import Stored


def completed_summary(stored: Stored) -> tuple[pd.DataFrame, list[str]]:
    """Give the summary with any probabilities that it lacks, and warnings. No stored value is changed."""
    summary, factors = stored.summary, stored.manifest["factors"]
    measures = {name: str(text) for name, text in (stored.manifest["document"].get("measures") or {}).items()}
    if free_name("limit", factors, measures) in summary:
        return summary, []
    statistics = {name: text for name, text in measures.items() if f"n_{name}" in summary}
    enumerated = stored.manifest["replicates"] == "exact"
    chosen = summary if enumerated else summary[summary["n_infinite"] > 0]
    if chosen.empty or not (enumerated or statistics):
        return summary, []
    try:
        found = _summarized_again(stored, chosen, statistics)
    except SimkitError as error:
        return summary, [f"The replicates behind each measure could not be checked: {error}"]
    warnings = []
    for name in statistics:
        changed = found.pop(f"n_{name}") != chosen[f"n_{name}"]
        if changed.any():
            warnings.append(
                f"{name} is as an earlier simkit computed it, counting infinite estimates of one sign and "
                "not of the other. Run the study again to correct it."
            )
        if enumerated:
            found.loc[changed, probability_of(f"n_{name}")] = np.nan
    return summary.join(found.rename(columns=lambda name: free_name(name, factors, measures))), warnings


@np.errstate(all="ignore")
def _summarized_again(stored: Stored, chosen: pd.DataFrame, statistics: dict[str, str]) -> pd.DataFrame:
    found = {}
    for index, row, scored in scored_cells(stored, chosen):
        cell = Cell(scored.rows, truth_of(row), kept=scored.kept)
        known = {**factors_of(stored, row), "estimand": row["estimand"]}
        own = own_measures(statistics, cell, row, known)
        found[index] = {f"n_{name}": own[f"n_{name}"] for name in statistics}
        if cell.every.enumerated:
            found[index] |= probabilities(cell, scored, statistics, known)
    return pd.DataFrame.from_dict(found, orient="index").reindex(chosen.index)
