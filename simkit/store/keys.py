"""The records of which fits and truths a run needs."""

import json
from pathlib import Path
from typing import TypedDict

from simkit.store.folder import KEYS, UNFINISHED, checksum, entries, read_manifest, write_whole


class Keys(TypedDict):
    """What a study needs of the store."""

    fits: dict[str, int]  # how many replicates of each
    truths: list[str]


def is_within(some: Keys, others: Keys) -> bool:
    """Tell whether every fit of one run is also a fit of another."""
    return all(count <= others["fits"].get(key, 0) for key, count in some["fits"].items())


def current_keys(folder: Path) -> Keys | None:
    """Give what the folder's tables were made from; None if that record is missing or damaged."""
    try:
        content = (folder / KEYS).read_bytes()
        sound = checksum(content) == (read_manifest(folder) or {})["files"][KEYS]["crc32"]
    except OSError, KeyError:
        return None
    return json.loads(content) if sound else None


def unfinished_runs(folder: Path) -> dict[Path, Keys | None]:
    """Give the record of each run that has not written its tables; None for one that is damaged."""
    contents = {path: path.read_bytes() for path in entries(folder / UNFINISHED) if path.suffix == ".json"}
    return {
        path: json.loads(each) if checksum(each) == path.stem else None for path, each in contents.items()
    }


def record_unfinished(folder: Path, scratch: Path, keys: Keys) -> None:
    """Tell `simkit clean` that these fits are not superseded, though no table shows them yet."""
    content = json.dumps(keys).encode()
    write_whole(folder / UNFINISHED / f"{checksum(content)}.json", content, scratch)


def forget_finished(folder: Path, finished: Keys) -> None:
    """Drop the records that the tables now cover. Any other run may yet be taken up again."""
    for path, keys in unfinished_runs(folder).items():
        if path.stem == checksum(json.dumps(finished).encode()) or (keys and is_within(keys, finished)):
            path.unlink()
