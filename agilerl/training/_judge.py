"""Fitness that can be trusted: a user's own measure, close decisions, and the final verdict."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from agilerl import work
from agilerl.algorithms.core._grouping import Group
from agilerl.algorithms.core._wrapping import unwrapped
from agilerl.errors import SettingError
from agilerl.hpo._plan import Contest
from agilerl.hpo._racing import Race, interval
from agilerl.runs.records import MemberRecord
from agilerl.runs.winner import Confirmation
from agilerl.training import _accounts as accounts
from agilerl.training._memory import FOR_EVALUATION
from agilerl.training._population import Population
from agilerl.training._trainer import Episodes, Trainer
from agilerl.vector._lanes import draw_seed

_DOUBLINGS = 4


@dataclass(frozen=True)
class Verdict:
    position: int  # among the finalists
    fitness: float
    confirmation: Confirmation


@dataclass
class Judge:
    """Turns episodes into fitness.

    Args:
        fitness: Is given an agent and its episodes' returns, in place of their mean.
        size_penalty: The fitness that an agent loses for each 1,000 of its weights.
        race: The most steps that close decisions may take, as a share of those that trained.
        confirm: The fresh episodes on which the winner is measured.
    """

    fitness: Callable[[Any, np.ndarray], float] | None = None
    size_penalty: float = 0.0
    race: float = 0.0
    confirm: int = 0

    def review(
        self,
        trainer: Trainer,
        population: Population,
        groups: Sequence[Group],
        members: list[MemberRecord],
        contests: Callable[[], Sequence[Contest]],
        steps: int,
        rng: np.random.Generator,
    ) -> tuple[list[MemberRecord], dict[int, float]]:
        """The records with their final fitnesses, and each racer's luck by index. A collective."""
        if not (self.fitness or self.size_penalty or self.race):
            return members, {}
        held = list(population.held)
        first = _first_episodes(trainer, population)
        returns = {
            slot: np.array([m.fitness]) if np.isnan(m.fitness) or not e else e.returns
            for slot, (m, e) in enumerate(zip(members, first, strict=True))
        }
        race = Race(returns, {s: self._handicap(m.parameters) for s, m in enumerate(members)})
        allowance = self.race * steps

        def play(slots: list[int], count: int) -> dict[int, np.ndarray] | None:
            nonlocal allowance
            lengths = (e.steps / len(e.returns) for slot in slots if (e := first[slot]))
            allowance -= count * sum(lengths)
            if allowance < 0:
                return None
            wanted = [n for n, slot in enumerate(held) if slot in slots]
            with population.world.working():
                played = _play(trainer, groups, wanted, count, draw_seed(rng))
            mine = dict.fromkeys(held) | {held[n]: e.returns for n, e in played.items()}
            return {s: r for s, r in enumerate(population.combine(mine)) if r is not None}

        if self.race:
            race.run(contests(), play, _DOUBLINGS)
        final = population.combine(
            {slot: self._score(agent, returns[slot]) for slot, agent in population.held.items()}
        )
        for slot, agent in population.held.items():
            accounts.revise(agent, final[slot])
        revised = [
            replace(member, fitness=final[slot], mean_return=float(returns[slot].mean()))
            for slot, member in enumerate(members)
        ]
        counted = [
            replace(member, episodes=len(returns[slot])) if first[slot] else member
            for slot, member in enumerate(revised)
        ]
        return counted, {members[slot].index: luck for slot, luck in race.luck.items()}

    def decide(
        self, trainer: Trainer, finalists: Sequence[Any], rng: np.random.Generator
    ) -> Verdict:
        """Choose on fresh episodes, and measure the winner on yet others. For one rank alone."""
        agents = [agent.clone(wrap=False) for agent in finalists]

        def play(positions: Sequence[int], count: int) -> dict[int, np.ndarray]:
            seed, returns = draw_seed(rng), dict[int, np.ndarray]()
            for start in range(0, len(positions), trainer.members):
                some = positions[start : start + trainer.members]
                groups = trainer.groups([unwrapped(agents[n]) for n in some])
                played = _play(trainer, groups, range(len(some)), count, seed)
                returns |= {some[n]: episodes.returns for n, episodes in played.items()}
            return returns

        best, everyone = 0, range(len(agents))
        if len(agents) > 1 and self.fitness is not None:
            scores = {n: self._score(agents[n], r) for n, r in play(everyone, self.confirm).items()}
            best = max(everyone, key=lambda n: -np.inf if np.isnan(scores[n]) else scores[n])
        elif len(agents) > 1:
            handicaps = {n: self._handicap(accounts.weights(agents[n])) for n in everyone}
            race = Race(play(everyone, max(self.confirm // 4, 2)), handicaps)
            race.run([Contest(everyone, 1)], play, doublings=2)
            best = max(everyone, key=race.standing)
        returns = play([best], self.confirm)[best]
        measured = Confirmation(float(returns.mean()), *interval(returns), len(returns))
        return Verdict(best, self._score(agents[best], returns), measured)

    def _handicap(self, weights: int) -> float:
        return self.size_penalty * weights / 1000

    def _score(self, agent: Any, returns: np.ndarray) -> float:
        score: Any = returns.mean()
        if self.fitness is not None and not np.isnan(score):
            histories = len(agent.fitness)
            score = self.fitness(agent, returns.copy())
            del agent.fitness[histories:]  # what the function's own call of test() has added
            score = score.item() if getattr(score, "ndim", None) == 0 else score
            if not isinstance(score, Real):
                raise SettingError(f"The fitness function must return a number, not {score!r:.80}.")
            if np.isnan(float(score)):
                warnings.warn("The fitness function gave NaN, which never wins.", stacklevel=2)
        return float(score) - (self.size_penalty and self._handicap(accounts.weights(agent)))


def _first_episodes(trainer: Trainer, population: Population) -> list[Episodes | None]:
    """Every member's, on every rank."""
    own = {slot: trainer.last_episodes.get(n, ()) for n, slot in enumerate(population.held)}
    plain = population.combine({slot: list(episodes) for slot, episodes in own.items()})
    return [Episodes._make(fields) if fields else None for fields in plain]


def _play(
    trainer: Trainer, groups: Sequence[Group], wanted: Sequence[int], count: int, seed: int
) -> dict[int, Episodes]:
    """The same `count` episodes for each of this rank's members at the `wanted` positions."""
    played: dict[int, Episodes] = {}
    for group in groups:
        if any(playing := [slot in wanted for slot in group.slots]):
            with group.evaluating(), work.EVALUATION, FOR_EVALUATION:
                results = trainer.play(group, count, seed, playing)
            played |= {s: e for s, e in zip(group.slots, results, strict=True) if s in wanted}
    return played
