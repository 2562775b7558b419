"""Go through a cell's replicates a part at a time, so that memory does not grow with their number.

A column of `Rows` need not be an array here: anything will do that has a length and gives an array when
sliced, such as a column that is still on disk.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from simkit.estimands.rows import Rows
from simkit.numerics.arrays import Flags

# The last bits of a long cell's sums depend on this, and on nothing about how its fits were stored.
PART_ROWS = 2**17


class Part:
    """Consecutive replicates, or the `kept` ones of them. Each column of `Rows` is read when first used."""

    def __init__(self, rows: Rows, place: slice, kept: Flags | None = None) -> None:
        self.place, self._rows = place, rows
        self._kept = slice(None) if kept is None else kept[place]

    @property
    def replicate(self) -> Any:
        return np.arange(self.place.start + 1.0, self.place.stop + 1)[self._kept]

    def __getattr__(self, name: str) -> Any:
        column = getattr(self._rows, name)
        values = vars(self)[name] = None if column is None else column[self.place][self._kept]
        return values


def parts_of(rows: Rows, kept: Flags | None = None) -> Iterator[Part]:
    count = len(rows.status)
    for start in range(0, count, PART_ROWS):
        yield Part(rows, slice(start, min(start + PART_ROWS, count)), kept)


def flags_of(rows: Rows, condition: Callable[[Part], Any]) -> Flags:
    """Flag the replicates that meet a condition. At a byte each, flags can be held whole."""
    flags = np.empty(len(rows.status), bool)
    for part in parts_of(rows):
        flags[part.place] = condition(part)
    return flags


@dataclass
class Patched:
    """A column with another's values, or with NaN, in the flagged replicates."""

    column: Any
    flags: Flags
    other: Any = None

    def __len__(self) -> int:
        return len(self.flags)

    def __getitem__(self, place: slice) -> Any:
        patch = np.nan if self.other is None else self.other[place]
        return np.where(self.flags[place], patch, self.column[place])
