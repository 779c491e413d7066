import os
import random
import secrets

import numpy as np
import pytest
import torch

from agilerl.cli import main

torch.set_num_threads(1)

SEED = int(os.environ.get("TEST_SEED", "0"))
#: Stands in for the system's entropy, which an environment or a run with no seed draws on.
ENTROPY = random.Random()
# Forked workers must not all draw the same.
os.register_at_fork(before=ENTROPY.random, after_in_child=lambda: ENTROPY.seed(ENTROPY.random()))


def seed_everything():
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(SEED)
    ENTROPY.seed(f"entropy {SEED}")


@pytest.fixture(autouse=True, scope="session")
def _no_system_entropy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("numpy.random.bit_generator.randbits", ENTROPY.getrandbits)
        patch.setattr(secrets, "randbelow", ENTROPY.randrange)
        yield


@pytest.fixture(autouse=True)
def _seeded_and_offline(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that a subprocess rounds as this one does
    seed_everything()


def pytest_runtest_setup(item):
    seed_everything()  # for the fixtures that tests share, which come before the one above
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `agilerl` in an empty folder, and gives its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        return main([*line.split(), *map(str, more)]), *capsys.readouterr()

    return run
