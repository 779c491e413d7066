"""What AgileRL's `train_*` functions share: their files, their trackers and their target."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Any, Self

from agilerl.algorithms.core._settings import OPTIONAL_COUNT, resolve_device
from agilerl.errors import SettingError
from agilerl.hpo._plan import recent_fitness
from agilerl.ranks._world import join
from agilerl.runs._console import ConsoleReporter
from agilerl.runs._folder import RunFolder
from agilerl.runs._reporters import Reporter
from agilerl.runs._wandb import WandbReporter
from agilerl.storage._archive import StrPath
from agilerl.training._loop import Generation, run_generations
from agilerl.training._population import Population
from agilerl.training._trainer import Trainer

_TARGET_WINDOW = 10


def _without_suffix(path: StrPath) -> str:
    return os.fspath(path).removesuffix(".pt")


def save_elite_agent(elite: Any, path: StrPath | None, env_name: str, algo: str) -> None:
    elite.save_checkpoint(_without_suffix(path or f"{env_name}-elite_{algo}") + ".pt")


@dataclass
class ClassicRun:
    """The arguments that every `train_*` function has. `docs/api.md` describes them."""

    env_name: str
    algo: str
    INIT_HP: dict[str, Any] | None
    MUT_P: dict[str, Any] | None
    max_steps: int
    evo_steps: int
    target: float | None
    tournament: Any
    mutation: Any
    checkpoint: int | None
    checkpoint_path: StrPath | None
    overwrite_checkpoints: bool
    save_elite: bool
    elite_path: StrPath | None
    wb: bool
    verbose: bool
    accelerator: Any
    wandb_api_key: str | None
    wandb_kwargs: dict[str, Any] | None
    callback: Callable[[Generation], object] | None
    run_dir: StrPath | None
    resume: bool

    def __post_init__(self) -> None:
        self.name = f"{self.env_name}-EvoHPO-{self.algo}-{time.strftime('%m%d%Y%H%M%S')}"
        self.checkpoint = OPTIONAL_COUNT.check("checkpoint", self.checkpoint)
        if self.resume and self.run_dir is None:
            raise SettingError("resume=True needs run_dir, the folder of the run to continue.")

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**{entry.name: arguments[entry.name] for entry in fields(cls)})

    def train(self, pop: Sequence[Any], trainer: Trainer) -> tuple[list[Any], list[list[Any]]]:
        world = join()
        with world.together(), ExitStack() as stack:
            self._check_devices(pop)
            reporters, folder = self._reporters() if world.is_main else [], None
            if self.run_dir is not None and world.is_main:
                going_on = self.resume and RunFolder.is_run(self.run_dir)
                folder = (
                    RunFolder.open(self.run_dir)
                    if going_on
                    else RunFolder.create(self.run_dir, None)
                )
                stack.enter_context(folder)
            try:
                outcome = run_generations(
                    pop,
                    trainer,
                    max_steps=self.max_steps,
                    evo_steps=self.evo_steps,
                    tournament=self.tournament,
                    mutation=self.mutation,
                    reporters=reporters,
                    callback=self.callback,
                    folder=folder,
                    is_solved=self._is_solved,
                    keep_elite=self._save_elite if self.save_elite else None,
                    after_selection=self._save_checkpoints,
                    world=world,
                )
            except SettingError:
                if folder is not None and not going_on and not folder.state_path.exists():
                    folder.discard()
                raise
        return outcome.population, outcome.fitnesses

    def _check_devices(self, pop: Sequence[Any]) -> None:
        if self.accelerator is not None:
            device = resolve_device(None, self.accelerator)
            if any(agent.torch_device.type != device.type for agent in pop):
                raise SettingError(
                    f"The accelerator is on {device}, but an agent is not. Pass the accelerator "
                    "to create_population too."
                )

    def _reporters(self) -> list[Reporter]:
        reporters: list[Reporter] = [ConsoleReporter()] if self.verbose else []
        if self.wb:
            options = dict(self.wandb_kwargs or {})
            project = options.pop("project", "AgileRL")
            options |= options.pop("addl_args", None) or {}
            config = {
                "algo": self.algo,
                "env": self.env_name,
                **(self.INIT_HP or {}),
                **(self.MUT_P or {}),
            }
            reporters.append(
                WandbReporter(
                    self.name, config, project, api_key=self.wandb_api_key, init_kwargs=options
                )
            )
        return reporters

    def _is_solved(self, population: Population) -> bool:
        if self.target is None:
            return False
        recent = population.each(lambda agent: recent_fitness(agent.fitness, _TARGET_WINDOW))
        return all(fitness > self.target for fitness in recent)

    def _save_elite(self, elite: Any) -> None:
        save_elite_agent(elite, self.elite_path, self.env_name, self.algo)

    def _save_checkpoints(self, population: Population) -> None:
        if not self.checkpoint:
            return
        # An agent's steps end with the last generation's total, twice.
        before, _, now = population.each(lambda agent: [0, *agent.steps][-3:])[0]
        if now // self.checkpoint > before // self.checkpoint:
            base = _without_suffix(self.checkpoint_path or self.name)
            for slot, agent in enumerate(population.on_main()):
                count = "" if self.overwrite_checkpoints else f"_{agent.steps[-1]}"
                agent.save_checkpoint(f"{base}_{slot}{count}.pt")
