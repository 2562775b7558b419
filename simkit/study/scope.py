"""Work out a study's numbers and words from one scenario's factors."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from simkit.errors import SimkitError, unknown
from simkit.language.expressions import Expression, parse
from simkit.language.tree import Call, Node, denoise
from simkit.language.user_code import UserFunction
from simkit.study.functions import resolve_function
from simkit.study.labels import is_band, refuse_if_dated
from simkit.study.source import Source

MAX_SCENARIOS = 100_000
_SEQ = frozenset({"seq"})


@dataclass(frozen=True)
class Scope:
    """A study's source, with the factors of one scenario."""

    source: Source
    factors: Mapping[str, Any]

    def expression(self, given: Any, special: frozenset[str] = frozenset()) -> Expression:
        """Parse a value, with the factors filled in."""
        if isinstance(given, list):
            return Expression(tuple(self.expression(item, special).root for item in given), str(given))
        if isinstance(given, str):
            return parse(given, special).bind(self.factors)
        if (
            not isinstance(given, int | float)
            or given != given
            or (isinstance(given, int) and abs(given) > 1e300)
        ):
            raise SimkitError(f"needs a number or an expression, not {str(given)[:60]}.")
        return Expression(denoise(float(given)), str(given))

    def constant(self, given: Any) -> Node:
        """Give a number, a label, or a tuple for a list or seq()."""
        expression = self.expression(given, _SEQ)
        if expression.names:
            raise SimkitError(unknown("factor", min(expression.names), self.factors))
        if isinstance(expression.root, Call) and expression.root.function == "seq":
            return _sequence(*expression.root.arguments)
        if expression.special_calls:
            raise SimkitError("seq() must stand alone. Put the arithmetic in another factor.")
        return expression.root

    def number(self, given: Any) -> float:
        return finite(self.constant(given), given)

    def numbers(self, given: Any) -> tuple[float, ...]:
        values = self.constant(given)
        return tuple(finite(value, given) for value in (values if isinstance(values, tuple) else (values,)))

    def count(self, given: Any, least: int = 1) -> int:
        if isinstance(given, bool):
            raise SimkitError(f"needs a whole number, not {str(given).lower()}.")
        return whole(self.number(given), least)

    def holds(self, given: Any) -> bool:
        """Evaluate a condition on the factors. One that is left out holds."""
        return given is None or self.number(given) != 0

    def word(self, given: str, kind: str, valid: Collection[str]) -> str:
        """Give one of `valid`, written as it is or as the name of a factor that holds it."""
        word = given if given in valid else self.factors.get(given, given)
        if word not in valid:
            raise SimkitError(unknown(kind, word, valid))
        return str(word)

    def option(self, given: Any) -> Any:
        """Give an option for code that simkit does not know. Text stays text unless it is arithmetic."""
        if isinstance(given, dict):
            return {name: self.option(value) for name, value in given.items()}
        if isinstance(given, list):
            return [self.option(value) for value in given]
        if not isinstance(given, str) or is_band(given):
            return given
        refuse_if_dated(given)
        try:
            value = self.constant(given)
        except SimkitError:
            return given
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def function(self, reference: str, options: Mapping[str, Any]) -> UserFunction:
        return resolve_function(self.source, reference, self.option(options))


def finite(value: Node, given: Any) -> float:
    """Refuse all but a finite number."""
    if isinstance(value, float) and math.isfinite(value):
        return value
    found = (
        "a list" if isinstance(value, tuple) else f"the label {value!r}" if isinstance(value, str) else value
    )
    raise SimkitError(f"needs a finite number, but {given} is {found}.")


def whole(value: Node, least: int = 1) -> int:
    """Refuse all but a whole number of at least `least`."""
    if isinstance(value, float) and value >= least and value.is_integer():
        return int(value)
    shown = f"{value:.12g}" if isinstance(value, float) else "a list, a label or a variable"
    remedy = " Use round() or ceil()." if isinstance(value, float) and value > least else ""
    raise SimkitError(f"needs a whole number of {least} or more, not {shown}.{remedy}")


def _sequence(*arguments: Node) -> tuple[float, ...]:
    start, stop, step = (finite(argument, "an argument of seq()") for argument in arguments)
    steps = (stop - start) / step if step else -1.0
    if steps < 0:
        raise SimkitError(f"seq() cannot get from {start:g} to {stop:g} in steps of {step:g}.")
    if not steps < MAX_SCENARIOS:
        raise SimkitError(f"seq() makes more than {MAX_SCENARIOS:,} values, which is the limit.")
    # Rounding error would otherwise make the middle of seq(-0.3, 0.3, 0.1) 5e-17.
    values = (start + step * index for index in range(int(steps + 1e-9) + 1))
    digits = 12 - math.floor(math.log10(abs(step)))
    return tuple(
        short + 0.0
        if abs((short := round(value, digits)) - value) <= 4e-16 * max(abs(start), abs(stop))
        else value
        for value in values
    )
