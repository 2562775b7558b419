"""A model's formula: its outcome, terms, offset and strata, each made of expressions."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, Self

from simkit.errors import SimkitError
from simkit.language.expressions import Expression
from simkit.language.parsing import MAX_LENGTH, WORD
from simkit.language.tree import Call, Name, Node, spell
from simkit.language.wilkinson import DOT, SET_ASIDE, Part, expand


@dataclass(frozen=True)
class Factor:
    """One part of a term, such as `x`, `log(t)`, `scale(age)` or `C(g)`."""

    name: str
    expression: Expression
    coding: Literal["plain", "scale", "C"] = "plain"
    levels: tuple[Node, ...] = ()  # as given to C()
    reference: Node = ()

    def __hash__(self) -> int:
        return hash(self.name)  # quicker than hashing its tree, which every design does several times


@dataclass(frozen=True)
class Formula:
    """A model's outcome, terms, offset and strata."""

    text: str = field(compare=False)
    outcome: Expression
    has_intercept: bool
    terms: tuple[tuple[Factor, ...], ...]
    offsets: tuple[Expression, ...] = ()
    strata: tuple[Expression, ...] = ()
    others: Expression | None = None  # of cbind(events, others), whose events are the `outcome`

    @property
    def left_side(self) -> tuple[Expression, ...]:
        return (self.outcome, self.others) if self.others else (self.outcome,)

    @property
    def has_offset(self) -> bool:
        return bool(self.offsets)

    @property
    def has_strata(self) -> bool:
        return bool(self.strata)

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def right_side(self) -> tuple[Expression, ...]:
        return (*(factor.expression for factor in self.factors), *self.offsets, *self.strata)

    @cached_property
    def covariates(self) -> frozenset[str]:
        return frozenset().union(*(part.names for part in self.right_side))

    @cached_property
    def variables(self) -> frozenset[str]:
        return self.covariates.union(*(part.names for part in self.left_side))

    @cached_property
    def definition(self) -> str:
        """Write all that decides the design matrix, in one way."""
        terms = tuple(
            tuple((part.coding, part.expression.root, part.levels, part.reference) for part in term)
            for term in self.terms
        )
        others = [tuple(part.root for part in parts) for parts in (self.offsets, self.strata)]
        outcome = (self.outcome.root, self.others.root) if self.others else self.outcome.root
        return spell((outcome, float(self.has_intercept), terms, *others))

    def __hash__(self) -> int:
        return hash(self.definition)

    def bind(self, constants: Mapping[str, Any]) -> Formula:
        """Fill in factors, as the cut-off in `I(x > cutoff)`. Terms keep their names."""
        if self.variables.isdisjoint(constants):
            return self
        terms = tuple(
            tuple(replace(part, expression=part.expression.bind(constants)) for part in term)
            for term in self.terms
        )
        offsets, strata = (
            tuple(part.bind(constants) for part in parts) for parts in (self.offsets, self.strata)
        )
        outcome, others = self.outcome.bind(constants), self.others and self.others.bind(constants)
        return Formula(self.text, outcome, self.has_intercept, terms, offsets, strata, others)


class FormulaText(str):
    """A study's formula as a function is told it, with blocks written out. It remembers the factors in it."""

    parsed: Formula

    def __new__(cls, formula: Formula) -> Self:
        def written(name: str, part: Expression) -> str:
            return f"`{name}`" if part.root == Name(name) and not re.fullmatch(WORD, name) else name

        terms = [":".join(written(each.name, each.expression) for each in term) for term in formula.terms]
        # The text of each of these is that of its whole call.
        terms += dict.fromkeys(part.text for part in (*formula.offsets, *formula.strata))
        left = ", ".join(written(part.text, part) for part in formula.left_side)
        right = " + ".join(terms or ["1"]) if formula.has_intercept else " + ".join(["0", *terms])
        text = super().__new__(cls, f"cbind({left}) ~ {right}" if formula.others else f"{left} ~ {right}")
        text.parsed = formula
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return FormulaText, (self.parsed,)


def parse_formula(text: str, blocks: Mapping[str, Sequence[str]] | None = None) -> Formula:
    """Read a formula, in which a block's name stands for all its columns."""
    if isinstance(text, FormulaText):
        return text.parsed
    if not isinstance(text, str):
        raise SimkitError(f"a formula is text, such as 'y ~ x', not {type(text).__name__}.")
    if "~" not in text:
        raise SimkitError(f"{text!r} is no formula. Write one as `outcome ~ x + z`.")
    if len(text) > MAX_LENGTH:
        raise SimkitError(f"a formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    return _parse(text, tuple((name, tuple(members)) for name, members in (blocks or {}).items()))


def parse_for_columns(text: str, columns: Iterable[Any], weighting: Collection[str] = ()) -> Formula:
    """Read a formula in which `.` stands for each column that has no other part to play."""
    if not isinstance(text, str) or DOT not in text:
        return parse_formula(text)
    columns = [str(name) for name in columns]
    formula = parse_formula(text, {DOT: (), SET_ASIDE: columns})
    parts = (*formula.left_side, *formula.offsets, *formula.strata)
    taken = set(weighting).union(*(part.names for part in parts))
    others = [name for name in columns if name not in taken]
    return parse_formula(text, {DOT: others, SET_ASIDE: [name for name in columns if name in taken]})


@lru_cache(maxsize=1024)
def _parse(text: str, blocks: tuple[tuple[str, tuple[str, ...]], ...]) -> Formula:
    expanded = expand(text, dict(blocks))
    outcome = _factor(expanded.outcome)
    others = _plain(expanded.others.root, expanded.others.name) if expanded.others else None
    if outcome.coding == "scale":
        raise SimkitError("scale() cannot be used on the outcome.")
    terms, offsets, strata = [], [], []
    for term in expanded.terms:
        match term[0].root:
            case Call("offset", (argument,)):
                offsets.append(_plain(argument, term[0].name))
            case Call("strata", arguments):
                strata += [_plain(argument, term[0].name) for argument in arguments]
            case _:
                terms.append(tuple(map(_factor, term)))
    return Formula(
        text, outcome.expression, expanded.has_intercept, tuple(terms), tuple(offsets), tuple(strata), others
    )


def _factor(part: Part) -> Factor:
    name = part.name
    match part.root:
        case Call("C", (argument, levels, reference)):
            levels, reference = (_plain(given, name).root for given in (levels, reference))
            if not isinstance(levels, tuple) or not all(isinstance(level, float | str) for level in levels):
                raise SimkitError(f"in {name}, levels must be a list of numbers or quoted labels.")
            return Factor(name, _plain(argument, name), "C", levels, reference)
        case Call("scale", (argument,)):
            return Factor(name, _plain(argument, name), "scale")
        case root:
            return Factor(name, _plain(root, name))


def _plain(node: Node, text: str) -> Expression:
    while isinstance(node, Call) and node.function == "I":
        node = node.arguments[0]
    expression = Expression(node, text)
    if expression.special_calls:
        inner = expression.special_calls[0].function
        raise SimkitError(f"in {text}, {inner}() cannot be part of another expression or term.")
    return expression.bind({})  # constants are worked out as they are in a variable
