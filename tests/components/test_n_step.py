import numpy as np
import pytest
import torch

from agilerl.components import MultiStepReplayBuffer, PrioritizedReplayBuffer
from agilerl.components.data import Transition
from agilerl.components.sampler import Sampler
from agilerl.errors import SettingError


def step(obs, next_obs, reward, done=0, **flags):
    """Each argument is one environment's value, or a list of several's."""
    obs, next_obs, reward = np.atleast_1d(obs, next_obs, reward)
    flags = {name: np.broadcast_to(v, obs.shape) for name, v in (flags | {"done": done}).items()}
    return Transition(
        obs={"x": obs[:, None].astype(float)},
        action=obs,
        next_obs={"x": next_obs[:, None].astype(float)},
        reward=reward,
        batch_size=[len(obs)],
        **flags,
    )


def column(batch, *key):
    return batch[key].flatten().tolist()


def everything(memory):
    return memory.sample_from_indices(torch.arange(len(memory)))


@pytest.mark.parametrize(("end", "target"), [("truncated", 23.7), ("done", 7.5)])
def test_a_return_stops_at_either_end_and_is_discounted_by_its_own_steps(end, target):
    memory = MultiStepReplayBuffer(9, n_step=4, gamma=0.9)
    assert memory.add(step(0, 10, 3)) is None
    assert memory.add(step(10, 20, 5, **{end: 1})) is None
    assert memory.add(step(20, 30, 100)) is None
    assert column(memory.add(step(30, 40, 100)), "reward") == [3]
    row = everything(memory)
    value = row["next_obs", "x"]  # the observation stands for its value
    assert (row["reward"] + row["discount"] * (1 - row["done"]) * value).item() == pytest.approx(
        target
    )


def test_each_environment_has_its_own_window_and_indices_match_the_other_buffers():
    main, memory = PrioritizedReplayBuffer(5), MultiStepReplayBuffer(5, n_step=2, gamma=0.5)
    for transition in (
        step([0, 50], [1, 51], [1, 10]),
        step([1, 51], [2, 52], [2, 20], done=[1, 0]),
        step([2, 52], [0, 53], [0, 40], valid=[0, 1]),  # the first environment resets
        step([0, 53], [1, 54], [4, 80]),
        step([1, 54], [2, 55], [8, 160]),
    ):
        if (single := memory.add(transition)) is not None:
            main.add(single)
    rows = everything(memory)
    assert column(rows, "obs", "x") == [0, 53, 1, 51, 52]
    assert column(rows, "reward") == [8, 160, 2, 40, 80]
    assert column(rows, "next_obs", "x") == [2, 55, 2, 53, 54]
    assert column(rows, "discount") == [0.25, 0.25, 0.5, 0.25, 0.25]
    assert column(rows, "done") == [0, 0, 1, 0, 0]
    batch = Sampler(main).sample(7, 0.4)
    assert torch.equal(Sampler(memory).sample(batch["idxs"])["action"], batch["action"])


def test_a_reset_that_no_flag_marks_ends_the_return():
    memory = MultiStepReplayBuffer(9, n_step=3, gamma=1)
    for obs in 0, 1, 70, 71, 72:
        memory.add(step(obs, obs + 1, 1))
    assert column(everything(memory), "reward") == [2, 1, 3]


def test_observations_that_never_chain_are_taken_at_their_word():
    memory = MultiStepReplayBuffer(9, n_step=3, gamma=1)
    for obs in range(4):
        memory.add(step(obs, obs + 0.5, 1))
    assert column(everything(memory), "reward") == [3, 3]


def test_a_row_that_is_not_finite_is_in_no_return():
    memory = MultiStepReplayBuffer(9, n_step=2, gamma=1)
    with pytest.warns(UserWarning, match="NaN"):
        singles = [memory.add(step(t, t + 1, r)) for t, r in enumerate([1, np.nan, 2, 4])]
    assert [single is None for single in singles] == [True, False, True, False]
    assert column(everything(memory), "reward") == [1, 6]


def test_a_script_may_reuse_its_arrays():
    memory, reward = MultiStepReplayBuffer(9, n_step=2, gamma=1), torch.ones(1)
    for _ in range(2):
        memory.add({"reward": reward, "next_obs": torch.zeros(1), "done": torch.zeros(1)})
        reward += 1
    assert column(everything(memory), "reward") == [3]


def test_mistakes_are_refused():
    with pytest.raises(SettingError, match="n_step must be"):
        MultiStepReplayBuffer(9, n_step=0)
    with pytest.raises(SettingError, match="gamma must be"):
        MultiStepReplayBuffer(9, gamma=2)
    memory = MultiStepReplayBuffer(9, n_step=1)
    with pytest.raises(SettingError, match="need reward, next_obs and done"):
        memory.add({"reward": torch.ones(1)})
    memory.add(step(0, 1, 1))
    with pytest.raises(SettingError, match="below the buffer's 1 rows"):
        memory.sample_from_indices([1])
