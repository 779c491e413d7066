"""Which scheduler a run has, and the defaults that follow from that."""

import warnings
from typing import Any

from agilerl.errors import SettingError, unknown_name
from agilerl.training._families._family import Family, given
from agilerl.training._manifest import SCHEDULER_NAMES
from agilerl.training._request import Sections, fixed_by, merge

_NEED_SEVERAL = set(SCHEDULER_NAMES) - {"tournament", "replay"}
_FUNNEL_WIDTH = 8
_EPISODES, _RACE, _CONFIRM = 2, 0.1, 16


def choose_scheduler(asked: Sections, defaults: Sections, family: Family) -> Sections:
    """`asked` with its scheduler named, and its ranges where that scheduler reads them.

    `defaults` are changed to suit.
    """
    search, training = (
        dict(asked.get("search", {})),
        defaults["training"] | asked.get("training", {}),
    )
    extra_ranges = defaults.pop("search", {}).get("space", {})
    is_plain = training["pop_size"] == 1 or training.get("independent")
    name = search.get("scheduler")
    if name is None and not (is_plain or given(asked, ["selection_strategy", "mutation"])):
        name = "funnel" if family.funnels and not given(asked, ["training.pop_size"]) else "pbt"
    if name is not None:
        name = search["scheduler"] = _spelt(name, "scheduler" in (search.get("unrecorded") or ()))
    _refuse_misfits(search, training, family, is_plain and name in (None, "tournament"))
    ranges = asked.get("mutation", {}).get("rl_hp_selection")
    if ranges and search.get("space") is not None:
        raise SettingError("space and mutation.rl_hp_selection both give ranges. Give only one.")
    if name in (None, "tournament"):
        return _classic(asked, defaults, search)

    if name == "funnel":
        defaults["training"]["pop_size"] = _FUNNEL_WIDTH
    classic = defaults["mutation"].pop("rl_hp_selection", {})
    if isinstance(ranges, dict) and search.get("space") is None:
        search["space"] = {key: _ends(own) for key, own in ranges.items()}
    if search.get("space") is None:
        usual = {key: _ends(own) for key, own in classic.items()} | extra_ranges
        fixed = fixed_by(asked["algorithm"])
        if training.get("preset") and defaults.get("algorithm", {}).get("tau") == 1:
            fixed.add("tau")  # it copies the target at intervals, where a small rate would stall
        defaults["search"] = {"space": {k: own for k, own in usual.items() if k not in fixed}}
    if family.has_episodes:
        defaults["training"].setdefault("eval_envs", _EPISODES)
        race = 0 if search.get("fitness") else _RACE
        defaults["search"] = defaults.get("search", {}) | {"race": race, "confirm": _CONFIRM}
    del defaults["selection_strategy"]
    only_shape = {"probabilities": {"params_mut": 0, "rl_hp_mut": 0}, "mutate_elite": True}
    defaults["mutation"] = merge(defaults["mutation"], only_shape)
    return _without_classic_keys(asked, name) | {"search": search}


def _spelt(name: Any, is_object: bool) -> str:
    if is_object or (isinstance(name, str) and ":" in name):
        return name
    if (spelt := str(name).lower().replace("_", "-")) not in SCHEDULER_NAMES:
        error = unknown_name("scheduler", name, set(SCHEDULER_NAMES) - {"replay"})
        raise SettingError(f"{error} Your own is named as module:Class.")
    return spelt


def _refuse_misfits(search: Sections, training: Sections, family: Family, is_plain: bool) -> None:
    unrecorded = search.get("unrecorded") or ()
    if training.get("independent") and not is_plain:
        raise SettingError(
            "Independent members have no scheduler. For members that differ in their settings and "
            "train on their own, use the scheduler 'random' alone."
        )
    if training["pop_size"] == 1 and search.get("scheduler") in _NEED_SEVERAL:
        cause = "A preset has" if training.get("preset") else "This run has"
        raise SettingError(f"{cause} one member, and a search needs more. Set the population.")
    fitness = search.get("fitness")
    if isinstance(fitness, str) and ":" not in fitness and "fitness" not in unrecorded:
        raise SettingError(f"A fitness is a function, named as module:function, not {fitness!r}.")
    if is_plain and search.get("space"):
        raise SettingError("A space needs a population of at least 2 that is not independent.")
    if not family.has_episodes and (keys := [k for k in ("race", "confirm") if search.get(k)]):
        raise SettingError(f"This run's fitness is no mean of episodes: remove search.{keys[0]}.")
    if search.get("race") and search.get("fitness"):
        raise SettingError("search.race compares mean returns, so it cannot go with a fitness.")


def _classic(asked: Sections, defaults: Sections, search: Sections) -> Sections:
    """A tournament multiplies each value, from the one start, and decides on one evaluation."""
    if search.get("options"):
        raise SettingError("A tournament's settings go under selection_strategy, not in options.")
    if search.get("race"):
        raise SettingError("A tournament has no cut that could be close: remove search.race.")
    if asked.get("selection_strategy", {}).get("strategy") == "multi_frequency":
        if search.get("scheduler"):
            raise SettingError("The scheduler is tournament, but the strategy is multi_frequency.")
        del defaults["selection_strategy"]
    if isinstance(space := search.get("space"), dict):
        for name, own in space.items():
            if isinstance(own, dict) and own.get("choices") is not None:
                raise SettingError(
                    f"A tournament multiplies {name} between a min and a max. Remove its "
                    "choices, or choose another scheduler."
                )
        if any(isinstance(own, dict) and own.get("scale") for own in space.values()):
            warnings.warn("A tournament multiplies, so it does not use a scale.", stacklevel=2)
        space = {name: _ends(own, ("scale", "integer", "choices")) for name, own in space.items()}
        search["space"] = None
        asked = merge(asked, {"mutation": {"rl_hp_selection": space}})
    return asked | {"search": search}


def _without_classic_keys(asked: Sections, name: str) -> Sections:
    """So that a scheduler can be tried on a manifest that was written for a tournament."""
    asked, mutation = dict(asked), dict(asked.get("mutation", {}))
    unused = ["selection_strategy"] * bool(asked.pop("selection_strategy", None))
    ranges = mutation.pop("rl_hp_selection", None)
    if isinstance(ranges, dict) and any(_ends(own) != own for own in ranges.values()):
        unused.append("the factors in mutation.rl_hp_selection")
    if isinstance(odds := mutation.get("probabilities"), dict) and odds.get("rl_hp_mut"):
        mutation["probabilities"] = odds | {"rl_hp_mut": 0}
        unused.append("mutation.probabilities.rl_hp_mut")
    if mutation.pop("mutate_elite", True) is False:
        unused.append("mutation.mutate_elite")
    if unused:
        warnings.warn(f"The scheduler {name} does not use {', or '.join(unused)}.", stacklevel=2)
    return asked | {"mutation": mutation}


def _ends(bounds: Any, others: tuple[str, ...] = ("shrink_factor", "grow_factor")) -> Any:
    if not isinstance(bounds, dict):
        return bounds
    return {key: value for key, value in bounds.items() if key not in others}
