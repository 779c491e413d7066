"""Tensors that note what is done to them, entry by entry, in a graph of scalars.

A symbol is a small tensor of zeros, on which torch works out each result's shape and type, with
an array of the same shape that holds a scalar for each entry.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agilerl.cohort._fused.layout import Op
from agilerl.cohort._fused.scalars import Scalar, ScalarGraph, Untraceable

_LARGEST = float(np.finfo(np.float32).max)


def _sign(x: Scalar) -> Scalar:
    return (x > 0) - (x < 0)


def _minimum(a: Scalar, b: Scalar) -> Scalar:
    """As in torch, a NaN wins and a tie shares the gradient."""
    return (a < b).where(a, (b < a).where(b, a * 0.5 + b * 0.5))


def _clamp(x: Scalar, min: Scalar | None = None, max: Scalar | None = None) -> Scalar:
    if x.differentiable:  # as in torch, no gradient passes a NaN
        x = x.equals(x).where(x, x.detach())
    x = x if min is None else (x < min).where(min, x)
    return x if max is None else (x > max).where(max, x)


def _log_sigmoid(x: Scalar) -> Scalar:
    return _minimum(x, x.graph.lift(0)) - (-x * _sign(x)).through(Op.EXP).through(Op.LOG1P)


def _either(a: Scalar, b: Scalar) -> Scalar:
    return a.where(1, b)


#: For torch's functions that work entry by entry, their rule for one entry.
_ENTRYWISE: dict[str, Callable[..., Scalar]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "rsub": lambda a, b: b - a,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "rdiv": lambda a, b: b / a,
    "lt": lambda a, b: a < b,
    "gt": lambda a, b: a > b,
    "eq": lambda a, b: a.equals(b),
    "ne": lambda a, b: 1 - a.equals(b),
    "le": lambda a, b: _either(a < b, a.equals(b)),
    "ge": lambda a, b: _either(a > b, a.equals(b)),
    "and": lambda a, b: a * b,
    "or": _either,
    "invert": lambda a: 1 - a,
    "where": lambda condition, a, b: condition.where(a, b),
    "minimum": _minimum,
    "maximum": lambda a, b: -_minimum(-a, -b),
    "clamp": _clamp,
    "neg": lambda x: -x,
    "square": lambda x: x * x,
    "sign": _sign,
    "abs": lambda x: x * _sign(x),
    "sigmoid": lambda x: (x * 0.5).through(Op.TANH) * 0.5 + 0.5,
    "log_sigmoid": _log_sigmoid,
    "atanh": lambda x: (x.through(Op.LOG1P) - (-x).through(Op.LOG1P)) * 0.5,
    "nan_to_num": lambda x: x.equals(x).where(_clamp(x, -_LARGEST, _LARGEST), 0),  # type: ignore[arg-type]
    "detach": Scalar.detach,
    "zeros_like": lambda x: x.graph.lift(0),
    **{
        op.name.lower(): partial(Scalar.through, op=op)
        for op in (Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P, Op.SQRT, Op.TANH)
    },
}
_ON_BOOLEANS = ("and", "or", "invert")


def _best(values: list[Scalar]) -> tuple[Scalar, Scalar]:
    """The first highest value and its index. As in torch, a NaN is highest."""
    best, index = values[0], values[0].graph.lift(0)
    for position, value in enumerate(values[1:], 1):
        higher = value.equals(value).where(value > best, best.equals(best))
        best, index = higher.where(value, best), higher.where(position, index)
    return best, index


def _log_softmax(values: list[Scalar]) -> list[Scalar]:
    highest = reduce(lambda a, b: (a < b).where(b, a), values).detach()
    shifted = [value - highest for value in values]
    log_total = reduce(Scalar.__add__, (x.through(Op.EXP) for x in shifted)).through(Op.LOG)
    return [value - log_total for value in shifted]


def _pick(values: list[Scalar], index: Scalar) -> Scalar:
    matches = [index.equals(position) for position in range(len(values))]
    picked = values[0]
    for match, value in zip(matches[1:], values[1:], strict=True):
        picked = match.where(value, picked)
    return index.graph.apply(Op.REQUIRE, picked, reduce(Scalar.__add__, matches))


def _scatter_add(sums: list[Scalar], index: list[Scalar], terms: list[Scalar]) -> list[Scalar]:
    graph, operands = sums[0].graph, [*index, *terms[: len(index)]]
    if any(term.differentiable for term in terms):
        raise Untraceable("it differentiates a scatter")
    if graph.other_row in operands:
        return [sum(operands, graph.other_row)] * len(sums)  # which refuses to mix rows
    added = graph.parts(graph.node(Op.SCATTER, operands, len(sums)), len(sums))
    return [old + new for old, new in zip(sums, added, strict=True)]


#: For torch's functions along one axis, their rule for the entries on it.
_ALONG: dict[str, Callable[[list[Scalar]], Any]] = {
    "sum": lambda values: [reduce(Scalar.__add__, values)],
    "mean": lambda values: [reduce(Scalar.__add__, values) / len(values)],
    "any": lambda values: [reduce(_either, values)],
    "argmax": lambda values: [_best(values)[1]],
    "max": _best,
    "log_softmax": _log_softmax,
    "softmax": lambda values: [value.through(Op.EXP) for value in _log_softmax(values)],
}
#: Functions that only move entries about.
_MOVES = {
    *("getitem", "reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze", "movedim"),
    *("transpose", "expand", "expand_as", "split", "chunk", "unbind", "stack", "cat"),
    *("contiguous", "clone"),
}
_CASTS = ("float", "long", "to")
#: What may be asked of a symbol without learning a value.
_FACTS = {"shape", "ndim", "dtype", "device", "is_cpu", "size", "dim", "is_floating_point"}


class Symbol(Tensor):
    scalars: np.ndarray
    #: Gives a symbol of fresh noise, from one of the same shape and `torch.rand` or its like.
    draw: Callable[["Symbol", Callable[..., Tensor]], "Symbol"]

    @staticmethod
    def of(scalars: Any, dtype: torch.dtype, draw: Any) -> "Symbol":
        scalars = np.asarray(scalars, object)
        symbol = torch.zeros(scalars.shape, dtype=dtype).as_subclass(Symbol)
        symbol.scalars, symbol.draw = scalars, draw
        return symbol

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__
        name = name[2:-2] if name.startswith("__") else name
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if name in _FACTS:
                return func(*args, **kwargs)
            first = _first_symbol([*args, *kwargs.values()])
            if name in ("rand_like", "randn_like") and not kwargs:
                return first.draw(first, getattr(torch, name.removesuffix("_like")))
            results = _results(name, func, first, args, kwargs)
            sample = func(*args, **kwargs)
            samples = [sample] if isinstance(sample, Tensor) else sample
            symbols = []
            for scalars, like in zip(results, samples, strict=True):
                scalars = np.asarray(scalars, object).reshape(like.shape)
                if not torch.is_grad_enabled():
                    scalars = _entrywise(Scalar.detach, scalars)
                symbols.append(Symbol.of(scalars, like.dtype, first.draw))
        return symbols[0] if isinstance(sample, Tensor) else type(sample)(symbols)


def _first_symbol(values: Any) -> Symbol:
    flat = [v for value in values for v in (value if isinstance(value, tuple | list) else [value])]
    return next(value for value in flat if isinstance(value, Symbol))


def _results(name: str, func: Any, first: Symbol, args: Any, kwargs: Any) -> list[Any]:
    """For each tensor that `func` returns, its scalars."""
    graph = first.scalars.flat[0].graph
    if name in _MOVES:
        return _moved(graph, func, args, kwargs)
    if name in _CASTS:
        to_whole = first.is_floating_point() and not func(*args, **kwargs).is_floating_point()
        if func(*args, **kwargs).dtype not in (first.dtype, torch.float32, torch.int64):
            raise Untraceable("it changes a tensor's precision")
        return [_entrywise(lambda x: x.through(Op.TRUNC) if to_whole else x, first.scalars)]
    if name in _ENTRYWISE and (name not in _ON_BOOLEANS or first.dtype == torch.bool):
        if func is Tensor.where:
            args = args[1], args[0], *args[2:]
        names, rule = list(kwargs), _ENTRYWISE[name]

        def one(*values: Any) -> Scalar:
            return rule(*values[: len(args)], **dict(zip(names, values[len(args) :], strict=True)))

        return [_entrywise(one, *(_scalars(graph, value) for value in (*args, *kwargs.values())))]
    if name == "gather" and len(args) == 3:
        values, index = (np.moveaxis(_scalars(graph, args[i]), args[1], -1) for i in (0, 2))
        picked = np.empty(index.shape, object)
        for place in np.ndindex(index.shape):
            picked[place] = _pick(list(values[place[:-1]]), index[place])
        return [np.moveaxis(picked, -1, args[1])]
    if name == "scatter_add" and len(args) == 4:
        sums, index, terms = (np.moveaxis(_scalars(graph, args[i]), args[1], -1) for i in (0, 2, 3))
        sums = sums.copy()
        for place in np.ndindex(index.shape[:-1]):
            sums[place] = _scatter_add(*(list(each[place]) for each in (sums, index, terms)))
        return [np.moveaxis(sums, -1, args[1])]
    axis = args[1] if len(args) > 1 else kwargs.get("dim")
    if name in _ALONG and isinstance(axis, int):
        values = np.moveaxis(first.scalars, axis, -1)
        lines = [_ALONG[name](list(line)) for line in values.reshape(-1, values.shape[-1])]
        results = np.moveaxis(np.array(lines, object).reshape(*values.shape[:-1], -1), -1, axis)
        return np.split(results, 2, axis) if name == "max" else [results]
    raise Untraceable(f"it uses {name}")


def _entrywise(rule: Callable[..., Scalar], *arrays: Any) -> Any:
    return np.frompyfunc(rule, len(arrays), 1)(*arrays)


def _scalars(graph: ScalarGraph, value: Any) -> Any:
    """A symbol's scalars, or constants for a number or a plain tensor."""
    if isinstance(value, Symbol):
        return value.scalars
    if isinstance(value, Tensor):
        value = value.numpy()  # which refuses a parameter, whose value would go stale
    return None if value is None else np.asarray(_entrywise(graph.lift, value), object)


def _moved(graph: ScalarGraph, func: Any, args: Any, kwargs: Any) -> list[Any]:
    """Torch moves the scalars' numbers as it would move the entries."""

    def numbers(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [numbers(part) for part in value]
        scalars = _scalars(graph, value)
        return torch.tensor([scalar.number for scalar in scalars.flat]).view(scalars.shape)

    if func.__name__ == "__getitem__":
        index = args[1] if isinstance(args[1], tuple) else args[1:]
        if any(isinstance(part, Symbol) for part in index):
            raise Untraceable("it indexes by a computed value")
    moved = func(numbers(args[0]), *args[1:], **kwargs)
    parts = [moved] if isinstance(moved, Tensor) else moved
    return [[graph.nodes[number] for number in part.flatten().tolist()] for part in parts]
