"""The names that `drop_if` and a study's own measures may use for a replicate."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from simkit.errors import SimkitError, unknown
from simkit.estimands.rows import NUMBERS, Rows
from simkit.inference.estimates import SEPARATION_NAMES, STATUS_LABELS, STATUS_NAMES
from simkit.language.expressions import Expression
from simkit.measures.parts import Part
from simkit.numerics.arrays import Floats

_SEPARATION_LABELS = np.array([*SEPARATION_NAMES, "not_applicable"], dtype=object)
_SEPARATED = np.array([0, 1, 1, np.nan])  # the code for "not applicable" is -1
_COMPARISONS = (
    re.compile(r"""\b(?P<column>status|separation|estimand)\s*[=!]=\s*["'](?P<label>[^"']*)"""),
    re.compile(r"""(?P<label>[^"']*)["']\s*[=!]=\s*(?P<column>status|separation|estimand)\b"""),
)

COLUMNS: frozendict[str, Callable[[Part], Any]] = frozendict(
    {
        **{name: attrgetter(name) for name in ("replicate", *NUMBERS)},
        "status": lambda rows: STATUS_LABELS[rows.status],
        "separation": lambda rows: _SEPARATION_LABELS[rows.separation],
        "separated": lambda rows: _SEPARATED[rows.separation],
        "n_rows": lambda rows: rows.n_rows.astype(float),
        "n_events": lambda rows: rows.n_events,
    }
)


def columns_of(rows: Rows | Part, names: Iterable[str]) -> dict[str, Any]:
    """Make the replicate columns that are among `names`."""
    part = rows if isinstance(rows, Part) else Part(rows, slice(0, len(rows.status)))
    return {name: COLUMNS[name](part) for name in names if name in COLUMNS}


def evaluate(expression: Expression, rows: Part, known: Mapping[str, Any], mirrored: bool = False) -> Floats:
    """Give an expression's value in each replicate. `known` has its names that are no columns.

    `mirrored` reflects each estimate and its interval about 0.
    """
    columns = columns_of(rows, expression.names)
    if mirrored:
        columns |= {"estimate": -rows.estimate, "lower": -rows.upper, "upper": -rows.lower}
    values = np.asarray(expression.evaluate({**known, **columns}), dtype=float)
    return np.broadcast_to(values, len(rows.status))


def check_columns(expression: Expression, factors: Iterable[str], estimands: Collection[str]) -> None:
    """Refuse an unknown name, and a misspelt label, which would quietly never be matched."""
    allowed = [*COLUMNS, "truth", "estimand", *factors]
    labels = {"status": STATUS_NAMES, "separation": _SEPARATION_LABELS.tolist(), "estimand": estimands}
    if unknown_names := sorted(set(expression.names) - set(allowed)):
        raise SimkitError(unknown("column or factor", unknown_names[0], allowed))
    for pattern in _COMPARISONS:
        for found in pattern.finditer(expression.text):
            if found["label"] not in labels[found["column"]]:
                hint = "" if labels[found["column"]] else " Name it under `estimands`."
                raise SimkitError(unknown(found["column"], found["label"], labels[found["column"]]) + hint)
