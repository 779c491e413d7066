import json
import os

import pytest

import agilerl
from agilerl.errors import SettingError
from agilerl.runs._scalars import cleanrl_scalars
from tests.envs import Counting

SMALL = {"population": 2, "steps": 64, "evo_steps": 32, "num_envs": 2, "learn_step": 32}
SMALL |= {"backend": "eager", "verbose": False}


def test_cleanrls_names(make_record):
    assert cleanrl_scalars(make_record()) == {
        "charts/episodic_return": 12,
        "charts/SPS": 400,
        "charts/learning_rate": 0.0015,
        "eval/episodic_return": 15.25,
        "losses/loss": 0.5,
        "losses/entropy": 0.375,
    }


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_API_KEY", "0123456789" * 4)
    for variable in ("HOME", "WANDB_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    yield wandb
    wandb.teardown()


@pytest.mark.full
def test_a_resume_continues_the_wandb_run(wandb, tmp_path):
    seen = []

    def look(_):
        seen.append((wandb.run.id, dict(wandb.run.summary).get("charts/episodic_return")))

    run = agilerl.evolve(
        "ppo", Counting, track=True, callback=look, run_dir=tmp_path / "r", **SMALL
    )
    agilerl.resume(run.run_dir, 96, callback=look, verbose=False)

    own = json.loads((run.run_dir / "run.json").read_text())["info"]["wandb_id"]
    assert [name for name, _ in seen] == [own] * 3
    assert seen[1][1] == 2
    files = [file for file in run.run_dir.rglob("*") if file.is_file()]
    assert not any(os.environ["WANDB_API_KEY"].encode() in file.read_bytes() for file in files)


@pytest.mark.full
@pytest.mark.parametrize("moment", ["init", "log", "finish"])
def test_a_failure_of_wandb_does_not_stop_training(wandb, tmp_path, monkeypatch, moment):
    def fail(*args, **kwargs):
        raise wandb.errors.CommError("it is down")

    monkeypatch.setattr(wandb if moment == "init" else wandb.Run, moment, fail)
    with pytest.warns(UserWarning, match="W&B .* it is down") as told:
        result = agilerl.evolve("ppo", Counting, track=True, run_dir=tmp_path / "r", **SMALL)
    assert result.stopped_by == "max_steps"
    assert sum("W&B" in str(warning.message) for warning in told) == 1


@pytest.mark.full
def test_tensorboard_has_cleanrls_names_and_may_fail(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    manifest = {"algorithm": "ppo", "tracking": {"tensorboard": True}}
    run = agilerl.evolve(manifest, Counting, run_dir=tmp_path / "r", **SMALL).run_dir
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [(e.step, e.value) for e in events.Scalars("charts/episodic_return")] == [
        (64, 2),
        (128, 2),
    ]
    (run / "tensorboard").rename(tmp_path / "moved")
    (run / "tensorboard").touch()
    with pytest.warns(UserWarning, match="TensorBoard could not start"):
        assert agilerl.resume(run, 96, verbose=False).steps == 96


def test_a_token_is_kept_out_of_a_manifest():
    with pytest.raises(SettingError, match="Set HF_TOKEN") as refusal:
        agilerl.evolve("sft", model="m", data="d.jsonl", model_kwargs={"token": "hf_secret"})
    assert "hf_secret" not in str(refusal.value)
