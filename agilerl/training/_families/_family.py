"""A family of algorithms, as `evolve`, `resume` and the command see it."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from agilerl.errors import SettingError
from agilerl.training._environment import Given, make_recipe
from agilerl.training._families._networks import fit_network
from agilerl.training._manifest import Manifest
from agilerl.training._manifest_names import TABLE_OPTIONS
from agilerl.training._request import Sections, merge
from agilerl.training.presets import Preset

EPSILON_KEYS = tuple(
    f"training.{key}" for key in ("eps_start", "eps_end", "eps_decay", "exploration_fraction")
)
REPLAY_KEYS = ("training.learning_delay", "training.random_steps", "replay_buffer")
EVALUATION_KEYS = ("training.eval_steps", "training.eval_loop", "training.eval_envs")
ENVIRONMENT_KEYS = ("environment",)
TABLE_KEYS = tuple(f"data.{name}" for name in TABLE_OPTIONS)
#: The sections and keys that only some families use.
_OPTIONAL_KEYS = (
    *(*REPLAY_KEYS, *EPSILON_KEYS, *EVALUATION_KEYS, *ENVIRONMENT_KEYS),
    *("data", "llm", "tasks", "training.sum_scores"),
)
_OF_LLMS = ("data.eval_source", "data.subset", "data.split")


class Family(ABC):
    """By default, its **task**, which is what it trains on, is a Recipe for an environment."""

    name: str
    keys: Collection[str] = (*ENVIRONMENT_KEYS, *EVALUATION_KEYS)  # the optional ones that it uses
    has_episodes = True  # whether fitness is a mean of episodes, of which more can be played
    funnels = False  # whether a search narrows, if neither population nor scheduler is given

    def refuse_unused_keys(self, asked: Sections, preset: Preset) -> None:
        keys = [*_OPTIONAL_KEYS, *(() if "llm" in self.keys else _OF_LLMS)]
        if unused := given(asked, [key for key in keys if key not in self.keys]):
            raise SettingError(f"{preset.class_name} is {self.name}: remove {', '.join(unused)}.")

    def open_task(self, manifest: Manifest, objects: Given) -> Any:
        return make_recipe(manifest.environment, objects)

    def spaces(self, task: Any) -> tuple[Any, ...]:
        """The first arguments of the algorithm's constructor."""
        return task.spaces()

    def recipe(self, task: Any) -> Any:
        """For the environment in which its agents play. With None, its trainer has `returns`."""
        return task if self.has_episodes else None

    def fit_network(self, network: Sections, asked: Sections, preset: Preset, *spaces: Any) -> Any:
        """The preset's `network`, made to suit the spaces. Until the task opens, there are none."""
        return fit_network(network, asked, preset, *spaces)

    def derive(self, sections: Sections, asked: Sections) -> None:  # noqa: B027
        """Settle, in complete sections, the settings that depend on others."""

    def shortest_generation(self, sections: Sections) -> int:
        """A generation's steps are a multiple of this."""
        return sections["environment"]["num_envs"]

    def population(self, manifest: Manifest, cls: Any, task: Any, **arguments: Any) -> list[Any]:
        network = manifest.network or None
        return self.members(cls, manifest.training.pop_size, task, net_config=network, **arguments)

    def members(self, cls: Any, size: int, task: Any, **arguments: Any) -> list[Any]:
        return cls.population(size, *self.spaces(task), **arguments)

    def network_of(self, agent: Any, network: Sections) -> Sections:
        """A run's `network`, with the architecture that one of its agents has come to have."""
        from agilerl.hpo._shape import shape_of

        return merge(network, shape_of(agent.get_policy()))

    def like(self, founder: Any, **arguments: Any) -> Any:
        """A new agent for the same task as `founder`."""
        return type(founder)(founder.observation_space, founder.action_space, **arguments)

    @abstractmethod
    def trainer(self, manifest: Manifest, task: Any, device: str) -> Any: ...

    def training_settings(self, manifest: Manifest) -> dict[str, Any]:
        """The values of the family's own `training` keys."""
        names = {key.removeprefix("training.") for key in self.keys}
        return manifest.training.model_dump(include=names, exclude_none=True)


def given(asked: Sections, keys: Collection[str]) -> list[str]:
    """Those of the sections and dotted keys that have a value."""

    def has(key: str) -> bool:
        section, _, name = key.partition(".")
        return asked.get(section, {}).get(name) is not None if name else bool(asked.get(section))

    return list(filter(has, keys))
