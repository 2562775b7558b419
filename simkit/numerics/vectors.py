"""Arithmetic on eight rows at once, for use inside kernels.

numba will not vectorise `exp`, and vectorises a sum only if it may reorder it, which would let the last
bits depend on the compiler's choices. `Lanes` is a vector of eight doubles with the usual operators, so the
order of every sum is the one written. LLVM maps it to whatever vector registers the processor has.
"""

import math
import operator
from collections.abc import Callable
from ctypes import addressof, c_char
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from simkit.numerics.arrays import Floats
from simkit.numerics.compilation import kernel
from simkit.numerics.pipeline import LEAN, UNCOUNTED, Routine

WIDTH = 8

# Kernels here allocate nothing. An `entry` is called from Python, a `routine` from other kernels, and an
# `inline` is a routine in a hot loop. A `looping` routine has long scalar loops, for LLVM to vectorise.
entry = kernel(**LEAN)
routine: Callable[[Callable[..., Any]], Any] = partial(Routine, **LEAN)
inline: Callable[[Callable[..., Any]], Any] = partial(Routine, **LEAN, forceinline=True)
looping: Callable[[Callable[..., Any]], Any] = partial(Routine, **UNCOUNTED)

Lanes = Any
intrinsic: Any = extending.intrinsic  # untyped, because callers do not pass an intrinsic's first argument
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, and leaves that number in the low bits


def padded(rows: int) -> int:
    """Give an odd number of whole vectors, so that columns do not compete for the same cache lines."""
    return (-(-rows // WIDTH) | 1) * WIDTH


def aligned(*shape: int) -> Floats:
    """Make an unfilled array whose vectors do not straddle cache lines."""
    size = math.prod(shape)
    buffer = np.empty(size + WIDTH)
    start = -addressof(c_char.from_buffer(buffer)) % (8 * WIDTH) // 8
    return buffer[start : start + size].reshape(shape)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), order))


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Copy each plain number among the arguments to every lane."""
    vectors = []
    for value, kind in zip(values, signature.args, strict=True):
        if kind != _LANES:
            number = context.cast(builder, value, kind, types.float64)
            first = builder.insert_element(ir.Constant(_DOUBLES, None), number, ir.IntType(32)(0))
            value = _shuffle(builder, first, [0] * WIDTH)
        vectors.append(value)
    return vectors


def _lanewise(build: Callable[..., Any], *kinds: Any, result: Any = _LANES) -> Any:
    return result(*kinds), lambda *call: build(call[1], *_vectors(*call))


def _llvm(name: str) -> Callable[..., Any]:
    def build(builder: Any, *vectors: Any) -> Any:
        kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(vectors))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
        return builder.call(function, vectors)

    return build


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    if isinstance(index_type, types.BaseTuple):
        pairs = zip(cgutils.unpack_tuple(builder, values[1]), signature.args[1], strict=True)
        index = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    else:
        index = [context.cast(builder, values[1], index_type, types.intp)]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _DOUBLES.as_pointer())


def _holds_lanes(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype == types.float64


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Read eight neighbours along the last axis, from `array[index]` on."""
    if not _holds_lanes(array):
        return None
    return _LANES(array, index), lambda *call: call[1].load(_address(*call), align=8, typ=_DOUBLES)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write eight neighbours along the last axis, from `array[index]` on."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=8)

    return (types.void(array, index, value), build) if _holds_lanes(array) and value == _LANES else None


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """Copy a number to every lane."""
    return _lanewise(lambda builder, vector: vector, number)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Give a * b + c, in one instruction where the processor has it."""
    return _lanewise(_llvm("fmuladd"), a, b, c)


@intrinsic
def magnitude(_: Any, a: Any) -> Any:
    """Give the absolute value."""
    return _lanewise(_llvm("fabs"), a)


def _choose(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Give `then` in the lanes where a > b, and `otherwise` in the rest."""
    return _lanewise(_choose, a, b, then, otherwise)


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for half in (4, 2, 1):
        vector = combine(vector, _shuffle(builder, vector, [lane ^ half for lane in range(WIDTH)]))
    return builder.extract_element(vector, ir.IntType(32)(0))


