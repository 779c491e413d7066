"""A vector of 16 floats for numba, which LLVM maps onto AVX-512, AVX2, SSE or NEON registers.

Arithmetic operators work between vectors, and between a vector and a number.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


vector = _Vector()
floats = types.CPointer(types.float32)
#: For annotations, which numba does not read.
Vector = Any
Pointer = Any

_OPTIONS = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}


def kernel(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile the function now, or load it from the cache on disk."""

    def build(function: Callable[..., Any]) -> Any:
        try:
            return njit(signature, cache=True, **_OPTIONS)(function)
        except (RuntimeError, OSError):  # nowhere to keep the cache
            return njit(signature, **_OPTIONS)(function)

    return build


def inlined(function: Callable[..., Any]) -> Any:
    """A function that is compiled, and cached, within the kernels that call it."""
    return njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(_INTS, lanes))


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == vector:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.Constant(_FLOATS, None), number, ir.IntType(32)(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation for an operation whose operands are vectors or numbers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair) for pair in pairs))

    return generate


def _llvm(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, [value])


def _define(operations: tuple[Any, ...], instruction: str) -> None:
    generate = _lanewise(lambda b, x, y: getattr(b, instruction)(x, y, flags=("contract",)))
    for operation in operations:
        type_callable(operation)(lambda _: lambda x, y: vector if vector in (x, y) else None)
        for pair in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
            lower_builtin(operation, *pair)(generate)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


@intrinsic
def start(_: Any, array: Any) -> Any:
    """A pointer to an array's first element."""
    return floats(array), lambda c, b, s, v: c.make_array(s.args[0])(c, b, v[0]).data


@intrinsic
def at(_: Any, pointer: Any, offset: Any) -> Any:
    return floats(floats, types.intp), lambda c, b, s, v: b.gep(v[0], [v[1]])


def _address(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, pointer: Any, offset: Any) -> Any:
    return vector(floats, types.intp), lambda c, b, s, v: b.load(_address(b, *v), align=4)


@intrinsic
def store(_: Any, pointer: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(builder, *values[:2]), align=4)
        return context.get_dummy_value()

    return types.void(floats, types.intp, vector), generate


@intrinsic
def splat(_: Any, number: Any) -> Any:
    return vector(number), _lanewise(lambda b, x: x)


@intrinsic
def if_less(_: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where x < y, and `otherwise` in the rest, NaN lanes included."""
    return vector(x, y, then, otherwise), _lanewise(
        lambda b, x, y, then, otherwise: b.select(b.fcmp_ordered("<", x, y), then, otherwise)
    )


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return vector(x), _lanewise(lambda b, x: _llvm(b, "sqrt", x))


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    return vector(x), _lanewise(lambda b, x: _llvm(b, "fabs", x))


@intrinsic
def nearest(_: Any, x: Any) -> Any:
    return vector(x), _lanewise(lambda b, x: _llvm(b, "rint", x))


@intrinsic
def power_of_two(_: Any, whole: Any) -> Any:
    """2 ** whole, for whole numbers in [-126, 127]."""

    def emit(builder: Any, whole: Any) -> Any:
        # Adding 2**23 leaves the biased exponent in the low bits of the mantissa.
        biased = builder.fadd(whole, ir.Constant(_FLOATS, [2.0**23 + 127] * LANES))
        bits = builder.shl(builder.bitcast(biased, _INTS), ir.Constant(_INTS, [23] * LANES))
        return builder.bitcast(bits, _FLOATS)

    return vector(whole), _lanewise(emit)


@intrinsic
def total(_: Any, x: Any) -> Any:
    """The sum of the lanes."""

    def emit(builder: Any, x: Any) -> Any:
        for half in 8, 4, 2, 1:
            x = builder.fadd(x, _shuffle(builder, x, x, [i ^ half for i in range(LANES)]))
        return builder.extract_element(x, ir.IntType(32)(0))

    return types.float32(x), _lanewise(emit)


@intrinsic
def transpose(_: Any, target: Any, source: Any) -> Any:
    """Copy 16 consecutive vectors so that lane j of vector i becomes lane i of vector j."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offsets = [context.get_constant(types.intp, LANES * i) for i in range(LANES)]
        rows = [builder.load(_address(builder, values[1], o), align=4) for o in offsets]
        for bit in 8, 4, 2, 1:  # swap the off-diagonal blocks, at each block size
            upper = [LANES + (j ^ bit) if j & bit else j for j in range(LANES)]
            lower = [LANES + j if j & bit else j ^ bit for j in range(LANES)]
            rows = [
                _shuffle(builder, rows[i & ~bit], rows[i | bit], lower if i & bit else upper)
                for i in range(LANES)
            ]
        for offset, row in zip(offsets, rows, strict=True):
            builder.store(row, _address(builder, values[0], offset), align=4)
        return context.get_dummy_value()

    return types.void(floats, floats), generate
