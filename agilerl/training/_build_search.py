"""Turn a manifest's `search` into a scheduler, a space, and a first population spread across it."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from agilerl.algorithms.core._settings import BUILT_IN
from agilerl.errors import SettingError, unknown_name
from agilerl.hpo._plan import apply_settings
from agilerl.hpo._shape import widen
from agilerl.hpo.schedulers import SCHEDULERS, Replay, Scheduler
from agilerl.hpo.space import Choice, Range, SearchSpace
from agilerl.training import _build
from agilerl.training._build import Note
from agilerl.training._environment import Given, _check_call, _load
from agilerl.training._families import family_for
from agilerl.training._judge import Judge
from agilerl.training._manifest import Manifest
from agilerl.training._search import Search
from agilerl.training._settings import check_names
from agilerl.training.presets import find_preset

#: Founders try dense layers up to this wide, if the run's own are narrower.
_USUAL_WIDTH = 64


def make_search(manifest: Manifest, given: Given, device: str) -> Search:
    """Without its space, which `set_space` adds once there are agents to check it against."""
    spec, path = manifest.search, manifest.environment.path
    fitness = (
        given.fitness if callable(given.fitness) else spec.fitness and _load(spec.fitness, path)
    )
    if fitness:
        _check_call(fitness, ("agent", "returns"), {})
    judge = Judge(fitness or None, spec.size_penalty, spec.race, spec.confirm)
    selection, mutation = _build.make_evolution(manifest, device)
    if not spec.is_classic:
        selection, mutation = _scheduler(manifest, given), _build.make_mutation(manifest, device)
    return Search(selection, mutation, judge=judge, seed=manifest.training.seed or 0)


def set_space(search: Search, manifest: Manifest, population: Sequence[Any]) -> None:
    if manifest.search.is_classic:
        return
    specs, scheduler = manifest.search.space or {}, search.selection
    followed = scheduler.schedule[0]["settings"] if isinstance(scheduler, Replay) else ()
    search.names = list(dict.fromkeys([*specs, *followed]))
    check_names(find_preset(manifest.algorithm.name), search.names)
    ranges = {name: _range(name, spec.build(), population[0]) for name, spec in specs.items()}
    search.space = SearchSpace(**ranges)
    scheduler.check(len(population), search.space)


def spread(search: Search, population: Sequence[Any], note: Note) -> None:
    """Give the first members the scheduler's settings."""
    if (space := search.space) is None:
        return
    rng, own = search.generator(0, 0), {name: getattr(population[0], name) for name in search.names}
    starts = search.selection.start(own, len(population), space, rng)
    if not isinstance(starts, Sequence) or len(starts) != len(population):
        raise SettingError(f"A scheduler's start() returns settings for {len(population)} members.")
    for agent, settings in zip(population, starts, strict=True):
        if unknown := [name for name in settings if name not in search.names]:
            raise unknown_name("searched setting", unknown[0], search.names)
        apply_settings(agent, settings)
    if space:
        note(f"The scheduler {type(search.selection).__name__} searches {', '.join(space)}.")


def widened(
    search: Search, manifest: Manifest, population: list[Any], task: Any, device: str, note: Note
) -> list[Any]:
    """The founders. If the run's dense layers are narrow, all but the first try usual ones."""
    first, *others = population
    if search.space is None or not search.mutation.architecture_mut or first._IS_TEAM:
        return population
    if not [agent for agent in others if widen(agent, _USUAL_WIDTH)]:
        return population
    note(
        f"All members but the first try layers of up to {_USUAL_WIDTH} units in place of narrower "
        "ones. To keep yours, name a scheduler and set mutation.probabilities.arch_mut to 0."
    )
    if manifest.training.checkpoint is not None:
        return population
    # Grown units start nearly alike and learn slowly, and here there is nothing to preserve.
    network = family_for(manifest).network_of(others[0], manifest.network)
    wide = manifest.model_copy(update={"network": network})
    return [first, *_build.make_population(wide, task, device, resuming=False)[1:]]


def _scheduler(manifest: Manifest, given: Given) -> Scheduler:
    name, options = str(manifest.search.scheduler), manifest.search.options
    if isinstance(given.scheduler, Scheduler):
        if options and "scheduler" in manifest.search.unrecorded:
            raise SettingError("The scheduler is made already, so it takes no search.options.")
        if "scheduler" in manifest.search.unrecorded:
            return given.scheduler
    kind: Any = given.scheduler if isinstance(given.scheduler, type) else SCHEDULERS.get(name)
    kind = kind or (_load(name, manifest.environment.path) if ":" in name else given.scheduler)
    if not (isinstance(kind, type) and issubclass(kind, Scheduler)) or inspect.isabstract(kind):
        raise SettingError(
            f"{name} is no scheduler: subclass agilerl.hpo.schedulers.Scheduler, and write plan()."
        )
    if kind in SCHEDULERS.values():
        valid = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
        for option in options.keys() - set(valid):
            raise unknown_name(f"{name} option", option, valid)
    _check_call(kind, (), options)
    return kind(**options)


def _range(name: str, own: Range | Choice, agent: Any) -> Range | Choice:
    """`own`, checked against the agent, and in whole numbers if the setting is."""
    value, domains = getattr(agent, name, None), agent._DOMAINS
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if name in BUILT_IN or not (is_number or name in _settable(agent)):
        raise SettingError(f"{name} cannot be searched: it is fixed when the agent is built.")
    try:
        if isinstance(own, Choice):
            return Choice(tuple(_checked(name, choice, value, domains) for choice in own.choices))
        if not is_number:
            raise SettingError(f"It starts at {value!r}, so give it a number, or list choices.")
        whole = domains[name].whole if name in domains else isinstance(value, Integral)
        own = dataclasses.replace(own, integer=own.integer or whole)
        for end in 0, 1:
            _checked(name, own.at(end), value, domains)
    except SettingError as error:
        raise SettingError(f"search.space.{name}: {error}") from None
    return own


def _settable(agent: Any) -> set[str]:
    """The settings that an update reads from the agent each time."""
    switches = {name for name in ("double", "clip_vloss") if hasattr(agent, name)}
    return switches | set(agent._DOMAINS)


def _checked(name: str, value: Any, present: Any, domains: Mapping[str, Any]) -> Any:
    if name in domains:
        return domains[name].check(name, value)
    if isinstance(value, bool) != isinstance(present, bool) or not isinstance(value, Real):
        raise SettingError(
            f"{value!r} is not the kind of value that {name} has, as {present!r} is."
        )
    return value
