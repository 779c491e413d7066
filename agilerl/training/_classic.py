"""What AgileRL's `train_*` functions share: their files, their trackers and their target."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Self

from agilerl.algorithms.core._settings import OPTIONAL_COUNT, resolve_device
from agilerl.errors import SettingError
from agilerl.hpo._plan import recent_fitness
from agilerl.ranks._world import World, join
from agilerl.runs._console import ConsoleReporter
from agilerl.runs._folder import RunFolder
from agilerl.runs._reporters import Reporter
from agilerl.runs._tensorboard import TensorBoardReporter
from agilerl.runs._wandb import WandbReporter
from agilerl.storage._archive import StrPath
from agilerl.training._loop import Generation, run_generations
from agilerl.training._population import Population
from agilerl.training._search import Search
from agilerl.training._trainer import Trainer

TARGET_WINDOW = 10
#: Arguments as AgileRL 2.9 spells them.
_LATER_NAMES = {"init_hp": "INIT_HP", "mut_p": "MUT_P", "selection_strategy": "tournament"}


def _without_suffix(path: StrPath) -> str:
    return os.fspath(path).removesuffix(".pt")


def save_elite_agent(elite: Any, path: StrPath | None, env_name: str, algo: str) -> None:
    path = path or f"{env_name}-elite_{algo}"
    elite.save_checkpoint(path if elite._SAVES_FOLDER else _without_suffix(path) + ".pt")


def run_name(env_name: str, algo: str) -> str:
    return f"{env_name}-EvoHPO-{algo}-{time.strftime('%m%d%Y%H%M%S')}"


def wandb_reporter(
    name: str, config: Mapping[str, Any], api_key: str | None, wandb_kwargs: dict[str, Any] | None
) -> WandbReporter:
    options = dict(wandb_kwargs or {})
    project = options.pop("project", "AgileRL")
    options |= options.pop("addl_args", None) or {}
    return WandbReporter(name, config, project, api_key=api_key, init_kwargs=options)


@contextmanager
def classic_folder(path: StrPath | None, resume: bool, world: World) -> Iterator[RunFolder | None]:
    """Rank 0's run folder, if there is to be one. A new run that is refused leaves none."""
    if path is None or not world.is_main:
        yield None
        return
    going_on = resume and RunFolder.is_run(path)
    with RunFolder.open(path) if going_on else RunFolder.create(path, None) as folder:
        try:
            yield folder
        except SettingError:
            if not going_on and not folder.state_path.exists():
                folder.discard()
            raise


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
    callback: Callable[[Generation], object] | None = None
    run_dir: StrPath | None = None
    resume: bool = False
    tensorboard: bool = False
    tensorboard_log_dir: StrPath | None = None

    def __post_init__(self) -> None:
        self.name = run_name(self.env_name, self.algo)
        self.checkpoint = OPTIONAL_COUNT.check("checkpoint", self.checkpoint)
        if self.resume and self.run_dir is None:
            raise SettingError("resume=True needs run_dir, the folder of the run to continue.")

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        own = {entry.name: arguments[entry.name] for entry in fields(cls)}
        for later, classic in _LATER_NAMES.items():
            if arguments[later] is not None:
                if own[classic] is not None:
                    raise SettingError(f"{later} and {classic} are the same argument. Give one.")
                own[classic] = arguments[later]
        return cls(**own)

    def train(self, pop: Sequence[Any], trainer: Trainer) -> tuple[list[Any], list[list[Any]]]:
        world = join()
        with world.together():
            self._check_devices(pop)
            reporters = self._reporters() if world.is_main else []
            with classic_folder(self.run_dir, self.resume, world) as folder:
                if folder is not None:
                    folder.write_info(algorithm=self.algo, task=self.env_name)
                outcome = run_generations(
                    pop,
                    trainer,
                    max_steps=self.max_steps,
                    evo_steps=self.evo_steps,
                    search=Search(self.tournament, self.mutation),
                    reporters=reporters,
                    callback=self.callback,
                    folder=folder,
                    is_solved=self._is_solved,
                    keep_elite=self._save_elite if self.save_elite else None,
                    after_selection=self._save_checkpoints,
                    world=world,
                )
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
            config = {
                "algo": self.algo,
                "env": self.env_name,
                **(self.INIT_HP or {}),
                **(self.MUT_P or {}),
            }
            reporters.append(
                wandb_reporter(self.name, config, self.wandb_api_key, self.wandb_kwargs)
            )
        if self.tensorboard:
            name = f"{self.env_name}-{self.algo}"
            reporters.append(TensorBoardReporter.of_experiment(self.tensorboard_log_dir, name))
        return reporters

    def _is_solved(self, population: Population) -> bool:
        if self.target is None:
            return False
        recent = population.each(lambda agent: recent_fitness(agent.fitness, TARGET_WINDOW))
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
