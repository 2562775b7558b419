"""Write the Parquet tables that users read. Their bytes depend on the study alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simkit.estimands.rows import NUMBERS
from simkit.inference.estimates import SEPARATION_NAMES, STATUS_NAMES
from simkit.numerics.arrays import Integers
from simkit.store import arrays
from simkit.store.fits import FitReader, Span
from simkit.store.folder import checksum

FIT_COLUMNS = ("replicate", *NUMBERS, "status", "separation", "n_rows", "n_events")


class Stretch(NamedTuple):
    """Consecutive replicates of one scenario, method and estimand."""

    heading: Mapping[str, Any]  # the factors, scenario, method, estimand, scale and truth
    spans: Sequence[Span]


def write_part(path: Path, stretches: Sequence[Stretch], folder: Path) -> dict[str, Any]:
    """Write one file of `replicates/` from the fits in `folder`, and give its entry in the manifest."""
    rows = FitReader(folder).read([span for stretch in stretches for span in stretch.spans])
    ranges = [(stretch.spans[0].start, stretch.spans[-1].stop) for stretch in stretches]
    counts = np.array([stop - start for start, stop in ranges])
    headings = {name: [stretch.heading[name] for stretch in stretches] for name in stretches[0].heading}
    columns = {name: _repeated(values, counts) for name, values in headings.items()}
    columns["replicate"] = arrays.numbers(np.concatenate([np.arange(a + 1, b + 1) for a, b in ranges]))
    for name in NUMBERS:
        columns[name] = arrays.numbers(getattr(rows, name), np.isnan(getattr(rows, name)))
    columns["status"] = arrays.labels(STATUS_NAMES, rows.status)
    columns["separation"] = arrays.labels(SEPARATION_NAMES, rows.separation)
    columns["n_rows"] = arrays.numbers(rows.n_rows)
    uncounted = np.isnan(rows.n_events)
    columns["n_events"] = arrays.numbers(np.where(uncounted, 0, rows.n_events).astype(np.int64), uncounted)
    if rows.weight is not None:
        columns["weight"] = arrays.numbers(rows.weight)
    # Estimates hardly compress, and all else is runs of a few values, which the encodings shrink.
    facts = _write(
        path,
        columns,
        compression="none",
        use_dictionary=[name for name in columns if name not in (*NUMBERS, "replicate", "weight")],
        column_encoding={"replicate": "DELTA_BINARY_PACKED"},
        write_statistics=False,
        write_batch_size=2**14,
    )
    return facts | {name: list(dict.fromkeys(headings[name])) for name in ("scenario", "method", "estimand")}


def write_summary(path: Path, pieces: Sequence[Mapping[str, Sequence[Any]]]) -> dict[str, Any]:
    """Write the summary from consecutive pieces of its columns, and give its entry in the manifest."""
    columns = {name: _repeated([value for piece in pieces for value in piece[name]], 1) for name in pieces[0]}
    return _write(path, columns, use_dictionary=False, write_statistics=False)


def describe(content: Any) -> dict[str, Any]:
    return {"bytes": len(content), "crc32": checksum(content)}


def _repeated(values: Sequence[Any], counts: Integers | int) -> pa.Array:
    if isinstance(values[0], str):
        codes = {label: code for code, label in enumerate(dict.fromkeys(values))}
        return arrays.labels(
            list(codes), np.array([codes[label] for label in values], np.int32).repeat(counts)
        )
    distinct = np.array(values)
    missing = distinct != distinct
    return arrays.numbers(distinct.repeat(counts), missing.repeat(counts) if missing.any() else None)


def _write(path: Path, columns: dict[str, pa.Array], **options: Any) -> dict[str, Any]:
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    sink = pa.BufferOutputStream()
    # Without Arrow's own schema, labels read back as plain text in every reader.
    pq.write_table(table, sink, store_schema=False, **options)
    content = sink.getvalue()
    path.write_bytes(content)
    return describe(content) | {"rows": len(table)}
