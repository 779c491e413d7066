"""`agilerl sweep`."""

import itertools
import math
from dataclasses import asdict

from agilerl.cli import _train
from agilerl.cli._matrix import add_matrix_flags, holding, parse_matrix, whole
from agilerl.cli._output import print_json, print_table, say, shown
from agilerl.cli._parser import Parser, keywords, number
from agilerl.errors import SettingError
from agilerl.runs._folder import absolute
from agilerl.runs._tables import csv_lines
from agilerl.runs.status import status_of
from agilerl.storage._atomic import write_atomically
from agilerl.tools._sweep import MOST_JOBS, Job, run_here, run_on_slurm, summary
from agilerl.training._resolve import resolve
from agilerl.training._sigterm import saving_first
from agilerl.training.evolve import refuse_other_request

_DESCRIPTION = """\
Train each algorithm on each environment with each seed, and end with a table of means.
Any flag of `agilerl train` goes to every run.
A rerun skips what has finished, and resumes the rest.
The exit status is 1 unless every run has finished."""
_EXAMPLES = """\
examples:
  agilerl sweep ppo dqn --env-ids CartPole-v1 Acrobot-v1 --num-seeds 3 --workers 2
  agilerl sweep configs/lunar_lander.yaml --seeds 1 2 --total-timesteps 50000 --dry-run
  agilerl sweep sac --env-ids Hopper-v5 --slurm '{partition: cpu, time: 240, cpus_per_task: 4}'"""


def main(argv: list[str]) -> int:
    parser = Parser("sweep", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("sources", nargs="+", metavar="ALGO|MANIFEST", help="these come first")
    add_matrix_flags(parser, "runs/sweep", seeds=3)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=number, metavar="N", help="runs at once; by default 1")
    where.add_argument(
        "--slurm",
        type=keywords,
        nargs="?",
        const={},
        metavar="YAML",
        help="submit a job array, with these options of submitit's SlurmExecutor",
    )
    parser.add_argument("--dry-run", action="store_true", help="print the commands, and run none")
    arguments, flags = parse_matrix(parser, argv)
    workers = whole("--workers", 1 if arguments.workers is None else arguments.workers)
    axes = list(dict.fromkeys(arguments.sources)), arguments.env_ids, arguments.seeds
    if (count := math.prod(map(len, axes))) > MOST_JOBS:
        raise SettingError(f"That is {count:,} runs, and a sweep has at most {MOST_JOBS:,}.")
    folder = absolute(arguments.dir)
    jobs = [Job(*cell, tuple(flags), folder) for cell in itertools.product(*axes)]
    for job in jobs:
        resolve(asked := _train.parse(job.arguments)[1])
        if status_of(job.run_dir).state != "damaged":
            refuse_other_request(job.run_dir, asked, "Choose another --dir.")
    due = [job for job in jobs if status_of(job.run_dir).state not in ("finished", "running")]
    if arguments.dry_run:
        commands = {job.name: str(job) for job in due}
        print_json(commands) if arguments.json else print("\n".join(commands.values()))
        say(f"{len(due):,} of {len(jobs):,} runs would start.")
        return 0

    def ended(job: Job) -> None:
        say(f"{job.name}: {job.status().state}")

    with holding(folder), saving_first():
        say(f"Starting {len(due):,} of {len(jobs):,} runs. Their output is in {folder / 'logs'}")
        if arguments.slurm is not None and due:
            run_on_slurm(due, {"time": 24 * 60} | arguments.slurm, say, ended)
        else:
            run_here(due, workers, ended)
        return _report(jobs, arguments.json)


def _report(jobs: list[Job], as_json: bool) -> int:
    statuses = {job: job.status() for job in jobs}
    rows = list(summary(statuses.items()))
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    text = "".join(csv_lines(table))
    write_atomically(jobs[0].sweep_dir / "results.csv", text.encode(errors="replace"))
    others = {job: status for job, status in statuses.items() if status.state != "finished"}
    if as_json:
        print_json({"results": rows, "runs": list(map(asdict, statuses.values()))})
    else:
        print_table([*table[0][:4], "mean best fitness", "95% low", "95% high"], table[1:])
        for job, status in others.items():
            print(
                shown(f"{job.name}, {status.state}: {status.reason or 'elsewhere'} See {job.log}")
            )
    return int(bool(others))
