"""Expand a formula's operators into terms, as R's `terms()` does (Wilkinson and Rogers, 1973).

Each part of a term, such as `x` or `I(x^2)`, is parsed as an expression from the text that was typed.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from simkit.errors import SimkitError, unknown
from simkit.language.expressions import parse
from simkit.language.parsing import LABEL, MAX_DEPTH, NUMBER, TOKEN, TYPOGRAPHY, WORD
from simkit.language.terms import WRAPPERS, name_of_call
from simkit.language.tree import Call, Name, Node

MAX_TERMS = 1_000
DOT = "."  # the block of a data set's other columns
SET_ASIDE = "`"  # the block of those that it leaves out, and that a formula may remove all the same
_MAX_PRODUCTS = 20_000  # that one operator may list, before repeats are dropped

_PIECE = re.compile(r"`(?P<quoted>[^`]+)`|(?P<call>[\w.]+\s*\()|(?P<word>[\w.]+)|(?P<sign>%\w*%|\*\*|\S)")
_CBIND = re.compile(r"cbind\s*\(")
_ARITHMETIC = "Put arithmetic and comparisons inside I(), as in I(x / 10) or I(x > 0)."
_HINTS = frozendict(
    {
        "": "It ends where a term or a bracket is needed.",
        ".": "In a study, name each covariate, or a block, in place of the dot.",
        "|": "There are no random effects; strata() conditions on groups.",
        "~": "It takes one ~, with one outcome on the left.",
        ",": "Join terms with +.",
        **dict.fromkeys("01", f"0 and 1 stand for the intercept, alone and outside brackets. {_ARITHMETIC}"),
        **dict.fromkeys(["<", ">", "<=", ">=", "=", "!", "!=", "%", "%%", "{"], _ARITHMETIC),
    }
)

type Blocks = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Part:
    """A variable or a call. Two spellings of one call are the same part."""

    root: Node
    name: str = field(compare=False)

    @property
    def is_offset_or_strata(self) -> bool:
        return isinstance(self.root, Call) and self.root.function in ("offset", "strata")


type Term = tuple[Part, ...]
type Terms = dict[frozenset[Part], Term]  # in order, and without repeats: `x:z` is `z:x`


class Expanded(NamedTuple):
    outcome: Part
    has_intercept: bool
    terms: list[Term]  # main effects first, then two-way interactions, and so on
    others: Part | None  # of cbind(events, others)


class _Token(NamedTuple):
    text: str
    parts: tuple[Part, ...] | None = None  # None for an operator or a number
    is_block: bool = False


def expand(text: str, blocks: Blocks) -> Expanded:
    """Read a formula, in which a block's name stands for the sum of its columns."""
    tokens, others = _tokens(text, blocks), None
    if len(tokens[0].parts or ()) == 2 and _CBIND.match(tokens[0].text):
        events, others = tokens[0].parts or ()
        tokens[0] = tokens[0]._replace(parts=(events,))
    tilde = tokens.index(_Token("~")) if _Token("~") in tokens else 0
    left = [token for token in tokens[:tilde] if token not in (_Token("("), _Token(")"))]
    if len(left) != 1 or len(left[0].parts or ()) != 1:
        hint = "Put arithmetic and comparisons inside I(), as in I(y == 1)." if left else "Write `y ~ x`."
        raise SimkitError(f"the formula {text[:200]!r} needs one outcome on the left of ~. {hint}")
    ((outcome,),) = _Parser(text, tokens[:tilde]).side()
    right = _Parser(text, tokens[tilde + 1 :], blocks.get(SET_ASIDE, ()))
    terms = right.side()
    if len(terms) > MAX_TERMS:
        raise SimkitError(f"the formula has {len(terms):,} terms, and the limit is {MAX_TERMS:,}.")
    return Expanded(outcome, right.has_intercept, sorted(terms, key=len), others)


def for_member(text: str, blocks: Blocks) -> list[str]:
    """Write a text that names a block once for each member. Several blocks go in step."""
    pieces = re.split(rf"({LABEL}|`[^`]*`|(?<![\w.]){WORD}\(?)", text)
    sizes = {len(blocks[piece]) for piece in pieces if piece in blocks}
    if len(sizes) > 1:
        raise SimkitError(f"{text!r} combines blocks of different sizes.")
    return [
        "".join(blocks[piece][index] if piece in blocks else piece for piece in pieces)
        for index in range(sizes.pop() if sizes else 1)
    ]


