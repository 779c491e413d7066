"""The front door: `agilerl.evolve`, `agilerl.resume` and `agilerl.load`.

Torch takes seconds to import, so it comes last: after every check that can do without it, and
after the run folder exists. Under a launcher it comes first, to join the ranks, of which only
rank 0 has the folder.
"""

import contextlib
import hashlib
import os
import re
import secrets
import shlex
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from agilerl.data._names import is_function
from agilerl.errors import CheckpointError, RewardError, SettingError
from agilerl.ranks._world import join
from agilerl.runs._folder import BEST, BEST_ADAPTERS, RunFolder
from agilerl.storage._hub import download, is_on_hub
from agilerl.training._cleanrl import flags_of
from agilerl.training._environment import Factory, Given, _load, home_of
from agilerl.training._families import family_for
from agilerl.training._manifest import Manifest
from agilerl.training._manifest_file import read_manifest
from agilerl.training._request import preset_for, request
from agilerl.training._resolve import resolve
from agilerl.training._run import Result, run
from agilerl.training._settings import check_names
from agilerl.training.presets import is_algorithm_name
from agilerl.vector._recipe import check_workers

__all__ = ["Result", "evolve", "load", "resume"]

_Path = str | os.PathLike[str]


def evolve(
    algorithm: _Path | Mapping[str, Any],
    env: str | Factory | None = None,
    *,
    data: Any = None,
    model: _Path | None = None,
    reward: str | Factory | None = None,
    self_play: bool | Mapping[str, Any] | None = None,
    preset: str | None = None,
    population: int | None = None,
    independent: bool | None = None,
    scheduler: Any = None,
    space: Mapping[str, Mapping[str, Any]] | None = None,
    fitness: str | Factory | None = None,
    size_penalty: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    evo_steps: int | None = None,
    target: float | str | None = None,
    num_envs: int | None = None,
    env_workers: int | None = None,
    env_backend: str | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[str | Factory] | None = None,
    net_config: Mapping[str, Any] | None = None,
    device: str | None = None,
    backend: str | None = None,
    precision: str | None = None,
    checkpoint: _Path | None = None,
    track: bool | None = None,
    capture_video: bool | None = None,
    run_dir: _Path | None = None,
    callback: Callable[[Any], object] | None = None,
    verbose: bool = True,
    **settings: Any,
) -> Result:
    """Train a population, evolving its hyperparameters and networks as it learns.

    An argument left as None comes from the manifest, or else from the algorithm's preset.

    Args:
        algorithm: A name such as "ppo", the path of a YAML manifest, or a manifest as a dict.
        env: A Gymnasium id, "module:callable", or a function that makes one environment.
        data: What an offline, bandit or LLM algorithm learns from: a file, an id, or the data.
        model: The language model to fine-tune: a name on the Hub, or a folder.
        reward: What scores its answers: `reward(completion, answer, question)`, or its name.
        self_play: Train on a turn-based game against earlier selves: True, or its settings.
        preset: CleanRL's settings for a kind of task, such as "classic", "mujoco" or "atari".
        population: How many members. 1 is a plain run, without selection or mutation. If it is
            left out, a single agent's search starts with 8 and narrows to one.
        independent: Train the members as separate runs: no evolution, and no shared replay.
        scheduler: Who replaces whom: "funnel", "pbt", "mf-pbt", "pb2", "halving", "random",
            "tournament", or a `Scheduler`.
        space: The settings to search, as `{"lr": {"min": 1e-4, "max": 1e-2}, ...}`.
        fitness: `fitness(agent, returns)`, or its name, in place of the mean return.
        size_penalty: The fitness that an agent loses for each 1,000 of its weights.
        steps: Environment steps per member. The last generation may go past it.
        seed: Fixes the whole run. If there is none, one is drawn and recorded.
        evo_steps: Steps per member in a generation.
        target: Stop as soon as a member reaches this fitness. For a bandit, text names the
            table's column of labels, as `label` does.
        num_envs: Environments per member.
        env_workers: Processes that step them, or 0 for this one. By default, a trial decides.
        env_backend: "gymnasium" or "envpool".
        env_kwargs: Keyword arguments for the environment.
        wrappers: Callables from an environment to an environment, or names; innermost first.
        net_config: Network settings, as the algorithm's constructor takes them.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one. Under a launcher,
            "cuda" is each rank's own.
        backend: "auto", "fused", "eager", "graphs" or "modules".
        precision: "float32", "tf32" or "bf16".
        checkpoint: A saved agent, or a run folder's best, from which every member starts.
        track: Whether to mirror the run to Weights & Biases.
        capture_video: Film the best agent now and then, into the run folder's `videos`.
        run_dir: A new or empty folder for the run. By default, a new one under `runs/`.
        callback: Called with each generation. Its `stop()` ends the run.
        verbose: Whether to show progress.
        **settings: The algorithm's own settings, such as `lr` or `gamma`. A coding agent's
            are here too: `tasks`, `harness` and the others.
    """
    given = Given(env, env_kwargs, wrappers, data, reward, callback is not None, scheduler, fitness)
    arguments = {
        "self_play": self_play,
        "llm.model": model,
        "training.preset": preset,
        "training.pop_size": population,
        "training.independent": independent,
        "search.space": space,
        "search.size_penalty": size_penalty,
        "environment.backend": env_backend,
        "training.max_steps": steps,
        "training.seed": seed,
        "training.evo_steps": evo_steps,
        "training.target_score": None if isinstance(target, str) else target,
        "training.device": None if device is None else str(device),
        "training.backend": backend,
        "training.precision": precision,
        "training.checkpoint": checkpoint,
        "environment.num_envs": num_envs,
        "environment.workers": env_workers,
        "network": net_config,
        "tracking.wandb": track,
        "tracking.capture_video": capture_video,
    }
    overrides = {key: value for key, value in arguments.items() if value is not None}
    world = join()
    with world.together(), contextlib.ExitStack() as stack:
        overrides |= given.as_overrides() | {"algorithm": settings}
        asked = request(read_on_main(algorithm), overrides)
        for name in settings.keys() & asked["algorithm"].keys() - {"name"}:
            if name not in flags_of(preset_for(asked)):
                check_names(preset_for(asked), [name], as_arguments=True)
        column = target if isinstance(target, str) else None
        manifest, task = prepare(asked, given, column, settings.get("label"))
        manifest = Manifest.parse(world.from_main(manifest.model_dump))  # with its drawn seed
        _check_callback(callback)

        folder = None
        if world.is_main:
            path = _new_run_dir(manifest) if run_dir is None else run_dir
            folder = stack.enter_context(RunFolder.create(path, manifest.model_dump()))
            stack.enter_context(_resumable(folder, manifest, world.size, new=True))
            folder.write_info(request=_fingerprint(asked))
        return run(manifest, task, given, folder, callback, verbose, world)


