"""Compile kernels with numba, cached on disk for as long as their sources stay the same."""

import hashlib
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import UserWideCacheLocator
from platformdirs import user_cache_dir

# These let sums vectorise. Full fast-math would also assume that NaN and infinity never occur.
VECTOR_MATH = {"reassoc", "contract", "nsz", "arcp"}

_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(r"^ *(?:lazy )?from (simkit[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile `function` on first use. Options such as `fastmath=VECTOR_MATH` go to `numba.njit`."""
    if function is None:
        return partial(kernel, **options)
    config: Any = numba.config
    chosen, config.CACHE_LOCATOR_CLASSES = config.CACHE_LOCATOR_CLASSES, f"{__name__}.CacheBySource"
    try:
        return numba.njit(function, cache=True, error_model="numpy", **options)
    finally:
        config.CACHE_LOCATOR_CLASSES = chosen


class CacheBySource(UserWideCacheLocator):
    """File a kernel under the hash of all its sources.

    numba watches only a kernel's own file, so it would serve stale code after a callee was edited.
    """

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        config: Any = numba.config
        self.folder = Path(config.CACHE_DIR or user_cache_dir("simkit")) / fingerprint(function.__module__)

    def get_cache_path(self) -> str:
        return str(self.folder)


@cache
def fingerprint(module: str) -> str:
    """Hash the source of a simkit module and of every simkit module that it imports, however indirectly."""
    found: set[str] = set()
    waiting = {module}
    while waiting:
        found |= waiting
        waiting = {imported for name in waiting for imported in _imports(name)} - found
    return hashlib.sha256("".join(map(_source, sorted(found))).encode()).hexdigest()[:16]


@cache
def _imports(module: str) -> set[str]:
    statements = _IMPORT.findall(_source(module))
    submodules = {f"{home}.{name}" for home, names in statements for name in re.findall(r"\w+", names)}
    return {home for home, _ in statements} | set(filter(_source, submodules))


@cache
def _source(module: str) -> str:
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""
