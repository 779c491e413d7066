"""Anthropic's Messages."""

import json
import secrets
from collections.abc import Iterator
from typing import Any

from agilerl.coding._messages import (
    Call,
    Chat,
    Json,
    Message,
    Refusal,
    Reply,
    field_of,
    function,
    text_of,
)

_ERRORS = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}
_NOT_TEXT = ("tool_use", "tool_result", "thinking", "redacted_thinking")


def read(body: Json) -> Chat:
    messages = [part for own in field_of(body, "messages", list) for part in _messages(own)]
    if messages and (system := text_of(field_of(body, "system", str | list, ""))):
        messages.insert(0, Message("system", system))
    return Chat(tuple(messages), tuple(map(_tool, field_of(body, "tools", list, ()))))


def _messages(own: Any) -> Iterator[Message]:
    """Each result of a tool is a message of its own, ahead of what the user adds."""
    role, content = field_of(own, "role", str), field_of(own, "content", str | list)
    if role not in ("user", "assistant", "system"):
        raise Refusal(f"{role!r:.40} is no role.")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    texts = [block for block in blocks if field_of(block, "type", str) not in _NOT_TEXT]
    results = [block for block in blocks if block["type"] == "tool_result"]
    calls = [
        Call(
            field_of(block, "name", str), field_of(block, "input", dict), field_of(block, "id", str)
        )
        for block in blocks
        if block["type"] == "tool_use"
    ]
    for block in results:
        said = text_of(field_of(block, "content", str | list, ""))
        yield Message("tool", said, answers=field_of(block, "tool_use_id", str))
    if texts or not results:
        yield Message(role, text_of(texts), tuple(calls))


def _tool(own: Any) -> Json:
    details = field_of(own, "description", str, ""), field_of(own, "input_schema", dict, {})
    return function(field_of(own, "name", str), *details)


def whole(body: Json, reply: Reply) -> Json:
    text, calls = reply.message.content, reply.message.calls
    blocks: list[Json] = [{"type": "text", "text": text}] if text or not calls else []
    blocks += [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in calls
    ]
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": str(body.get("model", "")),
        "content": blocks,
        "stop_reason": "tool_use" if calls else "max_tokens" if reply.is_cut else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": reply.prompt_tokens, "output_tokens": reply.tokens},
    }


def events(body: Json, reply: Reply) -> Iterator[str]:
    def event(kind: str, **fields: Any) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    message = whole(body, reply)
    blank = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 0}}
    yield event("message_start", message=message | blank)
    for index, block in enumerate(message["content"]):
        empty: Json
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield event("content_block_start", index=index, content_block=block | empty)
        yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=ending, usage={"output_tokens": reply.tokens})
    yield event("message_stop")


def error(refusal: Refusal) -> Json:
    usual = "api_error" if refusal.status >= 500 else "invalid_request_error"
    own = {"type": _ERRORS.get(refusal.status, usual), "message": str(refusal)}
    return {"type": "error", "error": own}
