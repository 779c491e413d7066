"""The family that learns from recorded transitions. With data, any off-policy algorithm joins."""

import os
from typing import Any, NamedTuple

from agilerl.data._names import is_function, is_minari_id
from agilerl.errors import SettingError
from agilerl.training._environment import Given, _load
from agilerl.training._families._family import EPSILON_KEYS, REPLAY_KEYS, TABLE_KEYS, Family, given
from agilerl.training._manifest import Manifest
from agilerl.training._request import Sections
from agilerl.training._settings import setting_names
from agilerl.training.presets import Preset, find_preset
from agilerl.vector._recipe import Recipe

#: Settings of exploring and of prioritised replay.
_ONLINE_SETTINGS = ("expl_noise", "mean_noise", "O_U_noise", "theta", "dt", "beta", "prior_eps")


class _Task(NamedTuple):
    recipe: Recipe
    dataset: Any


class Offline(Family):
    name = "offline"
    keys = (*Family.keys, "data")

    def refuse_unused_keys(self, asked: Sections, preset: Preset) -> None:
        if preset.name == "qdagger":
            raise SettingError("QDagger collects its own data, with its teacher: remove data.")
        unused = given(asked, [*REPLAY_KEYS, *EPSILON_KEYS, *TABLE_KEYS])
        unused += given(asked, [f"algorithm.{name}" for name in _ONLINE_SETTINGS])
        if asked["algorithm"].get("learn_step", 1) != 1:
            unused.append("algorithm.learn_step")
        for section, key in ("mutation", "rl_hp_selection"), ("search", "space"):
            ranges = asked.get(section, {}).get(key) or ()
            idle = (name for name in ("learn_step", *_ONLINE_SETTINGS) if name in ranges)
            unused += [f"{section}.{key}.{name}" for name in idle]
        if unused:
            raise SettingError(
                f"{preset.class_name} learns offline here, evenly from all the data and with one "
                f"update a step: remove {', '.join(unused)}."
            )

    def derive(self, sections: Sections, asked: Sections) -> None:
        """An online preset's settings for collecting go, and the data's path becomes absolute."""
        sections["replay_buffer"] = None
        for key in *REPLAY_KEYS, *EPSILON_KEYS:
            if key.startswith("training."):
                sections["training"][key.removeprefix("training.")] = None
        for name in "learn_step", *_ONLINE_SETTINGS:
            sections["algorithm"].pop(name, None)
            (sections["mutation"] or {}).get("rl_hp_selection", {}).pop(name, None)
            (sections["search"]["space"] or {}).pop(name, None)
        sections["algorithm"]["learn_step"] = 1
        if (data := sections["data"]) and not data["unrecorded"]:
            source = os.path.expanduser(data["source"])
            is_path = not (is_minari_id(source) or is_function(source))
            data["source"] = os.path.abspath(source) if is_path else source

    def shortest_generation(self, sections: Sections) -> int:
        return 1

    def open_task(self, manifest: Manifest, objects: Given) -> _Task:
        if manifest.data is None:
            raise SettingError(
                f"{manifest.algorithm.name} learns from a data set. Give an HDF5 file or a Minari "
                "id with `--data`, `data=` or `data:`. `agilerl record` makes one."
            )
        dataset = manifest.data.source if objects.data is None else objects.data
        if is_function(dataset):
            dataset = _load(dataset, manifest.environment.path)
        recipe = super().open_task(manifest, objects)
        return _Task(recipe, dataset() if callable(dataset) else dataset)

    def spaces(self, task: _Task) -> tuple[Any, ...]:
        return task.recipe.spaces()

    def recipe(self, task: _Task) -> Recipe:
        return task.recipe

    def trainer(self, manifest: Manifest, task: _Task, device: str) -> Any:
        from agilerl.training._offline import OfflineTrainer

        n_step = "n_step" in setting_names(find_preset(manifest.algorithm.name))
        return OfflineTrainer(*task, n_step=n_step, **self.training_settings(manifest))
