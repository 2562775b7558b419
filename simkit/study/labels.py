"""Keep labels apart from numbers, and refuse a comparison that cannot be true."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from simkit.errors import SimkitError, unknown
from simkit.language.expressions import parse
from simkit.language.formulas import parse_formula
from simkit.language.parsing import SPECIAL, TYPOGRAPHY
from simkit.language.tree import Call, Name, Node, walk
from simkit.study.process import Column, Drawn, Variable
from simkit.study.source import KeyPath, Source

_DIGITS = r"\d+(?:\.\d+)?"
_BAND = re.compile(rf"{_DIGITS}(?:[-–—+]{_DIGITS})+")
_DATE = re.compile(r"\d{4}/\d+|\d+/\d+/\d+")


def is_band(text: Any) -> bool:
    """Tell a label such as the age band 18-39 or the Gleason score 3+4, which would pass for arithmetic."""
    return isinstance(text, str) and bool(_BAND.fullmatch(text))


def refuse_if_dated(text: Any) -> None:
    if isinstance(text, str) and _DATE.fullmatch(text):
        raise SimkitError(
            f"{text} could be a label, such as a season or a date, or a division. For the label write "
            f"{text.replace('/', '-')}, and for the number {text.replace('/', ' / ')}."
        )


def check_compared(name: str, compared: Collection[str], present: Iterable[str], are_all: bool) -> None:
    """Refuse a label that is spelt otherwise in `present`, or that is absent if those `are_all` there are."""
    present = list(present)
    wanted = {_loosely(label): label for label in compared}
    for label in present:
        if label not in compared and (asked := wanted.get(_loosely(label))):
            remedy = "Spell it as it is there."
            if asked in present:
                remedy = (
                    f"Spell them alike, or name both: `{name} in [{asked!r}, {label!r}]` for one level, or "
                    f"`{name} == {asked!r} and {name} != {label!r}` for two."
                )
            raise SimkitError(f"{name} is compared with {asked!r}, but has the label {label!r}. {remedy}")
    if are_all and (absent := sorted(set(compared) - set(present))):
        raise SimkitError(
            f"a comparison with {name} can never be true: {unknown('label', absent[0], present)}"
        )


@lru_cache(maxsize=4096)
def possible_labels(variable: Variable) -> frozenset[str]:
    """Give the labels that a variable's own definition can give it."""
    if isinstance(variable, Column):
        return frozenset(variable.values if variable.values.dtype == object else ())
    return _results(variable.expression.root) if isinstance(variable, Drawn) else frozenset()


def _results(node: Node) -> frozenset[str]:
    if isinstance(node, Call) and node.function == "where":
        return _results(node.arguments[1]) | _results(node.arguments[2])
    return frozenset([node] if isinstance(node, str) else [])


def check_factor_comparisons(source: Source, rows: Sequence[Mapping[str, Any]]) -> None:
    """Refuse a comparison of a factor with a value of the other kind, or with a label in another case."""
    for path, text in _texts(source.document, ()):
        if path[0] in ("name", "aim") or not re.search(r"[=≠]|\bin\b", text):
            continue
        compared: dict[str, set[float | str]] = {}
        for name, value in _comparisons(text):
            # Levels that were set for one run may be a few of those that the study was written for.
            if name in rows[0] and source.lines.get(("factors", name)) != 0:
                compared.setdefault(name, set()).add(value)
        for name, values in compared.items():
            with source.at(*path):
                _check_factor(name, values, {row[name] for row in rows})


def _check_factor(name: str, values: set[float | str], levels: set[float | str]) -> None:
    labels = sorted(level for level in levels if isinstance(level, str))
    for value in sorted(values, key=str):
        if isinstance(value, str) and not labels:
            raise SimkitError(
                f"the factor {name} holds only numbers, so it never equals the label {value!r}."
            )
        if isinstance(value, float) and len(labels) == len(levels):
            raise SimkitError(
                f"the factor {name} holds only labels, such as {labels[0]!r}, so it never equals the number "
                f"{value:g}. Put a label in quotes."
            )
    compared = {value for value in values if isinstance(value, str) and value not in labels}
    check_compared(name, compared, labels, are_all=False)


def _comparisons(text: str) -> Iterator[tuple[str, float | str]]:
    """Give each name that a text compares with a constant. What cannot be read is refused elsewhere."""
    roots: list[Node] = []
    with suppress(SimkitError):
        roots = [parse(text, frozenset(SPECIAL)).bind({}).root]
    with suppress(SimkitError):
        roots += [part.root for part in parse_formula(text).right_side]
    for node in walk(tuple(roots)):
        match node:
            case Call("==" | "!=" | "in", (Name(name), other)) | Call("==" | "!=", (other, Name(name))):
                for value in other if isinstance(other, tuple) else (other,):
                    if isinstance(value, float | str):
                        yield name, value


def _texts(part: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(part, dict):
        for key, value in part.items():
            yield (*path, key), key  # a generating term, such as I(g == level)
            yield from _texts(value, (*path, key))
    elif isinstance(part, list):
        for place, item in enumerate(part):
            yield from _texts(item, (*path, str(place)))
    elif isinstance(part, str):
        yield path, part


def _loosely(label: str) -> str:
    return "".join(label.translate(TYPOGRAPHY).casefold().split())
