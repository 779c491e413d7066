"""What the front door must know of each family of algorithms. Nothing here imports torch."""

from agilerl.errors import SettingError
from agilerl.training._families._bandit import Bandit
from agilerl.training._families._coding import FromTasks
from agilerl.training._families._family import Family
from agilerl.training._families._language import Language
from agilerl.training._families._llm import FromAnswers, FromPreferences, FromRewards
from agilerl.training._families._offline import Offline
from agilerl.training._families._online import OffPolicy, OnPolicy
from agilerl.training._families._self_play import OffPolicySelfPlay, OnPolicySelfPlay
from agilerl.training._families._teams import TeamOffPolicy, TeamOnPolicy
from agilerl.training._manifest import Manifest
from agilerl.training.presets import Preset, find_preset

__all__: list[str] = []

_FAMILIES = (
    OnPolicy(),
    OffPolicy(),
    Offline(),
    Bandit(),
    Language(),
    TeamOnPolicy(),
    TeamOffPolicy(),
    FromRewards(),
    FromAnswers(),
    FromPreferences(),
)
_IN_SELF_PLAY = (OnPolicySelfPlay(), OffPolicySelfPlay())


def family_for(manifest: Manifest) -> Family:
    preset = find_preset(manifest.algorithm.name)
    return family_of(preset, manifest.data, manifest.self_play, manifest.tasks)


def family_of(
    preset: Preset, data: object = None, self_play: object = None, tasks: object = None
) -> Family:
    """Given a manifest's `data`, an off-policy algorithm learns offline."""
    if tasks and self_play is None and preset.family == FromTasks.name:
        return FromTasks()
    name = "offline" if data and preset.family == "off-policy" else preset.family
    for family in _FAMILIES if self_play is None else _IN_SELF_PLAY:
        if family.name == name:
            return family
    raise SettingError(
        f"{preset.class_name} is {name} here, and self-play needs a single agent that learns from "
        "its own games, such as DQN or PPO."
    )
