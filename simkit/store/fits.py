"""Every fit and truth that runs have made in a folder, found by a key of all that it depends on.

Files are only ever added. Each is an Arrow file of ranges of replicates, with its index in its
metadata, and is named after the checksums of both, so it can be judged with no other file's help.
"""

import hashlib
import json
import re
import uuid
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from simkit.estimands.rows import NUMBERS, Rows, Truth
from simkit.inference.estimates import Status
from simkit.store import arrays
from simkit.store.folder import FITS, SUPERSEDED, checksum, entries, reading_from, write_whole, writing_to

FILE_ROWS = 2**17  # bounds the memory of whoever writes or reads a file

_TYPES: frozendict[str, Any] = frozendict(
    {
        **dict.fromkeys((*NUMBERS, "n_events", "weight"), np.float64),
        **dict.fromkeys(("status", "separation", "warned"), np.int8),
        **dict.fromkeys(("n_rows", "redraws"), np.int64),
    }
)


class Fitted(NamedTuple):
    """Consecutive replicates of one key, from the zero-based replicate `start`."""

    key: str
    start: int
    rows: Sequence[Rows]


class Span(NamedTuple):
    """Where the replicates start..stop-1 of a key lie."""

    start: int
    stop: int
    file: str
    offset: int
    all_errors: bool


class FitFile(NamedTuple):
    name: str
    metadata: str
    content: pa.Buffer | Path  # or the scratch file that holds it

    def left_in(self, scratch: Path) -> FitFile:
        """Leave the content on disk, which spares sending it. If that fails, `add` will meet the cause."""
        path = scratch / uuid.uuid4().hex
        with suppress(OSError):
            write_whole(path, self.content, scratch)
            return self._replace(content=path)
        return self


def encode(fits: Sequence[Fitted], truths: Mapping[str, Truth]) -> FitFile:
    """Make one file of these fits and truths."""
    ranges = []
    for key, start, parts in fits:
        # Rows that raised an error get ranges of their own, so that they alone are tried again.
        errors = np.concatenate([rows.status for rows in parts]) == Status.ERROR.value
        ends = [0, *(np.flatnonzero(np.diff(errors)) + 1).tolist(), len(errors)]
        ranges += [(key, start + first, start + last, bool(errors[first])) for first, last in pairwise(ends)]
    index = json.dumps({"fits": ranges, "truths": {key: astuple(truth) for key, truth in truths.items()}})
    columns = {}
    every = [rows for fit in fits for rows in fit.rows]
    for name, dtype in _TYPES.items():
        if every and getattr(every[0], name) is not None:
            columns[name] = arrays.numbers(
                np.concatenate([getattr(rows, name) for rows in every], dtype=dtype)
            )
    batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns), metadata={"simkit": index})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    content = sink.getvalue()
    return FitFile(f"{_digest(index.encode())}-{checksum(content)}.arrow", index, content)


class FitStore:
    """The index of a folder's fits. Making it writes nothing.

    A fit that raised an error is never taken from an earlier run: the cause may have
    been a missing package or a full memory, which no key can see.
    """

    def __init__(self, folder: Path, keys: Collection[str]) -> None:
        """Index the files that hold any of these fit and truth keys, and check those in full."""
        self.folder = folder
        self.spans: dict[str, list[Span]] = defaultdict(list)
        self.truths: dict[str, Truth] = {}
        self.damaged: list[Path] = []
        with reading_from(folder):
            for path in fit_files(folder):
                with suppress(FileNotFoundError):  # another shard has retired it
                    self._check_and_enter(path, keys)

    def add(self, file: FitFile, scratch: Path) -> None:
        with writing_to(self.folder):
            if isinstance(file.content, Path):
                (self.folder / FITS).mkdir(exist_ok=True)
                file.content.replace(self.folder / FITS / file.name)
            else:
                write_whole(self.folder / FITS / file.name, file.content, scratch)
        self._enter(file.name, json.loads(file.metadata), with_errors=True)

    def retire_damaged(self) -> list[Path]:
        """Move the damaged files out of the way, and say which they were."""
        retired, self.damaged = self.damaged, []
        with writing_to(self.folder):
            for path in retired:
                (self.folder / SUPERSEDED).mkdir(exist_ok=True)
                with suppress(FileNotFoundError):  # another shard was quicker
                    path.replace(self.folder / SUPERSEDED / f"{path.name}.damaged")
        return retired

    def locate(self, key: str, start: int, stop: int) -> list[Span]:
        """Give those of the replicates start..stop-1 that are stored, in order, each once."""
        found = []
        for span in sorted(self.spans.get(key, ())):
            first, last = max(start, span.start), min(stop, span.stop)
            if first < last:
                found.append(Span(first, last, span.file, span.offset + first - span.start, span.all_errors))
                start = last
        return found

    def _check_and_enter(self, path: Path, keys: Collection[str]) -> None:
        index = read_index(path)
        if index is not None and all(
            row[0] not in keys for row in [*index["fits"], *index["truths"].items()]
        ):
            return
        if index is not None and path.stem.endswith(checksum(path.read_bytes())):
            self._enter(path.name, index, with_errors=False)
        else:
            self.damaged.append(path)

    def _enter(self, file: str, index: dict[str, Any], with_errors: bool) -> None:
        offset = 0
        for key, start, stop, all_errors in index["fits"]:
            if with_errors or not all_errors:
                self.spans[key].append(Span(start, stop, file, offset, all_errors))
            offset += stop - start
        self.truths.update((key, Truth(*fields)) for key, fields in index["truths"].items())


