"""One replicate of a batch as a data frame, for users and their code."""

from typing import Any

import numpy as np
lazy import pandas as pd

from simkit.language.batch import Batch
from simkit.study.process import is_hidden


def frame_of(batch: Batch, replicate: int) -> Any:
    """Copy out a replicate, with whole numbers as integers and a weighted row repeated."""
    rows = batch.rows_of(replicate)
    columns = {}
    for name, column in batch.columns.items():
        if not is_hidden(name):
            values = column[replicate if len(column) > 1 else 0][rows]
            whole = values.dtype != object and ((values == np.floor(values)) & (np.abs(values) < 2**53)).all()
            columns[name] = values.astype(np.int64) if whole else values
    return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)))
