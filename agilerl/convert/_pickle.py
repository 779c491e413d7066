"""Reads a pickle as plain data. Whatever it would import, call or build is only written down.

Python's own unpickler plays no part: this follows the instructions of protocol 2, which is what
`torch.save` writes, and none of them can do more here than make a container or a stand-in.
"""

import pickletools
from dataclasses import dataclass, field
from typing import Any

_LITERALS = {"NONE", "BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "BINUNICODE"}
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(frozen=True)
class Name:
    """Stands for a class or a function."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, repr=False)
class Call:
    """Stands for the result of a call, with the state and the entries that it was then given."""

    function: Any
    arguments: Any
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)


#: What the call that fetches a tensor's storage is said to be.
STORAGE = Name("torch", "storage")


def read_pickle(data: bytes) -> Any:
    """A tree of numbers, strings, lists, tuples, dicts, `Name`s and `Call`s."""
    stack: list[Any] = []
    beneath: list[list[Any]] = []  # the stack as it was at each mark
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(data):
        match name := opcode.name:
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case _ if name in _LITERALS:
                stack.append(argument)
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if name == "EMPTY_LIST" else {})
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(_pop(stack, int(name[-1]))))
            case "MARK":
                beneath.append(stack)
                stack = []
            case "TUPLE" | "APPENDS" | "SETITEMS" | "POP_MARK":
                marked, stack = stack, beneath.pop()
                if name == "TUPLE":
                    stack.append(tuple(marked))
                elif name != "POP_MARK":
                    (_append if name == "APPENDS" else _set)(stack[-1], marked)
            case "APPEND":
                items = _pop(stack, 1)
                _append(stack[-1], items)
            case "SETITEM":
                items = _pop(stack, 2)
                _set(stack[-1], items)
            case "GLOBAL":
                stack.append(Name(*str(argument).split(" ", 1)))
            case "REDUCE" | "NEWOBJ":
                stack.append(Call(*_pop(stack, 2)))
            case "BINPERSID":
                stack.append(Call(STORAGE, stack.pop()))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Call):
                    stack[-1].state = state
            case "POP":
                stack.pop()
            case "PROTO" | "STOP":
                pass
            case _:
                raise ValueError(f"its pickle has the instruction {name}")
    return stack.pop()


def _pop(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def _append(target: Any, items: list[Any]) -> None:
    (target.items if isinstance(target, Call) else target).extend(items)


def _set(target: Any, pairs: list[Any]) -> None:
    entries = target.entries if isinstance(target, Call) else target
    for key, value in zip(pairs[::2], pairs[1::2], strict=True):
        # Hashing a nested tuple can take for ever, or overflow the stack.
        is_nested = isinstance(key, tuple) and any(isinstance(part, tuple) for part in key)
        entries[Call(None, key) if is_nested else key] = value
