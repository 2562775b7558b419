"""A study as it was written, with the files that it names and the line of each key."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simkit.errors import SimkitError

KeyPath = tuple[str, ...]

MAX_FILE_BYTES = 200_000_000
ONLY_SCENARIO = "base"  # the label where nothing varies


class PlacedError(SimkitError):
    """An error that already says where in the study it is."""


@dataclass(eq=False)
class Source:
    """All that is needed to read the study again, on any machine."""

    document: dict[str, Any]
    path: Path | None = None
    lines: Mapping[KeyPath, int] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # by the name that the study gives them
    sealed: bool = False  # restored from a results folder, so `files` is all there is

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path()

    def where(self, *path: str) -> str:
        """Give the file, line and name of a key, to start a message with."""
        place = str(self.path or "the study")
        line = next(
            (self.lines[path[:end]] for end in range(len(path), 0, -1) if path[:end] in self.lines), None
        )
        if line is not None:
            place += f", line {line}" if line else ", as set for this run"
        return f"{place}, in {'.'.join(path)}" if path else place

    def has_file(self, name: str) -> bool:
        return name in self.files or (not self.sealed and (self.folder / name).is_file())

    def file(self, name: str) -> bytes:
        """Read a file that the study names, once, so that all scenarios see the same contents."""
        if name not in self.files:
            if self.sealed:
                raise SimkitError(f"the stored study lacks its file {name}.")
            self.files[name] = read_bytes(self.folder / name, MAX_FILE_BYTES)
        return self.files[name]

    @contextmanager
    def at(self, *path: str) -> Iterator[None]:
        """Point any error that does not yet have a place at this key."""
        try:
            yield
        except PlacedError:
            raise
        except SimkitError as error:
            if option := getattr(error, "option", ""):
                path = (*path, option)
            raise PlacedError(f"{self.where(*path)}: {error}") from None


@contextmanager
def placed(place: str) -> Iterator[None]:
    """Point any error that does not yet have a place at `place`."""
    try:
        yield
    except PlacedError:
        raise
    except SimkitError as error:
        raise PlacedError(f"{place}: {error}") from None


@contextmanager
def in_scenario(label: str) -> Iterator[None]:
    """Name the scenario in any error."""
    try:
        yield
    except SimkitError as error:
        if label != ONLY_SCENARIO and "\n  in scenario " not in str(error):
            error.args = (f"{error}\n  in scenario {label}",)
        raise


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a file of at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            content = b"" if path.stat().st_size > limit else file.read(limit + 1)
            if max(len(content), path.stat().st_size) > limit:
                raise SimkitError(f"{path} is larger than the limit of {limit:,} bytes.")
    except (OSError, ValueError) as error:
        raise SimkitError(f"cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    return content
