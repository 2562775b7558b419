"""Turn a function from a script or a notebook into a study's file, so that it can be keyed, sent and stored.

The file is a line of JSON that says what the function rests on, and then its pickle.
"""

import ast
import dis
import io
import json
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from hashlib import sha256
from pathlib import Path
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any

lazy import cloudpickle
lazy from numba import jit
lazy from numba.extending import is_jitted

from simkit.errors import SimkitError
from simkit.language.user_imports import Imports, Module, find_imports, is_installed

_CACHED = type(lru_cache(len))
_INCIDENTAL = frozenset({
    "__doc__", "__module__", "__dict__", "__weakref__", "__firstlineno__", "__annotations__", "__annotate__",
    "__annotate_func__", "__annotations_cache__", "__builtins__", "__loader__", "__spec__", "__cached__",
    "__file__", "__path__", "__slotnames__", "__warningregistry__", "_abc_impl",
})  # fmt: skip


def as_file(function: Callable[..., Any]) -> tuple[str, bytes]:
    """Give a reference such as `mine-1f3a.pickle:mine`, whose hash is of all that it reads, and the file."""
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    name = name if name.isidentifier() else "function"
    try:
        reading = _Reading()
        fingerprint = reading.digest(function)
        payload = _pickled(function, reading.own_modules)
    except Exception as error:  # pickling has no class of error of its own
        cause = f"`{reading.latest}`, which it reads," if reading.latest else "something that it holds"
        raise SimkitError(
            f"the function {name} cannot be sent to workers, because {cause} cannot be copied ({error}). "
            "Make that value inside the function, or pass plain values in `options`."
        ) from None
    imports = find_imports(
        ast.parse("\n".join(f"import {each}" for each in sorted(reading.imports))), lambda _: None
    )
    header = {
        "modules": [(each.name, each.path, each.source.decode("latin-1")) for each in imports.modules],
        "packages": imports.packages,
        "texts": sorted(reading.texts),
    }
    return f"{name}-{fingerprint[:16]}.pickle:{name}", json.dumps(header).encode() + b"\n" + payload


def rests_on(file: bytes) -> tuple[Imports, str]:
    """Give what such a file's function imports, and the text in it that may name data files."""
    header = json.loads(file.partition(b"\n")[0])
    modules = tuple(Module(name, path, source.encode("latin-1")) for name, path, source in header["modules"])
    return Imports(modules, tuple(map(tuple, header["packages"]))), repr(header["texts"])


def function_in(file: bytes) -> Any:
    return pickle.loads(file.partition(b"\n")[2])


