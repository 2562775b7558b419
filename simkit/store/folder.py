"""What lies where in a results folder, who may write to it, and how a file gets there whole."""

import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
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
SUPERSEDED = f"{STORE}/superseded"
SET_ASIDE = f"{STORE}/set_aside"
SCRATCH = f"{STORE}/scratch"
LOCKS = f"{STORE}/locks"

_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", ".gitignore"}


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
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
def claim(folder: Path, role: str, alone: bool = False) -> Iterator[Path]:
    """Hold a folder for one role, or with `alone` against all, and give a scratch folder inside it.

    Shards only add files, each under a name of its own, so they have a role each and run side by side.
    The operating system frees a lock when its process dies.
    """
    locks, scratch = folder / LOCKS, folder / SCRATCH / role
    with ExitStack() as held:
        with writing_to(folder), ExitStack() as entering:
            locks.mkdir(parents=True, exist_ok=True)
            (held if alone else entering).enter_context(FileLock(locks / "gate"))
            others = {path.stem for path in locks.glob("*.lock")} if alone else set()
            for name in sorted({role} | others):
                try:
                    held.enter_context(FileLock(locks / f"{name}.lock", timeout=0))
                except Timeout:
                    raise RunFailed(
                        f"another simkit run is using {folder}. Wait for it to end, or use another folder."
                    ) from None
            shutil.rmtree(scratch.parent if alone else scratch, ignore_errors=True)
            scratch.mkdir(parents=True, exist_ok=True)
        held.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch
