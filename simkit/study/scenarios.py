"""Cross a study's listed rows and factors into scenarios."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from simkit.errors import SimkitError
from simkit.language.expressions import parse
from simkit.language.parsing import CONSTANTS, KEYWORDS, WORD
from simkit.language.tree import Name, Node
from simkit.study.labels import check_factor_comparisons, is_band, refuse_if_dated
from simkit.study.resolved import FactorValue
from simkit.study.schema import StudyFile
from simkit.study.scope import MAX_SCENARIOS, Scope
from simkit.study.source import ONLY_SCENARIO, Source
lazy from simkit.files.data_files import parse_table

Row = dict[str, Any]

# Factors become columns beside these in the results.
RESERVED = {
    "scenario", "method", "estimand", "scale", "truth", "replicate", "replicates", "estimate", "se",
    "lower", "upper", "p_value", "status", "separation", "n_rows", "n_events", "weight",
}  # fmt: skip


@dataclass(frozen=True)
class Grid:
    """A study's scenarios, before the rest of the study is filled in."""

    rows: list[Row]  # numbers as floats, for expressions
    typed: list[dict[str, FactorValue]]  # each factor with one type, for the results
    labels: list[str]
    varying: tuple[str, ...]


def expand(study: StudyFile, source: Source) -> Grid:
    """List the scenarios: rows first, then each factor in turn, the last varying fastest."""
    with source.at("scenarios"):
        rows = _listed_rows(study.scenarios, source)
    varying = [name for name in rows[0] if len({row[name] for row in rows}) > 1]
    with source.at("factors"):
        _check_size(len(rows), *[len(given) for given in study.factors.values() if isinstance(given, list)])
    for name, given in study.factors.items():
        with source.at("factors", name):
            _check_name(name)
            if name in rows[0]:
                raise SimkitError(f"{name!r} is already a column of `scenarios`.")
            rows, crossed = _cross(rows, name, given, source)
            if crossed:
                varying.append(name)
    if not source.sealed:  # results that are stored must stay readable
        _check_letter_case(list(rows[0]), source)
        check_factor_comparisons(source, rows)
    if study.skip is not None:
        with source.at("skip"):
            rows = [row for row in rows if not Scope(source, row).holds(study.skip)]
            if not rows:
                raise SimkitError("it leaves out every scenario.")
    typed = _typed(rows)
    labels = [", ".join(f"{name}={_show(row[name], 6)}" for name in varying) or ONLY_SCENARIO for row in rows]
    if len(set(labels)) < len(labels):
        labels = [", ".join(f"{name}={_show(row[name], 17)}" for name in varying) for row in rows]
    return Grid(rows, typed, labels, tuple(varying))


def _cross(rows: list[Row], name: str, given: Any, source: Source) -> tuple[list[Row], bool]:
    """Add a factor to each row. Its levels are worked out once for each value of those that it reads."""
    reads = [word for word in set(re.findall(WORD, str(given))) if word in rows[0]]
    keys = [tuple([row[word] for word in reads]) for row in rows]
    levels: dict[tuple[Any, ...], tuple[Node, ...]] = {}
    crossed, total = isinstance(given, list), 0
    for key, row in zip(keys, rows, strict=True):
        if key not in levels:
            value = _value(given, Scope(source, row))
            crossed |= isinstance(value, tuple)
            levels[key] = _checked(value if isinstance(value, tuple) else (value,))
        total += len(levels[key])
        _check_size(total)
    return [
        row | {name: level} for key, row in zip(keys, rows, strict=True) for level in levels[key]
    ], crossed


def _value(given: Any, scope: Scope) -> Node:
    if isinstance(given, list):
        return tuple(level for item in given for level in _spread(_item(item, scope)))
    if isinstance(given, str) and _is_formula(given):
        return given
    refuse_if_dated(given)
    if is_band(given):
        spaced = re.sub("([-–—+])", r" \1 ", given)
        raise SimkitError(f"{given} could be a label or arithmetic. Write [{given}] or {spaced}.")
    if isinstance(given, str) and re.fullmatch(WORD, given) and parse(given).names - scope.factors.keys():
        try:
            scope.constant(given)
        except SimkitError as error:
            raise SimkitError(
                f"{error} Only earlier factors can be used. For a label, write [{given}]."
            ) from None
    return scope.constant(given)


