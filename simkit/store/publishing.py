"""Replace a folder's tables by new ones, which are first made whole beside them."""

import itertools
import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any, TypedDict

from simkit.store.fits import FitStore, gaps
from simkit.store.folder import (
    COMPARISON,
    CURRENT,
    FIGURES,
    FORMAT,
    FORMAT_VERSION,
    KEYS,
    MANIFEST,
    REPLICATES,
    REPORT,
    SET_ASIDE,
    SUMMARY,
    SUPERSEDED,
    UNFINISHED,
    checksum,
    read_manifest,
    seal,
    write_whole,
)
from simkit.store.tables import describe

_PART = re.compile(r"part-\d{6}\.parquet")


class Keys(TypedDict):
    """What a study needs of the store."""

    fits: dict[str, int]  # how many replicates of each
    truths: list[str]


class Draft:
    """The next tables of a folder. Until `publish`, readers see the earlier ones."""

    def __init__(self, folder: Path, scratch: Path, keys: Keys) -> None:
        self.folder = folder
        # A name of its own, since the workers of a killed run may outlive it by a moment.
        self.path = Path(tempfile.mkdtemp(dir=scratch))
        self.files: dict[str, dict[str, Any]] = {}
        for name in (REPLICATES, CURRENT):
            (self.path / name).mkdir(parents=True)
        self._add(KEYS, json.dumps(keys).encode())

    @staticmethod
    def part_name(number: int) -> str:
        return f"{REPLICATES}/part-{number:06}.parquet"

    def add_study_files(self, files: Mapping[str, bytes]) -> dict[str, str]:
        """Keep copies of the study's tables and Python files, and say where each lies."""
        places = {}
        for number, name in enumerate(sorted(files), 1):
            places[name] = f"{CURRENT}/{number}-{PurePath(name).name}"
            self._add(places[name], files[name])
        return places

    def publish(self, description: Mapping[str, Any]) -> None:
        manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, **description}
        manifest["files"] = dict(sorted(self.files.items()))
        manifest = json.loads(json.dumps(manifest))
        manifest["checksum"] = seal(manifest)
        (self.path / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="ascii")
        # The manifest goes first and comes last, so a folder killed in between shows as unfinished.
        retired = [MANIFEST, SUMMARY, REPLICATES, CURRENT]
        if read_manifest(self.folder) != manifest:
            kept = [MANIFEST, SUMMARY, REPORT, FIGURES, COMPARISON, CURRENT]
            _supersede(self.folder, kept if self._fits_are_stored() else [*kept, REPLICATES])
        for name in retired:
            if (self.folder / name).exists():
                (self.folder / name).rename(self.path / f"old-{PurePath(name).name}")
        for name in reversed(retired):
            (self.path / name).rename(self.folder / name)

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
        _supersede(folder, [REPORT, FIGURES, COMPARISON])
        write_whole(path, content, scratch)


def has_whole_report(folder: Path) -> bool:
    """Tell whether there is a report. It is retired with the tables that it shows, so it is never stale."""
    return (folder / REPORT).is_file() and (folder / REPORT).read_bytes().rstrip().endswith(b"</html>")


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


def set_aside_strays(folder: Path) -> list[Path]:
    """Move out of `replicates/` what simkit did not put there, since readers would take it for more rows."""
    listed = (read_manifest(folder) or {}).get("files")

    def is_ours(name: str) -> bool:
        return f"{REPLICATES}/{name}" in listed if listed else bool(_PART.fullmatch(name))

    strays = [path for path in sorted((folder / REPLICATES).glob("*")) if not is_ours(path.name)]
    if not strays:
        return []
    home = _unused(folder / SET_ASIDE)
    home.mkdir(parents=True)
    return [path.rename(home / path.name) for path in strays]


def current_keys(folder: Path) -> Keys | None:
    """Give what the folder's tables were made from; None if that record is missing or damaged."""
    try:
        content = (folder / KEYS).read_bytes()
        sound = checksum(content) == (read_manifest(folder) or {})["files"][KEYS]["crc32"]
    except OSError, KeyError:
        return None
    return json.loads(content) if sound else None


def record_unfinished(folder: Path, scratch: Path, keys: Keys) -> None:
    """Tell `simkit clean` that these fits are not superseded, though no table shows them yet."""
    content = json.dumps(keys).encode()
    write_whole(folder / UNFINISHED / f"{checksum(content)}.json", content, scratch)


def forget_unfinished(folder: Path) -> None:
    for path in (folder / UNFINISHED).glob("*.json"):
        path.unlink()


def _supersede(folder: Path, names: list[str]) -> None:
    if present := [name for name in names if (folder / name).exists()]:
        home = _unused(folder / SUPERSEDED)
        for name in present:
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(home / name)


def _unused(parent: Path) -> Path:
    return next(path for number in itertools.count(1) if not (path := parent / str(number)).exists())
