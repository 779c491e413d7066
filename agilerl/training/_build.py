"""Turn a manifest into the objects that the generation loop takes."""

import dataclasses
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from agilerl.algorithms.core import EvolvableAlgorithm
from agilerl.algorithms.core._checkpoint import load_agent, read_checkpoint
from agilerl.algorithms.core._settings import BUILT_IN
from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter
from agilerl.errors import CheckpointError, SettingError
from agilerl.hpo.multi_frequency import MultiFrequencySelection
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.modules.configs import CnnNetConfig, MlpNetConfig
from agilerl.ranks._launch import local_rank
from agilerl.ranks._world import join
from agilerl.training._families import family_for
from agilerl.training._families._family import Family
from agilerl.training._manifest import Manifest, Range
from agilerl.training._memory import FOR_MEMBERS
from agilerl.training._settings import (
    algorithm_class,
    arguments_of,
    check_names,
    typed,
)
from agilerl.training.presets import find_preset

Note = Callable[[str], None]


def choose_device(name: str, note: Note) -> str:
    """With several ranks, "cuda" is each one's own GPU."""
    if name == "auto" and not torch.cuda.is_available():
        note("No GPU is available, so this run uses the CPU.")
        return "cpu"
    if name in ("auto", "cuda"):
        name = f"cuda:{local_rank()}" if join().size > 1 else "cuda"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
        raise SettingError(f"device is {name!r}. Choose from: cpu, cuda, cuda:N, auto.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise SettingError(
            f"device is {name!r}, but torch finds {torch.cuda.device_count()} GPUs. "
            "Use 'cpu', or 'auto' to take a GPU only where there is one."
        )
    if kind == "cuda" and join().size > 1:
        torch.cuda.set_device(name)  # or every rank would also start CUDA on the first GPU
    return name


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def make_cudnn_repeat() -> None:
    torch.backends.cudnn.deterministic = True


@FOR_MEMBERS
def make_population(
    manifest: Manifest, task: Any, device: str, resuming: bool, **objects: Any
) -> list[Any]:
    """The first generation. When `resuming`, the loop replaces it with the saved one.

    `objects` are constructor arguments that a manifest cannot hold.
    """
    preset = find_preset(manifest.algorithm.name)
    cls, training = algorithm_class(preset), manifest.training
    family = family_for(manifest)
    settings = typed(preset, manifest.algorithm.settings)
    settings |= {"backend": training.backend, "precision": training.precision} | objects
    sizes = arguments_of(cls).keys() & {"num_envs", "vect_noise_dim"}
    settings |= dict.fromkeys(sizes, manifest.environment.num_envs)
    untaught = "teacher" in arguments_of(cls) and "teacher" not in settings
    if training.checkpoint is not None and (untaught or not resuming):
        return _from_checkpoint(
            family, cls, training.checkpoint, training.pop_size, settings, device
        )
    if untaught:
        raise SettingError(f"{preset.class_name} needs a teacher: a saved agent, or a run folder.")
    _refuse_layer_settings(manifest.network)
    return family.population(manifest, cls, task, **settings, device=device)


def set_ranges(manifest: Manifest, population: list[Any], note: Note) -> Manifest:
    """Give the members their mutation ranges, each widened to hold the value it starts from."""
    if manifest.mutation is None or not _evolves(manifest):
        return manifest
    check_names(find_preset(manifest.algorithm.name), manifest.mutation.rl_hp_selection)
    ranges = {
        name: _holding(getattr(population[0], name), bounds, name, note)
        for name, bounds in manifest.mutation.rl_hp_selection.items()
    }
    for agent in population:
        agent.hp_config = HyperparameterConfig(
            **{
                name: RLParameter(**bounds.model_dump(), dtype=type(getattr(agent, name)))
                for name, bounds in ranges.items()
            }
        )
    mutation = manifest.mutation.model_copy(update={"rl_hp_selection": ranges})
    return manifest.model_copy(update={"mutation": mutation})


def make_trainer(manifest: Manifest, task: Any, device: str) -> Any:
    family = family_for(manifest)
    return family.trainer(manifest, task, device)


def make_evolution(manifest: Manifest, device: str) -> tuple[Any, Mutations] | tuple[None, None]:
    """What `selection_strategy` and `mutation` stand for, if they make the run evolve."""
    spec, size = manifest.selection_strategy, manifest.training.pop_size
    if spec is None or manifest.mutation is None or not _evolves(manifest):
        return None, None
    kind = TournamentSelection if spec.strategy == "tournament" else MultiFrequencySelection
    selection = kind(population_size=size, **spec.model_dump(exclude={"strategy"}))
    return selection, make_mutation(manifest, device)


def make_mutation(manifest: Manifest, device: str) -> Mutations:
    mutation = manifest.mutation
    assert mutation is not None
    odds = mutation.probabilities
    return Mutations(
        no_mutation=odds.no_mut,
        architecture=odds.arch_mut,
        new_layer_prob=odds.new_layer,
        parameters=odds.params_mut,
        activation=odds.act_mut,
        rl_hp=odds.rl_hp_mut,
        mutation_sd=mutation.mutation_sd,
        activation_selection=mutation.activation_selection,
        mutate_elite=mutation.mutate_elite,
        rand_seed=mutation.rand_seed,
        device=device,
    )


def _evolves(manifest: Manifest) -> bool:
    return manifest.training.pop_size > 1 and not manifest.training.independent


def _refuse_layer_settings(network: dict[str, Any]) -> None:
    homes = ((MlpNetConfig, "encoder_config or head_config"), (CnnNetConfig, "encoder_config"))
    for config, home in homes:
        for setting in dataclasses.fields(config):
            if setting.name in network:
                raise SettingError(f"network: {setting.name} goes under {home}.")


def _from_checkpoint(
    family: Family, cls: Any, path: str, size: int, settings: dict[str, Any], device: str
) -> list[Any]:
    saved = join().from_main(lambda: _read_checkpoint(path))
    founder = load_agent(saved, path, cls, EvolvableAlgorithm, device=device)
    arguments, fixed = arguments_of(cls), (*BUILT_IN, "teacher")
    for name, value in settings.items():
        own = getattr(founder, name, None)
        lacks_decoder = name == "reconstruction_coef" and not own
        if (name in fixed or lacks_decoder) and value != own:
            raise SettingError(f"{name} cannot change: it is built into the agent in {path}.")
    kept = {name: getattr(founder, name, None) for name in fixed if name in arguments}
    # A new agent refuses a bad value, and holds a good one in the form that it is used in.
    fresh = family.like(founder, **kept | settings, device=device)
    for name in settings.keys() - kept.keys():
        setattr(founder, name, getattr(fresh, name, settings[name]))
    if "beta" in arguments:  # it anneals over a run, so it starts again
        founder.beta = fresh.beta
    founder.steps, founder.fitness, founder.scores, founder.mut = [0], [], [], None
    if hasattr(founder, "regret"):
        founder.regret = [0.0]
    return [founder.clone(index=index) for index in range(size)]


def _read_checkpoint(path: str) -> dict[str, Any]:
    try:
        return read_checkpoint(path)
    except OSError as error:
        raise CheckpointError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error


def _holding(value: Any, bounds: Range, name: str, note: Note) -> Range:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise SettingError(f"{name} cannot mutate: it is {value!r}, which is not a number.")
    low, high = float(min(bounds.min, value)), float(max(bounds.max, value))
    if (low, high) != (bounds.min, bounds.max):
        note(f"{name} starts at {value:g}, so it mutates between {low:g} and {high:g}.")
    return bounds.model_copy(update={"min": low, "max": high})
