"""Real signals, sent to the real command, must not change how a run ends."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from agilerl.cli import main
from agilerl.runs._folder import RunFolder

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")

# Holds the command still in the middle of a generation, so the signal cannot come too late.
STALLING = """
import os, pathlib, time
import gymnasium as gym

class Stalling(gym.Wrapper):
    def step(self, action):
        metrics = pathlib.Path("broken/metrics.jsonl")
        if "STALL" in os.environ and metrics.exists() and metrics.read_text().count("\\n") >= 2:
            pathlib.Path("stalled").touch()
            for _ in range(12_000):  # a signal just before a sleep is handled only after it
                time.sleep(0.05)
        return super().step(action)
"""
TRAIN = {
    "ppo": "train ppo --learn-step 64 --update-epochs 1",
    "dqn": "train dqn --learn-step 8 --scheduler tournament",
}
SMALL = (
    "--env-id CartPole-v1 --wrapper stalling:Stalling --population 3 --num-envs 2 --batch-size 32 "
    "--total-timesteps 512 --evo-steps 128 --seed 3 --backend eager --json"
)


@pytest.fixture(autouse=True)
def stalling_module(tmp_path, monkeypatch):
    (tmp_path / "stalling.py").write_text(STALLING)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("stalling", None)


def interrupt(command, when_there_is, signal_number):
    process = subprocess.Popen(
        [sys.executable, "-m", "agilerl", *command.split()],
        env=os.environ | {"STALL": "1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background ignores SIGINT, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        deadline = time.monotonic() + 180
        while not os.path.exists(when_there_is):
            assert process.poll() is None, process.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.005)
        process.send_signal(signal_number)
        _, err = process.communicate(timeout=60)
    finally:
        process.kill()
    return process.returncode, err


def finish(command, capsys):
    assert main(command.split()) == 0
    summary = json.loads(capsys.readouterr().out.splitlines()[-1])
    with RunFolder.open(summary.pop("run_dir")) as folder:
        return summary, [(record.members, record.births) for record in folder.records()]


@pytest.mark.parametrize(
    ("algorithm", "moment", "signal_name"),
    [
        ("ppo", "broken", "SIGKILL"),
        ("ppo", "stalled", "SIGINT"),
        pytest.param("ppo", "stalled", "SIGKILL", marks=pytest.mark.full),
        pytest.param("dqn", "stalled", "SIGKILL", marks=pytest.mark.full),
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(algorithm, moment, signal_name, tmp_path, capsys):
    train = f"{TRAIN[algorithm]} {SMALL} --run-dir"

    status, err = interrupt(f"{train} broken", moment, signal.Signals[signal_name])

    if signal_name == "SIGINT":
        assert status == 130
        assert err == f"Interrupted.\nTo continue this run: agilerl resume {tmp_path / 'broken'}\n"
    assert finish("resume broken --json", capsys) == finish(f"{train} unbroken", capsys)
