"""The one generation loop: train, evaluate, select, mutate, record.

Every rank of a job runs it, on the members that it holds. Only rank 0 has a folder and reporters.
"""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from agilerl import work
from agilerl.algorithms.core._grouping import Group
from agilerl.algorithms.core._settings import COUNT, NON_NEGATIVE, check_hp_config
from agilerl.algorithms.core._wrapping import unwrapped
from agilerl.errors import CheckpointError, SettingError
from agilerl.hpo.mutation import Mutations
from agilerl.ranks._streams import separate_streams, separated
from agilerl.ranks._world import ALONE, World
from agilerl.runs._folder import RunFolder
from agilerl.runs._pulse import Pulse
from agilerl.runs._reporters import Reporter
from agilerl.runs._tracker import Tracker
from agilerl.runs.records import Birth, GenerationRecord, MemberRecord
from agilerl.training import _accounts as accounts
from agilerl.training._ending import Best, Ending
from agilerl.training._memory import (
    FOR_ENVIRONMENTS,
    FOR_EVALUATION,
    FOR_MEMBERS,
    collector_paused,
    release_freed_memory,
)
from agilerl.training._population import Population
from agilerl.training._search import RACING, Search
from agilerl.training._sigterm import stop_if_asked
from agilerl.training._state import RunState, load_state, save_best, save_state
from agilerl.training._trainer import Trained, Trainer

_log = logging.getLogger("agilerl")


