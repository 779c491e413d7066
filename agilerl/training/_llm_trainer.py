"""How a population of language models trains for a generation."""

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from agilerl.algorithms.core._grouping import Group
from agilerl.algorithms.core._llm import LLMAlgorithm
from agilerl.errors import SettingError
from agilerl.ranks._world import ALONE, World
from agilerl.runs.records import GenerationRecord
from agilerl.training._lessons import Lessons, Taught
from agilerl.training._memory import FOR_LLMS
from agilerl.training._population import Population
from agilerl.training._trainer import Progress, Trained, Trainer

_OWN_METHODS = ("get_action", "learn", "test")


@dataclass
class _Together:
    """Stands where other families have a cohort."""

    members: list[Any]


@dataclass(frozen=True)
class Pace:
    """AgileRL's loops count rows or turns as steps, and batches between their events."""

    evaluation: int
    selection: int | None = None
    checkpoint: int | None = None  # in the population's steps
    seconds: float | None = None


class LLMTrainer(Trainer):
    """Every rank trains every member, on its share of each batch. A step is a batch.

    Args:
        lessons: One for all the members, or one for each place in the population.
        max_reward: The reward from which an answer counts towards `accuracy`.
    """

    replicates = True

    def __init__(
        self, lessons: Sequence[Lessons], pace: Pace | None = None, max_reward: float | None = None
    ) -> None:
        super().__init__()
        self.lessons, self.family, self._pace = lessons, lessons[0].family, pace
        self._max_reward, self._batches, self._opened = max_reward, 0, 0.0
        self.is_out_of_time = self.has_ended = self.is_checkpoint_due = False

    def check(self, population: Sequence[Any]) -> None:
        for agent in population:
            if not isinstance(agent, LLMAlgorithm) or self.family != agent._FAMILY:
                raise self.wrong_family(agent)
            self.lessons[0].check(agent)
        if all("group_size" in a._DOMAINS and a.group_size == 1 for a in population):
            warnings.warn(
                "With a group_size of 1 every advantage is zero, so rewards teach nothing. Raise "
                "it, or use LLMREINFORCE.",
                stacklevel=2,
            )

    def check_mutation(self, mutation: Any) -> None:
        kinds = "architecture_mut", "parameters_mut", "activation_mut"
        if wanted := [kind.removesuffix("_mut") for kind in kinds if getattr(mutation, kind, 0)]:
            raise SettingError(
                "Only a language model's hyperparameters mutate. Set the weight of "
                f"{' and '.join(wanted)} mutations to 0."
            )

    def open(self, members: int, world: World) -> None:
        super().open(members, world)
        self._opened = time.monotonic()
        for lessons in self.lessons:
            lessons.open(world)

    def close(self) -> None:
        for lessons in self.lessons:
            lessons.close()

    def describe(self) -> str:
        return self.lessons[0].describe()

    @FOR_LLMS
    def begin_run(self, population: Population) -> None:
        if not self.is_trial:
            self.lessons[0].prepare(population.for_training(), self._rng)

    def attempts(self) -> list[dict[str, Any]]:
        return self.lessons[0].attempts()

    def groups(self, population: Sequence[Any]) -> list[Group]:
        members: Any = list(population)
        own = [name for name in _OWN_METHODS if any(agent._overrides(name) for agent in members)]
        reason = f"{own[0]} is overridden" if own else None
        return [Group(list(range(len(members))), members, _Together(members), reason)]  # type: ignore[arg-type]

    def paths(self, groups: Sequence[Group]) -> list[str]:
        (group,) = groups
        lead, bases = group.members[0], {agent._adapters.base for agent in group.members}
        notes = [f"The members' own code is called: {group.reason}."] * bool(group.reason)
        if len(bases) > 1:
            notes.append(f"The members have {len(bases)} base models, and not one that they share.")
        if not lead._adapters.base.takes_tree(1):
            notes.append("This model's attention cannot share prefixes, so sequences are padded.")
        if self.family == "LLM reward":
            reason = None if lead.use_vllm else lead._adapters.why_alone()
            how = f"member by member: {reason}" if reason else "for all members in one batch"
            notes.append(f"Generating with {'vLLM' if lead.use_vllm else 'transformers'}, {how}.")
        if lead._zero is not None and self.world.size > 1:
            notes.append(f"Stepping through DeepSpeed, at ZeRO stage {lead._zero['stage']}.")
        return notes

    @FOR_LLMS
    def train(self, group: Group, steps: int, progress: Progress) -> list[Trained]:
        agents, pace = group.members, self._pace
        history: list[list[Taught]] = [[] for _ in agents]
        before = [agent.steps[-1] for agent in agents]
        now, is_over = list(before), False
        for lessons in () if pace else self.lessons:
            lessons.expect(min(steps, self.max_steps - max(before)))
        while not is_over:
            own = self._each(agents, lambda lessons, some: lessons.teach(some, self._rng))
            ranks = self.world.all_gather([vars(taught) for taught in own])
            for n, parts in enumerate(zip(*ranks, strict=True)):
                history[n].append(taught := _pooled(parts))
                now[n] += taught.steps if pace else 1
            self._batches += 1
            self.has_ended = max(now) >= self.max_steps
            is_over = self._is_event_due(pace, before, now) if pace else now[0] - before[0] >= steps
            is_over |= self.has_ended
            progress(min((max(now) - max(before)) / steps, 1))
        rewards = [reward for own in history for taught in own for reward in taught.rewards]
        if len(rewards) > 1 and len(set(rewards)) == 1 and not any(before):
            warnings.warn(
                f"Every reward so far is {rewards[0]:g}, so there is nothing to learn from. "
                f"{self.lessons[0].remedy}",
                stacklevel=2,
            )
        return [self._summary(*each) for each in zip(history, before, now, strict=True)]

    @FOR_LLMS
    def evaluate(self, group: Group) -> list[float]:
        return self._each(group.members, lambda lessons, some: lessons.examine(some))

    def samples(self, agents: Sequence[Any], slot: int) -> list[dict[str, Any]]:
        return self.lessons[slot % len(self.lessons)].samples(agents[slot])

    @property
    def unit(self) -> str:
        return self.lessons[0].unit

    @FOR_LLMS
    def returns(self, agent: Any, count: int | None, seed: int) -> np.ndarray:
        """Each held-out row's or episode's score. The lessons have `count` of them at most."""
        self.check([agent])
        with closing(self):
            self.open(1, ALONE)
            return np.array(self.lessons[0].scores(agent), float)

    def is_selection_due(self, record: GenerationRecord, evo_steps: int) -> bool:
        return not (self._pace and self._batches % (self._pace.selection or 1))

    def state(self, replay_dir: Path | None) -> dict[str, Any]:
        own = {"batches": self._batches, "lessons": [each.state() for each in self.lessons]}
        return super().state(replay_dir) | own

    def restore(self, states: list[dict[str, Any]], replay_dir: Path | None) -> bool:
        self._batches = states[0]["batches"]
        for lessons, state in zip(self.lessons, states[0]["lessons"], strict=True):
            lessons.restore(state)
        return super().restore(states, replay_dir)

    def _each(self, agents: list[Any], act: Callable[[Lessons, list[Any]], list[Any]]) -> list[Any]:
        if len(self.lessons) == 1:
            return act(self.lessons[0], agents)
        return [act(own, [agent])[0] for own, agent in zip(self.lessons, agents, strict=False)]

    def _is_event_due(self, pace: Pace, before: list[int], now: list[int]) -> bool:
        if pace.seconds is not None:
            is_late = time.monotonic() - self._opened >= pace.seconds
            self.is_out_of_time = self.world.from_main(lambda: is_late)
        every = pace.checkpoint or math.inf
        self.is_checkpoint_due = sum(now) // every > sum(before) // every
        is_due = any(self._batches % n == 0 for n in (pace.evaluation, pace.selection) if n)
        return is_due or self.is_out_of_time or self.is_checkpoint_due

    def _summary(self, history: list[Taught], before: int, now: int) -> Trained:
        values, scores = defaultdict(list), []
        for taught in history:
            named = {name.removeprefix("mean_"): value for name, value in taught.losses.items()}
            if rewards := taught.rewards:
                named["completion_length"] = taught.tokens / len(rewards)
                if self._max_reward is not None:
                    named["accuracy"] = fmean(reward >= self._max_reward for reward in rewards)
            elif "chosen_reward" in named:
                named["reward_margin"] = named["chosen_reward"] - named["rejected_reward"]
            if rewards or self.family != "LLM reward":
                scores.append(fmean(rewards or [named.get("reward_margin", -named.get("loss", 0))]))
            for name, value in named.items():
                if not (name == "kl" and math.isnan(value)):  # which is not measured without beta
                    values[name].append(float(value))
        return Trained(now - before, scores, {name: fmean(own) for name, own in values.items()})


def _pooled(parts: Sequence[Mapping[str, Any]]) -> Taught:
    """`learn` has already pooled its losses."""
    steps, tokens = (sum(part[name] for part in parts) for name in ("steps", "tokens"))
    return Taught(steps, parts[0]["losses"], [r for part in parts for r in part["rewards"]], tokens)
