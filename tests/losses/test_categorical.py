import math

import pytest
import torch

from agilerl.losses._categorical import (
    categorical_target,
    cross_entropy,
    distillation,
    expected_return,
    of_action,
)
from agilerl.losses._value import q_learning_target


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 0, [0, 1, 0]),  # terminal, exactly on an atom
        (0.5, 0, [0, 0.75, 0.25]),
        (2, 0, [0, 0, 1]),  # exactly on the last atom
        (-7, 0, [1, 0, 0]),
        (0, 1, [0.2, 0.3, 0.5]),
        # The atoms move to -1, 0 and 1. The outer two split evenly.
        (0, 0.5, [0.1, 0.1 + 0.3 + 0.25, 0.25]),
        # They move to 0.5, 1.5 and 2.5, which counts as 2.
        (1.5, 0.5, [0, 0.2 * 0.75 + 0.3 * 0.25, 0.2 * 0.25 + 0.3 * 0.75 + 0.5]),
    ],
)
def test_the_projection_on_three_atoms(reward, discount, expected):
    row = [torch.tensor([[x]], dtype=torch.float32) for x in ([0.2, 0.3, 0.5], reward, discount)]
    assert categorical_target(*row, -2, 2).flatten().tolist() == pytest.approx(expected)


def test_the_projection_keeps_the_mass_and_the_mean_inside_the_support():
    probabilities, support = torch.randn(3, 40, 51).softmax(-1), torch.linspace(-5, 15, 51)
    reward, discount = 2 * torch.rand(3, 40) - 1, 0.8 * torch.rand(3, 40)
    target = categorical_target(probabilities, reward, discount, -5, 15)
    assert target.min() >= 0
    torch.testing.assert_close(target.sum(-1), torch.ones(3, 40))
    torch.testing.assert_close(target @ support, reward + discount * (probabilities @ support))


def test_a_nan_reward_spoils_only_its_own_row():
    reward = torch.tensor([[math.nan], [0.0]])
    target = categorical_target(torch.full((2, 1, 3), 1 / 3), reward, torch.zeros(2, 1), -2, 2)
    assert target[0].isnan().any()
    assert target[1].flatten().tolist() == pytest.approx([0, 1, 0])


def test_expected_returns_and_the_taken_actions_loss():
    logits = torch.tensor([[[[1.0, 1, 2], [6, 1, 1]]]]).log()
    values = expected_return(logits, torch.tensor([-2.0, 0, 2]))
    assert values.flatten().tolist() == pytest.approx([-2 / 4 + 2 / 2, -2 * 6 / 8 + 2 / 8])
    loss = cross_entropy(of_action(logits, torch.tensor([[0]])), torch.tensor([[[0, 0.75, 0.25]]]))
    assert loss.item() == pytest.approx(0.75 * math.log(4) + 0.25 * math.log(2))


def test_each_member_distils_at_its_own_temperature():
    teacher = torch.tensor([0, math.log(3)]).expand(2, 1, 2)
    loss = distillation(torch.zeros(2, 1, 2), teacher, torch.tensor([1, 0.5]))
    # The teacher is [1/4, 3/4], and at half the temperature [0.1, 0.9]. The student is uniform.
    expected = [sum(p * math.log(2 * p) for p in each) for each in ([0.25, 0.75], [0.1, 0.9])]
    assert loss.flatten().tolist() == pytest.approx(expected)


def test_each_row_may_have_its_own_discount():
    next_q, discount = torch.tensor([[[20.0, 1], [20, 1]]]), torch.tensor([[0.81, 0.9]])
    reward, going = torch.tensor([[7.5, 5]]), torch.zeros(1, 2, dtype=torch.bool)
    target = q_learning_target(reward, going, next_q, next_q, discount)
    assert target.flatten().tolist() == pytest.approx([23.7, 23])
