"""One agent's episodes, outside the generation loop."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from agilerl.algorithms.core._acting import evaluation_policy
from agilerl.algorithms.core._wrapping import unwrapped
from agilerl.cohort._evaluation import first_episodes
from agilerl.errors import SettingError
from agilerl.self_play._match import play_matches
from agilerl.self_play._players import RANDOM, Players, check_agent
from agilerl.self_play._recipe import GameRecipe
from agilerl.self_play._table import Game
from agilerl.spaces._observations import same_layout
from agilerl.storage._archive import read_archive, reading
from agilerl.training._env_trainer import _with_statistics
from agilerl.training._language import _seeded
from agilerl.vector._pools import open_pool
from agilerl.vector._recipe import Recipe
from agilerl.vector._team_pools import open_team_pool

_AT_ONCE = 16


def play_episodes(
    agent: Any, recipe: Recipe, count: int, seed: int, max_steps: int | None, state: Path | None
) -> np.ndarray:
    """Each one's return, which for a team is a row. It leaves the global generators as they were.

    A game is played against random moves, and gives 1 for a win and -1 for a loss. `state` is a
    run's, from which the statistics of a NormalizeObservation wrapper come.
    """
    recipe = replace(recipe, num_envs=1, workers=0)
    with _seeded(seed):
        (own := agent.clone()).set_training_mode(False)
        agent = unwrapped(own)
        if isinstance(recipe, GameRecipe):
            return _games(agent, recipe, count, seed, max_steps)
        _check_fit(agent, recipe)
        policy, parts = agent._evaluation_policy if agent._IS_TEAM else evaluation_policy, []
        with _pool(agent, recipe, seed, state) as pool:
            for first in range(0, count, _AT_ONCE):
                with pool.evaluation([0], min(_AT_ONCE, count - first), seed + first) as lanes:
                    act = policy(agent._cohort(), False)
                    parts.append(first_episodes(act, lanes, max_steps)[0][0])
    return np.concatenate(parts)


@contextmanager
def _pool(agent: Any, recipe: Recipe, seed: int, state: Path | None) -> Iterator[Any]:
    with closing((open_team_pool if agent._IS_TEAM else open_pool)(recipe, 1, seed)) as pool:
        if "NormalizeObservation" in pool.description and state is not None and state.exists():
            with reading(state):
                saved = read_archive(state, "run state")["trainer"]["pool"]
                pool.restore(_with_statistics(pool.state(), saved))
        yield pool


def _games(agent: Any, recipe: GameRecipe, count: int, seed: int, most: int | None) -> np.ndarray:
    with closing(Game(recipe)) as game:
        check_agent(game, agent)
        home, away = Players(game, [agent]), Players(game, [RANDOM])
        return play_matches(game, home, 1, away, [0] * count, seed, 0, most and 2 * most)[0]


def _check_fit(agent: Any, recipe: Recipe) -> None:
    spaces: tuple[Any, Any] = recipe.spaces()
    for kind, given in zip(("observation", "action"), spaces, strict=True):
        if agent._IS_TEAM:
            own = dict(getattr(agent, f"possible_{kind}_spaces"))
            fits = own.keys() == given.keys() and all(same_layout(own[a], given[a]) for a in own)
        else:
            fits = same_layout(own := getattr(agent, f"{kind}_space"), given)
        if not fits:
            raise SettingError(f"The agent's {kind}_space is {own}, but the task's is {given}.")