def _item(given: Any, scope: Scope) -> Node:
    """Read an entry of a list, where a bare word is a label, and so is any text that is not arithmetic."""
    if not isinstance(given, str):
        return scope.constant(given)
    if _is_formula(given) or is_band(given):
        return given
    refuse_if_dated(given)
    if re.fullmatch(r"\([\d., ]+\)", given):
        raise SimkitError(
            f"a spreadsheet writes a negative number as {given}. Give a minus sign, or no brackets."
        )
    if re.fullmatch(WORD, given):
        return given if given.lower() in ("true", "false") or parse(given).names else scope.constant(given)
    try:
        return scope.constant(given)
    except SimkitError:
        # These were meant as numbers: a call, a decimal comma, or arithmetic on factors.
        if re.search(r"^[-−\d. ]+,[\d, ]+$|^[^ ]*\w\(", given) or _reads_a_factor(given, scope):
            raise
        return given


def _reads_a_factor(text: str, scope: Scope) -> bool:
    try:
        expression = parse(text)
    except SimkitError:
        return False
    return not isinstance(expression.root, Name) and bool(
        expression.names & scope.factors.keys() or re.search(r"[*^]", text)
    )


def _is_formula(text: str) -> bool:
    return "~" in re.sub(r""""[^"]*"|'[^']*'|“[^”]*”|‘[^’]*’""", "", text)


def _spread(value: Node) -> Iterator[Node]:
    yield from value if isinstance(value, tuple) else (value,)


def _checked(levels: tuple[Node, ...]) -> tuple[Node, ...]:
    if not levels:
        raise SimkitError("it has no levels.")
    seen = set()
    for level in levels:
        if not isinstance(level, float | str) or level != level:
            raise SimkitError("each level must be a number or a label, but one is a list or is not a number.")
        if level in seen:
            raise SimkitError(f"the level {_show(level, 12)} appears twice. Is there a decimal comma?")
        seen.add(level)
    return levels


def _listed_rows(given: Any, source: Source) -> list[Row]:
    if given is None:
        return [{}]
    entries = _rows_of_file(given, source) if isinstance(given, str) else given
    if not isinstance(entries, list) or not entries or not all(isinstance(entry, dict) for entry in entries):
        raise SimkitError("needs a list of mappings, such as `- {n: 20, p: 0.1}`, or the name of a CSV file.")
    _check_size(len(entries))
    names = list(dict.fromkeys(name for entry in entries for name in entry))
    for name in names:
        _check_name(name)
    rows: dict[tuple[Any, ...], Row] = {}
    for place, entry in enumerate(entries):
        row: Row = {}
        with source.at("scenarios", str(place) if given is entries else f"{given} (scenario {place + 1})"):
            for name in names:
                if entry.get(name) is None:
                    raise SimkitError(f"this row has no value for {name!r}, and every row needs one.")
                row[name] = _item(entry[name], Scope(source, row))
                _checked((row[name],))
            if rows.setdefault(tuple(row.values()), row) is not row:
                raise SimkitError("this row repeats an earlier one.")
    return list(rows.values())


def _rows_of_file(name: str, source: Source) -> list[Row]:
    frame = parse_table(source.file(name), name)
    _check_size(len(frame))
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def _check_name(name: str) -> None:
    if name in KEYWORDS or name.lower() in CONSTANTS:
        raise SimkitError(f"{name!r} is a word of expressions, so it cannot name a factor. Try {name}_value.")
    if not re.fullmatch(WORD, name):
        raise SimkitError(
            f"{name!r} cannot name a factor. Use letters, digits and _, starting with a letter."
        )
    if name in RESERVED:
        raise SimkitError(f"the results have a column {name!r} of their own. Give this factor another name.")


def _check_letter_case(names: list[str], source: Source) -> None:
    """DuckDB and other readers of the results would take the one column for the other."""
    taken = {name: name for name in RESERVED}
    for name in names:
        if (other := taken.setdefault(name.casefold(), name)) != name:
            raise SimkitError(
                f"{source.where('factors', name)}: the results would have the columns {other!r} and "
                f"{name!r}, and some readers of Parquet ignore case. Give this factor another name."
            )


def _check_size(*sizes: int) -> None:
    total = 1
    for size in sizes:
        total *= size
        if total > MAX_SCENARIOS:
            raise SimkitError(f"there are more than {MAX_SCENARIOS:,} scenarios, which is the limit.")


def _typed(rows: Sequence[Row]) -> list[dict[str, FactorValue]]:
    kinds: dict[str, Any] = {}
    for name in rows[0]:
        levels = {row[name] for row in rows}
        if any(isinstance(level, str) for level in levels):
            kinds[name] = lambda level: _show(level, 12)
        else:
            kinds[name] = int if all(level.is_integer() and abs(level) < 2**53 for level in levels) else float
    return [{name: kinds[name](level) for name, level in row.items()} for row in rows]


def _show(level: Any, digits: int) -> str:
    if isinstance(level, str):
        return level
    return f"{level + 0.0:.0f}" if level.is_integer() and abs(level) < 1e15 else f"{level:.{digits}g}"
