"""AgileRL's off-policy training function."""

from collections.abc import Callable, Sequence
from typing import Any

from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import SettingError
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.storage._archive import StrPath
from agilerl.training._classic import ClassicRun
from agilerl.training._loop import Generation
from agilerl.training._off_policy import OffPolicyTrainer
from agilerl.vector._pools import with_workers

__all__ = ["train_off_policy"]


def train_off_policy(
    env: Any,
    env_name: str,
    algo: str,
    pop: Sequence[Any],
    memory: ReplayBuffer,
    INIT_HP: dict[str, Any] | None = None,
    MUT_P: dict[str, Any] | None = None,
    swap_channels: bool = False,
    max_steps: int = 1_000_000,
    evo_steps: int = 10_000,
    eval_steps: int | None = None,
    eval_loop: int = 1,
    learning_delay: int = 0,
    eps_start: float = 1.0,
    eps_end: float = 0.1,
    eps_decay: float = 0.995,
    target: float | None = None,
    n_step: bool = False,
    per: bool = False,
    n_step_memory: Any = None,
    tournament: TournamentSelection | None = None,
    mutation: Mutations | None = None,
    checkpoint: int | None = None,
    checkpoint_path: StrPath | None = None,
    overwrite_checkpoints: bool = False,
    save_elite: bool = False,
    elite_path: StrPath | None = None,
    wb: bool = False,
    verbose: bool = True,
    accelerator: Any = None,
    wandb_api_key: str | None = None,
    wandb_kwargs: dict[str, Any] | None = None,
    *,
    callback: Callable[[Generation], object] | None = None,
    run_dir: StrPath | None = None,
    resume: bool = False,
    env_workers: int | None = None,
) -> tuple[list[Any], list[list[Any]]]:
    """Evolve off-policy agents that share `memory`, until one has taken `max_steps` steps.

    Returns the last population, and every member's fitness in every generation. `callback` sees
    each generation and can stop the run. With `run_dir` the run is saved there after each
    generation, and with `resume=True` as well it goes on from the run that it finds there.
    `env_workers` processes step the environments: 0 keeps them in this one, and None measures.
    """
    run = ClassicRun.from_arguments(locals())
    if n_step or per or n_step_memory is not None:
        raise SettingError("n-step and prioritised replay are not supported yet.")
    trainer = OffPolicyTrainer(
        with_workers(env, env_workers, watched=callback is not None),
        memory,
        learning_delay=learning_delay,
        eps_start=eps_start,
        eps_end=eps_end,
        eps_decay=eps_decay,
        eval_steps=eval_steps,
        eval_loop=eval_loop,
        swap_channels=swap_channels,
    )
    return run.train(pop, trainer)