@intrinsic
def total(_: Any, a: Any) -> Any:
    """Add up the lanes."""
    return _lanewise(lambda builder, vector: _fold(builder, vector, builder.fadd), a, result=types.float64)


@intrinsic
def largest(_: Any, a: Any) -> Any:
    """Give the largest lane."""

    def build(builder: Any, vector: Any) -> Any:
        return _fold(builder, vector, lambda one, other: _choose(builder, one, other, one, other))

    return _lanewise(build, a, result=types.float64)


def _define(operators: tuple[Any, ...], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise(lambda builder, one, other: getattr(builder, instruction)(one, other), a, b)

    def choose(a, b):  # type: ignore[no-untyped-def]  # numba compares these two signatures
        return (lambda a, b: apply(a, b)) if _LANES in (a, b) else None

    options: Any = {"forceinline": True, "no_cfunc_wrapper": True}
    for function in operators:
        extending.overload(function, jit_options=options)(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


def _each(number: int) -> Any:
    return ir.Constant(_INTEGERS, [number] * WIDTH)


@intrinsic
def _power_of_two(_: Any, rounded: Any) -> Any:
    def build(builder: Any, vector: Any) -> Any:
        exponent = builder.add(builder.bitcast(vector, _INTEGERS), _each(1023))
        return builder.bitcast(builder.shl(exponent, _each(52)), _DOUBLES)

    return _lanewise(build, rounded)


@intrinsic
def _exponent(_: Any, positive: Any) -> Any:
    def build(builder: Any, vector: Any) -> Any:
        biased = builder.lshr(builder.bitcast(vector, _INTEGERS), _each(52))
        return builder.sitofp(builder.sub(biased, _each(1023)), _DOUBLES)

    return _lanewise(build, positive)


@inline
def exp(x: Lanes) -> Lanes:
    """Give e^x to within 2 units in the last place, with x held inside [-700, 700]."""
    x = if_above(x, 700.0, 700.0, if_above(-700.0, x, -700.0, x))
    rounded = fma(x, 1.4426950408889634, _ROUNDER)
    twos = rounded - _ROUNDER
    r = fma(twos, -_LN2_LOW, fma(twos, -_LN2_HIGH, x))
    # Taylor's series on |r| <= log(2) / 2, grouped so that few operations wait for each other.
    r2 = r * r
    r4 = r2 * r2
    low = fma(fma(r, 1 / 120, 1 / 24), r2, fma(r, 1 / 6, 1 / 2))
    middle = fma(fma(r, 1 / 362880, 1 / 40320), r2, fma(r, 1 / 5040, 1 / 720))
    high = fma(fma(r, 1 / 6227020800, 1 / 479001600), r2, fma(r, 1 / 39916800, 1 / 3628800))
    return (fma(fma(fma(high, r4, middle), r4, low), r2, r) + 1.0) * _power_of_two(rounded)


@inline
def log(x: Lanes) -> Lanes:
    """Give the logarithm, to within 3 units in the last place, of numbers from 1e-300 to 1e300."""
    twos = _exponent(x * 1.4142135623730951)
    mantissa = x * _power_of_two(_ROUNDER - twos)
    # log(m) = 2 artanh(s), and |s| <= 0.172 for m between 1 / sqrt(2) and sqrt(2).
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    s4 = s2 * s2
    even = fma(fma(fma(fma(s4, 2 / 19, 2 / 15), s4, 2 / 11), s4, 2 / 7), s4, 2 / 3)
    odd = fma(fma(fma(fma(s4, 2 / 21, 2 / 17), s4, 2 / 13), s4, 2 / 9), s4, 2 / 5)
    return fma(twos, _LN2_HIGH, fma(s, 2.0, fma(fma(odd, s2, even), s * s2, twos * _LN2_LOW)))
