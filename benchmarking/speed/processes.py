"""Start a run's process, or one for each of its ranks, and gather what they measured."""

import json
import socket
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarking.libraries import RunError, threads
from benchmarking.speed.cases import Run
from benchmarking.speed.comparison import Measurement, total

LOOPBACK = "127.0.0.1"
COUNTERS = ("env_steps", "updates", "update_rows", "eval_episodes", "eval_steps")


def execute(
    run: Run, scale: float, seed: int, cores: Sequence[int], variables: Mapping[str, str]
) -> Measurement:
    if len(cores) < run.ranks * run.cores:
        raise RunError(f"`{run.job}` needs {run.ranks * run.cores} cores, and has {len(cores)}.")

    def start(rank: int, group: Mapping[str, str]) -> Measurement:
        output = run.library.run(
            "benchmarking.speed.jobs",
            *(run.library.name, *run.job.split(), scale, seed),
            cores=cores[rank * run.cores : (rank + 1) * run.cores],
            variables={**variables, **threads(run.threads), **group},
        )
        return json.loads(output.splitlines()[-1])

    if run.ranks == 1:
        return start(0, {})
    with rendezvous(run.ranks) as groups, ThreadPoolExecutor(run.ranks) as pool:
        return combine(list(pool.map(start, range(run.ranks), groups)))


@contextmanager
def rendezvous(ranks: int) -> Iterator[list[dict[str, str]]]:
    """Each rank's environment variables, for a group that listens only on loopback."""
    from torch.distributed import TCPStore

    listener = socket.create_server((LOOPBACK, 0))
    port = listener.getsockname()[1]
    store = TCPStore(
        LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    shared = {
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(ranks),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    yield [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]


def combine(ranks: list[Measurement]) -> Measurement:
    """The slowest rank's measurement, with the work of them all."""
    sizes = [rank["ranks"] for rank in ranks]
    if set(sizes) != {len(ranks)}:
        raise RunError(f"{len(ranks)} ranks were started, but they saw groups of {sizes}.")
    whole = max(ranks, key=lambda rank: rank["seconds"]) | {c: total(ranks, c) for c in COUNTERS}
    if whole["env_steps"] != whole.get("steps", 0):
        raise RunError(
            f"The ranks took {whole['env_steps']:,} steps for members that needed "
            f"{whole['steps']:,}, so they did not divide the population between them."
        )
    return whole
