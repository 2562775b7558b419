"""The types of arrays, and a sum over their padding.

Shapes use R for replicates, N for rows (padded to the longest replicate), p for columns and q for
reported terms. A replicate's results never depend on the padding or on the rest of its batch.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Codes = NDArray[np.int8]
Flags = NDArray[np.bool_]


def ordered_sum(values: Floats) -> Floats:
    """Sum the last axis in order. Unlike a pairwise sum, it has the same bits however many zeros follow."""
    return np.cumsum(values, axis=-1)[..., -1] if values.shape[-1] else values.sum(axis=-1)
