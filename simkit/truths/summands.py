"""Multiply out an offset's brackets."""

from collections.abc import Iterable
from functools import reduce

from simkit.errors import SimkitError
from simkit.language.terms import factors_of
from simkit.language.tree import Call, Node, spell
from simkit.language.wilkinson import MAX_TERMS

type Summands = dict[Node, float]  # each column, with the number that multiplies it; the constant is 1.0


def summands(node: Node) -> Summands:
    """Write an expression as a sum, with like terms collected."""
    match node:
        case float():
            return {1.0: node}
        case Call("+", (left, right)):
            return collected([*summands(left).items(), *summands(right).items()])
        case Call("-", (left, right)):
            return summands(Call("+", (left, Call("negative", (right,)))))
        case Call("negative", (inner,)):
            return summands(Call("*", (-1.0, inner)))
        case Call("*", (left, right)):
            return _product(summands(left), summands(right))
        case Call("/", (left, float(divisor))) if divisor:
            return {column: number / divisor for column, number in summands(left).items()}
        case Call("/", (left, right)):
            return _product(summands(left), {Call("/", (1.0, right)): 1.0})
        case Call("**", (base, 2.0 | 3.0 | 4.0 as power)):
            return reduce(_product, [summands(base)] * int(power))
        case Call("log", (Call("*" | "/" as operator, (left, right)),)):
            logarithms = tuple(Call("log", (_magnitude(side),)) for side in (left, right))
            return summands(Call("+" if operator == "*" else "-", logarithms))
    return {node: 1.0}


def collected(terms: Iterable[tuple[Node, float]]) -> Summands:
    """Add up like terms, and drop those that cancel."""
    totals: Summands = {}
    for column, number in terms:
        totals[column] = totals.get(column, 0.0) + number
    return {column: number for column, number in totals.items() if number != 0}


def _product(left: Summands, right: Summands) -> Summands:
    if len(left) * len(right) > MAX_TERMS:
        raise SimkitError(f"the offset multiplies out to over {MAX_TERMS:,} terms, which is the limit.")
    return collected(
        (_times(one, other), first * second) for one, first in left.items() for other, second in right.items()
    )


def _times(left: Node, right: Node) -> Node:
    parts = sorted((part for side in (left, right) for part in factors_of(side) if part != 1.0), key=spell)
    return reduce(lambda product, part: Call("*", (product, part)), parts) if parts else 1.0


def _magnitude(node: Node) -> Node:
    """Take absolute values, since the factors of a positive product may both be negative."""
    if isinstance(node, Call) and node.function in ("*", "/"):
        return Call(node.function, tuple(map(_magnitude, node.arguments)))
    return node if isinstance(node, Call) and node.function == "abs" else Call("abs", (node,))
