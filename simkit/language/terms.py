"""What a term's name stands for, so that terms match however they are spelt."""

import ast
import keyword
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

from simkit.errors import SimkitError
from simkit.language.expressions import parse
from simkit.language.parsing import CONSTANTS, LABEL, NUMBER, TYPOGRAPHY, WORD, as_python
from simkit.language.tree import Call, Name, Node, spell

WRAPPERS = frozenset({"I", "C", "scale", "offset", "strata"})
_LEVEL = re.compile(r"(.+?)\[T\.(.*)\]")


def find_term(name: str, terms: Sequence[str]) -> int | None:
    """Give the place of a term among `terms`, or None."""
    if name in terms:
        return terms.index(name)
    key = term_key(name)
    return next((place for place, term in enumerate(terms) if term_key(term) == key), None)


def name_of_call(text: str) -> str:
    """Name a call in a formula, with regular spacing and quotes. The name always parses as the text does."""
    # Stored results name terms as Python prints them, with ^ as a loose operator. That name is kept unless it
    # loses a bracket that matters.
    with suppress(SyntaxError, SimkitError, RecursionError):
        name = _with_atoms(*_reprinted(text, "^"))
        if parse(name, WRAPPERS) == parse(text, WRAPPERS):
            return name
    python, atoms = _reprinted(text, "**")
    return _with_atoms(python.replace("**", "^"), atoms)


def _reprinted(text: str, caret: str) -> tuple[str, list[re.Match[str]]]:
    python, atoms = as_python(text, caret)
    return ast.unparse(ast.parse(python, mode="eval")), atoms


def _with_atoms(python: str, atoms: Sequence[re.Match[str]]) -> str:
    return re.sub(r"_(\d+)", lambda placeholder: _atom_name(atoms[int(placeholder[1])]), python)


def _atom_name(token: re.Match[str]) -> str:
    if token["number"]:
        digits = token[0].translate(TYPOGRAPHY).replace("_", "")
        return (digits.lstrip("0") or "0") if digits.isdigit() else repr(float(digits))
    if token["label"]:
        label = token[0][1:-1]
        return next((quote + label + quote for quote in "'\"" if quote not in label), token[0])
    name = token["quoted"] or ""
    is_plain = name.isidentifier() and re.fullmatch(WORD, name)
    return name if is_plain and not keyword.iskeyword(name) and name.lower() not in CONSTANTS else token[0]


@lru_cache(maxsize=8192)
def term_key(name: str) -> tuple[str, ...]:
    """Give one key for `x:z`, `z:x` and `I(x * z)`, and one for `I(z^2)` and `I(z**2)`."""
    return product_key(multiplicands(name))


def product_key(parts: Iterable[Node]) -> tuple[str, ...]:
    """Give the key of the column that is the product of `parts`."""
    return tuple(sorted(spell(node, 12) for part in parts for node in factors_of(part)))


@lru_cache(maxsize=8192)
def multiplicands(name: str) -> tuple[Node, ...]:
    """Give the parts whose product is a term's column. The intercept has none."""
    return tuple(node for part in split_term(name) for node in factors_of(_part(part)))


def split_term(name: str) -> list[str]:
    """Split an interaction at the colons that stand outside brackets."""
    parts, depth = [""], 0
    for piece in re.findall(rf"`[^`]*`|\[T\.[^\]]*\]|{LABEL}|.", name, re.DOTALL):
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        if piece == ":" and depth == 0:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts if part.strip() != "Intercept"]


def _part(text: str) -> Node:
    if coded := _LEVEL.fullmatch(text):
        digits = coded[2].translate(TYPOGRAPHY)
        is_number = re.fullmatch(f"-?{NUMBER}", digits) and not re.search(r"_|^0\d", digits)
        level: Node = float(digits) if is_number else coded[2]
        match _part(coded[1]):
            case Call("C", (variable, (), ())):
                return Call("==", (variable, level))
            case Call("C", _) as recoded:  # against another reference level, it is another contrast
                return Call("C", (recoded, level))
            case variable:
                return Call("==", (variable, level))
    try:
        return parse(text, WRAPPERS).root
    except SimkitError:  # a column's own name, such as `body mass (g)`
        return Name(text)


def factors_of(node: Node) -> list[Node]:
    """Split a product or a small power into what it multiplies."""
    match node:
        case Call("I", (inner,)):
            return factors_of(inner)
        case Call("*", (left, right)):
            return factors_of(left) + factors_of(right)
        case Call("**", (Name() as base, float(power))) if power in (1, 2, 3, 4):
            return [base] * int(power)
    return [node]
