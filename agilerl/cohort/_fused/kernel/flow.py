"""Loops, branches and functions in the kernel."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from llvmlite import ir

from agilerl.cohort._fused.kernel.values import (
    LONG,
    Array,
    Record,
    Value,
    Variable,
    builders,
    convert,
    write,
)

T = TypeVar("T")


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with builders[-1].if_then(condition.read()):
        yield


def cases(value: Value, options: Mapping[Any, T]) -> Iterator[T]:
    """The loop's body is written for each option, and runs for the one whose key is `value`."""
    end = write("append_basic_block")
    switch = write("switch", value.read(), end)
    for key, option in options.items():
        switch.add_case(LONG(int(key)), block := write("append_basic_block"))
        write("position_at_end", block)
        yield option
        write("branch", end)
    write("position_at_end", end)


def either(condition: Value) -> Iterator[bool]:
    return cases(Value(write("zext", condition.read(), LONG)), {0: False, 1: True})


@contextmanager
def as_long_as(condition: Callable[[], Value]) -> Iterator[None]:
    test, body, end = (write("append_basic_block") for _ in range(3))
    write("branch", test)
    write("position_at_end", test)
    write("cbranch", condition().read(), body, end)
    write("position_at_end", body)
    yield
    write("branch", test)
    write("position_at_end", end)


def loop(stop: Any, start: Any = 0, step: int = 1) -> Iterator[Value]:
    counter, limit = Variable(start), Value(convert(stop, LONG))
    with as_long_as(lambda: counter < limit):
        yield Value(counter.read())
        counter += step


@contextmanager
def define(module: Any, name: str, kinds: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Write the body of a function that returns nothing, given its arguments."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), name)
    function.attributes.add("nounwind")
    builders.append(ir.IRBuilder(function.append_basic_block("variables")))
    try:
        write("branch", body := write("append_basic_block"))
        write("position_at_end", body)
        yield function.args
        write("ret_void")
    finally:
        builders.pop()


def subroutine(body: Callable[..., None]) -> Callable[..., None]:
    """Make `body` a function of its own, so that its loops have the registers to themselves."""

    def passed(argument: Value | Array | Record) -> Any:
        if isinstance(argument, Array):
            return argument.pointer
        return (argument.location if isinstance(argument, Record) else argument).read()

    def received(like: Value | Array | Record, raw: Any) -> Any:
        if isinstance(like, Record):
            return Record(like.dtype, Value(raw))
        return Array(raw) if isinstance(like, Array) else Value(raw)

    @functools.wraps(body)
    def call(*arguments: Value | Array | Record) -> None:
        module, name, raws = builders[-1].module, body.__name__, list(map(passed, arguments))
        if name not in module.globals:
            with define(module, name, [raw.type for raw in raws]) as parameters:
                body(*map(received, arguments, parameters))
            module.globals[name].attributes.add("noinline")
        write("call", module.globals[name], raws)

    return call
