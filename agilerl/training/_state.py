"""Everything that a run needs to go on from the end of a generation.

Saving and loading are collectives, in which only rank 0 has the folder.
"""

import functools
import random
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from agilerl.algorithms.core._wrapping import unwrapped
from agilerl.ranks._streams import separate_streams, separated
from agilerl.runs._folder import BEST_ADAPTERS, RunFolder
from agilerl.runs.records import GenerationRecord
from agilerl.runs.winner import WINNER
from agilerl.storage._archive import read_archive, reading, write_archive
from agilerl.training._population import Population
from agilerl.training._search import Search
from agilerl.training._templates import Templates, pack
from agilerl.training._trainer import Trainer

_KIND = "run state"


@dataclass
class RunState:
    population: Population
    generation: int = 0
    total_steps: int = 0
    fitnesses: list[list[Any]] = field(default_factory=list)
    best: Callable[[], Any] = lambda: None  # gives a clone, taken when it earned `best_fitness`
    best_fitness: float = np.nan
    best_generation: int = 0
    best_score: float | None = None  # in training


_COUNTERS = ("generation", "total_steps", "best_fitness", "best_generation", "best_score")


def save_state(
    folder: RunFolder | None,
    run: RunState,
    record: GenerationRecord,
    trainer: Trainer,
    search: Search,
) -> None:
    """The state file is written last, so it decides which generation a run has reached."""
    population = run.population.packed_on_main()
    own = trainer.state(folder.replay_dir if folder else None)
    ranks = run.population.world.gather(
        {"trainer": own, "generators": _generators(search.mutation)}
    )
    if folder is None:
        return
    state = {name: getattr(run, name) for name in _COUNTERS} | {
        "fitnesses": [[value.tolist() for value in row] for row in run.fitnesses],
        "population": population,
        "owners": run.population.owners,
        "best": pack(run.best()),
        "search": search.state(),
        **ranks[0],
        "other_ranks": ranks[1:],
    }
    folder.append(record)
    if run.best_generation == run.generation:
        save_best(run.best(), folder)
    write_archive(folder.state_path, _KIND, state)
    trainer.saved(folder.replay_dir)


def load_state(
    folder: RunFolder | None,
    founders: Sequence[Any],
    population: Population,
    trainer: Trainer,
    search: Search,
) -> tuple[RunState, str | None]:
    """Fills `population` and opens the trainer. The text says why the resume is not exact.

    The saved agents are restored into clones of `founders`, which bring the user's own classes.
    """
    world, templates = population.world, Templates(founders)
    with reading(folder.state_path) if folder else nullcontext():
        state = world.exchange(_parcels(folder, population) if folder else {})[0]
        trainer.check_saved(state["trainers"][0])
        held = {slot: templates.unpack(packed) for slot, packed in state["population"].items()}
        population.reset(state["owners"], held)
        run = RunState(
            population,
            fitnesses=[[np.array(value, float)[()] for value in row] for row in state["fitnesses"]],
            best=functools.cache(lambda: templates.unpack(state["best"])),
            **{name: state[name] for name in _COUNTERS},
        )
        run.best()
        search.restore(state["search"])
        trainers, before = state["trainers"], len(state["trainers"])
    trainer.check([unwrapped(agent) for agent in held.values()])
    if before == world.size:
        trainer.open(trainers[world.rank]["members"], world)
        exact = all(
            world.all_gather(trainer.restore(trainers, folder.replay_dir if folder else None))
        )
        _set_generators(state["generators"], search.mutation)
        doubt = None if exact else trainer.why_inexact
    else:
        _reseed(run.generation, search.mutation)
        trainer.open(population.most_held(), world)
        trainer.restore(trainers, folder.replay_dir if folder else None)
        doubt = (
            f"the run had {before} rank{'s' * (before > 1)} and now has {world.size}, so members "
            "and replay were dealt again and episodes have restarted"
        )
    if folder is not None:
        save_best(run.best(), folder)  # a killed generation may have got this far
        (folder.path / WINNER).unlink(missing_ok=True)
    return run, doubt


def save_best(agent: Any, folder: RunFolder) -> None:
    agent.save_checkpoint(folder.path / BEST_ADAPTERS if agent._SAVES_FOLDER else folder.best_path)


def _parcels(folder: RunFolder, population: Population) -> dict[int, dict[str, Any]]:
    """What each rank needs of the saved state."""
    state, size = read_archive(folder.state_path, _KIND), population.world.size
    state.setdefault("best_score", None)
    ranks, members = [state, *state.get("other_ranks", ())], state["population"]
    same = len(ranks) == size and "owners" in state and not population.replicated
    owners = state["owners"] if same else population.first_owners(len(members))
    common = {name: state[name] for name in (*_COUNTERS, "fitnesses", "best")}
    common |= {"owners": owners, "search": state.get("search")}
    without_episodes = [saved["trainer"] | {"pool": None} for saved in ranks]
    parcels = {}
    for rank in range(size):
        own, trainers = ranks[rank % len(ranks)], list(without_episodes)
        trainers[rank % len(ranks)] = own["trainer"]
        held = {s: m for s, m in enumerate(members) if rank in population.holders(owners[s])}
        parcels[rank] = common | {
            "population": held,
            "trainers": trainers,
            "generators": own["generators"],
        }
    return parcels


def _reseed(generation: int, mutation: Any) -> None:
    """The script's seeds are where the run began. Move on, so as not to repeat those draws."""
    separate_streams(generation)
    if hasattr(mutation, "rng"):
        mutation.rng = separated(mutation.rng, generation)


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
