"""What a population of language models learns from: questions, games, or written answers.

Every member gets the same batch, and is scored on the same held-out ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from agilerl.algorithms.core import _llm_playing as playing
from agilerl.errors import CheckpointError, SettingError
from agilerl.llm._episodes import HELD_OUT_SEEDS, Episode, as_tensors
from agilerl.llm._generation import generate
from agilerl.llm._sampling import Request, Sampling
from agilerl.llm_envs import PreferenceGym, ReasoningGym, SFTGym
from agilerl.llm_envs._gym import Gym
from agilerl.ranks._world import World

#: The answers that are kept of a generation, their length in characters, and of one that is
#: made only to be shown, in tokens.
_SAMPLES, _LONGEST, _SHOWN_TOKENS = 4, 4_000, 32


@dataclass
class Taught:
    """What one member did with a batch, on this rank."""

    steps: int  # rows of data, or turns
    losses: dict[str, float]
    rewards: Sequence[float] = ()
    tokens: int = 0  # that it generated


class Lessons(ABC):
    family: str
    world: World
    unit = "row"
    #: What to do if every reward is the same.
    remedy = "Check the reward, and the types of the values that it compares."
    #: By each member's id, this rank's episodes in the latest examination.
    _answered: Mapping[int, list[Episode]] = {}

    def open(self, world: World) -> None:
        self.world = world

    def check(self, agent: Any) -> None:  # noqa: B027
        """Refuse an agent that cannot learn from this."""

    def close(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def describe(self) -> str: ...

    def prepare(self, agents: Sequence[Any], rng: np.random.Generator) -> None:  # noqa: B027
        """A collective, before a new run's first batch."""

    def expect(self, steps: int) -> None:  # noqa: B027
        """This many batches will be taught before the members are next examined."""

    def attempts(self) -> list[dict[str, Any]]:
        return []

    @abstractmethod
    def teach(self, agents: Sequence[Any], rng: np.random.Generator) -> list[Taught]:
        """One batch."""

    @abstractmethod
    def examine(self, agents: Sequence[Any]) -> list[float]:
        """Each member's fitness, over all ranks."""

    def scores(self, agent: Any) -> list[float]:
        """Those of which its fitness is the mean."""
        (fitness,) = self.examine([agent])
        return list(map(_return, self._answered.get(id(agent), ()))) or [fitness]

    def samples(self, agent: Any) -> list[dict[str, Any]]:
        episodes = self._answered.get(id(agent), [])[:_SAMPLES]
        return [self._sample(episode, _return(episode)) for episode in episodes if episode]

    @abstractmethod
    def _tokenizer(self) -> Any: ...

    def _sample(self, episode: Episode, reward: float | None) -> dict[str, Any]:
        """The completion is of the last turn, and the prompt holds the turns before."""
        prompt, completion = (
            self._tokenizer().decode(ids, skip_special_tokens=True)
            for ids in (episode[-1].context, episode[-1].action)
        )
        return {"prompt": prompt[-_LONGEST:], "completion": completion[:_LONGEST], "reward": reward}

    def state(self) -> Any:
        return None

    def restore(self, state: Any) -> None:  # noqa: B027
        pass

    def _means(self, rewards: list[list[float]]) -> list[float]:
        ranks = self.world.all_gather(rewards)
        return [float(np.mean(np.concatenate(own))) for own in zip(*ranks, strict=True)]