def prepare(
    asked: dict[str, Any], given: Given, column: str | None, label: Any = None
) -> tuple[Manifest, Any]:
    """The complete manifest, and its task. `column` is a `target` that is text."""
    if column is not None:
        asked = _with_named_target(asked, column, label)
    preset = preset_for(asked)
    check_names(preset, [n for n in asked["algorithm"] if n not in ("name", *flags_of(preset))])
    manifest = resolve(asked)
    family = family_for(manifest)
    given.require(manifest.unrecorded)
    task = family.open_task(manifest, given)
    with warnings.catch_warnings(action="ignore"):  # which have been given
        manifest = resolve(asked, *family.spaces(task))
    for name in filter(is_function, (manifest.search.scheduler, manifest.search.fitness)):
        _load(str(name), manifest.environment.path)
    return _changed(manifest, "environment", path=_home_of(manifest)), task


def refuse_other_request(run_dir: _Path, asked: dict[str, Any], advice: str) -> None:
    """Unless the run began with what is `asked`, whatever its device and its workers."""
    now = _fingerprint(asked)
    then = RunFolder.info(run_dir).get("request", now)
    if keys := sorted(key for key in now.keys() | then.keys() if now.get(key) != then.get(key)):
        raise SettingError(
            f"The run in {run_dir} began with other settings, for {', '.join(keys)}. {advice}"
        )


