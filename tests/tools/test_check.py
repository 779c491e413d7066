import json
import os
from pathlib import Path

import pytest
import yaml

import agilerl

SMALL = "--population 2 --num-envs 2 --backend eager --total-timesteps 640 --evo-steps 128"


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr("agilerl.tools._check._SECONDS", 0)


def test_the_installation(command):
    facts = json.loads(command("check --json")[1])
    assert facts["versions"]["agilerl"] == agilerl.__version__ and "cpu" in facts["devices"]
    assert facts["extras"]["plot"] == []
    assert "torch" in command("check")[1]


def test_it_prints_a_manifest_and_writes_nothing(command):
    status, out, _ = command(
        f"check ppo --env-id CartPole-v1 {SMALL} --learn-step 64 --run-dir run"
    )
    assert status == 0 and not os.listdir()
    assert yaml.safe_load(out)["algorithm"]["learn_step"] == 64
    assert "# Estimate:" in out


def test_a_funnel_is_estimated_and_reported_as_it_narrows(command):
    line = "train dqn --env-id CartPole-v1 --num-envs 2 --total-timesteps 1024 --run-dir run"
    found = json.loads(command(f"{line} --dry-run --json")[1])
    wide = json.loads(command(f"{line} --population 8 --evo-steps 64 --dry-run --json")[1])
    assert "The population narrows from 8 to 1." in found["notes"]
    assert found["disk_bytes"] < wide["disk_bytes"]
    cuts = [own for own in command(line)[1].splitlines() if "narrows" in own]
    assert cuts == [f"The population narrows from {2 * n} to {n}." for n in (4, 2, 1)]


def test_the_disk_estimate_is_near(command, tmp_path):
    fixed = "--scheduler pbt --mutation.probabilities.arch_mut 0 --seed 0"
    line = f"train dqn --env-id CartPole-v1 {SMALL} {fixed} --run-dir run"
    found = json.loads(command(f"{line} --dry-run --json")[1])
    assert found["generations"] == 5 and found["memory_bytes"] > 2**27 and not os.listdir()
    command(line)
    used = sum(file.stat().st_size for file in (tmp_path / "run").rglob("*") if file.is_file())
    assert found["disk_bytes"] == pytest.approx(used, rel=0.3)
    assert "already holds a run" in command(f"{line} --dry-run")[2]


@pytest.mark.parametrize(
    "task",
    [
        "maddpg --env-id tests.team_envs:ragged --num-envs 2 --batch-size 8",
        "dqn --env-id tests.games:Nim --self-play --num-envs 2 --batch-size 8",
        "cqn --env-id tests.envs:Counting --data tests.datasets:counting --batch-size 4",
        "neural-ts --data table.csv --target y --batch-size 4",
        "bc-lm --env-id tests.texts:Fork --data tests.texts:forks --num-envs 2",
        "sft --model model --data rows.jsonl",
    ],
    ids=lambda task: task.split()[0],
)
def test_every_family(task, command):
    from tests import tiny_llm as tiny

    Path("table.csv").write_text("x,y\n" + "1,a\n2,b\n" * 10)
    tiny.write_jsonl(Path("rows.jsonl"), [{"prompt": f"{n}=", "answer": "7"} for n in range(20)])
    tiny.saved("model")
    before = os.listdir()
    status, out, errors = command(f"check {task} --population 1 --total-timesteps 400 --json")
    assert status == 0, errors
    assert json.loads(out.splitlines()[-1])["steps_tried"] >= 2 and os.listdir() == before


def test_faults_show_before_a_run(command, monkeypatch):
    assert "Did you mean 'CartPole-v1'" in command("check ppo --env-id CartPol-v1")[2]
    assert (
        "before its first update"
        in command("check dqn --env-id CartPole-v1 --total-timesteps 16 --population 1")[2]
    )
    monkeypatch.setattr("agilerl.tools._check.free_bytes", lambda _: 2**20)
    status, out, _ = command(f"check dqn --env-id CartPole-v1 {SMALL}")
    assert status == 1 and "of memory, and 1.0 MiB is free" in out
