"""Read an expression's text into a tree, through an allow-list over Python's grammar. Nothing is run."""

import ast
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from simkit.errors import SimkitError, counted, unknown
from simkit.language.distributions import DISTRIBUTIONS
from simkit.language.functions import FUNCTIONS
from simkit.language.tree import Call, Name, Node

MAX_LENGTH = 20_000
MAX_DEPTH = 100

# What word processors and PDFs make of plain signs.
TYPOGRAPHY = str.maketrans(
    dict.fromkeys("−–—‐‑", "-")
    | dict.fromkeys("“”„", '"')
    | dict.fromkeys("‘’", "'")
    | dict.fromkeys("\u00a0\u202f\t\n\r", " ")
    | {"×": "*", "≤": "<=", "≥": ">=", "≠": "!="}
)
NUMBER = r"(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
WORD = r"[^\W\d][\w.]*"
LABEL = r""""[^"]*"|'[^']*'|“[^”]*”|„[^“”]*[“”]|‘[^’]*’"""
TOKEN = re.compile(
    rf"(?P<label>{LABEL})|`(?P<quoted>[^`]+)`"
    rf"|(?P<number>{NUMBER.replace('[-+]', '[-+−–]')})|(?P<word>{WORD})|(?P<sign>.)",
    re.DOTALL,
)
KEYWORDS = ("and", "or", "not", "if", "else", "in")
CONSTANTS = frozendict({"true": 1.0, "false": 0.0, "inf": math.inf})
_SYMBOLS = frozendict[type, str]({
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.And: "and", ast.Or: "or", ast.Eq: "==", ast.NotEq: "!=",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
})  # fmt: skip
_HINTS = frozendict(
    {
        r"%in%": "Write `g in [1, 2]` in place of %in%.",
        r"%/?%": "Write % for a remainder and // for a whole quotient.",
        r"&": "Write `and` in place of &.",
        r"\|": "Write `or` in place of |.",
        r"!(?!=)": "Write `not` in place of !.",
        r"\d *%$": "Write a percentage as a proportion, such as 0.05.",
        r"\d,\d": "Numbers take a decimal point and no thousands separator, as in 1234.5; "
        "a list is [20, 50].",
        r"^[^(]*[^=<>!]=[^=]": "Compare with ==.",
        r"\d *: *\d": "Write a sequence as seq(1, 4, 1), and a ratio as 1/4.",
        r"^[^(\[]*,": "Put several values in square brackets, as in [20, 50].",
    }
)
# R's spellings. The nearest name would mislead: to plogis it is logit, the inverse.
_R_FUNCTIONS = frozendict({
    "c": "[1, 2, 3]", "factor": "C(x)", "as.factor": "C(x)", "relevel": "C(x, reference=1)",
    "ifelse": "where(condition, a, b)", "is.na": "missing(x)", "ln": "log(x)",
    "plogis": "expit(x)", "qlogis": "logit(p)", "pmin": "min(a, b)", "pmax": "max(a, b)",
    "poly": "x + I(x^2)", "rnorm": "normal(mean, sd)", "runif": "uniform(low, high)",
    "rbinom": "bernoulli(p) or binomial(trials, p)", "rpois": "poisson(mean)",
})  # fmt: skip

# Calls that only some places allow, with their parameters and defaults. Their meaning is the caller's.
SPECIAL: frozendict[str, Mapping[str, Node | None]] = frozendict(
    {
        **{
            name: {**each.defaults, **({"lower": -math.inf, "upper": math.inf} if each.cdf else {})}
            for name, each in DISTRIBUTIONS.items()
        },
        "groups": {"size": None, "count": None},
        "risk": {"variable": None},
        "quantile": {"expression": None, "q": None},
        "seq": {"start": None, "stop": None, "step": 1.0},
        "ar1": {"r": None},
        "sum": {"expression": None},
        "mean": {"expression": None},
        "I": {"expression": None},
        "C": {"expression": None, "levels": (), "reference": ()},
        "scale": {"expression": None},
        "offset": {"expression": None},
        "strata": {},
    }
)


def read_tree(text: str, special: Collection[str]) -> Node:
    """Parse `text`, which may call the plain functions and those in `special`."""
    if len(text) > MAX_LENGTH:
        raise SimkitError(f"an expression has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    python, tokens = as_python(text)
    atoms = [_atom(token) for token in tokens]
    try:
        return _Reader(atoms, special).node(ast.parse(python, mode="eval").body, 0)
    except RecursionError, MemoryError:
        raise SimkitError(f"an expression is nested more than {MAX_DEPTH} deep. Split it up.") from None
    except SyntaxError, ValueError:
        hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, text)]
        if text.count("(") != text.count(")"):
            hints.insert(0, "Its brackets do not match.")
        hints.append("An expression holds numbers, names, quoted labels, operators and simkit's functions.")
        shown = text if len(text) < 200 else text[:200] + "..."
        raise SimkitError(f"cannot read the expression {shown!r}. {hints[0]}") from None


def as_python(text: str, caret: str = "**") -> tuple[str, list[re.Match[str]]]:
    """Swap the i-th name, number or label for `_i`, so that `lambda` and `body.mass` are plain names."""
    pieces: list[str] = []
    atoms: list[re.Match[str]] = []
    for token in TOKEN.finditer(text):
        if token["sign"]:
            pieces.append({"^": caret, "#": "?", "\\": "?"}.get(token[0], token[0].translate(TYPOGRAPHY)))
        elif token["word"] in KEYWORDS:
            pieces.append(f" {token[0]} ")
        else:
            pieces.append(f" _{len(atoms)} ")
            atoms.append(token)
    return "".join(pieces).strip(), atoms


