"""What the launcher and the user say about a job, through the environment."""

import math
import os
import sys
from typing import Any

from agilerl.errors import SettingError

OPT_OUT = "AGILERL_DISTRIBUTED"
PATIENCE = "AGILERL_RANK_TIMEOUT"


def is_launched() -> bool:
    """Whether this process is one of several that should train together."""
    choice = os.environ.get(OPT_OUT) or "1"
    if choice not in ("0", "1"):
        raise SettingError(f"{OPT_OUT} must be 0 or 1, not {choice!r}.")
    group = _connected()
    return choice == "1" and (group.get_world_size() if group else _number("WORLD_SIZE", 1)) > 1


def own_rank() -> int:
    """This process's rank, which is known before it has joined the others."""
    if not is_launched():
        return 0
    group = _connected()
    return group.get_rank() if group else _number("RANK", 0)


def local_rank() -> int:
    """This process's place among those on its machine."""
    return _number("LOCAL_RANK", 0) if is_launched() else 0


def check_rendezvous() -> None:
    if missing := [n for n in ("RANK", "MASTER_ADDR", "MASTER_PORT") if not os.environ.get(n)]:
        raise SettingError(
            f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, but {missing[0]} is not set. Start the job "
            f"with `accelerate launch` or torchrun, or set {OPT_OUT}=0 to train in this process."
        )


def patience() -> float:
    """For how many seconds a rank may give no sign of life."""
    text = os.environ.get(PATIENCE) or "30"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 2:
        raise SettingError(f"{PATIENCE} must be at least 2 seconds, not {text!r}.")
    return seconds


def _connected() -> Any:
    """torch.distributed, if the script or accelerate has started it."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def _number(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal():
        raise SettingError(f"{name} must be a whole number, not {text!r}.")
    return int(text)
