"""The length of a run, its evaluation, and its replay buffer."""

from collections.abc import Mapping
from typing import ClassVar

from agilerl.models._spec import Spec

__all__ = ["NStepBufferArgs", "PerBufferArgs", "ReplayBufferSpec", "TrainingSpec"]


class NStepBufferArgs(Spec):
    n_step: int = 3


class PerBufferArgs(Spec):
    alpha: float = 0.5


class ReplayBufferSpec(Spec):
    _ALIASES: ClassVar[Mapping[str, str]] = {"memory_size": "max_size"}

    max_size: int = 100_000
    standard_buffer: bool = True
    n_step_buffer: bool = False
    n_step_buffer_args: NStepBufferArgs = NStepBufferArgs()
    per_buffer: bool = False
    per_buffer_args: PerBufferArgs = PerBufferArgs()


class TrainingSpec(Spec):
    _ALIASES: ClassVar[Mapping[str, str]] = {
        "population_size": "pop_size",
        "metrics_interval": "evo_steps",
    }

    max_steps: int = 1_000_000
    evo_steps: int = 10_000
    pop_size: int = 1
    eval_steps: int | None = None
    eval_loop: int = 1
    target_score: float | None = None
    hpo: bool = False
    """Whether a missing mutation or selection has its defaults."""
    learning_delay: int | None = None
    eps_start: float | None = None
    eps_end: float | None = None
    eps_decay: float | None = None
    checkpoint_steps: int | None = None
    checkpoint_path: str | None = None
    overwrite_checkpoints: bool = False
