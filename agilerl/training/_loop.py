"""The one generation loop: train, evaluate, select, mutate, record."""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from agilerl import work
from agilerl.algorithms.core._grouping import Group
from agilerl.algorithms.core._settings import COUNT, NON_NEGATIVE, check_hp_config
from agilerl.cohort._member import unique_parameters
from agilerl.errors import CheckpointError, SettingError
from agilerl.runs._folder import RunFolder
from agilerl.runs._reporters import Reporter
from agilerl.runs.records import Birth, GenerationRecord, MemberRecord
from agilerl.training._memory import release_freed_memory
from agilerl.training._state import RunState, load_state, save_state
from agilerl.training._trainer import Trained, Trainer

_log = logging.getLogger("agilerl")


@dataclass
class Generation:
    """What a callback is given, after evaluation and before selection.

    Changes to the agents in `population` carry into the next generation.
    """

    number: int  # counts from 1
    steps: int  # per member, so far
    population: list[Any]
    fitness: list[float]  # of each member of `population`
    best: Any  # the best agent of the run so far
    best_fitness: float
    record: GenerationRecord
    stopped: bool = False

    def stop(self) -> None:
        """End the run after this generation."""
        self.stopped = True


@dataclass(frozen=True)
class Outcome:
    population: list[Any]
    fitnesses: list[list[Any]]  # of every member, in every generation
    best: Any
    best_fitness: float
    steps: int
    generations: int
    stopped_by: str  # "max_steps", "target", "callback" or "divergence"


def run_generations(
    population: Sequence[Any],
    trainer: Trainer,
    *,
    max_steps: int,
    evo_steps: int,
    target: float | None = None,
    tournament: Any = None,
    mutation: Any = None,
    reporters: Sequence[Reporter] = (),
    callback: Callable[[Generation], object] | None = None,
    folder: RunFolder | None = None,
    after_selection: Callable[[list[Any], Any], object] | None = None,
) -> Outcome:
    """Evolve until a member has taken `max_steps`, or one has reached a fitness of `target`.

    With a folder, the run saves after each generation, and goes on from the state it finds there.
    `after_selection` gets the next population, and the elite if there was a selection.
    """
    with ExitStack() as stack:
        for reporter in reporters:
            stack.callback(reporter.close)
        stack.callback(trainer.close)
        loop = _Loop(
            trainer, COUNT.check("evo_steps", evo_steps), tournament, mutation, reporters, folder
        )
        max_steps = int(np.ceil(NON_NEGATIVE.check("max_steps", max_steps)))
        run = loop.begin(list(population))
        for reporter in reporters:
            reporter.start(run.steps, max_steps)
        stopped_by = None
        while not (stopped_by := stopped_by or _finished(run, max_steps, target)):
            generation = loop.train_and_evaluate(run)
            release_freed_memory()
            try:
                if callback is not None:
                    callback(generation)
            finally:  # the generation has been paid for, so it is kept
                loop.evolve_and_record(run, generation.record, after_selection)
            stopped_by = "callback" if generation.stopped else None
            del generation  # it holds the culled agents
            release_freed_memory()
    return Outcome(
        run.population,
        run.fitnesses,
        run.best,
        run.best_fitness,
        run.steps,
        run.generation,
        stopped_by,
    )


def _finished(run: RunState, max_steps: int, target: float | None) -> str | None:
    if run.generation and not any(map(_is_finite, run.population)):
        warnings.warn("Every member has diverged to NaN: the run stops.", RuntimeWarning, 3)
        return "divergence"
    if target is not None and run.best_fitness >= target:
        return "target"
    return "max_steps" if run.steps >= max_steps else None


