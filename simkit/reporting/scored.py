"""Read a results folder's replicates as its summary scored them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from simkit.errors import SimkitError
from simkit.estimands.rows import NUMBERS, Rows, Truth
from simkit.inference.estimates import SEPARATION_NAMES, STATUS_NAMES
from simkit.language.expressions import parse
from simkit.measures.scoring import Scored, Scoring
from simkit.store.stored import Stored

Row = Mapping[Any, Any]  # of the summary

_KEYS = ["scenario", "method", "estimand"]
_ROWS_AT_ONCE = 1_000_000


def scored_frames(stored: Stored, chosen: pd.DataFrame) -> Iterator[tuple[Any, pd.DataFrame]]:
    """Give the index of each of some rows of the summary, with a table of all its replicates.

    A replicate has no numbers if it is `dropped` and not replaced, or `excluded` by listwise deletion.
    `weight` is its probability under enumeration, and otherwise 1.
    """
    for index, _, scored in scored_cells(stored, chosen):
        rows = scored.rows
        dropped, replaced, excluded = scored.affected().values()
        columns = {name: np.where(excluded, np.nan, getattr(rows, name)[:]) for name in NUMBERS}
        status = pd.Categorical.from_codes(rows.status[:], pd.Index(STATUS_NAMES))
        weight = 1.0 if rows.weight is None else rows.weight
        frame = pd.DataFrame(columns).assign(status=status, weight=weight)
        yield index, frame.assign(dropped=dropped & ~replaced, replaced=replaced, excluded=excluded)


def scored_cells(stored: Stored, chosen: pd.DataFrame) -> Iterator[tuple[Any, Row, Scored]]:
    """Give the index of each of some rows of the summary, the row, and its replicates."""
    summary = stored.summary
    needed = summary[
        summary["scenario"].isin(chosen["scenario"]) & summary["estimand"].isin(chosen["estimand"])
    ]
    if not chosen[["n_fallback", "n_excluded"]].any(axis=None):
        needed = needed[needed["method"].isin(chosen["method"])]
    sizes = needed.groupby("scenario", sort=False)["replicates"].sum()
    for _, batch in needed.groupby(needed["scenario"].map(sizes.cumsum() // _ROWS_AT_ONCE)):
        fits = _read(stored, batch)
        for _, rows in batch.groupby(["scenario", "estimand"], sort=False):
            records = rows.to_dict("index")
            scoring = _scoring(stored, list(records.values()), fits)
            for index, row in records.items():
                if index in chosen.index:
                    yield index, row, _checked(scoring.scored(row["method"], row["estimand"]), row)


def factors_of(stored: Stored, row: Row) -> dict[str, Any]:
    return {name: row[name] for name in stored.manifest["factors"]}


def truth_of(row: Row) -> Truth:
    return Truth(row["truth"], row["truth_se"], row["truth_source"])


def _read(stored: Stored, cells: pd.DataFrame) -> dict[Any, Rows]:
    weight = ["weight"] if "weight" in stored.manifest["replicate_columns"] else []
    columns = [*_KEYS, *NUMBERS, "status", "separation", "n_rows", "n_events", *weight]
    scenarios, methods, estimands = (cells[key].unique().tolist() for key in _KEYS)
    table = stored.read_replicates(scenarios, methods, estimands, columns)
    values: dict[str, Any] = {name: table[name].to_numpy(float) for name in [*NUMBERS, "n_events", *weight]}
    values["status"] = pd.Index(STATUS_NAMES).get_indexer(table["status"])
    values["separation"] = pd.Index(SEPARATION_NAMES).get_indexer(table["separation"])
    values["n_rows"] = table["n_rows"].to_numpy()
    values["redraws"] = np.zeros(len(table), np.int64)  # only the summary keeps their number
    return {
        key: Rows(**{name: column[places] for name, column in values.items()})
        for key, places in table.groupby(_KEYS, sort=False).indices.items()
    }


def _scoring(stored: Stored, rows: list[Any], fits: Mapping[Any, Rows]) -> Scoring:
    """Take the settings that had an effect on one scenario and estimand.

    They come from the study as written, since one that an earlier simkit ran may no longer pass the checks.
    """
    written = {str(label): entry for label, entry in stored.manifest["document"]["methods"].items()}
    conditions, fallbacks = {}, {}
    for row in rows:
        method, factors = row["method"], factors_of(stored, row)
        conditions[method] = (
            parse(str(written[method]["drop_if"])).bind(factors) if row["n_dropped"] else None
        )
        fallbacks[method] = str(written[method]["fallback"]) if row["n_fallback"] else None
    truths = {(row["method"], row["estimand"]): truth_of(row) for row in rows}
    scenario, listwise = rows[0]["scenario"], rows[0]["n_excluded"] > 0
    return Scoring(lambda *pair: fits[scenario, *pair], truths, conditions, fallbacks, listwise)


def _checked(scored: Scored, row: Row) -> Scored:
    if any(row[name] != count for name, count in scored.counts().items()):
        raise SimkitError(
            f"`drop_if` no longer picks the fits that it did when {row['method']} was summarised. "
            "Run the study into this folder again."
        )
    return scored
