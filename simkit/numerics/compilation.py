"""Compile kernels with numba, cached on disk for as long as their sources stay the same."""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from platformdirs import user_cache_dir

from simkit.source_hash import source_hash

# These let sums vectorise. Full fast-math would also assume that NaN and infinity never occur.
VECTOR_MATH = {"reassoc", "contract", "nsz", "arcp"}
BEFORE_COMPILING: list[Callable[[], None]] = []  # called whenever the cache lacks a kernel


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile `function` on first use. Options such as `fastmath=VECTOR_MATH` go to `numba.njit`."""
    if function is None:
        return partial(kernel, **options)
    compiled: Any = numba.njit(function, error_model="numpy", **options)
    if compiled is not function:  # as it is under NUMBA_DISABLE_JIT
        compiled._cache = KernelCache(function)
    return compiled


class KernelCache(NullCache):
    """Keep each compiled kernel in a file of its own, named after all that it depends on.

    numba's own cache watches only a kernel's file, not its callees'. It also numbers its files through a
    shared index, so two processes that compile at once can come to load each other's code.
    """

    def __init__(self, function: Any) -> None:
        config: Any = numba.config
        self.function = function
        self.folder = Path(config.CACHE_DIR or user_cache_dir("simkit")) / source_hash(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(OSError):
            content = self._path(signature, context.codegen()).read_bytes()
            if hashlib.sha256(content[32:]).digest() == content[:32]:  # compiling replaces a damaged file
                return CompileResult._rebuild(context, *pickle.loads(content[32:]))
        for listener in BEFORE_COMPILING:
            listener()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that hold in this process alone
            return
        content, path = dumps(result._reduce()), self._path(signature, result.codegen)
        with suppress(OSError):  # without a cache, each run compiles anew
            self.folder.mkdir(parents=True, exist_ok=True)
            written = path.with_suffix(f".{uuid.uuid4().hex}")
            written.write_bytes(hashlib.sha256(content).digest() + content)
            written.replace(path)

    def _path(self, signature: Any, codegen: Any) -> Path:
        function, processor = self.function, codegen.magic_tuple()
        closure = dumps([cell.cell_contents for cell in function.__closure__ or ()])
        versions = (sys.version_info[:2], numba.__version__, np.__version__)
        facts = (
            function.__module__,
            function.__qualname__,
            signature,
            closure,
            processor,
            versions,
        )
        return self.folder / f"{function.__name__}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:20]}"
