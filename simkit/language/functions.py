"""Operators and functions on whole arrays. True is 1 and false 0. A missing number is NaN, a label None."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from simkit.errors import SimkitError


def is_label(value: Any) -> bool:
    """Tell text, or a column of text, from numbers."""
    return isinstance(value, str) or (isinstance(value, np.ndarray) and value.dtype.kind in "OUT")


def is_missing(value: Any) -> Any:
    """Flag the missing numbers or labels. pandas marks a missing label with NaN."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return (value != value) | (value == None)  # noqa: E711
    return value != value


def numeric(value: Any) -> Any:
    """Pass a number or a column of numbers through, and refuse a label."""
    if isinstance(value, float):
        return value
    if is_label(value):
        example = str(np.ravel(value)[0]) if np.size(value) else ""
        raise SimkitError(f"{example!r} is a label, where a number is needed. Labels can only be compared.")
    if isinstance(value, tuple):
        if any(np.ndim(item) or isinstance(item, tuple) for item in value):
            raise SimkitError("a list that stands for a column can hold only single numbers.")
        value = [numeric(item) for item in value]
    return np.asarray(value, dtype=np.float64)


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(*map(numeric, arguments))


def _missing_where(missing: Any, value: Any) -> Any:
    return np.where(missing, np.nan, value) if np.any(missing) else np.asarray(value, dtype=np.float64)


def _compare(test: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if not (is_label(left) or is_label(right)):
        left, right = numeric(left), numeric(right)
    elif test not in (operator.eq, operator.ne):
        raise SimkitError("labels have no order. Compare them with == or !=.")
    elif is_label(left) != is_label(right) and (np.ndim(left) or np.ndim(right)):
        raise SimkitError("a label is compared with a number, so the two could never be equal.")
    return _missing_where(is_missing(left) | is_missing(right), test(left, right))


def _both(left: Any, right: Any) -> Any:
    # As in R, `false and missing` is false.
    holds = (left != 0) & (right != 0)
    return _missing_where(holds & (np.isnan(left) | np.isnan(right)), holds)


def _opposite(value: Any) -> Any:
    return _missing_where(np.isnan(value), value == 0)


def _either(left: Any, right: Any) -> Any:
    return _opposite(_both(_opposite(left), _opposite(right)))


def _chain(*parts: Any) -> Any:
    """Evaluate `a < b < c`, whose middle may be a draw and so must not be written out twice."""
    return reduce(_both, (OPERATORS[parts[i]](parts[i - 1], parts[i + 1]) for i in range(1, len(parts), 2)))


def _among(value: Any, choices: Any) -> Any:
    if not isinstance(choices, tuple) or not choices:
        raise SimkitError("`in` needs a list, as in `g in [1, 2]`.")
    return reduce(_either, (_compare(operator.eq, value, choice) for choice in choices))


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    condition = numeric(condition)
    if is_label(if_true) and is_label(if_false):
        chosen = np.where(condition != 0, np.asarray(if_true, object), np.asarray(if_false, object))
        return np.where(np.isnan(condition), np.asarray(None), chosen)
    return _missing_where(np.isnan(condition), np.where(condition != 0, numeric(if_true), numeric(if_false)))


def _round(value: Any, digits: Any = 0.0) -> Any:
    if np.ndim(digits) or not abs(digits) <= 15 or digits % 1:
        raise SimkitError("the digits of round() must be one whole number from -15 to 15.")
    return np.round(value, int(digits))


COMPARISONS = frozendict(
    {
        "<": operator.lt,
        "<=": operator.le,
        ">": operator.gt,
        ">=": operator.ge,
        "==": operator.eq,
        "!=": operator.ne,
    }
)
OPERATORS: frozendict[str, Callable[..., Any]] = frozendict(
    {
        "+": _on_numbers(np.add),
        "-": _on_numbers(np.subtract),
        "*": _on_numbers(np.multiply),
        "/": _on_numbers(np.divide),
        "//": _on_numbers(np.floor_divide),
        "%": _on_numbers(np.mod),
        "**": _on_numbers(
            lambda base, power: (
                base * base if isinstance(power, float) and power == 2 else np.power(base, power)
            )
        ),
        "negative": _on_numbers(np.negative),
        "and": _on_numbers(lambda *parts: reduce(_both, parts)),
        "or": _on_numbers(lambda *parts: reduce(_either, parts)),
        "not": _on_numbers(_opposite),
        "chain": _chain,
        "in": _among,
        **{symbol: partial(_compare, test) for symbol, test in COMPARISONS.items()},
    }
)

# Each function with the fewest and the most arguments that it takes.
FUNCTIONS: frozendict[str, tuple[Callable[..., Any], int, int]] = frozendict(
    {
        "log": (_on_numbers(np.log), 1, 1),
        "exp": (_on_numbers(np.exp), 1, 1),
        "sqrt": (_on_numbers(np.sqrt), 1, 1),
        "abs": (_on_numbers(np.abs), 1, 1),
        "round": (_on_numbers(_round), 1, 2),
        "floor": (_on_numbers(np.floor), 1, 1),
        "ceil": (_on_numbers(np.ceil), 1, 1),
        "min": (_on_numbers(lambda *parts: reduce(np.minimum, parts)), 2, 100),
        "max": (_on_numbers(lambda *parts: reduce(np.maximum, parts)), 2, 100),
        "clip": (_on_numbers(np.clip), 3, 3),
        "where": (_where, 3, 3),
        "logit": (_on_numbers(lambda p: np.log(p) - np.log1p(-p)), 1, 1),
        "expit": (_on_numbers(lambda eta: 1 / (1 + np.exp(-eta))), 1, 1),
        "odds": (_on_numbers(lambda p: np.divide(p, 1 - p)), 1, 1),
        "missing": (lambda value: np.asarray(is_missing(value), dtype=np.float64), 1, 1),
        "finite": (_on_numbers(lambda value: np.isfinite(value).astype(np.float64)), 1, 1),
    }
)
