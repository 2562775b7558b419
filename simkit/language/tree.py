"""The parsed form of an expression. A number is a float, a label a str and a list a tuple."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Name:
    """A factor, a variable or a column."""

    name: str


@dataclass(frozen=True, slots=True)
class Call:
    """A function or an operator, with every argument in its place and defaults filled in."""

    function: str
    arguments: tuple[Node, ...]


type Node = float | str | Name | Call | tuple[Node, ...]


def walk(node: Node) -> Iterator[Node]:
    """Give every node, arguments before their call: the order of evaluation."""
    if isinstance(node, Call | tuple):
        for child in node.arguments if isinstance(node, Call) else node:
            yield from walk(child)
    yield node


def spell(node: Node, digits: int = 17) -> str:
    """Write a node in one way, however it was typed."""
    if isinstance(node, Name):
        return f"`{node.name}`"
    if isinstance(node, Call):
        return node.function + spell(node.arguments, digits)
    if isinstance(node, tuple):
        return f"({','.join([spell(item, digits) for item in node])})"
    return repr(node) if isinstance(node, str) else f"{node + 0.0:.{digits}g}"


def denoise(number: float) -> float:
    """Remove the rounding error from a short decimal, so that 0.1 * 3 is 0.3 and log(2) stays whole."""
    short = float(f"{number:.12g}")
    return short if abs(short - number) <= 4e-15 * abs(number) else number