@dataclass
class _Loop:
    trainer: Trainer
    evo_steps: int
    tournament: Any
    mutation: Any
    reporters: Sequence[Reporter]
    folder: RunFolder | None

    def __post_init__(self) -> None:
        self._said: dict[str, None] = {}

    def begin(self, population: list[Any]) -> RunState:
        if not population or len(set(map(id, population))) < len(population):
            raise SettingError("A population needs at least one agent, and no agent twice.")
        self.trainer.check(population)
        for agent in population:
            check_hp_config(agent, agent.hp_config, agent._DOMAINS)
        if self.folder is not None and self.folder.state_path.exists():
            run, exact = load_state(self.folder, population, self.trainer, self.mutation)
            self._say(f"Resuming after generation {run.generation}, at {run.steps:,} steps.")
            if not exact:
                message = "The resume is not exact: episodes that did not replay have restarted."
                warnings.warn(message, stacklevel=3)
                self.folder.write_info(exact_resume=False)
        elif self.folder is not None and len(self.folder.records()) > 1:
            # One record without a state is a run that was killed while it first saved.
            raise CheckpointError(
                f"{self.folder.state_path} is missing, so the run cannot go on. Its best agent can "
                "still be loaded, or start a new run."
            )
        else:
            self.trainer.open(max(len(population), getattr(self.tournament, "population_size", 0)))
            if self.mutation is not None:
                population = self.mutation.mutation(population, pre_training_mut=True)
            run = RunState(population)
        if self.folder is not None:
            self.folder.rewind(run.generation)
        return run

    @work.EVOLUTION  # forming cohorts and keeping the best; the rest has phases of its own
    def train_and_evaluate(self, run: RunState) -> Generation:
        started, population, steps_before = time.perf_counter(), run.population, run.steps
        self.trainer.follow_env()
        groups = self.trainer.groups(population)
        self._explain(groups)
        self.trainer.begin_generation()
        trained: dict[int, Trained] = {}
        fitness: dict[int, float] = {}
        for group in groups:

            def progress(fraction: float, size: int = len(group.slots)) -> None:
                share = (len(trained) + fraction * size) / len(population)
                for reporter in self.reporters:
                    reporter.advance(steps_before + int(share * self.evo_steps))

            _set_training(group, True)
            results = self.trainer.train(group, self.evo_steps, progress)
            trained.update(zip(group.slots, results, strict=True))
            _set_training(group, False)
            try:
                with work.EVALUATION:
                    fitness.update(zip(group.slots, self.trainer.evaluate(group), strict=True))
            finally:
                _set_training(group, True)

        members = [_account(agent, trained[i], fitness[i]) for i, agent in enumerate(population)]
        steps, seconds = sum(t.steps for t in trained.values()), time.perf_counter() - started
        run.generation += 1
        run.total_steps += steps
        run.fitnesses.append([agent.fitness[-1] for agent in population])
        _keep_best(run, members)
        record = GenerationRecord(
            generation=run.generation,
            steps=run.steps,
            total_steps=run.total_steps,
            seconds=seconds,
            steps_per_second=steps / seconds,
            best_fitness=run.best_fitness,
            members=members,
            births=[],
            action_shares=self.trainer.action_shares(),
        )
        scores = [member.fitness for member in members]
        return Generation(
            run.generation, run.steps, population, scores, run.best, run.best_fitness, record
        )

    @work.EVOLUTION
    def evolve_and_record(
        self, run: RunState, record: GenerationRecord, after_selection: Any
    ) -> None:
        elite = None
        if self.tournament is not None and self.mutation is not None:
            elite, children = self.tournament.select(run.population)
            run.population = self.mutation.mutation(children)
            births = [
                Birth(a.index, a.index if a._parent is None else a._parent, _mutation_of(a))
                for a in run.population
            ]
            record = replace(record, births=births)
        if after_selection is not None:
            after_selection(run.population, elite)
        if self.folder is not None:
            save_state(self.folder, run, record, self.trainer, self.mutation)
        for reporter in self.reporters:
            reporter.generation(record)

    def _explain(self, groups: list[Group]) -> None:
        """Say which path the run takes and why, each thing once."""
        known = len(self._said)
        self._say(f"Environments: {self.trainer.pool.description}.")
        for group in groups:
            backend = group.cohort.backend.name
            if group.reason:
                self._say(f"Training member by member ({backend} back end): {group.reason}.")
            elif len(group.slots) > 1:
                self._say(f"Training members together, stacked, on the {backend} back end.")
            else:
                self._say(f"Training one member at a time on the {backend} back end.")
        if self.folder is not None and len(self._said) > known:
            self.folder.write_info(path=list(self._said))

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said[message] = None
            _log.info(message)
            for reporter in self.reporters:
                reporter.note(message)


def _set_training(group: Group, training: bool) -> None:
    for member in group.cohort.members:
        member.set_training_mode(training)


def _is_finite(agent: Any) -> bool:
    parameters = unique_parameters(agent._networks().values())
    return all(parameter.detach().sum().isfinite() for parameter in parameters)


def _mutation_of(agent: Any) -> str | None:
    return None if agent.mut == "None" else agent.mut


def _account(agent: Any, trained: Trained, fitness: float) -> MemberRecord:
    """Add a generation to the agent's histories."""
    # A diverged network still picks some action, and might score well by luck.
    agent.fitness.append(np.float64(fitness if _is_finite(agent) else np.nan))
    agent.scores += trained.scores
    agent.steps[-1] += trained.steps
    agent.steps.append(agent.steps[-1])
    networks = [net for name, net in agent._networks().items() if name not in agent._targets()]
    names = ["lr", "batch_size", "learn_step", *agent.hp_config.names()]
    return MemberRecord(
        index=agent.index,
        fitness=float(agent.fitness[-1]),
        score=float(np.mean(trained.scores)) if trained.scores else None,
        steps=agent.steps[-1],
        mutation=_mutation_of(agent),
        hyperparameters={name: getattr(agent, name) for name in names if hasattr(agent, name)},
        parameters=sum(parameter.numel() for parameter in unique_parameters(networks)),
        losses=trained.losses,
    )


def _keep_best(run: RunState, members: list[MemberRecord]) -> None:
    """A tie goes to the later generation, and within one to the better training score."""

    def rank(slot: int) -> tuple[float, float]:
        fitness, score = members[slot].fitness, members[slot].score
        return -np.inf if np.isnan(fitness) else fitness, np.inf if score is None else score

    slot = max(range(len(members)), key=rank)
    if members[slot].fitness >= run.best_fitness or np.isnan(run.best_fitness):
        run.best, run.best_fitness = run.population[slot].clone(), members[slot].fitness
        run.best_generation = run.generation
