"""Arrow arrays from NumPy's. `pyarrow.array` would import pandas into every worker."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simkit.numerics.arrays import Flags


def numbers(values: NDArray[Any], missing: Flags | None = None) -> pa.Array:
    valid = None
    if missing is not None and missing.any():
        valid = pa.py_buffer(np.packbits(~missing, bitorder="little"))
    content = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, content])


def labels(names: Sequence[str], codes: NDArray[Any]) -> pa.Array:
    """Give the text column `names[codes]`, null where a code is negative."""
    encoded = [name.encode() for name in names]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    dictionary = pa.Array.from_buffers(pa.string(), len(names), buffers)
    return pa.DictionaryArray.from_arrays(numbers(codes, codes < 0), dictionary, safe=False)
