"""Resolve `file.py:function`, with the modules and files that it rests on."""

import ast
import os
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import lru_cache, partial
from hashlib import file_digest
from io import BytesIO, TextIOWrapper
from pathlib import Path, PurePath
from typing import Any

from simkit.errors import SimkitError
from simkit.language.live_functions import rests_on
from simkit.language.r_session import RError, Session
from simkit.language.user_code import REFERENCE, UserFunction, code_used
from simkit.language.user_imports import Imports, Module, find_imports, is_importable
from simkit.methods.r_function import RFunction
from simkit.numerics.random_streams import digest
from simkit.study.source import Source


def resolve_function(source: Source, reference: str, options: Mapping[str, Any]) -> UserFunction:
    named = REFERENCE.fullmatch(reference)
    if not named:
        raise SimkitError(f"{reference!r} names no function. Write path/to/file.py:function.")
    file, name = named["file"], named["function"]
    if is_r(reference):
        raise SimkitError("a function in R can be a method, but not a variable.")
    if file.endswith(".pickle"):
        if file not in source.files:
            raise SimkitError(
                f"{reference!r} stands for a function from a Python session. Give the function itself."
            )
        imports, texts = rests_on(source.files[file])
        files = _files_named(source, Path(), texts + repr(options))
        return UserFunction(file, name, source.files[file], options, imports._replace(files=files))
    content = source.file(file)
    imports = _imports(source, file, name)
    files = _files_named(
        source, (source.folder / file).parent, code_used(file, name, content) + repr(options)
    )
    for module in imports.modules:
        files += _files_named(source, Path(module.path).parent, module.source.decode(errors="replace"))
    return UserFunction(file, name, content, options, imports._replace(files=files))


def is_r(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith((".R", ".r"))


@lru_cache(maxsize=64)
def resolve_r_function(source: Source, reference: str, options: str) -> RFunction:
    """Have R read the file and those that it sources, and refuse a package that is not installed."""
    file, _, name = reference.rpartition(":")
    texts, codes, packages, waiting = {}, [], set[str](), {file: file}
    with closing(Session()) as r:
        while waiting:
            named, path = waiting.popitem()
            try:
                texts[named] = TextIOWrapper(BytesIO(source.file(path)), "utf-8-sig").read()
                code, *used = r.ask("describe", texts[named])
            except (RError, UnicodeDecodeError) as error:
                raise SimkitError(f"{path} is not valid R, saved as UTF-8: {error}") from None
            codes.append(code)
            packages.update(used)
            for other in set(re.findall(r'\bsource\((?:file = )?"([^"]+)"', code)) - texts.keys():
                waiting[other] = (PurePath(file).parent / other).as_posix()
        names = tuple(sorted({each.lstrip("?") for each in packages}))
        versions = tuple(r.ask("versions", names))
    if lacking := [each for each in names if f"{each} missing" in versions and f"?{each}" not in packages]:
        raise SimkitError(
            f'{file} needs the R package {lacking[0]}. In R, run: install.packages("{lacking[0]}")'
        )
    sourced = "|".join(map(re.escape, texts))  # these count by their code alone
    files = _files_named(source, (source.folder / file).parent, re.sub(sourced, "", "".join(codes)) + options)
    return RFunction(file, name, texts, digest(sorted(codes), files), tuple(dict(files)), names, versions)


@lru_cache(maxsize=64)
def _imports(source: Source, file: str, name: str) -> Imports:
    code = code_used(file, name, source.file(file))
    found = find_imports(ast.parse(code), partial(_beside, source, file))
    if "sys.path" in code and "missing" in dict(found.packages).values():
        # The file says where its imports are, so they can be found only once it has run.
        with suppress(SimkitError), UserFunction(file, name, source.file(file), {}, found).loaded():
            return find_imports(ast.parse(code), partial(_beside, source, file))
    return found


@lru_cache(maxsize=256)
def _files_named(source: Source, home: Path, code: str) -> tuple[tuple[str, str], ...]:
    """Hash the files whose names stand in some code, once for each reading of the study."""
    found, words = [], dict.fromkeys(re.findall(r"""['"]([\w./~ -]{1,200})['"]""", code))
    subfolders = [home / word for word in words if os.path.isdir(home / word)]
    subfolders += [folder / word for folder in subfolders for word in words if os.path.isdir(folder / word)]
    for name in sorted(set(re.findall(r"""['"]([^'"\n]{1,200}\.\w{1,8})['"]""", code))):
        for folder in (Path(), home, *subfolders):
            with suppress(OSError, ValueError), (folder / name).open("rb") as opened:
                found.append((name, file_digest(opened, "sha256").hexdigest()))
    return tuple(dict.fromkeys(found))


def _beside(source: Source, file: str, name: str) -> Module | None:
    """Read a module from the folder of a study's Python file, which makes it one of the study's files."""
    stem = PurePath(file).parent.joinpath(*name.split("."))
    for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
        # A file named after the package that it uses means that package.
        if source.has_file(path.as_posix()) and not (path == PurePath(file) and is_importable(name)):
            return Module(name, str(source.folder.absolute() / path), source.file(path.as_posix()))
    if source.sealed:
        holds_modules = any(PurePath(other).is_relative_to(stem) for other in source.files)
    else:
        holds_modules = any((source.folder / stem).glob("*.py"))
    # As in Python, a folder with no __init__.py gives way to any other package of its name.
    if holds_modules and ("." in name or not is_importable(name)):
        return Module(name, str(source.folder.absolute() / stem / "__init__.py"), b"")
    return None
