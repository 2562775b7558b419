"""One replicate of a batch as a data frame, for users and their code."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from simkit.design.batch import Batch, is_hidden
from simkit.design.layout import in_alphabetical_order


def frame_of(batch: Batch, replicate: int, levels: Mapping[str, Sequence[Any]]) -> Any:
    """Copy out a replicate, with whole numbers as integers and a weighted row repeated."""
    rows = batch.rows_of(replicate)
    columns = {
        name: _typed(column[replicate if len(column) > 1 else 0][rows], levels.get(name))
        for name, column in batch.columns.items()
        if not is_hidden(name)
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)))


def _typed(values: Any, levels: Sequence[Any] | None) -> Any:
    if values.dtype == object:
        # A fit to the frame must take the same reference level as the study does.
        order = list(levels or sorted(label for label in set(values) if isinstance(label, str)))
        return values if order == in_alphabetical_order(order) else pd.Categorical(values, order)
    if levels:
        return pd.Categorical(values, levels)
    is_whole = ((values == np.floor(values)) & (np.abs(values) < 2**53)).all()
    return values.astype(np.int64) if is_whole else values
