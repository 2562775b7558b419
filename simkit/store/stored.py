"""Read a results folder. Every file is checked against the manifest as it is read."""

import os
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
lazy import pandas as pd
lazy import pyarrow.compute as pc

from simkit.errors import SimkitError, unknown
from simkit.store.folder import (
    COMPARISON,
    MANIFEST,
    STORE,
    SUMMARY,
    UNFINISHED,
    checksum,
    read_manifest,
    seal,
)

_HELD_BYTES = 2**24  # files are read at once up to here, so small results outlive a later run's changes


class Stored:
    """The results of one finished run.

    With `detach`, everything is read into memory and `folder` is None.
    """

    def __init__(self, folder: str | PathLike[str], detach: bool = False) -> None:
        self._root = Path(folder).expanduser().absolute()
        self.folder: Path | None = None if detach else self._root
        self.manifest: dict[str, Any] = _sound_manifest(Path(folder).expanduser())
        written = (self._root / MANIFEST).stat().st_mtime_ns
        if any(path.stat().st_mtime_ns >= written for path in (self._root / UNFINISHED).glob("*.json")):
            print(
                f"A later run into {folder} is unfinished. These are the results before it.", file=sys.stderr
            )
        self._held: dict[str, bytes] = {}
        room = _HELD_BYTES
        for name, facts in self.manifest["files"].items():
            room -= facts["bytes"]
            if detach or room >= 0 or name == SUMMARY:
                with suppress(OSError):
                    self._held[name] = (self._root / name).read_bytes()

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each scenario, method and estimand."""
        return self._table(SUMMARY).to_pandas()

    @cached_property
    def replicates(self) -> pd.DataFrame:
        """One row for each scenario, method, estimand and replicate."""
        return self.read_replicates()

    @cached_property
    def comparison(self) -> pd.DataFrame | None:
        """One row for each published cell, if `simkit reproduce` made these results."""
        return self._read_comparison()

    @property
    def truth_notes(self) -> list[str]:
        """Why some methods have no truth."""
        return self.manifest["truth_notes"]

    def read_replicates(
        self,
        scenarios: Collection[str] | None = None,
        methods: Collection[str] | None = None,
        estimands: Collection[str] | None = None,
        columns: Sequence[str] | None = None,
        replicates: Collection[int] | None = None,
    ) -> pd.DataFrame:
        """Read the rows with these labels and replicate numbers, opening only the files that hold them."""
        given = {"scenario": scenarios, "method": methods, "estimand": estimands, "replicate": replicates}
        wanted = {name: _listed(values) for name, values in given.items() if values is not None}
        shown = self.manifest["replicate_columns"] if columns is None else _listed(columns)
        if extra := set(shown) - set(self.manifest["replicate_columns"]):
            raise SimkitError(unknown("column", min(extra, key=str), self.manifest["replicate_columns"]))
        tables = []
        for name in self._parts_with(wanted):
            table = self._table(name, list(dict.fromkeys([*shown, *wanted])))
            for column, values in wanted.items():
                table = table.filter(pc.is_in(table[column], pa.array(values, table[column].type)))
            tables.append(table.select(shown))
        return pa.concat_tables(tables).to_pandas()

    def read_file(self, name: str) -> bytes:
        """Give the contents of one of the manifest's `files`."""
        path = self._root / name
        with suppress(OSError):
            content = self._held[name] if name in self._held else path.read_bytes()
            if checksum(content) == self.manifest["files"][name]["crc32"]:
                return content
        if read_manifest(self._root) != self.manifest:
            raise SimkitError(f"another run has changed {self._root} since it was opened. Load it again.")
        state = "damaged" if path.exists() else "missing"
        raise SimkitError(f"{path} is {state}. Run the study into this folder again to restore it.")

    def is_current(self) -> bool:
        """Tell whether the folder still holds these tables and this comparison."""
        if read_manifest(self._root) != self.manifest:
            return False
        ours, now = self.comparison, self._read_comparison()
        if ours is None or now is None:
            return ours is now
        return ours["z"].equals(now["z"]) and ours["known"].tolist() == now["known"].tolist()

    def _read_comparison(self) -> pd.DataFrame | None:
        if self.folder is None or not (path := self.folder / COMPARISON).exists():
            return None
        try:
            return pq.ParquetFile(path, page_checksum_verification=True).read().to_pandas()
        except OSError, pa.ArrowException:
            raise SimkitError(f"{path} is damaged. Run `simkit reproduce` again to restore it.") from None

    def _table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self.read_file(name))).read(columns)

    def _parts_with(self, wanted: dict[str, list[Any]]) -> list[str]:
        parts = {name: facts for name, facts in self.manifest["files"].items() if "scenario" in facts}
        for column in ("scenario", "method", "estimand"):
            labels = dict.fromkeys(label for facts in parts.values() for label in facts[column])
            for label in wanted.get(column, ()):
                if label not in labels:
                    raise SimkitError(unknown(column, label, labels))
        labelled = {column: set(values) for column, values in wanted.items() if column != "replicate"}
        chosen = [
            name
            for name, facts in parts.items()
            if not any(values.isdisjoint(facts[column]) for column, values in labelled.items())
        ]
        return chosen or list(parts)[:1]  # an empty answer still has its columns


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | int) else list(values)


def _sound_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_manifest(folder)
    if manifest is not None and manifest.get("checksum") == seal(manifest):
        return manifest
    if not os.path.exists(folder):  # also where it may not be looked at
        raise SimkitError(f"there is no folder {folder}. Give the folder that a run wrote its results to.")
    if manifest is None and not (folder / STORE).is_dir():
        raise SimkitError(
            f"{folder} is not a simkit results folder. Give one that a run wrote, such as results/NAME."
        )
    if (folder / MANIFEST).exists():
        raise SimkitError(
            f"{folder / MANIFEST} is damaged. Run the study into this folder again to restore it."
        )
    raise SimkitError(
        f"{folder} holds an unfinished run. Run the study into it again, without --shard, to complete it."
    )
