"""Grouped binomial data, as in cbind(events, others), turned into weighted rows of 1 and 0."""

from dataclasses import replace

import numpy as np

from simkit.design.batch import CODED_OUTCOME, GROUPED_ROW, Batch
from simkit.errors import SimkitError
from simkit.language.formulas import Formula
from simkit.language.functions import numeric


def as_trials(formula: Formula, batch: Batch) -> Batch:
    """Give each row twice: as an event, and then as none. Any other formula's batch stays as it is."""
    if formula.others is None:
        return batch
    (replicates, rows), weights = batch.shape, batch.row_weights
    counts = np.empty((replicates, rows, 2))
    for side, part in enumerate((formula.outcome, formula.others)):
        values = np.where(weights > 0, numeric(part.evaluate(batch.columns)), 0.0)
        whole = np.rint(values)  # as 0.35 * 20 is not, by rounding
        if (wrong := ~(np.abs(values - whole) < 1e-7) | (whole < 0)).any():
            raise SimkitError(
                f"cbind() takes the counts of events and of others, 0, 1, 2, ..., but {part.text} is "
                f"{values[wrong][0]:g} in some rows."
            )
        counts[:, :, side] = whole * weights
    twice = batch.take_rows(np.repeat(np.arange(rows), 2)[None], 2 * batch.n_rows)
    columns = twice.columns | {
        CODED_OUTCOME: np.tile([1.0, 0.0], (1, rows)),
        GROUPED_ROW: np.arange(2.0 * rows)[None] // 2,
    }
    return replace(twice, columns=columns, weights=counts.reshape(replicates, 2 * rows))
