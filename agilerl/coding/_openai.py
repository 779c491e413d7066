"""OpenAI's Chat Completions."""

import json
import secrets
import time
from collections.abc import Iterator
from http import HTTPStatus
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

_ROLES = {"developer": "system"} | {role: role for role in ("system", "user", "assistant", "tool")}


def read(body: Json) -> Chat:
    if field_of(body, "n", int, 1) != 1:
        raise Refusal("n must be 1: an attempt is one line of replies.")
    field_of(body, "stream_options", dict, None)
    messages = map(_message, field_of(body, "messages", list))
    return Chat(tuple(messages), tuple(map(_tool, field_of(body, "tools", list, ()))))


def _message(own: Any) -> Message:
    if (role := field_of(own, "role", str)) not in _ROLES:
        raise Refusal(f"{role!r:.40} is no role.")
    content = text_of(field_of(own, "content", str | list, "" if role == "assistant" else ...))
    calls = tuple(map(_call, field_of(own, "tool_calls", list, ())))
    return Message(_ROLES[role], content, calls, field_of(own, "tool_call_id", str, None))


def _call(own: Any) -> Call:
    called = field_of(own, "function", dict)
    try:
        arguments = json.loads(field_of(called, "arguments", str) or "{}")
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise Refusal("A tool call's arguments must be a JSON object, as text.")
    return Call(field_of(called, "name", str), arguments, field_of(own, "id", str))


def _tool(own: Any) -> Json:
    own = field_of(own, "function", dict)
    details = field_of(own, "description", str, ""), field_of(own, "parameters", dict, {})
    return function(field_of(own, "name", str), *details)


def whole(body: Json, reply: Reply) -> Json:
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for call in reply.message.calls
    ]
    content = reply.message.content or (None if calls else "")
    message = {"role": "assistant", "content": content} | ({"tool_calls": calls} if calls else {})
    reason = "tool_calls" if calls else "length" if reply.is_cut else "stop"
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": str(body.get("model", "")),
        "choices": [{"index": 0, "message": message, "finish_reason": reason, "logprobs": None}],
        "usage": {
            "prompt_tokens": reply.prompt_tokens,
            "completion_tokens": reply.tokens,
            "total_tokens": reply.prompt_tokens + reply.tokens,
        },
    }


def events(body: Json, reply: Reply) -> Iterator[str]:
    head: Json = whole(body, reply) | {"object": "chat.completion.chunk"}
    (choice,), usage = head.pop("choices"), head.pop("usage")
    calls = enumerate(choice["message"].pop("tool_calls", ()))
    deltas = [choice["message"], *({"tool_calls": [{"index": n, **call}]} for n, call in calls)]
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": choice["finish_reason"]})
    chunks: list[Json] = [{"choices": [{"index": 0, **own}]} for own in choices]
    if (body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    for chunk in chunks:
        yield f"data: {json.dumps(head | chunk)}\n\n"
    yield "data: [DONE]\n\n"


def error(refusal: Refusal) -> Json:
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    code = "invalid_api_key" if refusal.status == HTTPStatus.UNAUTHORIZED else refusal.code
    return {"error": {"message": str(refusal), "type": kind, "param": None, "code": code}}
