import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import agilerl
from agilerl.algorithms import DQN
from agilerl.errors import SettingError
from agilerl.runs._view import RunView
from tests import tiny_llm as tiny
from tests.agents import net
from tests.envs import Counting, Matching, Painted
from tests.fixtures.write_families import RUNS

FAMILIES = Path(__file__).parents[1] / "fixtures/v1/families"
SMALL = {"population": 2, "steps": 64, "evo_steps": 32, "num_envs": 2, "seed": 0}
SMALL |= {"backend": "eager", "verbose": False}


def frames(path):
    reader = pytest.importorskip("imageio_ffmpeg").read_frames(str(path))
    width, height = next(reader)["size"]
    return [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]


def test_the_mean_and_its_interval(command):
    agent = DQN(Matching.observation_space, Matching.action_space, net_config=net())
    for weight in agent.actor.parameters():
        torch.nn.init.zeros_(weight)  # so it always takes the first action, which is right by half
    agent.save_checkpoint("agent.pt")
    line = "eval agent.pt --env-id tests.envs:Matching --episodes 400"

    status, out, _ = command(f"{line} --json")

    found = json.loads(out)
    mean = np.mean(found["returns"])
    assert (status, len(found["returns"]), found["mean"]) == (0, 400, mean)
    assert found["low"] < 0.5 < found["high"]
    assert found["high"] - mean == pytest.approx(1.966 * (mean * (1 - mean) / 399) ** 0.5, 1e-3)
    assert command(f"{line} --json")[1] == out != command(f"{line} --json --seed 1")[1]
    assert command(line)[1].startswith(f"Mean score over 400 episodes: {mean:.5g} (95% interval")
    assert "must end in .mp4" in command(f"{line} --video agent.pt")[2]
    assert "Name the task" in command("eval agent.pt")[2]
    assert "observation_space is Discrete" in command("eval agent.pt --env-id CartPole-v1")[2]
    assert "does not exist" in command("eval nothing")[2]
    assert "neither a run folder nor a checkpoint" in command("eval .")[2]
    assert "episodes is a whole number" in command("eval agent.pt --episodes 0")[2]


@pytest.mark.parametrize(
    ("name", "unit", "low", "high"),
    [
        ("ippo", "episode", -50, 50),
        ("maddpg", "episode", -50, 50),
        ("self-play", "game", -1, 1),
        ("offline", "episode", 2, 2),
        ("bandit", "pull", 0, 1),
        ("language", "episode", 0, 4),
    ],
)
def test_every_family(name, unit, low, high):
    objects = {k: own for k, own in RUNS[name][1].items() if (name, k) != ("offline", "data")}
    found = agilerl.evaluate(FAMILIES / name, episodes=6, **objects)
    assert (found.unit, len(found.returns)) == (unit, 6)
    assert all(low <= score <= high for score in found.returns)


def test_a_tables_score_is_its_fitness():
    found = agilerl.evaluate(FAMILIES / "bandit", **RUNS["bandit"][1])
    assert found.mean == RunView(FAMILIES / "bandit").last(1)[0].best_fitness


@pytest.mark.parametrize("algorithm", ["grpo", "dpo", "sft"])
def test_an_llm_is_scored_and_sampled(algorithm, tmp_path):
    rows = [
        {k: row[k] for k in ("prompt", "answer", "chosen", "rejected")} for row in tiny.rows(60)
    ]
    tiny.write_jsonl(data := tmp_path / "rows.jsonl", rows)
    own = {"reward": tiny.varied, "max_output_tokens": 3} if algorithm == "grpo" else {}
    own |= {"model": tiny.saved(tmp_path / "model"), "data": data, "batch_size": 8, "lora_r": 2}
    run = agilerl.evolve(
        algorithm, population=1, steps=1, run_dir=tmp_path / "run", verbose=False, **own
    )

    found = agilerl.evaluate(run.run_dir)

    assert (found.unit, len(found.returns)) == ("row", 6)
    assert found.mean == pytest.approx(run.best_fitness, abs=1e-5)
    (said,) = RunView(run.run_dir).samples(5)
    assert said["generation"] == 1 and len(said["samples"]) == 4
    assert all("+" in sample["prompt"] for sample in said["samples"])
    if algorithm == "grpo":
        assert [sample["reward"] for sample in said["samples"]] == found.returns[:4]


def test_a_damaged_manifest_does_not_block_its_checkpoint(tmp_path):
    run = shutil.copytree(FAMILIES / "offline", tmp_path / "run")
    (run / "manifest.yaml").write_text("a: [")
    with pytest.warns(UserWarning, match="manifest is not used"):
        assert agilerl.evaluate(run / "best.pt", Counting).mean == 2


class Shown(gym.Wrapper):
    """Pays its observation, and so shows how that was scaled."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, float(obs[0]), *rest


def test_a_runs_observation_statistics_are_used(tmp_path):
    wrappers = ["NormalizeObservation", Shown]
    run = agilerl.evolve("dqn", Counting, wrappers=wrappers, run_dir=tmp_path / "run", **SMALL)
    # Of 0, 1 and 2, the mean is 1 and the deviation 0.816. An episode shows 1 and 2.
    found = agilerl.evaluate(run.run_dir, wrappers=wrappers, episodes=2)
    assert found.mean == pytest.approx(1 / 0.816, abs=0.1)


@pytest.mark.full
def test_videos_show_each_step_and_change_no_result(tmp_path, command):
    plain = agilerl.evolve("dqn", Painted, run_dir="plain", **SMALL)
    filmed = agilerl.evolve("dqn", Painted, capture_video=True, run_dir="filmed", **SMALL)
    assert [r.members for r in filmed.history] == [r.members for r in plain.history]
    assert command("eval filmed --capture-video")[0] == 0
    assert RunView("filmed").videos() == ["eval.mp4", "generation_000001.mp4", "winner.mp4"]
    brightness = [frame[9, 9, 0] for frame in frames(tmp_path / "filmed/videos/eval.mp4")]
    assert brightness == pytest.approx([40, 80, 120, 160, 200], abs=3)


@pytest.mark.full
@pytest.mark.parametrize(
    "task",
    [
        "ppo --env-id CartPole-v1",
        "ippo --env-id mpe2.simple_spread_v4",
        "dqn --env-id pettingzoo.classic.tictactoe_v3 --self-play",
    ],
)
def test_real_environments_are_filmed(task, command, tmp_path):
    small = "--population 1 --total-timesteps 32 --num-envs 2 --backend eager --run-dir run"
    status, _, errors = command(f"train {task} {small} --capture-video")
    assert status == 0 and "could not be made" not in errors, errors
    assert frames(tmp_path / "run/videos/winner.mp4")[0].std() > 1


@pytest.mark.full
def test_what_cannot_be_filmed_is_refused_before_training(tmp_path):
    with pytest.raises(SettingError, match="cannot render"):
        agilerl.evolve("dqn", Counting, capture_video=True, run_dir=tmp_path / "run", **SMALL)
    assert not (tmp_path / "run").exists()
    with pytest.raises(SettingError, match="needs an environment that renders"):
        run = shutil.copytree(FAMILIES / "bandit", tmp_path / "bandit")
        agilerl.evaluate(run, video=tmp_path / "a.mp4", **RUNS["bandit"][1])
