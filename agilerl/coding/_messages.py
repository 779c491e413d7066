"""A conversation, in the one form that both APIs are read into and that chat templates take."""

import json
import secrets
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

Json = dict[str, Any]


class Refusal(Exception):
    """A request that gets an error. Each API gives it its own shape."""

    def __init__(
        self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code = status, code


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(8)}", compare=False)


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    calls: tuple[Call, ...] = ()
    answers: str | None = field(default=None, compare=False)  # the id of a tool's call

    def is_echo_of(self, other: "Message") -> bool:
        """Harnesses trim replies, and reformat arguments."""
        return (self.role, self.content.strip(), self.calls) == (
            other.role,
            other.content.strip(),
            other.calls,
        )

    def plain(self) -> Json:
        """As transformers' templates expect it."""
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in self.calls
        ]
        extras = {"tool_calls": calls, "tool_call_id": self.answers}
        return {"role": self.role, "content": self.content} | {k: v for k, v in extras.items() if v}

    @classmethod
    def from_plain(cls, own: Json) -> "Message":
        calls = (Call(**c["function"], id=c["id"]) for c in own.get("tool_calls", ()))
        return cls(own["role"], own["content"], tuple(calls), own.get("tool_call_id"))


@dataclass(frozen=True)
class Chat:
    messages: tuple[Message, ...]
    tools: tuple[Json, ...] = ()  # in OpenAI's form

    def __post_init__(self) -> None:
        if not self.messages:
            raise Refusal("messages is empty.")


@dataclass(frozen=True)
class Reply:
    message: Message
    is_cut: bool  # at the most tokens that a reply may have
    prompt_tokens: int
    tokens: int


def field_of(holder: Any, key: str, kind: Any, default: Any = ...) -> Any:
    """A request's value, which must be of this kind. Null counts as left out."""
    if not isinstance(holder, dict):
        raise Refusal(f"Expected an object with {key}, not {json.dumps(holder):.60}.")
    if (value := holder.get(key)) is None and default is not ...:
        return default
    if not isinstance(value, kind):
        raise Refusal(f"{key} is missing." if value is None else f"{key} has the wrong type.")
    return value


def text_of(content: str | list[Any]) -> str:
    """Both APIs let text come in parts."""
    if isinstance(content, str):
        return content
    for part in content:
        if (kind := field_of(part, "type", str)) != "text":
            raise Refusal(f"This model takes text, and not content of the type {kind!r:.40}.")
    return "\n".join(field_of(part, "text", str) for part in content)


def function(name: str, description: str, parameters: Json) -> Json:
    own = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": own}
