"""The families that train a team of agents on a PettingZoo parallel environment."""

import copy
from typing import Any

from agilerl.errors import SettingError, unknown_name
from agilerl.training._environment import Given, recipe_parts
from agilerl.training._families._family import Family
from agilerl.training._families._networks import fit_network
from agilerl.training._families._online import OnPolicy
from agilerl.training._manifest import Manifest
from agilerl.training._pettingzoo import parallel_factory
from agilerl.training._request import Sections, merge
from agilerl.training.presets import Preset

#: The keys of a `network` whose values have keys. Any other such key names an agent or a group.
_CONFIGS = ("encoder_config", "head_config")


class _Teams(Family):
    keys = (*Family.keys, "training.sum_scores")
    funnels = False

    def open_task(self, manifest: Manifest, objects: Given) -> Any:
        from agilerl.vector._team_recipe import TeamRecipe

        spec = manifest.environment
        parts = recipe_parts(spec, objects, parallel_factory, "supersuit")
        return TeamRecipe(*parts, spec.num_envs, spec.workers, None, objects.watched, spec.backend)

    def fit_network(self, network: Sections, asked: Sections, preset: Preset, *spaces: Any) -> Any:
        """One network if it suits every group, and otherwise one for each."""
        if len(spaces) < 2:
            return fit_network(network, asked, preset)
        from agilerl.algorithms.core._roster import group_of

        observations, actions = spaces
        shared, named = _split(asked.get("network", {}))
        groups = {str(group_of(agent)): agent for agent in observations}
        aliases = {str(agent): str(group_of(agent)) for agent in observations}
        aliases |= {group: group for group in groups}
        if unknown := [name for name in named if name not in aliases]:
            raise unknown_name("network key, agent or group", unknown[0], [*aliases, *_CONFIGS])
        rest = [group for group in groups if group not in map(aliases.get, named)]
        fitted = {}
        for name in *named, *rest:
            own, agent = merge(shared, named.get(name, {})), groups[aliases[name]]
            about = asked | {"network": own}, preset, observations[agent], actions[agent]
            fitted[name] = fit_network(copy.deepcopy(network), *about)
        first = next(iter(fitted.values()))
        return first if not named and all(own == first for own in fitted.values()) else fitted

    def derive(self, sections: Sections, asked: Sections) -> None:
        """What was asked of every network goes into each group's, under what was asked of it."""
        super().derive(sections, asked)
        shared, named = _split(asked.get("network", {}))
        if by_group := _split(sections["network"])[1]:
            sections["network"] = {
                name: merge(merge(own, shared), named.get(name, {}))
                for name, own in by_group.items()
            }

    def network_of(self, agent: Any, network: Sections) -> Sections:
        from agilerl.hpo._shape import shape_of

        policies = agent.get_policy().items()
        return {key: merge(dict(agent._net_config(key) or {}), shape_of(p)) for key, p in policies}

    def like(self, founder: Any, **arguments: Any) -> Any:
        spaces = founder.possible_observation_spaces, founder.possible_action_spaces
        return type(founder)(*spaces, **arguments)


def _split(network: Sections) -> tuple[Sections, Sections]:
    """What is for every agent, and what is for one agent or group."""
    named = {k: own for k, own in network.items() if isinstance(own, dict) and k not in _CONFIGS}
    return {key: value for key, value in network.items() if key not in named}, named


class TeamOnPolicy(_Teams, OnPolicy):
    name = "multi-agent on-policy"

    def trainer(self, manifest: Manifest, task: Any, device: str) -> Any:
        from agilerl.training._team_on_policy import TeamOnPolicyTrainer

        return TeamOnPolicyTrainer(task, **self.training_settings(manifest))


class TeamOffPolicy(_Teams):
    name = "multi-agent off-policy"
    keys = (*_Teams.keys, "training.learning_delay", "replay_buffer")

    def trainer(self, manifest: Manifest, task: Any, device: str) -> Any:
        from agilerl.components.multi_agent_replay_buffer import MultiAgentReplayBuffer
        from agilerl.training._team_off_policy import TeamOffPolicyTrainer

        name, replay = manifest.algorithm.name, manifest.replay_buffer
        if replay is None:
            raise SettingError(f"{name} needs replay_buffer.max_size.")
        if replay.alpha is not None:
            raise SettingError(f"{name} has no prioritised replay: remove replay_buffer.alpha.")
        fields = ["obs", "action", "reward", "next_obs", "done"]
        return TeamOffPolicyTrainer(
            task,
            MultiAgentReplayBuffer(replay.max_size, fields, list(task.spaces().action), device),
            private_replay=manifest.private_replay,
            **self.training_settings(manifest),
        )
