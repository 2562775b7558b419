"""Read the formats that store each column's type: Stata, SPSS, SAS and Parquet."""

from io import BytesIO
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
from pandas.api.types import infer_dtype
lazy import pyreadstat

from simkit.errors import SimkitError

# Each ending, with its program and pyreadstat's function.
READSTAT_FORMATS = frozendict(
    {
        ".dta": ("Stata", "read_dta"),
        ".sav": ("SPSS", "read_sav"),
        ".zsav": ("SPSS", "read_sav"),
        ".sas7bdat": ("SAS", "read_sas7bdat"),
        ".xpt": ("SAS transport", "read_xport"),
    }
)
_NUMBER_TYPES = frozendict(float="float32", int8="float64", int16="float64", int32="float64")
TYPED_FORMATS = (*READSTAT_FORMATS, ".parquet", ".pq")


def read_typed(content: bytes, source: str, suffix: str) -> tuple[pd.DataFrame, dict[str, dict[Any, str]]]:
    """Give the stored values, and apart from them each column's value labels.

    The values that a file declares missing, such as Stata's .a or SPSS's user-missing codes, are NaN.
    """
    program, reader = READSTAT_FORMATS.get(suffix, ("Parquet", ""))
    try:
        if not reader:  # nullable types keep every digit of integers that have gaps
            frame = pd.read_parquet(BytesIO(content), dtype_backend="numpy_nullable")
            stored = (pq.read_schema(BytesIO(content)).pandas_metadata or {}).get("columns", ())
            factors = {each["name"] for each in stored if each["pandas_type"] == "categorical"}
            frame = frame.reset_index(drop=not any(frame.index.names))
            return frame.astype({name: "category" for name in frame if name in factors}), {}
        frame, about = getattr(pyreadstat, reader)(BytesIO(content))
    except Exception as error:  # the readers share no class of error for a damaged file
        raise SimkitError(
            f"{source} cannot be read as a {program} file: {error}. Check its ending, or save it again."
        ) from None
    # pyreadstat gives integers with gaps as objects, and 4-byte floats with digits that they never had.
    stored = about.readstat_variable_types.items()
    types = {name: _NUMBER_TYPES[kind] for name, kind in stored if kind in _NUMBER_TYPES}
    plain = {
        name: kind for name, kind in types.items() if infer_dtype(frame[name]) in ("integer", "floating")
    }
    return frame.astype(plain), about.variable_value_labels
