import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from agilerl.losses._policy import (
    approximate_kl,
    clipped_policy_loss,
    clipped_value_loss,
    generalised_advantages,
    standardise,
    standardise_groups,
)
from agilerl.losses._value import q_learning_target


def test_each_member_clips_by_its_own_range_and_only_where_it_gains():
    log_ratio = tensor([[1.4, 0.6, 1.4, 0.6]] * 2).log().requires_grad_()
    advantage = tensor([[3.0, -2.0, -1.0, 5.0]] * 2)
    loss = clipped_policy_loss(log_ratio, advantage, tensor([0.1, 0.5]))
    # Range 0.1 binds on the first two: -1.1 * 3 and 0.9 * 2. The rest are -ratio * advantage.
    assert_close(loss, tensor([[-3.3, 1.8, 1.4, -3.0], [-4.2, 1.2, 1.4, -3.0]]))
    loss.sum().backward()
    assert_close(log_ratio.grad, tensor([[0, 0, 1.4, -3.0], [-4.2, 1.2, 1.4, -3.0]]))


def test_approximate_kl():
    assert_close(approximate_kl(tensor([0, math.log(2)])), tensor([0, 1 - math.log(2)]))


@pytest.mark.parametrize(("terminates", "expected"), [(False, [4.75, 7]), (True, [0.7, -2])])
def test_only_termination_stops_the_bootstrap(terminates, expected):
    # Truncated: the last delta is 2 + 0.9 * 10 - 4 = 7; the first 1 + 0.9 * 4 - 3 + 0.45 * 7.
    def steps(*values):
        return tensor(values)[None, :, None]

    advantages = generalised_advantages(
        reward=steps(1.0, 2.0, 100.0),
        value=steps(3.0, 4.0, 0.0),
        next_value=steps(4.0, 10.0, 0.0),
        terminated=steps(False, terminates, False),
        ended=steps(False, True, False),
        gamma=tensor([0.9]),
        gae_lambda=tensor([0.5]),
    )
    assert_close(advantages, steps(*expected, 100.0))


def test_standardise_is_per_member_and_over_valid_rows():
    values = tensor([[1.0, 3.0, 5.0, math.nan], [0.35, 0.35, 0.35, 0.35], [7.0, 1.0, 1.0, 1.0]])
    valid = tensor([[1, 1, 1, 0], [1, 1, 1, 0], [1, 0, 0, 0]]).bool()
    assert_close(standardise(values, valid), tensor([[-1.0, 0, 1, 0], [0, 0, 0, 0], [7, 0, 0, 0]]))


def test_q_learning_target():
    next_q, online = tensor([[[2.0, 8.0, 4.0]] * 2]), tensor([[[9.0, 0.0, 1.0]] * 2])
    reward, terminated, gamma = torch.ones(1, 2), tensor([[False, True]]), tensor([0.5])

    def target(selector, mask=None):
        return q_learning_target(reward, terminated, next_q, selector, gamma, mask).tolist()

    assert target(next_q) == [[1 + 0.5 * 8, 1]]
    assert target(online) == [[1 + 0.5 * 2, 1]]
    assert target(next_q, tensor([True, False, True])) == [[1 + 0.5 * 4, 1]]


def test_the_clipped_value_loss_is_the_larger_error():
    value, old = torch.tensor([[2.0, 2.0, 1.1]] * 2), torch.ones(2, 3)
    loss = clipped_value_loss(value, old, torch.tensor([[3.0, 0.0, 3.0]]), torch.tensor([0.5, 2]))
    # Clipped to 1.5, the first is 1.5 from its target. The second is further off as it stands.
    torch.testing.assert_close(loss, torch.tensor([[2.25, 4, 3.61], [1, 4, 3.61]]))


def test_groups_are_standardised_apart():
    values, group = (
        torch.tensor([1, 10, 3, 20, 30, torch.nan, 7]),
        torch.tensor([0, 1, 0, 1, 1, 1, 6]),
    )
    standard = standardise_groups(values, ~values.isnan(), group)
    torch.testing.assert_close(standard, torch.tensor([-(0.5**0.5), -1, 0.5**0.5, 0, 1, 0, 7]))
