"""Read YAML as people type it, with the line of each key.

PyYAML only finds the structure. Its own reading of values is not used, since that makes 1e-3 text,
010 eight, 1:4 sixty-four and `no` false, and lets the last of two equal keys win.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from simkit.errors import SimkitError
from simkit.language.parsing import LABEL, NUMBER, TYPOGRAPHY
from simkit.study.source import KeyPath

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000  # with aliases written out

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = frozendict(
    {"": None, "~": None, "null": None, "true": True, "false": False, ".inf": "inf", "-.inf": "-inf"}
)
_COMMA = (
    "Write numbers with a decimal point and no thousands separator, and a space after each comma of a list."
)


def read_yaml(content: bytes, name: str) -> tuple[Any, dict[KeyPath, int]]:
    """Give a file's plain values, and the line of each."""
    content = content.replace("\u00a0".encode(), b" ")  # text copied from a web page has no-break spaces
    try:
        _check_depth(content, name)
        root = yaml.compose(content, Loader=_LOADER)
    except yaml.MarkedYAMLError as error:
        raise SimkitError(_explain(error, content, name)) from None
    except (yaml.YAMLError, UnicodeError) as error:
        cause = getattr(error, "reason", error)
        raise SimkitError(
            f"{name} cannot be read as text ({cause}). Save it as plain text, in UTF-8."
        ) from None
    if root is None:
        raise SimkitError(f"{name} is empty.")
    reader = _Reader(name)
    return reader.value(root, ()), reader.lines


