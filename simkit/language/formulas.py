"""Wilkinson formulas. formulaic expands their operators; their factors are simkit's own expressions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

lazy from formulaic import Formula as Wilkinson
lazy from formulaic.parser import DefaultFormulaParser
lazy from formulaic.parser.algos.tokenize import tokenize

from simkit.errors import SimkitError, unknown
from simkit.language.expressions import Expression, parse
from simkit.language.parsing import MAX_LENGTH, TYPOGRAPHY, WORD
from simkit.language.terms import WRAPPERS
from simkit.language.tree import Call, Name, Node, spell

MAX_TERMS = 1_000
_MAX_PRODUCTS = 20_000  # formulaic lists every product before it drops the repeats


@dataclass(frozen=True)
class Factor:
    """One part of a term, such as `x`, `log(t)`, `scale(age)` or `C(g)`."""

    name: str
    expression: Expression
    coding: Literal["plain", "scale", "C"] = "plain"
    levels: tuple[Node, ...] = ()  # as given to C()
    reference: Node = ()


@dataclass(frozen=True)
class Formula:
    """A model's outcome, terms, offset and strata."""

    text: str = field(compare=False)
    outcome: Expression
    has_intercept: bool
    terms: tuple[tuple[Factor, ...], ...]
    offsets: tuple[Expression, ...] = ()
    strata: tuple[Expression, ...] = ()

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
    def covariates(self) -> frozenset[str]:
        parts = (*(factor.expression for factor in self.factors), *self.offsets, *self.strata)
        return frozenset().union(*(part.names for part in parts))

    @cached_property
    def variables(self) -> frozenset[str]:
        return self.covariates | self.outcome.names

    @cached_property
    def definition(self) -> str:
        """Write all that decides the design matrix, in one way."""
        terms = tuple(
            tuple((part.coding, part.expression.root, part.levels, part.reference) for part in term)
            for term in self.terms
        )
        others = [tuple(part.root for part in parts) for parts in (self.offsets, self.strata)]
        return spell((self.outcome.root, float(self.has_intercept), terms, *others))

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
        return Formula(self.text, self.outcome.bind(constants), self.has_intercept, terms, offsets, strata)


