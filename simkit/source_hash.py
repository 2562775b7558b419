"""Hash simkit's own code, so that stored fits and compiled kernels last just as long as it stays the same."""

import hashlib
import re
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(r"^ *(?:lazy )?from (simkit[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
# A docstring, a string, which may hold a # and must stay, or a comment. Parsing would take half a second.
_LONG = "|".join(f"{quote * 3}(?s:.*?){quote * 3}" for quote in "'\"")
_SHORT = "|".join(rf"{quote}(?:[^{quote}\\\n]|\\.)*{quote}" for quote in "'\"")
_PIECE = re.compile(rf"(?:\A|(?<=:\n)) *(?:{_LONG})|({_LONG}|{_SHORT})|#.*")


@cache
def source_hash(*modules: str) -> str:
    """Hash modules with all that they import, but for a catalogue, whose entries are hashed where used."""
    found: set[str] = set()
    waiting = set(modules)
    while waiting:
        found |= waiting
        imported = {each for name in waiting for each in imports_of(name)}
        waiting = {name for name in imported - found if not name.endswith(".catalogue")}
    return hashlib.sha256("".join(map(code_of_module, sorted(found))).encode()).hexdigest()[:16]


@cache
def imports_of(module: str) -> set[str]:
    statements = _IMPORT.findall(code_of_module(module))
    submodules = {f"{home}.{name}" for home, names in statements for name in re.findall(r"\w+", names)}
    return {home for home, _ in statements} | set(filter(code_of_module, submodules))


@cache
def code_of_module(module: str) -> str:
    """Give a module's text without its comments, docstrings and blank lines."""
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    lines = _PIECE.sub(r"\1", path.read_text(encoding="utf-8")).splitlines() if path.is_file() else []
    return "".join(f"{line.rstrip()}\n" for line in lines if line.strip())
