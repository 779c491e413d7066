"""The threads that make a rank's attempts, and the log of them."""

import warnings
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from agilerl.coding._attempt import Attempt, Attempts
from agilerl.coding._engine import Engine, Member
from agilerl.coding._proxy import Proxy
from agilerl.coding._record import Record
from agilerl.coding._session import Policy
from agilerl.coding._tasks import Task
from agilerl.llm._episodes import Episode, Turn
from agilerl.ranks._world import World
from agilerl.training._families._coding import Assignment


def episode_of(record: Record, reward: float | None = None) -> Episode:
    """Each reply, after the tokens that it followed. The reward falls on the last."""
    turns = []
    for own in record.segments:
        for span in own.replies():
            known = [value for value in own.log_probs[span] if value is not None]
            turns.append(Turn(tuple(own.ids[: span.start]), tuple(own.ids[span]), 0, known or None))
    turns[-1].reward = reward or 0.0
    return turns


class Crew:
    def __init__(self, assignment: Assignment, world: World) -> None:
        self.assignment, self.world, spec = assignment, world, assignment.spec
        proxy = Proxy(assignment.template)
        parts = assignment.sandbox, assignment.harness, proxy, assignment.limits
        self._attempts = Attempts(*parts, assignment.max_turns, spec.retries)
        self._engine = Engine(lambda: len(proxy.sessions))
        self._pool = ThreadPoolExecutor(spec.concurrency, "agilerl-attempt")
        self._log: list[dict[str, Any]] = []
        self._warned: set[tuple[str, str]] = set()

    def close(self) -> None:
        """When this returns, no sandbox is left."""
        self._attempts.end_all()
        self._pool.shutdown(cancel_futures=True)
        self._attempts.proxy.close()

    def share(self, tasks: Sequence[Task]) -> Sequence[Task]:
        return tasks[self.world.rank :: self.world.size]

    def launch(
        self, agent: Any, tasks: Sequence[Task], copies: int, rng: np.random.Generator | None
    ) -> list[list[Future[Attempt]]]:
        """Without `rng`, the attempts are greedy."""
        agent._adapters.check(agent.actor)

        def member() -> Member:
            seed = 0 if rng is None else int(rng.integers(2**62))
            return Member(self._engine, agent, rng is not None, seed)

        return [[self.start(task, member()) for _ in range(copies)] for task in tasks]

    def start(self, task: Task, policy: Policy) -> Future[Attempt]:
        return self._pool.submit(self._attempts.make, task, policy)

    def collect(
        self, agent: Any, groups: list[list[Future[Attempt]]], phase: str, step: int
    ) -> list[list[Attempt]]:
        self._engine.serve([future for group in groups for future in group])
        done = [[future.result() for future in group] for group in groups]
        for attempt in (attempt for group in done for attempt in group):
            self._log += [_row(own, agent, phase, step) for own in (*attempt.earlier, attempt)]
            cause = attempt.task.name if attempt.ending == "no_reward" else "", attempt.ending
            if attempt.detail and cause not in self._warned:
                self._warned.add(cause)
                fate = "is left out" if attempt.reward is None else "was graded all the same"
                message = (
                    f"An attempt at {attempt.task.name} ended as {attempt.ending}, and {fate}."
                )
                warnings.warn(f"{message} {attempt.detail}", stacklevel=2)
        return done

    def take_log(self) -> list[dict[str, Any]]:
        """Every rank's rows since the last call, on rank 0. A collective."""
        rows, self._log = self._log, []
        return sorted(
            (row for own in self.world.gather(rows) for row in own), key=lambda r: r["step"]
        )


def _row(attempt: Attempt, agent: Any, phase: str, step: int) -> dict[str, Any]:
    record = attempt.record
    versions = [v for own in record.segments for v in own.versions if v is not None]
    return {
        "step": step,
        "phase": phase,
        "member": agent.index,
        "task": attempt.task.name,
        "ending": attempt.ending,
        "reward": attempt.reward,
        "turns": record.turns,
        "sampled_tokens": len(versions),
        "tokens": sum(len(own.ids) for own in record.segments),
        "lag": agent._learned - min(versions, default=agent._learned),
        "seconds": round(attempt.seconds, 2),
        "detail": attempt.detail,
        "segments": record.transcript(),
    }
