"""Reinforcement learning with evolutionary hyperparameter and architecture search.

    result = agilerl.evolve("ppo", "CartPole-v1", population=8, steps=100_000, seed=0)
    result.best.get_action(observation)

Importing this package is quick: torch is imported when a run starts.
"""

import importlib
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agilerl.runs._plot import plot
    from agilerl.tools._evaluate import Evaluation, evaluate
    from agilerl.tools._export import export
    from agilerl.tools._push import push
    from agilerl.training._record import record
    from agilerl.training._replay_run import replay
    from agilerl.training.evolve import Result, evolve, load, resume
    from agilerl.training.trainer import LocalTrainer

__all__ = [
    "HAS_DEEPSPEED",
    "HAS_LIGER_KERNEL",
    "HAS_LLM_DEPENDENCIES",
    "HAS_VLLM",
    "Evaluation",
    "LocalTrainer",
    "Result",
    "__version__",
    "evaluate",
    "evolve",
    "export",
    "load",
    "plot",
    "push",
    "record",
    "replay",
    "resume",
]

__version__ = "0.1.0"

HAS_LLM_DEPENDENCIES = all(map(find_spec, ("transformers", "peft")))
"""Whether the `llm` extra is installed. The three below say the same of one package each."""
HAS_DEEPSPEED = find_spec("deepspeed") is not None
HAS_LIGER_KERNEL = find_spec("liger_kernel") is not None
HAS_VLLM = find_spec("vllm") is not None

_HOMES = {
    "Evaluation": "tools._evaluate",
    "LocalTrainer": "training.trainer",
    "evaluate": "tools._evaluate",
    "export": "tools._export",
    "plot": "runs._plot",
    "push": "tools._push",
    "record": "training._record",
    "replay": "training._replay_run",
}


def __getattr__(name: str) -> Any:
    if name in __all__:
        home = _HOMES.get(name, "training.evolve")
        return getattr(importlib.import_module(f"agilerl.{home}"), name)
    raise AttributeError(f"module 'agilerl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
