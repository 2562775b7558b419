"""What lies where in a results folder, who may write to it, and how a file gets there whole."""

import json
import os
import shutil
import sys
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

lazy from filelock import FileLock, Timeout

from simkit.errors import RunFailed, SimkitError

FORMAT = "simkit-results"
FORMAT_VERSION = 1

MANIFEST = "manifest.json"
SUMMARY = "summary.parquet"
REPLICATES = "replicates"
COMPARISON = "comparison.parquet"
REPORT = "report.html"
FIGURES = "figures"

STORE = "simkit_store"  # the first thing made, so it marks even an unfinished folder as simkit's
FITS = f"{STORE}/fits"
CURRENT = f"{STORE}/current"  # the study's own files, and KEYS
KEYS = f"{CURRENT}/keys.json"  # the fits and truths behind the tables
UNFINISHED = f"{STORE}/unfinished"  # the same, for runs that have not yet written their tables
DRAWN = f"{STORE}/drawn.json"  # the checksums of the report and figures that simkit wrote
ORIGIN = f"{STORE}/origin.json"  # the path of the study file behind the tables
SUPERSEDED = f"{STORE}/superseded"
SET_ASIDE = f"{STORE}/set_aside"
SCRATCH = f"{STORE}/scratch"
LOCKS = f"{STORE}/locks"

_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", ".gitignore"}
_GATE_SECONDS = 60


def is_results_folder(folder: Path) -> bool:
    """Tell simkit's folder (True) from a new or empty one (False), and refuse any other."""
    try:
        names = set(os.listdir(folder)) - _LITTER
    except FileNotFoundError:
        return False
    except OSError as error:
        raise SimkitError(f"{folder} cannot be a results folder: {error.strerror}.") from None
    if read_manifest(folder) is not None or STORE in names:
        return True
    if names:
        raise SimkitError(
            f"{folder} is not a simkit results folder, and holds other files, such as {min(names)!r}. "
            "simkit leaves it alone: choose a new or empty folder."
        )
    return False


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """Read a folder's manifest; None if it is missing, unreadable or another program's."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except OSError, ValueError:
        return None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        return None
    version = manifest.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise SimkitError(
            f"{folder} is in results format {version}, from a newer simkit; this one knows formats up to "
            f"{FORMAT_VERSION}. Upgrade simkit to use it."
        )
    return manifest


def seal(manifest: dict[str, Any]) -> str:
    """Give the checksum of all that a manifest says, however its file is laid out."""
    return checksum(json.dumps({**manifest, "checksum": None}).encode())


def checksum(content: Any) -> str:
    return f"{zlib.crc32(content):08x}"


def write_whole(path: Path, content: Any, scratch: Path) -> None:
    """Write a file under another name first, so that `path` is never seen half written.

    There is no fsync: a file that a power cut damages fails its checksum, and is made again.
    """
    partial = scratch / uuid.uuid4().hex
    try:
        partial.write_bytes(content)
        brought_beside(partial, path).replace(path)  # one step, even if `scratch` is on another disk
    finally:
        partial.unlink(missing_ok=True)


def brought_beside(written: Path, path: Path) -> Path:
    """Move a file or folder next to `path`, under a hidden name, from where renaming it is one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(f".simkit-{written.name}")
    shutil.rmtree(hidden, ignore_errors=True)  # a killed run may have left it
    return written.move(hidden)


def entries(folder: Path) -> list[Path]:
    """List a folder, which need not exist. `glob` would take one that cannot be read for an empty one."""
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []


def numbered(parent: Path) -> list[Path]:
    """List the numbered folders in `parent`, from the earliest."""
    found = [path for path in entries(parent) if path.name.isdecimal()]
    return sorted(found, key=lambda path: int(path.name))


def next_numbered(parent: Path) -> Path:
    return parent / str(max((int(path.name) for path in numbered(parent)), default=0) + 1)


def set_aside(folder: Path, paths: Sequence[Path], reason: str) -> None:
    """Move files that may hold a user's work to where nothing deletes them, and say so."""
    for path in paths:
        home = next_numbered(folder / SET_ASIDE)
        home.mkdir(parents=True)
        print(f"{path} {reason}. It has been moved to {path.move_into(home)}.", file=sys.stderr)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a full disk, or any other refusal to write, into a message."""
    try:
        yield
    except OSError as error:
        raise RunFailed(
            f"cannot write to {folder}: {error.strerror or error}. Nothing that was stored is lost: "
            "put that right and run again to go on."
        ) from None


@contextmanager
def reading_from(folder: Path) -> Iterator[None]:
    """Stop at a file that cannot be read. It may be sound, so it must not be treated as damaged."""
    try:
        yield
    except OSError as error:
        raise RunFailed(
            f"cannot read {error.filename or folder}: {error.strerror or error}. Nothing was deleted: "
            "put that right and try again."
        ) from None


@contextmanager
def gate(folder: Path) -> Iterator[None]:
    """Keep others waiting while roles are claimed, or the tables or the report are replaced."""
    if (folder / STORE).is_symlink() and not (folder / STORE).exists():
        raise RunFailed(
            f"{folder / STORE} is a link to {(folder / STORE).readlink()}, which is not there. "
            "Mount that disk, or remove the link to fit everything again."
        )
    with ExitStack() as held:
        with writing_to(folder):
            (folder / LOCKS).mkdir(parents=True, exist_ok=True)
            _lock(held, folder, "gate", _GATE_SECONDS)
        yield


@contextmanager
def claim(folder: Path, role: str, alone: bool = False) -> Iterator[Path]:
    """Hold a folder for one role, or with `alone` against all, and give a scratch folder inside it.

    Shards only add files, each under a name of its own, so they have a role each and run side by side.
    The operating system frees a lock when its process dies.
    """
    scratch = folder / SCRATCH / role
    with ExitStack() as held:
        with writing_to(folder), ExitStack() as entering:
            (held if alone else entering).enter_context(gate(folder))
            others = {path.stem for path in (folder / LOCKS).glob("*.lock")} if alone else set()
            for name in sorted({role} | others):
                _lock(held, folder, f"{name}.lock", 0)
                shutil.rmtree(folder / SCRATCH / name, ignore_errors=True)
            scratch.mkdir(parents=True, exist_ok=True)
        held.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch


def _lock(held: ExitStack, folder: Path, name: str, seconds: float) -> None:
    try:
        held.enter_context(FileLock(folder / LOCKS / name, timeout=seconds))
    except Timeout:
        raise RunFailed(
            f"another simkit run is using {folder}. Wait for it to end, or use another folder. "
            "On a disk without file locks, a run that was killed leaves its lock behind: "
            f"if none is running on any machine, delete {folder / LOCKS / name}."
        ) from None
