"""Expressions: parse once, fill in a scenario's factors, evaluate on whole arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from simkit.errors import SimkitError, unknown
from simkit.language.functions import FUNCTIONS, OPERATORS
from simkit.language.parsing import read_tree
from simkit.language.tree import Call, Name, Node, denoise, walk

# Gives the value of a call that is no plain function, such as a draw.
Special = Callable[[Call], Any]

_PLAIN = OPERATORS | {name: function for name, (function, _, _) in FUNCTIONS.items()}


@lru_cache(maxsize=4096)
def parse(text: str, special: frozenset[str] = frozenset()) -> Expression:
    """Read an expression. `special` names the calls, beyond the plain functions, that it may make."""
    return Expression(read_tree(text, special), text)


@dataclass(frozen=True)
class Expression:
    """Two expressions are equal when they are parsed alike."""

    root: Node
    text: str = field(default="", compare=False)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(node.name for node in walk(self.root) if isinstance(node, Name))

    @cached_property
    def special_calls(self) -> tuple[Call, ...]:
        return tuple(
            node for node in walk(self.root) if isinstance(node, Call) and node.function not in _PLAIN
        )

    def evaluate(self, values: Mapping[str, Any], special: Special | None = None) -> Any:
        """Give a number, a label or an array, as the values that it reads are."""
        if isinstance(self.root, Name):  # as most terms are, which need no arithmetic
            return evaluate(self.root, values)
        with np.errstate(all="ignore"):
            return evaluate(self.root, values, special)

    def bind(self, constants: Mapping[str, Any]) -> Expression:
        """Put numbers, labels or other nodes in place of names, and work out all that becomes constant."""
        used = tuple([(name, constants[name]) for name in self.names if name in constants])
        return Expression(_bind(self.root, used), self.text)


def evaluate(node: Node, values: Mapping[str, Any], special: Special | None = None) -> Any:
    """Evaluate part of an expression."""
    if isinstance(node, Name):
        if node.name not in values:
            raise SimkitError(unknown("name", node.name, values))
        return values[node.name]
    if isinstance(node, tuple):
        return tuple([evaluate(item, values, special) for item in node])
    if not isinstance(node, Call):
        return node
    if node.function in _PLAIN:
        return _apply(node.function, evaluate(node.arguments, values, special))
    if special is None:
        raise SimkitError(f"{node.function}() cannot be used here.")
    return special(node)


def _apply(function: str, arguments: tuple[Any, ...]) -> Any:
    try:
        return _PLAIN[function](*arguments)
    except ValueError:
        raise SimkitError(f"the two sides of {function!r} have different lengths.") from None


@lru_cache(maxsize=16384)
def _bind(root: Node, constants: tuple[tuple[str, Any], ...]) -> Node:
    with np.errstate(all="ignore"):
        return _fold(root, dict(constants))


def _fold(node: Node, constants: Mapping[str, Any]) -> Node:
    if isinstance(node, Name):
        value = constants.get(node.name, node)
        return float(value) if isinstance(value, int) else value
    if isinstance(node, tuple):
        return tuple([_fold(item, constants) for item in node])
    if not isinstance(node, Call):
        return node
    if node.function == "where":
        # The branch that a scenario does not take is no part of its definition, and need not make sense.
        condition = _fold(node.arguments[0], constants)
        if isinstance(condition, float) and condition == condition:
            return _fold(node.arguments[1 if condition else 2], constants)
        return Call("where", (condition, *[_fold(branch, constants) for branch in node.arguments[1:]]))
    arguments = tuple([_fold(argument, constants) for argument in node.arguments])
    if node.function not in _PLAIN or any(isinstance(part, Name | Call) for part in walk(arguments)):
        return Call(node.function, arguments)
    # Denoising each step makes ceil(35 / 0.35) 100, as on paper, and not 101.
    value = np.asarray(_apply(node.function, arguments), dtype=np.float64)
    return tuple(map(denoise, value.tolist())) if value.ndim else denoise(float(value))
