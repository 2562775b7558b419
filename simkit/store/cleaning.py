"""Delete superseded results. Nothing else in simkit deletes any."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from simkit.errors import SimkitError
from simkit.store.drawn import drawn_files
from simkit.store.fits import FitReader, FitStore, Fitted, Span, encode, fit_files, read_index
from simkit.store.folder import (
    COMPARISON,
    DRAWN,
    MANIFEST,
    ORIGIN,
    SUPERSEDED,
    checksum,
    claim,
    is_results_folder,
    numbered,
    read_manifest,
    reading_from,
    writing_to,
)
from simkit.store.keys import Keys, current_keys, unfinished_runs
from simkit.store.publishing import damaged_tables
from simkit.store.superseded import Replaced, compare_with_current, origin_of


class _Rewrite(NamedTuple):
    """A fit file, with the part of it that stays."""

    path: Path
    spans: list[tuple[str, Span]]
    truths: list[str]


@dataclass
class Cleaning:
    """What is about to be deleted."""

    fits: int = 0
    replaced: list[Replaced] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # superseded tables, reports and damaged files
    rewrites: list[_Rewrite] = field(default_factory=list)
    unfinished: int = 0  # runs whose fits stay
    foreign: list[Path] = field(default_factory=list)  # not as simkit wrote them, so they stay


def clean(folder: Path, approve: Callable[[Cleaning], None], drop_unfinished: bool = False) -> int:
    """Keep what the tables and unfinished runs rest on, and give the bytes freed. `approve` may raise."""
    if not folder.exists() or not is_results_folder(folder):
        raise SimkitError(f"{folder} holds no simkit results.")
    with claim(folder, "run", alone=True) as scratch:
        with reading_from(folder):
            unfinished = unfinished_runs(folder)
            keys = _keys_in_use(folder, {} if drop_unfinished else unfinished)
            store = FitStore(folder, {*keys["fits"], *keys["truths"]})
            cleaning = Cleaning(unfinished=0 if drop_unfinished else len(unfinished))
            if drop_unfinished:
                cleaning.files += unfinished
            _find_superseded_fits(cleaning, store, keys)
            _find_superseded_tables(cleaning, folder, keys)
        approve(cleaning)
        with writing_to(folder):
            return _delete(cleaning, store, scratch)


def _keys_in_use(folder: Path, unfinished: dict[Path, Keys | None]) -> Keys:
    damaged = damaged_tables(folder) + [path for path, record in unfinished.items() if record is None]
    records = [*unfinished.values(), *([current_keys(folder)] if (folder / MANIFEST).exists() else [])]
    if damaged or not records or None in records:
        raise SimkitError(
            f"{damaged[0] if damaged else folder / MANIFEST} is damaged or missing, so nothing was deleted. "
            "Run the study into this folder again first."
        )
    keys = Keys(fits={}, truths=[])
    for record in filter(None, records):
        keys["truths"] += record["truths"]
        for key, count in record["fits"].items():
            keys["fits"][key] = max(count, keys["fits"].get(key, 0))
    return keys


def _find_superseded_fits(cleaning: Cleaning, store: FitStore, keys: Keys) -> None:
    used: dict[str, list[tuple[str, Span]]] = defaultdict(list)
    for key, count in keys["fits"].items():
        for span in store.locate(key, 0, count):
            used[span.file].append((key, span))
    truths_to_place = set(keys["truths"])
    for path in fit_files(store.folder):
        index = None if path in store.damaged else read_index(path)
        if index is None:
            cleaning.files.append(path)
            continue
        truths = [key for key in index["truths"] if key in truths_to_place]
        truths_to_place -= set(truths)
        stored = sum(stop - start for _, start, stop, _ in index["fits"])
        unused = stored - sum(span.stop - span.start for _, span in used[path.name])
        if unused or len(truths) < len(index["truths"]):
            cleaning.fits += unused
            cleaning.rewrites.append(_Rewrite(path, used[path.name], truths))


def _find_superseded_tables(cleaning: Cleaning, folder: Path, keys: Keys) -> None:
    ours = set((folder / SUPERSEDED).glob("*.arrow.damaged"))
    for earlier in numbered(folder / SUPERSEDED):
        if replaced := compare_with_current(earlier, keys, origin_of(folder)):
            cleaning.replaced.append(replaced)
        ours |= _as_simkit_wrote_them(earlier)
    for path in sorted((folder / SUPERSEDED).rglob("*")):
        if path.is_file():
            (cleaning.files if path in ours else cleaning.foreign).append(path)


def _as_simkit_wrote_them(earlier: Path) -> set[Path]:
    names, manifest = [*drawn_files(earlier), DRAWN, ORIGIN], read_manifest(earlier)
    if manifest is not None:
        names.append(MANIFEST)
        for name, facts in manifest["files"].items():
            if (earlier / name).is_file() and checksum((earlier / name).read_bytes()) == facts["crc32"]:
                names.append(name)
    with suppress(OSError, pa.ArrowException):
        if {"agrees", "ours", "known"} <= set(pq.read_schema(earlier / COMPARISON).names):
            names.append(COMPARISON)
    return {earlier / name for name in names}


def _delete(cleaning: Cleaning, store: FitStore, scratch: Path) -> int:
    folder, freed, written = store.folder, 0, set()
    for path in cleaning.files:
        freed += path.stat().st_size
        path.unlink()
    for path, spans, truths in cleaning.rewrites:
        freed += path.stat().st_size
        if spans or truths:
            reader = FitReader(folder)
            fits = [Fitted(key, span.start, [reader.read([span])]) for key, span in spans]
            file = encode(fits, {key: store.truths[key] for key in truths})
            store.add(file, scratch)
            written.add(file.name)
            freed -= path.with_name(file.name).stat().st_size
        if path.name not in written:
            path.unlink()
    for directory, _, _ in (folder / SUPERSEDED).walk(top_down=False):
        with suppress(OSError):  # it stays if it holds the user's own files
            directory.rmdir()
    return max(freed, 0)
