"""Replace a folder's tables by new ones, which are first made whole beside them."""

import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from simkit.store.drawn import drawn_files
from simkit.store.fits import FitStore, gaps
from simkit.store.folder import (
    COMPARISON,
    CURRENT,
    FORMAT,
    FORMAT_VERSION,
    KEYS,
    MANIFEST,
    ORIGIN,
    REPLICATES,
    REPORT,
    SUMMARY,
    brought_beside,
    checksum,
    entries,
    gate,
    read_manifest,
    seal,
    write_whole,
)
from simkit.store.keys import Keys, current_keys
from simkit.store.parquet_files import describe
from simkit.store.superseded import Replaced, compare_with_current, supersede

PART_NAME = f"{REPLICATES}/part-{{:06}}.parquet"
_PART = re.compile(r"part-\d{6}\.parquet")


class Draft:
    """The next tables of a folder. Until `publish`, readers see the earlier ones."""

    def __init__(self, folder: Path, scratch: Path, keys: Keys) -> None:
        self.folder, self.keys = folder, keys
        # A name of its own, since the workers of a killed run may outlive it by a moment.
        self.path = Path(tempfile.mkdtemp(dir=scratch))
        self.files: dict[str, dict[str, Any]] = {}
        for name in (REPLICATES, CURRENT):
            (self.path / name).mkdir(parents=True)
        self._add(KEYS, json.dumps(keys).encode())

    def add_study_files(self, files: Mapping[str, bytes]) -> dict[str, str]:
        """Keep copies of the study's tables and Python files, and say where each lies."""
        places = {}
        for number, name in enumerate(sorted(files), 1):
            places[name] = f"{CURRENT}/{number}-{PurePath(name).name}"
            self._add(places[name], files[name])
        return places

    def publish(self, description: Mapping[str, Any], origin: str | None) -> Replaced | None:
        """Put the tables of the study file at `origin` in place, and say which results they replace."""
        manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, **description}
        manifest["files"] = dict(sorted(self.files.items()))
        manifest = json.loads(json.dumps(manifest))
        manifest["checksum"] = seal(manifest)
        (self.path / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="ascii")
        (self.path / ORIGIN).write_text(json.dumps(origin), encoding="ascii")
        # The manifest goes first and comes last, so a folder killed in between shows as unfinished.
        names = [MANIFEST, SUMMARY, REPLICATES, CURRENT, ORIGIN]
        ready = {name: brought_beside(self.path / name, self.folder / name) for name in names}
        home = None
        with gate(self.folder):
            if read_manifest(self.folder) != manifest:
                kept = [MANIFEST, SUMMARY, COMPARISON, CURRENT, ORIGIN]
                home = supersede(self.folder, kept if self._fits_are_stored() else [*kept, REPLICATES])
            for name in names:
                if (self.folder / name).exists():
                    (self.folder / name).move(self.path / f"old-{PurePath(name).name}")
            for name in reversed(names):
                ready[name].rename(self.folder / name)
        return compare_with_current(home, self.keys, origin) if home else None

    def _add(self, name: str, content: bytes) -> None:
        (self.path / name).write_bytes(content)
        self.files[name] = describe(content)

    def _fits_are_stored(self) -> bool:
        """Tell whether the earlier `replicates/` is a mere copy of fits that are kept anyway."""
        if not (self.folder / REPLICATES).exists():
            return True
        if (keys := current_keys(self.folder)) is None:
            return False
        store = FitStore(self.folder, keys["fits"])
        return not any(gaps(store.spans[key], 0, count) for key, count in keys["fits"].items())


def publish_comparison(folder: Path, scratch: Path, content: bytes) -> None:
    """Put a comparison in place, and retire the report and figures if they show another."""
    path = folder / COMPARISON
    if not path.is_file() or path.read_bytes() != content:
        with gate(folder):
            supersede(folder, [COMPARISON])
            write_whole(path, content, scratch)


def has_whole_report(folder: Path) -> bool:
    """Tell whether there is a report. It is retired with the tables that it shows, so it is never stale."""
    return REPORT in drawn_files(folder)


def damaged_tables(folder: Path) -> list[Path]:
    """List the files of a folder's last finished run that are no longer as it wrote them."""
    manifest = read_manifest(folder)
    if manifest is None or manifest.get("checksum") != seal(manifest):
        return [folder / MANIFEST] if (folder / MANIFEST).exists() else []
    return [
        folder / name
        for name, facts in manifest["files"].items()
        if not (folder / name).is_file() or checksum((folder / name).read_bytes()) != facts["crc32"]
    ]


def strays(folder: Path) -> list[Path]:
    """List what simkit did not put in the folders that it replaces whole."""
    listed = (read_manifest(folder) or {}).get("files")
    if not listed:
        return [path for path in entries(folder / REPLICATES) if not _PART.fullmatch(path.name)]
    places = [(name, path) for name in (REPLICATES, CURRENT) for path in entries(folder / name)]
    return [path for name, path in places if f"{name}/{path.name}" not in listed]
