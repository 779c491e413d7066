"""The part of a trainer that has a bandit's arms."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from agilerl import work
from agilerl.algorithms.core._grouping import Group, form_groups
from agilerl.algorithms.core._own import check_own, own_test
from agilerl.algorithms.core._pulling import best_arms, total_rewards
from agilerl.algorithms.core._settings import COUNT, OPTIONAL_COUNT
from agilerl.algorithms.core.base import RLAlgorithm
from agilerl.cohort._stackable import is_library_method
from agilerl.data._arms import Arms, OwnArms, TableArms, checked, takes_seed
from agilerl.data._bandit_env import BanditEnv
from agilerl.data._encoding import layout_of
from agilerl.errors import CheckpointError, SettingError
from agilerl.ranks._world import World
from agilerl.spaces._observations import same_layout
from agilerl.training._trainer import Trainer

#: With no `eval_steps`: the most rows of a table, and the pulls in another environment.
_TEST_ROWS, _TEST_PULLS = 10_000, 500


class ArmsTrainer(Trainer):
    """Holds a bandit's environments, and evaluates cohorts on them.

    Args:
        env: A `BanditEnv`, an object with its `reset` and `step`, or a function that makes one.
        eval_steps: The pulls of a test. With None, a table's test rows are each shown once.
        evolve_every: The steps between selections, if not every generation ends in one.
        per_pull: Scores and fitness are mean rewards, and not totals.
    """

    family, num_envs, unit = "bandit", 1, "pull"

    def __init__(
        self,
        env: Any,
        *,
        eval_steps: int | None = None,
        eval_loop: int = 1,
        evolve_every: int | None = None,
        per_pull: bool = False,
        swap_channels: bool = False,
    ) -> None:
        super().__init__()
        self._make = env if isinstance(env, type) or not hasattr(env, "step") else None
        self._envs = [checked(env() if callable(self._make) else env)]
        self._given, self.per_pull = self._envs[0], per_pull
        self.eval_steps: int | None = OPTIONAL_COUNT.check("eval_steps", eval_steps)
        self.eval_loop: int = COUNT.check("eval_loop", eval_loop)
        self.evolve_every = OPTIONAL_COUNT.check("evo_steps", evolve_every)
        self.swap_channels = swap_channels

    @property
    def _table(self) -> BanditEnv | None:
        """The environment, if it is a table whose rows can be read without its methods."""
        env = self._envs[0]
        plain = isinstance(env, BanditEnv) and not hasattr(env, "best_reward")
        return env if plain and all(is_library_method(env, n) for n in ("reset", "step")) else None

    def check(self, population: Sequence[Any]) -> None:
        for agent in population:
            if not (isinstance(agent, RLAlgorithm) and agent._FAMILY in (self.family, None)):
                raise self.wrong_family(agent)
            if agent._FAMILY is None:
                check_own(agent, self.family)
            if not isinstance(agent.action_space, spaces.Discrete):
                raise SettingError(f"A bandit's arms are Discrete, not {agent.action_space}.")
            if self._table is not None:
                _check_fit(agent, self._table)
        known = next(filter(None, (getattr(agent, "encoding", None) for agent in population)), None)
        if (table := self._table) and known and known["columns"] != table.encoding["columns"]:
            self._envs[0] = table._scaled_as(known)  # which is what the weights have learned

    def open(self, members: int, world: World) -> None:
        super().open(members, world)
        if len(set(world.all_gather(self._digest()))) > 1:
            raise SettingError("The ranks have different tables. Give each the same data.")
        if self._make is not None and self._table is None:
            self._envs += [checked(self._make()) for _ in range(1, members)]

    def close(self) -> None:
        super().close()
        for env in self._envs if self._make else ():
            getattr(env, "close", lambda: None)()

    def describe(self) -> str:
        if (table := self._table) is None:
            share = "one for each member" if self._make else "on which the members take turns"
            return f"Environments: {type(self._envs[0]).__name__}, {share}."
        (rows, features), trained = table.features.shape, len(table.training_rows)
        held = f"{rows - trained:,} rows that are held out" if trained < rows else "the same rows"
        text = ", ".join(c["name"] for c in table.encoding["columns"] if c.get("categories"))
        return (
            f"Table: {trained:,} rows of {features:,} features, and {table.arms} labels. "
            f"Fitness is measured on {held}.{text and f' Read as categories: {text}.'}"
        )

    @property
    def _take_turns(self) -> bool:
        return self._table is None and self._make is None

    def _introduce(self, population: Sequence[Any]) -> None:
        """Ready the members for a generation, after whatever a callback has done to them."""
        for agent in population:
            if agent._FAMILY is not None:
                agent._fit_last_layer()
                if isinstance(self._envs[0], BanditEnv):
                    agent.encoding = self._envs[0].encoding

    def _arms(self, group: Group, seeds: Sequence[int]) -> Arms:
        if (table := self._table) is not None:
            return TableArms(table, len(seeds), np.random.default_rng(seeds))
        envs = [self._envs[slot if self._make else 0] for slot in group.slots]
        return OwnArms(envs, self.swap_channels, seeds)

    def evaluate(self, group: Group) -> list[float]:
        """What the best predicted arms pay, on contexts that are alike for the whole generation."""
        lead, seeds = group.cohort.lead, range(self._eval_seed, self._eval_seed + self.eval_loop)
        pulls = self.eval_steps or _TEST_PULLS
        if lead._overrides("test"):
            totals = np.array([self._own_test(group, pulls)])
        elif (table := self._table) is None or lead._overrides("get_action"):
            totals = np.mean([self._step_test(group, pulls, seed) for seed in seeds], axis=0)
        else:
            rows = table.test_rows[:_TEST_ROWS]
            if self.eval_steps is not None:
                drawn = np.random.default_rng(self._eval_seed)
                rows = drawn.choice(table.test_rows, pulls * self.eval_loop)
            distinct, counts = np.unique(rows, return_counts=True)
            right = best_arms(group.cohort, table.features[distinct]) == table.targets[distinct]
            totals = right @ counts * pulls / len(rows)
            work.counters["eval_steps"] += len(rows) * len(totals)
        return (totals / (pulls if self.per_pull else 1)).tolist()

    def returns(self, agent: Any, count: int | None, seed: int) -> np.ndarray:
        """Each pull's reward, for an agent outside a run. A table's test rows are shown once."""
        self.check([agent])
        (group,) = form_groups([agent])
        with closing(self), group.evaluating():
            if (table := self._table) is not None and not agent._overrides("get_action"):
                rows = np.random.default_rng(seed).permutation(table.test_rows)[:count]
                return best_arms(group.cohort, table.features[rows])[0] == table.targets[rows]
            arms = self._arms(group, [seed])
            arms.testing = True  # type: ignore[attr-defined]
            pulls = range(count or _TEST_PULLS)
            return np.concatenate([total_rewards(group.cohort, arms, 1) for _ in pulls])

    def _step_test(self, group: Group, pulls: int, seed: int) -> np.ndarray:
        self.world.check()
        arms = self._arms(group, [seed] * len(group.slots))
        if isinstance(arms, TableArms):
            arms.testing = True
        return total_rewards(group.cohort, arms, pulls)

    def _own_test(self, group: Group, pulls: int) -> float:
        env = self._envs[group.slots[0] % len(self._envs)]
        if takes_seed(env):
            env.reset(seed=self._eval_seed)
        swap = {"swap_channels": True} if self.swap_channels else {}
        return own_test(group.cohort.lead, env, max_steps=pulls, loop=self.eval_loop, **swap)

    def _digest(self) -> str | None:
        return self._given._digest() if isinstance(self._given, BanditEnv) else None

    def state(self, replay_dir: Path | None) -> dict[str, Any]:
        return super().state(replay_dir) | {"table": self._digest()}

    def check_saved(self, state: dict[str, Any]) -> None:
        if state.get("table") != self._digest():
            raise CheckpointError(
                "The table has changed since the run began, so the run cannot go on. Put the old "
                "one back, or start a new run from this one's agent, with checkpoint."
            )

    def restore(self, states: list[dict[str, Any]], replay_dir: Path | None) -> bool:
        return super().restore(states, replay_dir) and takes_seed(self._envs[0])


def _check_fit(agent: Any, table: BanditEnv) -> None:
    for name in "observation_space", "action_space":
        if not same_layout(getattr(agent, name), getattr(table, name)):
            raise SettingError(
                f"Agent {agent.index}'s {name} is {getattr(agent, name)}, but the table's is "
                f"{getattr(table, name)}."
            )
    if (known := getattr(agent, "encoding", None)) is None:
        return
    for (what, own), given in zip(
        layout_of(known).items(), layout_of(table.encoding).values(), strict=True
    ):
        if own != given:
            raise SettingError(
                f"Agent {agent.index} has learned the {what} {own!r:.200}, but the table's are "
                f"{given!r:.200}."
            )
