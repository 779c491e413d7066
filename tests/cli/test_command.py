import json
import os
import shutil
import subprocess
import sys

import gymnasium as gym
import pytest
import torch
import yaml

import agilerl
from agilerl.cli import main
from agilerl.cli._shared import print_result
from agilerl.training.evolve import Result

SMALL = "--env-id CartPole-v1 --population 2 --num-envs 4 --evo-steps 64 --backend eager"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        return main([*command.split(), *more]), *capsys.readouterr()

    return run


def test_help_and_reading_a_manifest_do_not_import_torch():
    script = (
        "import contextlib, sys, agilerl; from agilerl.cli import main\n"
        "main(['--help']); main(['train', 'ppo', '--env-id', 'CartPole-v1', '--seed', '-1'])\n"
        "with contextlib.suppress(SystemExit): main(['train', '--help'])\n"
        "sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--total-timesteps" in done.stdout


def test_every_flag_reaches_the_run(run, tmp_path):
    status, out, err = run(
        f"train dqn {SMALL} --total_timesteps 1e2 --seed=0 --learning-rate 2e-3 --no-double "
        "--gamma 0.9 --batch_size 16 --training.eval-loop 2 --no-cuda --save-model "
        "--run-dir first --json --target 1e3",
        *("--env-kwargs", "{sutton_barto_reward: false}"),
        *("--wrapper", "{name: TimeLimit, config: {max_episode_steps: 6}}"),
    )
    assert (status, err) == (0, "")
    assert json.loads(out.splitlines()[-1]) == {
        "best_fitness": 6,
        "steps": 128,
        "generations": 2,
        "population": 2,
        "stopped_by": "max_steps",
        "seed": 0,
        "run_dir": str(tmp_path / "first"),
        "confirmation": {"episodes": 16, "mean_return": 6, "low": 6, "high": 6},
    }
    manifest = yaml.safe_load((tmp_path / "first/manifest.yaml").read_text())
    assert (manifest["algorithm"]["lr"], manifest["algorithm"]["batch_size"]) == (0.002, 16)
    assert (manifest["training"]["eval_loop"], manifest["training"]["target_score"]) == (2, 1000)
    assert manifest["environment"]["config"] == {"sutton_barto_reward": False}
    member = agilerl.load("first/population/member_1.pt")
    assert (member.gamma, member.double) == (0.9, False)

    status, out, _ = run("resume first --total-timesteps 192 --json")
    assert (status, json.loads(out.splitlines()[-1])["steps"]) == (0, 192)


def test_flags_win_over_a_manifest_and_cuda_falls_back_aloud(run, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    (tmp_path / "run.yaml").write_text(
        "algorithm: {name: PPO, gamma: 0.9, learning_rate: 1e-3}\n"
        "environment: {entrypoint: 'nowhere:make'}\n"
        "training: {max_steps: 64, population_size: 5}\n"
    )
    status, out, _ = run(f"train run.yaml {SMALL} --gamma 0.8 --cuda --run-dir first")
    assert status == 0
    assert "No GPU is available" in out
    assert agilerl.load("first").gamma == 0.8


@pytest.mark.full
def test_track_logs_to_the_real_client_offline(tmp_path):
    pytest.importorskip("wandb")
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    key = "0123456789" * 4
    command = f"train ppo {SMALL} --total-timesteps 64 --track --wandb-project-name poles --json"
    done = subprocess.run(
        [sys.executable, "-m", "agilerl", *command.split()],
        cwd=tmp_path,
        env=os.environ | offline | {"WANDB_API_KEY": key},
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout.splitlines()[-1])["steps"] >= 64
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"poles" in log.read_bytes()
    assert b"eval/best_fitness" in log.read_bytes()
    assert not any(key.encode() in file.read_bytes() for file in tmp_path.glob("runs/*/*.*"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train", "required: ALGO|MANIFEST"),
        ("train ppo", "--env-id"),
        (f"train ppo {SMALL} --total-timestep 9", "Did you mean '--total-timesteps'"),
        (f"train ppo {SMALL} --gae-lamda 0.9", "Did you mean '--gae-lambda'"),
        (f"train ppo {SMALL} --training.eval-lop 2", "Did you mean 'eval_loop'"),
        (f"train ppo {SMALL} --seed zero", "--seed: invalid number"),
        (f"train ppo {SMALL} --gamma", "algorithm.gamma: expected a number"),
        (f"train ppo {SMALL} --lr 1 --learning-rate 2", "set already"),
        (f"train ppo {SMALL} --checkpoint gone.pt", "gone.pt"),
        (f"train ppo {SMALL} --colour", "See `agilerl train --help`"),
        (f"train ppo {SMALL} --checkpoint .", "Cannot read the checkpoint"),
        (f"train ppo {SMALL} --steps 9", "Did you mean '--total-timesteps'"),
        (f"train ppo {SMALL} --max-steps 9", "Did you mean '--total-timesteps'"),
        (f"train ppo {SMALL} --survivors 2", "Did you mean '--search.options.survivors'"),
        (f"train ppo {SMALL} --pop-size 2", "Did you mean '--population'"),
        (f"train ppo {SMALL} --eval-loop 2", "Did you mean '--training.eval-loop'"),
        (f"train dqn {SMALL} --memory-size 9", "Did you mean '--replay-buffer.max-size'"),
        (f"train dqn {SMALL} --train-frequncy 9", "Did you mean '--train-frequency'"),
        (f"train ppo {SMALL} --n-steps 9", "num_steps for each environment"),
        (f"train ppo {SMALL} --backend fusd", "Did you mean 'fused'"),
        (f"train ppo {SMALL} --env-kwargs size=5", "as in '{size: 5"),
        (f"train ppo {SMALL} --env-kwargs {{size:5}}", "as in '{size: 5"),
        (f"train rainbow {SMALL} --start-e 1", "RainbowDQN has no epsilon"),
        (f"train ppo {SMALL} --hf-entity me", "where --upload-model goes"),
        (f"train ppo {SMALL} --track=maybe", "true or false"),
        (f"train qdagger {SMALL} --teacher nope.pt", "nope.pt does not exist"),
        (f"train dqn {SMALL} --replay-buffer.per-buffer", "Only LocalTrainer"),
        ("train cqn --data a.h5 --data=b.h5", "--data is given twice"),
        ("train dqn --no-self-play --self-play.pool-size 2", "With --no-self-play"),
        ("train ppo CartPole-v1", "--env-id CartPole-v1"),
        ("train ppo --env-id myenv.make", "needs a colon"),
        ("train grpo", "GRPO needs a model"),
        (f"train ppo {SMALL} --algorithm.pop-size 2", "belongs in the section 'training'"),
        ("train ppo_pettingzoo_ma_atari", "not in this version"),
        ("resume . --steps 9", "Did you mean '--total-timesteps'"),
        ("resume . --pop-size 9", "See `agilerl resume --help`"),
        ("resume .", "not a run folder"),
        ("resume gone", "does not exist"),
        ("resume . --jsn", "Did you mean '--json'"),
    ],
    ids=lambda value: value[-24:],
)
def test_bad_input_gets_one_message_and_leaves_nothing(run, command, message):
    status, out, err = run(command)
    assert status == 2
    assert message in err
    assert (out, len(err.splitlines()), os.listdir()) == ("", 1, [])


def test_switches_and_none_are_read_as_cleanrl_users_type_them(run, tmp_path):
    flags = "--total-timesteps 64 --cuda False --save-model=True --target-kl None --run-dir r"
    assert run(f"train ppo {SMALL} {flags}")[0] == 0
    manifest = yaml.safe_load((tmp_path / "r/manifest.yaml").read_text())
    assert (manifest["training"]["device"], manifest["training"]["save_model"]) == ("cpu", True)
    assert manifest["algorithm"]["target_kl"] is None


def test_help_lists_the_flags_and_defaults_of_a_script(capsys):
    with pytest.raises(SystemExit):
        main(["train", "dqn.py", "--help"])
    assert {"--buffer-size=10000", "--double"} <= set(capsys.readouterr().out.split())


def test_a_system_error_gets_one_message(run, tmp_path):
    (tmp_path / "file").touch()
    status, _, err = run(f"train ppo {SMALL} --run-dir file/run")
    assert (status, len(err.splitlines())) == (1, 1)
    assert "file" in err


def test_a_refused_resume_leaves_the_run_as_it_was(run, tmp_path):
    run(f"train dqn {SMALL} --total-timesteps 64 --run-dir first")
    shutil.rmtree("first/replay")
    before = {file: file.read_bytes() for file in tmp_path.glob("first/*")}
    status, _, err = run("resume first --total-timesteps 6000")
    assert (status, "replay" in err) == (2, True)
    assert {file: file.read_bytes() for file in tmp_path.glob("first/*")} == before


def test_a_closed_pipe_does_not_stop_the_training(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = f"train ppo {SMALL} --total-timesteps 64 --run-dir first"
    with open(writer, "wb") as pipe:
        done = subprocess.run(
            [sys.executable, "-m", "agilerl", *command.split()],
            cwd=tmp_path,
            stdout=pipe,
            stderr=subprocess.PIPE,
        )
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "first/best.pt").exists()


def nan_rewards(env):
    return gym.wrappers.TransformReward(env, lambda reward: float("nan"))


@pytest.mark.filterwarnings("default")
def test_a_diverged_run_fails_plainly(run):
    command = f"train ppo {SMALL} --total-timesteps 64 --wrapper {__name__}:nan_rewards"
    status, out, err = run(command)
    *warnings, error = err.splitlines()
    assert (status, "To use the best agent" in out) == (1, False)
    assert error.startswith("Error: Training diverged")
    assert {line.split()[0] for line in warnings} == {"Warning:"}
    status, out, _ = run(command, "--json")
    assert (status, json.loads(out.splitlines()[-1])["best_fitness"]) == (1, None)


def test_a_run_without_a_finite_fitness_fails(capsys, tmp_path):
    result = Result(None, float("nan"), [], 64, [], "max_steps", tmp_path, 0)
    assert print_result(result, as_json=False) == 1
    assert "no usable agent" in capsys.readouterr().err


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_the_closing_lines_say_if_the_checkpoint_lacks_statistics(run, wrapper):
    _, out, _ = run(f"train ppo {SMALL} --total-timesteps 64 --wrapper {wrapper}")
    assert ("checkpoint lacks" in out.splitlines()[-1]) == (wrapper == "NormalizeObservation")
