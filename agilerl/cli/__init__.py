"""The `agilerl` command. Each subcommand is a module with a `main(argv)`, imported when used."""

import contextlib
import importlib
import re
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence

from agilerl import __version__
from agilerl.errors import (
    AgileRLError,
    RankError,
    RewardError,
    Terminated,
    is_out_of_memory,
    unknown_name,
)
from agilerl.runs._pipe import forgiving

__all__ = ["main"]

_COMMANDS = {
    "check": "try a run and estimate its cost, or list versions, devices and extras",
    "train": "evolve a population, from an algorithm's name or a YAML manifest",
    "resume": "continue or extend a run",
    "status": "say how runs are doing",
    "dashboard": "watch and compare runs in a browser",
    "plot": "draw curves over runs and seeds",
    "eval": "score a saved agent on fresh episodes, and film it",
    "export": "write a policy as ONNX, or for torch.export",
    "push": "upload a run's best agent to the Hugging Face Hub",
    "sweep": "train a matrix of algorithms, environments and seeds, here or on Slurm",
    "tune": "search for fixed settings with Optuna, across environments",
    "reproduce": "run a run again, and report what differs",
    "replay": "train a fresh agent on the schedule of a run's winner",
    "record": "write an agent's episodes to a data set, for offline training",
    "tasks": "check a coding agent's tasks: their solutions must score 1, and nothing 0",
    "convert": "turn a checkpoint that AgileRL 2.7.1 saved into one that loads here",
}
_HELP = """\
usage: agilerl COMMAND [options]

Reinforcement learning that evolves hyperparameters and networks while it trains.

commands:
{commands}

example:
  agilerl train ppo --env-id CartPole-v1 --population 8 --total-timesteps 100000

`agilerl COMMAND --help` describes a command. `agilerl --version` prints the version."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 2 for bad input, 1 for a failure, 128 + N after signal N."""
    with _plain_output():
        try:
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
        except RewardError as error:
            if error.__cause__ is not None:
                traceback.print_exception(error.__cause__)
            return _report(f"Error: {error}", error, status=1)
        except AgileRLError as error:
            return _report(f"Error: {error}", error, status=2)
        except (OSError, RankError) as error:
            return _report(f"Error: {error}", error, status=1)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return _report(f"Error: {str(error) or 'out of memory'}", error, status=1)
        except Terminated as error:
            return _report("Stopped by SIGTERM.", error, Terminated.STATUS)
        except KeyboardInterrupt as error:
            return _report("Interrupted.", error, status=130)


@contextlib.contextmanager
def _plain_output() -> Iterator[None]:
    """A warning is one line, and a closed pipe is no error, whoever writes to it."""
    with (
        contextlib.redirect_stdout(forgiving(sys.stdout)),
        contextlib.redirect_stderr(forgiving(sys.stderr)),
        warnings.catch_warnings(),
    ):
        warnings.showwarning = _show_warning
        try:
            yield
        finally:
            sys.stdout.flush()


def _show_warning(message: Warning | str, *_where: object, **_how: object) -> None:
    text = re.sub(r"\x1b\[[0-9;]*m|WARN: ", "", str(message))  # Gymnasium's colours and prefix
    print("Warning:", *text.split(), file=sys.stderr)


def _dispatch(argv: list[str]) -> int:
    match argv:
        case [] | ["-h" | "--help" | "help", *_]:
            commands = "\n".join(f"  {name:<11}{summary}" for name, summary in _COMMANDS.items())
            print(_HELP.format(commands=commands))
        case ["--version"]:
            print(f"agilerl {__version__}")
        case [command, *rest] if command in _COMMANDS:
            return importlib.import_module(f"agilerl.cli._{command}").main(rest)
        case _:
            raise unknown_name("command", argv[0], _COMMANDS)
    return 0


def _report(message: str, error: BaseException, status: int) -> int:
    print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
    return status
