"""From what the user asked for to a complete manifest: spellings, presets and fitted defaults."""

import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from agilerl.errors import SettingError
from agilerl.runs._folder import BEST, RunFolder
from agilerl.training._cleanrl import RIVALS, derive, translate
from agilerl.training._manifest import Manifest, unknown_key
from agilerl.training._manifest_file import read_manifest
from agilerl.training.presets import (
    Preset,
    common_sections,
    find_preset,
    is_algorithm_name,
    named_network,
)
from agilerl.training.presets._scripts import SCRIPTS

Sections = dict[str, Any]

_ALIASES = {
    "": {"tournament_selection": "selection_strategy"},
    "algorithm": {"learning_rate": "lr"},
    "replay_buffer": {"memory_size": "max_size"},
    "training": {"population_size": "pop_size", "metrics_interval": "evo_steps"},
}
_EPSILON_KEYS = ("eps_start", "eps_end", "eps_decay", "exploration_fraction")
OFF_POLICY_KEYS = ("learning_delay", "random_steps", *_EPSILON_KEYS)
_CLASSIC_SECTIONS = ("INIT_HP", "MUTATION_PARAMS", "NET_CONFIG")
_ENCODERS = ("encoder_cls", "simba", "recurrent")
# A preset is shortened until a run has this many generations, and spends only one of them waiting.
_FEWEST_GENERATIONS = 5
# On an image with sides of this length, a CNN without strides would have millions of weights.
_LARGE_SIDE = 64


def request(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Sections) -> Sections:
    """An algorithm's name, a manifest's path or its sections, with `overrides` laid over it.

    `overrides` has dotted keys, such as "training.seed".
    """
    if isinstance(source, Mapping):
        sections = _canonical(source)
    elif not isinstance(source, str | os.PathLike):
        raise SettingError(f"Name an algorithm, such as 'ppo', or a manifest, not {source!r}.")
    elif isinstance(source, str) and is_algorithm_name(source):
        sections = _named(source)
    else:
        sections = _canonical(read_manifest(source))
    if "environment.name" in overrides:
        sections.get("environment", {}).pop("entrypoint", None)
    above: Sections = {}
    for dotted, value in overrides.items():
        for key in reversed(dotted.split(".")):
            value = {key: value}
        above = merge(above, _canonical(value))
    preset = preset_for(merge(sections, above))
    return _lay_over(translate(sections, preset), translate(above, preset))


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


def resolve(
    asked: Sections, observations: spaces.Space | None = None, actions: spaces.Space | None = None
) -> Manifest:
    """Fill what was not `asked` from the algorithm's preset. What was asked is never changed.

    The default network depends on the spaces. Unknown `observations` are taken for a vector.
    """
    preset = preset_for(asked)
    network, training = asked.get("network", {}), asked.get("training", {})
    defaults = _defaults(preset, training.get("preset"))
    if asked.get("environment", {}).get("entrypoint"):
        defaults["environment"].pop("name", None)
    if training.get("preset") is None and _is_image(observations, _LARGE_SIDE):
        defaults["network"] = named_network("normed-cnn" if preset.name == "pqn" else "nature-cnn")
    _keep_fitting_encoder(defaults["network"], network, observations)
    if not ("encoder_config" in defaults["network"] and isinstance(actions, spaces.Box)):
        defaults["network"].pop("actions_at_input", None)
    if training.get("checkpoint") is not None:
        if network:
            raise SettingError("network cannot be set with a checkpoint, which brings its own.")
        del defaults["algorithm"], defaults["network"]
    if "rl_hp_selection" in asked.get("mutation", {}):
        defaults["mutation"].pop("rl_hp_selection", None)
    _refuse_unused_keys(asked, preset)

    sections = Manifest.parse(_lay_over(defaults, asked)).model_dump()
    sections["algorithm"]["name"] = preset.class_name
    if not preset.off_policy:
        derive(sections)
    _start_within_ranges(sections, asked)
    _fit_to_short_run(sections, asked, preset)
    _pin_down(sections)
    return Manifest.parse(sections)


def _defaults(preset: Preset, variant: object) -> Sections:
    defaults = merge(common_sections(), preset.sections())
    if variant is None:
        return defaults
    named = translate(_canonical(preset.sections(str(variant))), preset)
    defaults["training"]["pop_size"] = 1
    return _lay_over(defaults | {"algorithm": {}, "network": {}}, named)


def _keep_fitting_encoder(network: Sections, asked: Sections, space: spaces.Space | None) -> None:
    """Leave the preset's encoder out, if it is for another kind of observation or of encoder."""
    is_mlp = "hidden_size" in network.get("encoder_config", ())
    replaced = any(asked.get(key) not in (None, False, network.get(key)) for key in _ENCODERS)
    # A CNN's lists go together, so another depth cannot be merged with them.
    replaced |= not is_mlp and "channel_size" in (asked.get("encoder_config") or ())
    if replaced or is_mlp == _is_image(space) or isinstance(space, spaces.Dict | spaces.Tuple):
        network.pop("encoder_config", None)
        network.pop("encoder_cls", None)


