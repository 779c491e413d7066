"""Carry out a complete manifest. Torch is imported only once that begins."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from agilerl.ranks._world import World
from agilerl.runs import _history
from agilerl.runs._console import ConsoleReporter
from agilerl.runs._reporters import Reporter
from agilerl.runs._tensorboard import TensorBoardReporter
from agilerl.runs._wandb import WandbReporter
from agilerl.runs.records import GenerationRecord
from agilerl.runs.winner import Confirmation, Winner, schedule_of
from agilerl.training._environment import Given
from agilerl.training._families import family_for
from agilerl.training._manifest import Manifest


@dataclass(frozen=True)
class Result:
    """What a run produced."""

    best: Any = field(repr=False)
    """The agent that earned `best_fitness`, as it was at that moment."""
    best_fitness: float
    """Measured on fresh episodes, if `winner` has a confirmation."""
    population: list[Any] = field(repr=False)
    steps: int
    """Environment steps per member."""
    history: list[GenerationRecord] = field(repr=False)
    """Every generation, those before a resume included."""
    stopped_by: str
    """One of "max_steps", "target", "callback" and "divergence"."""
    run_dir: Path
    seed: int
    winner: Winner | None = field(default=None, repr=False)
    """The architecture and the schedule of `best`, and the interval of its return."""

    def plot(self, metric: str = "fitness", x: str = "steps") -> Any:
        """This run's curve as a Matplotlib figure, which a notebook shows. See `agilerl.plot`."""
        from agilerl.runs._plot import plot

        return plot(self.run_dir, metric=metric, x=x)


def run(
    manifest: Manifest,
    task: Any,
    given: Given,
    folder: Any,
    callback: Callable[[Any], object] | None,
    verbose: bool,
    world: World,
) -> Result:
    """`folder` is None on every rank but the first."""
    import torch

    from agilerl.training._loop import run_generations
    from agilerl.training._video import Camera, filmable

    training = manifest.training
    seed = training.seed or 0
    path, resuming = world.from_main(lambda: (str(folder.path), folder.state_path.exists()))
    notes = [f"Run folder: {path} (seed {seed})"]
    films = manifest.tracking.capture_video and world.is_main
    camera = Camera(filmable(manifest, task), Path(path), seed) if films else None
    manifest, search, population, trainer, device = build(
        manifest, task, given, notes.append, resuming
    )
    reporters = []
    if world.is_main:
        if not resuming:
            folder.write_manifest(manifest.model_dump())
        folder.write_info(device=device, threads=torch.get_num_threads())
        reporters = reporters_for(manifest, folder.path, verbose)
    for reporter in reporters:
        for note in notes:
            reporter.note(note)
    outcome = run_generations(
        population,
        trainer,
        max_steps=training.max_steps,
        evo_steps=training.evo_steps,
        target=training.target_score,
        search=search,
        reporters=reporters,
        callback=callback,
        folder=folder,
        world=world,
        after_saving=camera.generation if camera else None,
    )
    if training.save_model and world.is_main:
        for slot, agent in enumerate(outcome.population):
            name = f"member_{slot}" + ("" if agent._SAVES_FOLDER else ".pt")
            agent.save_checkpoint(folder.path / "population" / name)
    rows = world.from_main(lambda: list(map(asdict, folder.records())))
    history, best, winner = list(map(_history.from_dict, rows)), outcome.best, None
    if best.agent is not None:
        where = best.generation, best.agent.index
        winner = winner_of(manifest, history, best.agent, *where, best.fitness, best.confirmation)
    if winner is not None and world.is_main:
        winner.write(folder.path)
    if winner is not None and camera is not None:
        camera.take(best.agent, "winner")
    return Result(
        best=best.agent,
        best_fitness=best.fitness,
        population=outcome.population,
        steps=outcome.steps,
        history=history,
        stopped_by=outcome.stopped_by,
        run_dir=Path(path),
        seed=seed,
        winner=winner,
    )


def build(
    manifest: Manifest, task: Any, given: Given, note: Callable[[str], None], resuming: bool = False
) -> tuple[Manifest, Any, list[Any], Any, str]:
    """The manifest with its ranges set, the search, the founders, the trainer and the device."""
    from agilerl.training import _build, _build_search

    training = manifest.training
    if training.pop_size == 1 and manifest.search.is_classic:
        note("A population of one is a plain run, without selection or mutation.")
    elif training.independent:
        note("The members are independent runs, without selection or mutation.")
    device = _build.choose_device(training.device, note)
    if training.torch_deterministic:
        _build.make_cudnn_repeat()
    _build.seed_everything(seed := training.seed or 0)
    search = _build_search.make_search(manifest, given, device)
    _build.seed_everything(seed)  # A mutation's own rand_seed reseeds the global generators.
    population = _build.make_population(manifest, task, device, resuming)
    trainer = _build.make_trainer(manifest, task, device)
    _build_search.set_space(search, manifest, population)
    if not resuming:
        population = _build_search.widened(search, manifest, population, task, device, note)
        manifest = _build.set_ranges(manifest, population, note)
        _build_search.spread(search, population, note)
    return manifest, search, population, trainer, device


def winner_of(
    manifest: Manifest,
    history: Sequence[GenerationRecord],
    agent: Any,
    generation: int,
    index: int,
    fitness: float | None = None,
    confirmation: Confirmation | None = None,
) -> Winner | None:
    """None if that generation's record has no such member, unless its `fitness` is given."""
    members = [m for r in history if r.generation == generation for m in r.members]
    member = next((m for m in members if m.index == index), None)
    if fitness is None and member is not None:
        fitness = member.fitness
    if fitness is None:
        return None
    family = family_for(manifest)
    return Winner(
        index=index,
        generation=generation,
        steps=int(agent.steps[-1]) if member is None else member.steps,
        fitness=fitness,
        confirmation=confirmation,
        network=family.network_of(agent, manifest.network),
        schedule=schedule_of(history, generation, index),
    )


def reporters_for(manifest: Manifest, run_dir: Path, verbose: bool) -> list[Reporter]:
    reporters: list[Reporter] = [ConsoleReporter()] if verbose else []
    if (tracking := manifest.tracking).wandb:
        name, config = run_dir.name, manifest.model_dump()
        reporters.append(WandbReporter(name, config, tracking.project, tracking.entity))
    if tracking.tensorboard:
        reporters.append(TensorBoardReporter(run_dir / "tensorboard"))
    return reporters
