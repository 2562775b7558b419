"""The types of arrays.

Shapes use R for replicates, N for rows (padded to the longest replicate), p for columns and q for
reported terms. A replicate's results never depend on the padding or on the rest of its batch.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Codes = NDArray[np.int8]
Flags = NDArray[np.bool_]
