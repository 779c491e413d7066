import numpy as np
import pytest
import torch

from agilerl.components import PrioritizedReplayBuffer
from agilerl.components.sampler import Sampler
from agilerl.errors import SettingError


def filled(*priorities, max_size=5, alpha=1):
    memory = PrioritizedReplayBuffer(max_size, alpha)
    memory.add({"reward": torch.arange(float(len(priorities)))})
    memory.update_priorities(torch.arange(len(priorities))[:, None], np.array(priorities))
    return memory


def shares(memory):
    return (memory.sample(1200)["idxs"].flatten().bincount() / 1200).tolist()


def test_probabilities_and_weights_by_hand():
    memory = filled(1, 3)
    assert shares(memory) == [1 / 4, 3 / 4]
    batch = Sampler(memory).sample(4, beta=1)
    assert batch["idxs"].tolist() == batch["reward"].tolist() == [[0], [1], [1], [1]]
    torch.testing.assert_close(batch["weights"], torch.tensor([[1], [1 / 3], [1 / 3], [1 / 3]]))
    # Priorities 1 and 16 to the power 0.5 are odds of 1 and 4, and 4 ** -0.5 is 0.5.
    batch = filled(1, 16, alpha=0.5).sample(5, 0.5)
    assert batch["weights"].flatten().tolist() == [1, 0.5, 0.5, 0.5, 0.5]


def test_a_new_row_gets_the_top_priority_even_in_an_old_slot():
    memory = filled(1, 2, 5, max_size=3)
    memory.add({"reward": torch.tensor([9.0, 9.0]), "valid": torch.tensor([True, False])})
    assert shares(memory) == pytest.approx([5 / 12, 2 / 12, 5 / 12])
    memory.clear()
    memory.add({"reward": torch.zeros(2)})
    assert (shares(memory), memory.max_priority) == ([0.5, 0.5], 1)


def test_no_priority_spoils_the_rest():
    memory = filled(0, 0, 0)
    with pytest.warns(UserWarning, match="NaN"):
        memory.update_priorities([0, 1], torch.tensor([np.nan, np.inf], requires_grad=True))
    assert shares(memory) == pytest.approx([1 / 3] * 3)
    assert memory.sample(3)["weights"].tolist() == [[1]] * 3


def test_mistakes_are_refused():
    memory = filled(1, 3)
    for arguments, message in [
        (([2], [1.0]), "below the buffer's 2 rows"),
        (([0.5], [1.0]), "whole numbers"),
        (([0, 1], [1.0]), "2 indices, but 1 priorities"),
        (([0], [-1.0]), "absolute value"),
    ]:
        with pytest.raises(SettingError, match=message):
            memory.update_priorities(*arguments)
    with pytest.raises(SettingError, match="alpha must be"):
        PrioritizedReplayBuffer(4, alpha=-1)
    with pytest.raises(SettingError, match="empty"):
        PrioritizedReplayBuffer(4).sample(1)
