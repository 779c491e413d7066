"""The algorithms that a manifest can name. Each has its defaults in `<name>.yaml`, beside this."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agilerl.errors import SettingError, unknown_name
from agilerl.training._manifest_file import read_manifest

__all__: list[str] = []


@dataclass(frozen=True)
class Preset:
    name: str
    class_name: str
    """The class in `agilerl.algorithms`."""
    off_policy: bool

    def sections(self) -> dict[str, Any]:
        return read_manifest(Path(__file__).with_name(f"{self.name}.yaml"))


PRESETS = (
    Preset("dqn", "DQN", off_policy=True),
    Preset("ppo", "PPO", off_policy=False),
)
# Algorithms of AgileRL and CleanRL. CleanRL's scripts add a suffix, as in td3_continuous_action.
_ELSEWHERE = re.compile(
    r"(ddpg|td3|sac|c51|rainbow(dqn)?|cqn|cql|ilql|maddpg|matd3|ippo|grpo|gspo|dpo|ppg|pqn|rpo"
    r"|qdagger|neural[-_ ]?(ucb|ts))([-_ ]\w+)?",
    re.IGNORECASE,
)


def is_algorithm_name(source: str) -> bool:
    """Whether `source` reads as the name of an algorithm, rather than the path of a manifest."""
    return source.isidentifier() or _ELSEWHERE.fullmatch(source) is not None


def find_preset(algorithm: object) -> Preset:
    for preset in PRESETS:
        if str(algorithm).lower() in (preset.name, preset.class_name.lower()):
            return preset
    names = [preset.name for preset in PRESETS]
    if _ELSEWHERE.fullmatch(str(algorithm)):
        raise SettingError(f"{algorithm} is not in this version. Choose from: {', '.join(names)}.")
    raise unknown_name("algorithm", algorithm, names)
