"""The loggers that a hand-written loop's switches ask for."""

from pathlib import Path
from typing import Any

from agilerl.logger import CSVLogger, Logger, StdOutLogger, TensorboardLogger, WandbLogger, _is_main
from agilerl.storage._archive import StrPath
from agilerl.training._classic import run_name, wandb_reporter


def init_loggers(
    *,
    algo: str,
    env_name: str,
    pbar: Any,
    verbose: bool = True,
    wb: bool = False,
    tensorboard: bool = False,
    csv: bool = False,
    tensorboard_log_dir: StrPath | None = None,
    csv_log_dir: StrPath | None = None,
    accelerator: Any = None,
    wandb_api_key: str | None = None,
    wandb_kwargs: dict[str, Any] | None = None,
    init_hyperparams: dict[str, Any] | None = None,
    mutation_hyperparams: dict[str, Any] | None = None,
) -> list[Logger]:
    """Loggers for a `Population`. With `wb`, this opens the W&B run."""
    if not _is_main(accelerator):
        return []
    loggers: list[Logger] = [StdOutLogger(pbar)] if verbose else []
    if csv:
        loggers.append(CSVLogger(Path(csv_log_dir or ".", "metrics.csv")))
    if tensorboard:
        loggers.append(TensorboardLogger(tensorboard_log_dir, f"{env_name}-{algo}"))
    if wb:
        config = {"algo": algo, "env": env_name, **(init_hyperparams or {})}
        config |= mutation_hyperparams or {}
        wandb_reporter(run_name(env_name, algo), config, wandb_api_key, wandb_kwargs).start(0, 0)
        loggers.append(WandbLogger())
    return loggers
