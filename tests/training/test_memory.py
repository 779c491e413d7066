import pytest
import torch

from agilerl import cli
from agilerl.algorithms import PPO
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.utils.utils import make_vect_envs
from tests.agents import SUBJECTS
from tests.envs import Counting


def on_a_cpu(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


def on_a_gpu(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory.")


def in_python(*_, **__):
    bytearray(2**60)


@pytest.fixture
def env():
    return make_vect_envs(make_env=Counting, num_envs=2, should_async_vector=False)


@pytest.mark.parametrize(
    ("name", "method", "failure", "kind", "advice"),
    [
        ("ppo", "learn", on_a_gpu, torch.OutOfMemoryError, "Lower batch_size"),
        ("dqn", "learn", on_a_cpu, RuntimeError, "Lower batch_size"),
        ("ppo", "get_action", in_python, MemoryError, "Lower learn_step or num_envs"),
        ("dqn", "get_action", on_a_gpu, torch.OutOfMemoryError, "Lower num_envs"),
        ("ppo", "test", on_a_cpu, RuntimeError, "Lower training.eval_envs"),
        ("dqn", "clone", in_python, MemoryError, "Lower the population's size"),
    ],
)
def test_the_error_names_the_setting_for_its_phase(name, method, failure, kind, advice, env):
    subject = SUBJECTS[name]
    pop = subject.population(env, 1)
    setattr(pop[0], method, failure)
    with pytest.raises(kind) as caught:
        subject.train(env, pop, max_steps=32, evo_steps=32)
    (note,) = caught.value.__notes__
    assert advice in note


def test_a_replay_buffer_that_is_too_large_is_named(env):
    dqn = SUBJECTS["dqn"]
    with pytest.raises(RuntimeError, match="Lower the replay buffer's max_size"):
        dqn.train(env, dqn.population(env, 1), memory=ReplayBuffer(2**58))


def test_another_error_gets_no_advice(env):
    pop = SUBJECTS["ppo"].population(env, 1)
    pop[0].learn = lambda _: torch.ones(2) @ torch.ones(3)
    with pytest.raises(RuntimeError) as caught:
        SUBJECTS["ppo"].train(env, pop)
    assert not hasattr(caught.value, "__notes__")


def test_the_command_gives_the_advice_without_a_traceback(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(PPO, "_learn_from", on_a_gpu)
    assert cli.main(["train", "ppo", "--env-id", "CartPole-v1", "--population", "2"]) == 1
    assert "Out of memory while updating the networks. Lower batch_size" in capsys.readouterr().err
