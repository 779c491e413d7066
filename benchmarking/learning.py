"""Do the defaults learn? Runs the commands that the README gives, and scores their best agents.

    python -m benchmarking.learning [--only demo] [--seeds 2]

Each run keeps its folder under `.peers/results`, so an interrupted pass goes on where it stopped.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym

import agilerl
from benchmarking.libraries import ONE_THREAD, OURS, PEERS, ROOT
from benchmarking.pages import markdown_table, write_section

EPISODES = 100
FRESH_SEED = 2**31  # above every seed that training and its evaluations draw


@dataclass(frozen=True)
class Task:
    arguments: str
    env_id: str
    target: float
    seeds: int


TASKS = {
    "demo": Task("configs/cartpole.yaml", "CartPole-v1", 475, seeds=5),
    "lander": Task("dqn --env-id LunarLander-v3", "LunarLander-v3", 200, seeds=3),
}


def fresh_score(run_dir: Path, env_id: str) -> float:
    env = gym.make_vec(env_id, EPISODES, "sync")
    env.reset(seed=FRESH_SEED)
    return float(agilerl.load(run_dir).test(env, loop=1))


def measure(task: Task, seed: int, folder: Path) -> dict[str, float]:
    result = folder.with_suffix(".json")
    if not result.exists():
        shutil.rmtree(folder, ignore_errors=True)  # a resumed run's time would be too short
        command = [sys.executable, "-m", "agilerl", "train", *task.arguments.split()]
        command += ["--seed", str(seed), "--run-dir", str(folder)]
        started = time.perf_counter()
        subprocess.run(command, cwd=ROOT, env=os.environ | ONE_THREAD, check=True)
        seconds = time.perf_counter() - started
        result.write_text(
            json.dumps({"seconds": seconds, "score": fresh_score(folder, task.env_id)})
        )
    return json.loads(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=TASKS, help="run one task, and leave the docs alone")
    parser.add_argument("--seeds", type=int, help="run this many seeds, and leave the docs alone")
    options = parser.parse_args()
    settings = [*(ROOT / "agilerl").rglob("*.yaml"), *(ROOT / "configs").glob("*.yaml")]
    results = PEERS / "results" / f"learning-{OURS.fingerprint(settings)}"
    rows = []
    for name in [options.only] if options.only else TASKS:
        task = TASKS[name]
        runs = [
            measure(task, s, results / f"{name}-{s}") for s in range(options.seeds or task.seeds)
        ]
        met = sum(run["score"] >= task.target for run in runs)
        rows.append(
            [
                f"`agilerl train {task.arguments}`",
                ", ".join(f"{run['score']:.1f}" for run in runs),
                f"{task.target}, met by {met} of {len(runs)}",
                ", ".join(f"{run['seconds']:.0f}" for run in runs),
            ]
        )
    table = markdown_table(["Command", "Score for seed 0, 1, ...", "Target", "Seconds"], rows)
    print(table)
    if not (options.only or options.seeds):
        write_section(ROOT / "docs" / "performance.md", "learning", table)


if __name__ == "__main__":
    main()
