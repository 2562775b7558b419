"""The report and its figures in a results folder, where users keep files of their own too."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path

from simkit.errors import RunFailed
from simkit.store.folder import (
    DRAWN,
    FIGURES,
    REPORT,
    checksum,
    gate,
    set_aside,
    write_whole,
    writing_to,
)
from simkit.store.stored import Stored


def publish_report(stored: Stored, target: Path, page: bytes, figures: Mapping[str, bytes]) -> None:
    """Write a report and its figures. In the results folder, they must show the tables that are there."""
    folder = target.parent
    files = {f"{FIGURES}/{name}": content for name, content in figures.items()} | {target.name: page}
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        is_at_home = stored.folder is not None and folder.resolve() == stored.folder.resolve()
        if not is_at_home or (target.name != REPORT and not figures):
            for name, content in files.items():
                write_whole(folder / name, content, folder)
            return
        with gate(folder):
            if not stored.is_current():
                raise RunFailed(
                    f"another run has changed {folder} since it was opened, so this report would be out of "
                    "date, and was not written. Ask for the report again; in Python, load the folder first."
                )
            if target.name != REPORT:  # a copy under the user's name, which is theirs to keep
                write_whole(target, files.pop(target.name), folder)
            ours = drawn_files(folder)
            in_the_way = [folder / name for name in files if name not in ours and (folder / name).exists()]
            set_aside(folder, in_the_way, "is not as simkit wrote it")
            for name, content in files.items():
                write_whole(folder / name, content, folder)
                ours[name] = checksum(content)
            write_whole(folder / DRAWN, json.dumps(ours).encode(), folder)


def drawn_files(folder: Path) -> dict[str, str]:
    """Give the names and checksums of the report and figures that are still as simkit wrote them."""
    try:
        recorded = json.loads((folder / DRAWN).read_bytes())
    except FileNotFoundError, ValueError:
        return {name: checksum((folder / name).read_bytes()) for name in _unrecorded(folder)}
    return {
        name: crc
        for name, crc in recorded.items()
        if name == REPORT or Path(name).parent == Path(FIGURES)
        if (folder / name).is_file() and checksum((folder / name).read_bytes()) == crc
    }


def _unrecorded(folder: Path) -> list[str]:
    """Without a record, as in a folder of 0.1.0, know the figures by the report that holds them."""
    page = (folder / REPORT).read_bytes() if (folder / REPORT).is_file() else b""
    if b"<footer>Made with simkit " not in page or not page.rstrip().endswith(b"</html>"):
        return []
    shown = [
        path
        for path in (folder / FIGURES).glob("*.svg")
        if b"base64," + base64.b64encode(path.read_bytes()) + b'"' in page
    ]
    # A user's copy of a figure would lack the other two formats.
    trios = [[f"{FIGURES}/{path.stem}.{kind}" for kind in ("svg", "pdf", "png")] for path in shown]
    whole = [trio for trio in trios if all((folder / name).is_file() for name in trio)]
    return [REPORT, *(name for trio in whole for name in trio)]
