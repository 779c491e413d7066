import random

import numpy as np
import pytest
import torch

from agilerl.cli import main

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seeded_and_offline(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that a subprocess rounds as this one does
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `agilerl` in an empty folder, and gives its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        return main([*line.split(), *map(str, more)]), *capsys.readouterr()

    return run
