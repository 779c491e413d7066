"""Optuna over a manifest. A trial is one run for each environment and seed."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agilerl.errors import SettingError, require
from agilerl.runs._folder import RunFolder, _write_manifest
from agilerl.tools._sweep import file_name
from agilerl.training._environment import Given
from agilerl.training._manifest import Dimension, explain
from agilerl.training._request import Sections, preset_for, request
from agilerl.training._resolve import resolve
from agilerl.training._settings import check_names
from agilerl.training._sigterm import stop_if_asked
from agilerl.training.evolve import evolve, prepare, resume

BEST_MANIFEST = "best.yaml"


@dataclass
class Tuning:
    """With `ranges`, each environment's score counts from 0 at its low end to 1 at its high."""

    asked: Sections
    envs: Sequence[str | None]
    seeds: Sequence[int]
    space: dict[str, Any] | None
    ranges: dict[str, Any]
    folder: Path

    def __post_init__(self) -> None:
        self.asked = request(
            self.asked, {"training": {"pop_size": 1} | self.asked.get("training", {})}
        )
        self.space = self._default_space() if self.space is None else self.space
        if not self.space:
            raise SettingError("There is nothing to tune. Give --space.")
        self._dimensions = {name: self._dimension(name, own) for name, own in self.space.items()}
        self._check_ranges()
        for env in self.envs:
            prepare(self._sections({}, env), Given(), None)

    def run(self, trials: int, say: Callable[[str], None]) -> Any:
        """The best trial, once there are so many. One that was cut short goes on where it was."""
        optuna = require("optuna", "tune")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        states, storages = optuna.trial.TrialState, optuna.storages
        log = storages.journal.JournalFileBackend(str(self.folder / "study.log"))
        study = optuna.create_study(
            storage=storages.JournalStorage(log),
            study_name="agilerl",
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(),
            load_if_exists=True,
        )
        subject = {key: vars(self)[key] for key in ("asked", "space", "ranges")}
        subject |= {"envs": list(self.envs), "seeds": list(self.seeds)}
        if study.user_attrs.get("subject", subject) != subject and study.trials:
            raise SettingError(
                f"{self.folder} holds a study of other settings. Choose another --dir."
            )
        study.set_user_attr("subject", subject)
        unfinished = [
            optuna.Trial(study, t._trial_id) for t in study.get_trials(states=[states.RUNNING])
        ]
        while unfinished or len(study.trials) < trials:
            stop_if_asked()
            study.sampler = optuna.samplers.TPESampler(seed=len(study.trials))
            trial = unfinished.pop() if unfinished else study.ask()
            settings = {name: _suggest(trial, name, own) for name, own in self._dimensions.items()}
            trial.set_user_attr("settings", settings)
            try:
                score = self._score(trial, settings)
                study.tell(trial, *(None, states.PRUNED) if score is None else (score,))
                outcome = "was pruned" if score is None else f"scored {score:.6g}"
            except Exception as error:
                stop_if_asked()
                study.tell(trial, state=states.FAIL)
                outcome = f"failed ({error})"
                if [own.state for own in study.trials[-3:]] == [states.FAIL] * 3:
                    error.add_note("Three trials in a row have failed, so the study stops.")
                    raise
            shown = ", ".join(
                f"{k}={v:.4g}" if type(v) is float else f"{k}={v}" for k, v in settings.items()
            )
            say(f"Trial {trial.number} {outcome}: {shown}")
            if study.get_trials(states=[states.COMPLETE]):
                best = self._sections(study.best_trial.user_attrs["settings"], self.envs[0])
                _write_manifest(self.folder, best, BEST_MANIFEST)
        return study.best_trial if study.get_trials(states=[states.COMPLETE]) else None

    def _score(self, trial: Any, settings: dict[str, Any]) -> float | None:
        """None if it is pruned, which happens between seeds."""
        scores = []
        for number, seed in enumerate(self.seeds, start=1):
            for env in self.envs:
                name = "_".join([*[file_name(env or "")] * bool(env), f"seed{seed}"])
                run_dir = self.folder / f"trial_{trial.number}" / name
                if RunFolder.is_run(run_dir):
                    result = resume(run_dir, verbose=False)
                else:
                    result = evolve(
                        self._sections(settings, env), seed=seed, run_dir=run_dir, verbose=False
                    )
                if not math.isfinite(result.best_fitness):
                    raise FloatingPointError("every member diverged")
                low, high = self.ranges.get(env or "", (0, 1))
                scores.append((result.best_fitness - low) / (high - low))
            trial.report(statistics.fmean(scores), number)
            if number < len(self.seeds) and trial.should_prune():
                return None
        return statistics.fmean(scores)

    def _sections(self, settings: dict[str, Any], env: str | None) -> Sections:
        keys = {name if "." in name else f"algorithm.{name}": own for name, own in settings.items()}
        return request(self.asked, keys | ({"environment.name": env} if env else {}))

    def _default_space(self) -> dict[str, Any]:
        """What a scheduler would search."""
        sections = self._sections({}, self.envs[0])
        sections["training"] = sections["training"] | {"pop_size": 2, "independent": False}
        given = sections.get("search", {}).get("space")
        search = {"search": {"scheduler": "random"} | ({"space": given} if given else {})}
        classic = ("selection_strategy", "mutation")
        spec = resolve({k: own for k, own in sections.items() if k not in classic} | search).search
        return {k: own.model_dump(exclude_defaults=True) for k, own in (spec.space or {}).items()}

    def _dimension(self, name: str, given: Any) -> Any:
        """Checked at both its ends. It is in whole numbers if the setting is."""
        try:
            spec = Dimension.model_validate(given)
        except ValidationError as error:
            raise explain(error, "space", name) from None
        if "." not in name:
            check_names(preset_for(self.asked), ["lr" if name == "learning_rate" else name])
        sections = resolve(self._sections({}, self.envs[0])).model_dump()
        value = value_at(sections, name if "." in name else f"algorithm.{name}")
        if spec.choices is None and type(value) is int:
            spec = spec.model_copy(update={"integer": True})
        for end in 0, 1:
            resolve(self._sections({name: (own := spec.build()).at(end)}, self.envs[0]))
        return own

    def _check_ranges(self) -> None:
        for env, ends in self.ranges.items():
            is_pair = (
                isinstance(ends, list) and [type(e) in (int, float) for e in ends] == [True] * 2
            )
            if env not in self.envs or not (is_pair and -math.inf < ends[0] < ends[1] < math.inf):
                raise SettingError(
                    f"--score-ranges gives each of --env-ids a [low, high], not {env}: {ends}."
                )
        if len(self.envs) > 1 and (lacking := [env for env in self.envs if env not in self.ranges]):
            raise SettingError(
                "Returns of several environments need one scale. Give each a low and a high one, "
                f"as in --score-ranges '{{{lacking[0]}: [0, 500]}}'."
            )


def value_at(sections: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        sections = sections.get(key) if isinstance(sections, dict) else None
    return sections


def _suggest(trial: Any, name: str, own: Any) -> Any:
    if hasattr(own, "choices"):
        return trial.suggest_categorical(name, own.choices)
    if own.integer:
        low, high = math.ceil(own.min), math.floor(own.max)
        return trial.suggest_int(name, low, high, log=own.scale == "log")
    if own.scale == "horizon":
        return 1 - trial.suggest_float(f"1 - {name}", 1 - own.max, 1 - own.min, log=True)
    return trial.suggest_float(name, own.min, own.max, log=own.scale == "log")
