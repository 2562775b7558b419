"""Measure anyone's table of replicates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simkit.errors import SimkitError, unknown
from simkit.estimands.rows import NUMBERS, Rows, Truth
from simkit.inference.estimates import SEPARATION_NAMES, STATUS_NAMES, Separation, Status
from simkit.measures.builtin import STATUS_COUNTS, measure_cell
from simkit.measures.cell import Cell
from simkit.numerics.arrays import Codes, Floats

_NEED_STATUS = (*STATUS_COUNTS, "nonconvergence_rate", "boundary_rate")


def summarize(
    frame: pd.DataFrame,
    by: str | Sequence[str] | None = None,
    *,
    truth: float | str | None = None,
    level: float = 0.95,
    mcse: str = "moment",
) -> pd.DataFrame:
    """Give every built-in measure, with its Monte Carlo error, for each group of replicates.

    `frame` has one row per replicate, with `estimate` and any of `truth`, `truth_se`, `se`, `lower`,
    `upper`, `p_value`, `status`, `separation` and `weight`. `by` defaults to whichever of `scenario`,
    `method` and `estimand` it has. `truth` is a number or a column's name. Tests reject at 1 - `level`.
    `mcse="normal"` gives the textbook errors, which assume normal estimates.
    """
    _check_arguments(frame, level, mcse)
    if by is None:
        by = [name for name in ("scenario", "method", "estimand") if name in frame]
    keys = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    for name in ["estimate", *keys, *([truth] if isinstance(truth, str) else [])]:
        if name not in frame:
            raise SimkitError(unknown("column", name, frame.columns))
    columns = _read_columns(frame, truth)
    group = (
        frame.groupby(keys, sort=False, dropna=False, observed=True).ngroup() if keys else [0] * len(frame)
    )
    order = np.argsort(np.asarray(group), kind="stable")
    members = np.split(order, np.bincount(group).cumsum()[:-1])
    labels = frame[keys].iloc[[rows[0] for rows in members]].reset_index(drop=True)
    measured = []
    with np.errstate(all="ignore"):
        for index, rows in enumerate(members):
            try:
                measured.append(
                    _measure({name: column[rows] for name, column in columns.items()}, level, mcse)
                )
            except SimkitError as error:
                where = ", ".join(f"{key} = {labels[key][index]}" for key in keys) or "the table"
                raise SimkitError(f"{where}: {error}") from None
    summary = pd.DataFrame(measured)
    if "status" not in frame:
        summary[[*_NEED_STATUS, "nonconvergence_rate_mcse", "boundary_rate_mcse"]] = np.nan
    if clash := [key for key in keys if key in summary and key != "truth"]:
        raise SimkitError(f"the summary has its own column {clash[0]!r}. Rename that column of the table.")
    return pd.concat([labels, summary.drop(columns=keys, errors="ignore")], axis=1)


def _check_arguments(frame: pd.DataFrame, level: float, mcse: str) -> None:
    if not isinstance(frame, pd.DataFrame):
        raise SimkitError(f"summarize takes a pandas DataFrame of replicates, not a {type(frame).__name__}.")
    if frame.empty:
        raise SimkitError("the table has no replicates.")
    if frame.columns.has_duplicates:
        raise SimkitError(
            f"the table has two columns named {frame.columns[frame.columns.duplicated()][0]!r}."
        )
    if mcse not in ("moment", "normal"):
        raise SimkitError(unknown("mcse", mcse, ["moment", "normal"]))
    if not (isinstance(level, float) and 0 < level < 1):
        raise SimkitError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}.")


def _read_columns(frame: pd.DataFrame, truth: float | str | None) -> dict[str, Any]:
    columns: dict[str, Any] = {name: _numbers(frame, name) for name in (*NUMBERS, "truth_se", "weight")}
    if truth is None or isinstance(truth, str):
        columns["truth"] = _numbers(frame, truth or "truth")
    elif np.ndim(truth) == 0:
        columns["truth"] = np.full(len(frame), float(truth))
    else:
        raise SimkitError("truth must be one number, or the name of a column.")
    _refuse(frame, "se", columns["se"] < 0, "is negative")
    _refuse(frame, "lower", columns["lower"] > columns["upper"], "is above the upper limit")
    _refuse(frame, "p_value", (columns["p_value"] < 0) | (columns["p_value"] > 1 + 1e-9), "is outside [0, 1]")
    _refuse(frame, "weight", columns["weight"] < 0, "is negative")
    presumed = np.where(np.isfinite(columns["estimate"]), Status.OK, Status.ERROR)
    columns["status"] = _codes(frame, "status", STATUS_NAMES, presumed)
    columns["separation"] = _codes(frame, "separation", SEPARATION_NAMES, Separation.NOT_APPLICABLE)
    return columns


def _numbers(frame: pd.DataFrame, name: str) -> Floats:
    if name not in frame:
        return np.broadcast_to(np.nan, len(frame))
    numbers = pd.to_numeric(frame[name], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    _refuse(frame, name, np.isnan(numbers) & frame[name].notna().to_numpy(), "is not a number")
    return numbers


def _codes(frame: pd.DataFrame, name: str, labels: tuple[str, ...], otherwise: Any) -> Codes:
    codes = np.full(len(frame), -1)
    if name in frame:
        codes = pd.Index(labels).get_indexer(frame[name])
        complaint = f"is none of {', '.join(labels)}. Recode the column or leave it out"
        _refuse(frame, name, (codes < 0) & frame[name].notna().to_numpy(), complaint)
    return np.where(codes < 0, otherwise, codes).astype(np.int8)


def _refuse(frame: pd.DataFrame, name: str, bad: Any, complaint: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise SimkitError(f"row {row + 1} of the table: {name} = '{frame[name].iloc[row]}' {complaint}.")


def _measure(columns: dict[str, Any], level: float, mcse: str) -> dict[str, Any]:
    truths = columns.pop("truth")
    low, high = np.fmin.reduce(truths), np.fmax.reduce(truths)
    if high - low > 1e-12 * abs(high):
        raise SimkitError(f"the truth runs from {low:g} to {high:g}. Add the column that changes it to `by`.")
    truth = Truth(low, np.fmax.reduce(columns.pop("truth_se"), initial=0), "given")
    weight = columns.pop("weight")
    if np.isnan(weight).all():
        weight = None
    elif not weight.sum() <= 1 + 1e-6:
        raise SimkitError(
            f"`weight` must hold enumerated outcomes' probabilities, but it adds up to {weight.sum():g}. "
            "Add the column that tells the scenarios apart to `by`, or leave `weight` out."
        )
    unread = np.zeros(len(truths), np.int64)
    rows = Rows(**columns, n_rows=unread, n_events=np.zeros(len(truths)), redraws=unread, weight=weight)
    return {
        "truth": truth.value,
        "truth_se": truth.se,
        **measure_cell(Cell(rows, truth, level, mcse == "normal")),
    }
