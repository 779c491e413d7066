"""What `train` and `resume` share: where to run, and how the result is printed."""

import argparse
import json
import math

from agilerl.cli._parser import Parser
from agilerl.training.evolve import Result


def add_shared_flags(parser: Parser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--cuda", action=argparse.BooleanOptionalAction, help="use a GPU if there is one"
    )
    where.add_argument("--device", metavar="NAME", help="cpu, cuda or cuda:N, and no other")
    parser.add_argument("--json", action="store_true", help="end with a one-line JSON summary")


def device(arguments: argparse.Namespace) -> str | None:
    return {True: "auto", False: "cpu", None: arguments.device}[arguments.cuda]


def print_result(result: Result, as_json: bool) -> None:
    if result.stopped_by == "target":
        print("The run has reached its target fitness, so it trains no further.")
    if not as_json:
        print(
            f"Best fitness {result.best_fitness:.6g} after {result.steps:,} steps per member.\n"
            f"To use the best agent: agilerl.load({str(result.run_dir)!r})"
        )
        return
    summary = {
        "best_fitness": result.best_fitness if math.isfinite(result.best_fitness) else None,
        "steps": result.steps,
        "generations": len(result.history),
        "population": len(result.population),
        "stopped_by": result.stopped_by,
        "seed": result.seed,
        "run_dir": str(result.run_dir),
    }
    print(json.dumps(summary))
