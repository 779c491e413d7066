"""The environment suites that an id alone can name, and the extra that each needs."""

import importlib.util
import re

import gymnasium as gym

from agilerl.errors import require

#: For each extra, the modules that its environments need. Importing them registers the ids.
_MODULES = {
    "atari": ("ale_py",),
    "box2d": ("Box2D", "pygame"),
    "dm-control": ("dm_control", "shimmy"),
    "minigrid": ("minigrid",),
    "mujoco": ("mujoco", "imageio"),
    "procgen": ("envpool",),
}
_PROCGEN_GAMES = (
    "bigfish|bossfight|caveflyer|chaser|climber|coinrun|dodgeball|fruitbot|heist|jumper|leaper|"
    "maze|miner|ninja|plunder|starpilot"
)
_IDS = {
    "atari": r"ALE/.+|\w+NoFrameskip-v[04]",
    "dm-control": r"dm_control/.+",
    "minigrid": r"(MiniGrid|BabyAI)-.+",
    "procgen": rf"{_PROCGEN_GAMES}|({_PROCGEN_GAMES.title()})"
    r"(Easy|Hard|Extreme|Memory|Exploration)-v0",
}
_ENTRY_POINTS = {
    "ale_py.": "atari",
    "gymnasium.envs.box2d": "box2d",
    "gymnasium.envs.mujoco": "mujoco",
    "minigrid.": "minigrid",
}


def suite_of(name: str, backend: str = "gymnasium") -> str | None:
    """The suite that an id belongs to, by its extra's name, whether or not that is installed."""
    name = name.rpartition(":")[2]
    spec = gym.registry.get(name) or _latest(name)
    for suite, pattern in _IDS.items():
        if re.fullmatch(pattern, name) and not (suite == "procgen" and spec):
            return suite
    if spec is not None:
        home = str(spec.entry_point)
        return next(
            (suite for start, suite in _ENTRY_POINTS.items() if home.startswith(start)), None
        )
    if backend == "envpool":
        return "atari" if re.fullmatch(r"\w+-v5", name) else None
    return "atari" if _is_short_atari_id(name) else None


def _latest(name: str) -> gym.envs.registration.EnvSpec | None:
    versions = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0] == name]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _is_short_atari_id(name: str) -> bool:
    """Nothing in an id such as Pong-v4 gives its suite away."""
    if not (re.fullmatch(r"\w+-v[045]", name) and importlib.util.find_spec("ale_py")):
        return False
    require("ale_py", "atari")
    return name in gym.registry


def import_suite(name: str) -> str | None:
    """Import what the id needs, or name the extra that is missing. Returns the suite."""
    suite = suite_of(name)
    for module in _MODULES.get(suite or "", ()):
        require(module, str(suite))
    return suite