def _pickled(function: Any, own_modules: set[ModuleType]) -> bytes:
    """Copy the user's own modules too: a worker may lack them, and their files may have changed since."""

    class Copier(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, _CACHED) and _is_own(value.__module__):
                return _cached, (value.__wrapped__, value.cache_parameters())
            # Loading in this process must make a copy, where numba and cloudpickle would find the original.
            if is_jitted(value) and _is_own(value.__module__):
                return _jitted, (value.py_func, value.targetoptions)
            reduced = super().reducer_override(value)
            if isinstance(value, type) and isinstance(reduced, tuple) and "skeleton" in reduced[0].__name__:
                *definition, _tracking_id, extra = reduced[1]
                return reduced[0], (*definition, None, extra), *reduced[2:]
            return reduced

    registered = cloudpickle.list_registry_pickle_by_value()
    added = [
        each
        for each in own_modules
        if each.__name__ not in registered and sys.modules.get(each.__name__) is each
    ]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        Copier(file := io.BytesIO()).dump(function)
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _jitted(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return jit(**options)(function)


def _is_own(module: str | None) -> bool:
    """Tell the user's code from simkit's, the standard library's and an installed package's."""
    top = (module or "__main__").partition(".")[0]
    if top == "__main__":  # a notebook's may have the file of the kernel's launcher
        return True
    if top == "simkit" or top in sys.stdlib_module_names:
        return False
    found = sys.modules.get(top)
    path = getattr(found, "__file__", None) or next(iter(getattr(found, "__path__", ())), None)
    return path is None or not (is_installed(Path(path)) or Path(path).suffix in (".so", ".pyd"))


class _Reading:
    """Hash a function with all that it reads, but not where or when it was typed.

    A pickle will not do, as it holds file names, line numbers, and sets in an order that varies.
    """

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.own_modules: set[ModuleType] = set()
        self.texts: set[str] = set()
        self.latest = ""  # the global that is being read
        self._seen: dict[int, tuple[int, Any]] = {}

    def digest(self, value: Any) -> str:
        reading, hashed = self, sha256()

        class Hasher(pickle.Pickler):
            def persistent_id(self, part: Any) -> Any:
                return reading.stand_in(part)

        hasher = Hasher(type("File", (), {"write": hashed.update})(), protocol=5)
        hasher.fast = (
            True  # without a memo, so that equal values hash alike whether or not they are one object
        )
        hasher.dump(value)
        return hashed.hexdigest()

    def stand_in(self, value: Any) -> Any:
        """Give what is hashed in a value's place, or None to hash it as it is pickled."""
        if isinstance(value, str):
            if len(value) <= 200:
                self.texts.add(str(value))
            return None
        if isinstance(value, Path):
            return ["Path", str(value)]
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if isinstance(value, MappingProxyType):
            return dict(value)
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, GetSetDescriptorType | MemberDescriptorType):
            return [value.__name__]
        if isinstance(value, staticmethod | classmethod):
            return [type(value).__name__, value.__func__]
        is_wrapper = (
            isinstance(value, _CACHED)
            or type(value).__module__.startswith("numba.")
            and hasattr(value, "__wrapped__")
        )
        if not (is_wrapper or isinstance(value, FunctionType | type | ModuleType)):
            # A second visit to one of the user's objects may be the start of a cycle.
            return (
                self._visit(value) if hasattr(value, "__dict__") and _is_own(type(value).__module__) else None
            )
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        if is_wrapper:
            home = value.__wrapped__.__module__
        elif isinstance(value, FunctionType) and _is_own(value.__globals__.get("__name__", "builtins")):
            home = value.__globals__["__name__"]  # whatever functools.wraps has made it say
        is_nested = isinstance(value, FunctionType) and "<" in value.__code__.co_qualname
        if not _is_own(home):
            self.imports.add(str(home))
            if not is_nested:  # or a library's decorator would hide the function in its closure
                return [f"{home}:{getattr(value, '__qualname__', '')}"]
        elif home in sys.modules and home != "__main__":
            self.own_modules.add(sys.modules[home])
        if earlier := self._visit(value):
            return earlier
        if is_wrapper:
            return [
                value.__wrapped__,
                repr(getattr(value, "targetoptions", "")),
                getattr(value, "is_batched", False),
            ]
        if isinstance(value, FunctionType):
            return self._function(value)
        members = {name: each for name, each in vars(value).items() if name not in _INCIDENTAL}
        return [value.__name__, getattr(value, "__bases__", ()), members]

    def _visit(self, value: Any) -> list[int] | None:
        """Note a value, and give its number if it was met before."""
        if id(value) in self._seen:
            return [self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        return None

    def _function(self, function: FunctionType) -> Any:
        read = {}
        for name in dict.fromkeys(self._globals(function.__code__)):
            if name in function.__globals__ and _is_own(function.__globals__.get("__name__")):
                self.latest = name
                read[name] = self.digest(eval(name, function.__globals__))  # which settles a lazy import
        self.latest = ""
        cells = [each.cell_contents for each in function.__closure__ or ()]
        return [
            function.__code__,
            function.__defaults__,
            function.__kwdefaults__,
            cells,
            read,
            vars(function),
        ]

    def _globals(self, code: CodeType) -> Iterator[str]:
        module = ""
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                yield instruction.argval
            elif instruction.opname == "IMPORT_NAME" and (module := instruction.argval):
                self.imports.add(module)
            elif instruction.opname == "IMPORT_FROM" and module:
                self.imports.add(f"{module}.{instruction.argval}")
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                yield from self._globals(inner)

    def _code(self, code: CodeType) -> Any:
        """Go by the instructions, in which a docstring has no part."""
        steps = [
            (each.opname, each.argval, each.argrepr if "OP" in each.opname else "")
            for each in dis.get_instructions(code)
        ]
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return [steps, arguments, code.co_argcount, code.co_freevars, code.co_exceptiontable]