def _fingerprint(asked: dict[str, Any]) -> dict[str, str]:
    """A hash of each key's value."""
    return {
        key: hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:8]
        for name, section in asked.items()
        for leaf, value in (section or {}).items()
        if (key := f"{name}.{leaf}") not in ("training.device", "environment.workers")
    }


def resume(
    run_dir: _Path,
    steps: int | None = None,
    *,
    env: str | Factory | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[str | Factory] | None = None,
    data: Any = None,
    reward: str | Factory | None = None,
    scheduler: Any = None,
    fitness: str | Factory | None = None,
    device: str | None = None,
    env_workers: int | None = None,
    callback: Callable[[Any], object] | None = None,
    verbose: bool = True,
) -> Result:
    """Continue a run from its last finished generation.

    Args:
        run_dir: The run's folder.
        steps: A new total of steps per member, to extend the run.
        env, env_kwargs, wrappers, data, reward, scheduler, fitness: As for `evolve`. Needed only
            where the run began with objects that a manifest cannot name, such as a lambda.
        device: Where to continue, if not where the run began.
        env_workers, callback, verbose: As for `evolve`.
    """
    _check_callback(callback)
    world = join()
    with world.together(), contextlib.ExitStack() as stack:
        folder = None
        if world.is_main:
            folder = stack.enter_context(RunFolder.open(run_dir))
            stack.enter_context(folder.restored_if_refused())
        manifest = Manifest.parse(world.from_main(lambda: _saved_manifest(folder, steps)))
        if env_workers is not None:
            manifest = _changed(manifest, "environment", workers=check_workers(env_workers))
        given = Given(
            env, env_kwargs, wrappers, data, reward, callback is not None, scheduler, fitness
        )
        if data is not None and manifest.data is None:
            raise SettingError("This run began without a data set, so it cannot take one.")
        if reward is not None and not (manifest.llm and manifest.llm.reward):
            raise SettingError("This run began without a reward function, so it cannot take one.")
        for name in "scheduler", "fitness":
            if getattr(given, name) is not None and name not in manifest.search.unrecorded:
                raise SettingError(f"This run keeps the {name} in its manifest: remove {name}=.")
        family = family_for(manifest)
        given.require(manifest.unrecorded)
        task = family.open_task(manifest, given)
        if device is not None:
            manifest = _changed(manifest, "training", device=str(device))
        if folder is not None:
            stack.enter_context(_resumable(folder, manifest, world.size, new=False))
        return run(manifest, task, given, folder, callback, verbose, world)


def load(path: _Path, device: str = "cpu", **arguments: Any) -> Any:
    """The agent in a checkpoint of any algorithm, the best of a run folder, or hf://owner/name.

    `arguments` gives its constructor what a file cannot hold, such as a language model's `dataset`.
    """
    from agilerl.algorithms.core import EvolvableAlgorithm, LLMAlgorithm

    path = download(str(path)) if is_on_hub(path) else Path(path).expanduser()
    if RunFolder.is_run(path):
        saved = [path / name for name in (BEST, BEST_ADAPTERS) if (path / name).exists()]
        if not saved:
            raise CheckpointError(f"{path} has no agent yet: no generation has finished.")
        path = saved[0]
    holds_adapters = any((path / name).exists() for name in ("actor", "adapter_config.json"))
    if path.is_dir() and not holds_adapters:
        raise CheckpointError(f"{path} is neither a run folder nor a checkpoint.")
    return (LLMAlgorithm if holds_adapters else EvolvableAlgorithm).load(path, device, **arguments)


