"""Mirror a run to Weights & Biases, under AgileRL's metric names."""

import math
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from agilerl.errors import require
from agilerl.runs._scalars import cleanrl_scalars, finite_mean, regrets
from agilerl.runs._tracker import Tracker
from agilerl.runs.records import GenerationRecord


class WandbReporter(Tracker):
    """Logs each generation to one W&B run, which opens when training starts and outlives a resume.

    `init_kwargs` go to `wandb.init` and win over the other arguments. `api_key` goes to the
    client for this run only: it is not stored in the environment or in a login file.
    """

    title, advice = "W&B", " Log in with `wandb login`, or set WANDB_MODE=offline."

    def __init__(
        self,
        name: str,
        config: Mapping[str, Any],
        project: str = "AgileRL",
        entity: str | None = None,
        api_key: str | None = None,
        init_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self._wandb = require("wandb", extra="wandb")
        self._init_kwargs = {
            "name": name,
            "config": dict(config),
            "project": project,
            "entity": entity,
            **(init_kwargs or {}),
        }
        self._api_key = api_key
        self._run: Any = None
        self.metrics: Callable[[GenerationRecord], Mapping[str, Any]] = _metrics

    def _open(self) -> None:
        arguments: dict[str, Any] = dict(self._init_kwargs)
        if self.folder is not None and not arguments.keys() & {"id", "resume"}:
            known = self.folder.info(self.folder.path).get("wandb_id")
            arguments |= {"id": known or secrets.token_hex(6), "resume": known and "allow"}
            self.folder.write_info(wandb_id=arguments["id"])
        if self._api_key is not None:
            settings = arguments.get("settings") or {}
            if not isinstance(settings, Mapping):
                settings = settings.model_dump(exclude_unset=True)
            arguments["settings"] = {**settings, "api_key": self._api_key}
        self._run = self._wandb.init(**arguments)

    def _log(self, record: GenerationRecord) -> None:
        metrics = {**self.metrics(record), **cleanrl_scalars(record)}
        # W&B drops a step below the last one, so this must be the run's counter, not a member's.
        self._run.log(metrics, step=record.total_steps, commit=True)

    def _finish(self) -> None:
        self._run.finish()


def _metrics(record: GenerationRecord) -> dict[str, Any]:
    members = record.members
    fitness = [member.fitness for member in members if math.isfinite(member.fitness)]
    metrics: dict[str, Any] = {
        "global_step": record.total_steps,
        "generation": record.generation,
        "steps_per_agent": record.steps,
        "fps": record.steps_per_second,
        "eval/mean_fitness": finite_mean(fitness),
        "eval/best_fitness": max(fitness, default=None),
        "eval/best_fitness_so_far": record.best_fitness,
        "train/mean_score": finite_mean(member.score for member in members),
        "train/mean_loss": finite_mean(member.losses.get("loss") for member in members),
        **regrets(record),
        "train/mean_entropy": finite_mean(member.losses.get("entropy") for member in members),
    }
    for slot, member in enumerate(members):
        metrics[f"eval/agent_{slot}_fitness"] = member.fitness
        metrics[f"train/agent_{slot}_regret"] = member.regret
        for name, value in (member.hyperparameters | member.losses).items():
            metrics[f"train/agent_{slot}_{name}"] = value
        if member.agent_fitness is not None:
            metrics[f"indi_fitness_agent_{slot}"] = member.fitness
            for name in "learn_step", "batch_size":
                metrics[f"{name}_agent_{slot}"] = member.hyperparameters.get(name)
            for agent, own in member.agent_fitness.items():
                metrics[f"eval/agent_{slot}_{agent}_fitness"] = own
    for action, share in enumerate(record.action_shares or ()):
        metrics[f"train/action_{action}"] = share
    return {name: value for name, value in metrics.items() if value is not None}
