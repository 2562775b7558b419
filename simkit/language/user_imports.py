"""Find all that a user's file imports, so that any change refits, and workers get the same code."""

import ast
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from hashlib import sha256
from importlib import invalidate_caches
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
lazy from importlib import metadata

_ONE_AT_A_TIME = threading.RLock()  # sys.modules is shared by the threads of a Dask worker


class Module(NamedTuple):
    name: str
    path: str
    source: bytes


class Imports(NamedTuple):
    """What a file imports, however indirectly, beyond the standard library and simkit."""

    modules: tuple[Module, ...] = ()  # the user's own, which travel with the function
    packages: tuple[tuple[str, str], ...] = ()  # any other, with what identifies its contents
    files: tuple[tuple[str, str], ...] = ()  # that the code names, with their hashes

    @property
    def definition(self) -> object:
        return (
            [(each.name, _without_comments(each.source)) for each in self.modules],
            self.packages,
            self.files,
        )


def find_imports(code: ast.AST, beside: Callable[[str], Module | None]) -> Imports:
    """Follow a file's imports. `beside` gives the module of a name from the file's own folder, if any."""
    invalidate_caches()  # the file may be newer than this process's listing of its folder
    modules: dict[str, Module] = {}
    packages: dict[str, str] = {}
    waiting, seen = _imported(code, ""), {"simkit", "__main__"}
    while waiting:
        name = min(waiting)  # a package comes before its modules
        waiting.remove(name)
        top = name.partition(".")[0]
        if name in seen or top == "simkit" or top in sys.stdlib_module_names or top in packages:
            continue
        seen.add(name)
        module = beside(name) or _on_the_path(name, modules)
        if module:
            modules[name] = module
            package = name if _is_package(module) else name.rpartition(".")[0]
            with suppress(SyntaxError, ValueError):  # importing it will say what is wrong
                waiting |= _imported(ast.parse(module.source), package)
        elif name == top:
            packages |= _installed(name)
    return Imports(tuple(sorted(modules.values())), tuple(sorted(packages.items())))


def is_importable(name: str) -> bool:
    """Tell whether Python would find a module, or a package with an __init__.py."""
    return any(path.is_file() or (path / "__init__.py").is_file() for path in _paths_of(name))


@contextmanager
def importable(modules: Iterable[Module], loaded: dict[str, ModuleType]) -> Iterator[None]:
    """Let imports find just these sources, and then leave no trace. `loaded` keeps them for the next time."""
    finder = _Finder({module.name: module for module in modules})

    def take_out() -> dict[str, ModuleType]:
        ours = [name for name in sys.modules if name.partition(".")[0] in finder.modules]
        return {name: sys.modules.pop(name) for name in ours}

    if not finder.modules:
        yield
        return
    with _ONE_AT_A_TIME:
        others = take_out()
        sys.modules.update(loaded)
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)
            loaded.update(take_out())
            sys.modules.update(others)


