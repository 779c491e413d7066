"""`agilerl eval`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from agilerl.cli._output import aside, print_json, shown
from agilerl.cli._parser import Parser, keywords, number
from agilerl.runs._folder import VIDEOS, RunFolder
from agilerl.tools._evaluate import evaluate

_DESCRIPTION = "Score a saved agent on fresh episodes. The exit status is 1 if the score is NaN."
_EXAMPLES = """\
examples:
  agilerl eval runs/first --episodes 100 --capture-video
  agilerl eval best.pt --env-id CartPole-v1 --json
  agilerl eval hf://owner/name"""


def main(argv: list[str]) -> int:
    parser = Parser("eval", _DESCRIPTION, _EXAMPLES)
    parser.add_argument(
        "source", metavar="AGENT", help="a run folder, a checkpoint or hf://owner/name"
    )
    add_task_flags(parser)
    parser.add_argument("--capture-video", action="store_true", help="film the first episode")
    parser.add_argument("--video", metavar="FILE", help="the same, if not to videos/eval.mp4")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments = parser.parse(argv)
    home = Path(arguments.source if RunFolder.is_run(arguments.source) else ".")
    video = arguments.video or (home / VIDEOS / "eval.mp4" if arguments.capture_video else None)
    with aside():
        result = evaluate(arguments.source, video=video, **task_of(arguments))
    if arguments.json:
        print_json(asdict(result))
    else:
        ends = f" (95% interval {shown(result.low)} to {shown(result.high)})"
        count = f"{len(result.returns):,} {result.unit}{'s' * (len(result.returns) > 1)}"
        print(f"Mean score over {count}: {shown(result.mean)}{ends * (result.low is not None)}.")
        if result.video:
            print(f"Video: {result.video}")
    return int(not math.isfinite(result.mean))


def add_task_flags(parser: Parser) -> None:
    task = parser.add_argument_group("the task, which a run folder brings with it")
    task.add_argument(
        "--episodes", type=number, metavar="N", help="by default 20, or all held-out rows"
    )
    task.add_argument(
        "--seed", type=number, default=0, metavar="N", help="fixes them; by default 0"
    )
    task.add_argument(
        "--env-id", dest="env", metavar="ID", help="as for train, as are the next four"
    )
    task.add_argument("--env-kwargs", type=keywords, metavar="YAML")
    task.add_argument("--wrapper", dest="wrappers", action="append", metavar="NAME")
    task.add_argument("--data", metavar="SOURCE")
    task.add_argument("--reward", metavar="MODULE:FUNCTION")
    task.add_argument("--manifest", metavar="FILE", help="one that names the task")
    task.add_argument("--device", default="cpu", metavar="NAME", help="cpu, cuda, cuda:N or auto")


def task_of(arguments: Any) -> dict[str, Any]:
    names = (
        "episodes",
        "seed",
        "env",
        "env_kwargs",
        "wrappers",
        "data",
        "reward",
        "manifest",
        "device",
    )
    return {name: getattr(arguments, name) for name in names}