def _atom(token: re.Match[str]) -> Node:
    if token["word"]:
        return CONSTANTS.get(token[0].lower(), Name(token[0]))
    if token["number"]:
        return float(token[0].translate(TYPOGRAPHY).replace("_", ""))
    return token[0][1:-1] if token["label"] else Name(token["quoted"])


@dataclass
class _Reader:
    atoms: list[Node]
    special: Collection[str]

    def node(self, syntax: ast.expr, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise RecursionError

        def read(*children: ast.expr) -> tuple[Node, ...]:
            return tuple([self.node(child, depth + 1) for child in children])

        match syntax:
            case ast.Name(id=placeholder):
                return self.atoms[int(placeholder[1:])]
            case ast.List(elts=items):
                return read(*items)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return read(operand)[0]
            case ast.UnaryOp(op=ast.USub() | ast.Not() as sign, operand=operand):
                return Call("not" if isinstance(sign, ast.Not) else "negative", read(operand))
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _SYMBOLS:
                return Call(_SYMBOLS[type(sign)], read(left, right))
            case ast.BoolOp(op=word, values=values):
                return Call(_SYMBOLS[type(word)], read(*values))
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return Call("where", read(test, body, otherwise))
            case ast.Compare(left=left, ops=signs, comparators=others):
                return _comparison(signs, read(left, *others))
            case ast.Call(func=ast.Name(id=placeholder), args=arguments, keywords=keywords):
                named = {self.word(keyword.arg): read(keyword.value)[0] for keyword in keywords}
                if len(named) == len(keywords):
                    return self.call(self.word(placeholder), read(*arguments), named)
        raise SyntaxError

    def word(self, placeholder: str | None) -> str:
        atom = self.atoms[int(placeholder[1:])] if placeholder else None
        if not isinstance(atom, Name):
            raise SyntaxError
        return atom.name

    def call(self, name: str, arguments: tuple[Node, ...], named: dict[str, Node]) -> Node:
        if name in FUNCTIONS:
            _, fewest, most = FUNCTIONS[name]
            if name == "round" and "digits" in named:
                arguments += (named.pop("digits"),)
            if named or not fewest <= len(arguments) <= most:
                least = "" if fewest == most else f"{fewest} to "
                raise SimkitError(f"{name}() takes {least}{counted(most, 'unnamed argument')}.")
            return Call(name, arguments)
        if name not in self.special:
            if name in SPECIAL:
                raise SimkitError(f"{name}() cannot be used here.")
            if name in _R_FUNCTIONS:
                raise SimkitError(f"unknown function {name!r}. Write {_R_FUNCTIONS[name]}.")
            raise SimkitError(unknown("function", name, [*FUNCTIONS, *sorted(self.special)]))
        if name in ("groups", "strata") and arguments and not named:
            return Call(name, arguments)
        if name == "categorical" and not named and len(arguments) > 1:
            return Call(name, arguments)
        arguments = _in_order(name, arguments, named)
        if name == "categorical":
            if not isinstance(arguments[0], tuple) or len(arguments[0]) < 2:
                raise SimkitError("categorical() takes a list, as in categorical([0.5, 0.3, 0.2]).")
            return Call(name, arguments[0])
        return Call("equal_groups" if name == "groups" else name, arguments)


def _comparison(signs: list[ast.cmpop], operands: tuple[Node, ...]) -> Node:
    if len(signs) == 1 and isinstance(signs[0], ast.In | ast.NotIn):
        among = Call("in", operands)
        return among if isinstance(signs[0], ast.In) else Call("not", (among,))
    if any(type(sign) not in _SYMBOLS for sign in signs):
        raise SyntaxError
    symbols = [_SYMBOLS[type(sign)] for sign in signs]
    if len(symbols) == 1:
        return Call(symbols[0], operands)
    rest = [part for pair in zip(symbols, operands[1:], strict=True) for part in pair]
    return Call("chain", (operands[0], *rest))


def _in_order(name: str, arguments: tuple[Node, ...], named: dict[str, Node]) -> tuple[Node, ...]:
    defaults = SPECIAL[name]
    # Limits are taken by name only: normal(0,5, 1) is a decimal comma, not a truncated normal.
    positional = [
        parameter for parameter in defaults if parameter not in ("lower", "upper", "levels", "reference")
    ]
    usage = f"{name}({', '.join(positional)})"
    if len(arguments) > len(positional) or not defaults:
        raise SimkitError(f"{usage} was given {len(arguments)} unnamed arguments. Is there a decimal comma?")
    given = dict(zip(positional, arguments, strict=False))
    for parameter in named:
        if parameter not in defaults:
            raise SimkitError(f"in {name}(): {unknown('parameter', parameter, defaults)}")
        if parameter in given:
            raise SimkitError(f"{usage} was given {parameter} twice.")
    filled = {**defaults, **given, **named}
    if missing := [parameter for parameter, value in filled.items() if value is None]:
        raise SimkitError(f"{usage} needs its {missing[0]}.")
    return tuple(value for value in filled.values() if value is not None)
