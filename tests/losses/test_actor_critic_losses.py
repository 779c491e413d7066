import math

import torch
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.testing import assert_close

from agilerl.losses._actor_critic import (
    bootstrapped,
    expectation,
    smoothed,
    squashed_sample,
    temperature_loss,
)
from agilerl.spaces._distributions import masked


def test_only_termination_stops_the_bootstrap():
    reward, ended = tensor([[1.0, 2.0]] * 2), tensor([[False, True]] * 2)
    target = bootstrapped(reward, ended, tensor([[10.0, math.nan]] * 2), tensor([[0.9], [0.5]]))
    assert_close(target, tensor([[10.0, 2.0], [6.0, 2.0]]))


def test_target_noise_is_clipped_and_then_the_action():
    action, normal = tensor([[[0.0, 0.0, 0.9]]] * 2), tensor([[[1.0, -4.0, 1.0]]] * 2)
    result = smoothed(action, normal, tensor([0.2, 0.1]), tensor([0.5, 0.05]), (-1, 1))
    assert_close(result, tensor([[[0.2, -0.5, 1.0]], [[0.05, -0.05, 0.95]]]))


def test_a_squashed_samples_density_is_torchs():
    outputs, normal = torch.randn(2, 9, 6).double(), torch.randn(2, 9, 3).double()
    action, log_density = squashed_sample(outputs, normal)
    mean, std = outputs[..., :3], (-1.5 + 3.5 * outputs[..., 3:].tanh()).exp()
    squash = TanhTransform(cache_size=1)
    assert_close(action, expected := squash(mean + std * normal))
    policy = TransformedDistribution(Normal(mean, std), squash)
    assert_close(log_density, policy.log_prob(expected).sum(-1))


def test_a_saturated_sample_has_a_finite_density():
    # At the mean, with log std -1.5: 1.5 - ln(2 pi) / 2, less ln(4 exp(-2 * 30)).
    _, log_density = squashed_sample(tensor([[[30.0, 0.0]]]), torch.zeros(1, 1, 1))
    assert_close(log_density, tensor([[1.5 - 0.9189385 - math.log(4) + 60]]))


def test_an_illegal_action_adds_neither_value_nor_entropy():
    logits = masked(tensor([[[1.0, 2.0, 6.0]]]).log(), tensor([[[True, False, True]]]))
    value, entropy = expectation(logits, tensor([[[7.0, 100.0, 14.0]]]))
    assert_close(value, tensor([[7 / 7 + 14 * 6 / 7]]))
    assert_close(entropy, tensor([[math.log(7) / 7 + math.log(7 / 6) * 6 / 7]]))


def test_alpha_rises_only_while_the_entropy_is_too_low():
    log_alpha = tensor([[2.0], [2.0]]).log().requires_grad_()
    temperature_loss(log_alpha, tensor([[-3.0], [0.5]]), tensor([[-1.0], [-1.0]])).sum().backward()
    assert_close(log_alpha.grad, tensor([[2 * -2.0], [2 * 1.5]]))
