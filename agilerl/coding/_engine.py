"""Serves the attempts' requests in batches, on the thread that trains.

So the model is never in two hands. While it learns, tools go on running, and requests wait.
"""

import queue
import time
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from agilerl.algorithms.core._llm_playing import fulfil
from agilerl.coding._session import Sampled
from agilerl.coding._template import Ids
from agilerl.llm._sampling import Request

#: A batch leaves when every running attempt is in it, or none has joined for this many seconds.
_PATIENCE = 0.1


@dataclass
class Member:
    """An agent as one attempt's policy. Its draws depend on `seed`, and not on their batch."""

    engine: "Engine"
    agent: Any
    training: bool
    seed: int

    @property
    def end_ids(self) -> Ids:
        return self.agent._sampling(self.training).end_ids

    def has_room(self, prompt: int) -> bool:
        return self.agent._room(prompt) > 0

    def ask(self, prompt: Ids, turn: int) -> Future[Sampled]:
        agent, future = self.agent, Future[Sampled]()
        seed = int(np.random.default_rng([self.seed, turn]).integers(2**62))
        sampling, room = agent._sampling(self.training), agent._room(len(prompt))
        self.engine.waiting.put(
            (agent, Request(agent._adapters, prompt, sampling, room, seed), future)
        )
        return future


class Engine:
    def __init__(self, running: Callable[[], int]) -> None:
        self.waiting: queue.SimpleQueue[tuple[Any, Request, Future[Sampled]]] = queue.SimpleQueue()
        self._running = running

    def serve(self, until: Collection[Future[Any]]) -> None:
        """Answer every request, whoever makes it, until these are done."""
        batch, joined = [], time.monotonic()
        while not all(future.done() for future in until):
            try:
                batch.append(self.waiting.get(timeout=0.01))
                joined = time.monotonic()
            except queue.Empty:
                if batch and (
                    len(batch) >= self._running() or time.monotonic() > joined + _PATIENCE
                ):
                    self._answer(batch)
                    batch = []
        for own in batch:
            self.waiting.put(own)

    def _answer(self, batch: list[tuple[Any, Request, Future[Sampled]]]) -> None:
        batch = [own for own in batch if own[2].set_running_or_notify_cancel()]
        try:
            turns = fulfil([(agent, request) for agent, request, _ in batch])
        except BaseException:
            for *_, future in batch:
                future.set_exception(CancelledError())
            raise
        for (agent, _, future), turn in zip(batch, turns, strict=True):
            future.set_result(Sampled(turn.action, list(turn.log_probs or ()), agent._learned))
