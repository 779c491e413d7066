"""The single-agent families again, on a turn-based game that they play against themselves."""

from typing import Any

from agilerl.errors import SettingError
from agilerl.training._environment import Given, _import, _load, recipe_parts
from agilerl.training._families._family import Family, given
from agilerl.training._families._online import OffPolicy, OnPolicy
from agilerl.training._manifest import Manifest
from agilerl.training._request import Sections
from agilerl.training.presets import Preset


class _SelfPlay(Family):
    """Its task is a SelfPlayEnv."""

    has_episodes = funnels = False

    def refuse_unused_keys(self, asked: Sections, preset: Preset) -> None:
        super().refuse_unused_keys(asked, preset)
        if given(asked, ["training.eval_envs"]):
            raise SettingError(
                "In self-play, self_play.rating_games takes the place of training.eval_envs."
            )

    def derive(self, sections: Sections, asked: Sections) -> None:
        """A board keeps its shape if the network that was asked for takes images."""
        super().derive(sections, asked)
        sections["training"]["eval_envs"] = None  # a preset's
        if sections["self_play"]["flatten"] is None:
            network = asked.get("network", {})
            convolves = "channel_size" in (network.get("encoder_config") or ())
            sections["self_play"]["flatten"] = not (convolves or network.get("encoder_cls"))

    def open_task(self, manifest: Manifest, objects: Given) -> Any:
        from agilerl.self_play._env import SelfPlayEnv
        from agilerl.self_play._players import check_takes_masks
        from agilerl.self_play._recipe import GameRecipe

        assert manifest.self_play is not None
        check_takes_masks(manifest.algorithm.name)
        spec, settings = manifest.environment, manifest.self_play.model_dump(exclude_none=True)
        parts = recipe_parts(spec, objects, _game, "pettingzoo.utils.wrappers")
        recipe = GameRecipe(*parts, workers=spec.workers, backend=spec.backend)
        return SelfPlayEnv(recipe, spec.num_envs, **settings)

    def recipe(self, task: Any) -> Any:
        return task._league.game.recipe

    def spaces(self, task: Any) -> tuple[Any, ...]:
        return task.single_observation_space, task.single_action_space


def _game(name: str, path: str | None) -> Any:
    """The user's own code may be in `path`. The recipe finds PettingZoo's games."""
    if ":" in name:
        return _load(name, path)
    return _import(name, path) if "." in name and not name.startswith("pettingzoo.") else name


class OnPolicySelfPlay(_SelfPlay, OnPolicy):
    def trainer_class(self) -> Any:
        from agilerl.training._self_play import OnPolicySelfPlayTrainer

        return OnPolicySelfPlayTrainer


class OffPolicySelfPlay(_SelfPlay, OffPolicy):
    def trainer_class(self) -> Any:
        from agilerl.training._self_play import OffPolicySelfPlayTrainer

        return OffPolicySelfPlayTrainer
