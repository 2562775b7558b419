"""How to compile kernels that allocate nothing and whose loops are short or already in vectors.

They do without reference counts, which slow small fits. They also do without LLVM's unrolling and
vectorising, which would only make them slower to compile. docs/kernels.md has the measurements.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering


class _Lower(Lower):
    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.function.attributes.add("optsize")


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "simkit_lowering"
    lowering_class = _Lower


class _Compiler(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_Lowering if step is NativeLowering else step, name) for step, name in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


class Routine:
    """A kernel without Python's wrappers. Python would crash in calling it, so this hides it."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        bare: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
        fixed: dict[str, Any] = {"fastmath": False, "forceinline": False}  # not the first caller's
        self._dispatcher = numba.njit(function, **bare, **(fixed | options))

    @property
    def _numba_type_(self) -> Any:
        return numba.typeof(self._dispatcher)


def function_pointer(kernel: Any, signature: Any) -> Any:
    """Compile a kernel, and give it a type that all of this signature share, so callers can be cached."""
    pointer: Any = numba.types.CompileResultWAP(kernel.get_compile_result(signature))
    pointer._numba_type_ = numba.typeof(
        pointer
    )  # working it out at each call would slow a lone fit by a tenth
    return pointer


UNCOUNTED: frozendict[str, Any] = frozendict(_nrt=False)
LEAN: frozendict[str, Any] = UNCOUNTED | frozendict(pipeline_class=_Compiler)
