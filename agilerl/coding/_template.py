"""A model's chat template and its way of calling tools: from messages to tokens, and back."""

import secrets
import threading
from collections.abc import Collection
from typing import Any

from agilerl.coding._messages import Call, Chat, Message, Refusal, function
from agilerl.coding._tool_calls import PARSERS, parse
from agilerl.errors import SettingError, unknown_name

Ids = tuple[int, ...]
_QUESTION = Message("user", "Go on.")
_CALL = Call("probe_tool", {"word": "two words"}, "call00001")
_TOOL = function(
    _CALL.name,
    "Tries.",
    {"type": "object", "properties": {"word": {"type": "string", "description": "A word."}}},
)


class Template:
    """With `parser` None, it is the one that can read a call as the template writes it."""

    def __init__(self, tokenizer: Any, parser: str | None = None) -> None:
        if not getattr(tokenizer, "chat_template", None):
            raise SettingError("A coding agent's model needs a chat template, and this has none.")
        if parser is not None and parser not in PARSERS:
            raise unknown_name("tool parser", parser, PARSERS)
        self.tokenizer, self._lock = tokenizer, threading.Lock()
        self._mark = Message("assistant", f"reply{secrets.token_hex(8)}")
        try:
            self._render(Chat((_QUESTION,)))
        except Refusal as error:
            raise SettingError(str(error)) from error
        fitting = self._fitting_parsers()
        if parser is not None and parser not in fitting:
            raise SettingError(
                f"The tool parser {parser} does not fit. {self._about_tools(fitting)}"
            )
        self.parser = parser or next(iter(fitting), None)

    def describe(self) -> str:
        return self._about_tools([self.parser] if self.parser else [])

    def prompt(self, chat: Chat) -> Ids:
        if chat.tools and self.parser is None:
            raise Refusal(f"The request has tools. {self.describe()}", code="tools_unsupported")
        return self._encode(self._render(chat))

    def after_reply(self, chat: Chat, position: int, last: int) -> Ids | None:
        """What follows the reply at `position`, whose last token was `last`, up to the next reply.

        None if the template does not let that be told.
        """
        before, after = chat.messages[:position], chat.messages[position + 1 :]
        try:
            text = self._render(Chat((*before, self._mark, *after), chat.tools))
        except Refusal:
            return None
        if text.count(self._mark.content) != 1:
            return None
        ids = self._encode(text.partition(self._mark.content)[2])
        return ids[1:] if ids[:1] == (last,) and last in self.tokenizer.all_special_ids else ids

    def reply(self, ids: Ids, ends: Collection[int], chat: Chat) -> Message:
        with self._lock:
            text = self.tokenizer.decode(ids[: len(ids) - (ids[-1] in ends)])
        return parse(text, self.parser, chat.tools)

    def written(self, chat: Chat, reply: Message, ends: Collection[int]) -> Ids | None:
        """The tokens in which the model would give this reply, up to its end of turn."""
        if (text := self._as_text(chat, reply)) is None:
            return None
        ids = self._encode(text)
        return next((ids[: n + 1] for n, token in enumerate(ids) if token in ends), ids)

    def _as_text(self, chat: Chat, reply: Message) -> str | None:
        """It begins where it first differs from another reply."""
        own, other = (
            self._render(Chat((*chat.messages, message), chat.tools), add_generation_prompt=False)
            for message in (reply, self._mark)
        )
        start, found, _ = other.partition(self._mark.content)
        return own.removeprefix(start) if found and own.startswith(start) else None

    def _fitting_parsers(self) -> list[str]:
        chat = Chat((_QUESTION,), (_TOOL,))
        try:
            is_shown = _CALL.name in self._render(chat)
            text = self._as_text(chat, Message("assistant", "", (_CALL,))) or ""
        except Refusal:
            return []
        for token in filter(None, [self.tokenizer.eos_token]):
            text = text.partition(token)[0]
        return [
            name for name in PARSERS if is_shown and parse(text, name, chat.tools).calls == (_CALL,)
        ]

    def _about_tools(self, fitting: list[str]) -> str:
        if fitting:
            return f"The chat template's tool calls are read by the parser {fitting[0]}."
        return (
            f"The chat template has no tool calls in a known form ({', '.join(PARSERS)}), so the "
            "harness must work in plain text."
        )

    def _render(self, chat: Chat, add_generation_prompt: bool = True) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                [message.plain() for message in chat.messages],
                tools=list(chat.tools) or None,
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
            )
        except Exception as error:  # a template raises what it likes
            raise Refusal(f"The chat template refuses the conversation: {error}") from error

    def _encode(self, text: str) -> Ids:
        """Half of a surrogate pair becomes a question mark."""
        with self._lock:
            whole = text.encode(errors="replace").decode()
            return tuple(self.tokenizer.encode(whole, add_special_tokens=False, verbose=False))
