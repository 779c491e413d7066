"""What the commands that train share: where to run, and how the result is printed."""

import argparse
import json
import math
import sys
from dataclasses import asdict
from shlex import quote

from agilerl.cli._parser import Parser
from agilerl.errors import AgileRLError, SettingError
from agilerl.ranks._world import join
from agilerl.runs._folder import RunFolder
from agilerl.runs._history import plain
from agilerl.training.evolve import Result


def add_shared_flags(parser: Parser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--cuda", action=argparse.BooleanOptionalAction, help="use a GPU if there is one"
    )
    where.add_argument(
        "--device", metavar="NAME", help="cpu, cuda or cuda:N, and no other; or auto"
    )
    parser.add_argument("--json", action="store_true", help="end with a one-line JSON summary")


def add_upload_flags(parser: Parser) -> None:
    parser.add_argument(
        "--upload-model", action=argparse.BooleanOptionalAction, help="end with `agilerl push`"
    )
    parser.add_argument("--hf-entity", metavar="OWNER", help="on the Hub, if not yourself")


def check_upload(arguments: argparse.Namespace) -> None:
    if arguments.hf_entity and not arguments.upload_model:
        raise SettingError("--hf-entity says where --upload-model goes. Give both, or neither.")
    if arguments.upload_model and join().is_main:
        from agilerl.tools._push import check_login

        check_login(arguments.hf_entity or None)


def finish(result: Result, arguments: argparse.Namespace) -> int:
    """`print_result`, and the upload if one was asked for."""
    if (status := print_result(result, arguments.json)) or not arguments.upload_model:
        return status
    if join().is_main:
        from agilerl.tools._push import push

        try:
            sent = push(result.run_dir, arguments.hf_entity or None)
        except (AgileRLError, OSError) as error:
            error.add_note(
                f"The run is saved. To try again: agilerl push {quote(str(result.run_dir))}"
            )
            raise
        print(f"Uploaded to {sent['url']}", file=sys.stderr)
    return 0


def device(arguments: argparse.Namespace) -> str | None:
    return {True: "auto", False: "cpu", None: arguments.device}[arguments.cuda]


def print_result(result: Result, as_json: bool) -> int:
    """Print how the run ended, and return the exit status."""
    if not join().is_main:
        return 0  # a launcher would end rank 0 on another's failure, before it had said why
    if failure := _failure(result):
        print(f"Error: {failure}", file=sys.stderr, flush=True)
    elif result.stopped_by == "target":
        print("The run has reached its target fitness, so it trains no further.")
    if as_json:
        _print_summary(result)
    elif not failure:
        _print_best(result)
    return 1 if failure else 0


def _failure(result: Result) -> str | None:
    advice = "Check the environment for NaN or infinite values, or lower the learning rate."
    has_fitness = math.isfinite(result.best_fitness)
    if result.stopped_by == "divergence":
        kept = f" The run keeps an earlier agent, with fitness {result.best_fitness:.6g}."
        return (
            f"Training diverged: every member went NaN after {result.steps:,} steps. "
            f"{advice}{kept if has_fitness else ''}"
        )
    if not has_fitness:
        return f"The run has no usable agent: its best fitness is {result.best_fitness}. {advice}"
    return None


def _print_best(result: Result) -> None:
    print(f"Best fitness {result.best_fitness:.6g} after {result.steps:,} steps per member.")
    if fresh := result.winner and result.winner.confirmation:
        print(
            f"Its mean return on {fresh.episodes} fresh episodes is {fresh.mean_return:.6g} "
            f"(95% interval {fresh.low:.4g} to {fresh.high:.4g})."
        )
    print(f"To use the best agent: agilerl.load({str(result.run_dir)!r})")
    # The run's notes also cover a wrapper that the user's own function applies.
    if any(
        "NormalizeObservation" in note for note in RunFolder.info(result.run_dir).get("path", ())
    ):
        print(
            "The checkpoint lacks NormalizeObservation's statistics. The agent expects "
            "observations scaled as in training, so it may do worse under a fresh wrapper."
        )


def _print_summary(result: Result) -> None:
    summary = {
        "best_fitness": result.best_fitness if math.isfinite(result.best_fitness) else None,
        "steps": result.steps,
        "generations": len(result.history),
        "population": len(result.population),
        "stopped_by": result.stopped_by,
        "seed": result.seed,
        "run_dir": str(result.run_dir),
    }
    if fresh := result.winner and result.winner.confirmation:
        summary["confirmation"] = plain(asdict(fresh))
    print(json.dumps(summary))
