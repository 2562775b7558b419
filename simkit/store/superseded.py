"""Results that a later run replaced. They wait in numbered folders until `simkit clean`."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from simkit.errors import counted
from simkit.store.drawn import drawn_files
from simkit.store.folder import (
    DRAWN,
    FIGURES,
    ORIGIN,
    REPORT,
    SUPERSEDED,
    next_numbered,
    read_manifest,
    set_aside,
)
from simkit.store.keys import Keys, current_keys, is_within


class Replaced(NamedTuple):
    """Earlier results, as they stand to the current ones."""

    folder: Path
    description: str
    has_own_fits: bool  # which the current study does not use
    is_precious: bool  # they are another study's or a longer run's, and not just an earlier draft's


def supersede(folder: Path, names: Iterable[str]) -> Path | None:
    """Move these files away, with the report and figures that show them, and say where to."""
    drawn = list(drawn_files(folder))
    if REPORT not in drawn and (folder / REPORT).is_file():
        set_aside(folder, [folder / REPORT], "is not as simkit wrote it, and would pass for the new report")
    present = [name for name in [*names, *drawn, DRAWN] if (folder / name).exists()]
    if not present:
        return None
    home = next_numbered(folder / SUPERSEDED)
    for name in present:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).move(home / name)
    with suppress(OSError):  # it stays if it holds the user's own files
        (folder / FIGURES).rmdir()
    return home


def compare_with_current(earlier: Path, keys: Keys, origin: str | None) -> Replaced | None:
    """Describe the results in a numbered folder, beside those with these keys and this study file."""
    manifest, theirs = read_manifest(earlier), current_keys(earlier)
    if manifest is None or theirs is None:
        return None
    count, replicates = len(manifest["scenarios"]), manifest["replicates"]
    size = "every outcome" if replicates == "exact" else f"{replicates:,} replicates"
    their_origin = origin_of(earlier)
    description = f"{their_origin or manifest['name']}, {counted(count, 'scenario')} of {size}"
    has_own_fits = not is_within(theirs, keys)
    shared = theirs["fits"].keys() & keys["fits"].keys()
    is_other_study = their_origin != origin if their_origin and origin else not shared
    is_longer = max(theirs["fits"].values()) > max(keys["fits"].values())
    is_longer &= replicates != "exact" or not shared
    return Replaced(earlier, description, has_own_fits, has_own_fits and (is_other_study or is_longer))


def origin_of(folder: Path) -> str | None:
    """Give the path of the study file behind a folder's tables, if there was one."""
    try:
        return json.loads((folder / ORIGIN).read_bytes())
    except FileNotFoundError, ValueError:
        return None
