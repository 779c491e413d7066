"""What the user asked for, in one spelling: a name, a file or sections, with flags laid over."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from agilerl.errors import SettingError
from agilerl.training._cleanrl import _DERIVED, RIVALS, translate
from agilerl.training._manifest import Manifest, unknown_key
from agilerl.training._manifest_file import read_manifest
from agilerl.training.presets import (
    Preset,
    find_preset,
    is_algorithm_name,
)
from agilerl.training.presets._scripts import SCRIPTS

Sections = dict[str, Any]

_ALIASES = {
    "": {"tournament_selection": "selection_strategy"},
    "algorithm": {"learning_rate": "lr"},
    "replay_buffer": {"memory_size": "max_size"},
    "training": {"population_size": "pop_size", "metrics_interval": "evo_steps"},
}
_CLASSIC_SECTIONS = ("INIT_HP", "MUTATION_PARAMS", "NET_CONFIG")


def request(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Sections) -> Sections:
    """An algorithm's name, a manifest's path or its sections, with `overrides` laid over it.

    `overrides` has dotted keys, such as "training.seed".
    """
    if isinstance(source, Mapping):
        sections = canonical(source)
    elif not isinstance(source, str | os.PathLike):
        raise SettingError(f"Name an algorithm, such as 'ppo', or a manifest, not {source!r}.")
    elif isinstance(source, str) and is_algorithm_name(source):
        sections = _named(source)
    else:
        sections = canonical(read_manifest(source))
    if "environment.name" in overrides:
        sections.get("environment", {}).pop("entrypoint", None)
    above: Sections = {}
    for dotted, value in overrides.items():
        for key in reversed(dotted.split(".")):
            value = {key: value}
        above = merge(above, canonical(value))
    preset = preset_for(merge(sections, above))
    below, above = translate(sections, preset), translate(above, preset)
    _give_way(below, above)
    asked = lay_over(below, above)
    if asked.get("tasks") and list(asked.get("data") or ()) == ["holdout"]:  # one flag serves both
        asked["tasks"] |= asked.pop("data")
    return asked


def _give_way(below: Sections, above: Sections) -> None:
    """Remove from a manifest's search what the flags `above` it have made void.

    A run's own manifest has every default filled in, as if its user had chosen them.
    """
    search, wanted = below.get("search", {}), above.get("search", {})
    if "space" in wanted:
        search.pop("space", None)
        below.get("mutation", {}).pop("rl_hp_selection", None)
    if isinstance(space := search.get("space"), dict):
        fixed = fixed_by(above.get("algorithm", {}))
        search["space"] = {name: own for name, own in space.items() if name not in fixed}
    if isinstance(objects := search.get("unrecorded"), list):
        search["unrecorded"] = [name for name in objects if name not in wanted]
    if wanted.get("fitness"):
        search.pop("race", None)
    before, now = search.get("scheduler", ...), wanted.get("scheduler")
    if now is None or before in (now, ...):
        return
    search.pop("options", None)
    if before == "replay":
        search.pop("space", None)
    if (before in (None, "tournament")) != (now == "tournament"):
        below["search"] = {k: own for k, own in search.items() if k not in ("race", "confirm")}
        for key in ("probabilities", "mutate_elite") if now == "tournament" else ():
            below.get("mutation", {}).pop(key, None)


def fixed_by(settings: Iterable[str]) -> set[str]:
    """The settings that are not searched once these are given. A learning rate is only a start."""
    return {_DERIVED.get(name, name) for name in settings if not name.startswith("lr")}


def _named(name: str) -> Sections:
    """An algorithm, or one of CleanRL's scripts."""
    script = SCRIPTS.get(name.removesuffix(".py"))
    return (
        script.sections() if script and script.algorithm != name else {"algorithm": {"name": name}}
    )


def preset_for(asked: Sections) -> Preset:
    if "name" not in asked.get("algorithm", {}):
        raise SettingError("The manifest names no algorithm. Add `algorithm: {name: PPO}`.")
    return find_preset(asked["algorithm"]["name"])


def lay_over(below: Sections, above: Sections) -> Sections:
    merged = merge(below, above)
    for section, *pair in RIVALS:
        for given, rival in pair, pair[::-1]:
            own = above.get(section, {})
            if own.get(given) is not None and rival not in own:
                merged[section].pop(rival, None)
    return merged


def canonical(given: Mapping[str, Any]) -> Sections:
    """The sections with one spelling for each key, and none left empty."""
    if classic := [name for name in _CLASSIC_SECTIONS if name in given]:
        raise SettingError(
            f"{classic[0]} belongs to AgileRL's classic YAML layout, which training scripts load "
            "themselves. A manifest has sections such as `algorithm:` and `environment:`."
        )
    sections: Sections = {}
    for name, section in _without_aliases(_plain(given), "").items():
        if name not in Manifest.model_fields:
            raise unknown_key(name, Manifest)
        if name in ("algorithm", "environment") and isinstance(section, str):
            section = {"name": section}
        if name in ("data", "tasks") and isinstance(section, str):
            section = {"source": section}
        if name == "self_play" and isinstance(section, bool):
            sections[name] = {} if section else None  # which also turns off one that lies below
        elif isinstance(section, dict):
            sections[name] = _without_aliases(section, name)
        elif section is not None:
            raise SettingError(f"{name}: expected keys and values, not {section!r:.80}.")
    if isinstance(ranges := sections.get("mutation", {}).get("rl_hp_selection"), dict):
        sections["mutation"]["rl_hp_selection"] = _without_aliases(ranges, "algorithm")
    if isinstance(ranges := sections.get("search", {}).get("space"), dict):
        sections["search"]["space"] = _without_aliases(ranges, "algorithm")
    return sections


def _without_aliases(section: Sections, name: str) -> Sections:
    aliases = _ALIASES.get(name, {})
    for alias, key in aliases.items():
        if alias in section and key in section:
            raise SettingError(f"{alias!r} and {key!r} are the same setting. Give only one.")
    return {aliases.get(key, key): value for key, value in section.items()}


def _plain(value: Any) -> Any:
    """A copy in which tuples, paths and NumPy values are what YAML would hold."""
    match value:
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case np.ndarray() | np.generic():
            return value.tolist()
        case os.PathLike():
            return os.fspath(value)
    return value


def merge(below: Any, above: Any) -> Any:
    """Dicts are merged key by key, at every depth. Anything else is replaced."""
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: merge(below.get(key), value) for key, value in above.items()}
