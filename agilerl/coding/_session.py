"""One attempt's side of the proxy: its token, its limits and its record."""

import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Protocol

from agilerl.coding._messages import Chat, Refusal, Reply
from agilerl.coding._record import Record
from agilerl.coding._template import Ids, Template


@dataclass(frozen=True)
class Sampled:
    ids: Ids
    log_probs: list[float] | None
    version: int  # of the weights


class Policy(Protocol):
    """The model, as an attempt sees it."""

    @property
    def end_ids(self) -> Ids: ...

    def has_room(self, prompt: int) -> bool:
        """Whether a reply fits after this many tokens."""

    def ask(self, prompt: Ids, turn: int) -> Future[Sampled]: ...


class Session:
    """Once `is_over` is set, the harness should be stopped. `ending` may say why."""

    def __init__(
        self, template: Template, policy: Policy, max_turns: int, on_close: Callable[[Any], object]
    ) -> None:
        self.name, self.token = secrets.token_hex(6), f"sk-{secrets.token_hex(24)}"
        self.policy, self.record, self.is_over = policy, Record(template), threading.Event()
        self.ending: str | None = None
        self.refusal: Refusal | None = None  # the latest
        self._max_turns, self._on_close, self._lock = max_turns, on_close, threading.Lock()
        self._asked, self._waited, self._since = 0, 0.0, 0.0
        self._pending: list[Future[Sampled]] = []

    def answer(self, chat: Chat) -> Reply:
        with self._lock:
            if self.is_over.is_set():
                raise Refusal("This attempt is over.")
            if self._asked >= self._max_turns:
                raise self._end("max_turns", f"An attempt has at most {self._max_turns} turns.")
            prompt = self.record.prompt(chat)
            if not self.policy.has_room(len(prompt.ids)):
                cause = f"prompt is too long: {len(prompt.ids)} tokens leave no room to reply."
                raise self._end("overlong", cause, "context_length_exceeded")
            self._book()
            self._pending.append(future := self.policy.ask(prompt.ids, self._asked))
            self._asked += 1
        try:
            made, ends = future.result(), self.policy.end_ids
            message = self.record.template.reply(made.ids, ends, chat)
        except CancelledError:
            raise Refusal("This attempt is over.", HTTPStatus.SERVICE_UNAVAILABLE) from None
        finally:
            with self._lock:
                self._book()
                self._pending.remove(future)
        with self._lock:
            if self.is_over.is_set():
                raise Refusal("This attempt is over.")
            self.record.add(prompt, message, made.ids, made.log_probs, made.version)
        return Reply(message, made.ids[-1] not in ends, len(prompt.ids), len(made.ids))

    def waited(self) -> float:
        """The seconds in which a request has been waiting for the model."""
        with self._lock:
            self._book()
            return self._waited

    def close(self) -> None:
        """The record no longer changes."""
        with self._lock:
            self.is_over.set()
            for future in self._pending:
                future.cancel()
        self._on_close(self)

    def _book(self) -> None:
        now = time.monotonic()
        self._waited += (now - self._since) * bool(self._pending)
        self._since = now

    def _end(self, ending: str, message: str, code: str | None = None) -> Refusal:
        self.ending = ending
        self.is_over.set()
        return Refusal(message, code=code)
