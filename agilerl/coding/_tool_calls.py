"""Tool calls in a model's text. One that is malformed stays text, for the harness to object to."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from agilerl.coding._messages import Call, Json, Message

_TAGGED = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_FUNCTION = re.compile(r"\s*<function=([^>\n]+)>(.*)</function>\s*", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)


def _json(text: str) -> Any:
    """Strict JSON, which has no NaN."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return None
    return value


def _as_object(text: str, tools: Sequence[Json]) -> Call | None:
    match _json(text):
        case {"name": str(name), "arguments": dict(own)} | {
            "name": str(name),
            "parameters": dict(own),
        }:
            return Call(name, own)
    return None


def _as_elements(text: str, tools: Sequence[Json]) -> Call | None:
    """A value is text, unless the tool's schema gives it another type."""
    if not (found := _FUNCTION.fullmatch(text)):
        return None
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    known, arguments = schemas.get(found[1], {}).get("properties"), {}
    for name, value in _PARAMETER.findall(found[2]):
        schema = known.get(name) if isinstance(known, dict) else None
        is_text = not isinstance(schema, dict) or "string" in str(schema.get("type", "string"))
        typed = None if is_text else _json({"True": "true", "False": "false"}.get(value, value))
        arguments[name] = value if typed is None else typed
    return Call(found[1], arguments)


#: What finds each call in a reply, and what reads one.
PARSERS: dict[str, tuple[re.Pattern[str], Callable[[str, Sequence[Json]], Call | None]]] = {
    "hermes": (_TAGGED, _as_object),
    "qwen3-coder": (_TAGGED, _as_elements),
    "llama3-json": (re.compile(r"\A\s*(?:<\|python_tag\|>)?(\{.*\})\s*\Z", re.DOTALL), _as_object),
}


def parse(text: str, parser: str | None, tools: Sequence[Json]) -> Message:
    if parser is None or not tools:
        return Message("assistant", text)
    (pattern, read), calls = PARSERS[parser], list[Call]()

    def take(found: re.Match[str]) -> str:
        call = read(found[1], tools)
        calls.extend([call] if call else [])
        return "" if call else found[0]

    rest = pattern.sub(take, text)
    return Message("assistant", rest.strip() if calls else text, tuple(calls))