class _Finder:
    def __init__(self, modules: Mapping[str, Module]) -> None:
        self.modules = modules

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        loader: Any = self
        module = self.modules[name]
        spec = ModuleSpec(name, loader, origin=module.path)
        spec.has_location = True
        if _is_package(module):
            spec.submodule_search_locations = [str(Path(module.path).parent)]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python."""

    def exec_module(self, module: ModuleType) -> None:
        _, path, source = self.modules[module.__name__]
        exec(compile(source, path, "exec"), module.__dict__)


def _imported(code: ast.AST, package: str) -> set[str]:
    """Name what may be a module among all that the code imports, with the packages that hold it."""
    names = []
    for node in ast.walk(code):
        match node:
            case ast.Import(names=aliases):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level):
                home = ".".join(filter(None, [package.rsplit(".", level - 1)[0] if level else "", module]))
                names += [f"{home}.{alias.name}" for alias in aliases]
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                names.append(name)
    wholes = [name.split(".") for name in names]
    prefixes = [parts[:end] for parts in wholes for end in range(1, len(parts) + 1)]
    return {".".join(parts) for parts in prefixes if all(map(str.isidentifier, parts))}


def _on_the_path(name: str, known: Mapping[str, Module]) -> Module | None:
    """Find plain Python that is not installed, as on PYTHONPATH or in an editable install."""
    parent = name.rpartition(".")[0]
    if parent and not (parent in known and _is_package(known[parent])):
        return None
    if parent:
        folder = Path(known[parent].path).parent / name.rpartition(".")[2]
        files = [path for path in (folder / "__init__.py", folder.with_suffix(".py")) if path.is_file()]
        if not files:
            return Module(name, str(folder / "__init__.py"), b"") if folder.is_dir() else None
        return Module(name, str(files[0]), files[0].read_bytes())
    paths = _paths_of(name)
    if not paths or is_installed(paths[0]) or any(_compiled_files(paths[0])):
        return None
    if paths[0].is_dir():
        init = paths[0] / "__init__.py"
        return Module(name, str(init), init.read_bytes() if init.is_file() else b"")
    return Module(name, str(paths[0]), paths[0].read_bytes())


def _paths_of(name: str) -> list[Path]:
    """Give the file or the folder that `import name` would read now."""
    specs = (finder.find_spec(name, None) for finder in sys.meta_path)
    spec = next(filter(None, specs), None)
    found = (list(spec.submodule_search_locations or ()) or [spec.origin or ""]) if spec else []
    return [Path(path) for path in found if path and Path(path).exists()]


def _installed(name: str) -> dict[str, str]:
    """Identify a package, and all that it requires, by the hashes that were recorded at installation."""
    paths = _paths_of(name)
    if not paths:
        return {name: "missing"}
    owners = _owners(name) if is_installed(paths[0]) else []
    if not owners:
        files = sorted([*paths[0].rglob("*.py"), *_compiled_files(paths[0])]) or paths[:1]
        return {name: sha256(b"".join(path.read_bytes() for path in files if path.is_file())).hexdigest()}
    # A package that was upgraded after this process imported it still runs as it was.
    running = str(getattr(sys.modules.get(name), "__version__", ""))
    is_stale = re.fullmatch(r"[\d.]+", running) and running not in map(metadata.version, owners)
    found = {name: running if is_stale else ""}
    while owners:
        owner = re.sub(r"[-_.]+", "-", owners.pop().lower())
        if f"({owner})" not in found:
            with suppress(metadata.PackageNotFoundError):  # it may be required on other platforms only
                installed = metadata.distribution(owner)
                found[f"({owner})"] = _contents(installed.version, installed.read_text("RECORD") or "")
                required = [
                    each for each in installed.requires or () if "extra" not in each.partition(";")[2]
                ]
                owners += [re.split(r"[^\w.-]", each)[0] for each in required]
    return found


def _owners(name: str) -> list[str]:
    try:
        return [metadata.distribution(name).name]
    except metadata.PackageNotFoundError:  # looking through them all is slow
        return list(metadata.packages_distributions().get(name, ()))


@lru_cache(maxsize=256)
def _contents(version: str, record: str) -> str:
    """Leave out what differs between two installations of one wheel: scripts, bytecode and the receipt."""
    lines = [line for line in record.splitlines() if not re.search(r"^\.\.|\.dist-info/|\.pyc,", line)]
    return f"{version} {sha256(repr(sorted(lines)).encode()).hexdigest()}"


@lru_cache(maxsize=1024)
def _without_comments(source: bytes) -> str:
    with suppress(SyntaxError, ValueError):
        source = ast.unparse(ast.parse(source)).encode()
    return sha256(source).hexdigest()


def _compiled_files(path: Path) -> Iterator[Path]:
    files = path.rglob("*") if path.is_dir() else [path]
    return (file for file in files if file.name.endswith(tuple(EXTENSION_SUFFIXES)))


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _is_package(module: Module) -> bool:
    return Path(module.path).name == "__init__.py"
