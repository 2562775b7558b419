"""Resolve a variable that is drawn from a regression."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any

from simkit.errors import SimkitError
from simkit.inference.links import LINKS
from simkit.language.expressions import Expression
from simkit.language.terms import multiplicands, product_key
from simkit.language.tree import Call, Name, Node, spell
from simkit.language.wilkinson import for_member
from simkit.study.process import Coefficient, Regression
from simkit.study.schema import FAMILIES, RegressionEntry
from simkit.study.scope import Scope

MAX_CATEGORIES = 100
_LINKS = frozendict(
    {
        "binomial": LINKS,
        "poisson": ("log", "identity"),
        "ordinal": ("logit", "probit", "cloglog"),
        "multinomial": ("logit",),
    }
)
Blocks = Mapping[str, tuple[str, ...]]
CheckNames = Callable[[Iterable[str]], None]


def resolve_regression(
    name: str, place: str, entry: RegressionEntry, scope: Scope, blocks: Blocks, check_names: CheckNames
) -> Regression:
    """Fill in a regression's factors and blocks, and refuse what contradicts itself."""

    def at(*keys: str) -> Any:
        return scope.source.at("data", "variables", name, *keys)

    with at("family"):
        family = scope.word(entry.family, "family", FAMILIES)
    with at("link"):
        link = scope.word(entry.link, "link", LINKS) if entry.link else _LINKS[family][0]
        if link not in _LINKS[family]:
            raise SimkitError(f"the {family} family takes the links {', '.join(_LINKS[family])}.")
    from_blocks: dict[Any, Coefficient] = {}
    singles: dict[Any, Coefficient] = {}
    for term, given in entry.coefficients.items():
        with at("coefficients", term):
            for coefficient, in_block in _coefficients(term, given, family, scope, blocks):
                check_names(coefficient.column.names)
                known = from_blocks if in_block else singles
                if known.setdefault((coefficient.category, coefficient.key), coefficient) is not coefficient:
                    raise SimkitError("this term is listed twice, in two spellings.")
    coefficients = tuple(each for _, each in sorted((from_blocks | singles).items()))
    numbers: dict[str, Any] = {}
    for key, low in (("prevalence", 0), ("auc", 0.5)):
        if (given := getattr(entry, key)) is not None:
            with at(key):
                numbers[key] = scope.number(given)
                if not low < numbers[key] < 1:
                    raise SimkitError(f"it must lie between {low} and 1, but is {numbers[key]:g}.")
    if entry.offset is not None:
        with at("offset"):
            numbers["offset"] = scope.expression(entry.offset)
            check_names(numbers["offset"].names)
    if entry.cutpoints is not None:
        with at("cutpoints"):
            numbers["cutpoints"] = scope.numbers(entry.cutpoints)
            if any(low >= high for low, high in pairwise(numbers["cutpoints"])):
                raise SimkitError("each cutpoint must be larger than the one before.")
    categories = 1 + max([1, len(numbers.get("cutpoints", ())), *(each.category for each in coefficients)])
    regression = Regression(
        name, place, family, link, coefficients, cap=entry.cap, categories=categories, **numbers
    )
    _check(regression)
    return regression


def _coefficients(
    term: str, given: Any, family: str, scope: Scope, blocks: Blocks
) -> Iterator[tuple[Coefficient, bool]]:
    """Give the coefficients that one key stands for, and whether they came from a block."""
    category = 1
    if family == "multinomial":
        numbered = re.fullmatch(r"([1-9]\d{0,5}) *:(.+)", term)
        if not numbered:
            raise SimkitError(f"a multinomial key starts with its category, from 1, as in 1:{term}.")
        category, term = int(numbered[1]), numbered[2].strip()
    values = scope.numbers(given)
    if re.fullmatch(r"C\([\w. ]+\)", term):  # all the levels after 0
        terms = [f"{term}[T.{level}]" for level in range(1, len(values) + 1)]
        if not isinstance(given, list):
            raise SimkitError(
                f"give a list, with a value for each level after 0, or name one, as in {terms[0]}."
            )
    else:
        terms = for_member(term, blocks)
    if len(values) != len(terms) and (isinstance(given, list) or len(values) != 1):
        raise SimkitError(f"{term} stands for {len(terms)} terms, but has {len(values)} values.")
    for each, value in zip(terms, values * len(terms), strict=False):
        column = _column(each).bind(scope.factors)
        if not column.names and _column(each).root != 1.0:
            raise SimkitError(f"{each} holds no variable. The constant term is `Intercept`.")
        yield (
            Coefficient(product_key([column.root]) if column.names else (), category, value, column),
            terms != [term],
        )


@lru_cache(maxsize=8192)
def _column(term: str) -> Expression:
    if re.fullmatch(r"[\d. ]+", term):
        raise SimkitError(f"{term} holds no variable. The constant term is `Intercept`.")
    if re.search(r"\+|(?<!\*)\*(?!\*)", re.sub(r"\(.*\)|\[.*\]|`.*`", "", term)):
        raise SimkitError(f"a key is one term. Write x:z for a product, and arithmetic as I({term}).")
    parts: list[Node] = sorted((part for part in multiplicands(term) if part != Name("Intercept")), key=spell)
    column = Expression(reduce(lambda left, right: Call("*", (left, right)), parts) if parts else 1.0, term)
    for call in column.special_calls:
        remedy = {"C": "Name a level, as in C(g)[T.1].", "offset": "Use the key `offset`."}
        raise SimkitError(
            f"{call.function}() cannot be used like this in a generating term. "
            + remedy.get(call.function, "Define another variable for it.")
        )
    return column


def _check(regression: Regression) -> None:
    family = regression.family
    has_intercept = any(not each.key for each in regression.coefficients)
    if regression.categories > MAX_CATEGORIES:
        raise SimkitError(f"it has more than {MAX_CATEGORIES} categories, which is the limit.")
    if family != "binomial" and (regression.prevalence or regression.auc or regression.cap):
        raise SimkitError("`prevalence`, `auc` and `cap` belong to the binomial family.")
    if regression.prevalence and has_intercept:
        raise SimkitError("`prevalence` solves the intercept, so leave out one of the two.")
    if (family == "ordinal") != bool(regression.cutpoints):
        raise SimkitError("`family: ordinal` and `cutpoints` go together.")
    if family == "ordinal" and has_intercept:
        raise SimkitError("an ordinal outcome has cutpoints in place of an intercept.")
    if family == "multinomial" and regression.offset:
        raise SimkitError("a multinomial outcome takes no offset.")
    if regression.auc and not any(each.key for each in regression.generating):
        raise SimkitError("`auc` scales the slopes, so at least one must differ from 0.")
