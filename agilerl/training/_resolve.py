"""From what the user asked for to a complete manifest: presets and fitted defaults."""

import math
import os
import secrets
from typing import Any

from agilerl.errors import SettingError
from agilerl.runs._folder import BEST, RunFolder
from agilerl.storage._hub import download, is_on_hub
from agilerl.training._cleanrl import translate
from agilerl.training._families import family_of
from agilerl.training._manifest import Dimension, Manifest
from agilerl.training._manifest_search import choose_scheduler
from agilerl.training._request import Sections, canonical, lay_over, merge, preset_for
from agilerl.training.presets import (
    Preset,
    common_sections,
)

# A preset is shortened until a run has this many generations, and spends only one of them waiting.
_FEWEST_GENERATIONS = 5
_FEWEST_IN_A_FUNNEL = 16  # whose first cut comes that early


def resolve(asked: Sections, *spaces: Any) -> Manifest:
    """Fill what was not `asked` from the algorithm's preset. What was asked is never changed.

    The default network depends on the task's `spaces`.
    """
    preset = preset_for(asked)
    family = family_of(preset, asked.get("data"), asked.get("self_play"), asked.get("tasks"))
    network, training = asked.get("network", {}), asked.get("training", {})
    defaults = _defaults(preset, training.get("preset"))
    if asked.get("environment", {}).get("entrypoint"):
        defaults["environment"].pop("name", None)
    defaults["network"] = family.fit_network(defaults["network"], asked, preset, *spaces)
    if training.get("checkpoint") is not None:
        if network:
            raise SettingError("network cannot be set with a checkpoint, which brings its own.")
        del defaults["algorithm"], defaults["network"]
    family.refuse_unused_keys(asked, preset)
    asked = choose_scheduler(asked, defaults, family)
    if "rl_hp_selection" in asked.get("mutation", {}):
        defaults["mutation"].pop("rl_hp_selection", None)

    sections = Manifest.parse(lay_over(defaults, asked)).model_dump()
    sections["algorithm"]["name"] = preset.class_name
    family.derive(sections, asked)
    _start_within_ranges(sections, asked)
    _start_within_space(sections, asked)
    _fit_to_short_run(sections, asked, family.shortest_generation(sections))
    _pin_down(sections)
    return Manifest.parse(sections)


def _defaults(preset: Preset, variant: object) -> Sections:
    defaults = merge(common_sections(), preset.sections())
    if variant is None:
        return defaults
    named = translate(canonical(preset.sections(str(variant))), preset)
    defaults["training"]["pop_size"] = 1
    return lay_over(defaults | {"algorithm": {}, "network": {}}, named)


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


def _start_within_space(sections: Sections, asked: Sections) -> None:
    """The first member's default goes inside a range that the user gave. Their own value stays."""
    for name in asked.get("search", {}).get("space") or ():
        own = Dimension(**sections["search"]["space"][name]).build()
        value = sections["algorithm"].get(name)
        if isinstance(value, int | float) and name not in asked["algorithm"] and value not in own:
            moved = own.at(own.position(value))
            is_count = type(value) is int and type(moved) is float
            sections["algorithm"][name] = math.ceil(moved) if is_count else moved


def _fit_to_short_run(sections: Sections, asked: Sections, shortest: int) -> None:
    training = sections["training"]
    is_funnel = sections["search"]["scheduler"] == "funnel"
    share = training["max_steps"] // (_FEWEST_IN_A_FUNNEL if is_funnel else _FEWEST_GENERATIONS)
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
        if is_on_hub(section.get(key)):
            section[key] = str(download(section[key]))
        elif isinstance(section.get(key), str):
            path = os.path.abspath(os.path.expanduser(section[key]))
            section[key] = os.path.join(path, BEST) if RunFolder.is_run(path) else path
