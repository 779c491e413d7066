"""The algorithms that a manifest can name. Each has its defaults in `<name>.yaml`, beside this."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agilerl.errors import unknown_name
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


def find_preset(algorithm: object) -> Preset:
    for preset in PRESETS:
        if str(algorithm).lower() in (preset.name, preset.class_name.lower()):
            return preset
    raise unknown_name("algorithm", algorithm, (preset.name for preset in PRESETS))