class _FromGym(Lessons):
    """With `eval_loop` None, the fitness is on every held-out row."""

    measure: str

    def __init__(self, env: Gym, eval_loop: int | None) -> None:
        self.env, self._eval_loop, self._batch = env, eval_loop, None

    def open(self, world: World) -> None:
        self.world = self.env._world = world

    @property
    def eval_batches(self) -> int:
        every = -(-len(self.env._test) // (self.env.eval_batch_size * self.world.size))
        return min(self._eval_loop or every, every)

    def describe(self) -> str:
        rows, held = len(self.env._train), len(self.env._test)
        scored = min(self.eval_batches * self.env.eval_batch_size * self.world.size, held)
        size = self.env.data_batch_size_per_gpu * self.world.size
        return (
            f"Learning from {rows:,} rows, {size:,} in a batch. Fitness is {self.measure} on "
            f"{f'the first {scored:,} of ' * (scored < held)}{held:,} held-out rows."
        )

    def state(self) -> Any:
        place = self.env._next if self._batch is None else self.env._start
        return {"data": self.env._fingerprint(), "place": place}

    def restore(self, state: Any) -> None:
        if state["data"] != self.env._fingerprint():
            raise CheckpointError(
                "The data, as tokens, is not what the run began with. Resume with the same, or "
                "start a new run from this one's adapter."
            )
        self.env._next, self._batch = state["place"], None

    def _tokenizer(self) -> Any:
        return self.env.tokenizer

    def _present(self) -> Any:
        if self._batch is None:
            self._batch = self.env.reset()
        return self._batch


class Questions(_FromGym):
    family, measure = "LLM reward", "the mean reward of greedy answers"

    def check(self, agent: Any) -> None:
        advice = "Raise max_model_len, or give the gym a max_context_length to leave it out."
        self.env._refuse_long(agent._context, agent.min_output_tokens or 1, advice)

    def teach(self, agents: Sequence[Any], rng: np.random.Generator) -> list[Taught]:
        prompts = self._present()
        answers = playing.answer(agents, [prompts] * len(agents), training=True)
        self._batch = playing.reward(agents, self.env, answers)
        return [
            _learn(agent, [[[turn] for turn in group] for group in groups], len(prompts))
            for agent, groups in zip(agents, answers, strict=True)
        ]

    def examine(self, agents: Sequence[Any]) -> list[float]:
        ours = [agent for agent in agents if not agent._overrides("test")]
        turns = playing.examine(ours, self.env, self.eval_batches) if ours else ()
        self._answered = {id(a): [[t] for t in own] for a, own in zip(ours, turns, strict=True)}
        own = [
            list(map(_return, self._answered[id(agent)]))
            if agent in ours
            else [_own_test(agent, self.env, self.eval_batches)]
            for agent in agents
        ]
        return self._means(own)


class Answers(_FromGym):
    """With `by_accuracy`, DPO's fitness is one that a mutation of `beta` cannot inflate."""

    def __init__(self, env: Gym, eval_loop: int | None, by_accuracy: bool = False) -> None:
        super().__init__(env, eval_loop)
        pairs = isinstance(env, PreferenceGym)
        self._by_accuracy = by_accuracy and pairs
        self.family = "LLM preference" if pairs else "LLM supervised"
        self.measure = "the mean reward margin" if pairs else "minus the loss"
        self.measure = "the share of pairs ranked right" if self._by_accuracy else self.measure

    def check(self, agent: Any) -> None:
        advice = "Give the gym a max_context_length to leave it out."
        self.env._refuse_long(agent._adapters.base.context_length, 0, advice)

    def teach(self, agents: Sequence[Any], rng: np.random.Generator) -> list[Taught]:
        batch = self._present()
        taught = [Taught(len(batch["prompt"]), agent.learn(batch)) for agent in agents]
        self._batch = self.env.step()  # type: ignore[attr-defined]
        return taught

    def examine(self, agents: Sequence[Any]) -> list[float]:
        def fitness(agent: Any) -> float:
            if agent._overrides("test"):
                return self._means([[_own_test(agent, self.env, self.eval_batches)]])[0]
            sums = agent._pooled(agent._examine(self.env, self.eval_batches))
            return sums["right"] / sums["pairs"] if self._by_accuracy else agent._fitness(sums)

        return list(map(fitness, agents))

    def scores(self, agent: Any) -> list[float]:
        """Each row counts alike here, whatever its length."""
        with self.env.eval_mode():
            rows = [row for _ in range(self.eval_batches) for row in agent._rows(self.env.reset())]
        sums = (agent._measure([row]) for row in rows)
        return [own["right"] if self._by_accuracy else agent._fitness(own) for own in sums]

    def samples(self, agent: Any) -> list[dict[str, Any]]:
        """Its examination writes nothing, so it is asked to."""
        base, held = agent._adapters.base, self.env._test[:_SAMPLES]
        prompts = [tuple(own.ids[0][: own.learned[0].argmax()].tolist()) for own in held]
        greedy = Sampling(tuple(sorted({*base.end_ids, agent.pad_token_id})), temperature=0.0)
        room = {
            p: min(_SHOWN_TOKENS, (base.context_length or 2**31) - len(p)) for p in prompts if p
        }
        requests = [Request(agent._adapters, p, greedy, most, 0) for p, most in room.items()]
        return [self._sample([turn], None) for turn in generate(requests, None)]


class Games(Lessons):
    """A batch is `seeds` starts, each played by every member's whole group."""

    family, unit = "LLM reward", "episode"

    def __init__(self, make_env: Callable[[], Any], seeds: int, eval_episodes: int) -> None:
        self._make_env, self._seeds, self._eval_episodes = make_env, seeds, eval_episodes
        self._envs: list[Any] = []

    def close(self) -> None:
        while self._envs:
            getattr(self._envs.pop(), "close", lambda: None)()

    def describe(self) -> str:
        return (
            f"Learning from episodes, {self._seeds:,} starts in a batch. Fitness is the mean "
            f"return of {self._eval_episodes:,} greedy episodes, from seeds that training lacks."
        )

    def teach(self, agents: Sequence[Any], rng: np.random.Generator) -> list[Taught]:
        count = len(range(self._seeds)[self.world.rank :: self.world.size])
        seeds = rng.integers(HELD_OUT_SEEDS, size=count).tolist()
        starts = [[seed for seed in seeds for _ in range(agent.group_size)] for agent in agents]
        taught = []
        for agent, episodes in zip(agents, self._play(agents, starts, True), strict=True):
            size = agent.group_size
            groups = [episodes[n : n + size] for n in range(0, len(episodes), size)]
            taught.append(_learn(agent, groups, sum(map(len, episodes))))
        return taught

    def examine(self, agents: Sequence[Any]) -> list[float]:
        seeds = playing.held_out_seeds(self._eval_episodes)[self.world.rank :: self.world.size]
        starts = [() if agent._overrides("test") else seeds for agent in agents]
        played = self._play(agents, starts, False)
        self._answered = dict(zip(map(id, agents), played, strict=True))
        returns = [list(map(_return, own)) for own in played]
        for agent, own in zip(agents, returns, strict=True):
            if agent._overrides("test"):
                own.append(_own_test(agent, self._enough(1)[0], self._eval_episodes))
        return self._means(returns)

    def samples(self, agent: Any) -> list[dict[str, Any]]:
        return super().samples(agent) if self._tokenizer() is not None else []

    def _tokenizer(self) -> Any:
        return getattr(self._enough(1)[0], "tokenizer", None)

    def _enough(self, count: int) -> list[Any]:
        while len(self._envs) < count:
            env = self._make_env()
            if any(env is other for other in self._envs):
                raise SettingError("env_factory must make a new environment each time.")
            self._envs.append(env)
        return self._envs

    def _play(self, agents: Sequence[Any], seeds: Sequence[Any], training: bool) -> list[Any]:
        envs = iter(self._enough(sum(map(len, seeds))))
        return playing.play(
            agents, [list(islice(envs, len(own))) for own in seeds], seeds, training
        )


def lessons_from(env: Any, kinds: tuple[type, ...], eval_loop: int | None) -> Lessons:
    if not isinstance(env, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise SettingError(f"This loop takes a {names}, not a {type(env).__name__}.")
    if isinstance(env, ReasoningGym):
        return Questions(env, eval_loop)
    assert isinstance(env, SFTGym | PreferenceGym)
    return Answers(env, eval_loop)


def _return(episode: Episode) -> float:
    return sum(turn.reward for turn in episode)


def _learn(agent: Any, groups: list[list[Episode]], steps: int) -> Taught:
    """A `learn` of the user's own gets the tensors that a hand-written loop would give it."""
    episodes = [episode for group in groups for episode in group]
    if not agent._overrides("learn"):
        losses = agent._learn(groups, off_policy=agent.use_vllm)
    else:
        parts = [as_tensors(group, agent.pad_token_id) for group in groups]
        ids, numbers, log_probs = ([part[n] for part in parts] for n in range(3))
        turns = max(map(len, episodes), default=1)
        rewards = [[t.reward for t in own] + [0.0] * (turns - len(own)) for own in episodes]
        shape = (len(groups), -1) if turns == 1 else (-1, turns)
        options: dict[str, Any] = {"turn_ids": numbers} if turns > 1 else {}
        options |= {"sampling_logps": log_probs} if agent.use_vllm else {}
        masks = [own >= 0 for own in numbers]
        losses = agent.learn((ids, masks, torch.tensor(rewards).view(shape)), **options)
    tokens = sum(len(turn.action) for episode in episodes for turn in episode)
    return Taught(steps, losses, list(map(_return, episodes)), tokens)


def _own_test(agent: Any, env: Any, loop: int) -> float:
    before = len(agent.fitness)
    fitness = float(agent.test(env, loop=loop))
    del agent.fitness[before:]  # the loop keeps the history
    return fitness