@dataclass
class Generation:
    """What a callback is given, after evaluation and before selection.

    Changes to the agents in `population` carry into the next generation. With several ranks, each
    calls the callback on the whole population, rank 0's changes count, and any rank can stop.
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
    best: Best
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
    search: Search | None = None,
    reporters: Sequence[Reporter] = (),
    callback: Callable[[Generation], object] | None = None,
    folder: RunFolder | None = None,
    is_solved: Callable[[Population], bool] | None = None,
    keep_elite: Callable[[Any], object] | None = None,
    after_selection: Callable[[Population], object] | None = None,
    world: World = ALONE,
    after_saving: Callable[[GenerationRecord, Callable[[], Any]], object] | None = None,
) -> Outcome:
    """Evolve until a member has taken `max_steps`, or one has reached a fitness of `target`.

    With a folder, the run saves after each generation, and goes on from the state it finds there.
    Every rank calls `is_solved` after evaluation, and `after_selection` with the next population.
    Rank 0 calls `keep_elite` with each generation's best member.
    `after_saving` is given each record, and a function for the best agent so far.
    Call this in `world.together()`.
    """
    with ExitStack() as stack, FOR_MEMBERS:
        pulse = stack.enter_context(Pulse(folder.path if folder else None))
        for reporter in (reporters := [*reporters, pulse]):
            stack.callback(reporter.close)
            if isinstance(reporter, Tracker):
                reporter.folder = folder
        stack.callback(trainer.close)
        evo_steps = COUNT.check("evo_steps", evo_steps)
        max_steps = trainer.max_steps = int(np.ceil(NON_NEGATIVE.check("max_steps", max_steps)))
        search = search or Search()
        loop = _Loop(trainer, evo_steps, search, reporters, folder, keep_elite, world)
        ending = Ending(search, trainer, max_steps, target)
        loop.members_seen |= callback is not None
        run = loop.begin(list(population))
        steps, stopped_by = ending.take_stock(run)
        for reporter in reporters:
            reporter.start(steps, max_steps)
        while not stopped_by:
            stop_if_asked()
            record = loop.train_and_evaluate(run, steps)
            release_freed_memory()
            solved = is_solved is not None and is_solved(run.population)
            stopped, error = _call_back(callback, run, record) if callback else (False, None)
            if not world.has_failed:  # even after an error: the generation has been paid for
                loop.evolve_and_record(run, record, after_selection)
            if error is not None:
                raise error
            if after_saving is not None:
                after_saving(record, run.best)
            release_freed_memory()
            steps, stopped_by = ending.take_stock(run)
            stopped_by = "callback" if stopped else "target" if solved else stopped_by
        with work.EVOLUTION, collector_paused():
            members = run.population.everywhere()
        best = ending.best(run, members)
        if folder is not None and best.agent is not run.best():
            save_best(best.agent, folder)
        pulse.ended(stopped_by)
    for agent in members:
        agent._wrap()
    return Outcome(members, run.fitnesses, best, steps, run.generation, stopped_by)


def _call_back(
    callback: Callable[[Generation], object], run: RunState, record: GenerationRecord
) -> tuple[bool, BaseException | None]:
    """Whether the callback stopped the run on any rank, and what it raised."""
    world, members = run.population.world, run.population.everywhere()
    fitness = [member.fitness for member in record.members]
    generation = Generation(
        run.generation, record.steps, list(members), fitness, run.best(), run.best_fitness, record
    )
    try:
        with world.together():
            callback(generation)
    except BaseException as error:
        return True, error
    run.population.take_from_main(generation.population)
    return any(world.all_gather(generation.stopped)), None


@dataclass
class _Loop:
    trainer: Trainer
    evo_steps: int
    search: Search
    reporters: Sequence[Reporter]
    folder: RunFolder | None
    keep_elite: Callable[[Any], object] | None
    world: World

    def __post_init__(self) -> None:
        self._said: dict[str, None] = {}
        self._saves = self.world.from_main(lambda: self.folder is not None)
        self.mutation = self.search.mutation
        #: Whether the user's code gets to see the members, and so might keep one.
        self.members_seen = type(self.mutation) is not Mutations or bool(self.search.judge.fitness)

    def begin(self, founders: list[Any]) -> RunState:
        population, folder = self._spread(founders), self.folder
        if self.world.from_main(self._has_state):
            run, doubt = load_state(folder, founders, population, self.trainer, self.search)
            steps = max(population.each(lambda agent: agent.steps[-1]))
            self._say(f"Resuming after generation {run.generation}, at {steps:,} steps.")
            if doubt is not None and folder is not None:
                warnings.warn(f"The resume is not exact: {doubt}.", stacklevel=3)
                folder.write_info(exact_resume=False)
        else:
            self.trainer.open(population.most_held(), self.world)
            population.align()
            self.search.begin(population)
            self.trainer.begin_run(population)
            run = RunState(population)
        if folder is not None:
            folder.rewind(run.generation)
            if (lost := run.generation - len(folder.records())) > 0:
                message = f"The records of {lost:,} generations are missing from metrics.jsonl."
                warnings.warn(f"{message} The winner's schedule may lack them.", stacklevel=3)
            folder.write_info(ranks=self.world.size)
        return run

    def _spread(self, founders: list[Any]) -> Population:
        """Check the first population, and give each rank its members and its random streams."""
        cores = [unwrapped(agent) for agent in founders]
        if not founders or len(set(map(id, cores))) < len(cores):
            raise SettingError("A population needs at least one agent, and no agent twice.")
        if len(set(sizes := self.world.numbers(len(founders)))) > 1:
            raise SettingError(f"Every rank needs the whole population, but they have {sizes}.")
        self.trainer.check(cores)
        self.trainer.check_mutation(self.mutation)
        for agent in founders:
            check_hp_config(agent, agent.hp_config, agent._DOMAINS)
        separate_streams(self.world.rank)
        if hasattr(self.mutation, "rng"):
            self.mutation.rng = separated(self.mutation.rng, self.world.rank)
        size = self.search.check(len(founders))
        population = Population(founders, self.world, size, self.trainer.replicates)
        if (ranks := self.world.size) > 1 and population.replicated:
            self._say(f"Each of {ranks} ranks trains every member, and they average gradients.")
        elif ranks > 1:
            self._say(f"The members are spread over {ranks} ranks.")
        return population

    def _has_state(self) -> bool:
        if self.folder is None or self.folder.state_path.exists():
            return self.folder is not None
        # One record without a state is a run that was killed while it first saved.
        if len(self.folder.records()) > 1:
            raise CheckpointError(
                f"{self.folder.state_path} is missing, so the run cannot go on. Its best agent can "
                "still be loaded, or start a new run."
            )
        return False

    @work.EVOLUTION  # forming cohorts and keeping the best; the rest has phases of its own
    def train_and_evaluate(self, run: RunState, steps_before: int) -> GenerationRecord:
        started, population = time.perf_counter(), run.population
        self.trainer.follow_env()
        agents = population.for_training()
        groups = self.trainer.groups(agents)
        self._explain(groups)
        self.members_seen |= any(group.reason for group in groups)
        self.trainer.begin_generation()
        with self.world.working():
            results = self._train(groups, steps_before)
        steps = int(sum(trained.steps for trained, _ in results))
        steps = steps if self.trainer.replicates else sum(self.world.numbers(steps))
        if population.replicated and not self.trainer.replicates:
            results = accounts.pooled(results, self.world)
        own = {
            slot: vars(accounts.enter(agent, *result, self.search.names))
            for slot, agent, result in zip(population.held, agents, results, strict=True)
        }
        members = [MemberRecord(**member) for member in population.combine(own)]
        members = self._review(run, groups, members, steps)
        population.align()
        self.trainer.end_generation(population, members)
        seconds = time.perf_counter() - started
        run.generation += 1
        run.total_steps += steps
        run.fitnesses.append(population.each(lambda agent: np.array(agent.fitness[-1])[()]))
        slot = accounts.fittest(members)
        if self.folder is not None and (samples := self.trainer.samples(agents, slot)):
            self.folder.add_samples(run.generation, members[slot].index, samples)
        if (attempts := self.trainer.attempts()) and self.folder is not None:
            self.folder.add_attempts(run.generation, attempts)
        if self._is_new_best(run, members[slot]):
            run.best, run.best_fitness = population.snapshot(slot), members[slot].fitness
            run.best_generation, run.best_score = run.generation, members[slot].score
        return GenerationRecord(
            generation=run.generation,
            steps=max(member.steps for member in members),
            total_steps=run.total_steps,
            seconds=seconds,
            steps_per_second=steps / seconds,
            best_fitness=run.best_fitness,
            members=members,
            births=[],
            action_shares=self.trainer.action_shares(),
        )

    def _is_new_best(self, run: RunState, member: MemberRecord) -> bool:
        """The later wins a tie. On a scheduler's few episodes, it must have trained as well."""
        if member.fitness != run.best_fitness:
            return member.fitness > run.best_fitness or np.isnan(run.best_fitness)
        if self.search.space is None or member.score is None or run.best_score is None:
            return True
        return member.score >= run.best_score

    def _review(
        self, run: RunState, groups: list[Group], members: list[MemberRecord], steps: int
    ) -> list[MemberRecord]:
        search, number = self.search, run.generation + 1
        search.luck, rng = {}, search.generator(number, RACING)
        contests = partial(search.contests, run.population, number, self._progress(members))
        members, search.luck = search.judge.review(
            self.trainer, run.population, groups, members, contests, steps, rng
        )
        return members

    def _progress(self, members: list[MemberRecord]) -> float:
        return min(max(member.steps for member in members) / self.trainer.max_steps, 1.0)

    def _train(self, groups: list[Group], steps_before: int) -> list[tuple[Trained, float]]:
        """What each of this rank's members did, and its fitness."""
        results: dict[int, tuple[Trained, float]] = {}
        members = sum(len(group.slots) for group in groups)
        for group in groups:

            def progress(fraction: float, size: int = len(group.slots)) -> None:
                self.world.check()
                share = (len(results) + fraction * size) / members
                for reporter in self.reporters:
                    reporter.advance(steps_before + int(share * self.evo_steps))

            group.set_training(True)
            with FOR_ENVIRONMENTS:
                trained = self.trainer.train(group, self.evo_steps, progress)
            with group.evaluating(), work.EVALUATION, FOR_EVALUATION:
                fitness = self.trainer.evaluate(group)
            results.update(zip(group.slots, zip(trained, fitness, strict=True), strict=True))
        return [results[slot] for slot in range(members)]

    @work.EVOLUTION
    @collector_paused()
    def evolve_and_record(
        self, run: RunState, record: GenerationRecord, after_selection: Any
    ) -> None:
        population = run.population
        if self.search.selects and self.trainer.is_selection_due(record, self.evo_steps):
            when = run.generation, self._progress(record.members)
            self.search.evolve(population, *when, self.keep_elite, self.members_seen)
            record = replace(record, births=[Birth(*b) for b in population.each(accounts.birth)])
        elif self.keep_elite is not None:
            fitness = np.array(population.each(lambda agent: np.mean(agent.fitness[-1])), float)
            slot = np.where(np.isnan(fitness), -np.inf, fitness).argmax()
            population.show_main(int(slot), self.keep_elite)
        if after_selection is not None:
            after_selection(population)
        if self._saves:
            save_state(self.folder, run, record, self.trainer, self.search)
        for reporter in self.reporters:
            reporter.generation(record)

    def _explain(self, groups: list[Group]) -> None:
        """Say which path the run takes and why, each thing once."""
        known, notes = len(self._said), [self.trainer.describe(), *self.trainer.paths(groups)]
        for own in self.world.gather(notes):
            for note in own:
                self._say(note)
        if self.folder is not None and len(self._said) > known:
            self.folder.write_info(path=list(self._said))

    def _say(self, message: str) -> None:
        if self.world.is_main and message not in self._said:
            self._said[message] = None
            _log.info(message)
            for reporter in self.reporters:
                reporter.note(message)