def _tokens(text: str, blocks: Blocks) -> list[_Token]:
    tokens, end = list[_Token](), 0
    calls: dict[Node, Part] = {}  # a call keeps the name of its first spelling
    while piece := _PIECE.search(text, end):
        end = _end_of_call(text, piece.start()) if piece["call"] else piece.end()
        typed = text[piece.start() : end]
        if piece["call"] and _CBIND.match(typed):
            if tokens:
                raise SimkitError("cbind(events, others) can only be the whole left side of a formula.")
            tokens.append(_Token(typed, _counts(typed)))
        elif piece["call"]:
            members = for_member(typed, blocks)
            parts = [Part(parse(member, WRAPPERS).root, name_of_call(member)) for member in members]
            tokens.append(
                _Token(typed, tuple(calls.setdefault(part.root, part) for part in parts), members != [typed])
            )
        elif piece["sign"] or (typed == DOT and DOT not in blocks) or re.fullmatch(NUMBER, typed):
            tokens.append(_Token("^" if typed == "**" else typed.translate(TYPOGRAPHY)))
        else:
            name = piece["quoted"] or typed
            columns = tuple(Part(Name(column), column) for column in blocks.get(name, [name]))
            tokens.append(_Token(typed, columns, name in blocks))
    return tokens


def _counts(call: str) -> tuple[Part, ...]:
    """Read the two arguments of cbind(), each under the text that was typed."""
    depth, cuts = 0, [call.index("(")]
    for token in TOKEN.finditer(call):
        depth += (token[0] in ("(", "[")) - (token[0] in (")", "]"))
        if token[0] == "," and depth == 1:
            cuts.append(token.start())
    texts = [call[start + 1 : end].strip() for start, end in pairwise([*cuts, len(call) - 1])]
    if len(texts) != 2 or not all(texts):
        raise SimkitError(
            "cbind() takes two counts, of events and of others, as in cbind(deaths, n - deaths)."
        )
    return tuple(Part(parse(text, WRAPPERS).root, text) for text in texts)


def _end_of_call(text: str, start: int) -> int:
    depth = 0
    for token in TOKEN.finditer(text, start):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == ")" and depth == 0:
            return token.end()
    raise SimkitError(f"cannot read the formula {text[:200]!r}. Its brackets do not match.")


