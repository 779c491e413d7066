"""What a generation adds to each member's histories, and to the run's records."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agilerl.cohort._member import unique_parameters
from agilerl.hpo._shape import architecture_of
from agilerl.ranks._world import World
from agilerl.runs.records import MemberRecord
from agilerl.training._trainer import Trained


def enter(agent: Any, trained: Trained, fitness: Any, searched: Sequence[str] = ()) -> MemberRecord:
    """Add a generation to the agent's histories. The record has the `searched` settings too."""
    # A diverged network still picks some action, and might score well by luck.
    fitness = np.where(is_finite(agent), fitness, np.nan)
    by_agent = (
        dict(zip(map(str, agent.agent_ids), fitness.tolist(), strict=True))
        if fitness.ndim
        else None
    )
    agent.fitness.append(fitness[()] if trained.per_agent else fitness.sum())
    agent.scores += trained.scores
    agent.steps[-1] += trained.steps
    agent.steps.append(agent.steps[-1])
    names = [*agent.get_lr_names(), "batch_size", "learn_step", *agent.hp_config.names(), *searched]
    return MemberRecord(
        index=agent.index,
        fitness=float(np.mean(agent.fitness[-1])),
        score=float(np.mean(trained.scores)) if trained.scores else None,
        steps=agent.steps[-1],
        mutation=_mutation_of(agent),
        hyperparameters={name: getattr(agent, name) for name in names if hasattr(agent, name)},
        parameters=weights(agent),
        losses=trained.losses,
        regret=trained.regret,
        agent_fitness=by_agent,
        network=architecture_of(agent),
    )


def revise(agent: Any, fitness: float) -> None:
    """Replace the latest fitness. A team's array keeps its differences."""
    latest = agent.fitness[-1]
    agent.fitness[-1] = (
        latest - np.mean(latest) + fitness if np.ndim(latest) else np.float64(fitness)
    )


def weights(agent: Any) -> int:
    networks = [net for name, net in agent._networks().items() if name not in agent._targets()]
    return sum(parameter.numel() for parameter in unique_parameters(networks))


def pooled(results: list[tuple[Trained, Any]], world: World) -> list[tuple[Trained, Any]]:
    """Replicated members' episodes from every rank, and their mean losses and fitness."""
    ranks = world.all_gather([(t.scores, t.losses, fitness) for t, fitness in results])
    combined = []
    for (trained, _), parts in zip(results, zip(*ranks, strict=True), strict=True):
        scores, losses, fitness = zip(*parts, strict=True)
        means = {name: float(np.mean([own[name] for own in losses])) for name in trained.losses}
        episodes = [score for own in scores for score in own]
        combined.append((replace(trained, scores=episodes, losses=means), np.mean(fitness, axis=0)))
    return combined


def birth(agent: Any) -> tuple[int, int, str | None]:
    """The fields of a `Birth`."""
    return agent.index, agent.index if agent._parent is None else agent._parent, _mutation_of(agent)


def fittest(members: list[MemberRecord]) -> int:
    """The best member's slot. A tie goes to the better training score."""

    def rank(slot: int) -> tuple[float, float]:
        fitness, score = members[slot].fitness, members[slot].score
        return -np.inf if np.isnan(fitness) else fitness, np.inf if score is None else score

    return max(range(len(members)), key=rank)


def is_finite(agent: Any) -> bool:
    parameters = unique_parameters(agent._networks().values())
    return all(parameter.detach().sum().isfinite() for parameter in parameters)


def _mutation_of(agent: Any) -> str | None:
    return None if agent.mut == "None" else agent.mut
