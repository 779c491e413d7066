"""Everything that a run needs to go on from the end of a generation."""

import random
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from agilerl.algorithms.core._checkpoint import describe_agent, restore_agent
from agilerl.runs._folder import RunFolder
from agilerl.runs.records import GenerationRecord
from agilerl.storage._archive import read_archive, reading, write_archive
from agilerl.training._trainer import Trainer

_KIND = "run state"


@dataclass
class RunState:
    population: list[Any]
    generation: int = 0
    total_steps: int = 0
    fitnesses: list[list[Any]] = field(default_factory=list)
    best: Any = None  # a clone, taken when it earned `best_fitness`
    best_fitness: float = np.nan
    best_generation: int = 0

    @property
    def steps(self) -> int:
        return max(agent.steps[-1] for agent in self.population)


_COUNTERS = ("generation", "total_steps", "best_fitness", "best_generation")


def save_state(
    folder: RunFolder, run: RunState, record: GenerationRecord, trainer: Trainer, mutation: Any
) -> None:
    """The state file is written last, so it decides which generation a run has reached."""
    state = {name: getattr(run, name) for name in _COUNTERS} | {
        "fitnesses": [[float(value) for value in row] for row in run.fitnesses],
        "population": [describe_agent(agent) for agent in run.population],
        "best": describe_agent(run.best),
        "trainer": trainer.state(folder.replay_dir),
        "generators": _generators(mutation),
    }
    folder.append(record)
    if run.best_generation == run.generation:
        run.best.save_checkpoint(folder.best_path)
    write_archive(folder.state_path, _KIND, state)
    trainer.saved(folder.replay_dir)


def load_state(
    folder: RunFolder, templates: list[Any], trainer: Trainer, mutation: Any
) -> tuple[RunState, bool]:
    """Opens the trainer. The flag says whether the environments are exactly where they were.

    The saved agents are restored into clones of `templates`, which bring the user's own classes.
    """
    state = read_archive(folder.state_path, _KIND)

    by_class = {type(agent).__qualname__: agent for agent in reversed(templates)}

    def restored(saved: dict[str, Any]) -> Any:
        agent = by_class.get(saved["class"].name.partition(":")[2], templates[0]).clone()
        restore_agent(agent, saved)
        return agent

    with reading(folder.state_path):
        run = RunState(
            [restored(saved) for saved in state["population"]],
            fitnesses=[[np.float64(value) for value in row] for row in state["fitnesses"]],
            best=restored(state["best"]),
            **{name: state[name] for name in _COUNTERS},
        )
    trainer.check(run.population)
    trainer.open(state["trainer"]["members"])
    exact = trainer.restore(state["trainer"], folder.replay_dir)
    _set_generators(state["generators"], mutation)
    run.best.save_checkpoint(folder.best_path)  # a killed generation may have got this far
    return run, exact


def _generators(mutation: Any) -> dict[str, Any]:
    version, words, gauss = random.getstate()
    return {
        "python": [version, np.array(words), gauss],
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
        "mutation": mutation.rng.bit_generator.state if hasattr(mutation, "rng") else None,
    }


def _set_generators(saved: dict[str, Any], mutation: Any) -> None:
    version, words, gauss = saved["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(saved["numpy"])
    torch.set_rng_state(saved["torch"])
    torch.cuda.set_rng_state_all(saved["cuda"][: torch.cuda.device_count()])
    if saved["mutation"] is not None and hasattr(mutation, "rng"):
        mutation.rng.bit_generator.state = saved["mutation"]
