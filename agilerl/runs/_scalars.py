"""A generation as named numbers, in the scheme of AgileRL 2.9."""

import math
import statistics
from collections.abc import Iterable
from numbers import Real

from agilerl.runs.records import GenerationRecord

_CLEANRL_LOSSES = {"critic_loss": "qf_loss"}


def scalars(record: GenerationRecord) -> dict[str, float]:
    """A member goes by its place in the population, so that a curve outlives selection."""
    members = record.members
    fitness = [member.fitness for member in members if math.isfinite(member.fitness)]
    named = {
        "train/global_step": record.total_steps,
        "train/steps_per_second": record.steps_per_second,
        "eval/mean_fitness": finite_mean(fitness),
        "eval/best_fitness": max(fitness, default=None),
        "train/mean_score": finite_mean(member.score for member in members),
        **regrets(record),
    }
    for name in dict.fromkeys(name for member in members for name in member.losses):
        named[f"train/mean_{name}"] = finite_mean(member.losses.get(name) for member in members)
    for slot, member in enumerate(members):
        named[f"eval/agent_{slot}/fitness"] = member.fitness
        for agent, own_fitness in (member.agent_fitness or {}).items():
            named[f"eval/agent_{slot}/fitness/{agent}"] = own_fitness
        own = {"local_steps": member.steps, "score": member.score, "regret": member.regret}
        for name, value in (own | member.hyperparameters | member.losses).items():
            named[f"train/agent_{slot}/{name}"] = value
    return {name: value for name, value in named.items() if isinstance(value, Real)}  # type: ignore[misc]


def cleanrl_scalars(record: GenerationRecord) -> dict[str, float]:
    """Under CleanRL's names. Each is a mean over the members, but for the speed, which is a sum."""
    members = record.members
    rates = (m.hyperparameters.get("lr", m.hyperparameters.get("lr_actor")) for m in members)
    named = {
        "charts/episodic_return": finite_mean(member.score for member in members),
        "charts/SPS": record.steps_per_second,
        "charts/learning_rate": finite_mean(rates),
        "eval/episodic_return": finite_mean(member.fitness for member in members),
    }
    for name in dict.fromkeys(name for member in members for name in member.losses):
        mean = finite_mean(member.losses.get(name) for member in members)
        named[f"losses/{_CLEANRL_LOSSES.get(name, name)}"] = mean
    return {name: value for name, value in named.items() if value is not None}


def regrets(record: GenerationRecord) -> dict[str, float | None]:
    known = [member.regret for member in record.members if member.regret is not None]
    return {"train/mean_regret": finite_mean(known), "train/best_regret": min(known, default=None)}


def finite_mean(values: Iterable[float | None]) -> float | None:
    finite = [value for value in values if value is not None and math.isfinite(value)]
    return statistics.fmean(finite) if finite else None