class FitReader:
    """Reads located fits, with a few files open at a time."""

    def __init__(self, folder: Path) -> None:
        self._batch = lru_cache(maxsize=16)(
            lambda file: pa.ipc.open_file(pa.memory_map(str(folder / FITS / file))).get_batch(0)
        )

    def read(self, spans: Sequence[Span]) -> Rows:
        """Give the rows of these spans, end to end."""
        return Rows(**{name: column[:] for name, column in self._columns(spans).items()})

    def open(self, spans: Sequence[Span]) -> Rows:
        """Give the same rows, with columns that stay on disk until they are sliced."""
        return Rows(**self._columns(spans))

    def _columns(self, spans: Sequence[Span]) -> dict[str, Any]:
        starts = list(accumulate((span.stop - span.start for span in spans), initial=0))
        return {
            name: _Column(name, spans, starts, self._batch)
            for name in self._batch(spans[0].file).schema.names
        }


@dataclass
class _Column:
    name: str
    spans: Sequence[Span]
    starts: Sequence[int]  # of each span in this column, and then the column's end
    batch: Callable[[str], pa.RecordBatch]

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, place: slice) -> Any:
        start, stop, _ = place.indices(len(self))
        values = np.empty(stop - start, _TYPES[self.name])
        for index in range(bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop)):
            first, last = max(start, self.starts[index]), min(stop, self.starts[index + 1])
            span = self.spans[index]
            row = span.offset + first - self.starts[index]
            column = self.batch(span.file).column(self.name)
            values[first - start : last - start] = np.from_dlpack(column.slice(row, last - first))
        return values


def gaps(ranges: Iterable[Sequence[Any]], start: int, stop: int) -> list[tuple[int, int]]:
    """Give the stretches of start..stop-1 that none of the ranges (start, stop, ...) covers."""
    found = []
    for first, last in sorted((covered[0], covered[1]) for covered in ranges):
        if start < min(first, stop):
            found.append((start, min(first, stop)))
        start = max(start, last)
    return [*found, (start, stop)] if start < stop else found


def fit_files(folder: Path) -> list[Path]:
    """List the files that simkit has stored, and none that someone else has put among them."""
    return [
        path for path in entries(folder / FITS) if re.fullmatch(r"[0-9a-f]{20}-[0-9a-f]{8}\.arrow", path.name)
    ]


def read_index(path: Path) -> dict[str, Any] | None:
    """Read what a file holds; None if that is damaged. An unreadable one may be sound, so that raises."""
    try:
        with path.open("rb") as source:
            index = (pa.ipc.open_file(source).schema.metadata or {}).get(b"simkit", b"")
    except (OSError, ValueError, pa.ArrowException) as error:
        if getattr(error, "errno", None):  # Arrow's own complaints have none
            raise
        return None
    return json.loads(index) if path.name.startswith(_digest(index)) else None


def _digest(index: bytes) -> str:
    return hashlib.sha256(index).hexdigest()[:20]
