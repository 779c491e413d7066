"""What `sweep` and `tune` share: environments, seeds, a folder, and the flags of `train`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agilerl.cli._parser import Parser, number
from agilerl.errors import CheckpointError, SettingError
from agilerl.runs._folder import RunFolder
from agilerl.runs._lock import try_lock
from agilerl.tools._sweep import MOST_JOBS

#: Flags of `train` that these commands set themselves.
_TAKEN = {"--run-dir": "--dir", "--seed": "--seeds", "--resume": None}


def add_matrix_flags(parser: Parser, folder: str, seeds: int) -> None:
    parser.add_argument(
        "--env-ids", "--env-id", nargs="+", metavar="ID", help="by default, the manifest's"
    )
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--num-seeds", type=number, metavar="N", help=f"1 to N; by default {seeds}")
    group.add_argument("--seeds", type=number, nargs="+", metavar="SEED", help="or these")
    parser.add_argument("--dir", default=folder, metavar="DIR", help=f"by default, {folder}")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(usual_seeds=seeds)


def parse_matrix(parser: Parser, argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Its own flags, with `seeds` and `env_ids` as lists, and the words that are for `train`."""
    words = []
    for word in argv:
        flag, equals, value = word.partition("=")
        words.append(flag.replace("_", "-") + equals + value if word.startswith("--") else word)
        if (own := words[-1].partition("=")[0]) in _TAKEN:
            advice = f"Use {_TAKEN[own]}." if _TAKEN[own] else "A rerun always resumes."
            raise SettingError(f"{parser.prog} sets {own} itself. {advice}")
    arguments, others = parser.parse_known_args(words)
    count = arguments.usual_seeds if arguments.num_seeds is None else arguments.num_seeds
    seeds = arguments.seeds or range(1, whole("--num-seeds", count) + 1)
    arguments.seeds = list(dict.fromkeys(seeds))
    arguments.env_ids = list(dict.fromkeys(arguments.env_ids or [None]))
    return arguments, others


def whole(flag: str, value: object) -> int:
    if type(value) is not int or not 1 <= value <= MOST_JOBS:
        raise SettingError(f"{flag} is a whole number from 1 to {MOST_JOBS:,}, not {value}.")
    return value


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other commands from it."""
    if RunFolder.is_run(folder) or folder.is_file():
        raise CheckpointError(f"{folder} is a run or a file. Choose another --dir.")
    folder.mkdir(parents=True, exist_ok=True)
    if (lock := try_lock(folder / ".lock")) is None:
        raise CheckpointError(f"{folder} is in use: another command is working in it.")
    try:
        with lock:
            yield
    except KeyboardInterrupt as error:
        kept = [note for note in getattr(error, "__notes__", ()) if "agilerl resume" not in note]
        error.__notes__ = [*kept, "To continue, run the same command again."]
        raise
