"""The family of language models that learn as coding agents, from sandboxed tasks."""

import warnings
from dataclasses import dataclass
from os.path import abspath, expanduser
from pathlib import Path
from typing import Any

from agilerl.coding._harnesses import SHELL, Harness, make_harness
from agilerl.coding._sandbox import Limits, Sandbox
from agilerl.coding._sandboxes import make_sandbox
from agilerl.coding._tasks import Task, read_tasks, split
from agilerl.coding._template import Template
from agilerl.errors import SettingError, TaskError
from agilerl.runs._attempts import TRANSCRIPTS
from agilerl.training._environment import Given
from agilerl.training._families._family import given
from agilerl.training._families._llm import OF_DATA, FineTuning, about_model
from agilerl.training._manifest import LLM, Manifest, Tasks
from agilerl.training._request import Sections
from agilerl.training.presets import Preset

_HOLDOUT, _MAX_TURNS = 0.2, 30
#: Keys that mean nothing without another.
_NEEDS = {
    **dict.fromkeys(("screen_min", "screen_max"), "screen"),
    **dict.fromkeys(("warm_epochs", "warm_lr", "warm_tasks"), "warm_start"),
}


@dataclass
class Assignment:
    llm: LLM
    spec: Tasks
    train: list[Task]
    held: list[Task]
    sandbox: Sandbox
    harness: Harness
    template: Template
    seed: int

    @property
    def tokenizer(self) -> Any:
        return self.template.tokenizer

    @property
    def per_step(self) -> int:
        return self.llm.prompts or 1

    @property
    def max_turns(self) -> int:
        return self.llm.max_turns or _MAX_TURNS

    @property
    def limits(self) -> Limits:
        own = self.spec
        return Limits(own.timeout, own.memory_mb, own.storage_mb, own.output_mb, own.processes)


class FromTasks(FineTuning):
    name = "LLM reward"
    keys = ("tasks", "llm", "training.eval_steps", "training.eval_loop")
    _UNUSED = (*OF_DATA, "chosen_column", "rejected_column", "chat_template")
    _SOURCES = ("tasks.source",), "tasks: give --tasks DIR, or tasks="

    def refuse_unused_keys(self, asked: Sections, preset: Preset) -> None:
        if asked.get("data") or given(asked, ["environment.name", "environment.entrypoint"]):
            raise SettingError("A coding agent learns from its tasks: remove --data and --env-id.")
        super().refuse_unused_keys(asked, preset)
        own = asked["tasks"]
        for key, needed in _NEEDS.items():
            usual = Tasks.model_fields[key].default
            if own.get(key, usual) != usual and not own.get(needed):
                raise SettingError(f"tasks.{key} is not used without tasks.{needed}.")

    def derive(self, sections: Sections, asked: Sections) -> None:
        super().derive(sections, asked)
        own = sections["tasks"]
        paths = ["source", "eval_source", "rootfs"]
        for key in [*paths, *["warm_start"] * (own["warm_start"] not in ("own", "solutions"))]:
            own[key] = own[key] and abspath(expanduser(own[key]))
        own["mounts"] = [abspath(expanduser(path)) for path in own["mounts"]]

    def open_task(self, manifest: Manifest, objects: Given) -> Any:
        llm, spec = manifest.llm, manifest.tasks
        assert llm is not None and spec is not None
        try:
            train, held = _halves(spec)
            sandbox = make_sandbox(spec.sandbox, spec.rootfs, spec.sandbox_options)
            sandbox.check([*train, *held])
        except TaskError as error:
            error.add_note("`agilerl tasks check DIR` lists every task that has a fault.")
            raise
        _check_warm_start(spec)
        make_harness(spec.harness, sandbox, spec.mounts, llm.system)  # before a slow import
        template = Template(about_model(manifest)[0], spec.tool_parser)
        harness = make_harness(
            spec.harness, sandbox, spec.mounts, llm.system, bool(template.parser)
        )
        held, seed = held[: manifest.training.eval_steps], manifest.training.seed or 0
        return Assignment(llm, spec, train, held, sandbox, harness, template, seed)

    def trainer(self, manifest: Manifest, task: Any, device: str) -> Any:
        from agilerl.training._coding import Coding
        from agilerl.training._llm_trainer import LLMTrainer

        task.seed = manifest.training.seed or 0
        return LLMTrainer([Coding(task)])


def _halves(spec: Tasks) -> tuple[list[Task], list[Task]]:
    train = read_tasks(spec.source)
    if spec.eval_source is None:
        return split(train, spec.holdout or _HOLDOUT)
    held = read_tasks(spec.eval_source)
    if both := {task.path for task in train} & {task.path for task in held}:
        warnings.warn(f"Of the held-out tasks, {len(both):,} are trained on too.", stacklevel=2)
    return train, held


def _check_warm_start(spec: Tasks) -> None:
    if spec.warm_start == "solutions" and spec.harness != SHELL:
        raise SettingError(
            f"Only the {SHELL} harness can act out solutions. Warm-start from 'own' attempts, or "
            "from the folder of a run with this harness."
        )
    is_run = spec.warm_start not in (None, "own", "solutions")
    if is_run and not Path(str(spec.warm_start), TRANSCRIPTS).is_file():
        raise SettingError(
            f"warm_start is 'solutions', 'own' or a run on tasks, and {spec.warm_start} has no "
            f"{TRANSCRIPTS}."
        )
