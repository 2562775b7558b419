"""A user's own function, named as `path/to/file.py:function`, or given itself."""

import ast
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from types import ModuleType
from typing import Any

from simkit.errors import SimkitError, unknown
from simkit.language.live_functions import function_in
from simkit.language.user_imports import Imports, importable

REFERENCE = re.compile(r"(?P<file>.+\.(?:py|pickle|[Rr])):(?P<function>[\w.]+)")


def batched[F: Callable[..., Any]](function: F) -> F:
    """Mark a method that takes many replicates at once: `data["x"]` is then replicates by rows."""
    vars(function)["is_batched"] = True
    return function


@dataclass(frozen=True, eq=False)
class UserFunction:
    """A function with its file's text, so that a worker on another machine can run it."""

    file: str
    name: str
    source: bytes
    options: Mapping[str, Any]
    imports: Imports

    @property
    def definition(self) -> str:
        """Write what the function's own file makes of it, without running it."""
        code = self.file if self.is_pickled else sha256(self._code.encode()).hexdigest()
        return repr((self.name, code, sorted(self.options.items())))

    @property
    def is_pickled(self) -> bool:
        """Tell a function that was given itself. The name of its file is then a hash of it."""
        return self.file.endswith(".pickle")

    @property
    def is_batched(self) -> bool:
        if not self.mentions("batched"):  # which spares running the file
            return False
        with self.loaded() as function:
            return getattr(getattr(function, "func", function), "is_batched", False)

    def mentions(self, word: str) -> bool:
        own = self.source if self.is_pickled else self._code.encode()
        return any(word.encode() in text for text in (own, *(each.source for each in self.imports.modules)))

    @property
    def _code(self) -> str:
        return code_used(self.file, self.name, self.source)

    @contextmanager
    def loaded(self) -> Iterator[Callable[..., Any]]:
        """Run the file, once in each process, and give the function while its imports can be found."""
        modules = _loaded_modules(self.source, self.imports)
        with importable(self.imports.modules, modules):
            try:
                if self.is_pickled:
                    function = _unpickled(self.source)
                else:
                    function = getattr(_module(self.file, self.source, self.imports), self.name)
            except Exception as error:
                raise SimkitError(
                    f"cannot load {self.file}:{self.name}: {type(error).__name__}: {error}"
                ) from None
            yield function


@lru_cache(maxsize=256)
def code_used(file: str, name: str, source: bytes) -> str:
    """Give the file without its comments and without the functions that `name` never reaches."""
    try:
        statements = ast.parse(source, file).body
    except (SyntaxError, ValueError) as error:
        raise SimkitError(f"{file} is not valid Python: {error}") from None
    spare = [each for each in statements if isinstance(each, ast.FunctionDef) and not each.decorator_list]
    defined = [each.name for each in statements if isinstance(each, ast.FunctionDef)]
    reached = {name}
    while True:
        used = [each for each in statements if each not in spare or getattr(each, "name", "") in reached]
        code = "\n".join(map(ast.unparse, used))
        words = set(re.findall(r"\w+", code))
        if name not in words:
            raise SimkitError(f"in {file}: {unknown('function', name, defined)}")
        if words & {"globals", "getattr", "eval", "vars"}:  # these can reach a function without naming it
            words |= set(defined)
        if words <= reached:
            return code
        reached |= words


_unpickled = lru_cache(maxsize=16)(function_in)


@lru_cache(maxsize=256)
def _loaded_modules(source: bytes, imports: Imports) -> dict[str, ModuleType]:
    return {}


@lru_cache(maxsize=256)
def _module(file: str, source: bytes, imports: Imports) -> ModuleType:
    module = ModuleType(f"simkit_user_{sha256(source).hexdigest()[:16]}")
    module.__file__ = file
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    linecache.cache[file] = (len(source), None, source.decode(errors="replace").splitlines(True), file)
    exec(compile(source, file, "exec"), module.__dict__)
    return module
