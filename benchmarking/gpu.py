"""Times CUDA graphs against eager CUDA and the CPU, on equal work.

    python -m benchmarking.gpu [--steps 8192] [--members 8] [--scaling 1 8 32 128]

The time is a whole run's, captures included, after a short run that loads the kernels.
"""

import argparse
import platform
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from agilerl import work
from agilerl.algorithms import DQN, PPO
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.training.train_off_policy import train_off_policy
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.utils import make_vect_envs
from benchmarking.libraries import ROOT
from benchmarking.pages import markdown_table, write_section
from benchmarking.tasks.pixels import CATCH

NUM_ENVS, GENERATIONS, EVALUATION_STEPS = 16, 2, 8
WORK = ("env_steps", "updates", "update_rows")
DENSE = {"encoder_config": {"hidden_size": [64]}, "head_config": {"hidden_size": [64]}}
WIDE = {"encoder_config": {"hidden_size": [480]}, "head_config": {"hidden_size": [480, 480]}}
CNN = {"encoder_config": {"channel_size": [32, 32], "kernel_size": [3, 3], "stride_size": [2, 1]}}


@dataclass(frozen=True)
class Workload:
    algorithm: type
    env_id: str
    net_config: dict
    batch_size: int


WORKLOADS = {
    "PPO, CartPole": Workload(PPO, "CartPole-v1", DENSE, 128),
    "DQN, CartPole": Workload(DQN, "CartPole-v1", DENSE, NUM_ENVS),
    "PPO, wide layers": Workload(PPO, "CartPole-v1", WIDE, 512),
    "PPO, CNN": Workload(PPO, CATCH, CNN, 128),
}


def columns(device: str) -> dict[str, dict[str, str]]:
    graphs = {"device": device, "backend": "graphs"}
    return {
        "CPU": {"device": "cpu"},
        "Eager": {"device": device, "backend": "eager"},
        "Graphs": graphs,
        "Graphs, TF32": graphs | {"precision": "tf32"},
        "Graphs, bf16": graphs | {"precision": "bf16"},
    }


def run(workload: Workload, members: int, steps: int, **placement: str) -> tuple[float, list[int]]:
    """The seconds that `steps` steps of each member take, and the work that was done."""
    torch.manual_seed(0)
    env = make_vect_envs(workload.env_id, NUM_ENVS, should_async_vector=False)
    on_policy, generation = workload.algorithm is PPO, steps // GENERATIONS
    population = workload.algorithm.population(
        members,
        env.single_observation_space,
        env.single_action_space,
        net_config=workload.net_config,
        batch_size=workload.batch_size,
        learn_step=min(1024, generation) if on_policy else NUM_ENVS // 4,
        **placement,
    )
    memory = () if on_policy else (ReplayBuffer(100_000, placement["device"]),)
    before, started = work.counters.copy(), time.perf_counter()
    (train_on_policy if on_policy else train_off_policy)(
        *(env, workload.env_id, workload.algorithm.__name__, population, *memory),
        max_steps=steps,
        evo_steps=generation,
        eval_steps=EVALUATION_STEPS,
        verbose=False,
    )
    seconds = time.perf_counter() - started  # the last evaluation has waited for the device
    env.close()
    return seconds, [work.counters[name] - before[name] for name in WORK]


def compare(
    workload: Workload, members: int, steps: int, placements: dict[str, dict[str, str]]
) -> list[str]:
    results = {}
    for name, placement in placements.items():
        run(workload, 2, GENERATIONS * NUM_ENVS, **placement)
        results[name] = run(workload, members, steps, **placement)
    done = {name: counts for name, (_, counts) in results.items()}
    if len({tuple(counts) for counts in done.values()}) > 1:
        raise RuntimeError(f"The runs did unequal work ({', '.join(WORK)}): {done}.")
    return [f"{seconds:.2f}" for seconds, _ in results.values()]


def report(device: str, members: int, steps: int, scaling: Sequence[int]) -> str:
    placements, first = columns(device), next(iter(WORKLOADS))
    plain = {name: each for name, each in placements.items() if "precision" not in each}
    rows = [[name, *compare(w, members, steps, placements)] for name, w in WORKLOADS.items()]
    sizes = [[str(size), *compare(WORKLOADS[first], size, steps, plain)] for size in scaling]
    hardware = device if device == "cpu" else torch.cuda.get_device_name(device)
    return "\n\n".join(
        [
            f"Seconds for {members} members to take {steps:,} steps each, on {hardware} with torch "
            f"{torch.__version__}. The CPU is {platform.machine()}, with "
            f"{torch.get_num_threads()} threads.",
            markdown_table(["Workload", *placements], rows),
            f"{first}, by the size of the population:",
            markdown_table(["Members", *plain], sizes),
        ]
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--members", type=int, default=8)
    parser.add_argument("--steps", type=int, default=8192, help="for each member")
    parser.add_argument("--scaling", type=int, nargs="+", default=[1, 8, 32, 128])
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "cuda.md")
    options = parser.parse_args(arguments)
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no GPU.")
    if options.steps < GENERATIONS * NUM_ENVS:
        parser.error(f"--steps must be at least {GENERATIONS * NUM_ENVS}.")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*could not be captured")  # or it would time eager twice
        text = report(options.device, options.members, options.steps, options.scaling)
    print(text)
    write_section(options.page, "cuda", text)


if __name__ == "__main__":
    main()