def read_on_main(source: Any) -> Any:
    """A manifest's sections in place of its path, since only rank 0 need have the file."""
    named = isinstance(source, str) and is_algorithm_name(source)
    if named or not isinstance(source, str | os.PathLike):
        return source
    with (world := join()).together():
        return world.from_main(lambda: read_manifest(source))


def _home_of(manifest: Manifest) -> str | None:
    names = [manifest.llm and manifest.llm.reward, manifest.data and manifest.data.source]
    names += manifest.search.scheduler, manifest.search.fitness
    return home_of(manifest.environment, *filter(is_function, map(str, names)))


def _with_named_target(asked: dict[str, Any], target: str, label: Any) -> dict[str, Any]:
    """Text is a bandit's column of labels. For any other algorithm, it must spell a fitness."""
    if preset_for(asked).family != "bandit":
        return request(asked, {"training.target_score": target})
    if label not in (None, target):
        raise SettingError("target and label both name the column of labels. Give only one.")
    return request(asked, {"data.label": target})


def _saved_manifest(folder: Any, steps: int | None) -> dict[str, Any]:
    if not folder.manifest_path.exists():
        raise CheckpointError(
            f"{folder.path} has no manifest. If a train_* function started this run, "
            "call it again with resume=True to continue it."
        )
    manifest = Manifest.parse(read_manifest(folder.manifest_path))
    return (manifest if steps is None else _extend(manifest, steps, folder)).model_dump()


@contextlib.contextmanager
def _resumable(folder: RunFolder, manifest: Manifest, ranks: int, new: bool) -> Iterator[None]:
    """If the run fails, say how to continue it, unless it failed before there was anything."""
    try:
        yield
    except BaseException as error:
        is_refusal = isinstance(error, Exception) and not isinstance(error, RewardError)
        if new and is_refusal and not folder.state_path.exists():
            folder.discard()
        elif not isinstance(error, SettingError | CheckpointError):
            advice = ":" if ranks == 1 else f", launch {ranks} ranks again with: -m"
            how = f"{advice} agilerl resume {shlex.quote(str(folder.path))}"
            if objects := "".join(f", {name}=..." for name in manifest.unrecorded):
                how = f": agilerl.resume({str(folder.path)!r}{objects})"
            error.add_note(f"To continue this run{how}")
        raise


def _extend(manifest: Manifest, steps: int, folder: RunFolder) -> Manifest:
    """Record the new total first, so that an extension that is killed resumes towards it."""
    extended = _changed(manifest, "training", max_steps=steps)
    done = max((record.steps for record in folder.records()), default=0)
    if extended.training.max_steps < min(done, manifest.training.max_steps):
        raise SettingError(
            f"This run has already taken {done:,} steps per member, so it cannot end at "
            f"{extended.training.max_steps:,}. Give the new total, not the steps to add."
        )
    folder.write_manifest(extended.model_dump())
    return extended


def _changed(manifest: Manifest, section: str, **values: Any) -> Manifest:
    sections = manifest.model_dump()
    sections[section] |= values
    return Manifest.parse(sections)


def _check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise SettingError(f"callback must be a function of one generation, not {callback!r}.")


def _new_run_dir(manifest: Manifest) -> Path:
    env = manifest.environment.name or manifest.environment.entrypoint or ""
    env = env or (Path(own.source).stem if (own := manifest.data or manifest.tasks) else "")
    names = env, manifest.training.exp_name or manifest.algorithm.name
    name = "_".join(re.sub(r"[^\w-]+", "-", each).strip("-")[-48:] for each in names)
    return Path("runs", f"{name}_{time.strftime('%Y%m%d-%H%M%S')}_{secrets.token_hex(2)}")
