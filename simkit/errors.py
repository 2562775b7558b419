"""The errors that users see, and wording that messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class SimkitError(Exception):
    """Bad input. The message says where it is, what was given and what would work."""


class RunFailed(SimkitError):
    """The input was valid, but the run could not finish."""


class OptionError(SimkitError):
    """A bad value of one named option, so that a study can point at that option's line."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


def unknown(kind: str, name: object, valid: Iterable[object]) -> str:
    """Say that `name` is no known `kind`, with the nearest valid name or else the valid ones."""
    names = {str(option).lower(): str(option) for option in valid}
    message = f"unknown {kind} {str(name)!r}."
    if nearest := get_close_matches(str(name).lower(), names, n=1):
        return f"{message} Did you mean {names[nearest[0]]!r}?"
    if not names:
        return message
    shown = list(names.values())
    return f"{message} Choose from: {', '.join(shown[:25])}{', ...' if len(shown) > 25 else '.'}"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 scenario" or "1,200 scenarios"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
