"""What a population of coding agents learns from: attempts at tasks, in a harness."""

import hashlib
import itertools
import math
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from agilerl.coding._attempt import Attempt
from agilerl.coding._tasks import Task, digest, digest_of_tests
from agilerl.errors import CheckpointError, SandboxError
from agilerl.ranks._world import World
from agilerl.runs._attempts import SOLVED
from agilerl.training import _coding_start as start
from agilerl.training._coding_crew import Crew, episode_of
from agilerl.training._families._coding import Assignment
from agilerl.training._lessons import Lessons, Taught

#: A run stops after this many steps in a row in which no attempt has had a reward.
_BARREN_STEPS = 5
_SAMPLES = 4

Batch = list[list[list[Future[Attempt]]]]  # by member, task and attempt


class Coding(Lessons):
    """A batch is `llm.prompts` tasks, each attempted by every member's whole group.

    Up to `staleness` later batches are under way while one is awaited and learned from. None
    reaches past the generation, so selection and saving find nothing running.
    """

    family, unit = "LLM reward", "task"
    remedy = "Try `agilerl tasks check`, a --warm-start, or other tasks."

    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.tasks = assignment, list(assignment.train)
        self.notes: list[str] = []
        self._ahead: deque[Batch] = deque()
        self._step = self._drawn = self._to_launch = self._barren = 0
        self._examined: dict[int, list[Attempt]] = {}
        self._crew: Crew | None = None

    def open(self, world: World) -> None:
        self.world, self._crew = world, Crew(self.assignment, world)

    def close(self) -> None:
        self._ahead.clear()
        if self._crew is not None:
            with closing(self._crew):
                self._crew = None

    @property
    def crew(self) -> Crew:
        assert self._crew is not None
        return self._crew

    def describe(self) -> str:
        own, spec = self.assignment, self.assignment.spec
        pace = f", with a staleness of up to {spec.staleness}" * bool(spec.staleness)
        sentences = (
            f"Learning from {_tasks(self.tasks)}, {own.per_step:,} in a batch{pace}.",
            f"The harness is {own.harness.name}, in {spec.sandbox}. {own.template.describe()}",
            f"Fitness is the mean reward of greedy attempts at {_tasks(own.held, 'held-out ')}.",
        )
        return " ".join([*sentences, *self.notes])

    def prepare(self, agents: Sequence[Any], rng: np.random.Generator) -> None:
        spec, lead = self.assignment.spec, agents[0]
        if spec.warm_start is not None:
            count = start.warm_up(self.crew, agents, rng)
            rewards = _rewards(self._held_out([lead])[0])
            solved = sum(
                reward >= SOLVED for own in self.world.all_gather(rewards) for reward in own
            )
            self.notes.append(
                f"After a warm start on {count:,} attempts, it solved {solved:,} of those."
            )
        if spec.screen:
            self.tasks = start.screen(self.crew, lead, rng)
            self.notes.append(
                f"Screening left out {len(self.assignment.train) - len(self.tasks):,} tasks."
            )

    def expect(self, steps: int) -> None:
        self._to_launch = steps

    def teach(self, agents: Sequence[Any], rng: np.random.Generator) -> list[Taught]:
        while not self._ahead or (
            self._to_launch > 0 and len(self._ahead) <= self.assignment.spec.staleness
        ):
            self._ahead.append(self._launch(agents, rng))
            self._to_launch -= 1
        self._step += 1
        batch = self._ahead.popleft()
        done = [
            self.crew.collect(a, own, "training", self._step)
            for a, own in zip(agents, batch, strict=True)
        ]
        self._refuse_barren([attempt for own in done for group in own for attempt in group])
        return list(map(self._learn, agents, done))

    def examine(self, agents: Sequence[Any]) -> list[float]:
        self._examined = dict(zip(map(id, agents), self._held_out(agents), strict=True))
        ranks = self.world.all_gather(list(map(_rewards, self._examined.values())))
        pooled = [[*itertools.chain(*own)] for own in zip(*ranks, strict=True)]
        if not any(pooled):
            raise _nothing_graded("No held-out task", self._examined[id(agents[0])])
        return [fmean(own) if own else math.nan for own in pooled]

    def scores(self, agent: Any) -> list[float]:
        self.examine([agent])
        attempts = self._examined[id(agent)]
        if missing := len(attempts) - len(rewards := _rewards(attempts)):
            warnings.warn(f"{missing:,} attempts had no reward, and are left out.", stacklevel=2)
        return rewards

    def samples(self, agent: Any) -> list[dict[str, Any]]:
        attempts = [own for own in self._examined.get(id(agent), ()) if own.reward is not None]
        return [self._sample(episode_of(own.record), own.reward) for own in attempts[:_SAMPLES]]

    def attempts(self) -> list[dict[str, Any]]:
        return self.crew.take_log()

    def state(self) -> Any:
        own = {"step": self._step, "drawn": self._drawn, "notes": self.notes, "tests": self._tests}
        return own | {"tasks": [task.name for task in self.tasks], "digest": self._digest()}

    def restore(self, state: Any) -> None:
        if state["digest"] != self._digest():
            raise CheckpointError(
                "The tasks' names or instructions are not those that the run began with. Resume "
                "with the same, or start a new run from this one's adapter."
            )
        if state["tests"] != self._tests:
            message = "The tasks' tests have changed, so earlier fitnesses may not compare."
            warnings.warn(message, stacklevel=2)
        self._step, self._drawn, self.notes = state["step"], state["drawn"], list(state["notes"])
        kept = set(state["tasks"])
        self.tasks = [task for task in self.assignment.train if task.name in kept]

    def _digest(self, of: Callable[[Task], bytes] = digest) -> str:
        own = map(of, (*self.assignment.train, *self.assignment.held))
        return hashlib.sha256(b"".join(own)).hexdigest()

    @cached_property
    def _tests(self) -> str:
        return self._digest(digest_of_tests)

    def _tokenizer(self) -> Any:
        return self.assignment.template.tokenizer

    def _launch(self, agents: Sequence[Any], rng: np.random.Generator) -> Batch:
        tasks = self.crew.share([self._next_task() for _ in range(self.assignment.per_step)])
        return [self.crew.launch(agent, tasks, agent.group_size, rng) for agent in agents]

    def _next_task(self) -> Task:
        """Each once, in a new order each time round."""
        epoch, place = divmod(self._drawn, len(self.tasks))
        self._drawn += 1
        order = np.random.default_rng([self.assignment.seed, epoch]).permutation(len(self.tasks))
        return self.tasks[order[place]]

    def _held_out(self, agents: Sequence[Any]) -> list[list[Attempt]]:
        tasks = self.crew.share(self.assignment.held)
        launched = [self.crew.launch(agent, tasks, 1, None) for agent in agents]
        return [
            [attempt for (attempt,) in self.crew.collect(agent, own, "held-out", self._step)]
            for agent, own in zip(agents, launched, strict=True)
        ]

    def _learn(self, agent: Any, groups: list[list[Attempt]]) -> Taught:
        """An attempt without a reward is in neither the loss nor its group's statistics."""
        kept = [[own for own in group if own.reward is not None] for group in groups]
        episodes = [
            [episode_of(own.record, own.reward) for own in group] for group in kept if group
        ]
        is_off_policy = agent.use_vllm or self.assignment.spec.staleness > 0
        losses = agent._learn(episodes, is_off_policy)
        tokens = sum(len(turn.action) for group in episodes for own in group for turn in own)
        return Taught(len(groups), losses, [r for group in kept for r in _rewards(group)], tokens)

    def _refuse_barren(self, attempts: list[Attempt]) -> None:
        """A harness that cannot start is refused at once."""
        own = any(attempt.record.turns for attempt in attempts), bool(_rewards(attempts))
        has_asked, has_reward = map(any, zip(*self.world.all_gather(own), strict=True))
        self._barren = 0 if has_reward else self._barren + 1
        if self._barren >= _BARREN_STEPS or (self._step == 1 and not has_asked):
            steps = "the first step" if self._step == 1 else f"{self._barren} steps"
            raise _nothing_graded(f"No attempt in {steps}", attempts)


def _tasks(tasks: Sequence[Task], kind: str = "") -> str:
    return f"{len(tasks):,} {kind}task{'s' * (len(tasks) != 1)}"


def _rewards(attempts: Sequence[Attempt]) -> list[float]:
    return [own.reward for own in attempts if own.reward is not None]


def _nothing_graded(subject: str, attempts: Sequence[Attempt]) -> SandboxError:
    causes = (f" At {own.task.name}: {own.detail}" for own in attempts[-1:])
    return SandboxError(f"{subject} could be graded.{''.join(causes)}")
