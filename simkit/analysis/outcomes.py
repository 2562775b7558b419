"""Code a data set's outcome as the numbers that a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simkit.design.matrices import Outcome
from simkit.errors import SimkitError, unknown
from simkit.models.contract import Model
from simkit.numerics.arrays import Floats
from simkit.study.table_columns import AFFIRMATIVE, NEGATIVE, levels_of

MOST_CATEGORIES = 100


@dataclass(frozen=True, eq=False)
class Coded:
    """An outcome as numbers, with the labels that they stand for."""

    y: Floats
    kind: Outcome
    labels: tuple[str, ...] = ()  # of the codes 0, 1, ...; none for counts and measurements


def code_outcome(
    values: pd.Series, model: Model, source: str, event: Any = None, order: Sequence[Any] | None = None
) -> Coded:
    """Code a complete column, named after the outcome and indexed by row, or say which row does not suit."""
    if "categories" in model.outcomes and event is None:
        return _categories(values, model, source, order)
    if order is not None:
        raise SimkitError(f"`order` is for ordinal and multinomial outcomes; {model.name!r} takes `event`.")
    if event is not None or not pd.api.types.is_numeric_dtype(values):
        return _two_labels(values, model, source, event)
    y = values.to_numpy(dtype=np.float64, copy=True)
    binary, whole = (y == 0) | (y == 1), (y >= 0) & (y == np.round(y))
    if binary.all():
        return Coded(y, "binary", ("0", "1"))
    if whole.all() and "count" in model.outcomes:
        return Coded(y, "count")
    if "continuous" in model.outcomes:
        return Coded(y, "continuous")
    if "count" in model.outcomes:
        raise SimkitError(f"{_cell(values, ~whole, source)}, but {model.name!r} needs counts: 0, 1, 2, ...")
    remedy = "Correct it, write a condition such as I(y > 0), or choose a model for that kind of outcome."
    if len(present := np.unique(y)) == 2:
        remedy = (
            f"Say whether {label(present[0])} or {label(present[1])} is the event, with `event` (--event)."
        )
    raise SimkitError(f"{_cell(values, ~binary, source)}, but {model.name!r} needs 0 or 1. {remedy}")


def label(value: Any) -> str:
    """Write a level, so that 2 and 2.0 read alike."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _two_labels(values: pd.Series, model: Model, source: str, event: Any) -> Coded:
    levels = levels_of(values)
    if len(levels) > 2:
        counts = values.value_counts()
        raise SimkitError(
            f"{_cell(values, ~values.isin(counts.index[:2]), source)}, besides {label(counts.index[0])!r} "
            f"and {label(counts.index[1])!r}. It has {len(levels)} levels, but {model.name!r} needs two. "
            "Correct it, write a condition such as I(y == 'a'), or use the model ordinal or multinomial."
        )
    words = [label(level).casefold() for level in levels]
    if event is not None:
        chosen = _find(event, levels, values)
    elif set(words) & set(AFFIRMATIVE):
        chosen = next(level for level, word in zip(levels, words, strict=True) if word in AFFIRMATIVE)
    elif len(levels) == 2:
        chosen = levels[1]
    elif words[0] in NEGATIVE:
        chosen = AFFIRMATIVE[NEGATIVE.index(words[0])]
    else:
        raise SimkitError(
            f"{source}: the outcome {values.name!r} is {label(levels[0])!r} in every row. "
            "If that is the event, say so with `event` (--event); if not, code the outcome as 0."
        )
    other = next((label(level) for level in levels if level != chosen), "other")
    return Coded((values == chosen).to_numpy(dtype=np.float64, copy=True), "binary", (other, label(chosen)))


def _categories(values: pd.Series, model: Model, source: str, order: Sequence[Any] | None) -> Coded:
    levels = levels_of(values)
    if not 2 <= len(levels) <= MOST_CATEGORIES:
        raise SimkitError(
            f"{source}: {model.name!r} needs an outcome with 2 to {MOST_CATEGORIES} levels, "
            f"but {values.name!r} has {len(levels)}."
        )
    ranked = pd.api.types.is_numeric_dtype(values) or getattr(values.dtype, "ordered", False)
    if order is not None:
        levels = list(dict.fromkeys(_find(name, levels, values) for name in order))
        if not (listed := values.isin(levels)).all():
            raise SimkitError(f"{_cell(values, ~listed, source)}, which `order` does not list.")
    elif model.link == "cumulative_logit" and len(levels) > 2 and not ranked:
        raise SimkitError(
            f"{source}: the levels of {values.name!r} ({', '.join(map(label, levels))}) have no order of "
            "their own. List them from lowest to highest with `order` (--order)."
        )
    y = pd.Index(levels).get_indexer(values).astype(np.float64)
    return Coded(y, "categories", tuple(map(label, levels)))


def _find(name: Any, levels: list[Any], values: pd.Series) -> Any:
    """Find a level as someone would type it, preferring the exact spelling."""
    by_label = {label(level).casefold(): level for level in levels} | {
        label(level): level for level in levels
    }
    for found in (label(name), label(name).strip().casefold()):
        if found in by_label:
            return by_label[found]
    if name in levels:  # True for 1
        return levels[levels.index(name)]
    raise SimkitError(f"the outcome {values.name!r}: {unknown('level', name, map(label, levels))}")


def _cell(values: pd.Series, wrong: Any, source: str) -> str:
    first = int(np.argmax(np.asarray(wrong)))
    return (
        f"{source}, row {values.index[first]}: the outcome {values.name!r} is {label(values.iloc[first])!r}"
    )
