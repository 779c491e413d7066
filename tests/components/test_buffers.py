import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict

from agilerl.components.data import Transition
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.components.rollout_buffer import RolloutBuffer
from agilerl.components.sampler import Sampler
from agilerl.errors import SettingError


def rows(*rewards, **fields):
    n = len(rewards)
    defaults = {"obs": np.zeros((n, 2)), "action": np.zeros(n), "next_obs": np.zeros((n, 2))}
    return Transition(
        **defaults | fields, reward=np.array(rewards), done=np.zeros(n), batch_size=[n]
    )


def held(memory):
    return sorted(memory.sample(len(memory))["reward"].flatten().tolist())


def test_the_ring_keeps_the_latest_rows():
    memory = ReplayBuffer(4)
    memory.add(rows(1, 2, 3))
    memory.add(rows(4, 5, 6).to_tensordict())
    assert (held(memory), memory.counter, memory.is_full) == ([3, 4, 5, 6], 6, True)
    memory.add(rows(*range(10, 19)))
    memory.add(rows(19))
    assert held(memory) == [16, 17, 18, 19]
    memory.clear()
    memory.add(rows(7))
    assert held(memory) == [7]


def test_a_sample_has_the_classic_shapes():
    memory = ReplayBuffer(9)
    single = Transition(obs=np.zeros(2), action=1, next_obs=np.ones(2), reward=0.5, done=True)
    single = single.unsqueeze(0).to_tensordict()
    single.batch_size = [1]
    for _ in range(5):
        memory.add(single)
    batch = Sampler(memory).sample(3, return_idx=True)
    assert {key: tuple(value.shape) for key, value in batch.items()} == {
        **dict.fromkeys(["obs", "next_obs"], (3, 2)),
        **dict.fromkeys(["action", "reward", "done"], (3, 1)),
        "idxs": (3,),
    }
    assert batch["obs"].dtype == batch["done"].dtype == torch.float32


def test_images_stay_uint8_inside_dicts_and_tuples():
    obs = {"parts": (np.zeros((1, 3, 4, 4), np.uint8), np.ones((1, 2)))}
    memory = ReplayBuffer(2)
    memory.add(rows(0, obs=obs, next_obs=obs))
    assert memory.storage["obs", "parts", "tuple_obs_0"].dtype == torch.uint8


def test_invalid_and_non_finite_rows_never_enter():
    memory = ReplayBuffer(9)
    memory.add(rows(1, 2, valid=np.array([False, True])))
    with pytest.warns(UserWarning, match="NaN"):
        memory.add(rows(3, np.nan, 5, obs=np.array([[0, 0], [0, 0], [0, np.inf]])))
    assert held(memory) == [2, 3]


def test_a_whole_number_first_does_not_truncate_later_rows():
    memory = ReplayBuffer(9)
    memory.add(TensorDict({"reward": torch.tensor([1])}, [1]))
    memory.add(TensorDict({"reward": torch.tensor([1.75])}, [1]))
    assert held(memory) == [1, 1.75]


def test_rows_that_do_not_fit_are_named_and_change_nothing():
    memory = ReplayBuffer(9)
    with pytest.raises(SettingError, match="empty"):
        memory.sample(1)
    memory.add(rows(1))
    with pytest.raises(SettingError, match=r"obs has rows of shape \(3,\)"):
        memory.add(rows(2, obs=np.zeros((1, 3))))
    with pytest.raises(SettingError, match="unsqueeze"):
        memory.add(Transition(obs=np.zeros(2), action=1, next_obs=np.ones(2), reward=0, done=True))
    assert held(memory) == [1]


def rollout_buffer(capacity=4, **options):
    return RolloutBuffer(capacity, spaces.Box(0, 1, (1,)), spaces.Discrete(2), **options)


def test_returns_stop_at_the_step_that_ended():
    buffer = rollout_buffer(gamma=1, gae_lambda=1)
    for done in 0, 1, 0, 0:
        buffer.add([0], 0, 1.0, done, 0.0, 0.0)
    buffer.compute_returns_and_advantages(0.0, False)
    assert buffer.get()["returns"].tolist() == [2, 1, 2, 1]
    with pytest.raises(SettingError, match="full"):
        buffer.add([0], 0, 1.0, 0, 0.0, 0.0)


def test_a_time_limit_bootstraps_from_the_reset_row_which_is_then_dropped():
    buffer = rollout_buffer(gamma=0.9, gae_lambda=0.5)
    buffer.add([0], 0, 1.0, False, 3.0, 0.0)
    buffer.add([0], 0, 2.0, False, 4.0, 0.0, truncated=True)
    buffer.add([0], 0, 0.0, False, 10.0, 0.0, valid=False)
    buffer.compute_returns_and_advantages(99.0, False)
    assert buffer.get()["advantages"].tolist() == pytest.approx([4.75, 7])


def test_a_wrapping_buffer_keeps_time_in_order():
    buffer = rollout_buffer(2, gamma=1, use_gae=False, wrap_at_capacity=True)
    for reward in 1, 2, 4:
        buffer.add([0], 0, reward, False, 7.0, 0.0)
    buffer.compute_returns_and_advantages(8.0, False)
    assert buffer.get()["returns"].tolist() == [14, 12]