def _is_image(space: spaces.Space | None, least_side: int = 0) -> bool:
    shape = space.shape if isinstance(space, spaces.Box) else ()
    return len(shape) == 3 and sorted(shape)[1] >= least_side


def _lay_over(below: Sections, above: Sections) -> Sections:
    merged = merge(below, above)
    for section, *pair in RIVALS:
        for given, rival in pair, pair[::-1]:
            own = above.get(section, {})
            if own.get(given) is not None and rival not in own:
                merged[section].pop(rival, None)
    return merged


def _canonical(given: Mapping[str, Any]) -> Sections:
    """The sections with one spelling for each key, and none left empty."""
    if classic := [name for name in _CLASSIC_SECTIONS if name in given]:
        raise SettingError(
            f"{classic[0]} belongs to AgileRL's classic YAML layout, which training scripts load "
            "themselves. A manifest has sections such as `algorithm:` and `environment:`."
        )
    sections = {}
    for name, section in _without_aliases(_plain(given), "").items():
        if name not in Manifest.model_fields:
            raise unknown_key(name, Manifest)
        if name in ("algorithm", "environment") and isinstance(section, str):
            section = {"name": section}
        if isinstance(section, dict):
            sections[name] = _without_aliases(section, name)
        elif section is not None:
            raise SettingError(f"{name}: expected keys and values, not {section!r:.80}.")
    if isinstance(ranges := sections.get("mutation", {}).get("rl_hp_selection"), dict):
        sections["mutation"]["rl_hp_selection"] = _without_aliases(ranges, "algorithm")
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


def _refuse_unused_keys(asked: Sections, preset: Preset) -> None:
    def given(keys: Sequence[str]) -> list[str]:
        return [f"training.{key}" for key in keys if asked.get("training", {}).get(key) is not None]

    if not preset.off_policy:
        if unused := given(OFF_POLICY_KEYS) + ["replay_buffer"] * bool(asked.get("replay_buffer")):
            raise SettingError(f"{preset.class_name} is on-policy: remove {', '.join(unused)}.")
    elif "eps_start" not in preset.sections()["training"] and (unused := given(_EPSILON_KEYS)):
        raise SettingError(f"{preset.class_name} has no epsilon: remove {', '.join(unused)}.")


def _start_within_ranges(sections: Sections, asked: Sections) -> None:
    """A range that the user gave moves a preset value. The user's own value must lie inside it."""
    for name in asked.get("mutation", {}).get("rl_hp_selection", ()):
        value = sections["algorithm"].get(name)
        bounds = sections["mutation"]["rl_hp_selection"][name]
        low, high = bounds["min"], bounds["max"]
        if not isinstance(value, int | float) or low <= value <= high:
            continue
        if name not in asked["algorithm"]:
            sections["algorithm"][name] = type(value)(min(max(value, low), high))
        elif sections["training"]["pop_size"] > 1:
            raise SettingError(
                f"{name} is {value:g}, outside its mutation range of {low:g} to {high:g}. "
                f"Change it, or widen mutation.rl_hp_selection.{name}."
            )


def _fit_to_short_run(sections: Sections, asked: Sections, preset: Preset) -> None:
    training, algorithm = sections["training"], sections["algorithm"]
    num_envs = sections["environment"]["num_envs"]
    share = training["max_steps"] // _FEWEST_GENERATIONS
    shortest = num_envs
    if not preset.off_policy and isinstance(algorithm.get("learn_step"), int):
        if not asked["algorithm"].keys() & {"learn_step", "num_steps"}:
            algorithm["learn_step"] = min(algorithm["learn_step"], training["max_steps"])
        shortest = max(algorithm["learn_step"], num_envs)
    fitted = dict.fromkeys(["learning_delay", "random_steps"], share)
    fitted["evo_steps"] = max(share + -share % shortest, shortest)
    for key in fitted.keys() - asked.get("training", {}).keys():
        if training[key] is not None and training[key] > share:
            training[key] = fitted[key]


def _pin_down(sections: Sections) -> None:
    """Record what would otherwise depend on chance or on the working directory."""
    training = sections["training"]
    if training["seed"] is None:
        training["seed"] = (sections["mutation"] or {}).get("rand_seed")
    if training["seed"] is None:
        training["seed"] = secrets.randbelow(2**31)
    for section, key in (training, "checkpoint"), (sections["algorithm"], "teacher"):
        if isinstance(section.get(key), str):
            path = os.path.abspath(os.path.expanduser(section[key]))
            section[key] = os.path.join(path, BEST) if RunFolder.is_run(path) else path