@dataclass
class _Parser:
    """One method for each of R's levels of precedence, from the loosest to the tightest."""

    text: str
    tokens: list[_Token]
    set_aside: Sequence[str] = ()
    place: int = 0
    depth: int = 0  # in brackets
    has_intercept: bool = True

    def side(self) -> list[Term]:
        terms = self.sum()
        if self.peek():
            raise self.unexpected()
        return list(terms.values())

    def sum(self) -> Terms:
        terms: Terms = {}
        named: dict[Part, None] = {}
        sign = self.take("+", "-") or "+"
        while sign:
            if sign == "+" and (self.peek() == "+" or (self.peek() == "-" and self.is_intercept(1))):
                pass  # as in `x + -1`
            elif self.is_intercept(0):
                self.has_intercept = (self.take("0", "1") == "1") == (sign == "+")
            elif sign == "+":
                added = self.product()
                named |= dict.fromkeys(_parts(added))
                terms |= {key: term for key, term in added.items() if key not in terms}
            else:
                removed = self.removed(named)
                terms = {key: term for key, term in terms.items() if key not in removed}
            sign = self.take("+", "-")
        return terms

    def removed(self, named: Mapping[Part, None]) -> Terms:
        """Read what follows a minus sign. A misspelt term would otherwise quietly stay in."""
        if re.fullmatch(NUMBER, self.peek()) and self.peek() not in ("0", "1"):
            raise SimkitError(
                f"in a formula, - removes a term, and {self.peek()} is none. "
                f"Put arithmetic inside I(), as in I(x - {self.peek()})."
            )
        terms = self.product()
        _check_operands("-", terms)
        strangers = [part.name for part in _parts(terms) if part not in named]
        if any(token.text == DOT for token in self.tokens):
            strangers = [name for name in strangers if name not in self.set_aside]
        if strangers:
            cause = unknown("term", strangers[0], [part.name for part in named])
            raise SimkitError(f"- has nothing to remove: {cause} For a difference, write I(x - z).")
        return terms

    def product(self) -> Terms:
        start, terms = self.place, self.nesting()
        while sign := self.take("*", "/"):
            right = self.nesting()
            self.check(sign, terms, right, start)
            if sign == "*":
                terms = _distinct([*terms.values(), *right.values(), *_crossed(terms, right).values()])
            else:
                terms = _distinct([*terms.values(), *_crossed(_all_of(terms), right).values()])
        return terms

    def nesting(self) -> Terms:
        start, terms = self.place, self.interaction()
        while self.take("%in%"):
            right = self.interaction()
            self.check("%in%", terms, right, start)
            terms = _crossed(terms, _all_of(right))
        return terms

    def interaction(self) -> Terms:
        start, terms = self.place, self.power()
        while self.take(":"):
            right = self.power()
            self.check(":", terms, right, start)
            terms = _crossed(terms, right)
        return terms

    def power(self) -> Terms:
        start, base = self.place, self.operand()
        if not self.take("^"):
            return base
        self.check("^", base, base, start)
        if not re.fullmatch("[1-9][0-9]{0,8}", order := self.peek()):
            raise SimkitError(
                "in a formula, ^ takes a whole number from 1: the highest order of interaction. "
                "Put a power inside I(), as in I(x^0.5)."
            )
        self.take(order)
        terms = base
        for _ in range(min(int(order), len(base)) - 1):
            terms = _crossed(terms, base)
        return terms

    def operand(self) -> Terms:
        start = self.place
        if self.take("("):
            self.depth += 1
            if self.depth > MAX_DEPTH:
                raise SimkitError(f"the formula is nested more than {MAX_DEPTH} deep.")
            terms = self.sum()
            if not self.take(")"):
                raise self.unexpected()
            if not terms and not self.has_block(start):
                raise SimkitError(
                    f"in the formula {self.text[:200]!r}, a pair of brackets is left with no term."
                )
            self.depth -= 1
            return terms
        if not self.peek() or (parts := self.tokens[self.place].parts) is None:
            raise self.unexpected()
        self.place += 1
        return _distinct((part,) for part in parts)

    def check(self, sign: str, left: Terms, right: Terms, start: int) -> None:
        """Refuse `x^2` and `x * x`, which R reduces to `x`. A block may have one column in some scenario."""
        _check_operands(sign, left | right)
        if len(left) == 1 and left.keys() == right.keys() and not self.has_block(start):
            raise SimkitError(
                f"in a formula, {sign} crosses terms, so it would leave "
                f"{':'.join(part.name for part in _parts(left))} as it is. "
                "Put a power inside I(), as in I(x^2)."
            )

    def has_block(self, start: int) -> bool:
        return any(token.is_block for token in self.tokens[start : self.place])

    def is_intercept(self, ahead: int) -> bool:
        return self.depth == 0 and self.peek(ahead) in ("0", "1") and self.peek(ahead + 1) in ("+", "-", "")

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.place + ahead].text if self.place + ahead < len(self.tokens) else ""

    def take(self, *signs: str) -> str:
        """Step over the next token and give it, if it is one of `signs`."""
        if (sign := self.peek()) not in signs:
            return ""
        self.place += 1
        return sign

    def unexpected(self) -> SimkitError:
        found = "|" if _Token("|") in self.tokens else self.peek()
        if found in _HINTS:
            hint = _HINTS[found]
        elif re.fullmatch(NUMBER, found):
            hint = f"{found} is no term. {_ARITHMETIC}"
        else:
            hint = (
                f"{found!r} is out of place. Terms are joined by + - * : / ^ or %in%, "
                "and a name with spaces or signs goes in `backticks`."
            )
        return SimkitError(f"cannot read the formula {self.text[:200]!r}. {hint}")


def _check_operands(sign: str, terms: Terms) -> None:
    if special := [part.name for part in _parts(terms) if part.is_offset_or_strata]:
        hint = " To subtract an offset, write + offset(-t)." if sign == "-" else ""
        raise SimkitError(
            f"{special[0]} can only be added to a formula with +, so it cannot be used with {sign}.{hint}"
        )


def _distinct(terms: Iterable[Term]) -> Terms:
    found: Terms = {}
    for term in terms:
        found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
    return found


def _parts(terms: Terms) -> Term:
    return tuple(dict.fromkeys(part for term in terms.values() for part in term))


def _all_of(terms: Terms) -> Terms:
    """Give the one interaction of everything in `terms`, which is what `/` and `%in%` nest within."""
    return _distinct([_parts(terms)])


def _crossed(left: Terms, right: Terms) -> Terms:
    if len(left) * len(right) > _MAX_PRODUCTS:
        raise SimkitError(f"the formula expands to too many terms; the limit is {MAX_TERMS:,}.")
    return _distinct(first + second for first in left.values() for second in right.values())