def _check_depth(content: bytes, name: str) -> None:
    # libyaml composes by recursion, and would crash the process on thousands of brackets.
    depth = 0
    for count, event in enumerate(yaml.parse(content, Loader=_LOADER)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise SimkitError(
                f"{name}, line {getattr(event.start_mark, 'line', 0) + 1}: nested more than {MAX_DEPTH} deep."
            )
        if count > 3 * MAX_VALUES:
            raise SimkitError(f"{name} holds more than {MAX_VALUES:,} values, which is the limit.")


def _explain(error: yaml.MarkedYAMLError, content: bytes, name: str) -> str:
    line = error.problem_mark.line if error.problem_mark else 0
    lines = content.decode(errors="replace").splitlines()
    text = "".join(lines[line : line + 1])[:300]
    if "nesting" in str(error.problem):
        return f"{name}, line {line + 1}: nested more than {MAX_DEPTH} deep."
    if re.match(r" *\t", text):
        hint = "It is indented with a tab; YAML needs spaces."
    elif text.startswith("```"):
        hint = "Delete the Markdown fences around the study."
    elif re.search(r"[{\[].*\w\(|\[T\.", text):
        hint = "Inside { } or [ ], put an expression or term that holds brackets in straight quotes."
    elif text.count(": ") > 1 and "{" not in text:
        hint = "Put text that holds a colon in straight quotes."
    else:
        hint = "Check the indentation, brackets and quotes there and on the line before."
    return f"{name}, line {line + 1}: this is not valid YAML ({error.problem}). {hint}"


@dataclass
class _Reader:
    name: str
    lines: dict[KeyPath, int] = field(default_factory=dict)
    count: int = 0

    def refuse(self, node: yaml.Node, message: str) -> SimkitError:
        return SimkitError(f"{self.name}, line {node.start_mark.line + 1}: {message}")

    def value(self, node: yaml.Node, path: KeyPath, depth: int = 0) -> Any:
        self.count += 1
        if self.count > MAX_VALUES:
            raise self.refuse(
                node, f"with its aliases, the study holds over {MAX_VALUES:,} values, the limit."
            )
        if depth > MAX_DEPTH:
            raise self.refuse(node, f"nested more than {MAX_DEPTH} deep. Does an alias hold itself?")
        self.lines.setdefault(path, node.start_mark.line + 1)
        if not re.fullmatch(r"tag:yaml.org,2002:(str|seq|map|int|float)", node.tag):
            raise self.refuse(
                node, f"a study takes no YAML tags, such as {node.tag}. For negation, write `not`."
            )
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, path, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            items = _rejoined(node.value) if node.flow_style else node.value
            self.check_commas(items)
            return [self.value(item, (*path, str(place)), depth + 1) for place, item in enumerate(items)]
        return self.scalar(node, path)

    def mapping(self, node: yaml.Node, path: KeyPath, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in self.entries(node):
            if not isinstance(key, yaml.ScalarNode):
                raise self.refuse(key, "a key must be a word.")
            name = _plain_signs(_unquoted(key.value.strip(" \ufeff")))
            if name == "<<":
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(other, yaml.MappingNode):
                        raise self.refuse(key, "<< merges a mapping, as in `<<: *defaults`.")
                    merged = self.value(other, path, depth) | merged
                continue
            if name in own:
                raise self.refuse(
                    key, f"the key {name!r} appears twice; first on line {self.lines[*path, name]}."
                )
            self.lines[*path, name] = key.start_mark.line + 1
            own[name] = self.value(value, (*path, name), depth)
        return merged | own

    def entries(self, node: Any) -> list[tuple[Any, Any]]:
        """Mend `{draw: normal(0, 1)}`, which YAML splits at the comma, and refuse `{x: 0,5}`."""
        entries: list[tuple[Any, Any]] = []
        for key, value in node.value:
            if node.flow_style and entries and _is_plain(key) and _is_plain(value) and not value.value:
                earlier, last = entries[-1]
                if _is_open(last):
                    entries[-1] = earlier, _joined(last, key)
                    continue
                if key.value[:1].isdigit() and _is_plain(last):
                    raise self.refuse(key, f"'{last.value},{key.value}' is split at its comma. {_COMMA}")
            entries.append((key, value))
        return entries

    def check_commas(self, items: list[Any]) -> None:
        """Refuse `[0,1, 0,2]` and `[1,000]`. A list like `[10,20,30]` means what it says."""
        pairs = list(zip(items, items[1:], strict=False))
        tight = [
            (left, right)
            for left, right in pairs
            if left.end_mark.index + 1 == right.start_mark.index
            and _is_plain(left)
            and _is_plain(right)
            and re.search(r"^[-−]?\d+,\d", f"{left.value},{right.value}")
            and "." not in right.value
        ]
        for left, right in tight:
            if len(tight) < len(pairs) or re.match(r"0\d|.*;", right.value):
                raise self.refuse(left, f"'{left.value},{right.value}' could be one number or two. {_COMMA}")

    def scalar(self, node: Any, path: KeyPath) -> Any:
        text = node.value
        if node.style or path in (("name",), ("aim",)):
            return text
        plain = text.translate(TYPOGRAPHY).strip()
        if plain.lower() in _WORDS and not (
            plain.lower() == "null" and path[:1] in (("factors",), ("scenarios",))
        ):
            return _WORDS[plain.lower()]
        if re.fullmatch(rf"[-+]?{NUMBER}", plain) and len(plain) < 100:
            digits = plain.replace("_", "")
            return int(digits) if digits.lstrip("+-").isdigit() else float(digits)
        if re.fullmatch(r"[-\d.]+:[\d.]+", plain):
            raise self.refuse(
                node,
                f"{plain} could be a sequence or a ratio. Write seq(1, 4, 1) or 1/4, or quote it as a label.",
            )
        return _unquoted(text.strip())


def _unquoted(text: str) -> str:
    """Treat typographic quotes around a whole value as YAML treats straight ones."""
    quoted = re.fullmatch(r'[“„]([^“”„]*)[”“]|‘([^‘’]*)’|"([^"]*)"', text)
    return next(inner for inner in quoted.groups() if inner is not None) if quoted else text


def _plain_signs(key: str) -> str:
    """Undo typography in a key, but not within the labels and names that a term quotes."""
    pieces = re.split(rf"({LABEL}|`[^`]*`|\[T\.[^\]]*\])", key)
    return "".join(piece if place % 2 else piece.translate(TYPOGRAPHY) for place, piece in enumerate(pieces))


def _is_plain(node: Any) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style


def _is_open(node: Any) -> bool:
    return _is_plain(node) and node.value.count("(") > node.value.count(")")


def _joined(left: Any, right: Any) -> yaml.ScalarNode:
    return yaml.ScalarNode(left.tag, f"{left.value}, {right.value}", left.start_mark, right.end_mark)


def _rejoined(items: list[Any]) -> list[Any]:
    """Mend `[seq(1, 4), 10]`, which YAML splits at every comma."""
    whole: list[Any] = []
    for item in items:
        if whole and _is_open(whole[-1]) and _is_plain(item) and len(whole[-1].value) < 1000:
            whole[-1] = _joined(whole[-1], item)
        else:
            whole.append(item)
    return whole
