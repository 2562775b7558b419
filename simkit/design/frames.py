"""A batch as users' code sees it: a data frame for each replicate, or arrays of replicates by rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from pandas.api.internals import create_dataframe_from_blocks

from simkit.design.batch import Batch, is_hidden
from simkit.design.layout import in_alphabetical_order

type Levels = Mapping[str, Sequence[Any]]


def frames_of(batch: Batch, levels: Levels) -> Iterator[Any]:
    """Copy out each replicate, with whole numbers as integers and a weighted row repeated."""
    batch = batch.repeated()
    columns = {
        name: np.broadcast_to(each, batch.shape)
        for name, each in batch.columns.items()
        if not is_hidden(name)
    }
    # pandas finds a column twice as fast among names that are objects.
    names, places, padding = (
        pd.Index(list(columns), dtype=object),
        np.arange(len(columns))[:, None],
        ~batch.present,
    )
    is_whole = {
        name: (((each == np.floor(each)) & (np.abs(each) < 2**53)) | padding).all(axis=1).tolist()
        for name, each in columns.items()
        if each.dtype != object and not levels.get(name)
    }
    indexes = {n: pd.RangeIndex(n) for n in set(batch.n_rows.tolist())}
    for replicate, n in enumerate(batch.n_rows.tolist()):
        blocks = []
        for place, (name, column) in zip(places, columns.items(), strict=True):
            if name in is_whole:
                values = column[replicate : replicate + 1, :n].astype(
                    np.int64 if is_whole[name][replicate] else float
                )
            else:
                values = _labels(column[replicate, :n], levels.get(name))
            blocks.append((values, place.copy()))
        # pandas' own constructor would take several times as long as a fit.
        yield create_dataframe_from_blocks(blocks, indexes[n].view(), names.view())


def frame_of(batch: Batch, replicate: int, levels: Levels) -> Any:
    frame = next(frames_of(batch.select(slice(replicate, replicate + 1)), levels))
    return frame.set_axis(frame.columns.astype("str"), axis=1)


def _labels(values: Any, levels: Sequence[Any] | None) -> Any:
    # A fit to the frame must take the same reference level as the study does.
    order = list(levels or sorted(label for label in set(values) if isinstance(label, str)))
    if values.dtype == object and order == in_alphabetical_order(order):
        return pd.array(values, dtype="str")
    return pd.Categorical(values, order)


class Replicates(Mapping[str, Any]):
    """Replicates of one size: for each variable an array of replicates by rows, copied when first read."""

    def __init__(self, batch: Batch, source: Any = None) -> None:
        self.shape = len(batch.n_rows), int(batch.n_rows[0])
        self._columns = {name: each for name, each in batch.columns.items() if not is_hidden(name)}
        self._copies: dict[str, Any] = {}
        self._batch, self._source = batch, source

    def source_of(self, names: Iterable[str]) -> Any:
        """Give the study's own data, with the work done on them, if these columns are still the same."""
        for name in names:
            original = self._batch.columns.get(name)
            if original is None or not np.array_equiv(self._copies.get(name, original), original):
                return None
        return self._source

    def __getitem__(self, name: str) -> Any:
        if name not in self._copies:
            self._copies[name] = np.broadcast_to(self._columns[name][:, : self.shape[1]], self.shape).copy()
        return self._copies[name]

    def __setitem__(self, name: str, values: Any) -> None:
        self._columns[name] = self._copies[name] = values

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)
