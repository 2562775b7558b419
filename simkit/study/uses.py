"""Find how formulas and other expressions use each variable, which decides how its column is read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto

from simkit.language.formulas import Formula
from simkit.language.tree import Call, Name, Node
from simkit.study.process import Drawn, Process, Regression


class Use(Enum):
    """How an expression uses a variable."""

    TERM = auto()  # as it stands, so that its type decides
    OUTCOME = auto()
    NUMBER = auto()  # in arithmetic, or compared with a number
    LEVELS = auto()  # in C() or strata(), or to tell groups apart


# A variable's uses, and the labels that it is compared with.
type Uses = frozenset[Use | str]


def formula_parts(formula: Formula) -> Iterator[tuple[Node, Use]]:
    """Give a formula's expressions, each with the use that is made of its value."""
    for part in formula.left_side:
        yield part.root, Use.NUMBER if formula.others else Use.OUTCOME
    for factor in formula.factors:
        root = factor.expression.root
        yield root, {"plain": Use.TERM, "scale": Use.NUMBER, "C": Use.LEVELS}[factor.coding]
        for level in (*factor.levels, factor.reference):
            if level != ():
                yield Call("==", (root, level)), Use.NUMBER
    yield from ((part.root, Use.NUMBER) for part in formula.offsets)
    yield from ((part.root, Use.LEVELS) for part in formula.strata)


def find_uses(parts: Iterable[tuple[Node, Use]]) -> dict[str, Uses]:
    """Gather each variable's uses in some expressions."""
    found: dict[str, Uses] = defaultdict(frozenset)

    def visit(node: Node, *uses: Use | str) -> None:
        match node:
            case Name(name):
                found[name] |= set(uses)
            case Call("==" | "!=" | "in", (left, right)):
                visit(left, *_compared_with(right))
                visit(right, *_compared_with(left))
            case Call("where", (condition, left, right)):
                visit(condition, Use.NUMBER)
                visit(left, *uses)
                visit(right, *uses)
            case Call("missing", arguments):
                visit(arguments)
            case Call(_, arguments):
                visit(arguments, Use.NUMBER)
            case tuple():
                for item in node:
                    visit(item, *uses)

    for root, use in parts:
        visit(root, use)
    return dict(found)


def process_parts(process: Process, names: Iterable[str]) -> Iterator[tuple[Node, Use]]:
    """Give the expressions that draw these variables and choose the rows."""
    for variable in (process.variables[name] for name in names):
        if isinstance(variable, Drawn):
            yield variable.expression.root, Use.TERM
            if variable.per:
                yield Name(variable.per), Use.LEVELS
        elif isinstance(variable, Regression):
            yield from ((each.column.root, Use.NUMBER) for each in variable.generating)
            if variable.offset:
                yield variable.offset.root, Use.NUMBER
    yield from ((Name(name), Use.LEVELS) for name in process.sampling.matched_by)
    if process.require:
        yield process.require.root, Use.NUMBER


def labels_in(uses: Uses) -> list[str]:
    return sorted(use for use in uses if isinstance(use, str))


def _compared_with(other: Node) -> list[Use | str]:
    if isinstance(other, tuple):
        return [use for item in other for use in _compared_with(item)]
    if isinstance(other, str):
        return [other]
    return [Use.NUMBER] if isinstance(other, float) else []