def parse_formula(text: str, blocks: Mapping[str, Sequence[str]] | None = None) -> Formula:
    """Read a formula, in which a block's name stands for all its columns."""
    if not isinstance(text, str):
        raise SimkitError(f"a formula is text, such as 'y ~ x', not {type(text).__name__}.")
    if "~" not in text:
        raise SimkitError(f"{text!r} is no formula. Write one as `outcome ~ x + z`.")
    if len(text) > MAX_LENGTH:
        raise SimkitError(f"a formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    return _parse(text, tuple((name, tuple(members)) for name, members in (blocks or {}).items()))


def for_member(text: str, blocks: Mapping[str, Sequence[str]]) -> list[str]:
    """Write a text that names a block once for each member. Several blocks go in step."""
    pieces = re.split(rf"""("[^"]*"|'[^']*'|`[^`]*`|(?<![\w.]){WORD}\(?)""", text)
    sizes = {len(blocks[piece]) for piece in pieces if piece in blocks}
    if len(sizes) > 1:
        raise SimkitError(f"{text!r} combines blocks of different sizes.")
    return [
        "".join(blocks[piece][index] if piece in blocks else piece for piece in pieces)
        for index in range(sizes.pop() if sizes else 1)
    ]


@lru_cache(maxsize=1024)
def _parse(text: str, blocks: tuple[tuple[str, tuple[str, ...]], ...]) -> Formula:
    left, right = _expand(text, dict(blocks))
    if len(left) != 1 or len(left[0]) != 1 or left[0][0].eval_method.value == "literal":
        raise SimkitError(f"the formula {text!r} needs one outcome on the left of ~.")
    if len(right) > MAX_TERMS:
        raise SimkitError(f"the formula has {len(right):,} terms, and the limit is {MAX_TERMS:,}.")
    outcome = _factor(left[0][0])
    if outcome.coding == "scale":
        raise SimkitError("scale() cannot be used on the outcome.")
    terms, offsets, strata = [], [], []
    for term in right:
        if [part.expr for part in term] == ["1"]:
            continue
        match _root(term[0]):
            case Call("offset", (argument,)) if len(term) == 1:
                offsets.append(_plain(argument, term[0].expr))
            case Call("strata", arguments) if len(term) == 1:
                strata += [_plain(argument, term[0].expr) for argument in arguments]
            case _:
                terms.append(tuple(map(_factor, term)))
    intercept = any([part.expr for part in term] == ["1"] for term in right)
    return Formula(text, outcome.expression, intercept, tuple(terms), tuple(offsets), tuple(strata))


def _expand(text: str, blocks: Mapping[str, Sequence[str]]) -> list[list[Any]]:
    """Give the factors of each term, on the left and on the right."""
    parser = DefaultFormulaParser(feature_flags={"twosided"})
    try:
        plain = _with_members(text.translate(TYPOGRAPHY), blocks)
        if _products(tree := parser.get_ast(plain)) > _MAX_PRODUCTS:
            raise SimkitError(f"the formula {text!r} expands to too many terms; the limit is {MAX_TERMS:,}.")
        _refuse_arithmetic(parser.get_ast(text.translate(TYPOGRAPHY)), blocks)
        _refuse_idle_removal(tree)
        parsed: Any = Wilkinson(plain, _parser=parser)
        return [[term.factors for term in side] for side in (parsed.lhs, parsed.rhs)]
    except SimkitError:
        raise
    except Exception as error:  # formulaic lets Python's own errors through beside its own
        cause = str(error).partition("\n")[0]
        if re.search(r"[~+] *\. *($|[-+])", text):
            cause = "Name each covariate in place of the dot."
        elif "|" in text:
            cause = "There are no random effects; strata() conditions on groups."
        elif "as.factor(" in text:
            cause = "Write C() in place of as.factor()."
        elif re.search(r"[<>=]|[*/] *\d|\b\d+ *\*", re.sub(r"\w\(.*?\)", "", text)):
            cause = "Put arithmetic and comparisons inside I(), as in I(x / 10) or I(x > 0)."
        raise SimkitError(f"cannot read the formula {text[:200]!r}. {cause}") from None


def _refuse_arithmetic(tree: Any, blocks: Mapping[str, Sequence[str]]) -> None:
    """Refuse `x^2` and `x - 60`, both of which Wilkinson's operators would quietly reduce to `x`."""
    for node in _nodes(tree):
        symbol = node.operator.symbol if hasattr(node, "operator") else ""
        if symbol in ("^", "**"):
            parts = {part.token for part in _nodes(node.args[0]) if _kind(part) in ("name", "python")}
            if len(parts) == 1 and for_member(part := parts.pop(), blocks) == [part]:
                raise SimkitError(
                    f"in a formula, {symbol} crosses terms, so it would leave {part} as it is. "
                    "Put a power inside I(), as in I(x^2)."
                )
        elif symbol == "-" and _kind(last := node.args[-1]) == "value" and last.token not in ("0", "1"):
            raise SimkitError(
                f"in a formula, - removes a term, and {last.token} is none. "
                f"Put arithmetic inside I(), as in I(x - {last.token})."
            )


def _refuse_idle_removal(tree: Any) -> None:
    """Refuse `x + z - zz`, in which a misspelling would quietly keep the term."""
    for node in _nodes(tree):
        if hasattr(node, "operator") and node.operator.symbol == "-" and len(node.args) == 2:
            had, removed = (
                {part.token for part in _nodes(side) if _kind(part) == "name"} for side in node.args
            )
            for name in sorted(removed - had):
                raise SimkitError(f"- has nothing to remove: {unknown('term', name, sorted(had))}")


def _nodes(tree: Any) -> Iterator[Any]:
    waiting = [tree]  # no recursion, because long sums nest deeply
    while waiting:
        node = waiting.pop()
        yield node
        waiting += getattr(node, "args", ())


def _kind(node: Any) -> str:
    return node.kind.value if getattr(node, "kind", None) else ""


def _with_members(text: str, blocks: Mapping[str, Sequence[str]]) -> str:
    """Expand blocks before the operators act, so that `x - x1` and `x^2` do what they say."""
    if not blocks:
        return text
    pieces = []
    for token in tokenize(text):
        kind = _kind(token)
        if kind == "name":
            members = [f"`{name}`" for name in blocks.get(token.token, [token.token])]
        elif kind == "python":
            members = [f"{{{member}}}" for member in for_member(token.token, blocks)]
        else:
            members = [token.token]
        pieces.append(members[0] if len(members) == 1 else f"({' + '.join(members)})")
    # formulaic has no empty sum, so a block of no columns becomes one that cancels.
    return " ".join(pieces).replace("()", "(`_` - `_`)") if "()" in pieces else " ".join(pieces)


def _products(node: Any) -> float:
    """Bound the terms that formulaic would list for a part of a formula."""
    total = 0.0
    while getattr(getattr(node, "operator", None), "symbol", "") in ("+", "-"):  # long sums nest deeply
        node, *others = node.args
        total += sum(map(_products, others))
    if not hasattr(node, "operator"):
        return total + 1
    sizes = [min(_products(argument), 1e9) for argument in node.args]
    if node.operator.symbol in ("**", "^"):
        power = str(node.args[1])
        return total + max(sizes[0], 2) ** min(int(power) if power.isdigit() else 1, 30)
    if node.operator.symbol in ("*", ":"):
        return total + sizes[0] * sizes[1] + (node.operator.symbol == "*") * sum(sizes)
    return total + sum(sizes)


def _root(factor: Any) -> Node:
    if factor.eval_method.value == "literal":
        raise SimkitError(f"{factor.expr} is no term. Put arithmetic inside I(), as in I(2 * x).")
    return Name(factor.expr) if factor.eval_method.value == "lookup" else parse(factor.expr, WRAPPERS).root


def _factor(factor: Any) -> Factor:
    name = factor.expr
    match _root(factor):
        case Call("C", (argument, levels, reference)):
            levels, reference = (_plain(part, name).bind({}).root for part in (levels, reference))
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
    return expression
