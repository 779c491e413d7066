"""`reproduce`, `tune`, and `train --resume`."""

import json
import os
import signal
from pathlib import Path

import pytest
import yaml

from agilerl.runs._view import RunView
from agilerl.runs.status import status_of
from tests.envs import Matching

SMALL = "--num-envs 4 --backend eager --total-timesteps 96 --evo-steps 32 --learn-step 32"
TRAIN = f"train ppo --env-id tests.tools.test_repeating:Signalling {SMALL} --population 2 --seed 1"


class Signalling(Matching):
    """Pays $BONUS more, and sends this process SIGTERM once $SIGNAL_AFTER exists."""

    def step(self, action):
        if os.path.exists(os.environ.get("SIGNAL_AFTER", "")):
            del os.environ["SIGNAL_AFTER"]
            signal.raise_signal(signal.SIGTERM)
        obs, reward, *rest = super().step(action)
        return obs, reward + float(os.environ.get("BONUS", 0)), *rest


def test_sigterm_saves_the_generation_and_the_same_command_goes_on(command, monkeypatch):
    line = f"{TRAIN} --env-workers 0 --resume --run-dir"
    monkeypatch.setenv("SIGNAL_AFTER", "run/state.safetensors")
    status, _, errors = command(f"{line} run")
    assert status == 143 and "agilerl resume" in errors
    found = status_of("run")
    assert (found.state, found.generations, found.reason) == (
        "dead",
        2,
        "It was stopped by SIGTERM.",
    )
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

    assert command("reproduce run")[0] == 0
    assert "other settings, for algorithm.gamma." in command(f"{line} run --gamma 0.5")[2]
    assert command(f"{line} run")[0] == command(f"{line} unbroken")[0] == 0
    assert status_of("run").state == "finished"
    assert RunView("run").last(1)[0].members == RunView("unbroken").last(1)[0].members


def test_reproduce_names_what_differs(command, monkeypatch):
    command(f"{TRAIN} --env-workers 0 --run-dir first")
    status, out, _ = command("reproduce first")
    assert status == 0 and "the same in all 3 generations" in out

    header = json.loads(Path("first/run.json").read_text())
    header["versions"]["torch"] = "1.0"
    Path("first/run.json").write_text(json.dumps(header))
    monkeypatch.setenv("BONUS", "1")
    status, out, _ = command("reproduce first --json")
    found = json.loads(out.splitlines()[-1])
    assert (status, found["first_difference"], list(found["differences"])) == (1, 1, ["torch"])
    assert "is not a run folder" in command("reproduce .")[2]


def test_tune_finds_the_setting_that_works_and_resumes(command, monkeypatch):
    envs = "tests.envs:Matching", "tests.tools.test_repeating:Signalling"
    line = f"tune ppo --env-ids {' '.join(envs)} {SMALL} --env-workers 0 --training.eval-envs 32"
    space = "--space", "{lr: {choices: [1e-9, 1e-2]}, network.latent_dim: {min: 16, max: 32}}"
    assert "need one scale" in command(line, *space)[2]
    monkeypatch.setenv("BONUS", "10")
    more = *space, "--score-ranges", json.dumps({envs[0]: [0, 1], envs[1]: [10, 11]})
    monkeypatch.setenv("SIGNAL_AFTER", "runs/tune/trial_1")
    status, _, errors = command(f"{line} --trials 4", *more)
    assert status == 143 and errors.endswith("run the same command again.\n")

    status, out, errors = command(f"{line} --trials 4 --json", *more)

    assert [text.split()[1] for text in errors.splitlines()] == ["1", "2", "3"]
    found, best = json.loads(out), yaml.safe_load(Path("runs/tune/best.yaml").read_text())
    assert (status, found["score"], best["algorithm"]["lr"]) == (0, 1, 1e-2)
    assert type(best["network"]["latent_dim"]) is int
    assert command("train runs/tune/best.yaml")[0] == 0
    assert "a study of other settings" in command(f"{line} --gamma 0.5", *more)[2]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{gama: {min: 0.9, max: 0.99}}", "Did you mean"),
        ("{lr: {min: 1, max: 0.1}}", "inverted"),
        ("{training.evo_step: {min: 1, max: 9}}", "evo_steps"),
        ("{}", "nothing to tune"),
    ],
)
def test_tune_refuses_a_bad_space_at_once(command, space, message):
    status, _, errors = command("tune ppo --env-ids CartPole-v1 --space", space)
    assert status == 2 and message in errors and not os.listdir()


def test_tune_refuses_a_bad_task_and_a_flag_that_it_would_ignore(command):
    assert "Did you mean 'CartPole-v1'" in command("tune ppo --env-ids CartPol-v1")[2]
    line = "tune ppo --env-ids CartPole-v1 --learning-rate 0.1 --space"
    assert "both given by a flag and tuned" in command(line, "{lr: {min: 0.1, max: 1}}")[2]
    assert not os.listdir()


@pytest.mark.parametrize("name", ["best.pt", "state.safetensors", "metrics.jsonl"])
def test_a_file_that_is_cut_short_is_named_and_costs_no_other(command, name):
    command(f"{TRAIN} --env-workers 0 --run-dir run")
    before, path = json.loads(Path("run/winner.json").read_text()), Path("run", name)
    path.write_bytes(path.read_bytes()[:-9] if name != "metrics.jsonl" else b"")
    assert status_of("run").state == "damaged" and name in status_of("run").reason

    status, _, errors = command("resume run")

    assert (status == 0) == (name != "state.safetensors")
    assert ("records of 3 generations are missing" in errors) == (name == "metrics.jsonl")
    after = json.loads(Path("run/winner.json").read_text())
    assert after | {"schedule": None} == before | {"schedule": None}


def test_a_replay_elsewhere_leaves_the_old_tasks_arguments(command):
    command(
        f"train ppo --env-id tests.envs:Counting {SMALL} --run-dir run --env-kwargs", "{length: 3}"
    )
    assert command("replay run --env-id tests.envs:Matching")[0] == 0


def test_tune_has_a_default_space(command):
    found = json.loads(
        command(f"tune ppo --env-ids tests.envs:Matching {SMALL} --trials 1 --json")[1]
    )
    assert {"lr", "gamma", "batch_size"} <= found["settings"].keys()
    assert 0.9 <= found["settings"]["gamma"] <= 0.999
