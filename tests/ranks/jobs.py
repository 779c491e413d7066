"""Starts real ranks, as a launcher would, with every server on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch.distributed as dist

ROOT = Path(__file__).parents[2]
LIMIT = 240  # seconds, after which a job counts as hung


def environment(**variables):
    own = {"PYTHONPATH": ROOT, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}
    own |= {"CUDA_VISIBLE_DEVICES": "", "WANDB_MODE": "offline"}
    return os.environ | {name: str(value) for name, value in (own | variables).items()}


@dataclass
class Rank:
    """Each has a working directory of its own, as if on another machine."""

    process: subprocess.Popen
    home: Path
    log: Path

    @classmethod
    def start(cls, command, home, variables):
        home.mkdir(parents=True, exist_ok=True)
        log = home.with_suffix(".log")
        with open(log, "wb") as file:
            process = subprocess.Popen(
                command, cwd=home, env=variables, stdout=file, stderr=file, start_new_session=True
            )
        return cls(process, home, log)

    @property
    def output(self):
        return self.log.read_text()

    def wait(self):
        return self.process.wait(LIMIT)

    def results(self):
        """What each scenario returned, by name."""
        assert self.wait() == 0, self.output
        lines = (line for line in self.output.splitlines() if line.startswith("RESULT "))
        return dict(json.loads(line.removeprefix("RESULT ")) for line in lines)

    def left_processes(self):
        try:
            os.killpg(self.process.pid, 0)
        except ProcessLookupError:
            return False
        return True

    def end(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextlib.contextmanager
def started(size, folder, *arguments, **variables):
    """`python arguments...` on each rank. No launcher ends the others when one fails."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        "127.0.0.1", port, None, True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": size}
    variables |= {"TORCHELASTIC_USE_AGENT_STORE": True, "LOCAL_WORLD_SIZE": size}
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank in range(size):
            own = environment(RANK=rank, LOCAL_RANK=rank, **variables)
            ranks.append(Rank.start([sys.executable, *arguments], folder / f"rank{rank}", own))
            stack.callback(ranks[-1].end)
        yield ranks
    del store


def run_scenarios(size, folder, *names):
    """For each scenario of `tests.ranks.scenarios`, what it returned on each rank."""
    with started(size, folder, "-m", "tests.ranks.scenarios", *names) as ranks:
        results = [rank.results() for rank in ranks]
    assert [own.pop("ranks") for own in results] == [[rank, size] for rank in range(size)]
    return {name: [own[name] for own in results] for name in results[0]}
