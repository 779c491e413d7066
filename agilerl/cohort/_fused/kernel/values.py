"""Numbers, vectors and memory in the kernel, with Python's operators.

A vector holds `LANES` floats, which LLVM maps onto AVX-512, AVX2, SSE or NEON registers.
"""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from llvmlite import ir

from agilerl.cohort._fused.layout import LANES

LONG, DOUBLE, FLOAT = ir.IntType(64), ir.DoubleType(), ir.FloatType()
VECTOR, BITS = ir.VectorType(FLOAT, LANES), ir.VectorType(ir.IntType(32), LANES)
#: Operands of two types meet in the later one.
_PROMOTION = [ir.IntType(1), LONG, DOUBLE, FLOAT, VECTOR]

#: The builders of the functions that are being written, innermost last.
builders: list[Any] = []


def write(instruction: str, *operands: Any, **options: Any) -> Any:
    return getattr(builders[-1], instruction)(*operands, **options)


def _operator(on_whole: str, on_real: str, reflected: bool = False) -> Callable[..., "Value"]:
    def method(*operands: Any) -> "Value":
        a, b = _alike(*(operands[::-1] if reflected else operands))
        if isinstance(a.type, ir.IntType):
            return Value(write(on_whole, a, b))
        return Value(write(on_real, a, b, flags=["contract"]))

    return method


def _comparison(relation: str) -> Callable[..., Any]:
    def method(*operands: Any) -> "Value":
        a, b = _alike(*operands)
        return Value(write("icmp_signed" if a.type == LONG else "fcmp_ordered", relation, a, b))

    return method


class Value:
    def __init__(self, value: Any) -> None:
        self._value = value

    def read(self) -> Any:
        return self._value

    __add__, __radd__ = _operator("add", "fadd"), _operator("add", "fadd", True)
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", True)
    __mul__, __rmul__ = _operator("mul", "fmul"), _operator("mul", "fmul", True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", True)
    __floordiv__, __mod__ = _operator("udiv", ""), _operator("urem", "")  # never negative
    __and__, __or__ = _operator("and_", ""), _operator("or_", "")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(
        _comparison, ("<", "<=", ">", ">=", "==", "!=")
    )

    def __bool__(self) -> bool:
        raise TypeError("A value is not known until the kernel runs: use when() or where().")


class Variable(Value):
    """A value that can change within a loop or a branch."""

    def __init__(self, first: Any) -> None:
        (value,) = _alike(first)
        with builders[-1].goto_entry_block():
            self._slot = write("alloca", value.type)
        self.set(first)

    def read(self) -> Any:
        return write("load", self._slot)

    def set(self, value: Any) -> Self:
        write("store", convert(value, self._slot.type.pointee), self._slot)
        return self

    def __iadd__(self, other: Any) -> Self:  # type: ignore[misc]
        return self.set(self + other)


def convert(value: Any, kind: Any) -> Any:
    """`value`, which may be a Python number, in LLVM's type `kind`."""
    if not isinstance(value, Value):
        number = int(value) if isinstance(kind, ir.IntType) else float(value)
        return ir.Constant(kind, [number] * LANES if kind == VECTOR else number)
    raw = value.read()
    if raw.type == kind:
        return raw
    if kind == VECTOR:
        first = write("insert_element", VECTOR(None), convert(Value(raw), FLOAT), LONG(0))
        return shuffle(first, first, [0] * LANES)
    if isinstance(raw.type, ir.IntType):
        return write("sitofp", raw, kind)
    if isinstance(kind, ir.IntType):
        return write("fptosi", raw, kind)
    return write("fptrunc" if kind == FLOAT else "fpext", raw, kind)


def _alike(*operands: Any) -> list[Any]:
    settled = [Value(each.read()) if isinstance(each, Value) else each for each in operands]
    kinds = [
        each.read().type if isinstance(each, Value) else DOUBLE if isinstance(each, float) else LONG
        for each in settled
    ]
    return [convert(each, max(kinds, key=_PROMOTION.index)) for each in settled]


def vector(value: Any) -> Value:
    return Value(convert(value, VECTOR))


def from_lanes(numbers: Iterable[Any]) -> Value:
    lanes = VECTOR(None)
    for lane, number in enumerate(numbers):
        lanes = write("insert_element", lanes, convert(number, FLOAT), LONG(lane))
    return Value(lanes)


def where(condition: Value, then: Any, otherwise: Any) -> Value:
    """A comparison with NaN is false."""
    if isinstance((chosen := condition.read()).type, ir.VectorType):
        then = vector(then)
    return Value(write("select", chosen, *_alike(then, otherwise)))


def smaller(a: Any, b: Any) -> Value:
    """`a`, if that is NaN."""
    return where(b < a, b, a)


def larger(a: Any, b: Any) -> Value:
    return where(b > a, b, a)


def intrinsic(name: str, x: Any) -> Value:
    """One of LLVM's functions, lane by lane."""
    module, full_name = builders[-1].module, f"llvm.{name}.v{LANES}f32"
    if full_name not in module.globals:
        ir.Function(module, ir.FunctionType(VECTOR, [VECTOR]), full_name)
    return Value(write("call", module.globals[full_name], [convert(x, VECTOR)]))


def shuffle(a: Any, b: Any, lanes: list[int]) -> Any:
    return write("shuffle_vector", a, b, ir.Constant(BITS, lanes))


def total(x: Value) -> Value:
    """The sum of the lanes."""
    raw = x.read()
    for half in 8, 4, 2, 1:
        raw = write("fadd", raw, shuffle(raw, raw, [lane ^ half for lane in range(LANES)]))
    return Value(write("extract_element", raw, LONG(0)))


class Array:
    """Memory that holds values of one type. Adding a number gives the array from there on."""

    def __init__(self, pointer: Any) -> None:
        self.pointer, self.kind = pointer, pointer.type.pointee

    @classmethod
    def at(cls, address: Value, kind: Any = FLOAT) -> Self:
        return cls(write("inttoptr", address.read(), kind.as_pointer()))

    def __add__(self, offset: Any) -> "Array":
        return Array(write("gep", self.pointer, [convert(offset, LONG)]))

    def __getitem__(self, position: Any) -> Value:
        return Value(write("load", (self + position).pointer, align=self._alignment))

    def __setitem__(self, position: Any, value: Any) -> None:
        write("store", convert(value, self.kind), (self + position).pointer, self._alignment)

    def vectors(self, offset: Any = 0) -> "Array":
        """The floats from `offset` on, as an array of vectors."""
        return Array(write("bitcast", (self + offset).pointer, VECTOR.as_pointer()))

    @property
    def _alignment(self) -> int | None:
        return 4 if self.kind == VECTOR else None


class Record:
    """An entry of a table of one of `layout`'s records. Its fields are read at once."""

    def __init__(self, dtype: np.dtype, table: Value, position: Any = 0) -> None:
        self.dtype: Any = dtype
        self.location = table + position * dtype.itemsize
        self._fields = {name: self.field(name)[0] for name in dtype.names or ()}

    def field(self, name: str) -> Array:
        kind, offset = self.dtype.fields[name]
        return Array.at(self.location + offset, DOUBLE if kind.kind == "f" else LONG)

    def __getattr__(self, name: str) -> Value:
        return self._fields[name]
