import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions as reference
from torch.testing import assert_close

from agilerl.errors import SettingError
from agilerl.spaces._actions import from_space, mask_rows, to_env, to_space
from agilerl.spaces._distributions import distribution
from agilerl.spaces._observations import ObservationCodec, check_observation_space, image_shape

CPU = torch.device("cpu")


def encoded(space, observation, normalize=True):
    codec = ObservationCodec(space, normalize, CPU)
    return codec.encode(codec.rows(observation))


def test_discrete_kinds_count_from_their_start():
    assert encoded(spaces.Discrete(5, start=2), 6).tolist() == [[0, 0, 0, 0, 1]]
    multi = spaces.MultiDiscrete([2, 3], start=[1, 4])
    assert encoded(multi, [2, 4]).tolist() == [[0, 1, 1, 0, 0]]
    assert to_space(multi, torch.tensor([[1, 0]])).tolist() == [[2, 4]]
    assert from_space(spaces.Discrete(5, start=2), torch.tensor([[2.0]]), 1).tolist() == [0]


def test_an_image_is_scaled_once_and_may_be_a_flipped_view():
    space, image = spaces.Box(0, 255, (12, 20, 3), np.uint8), np.full((12, 20, 3), 51, np.uint8)
    assert_close(encoded(space, image[::-1]), torch.full((1, 12, 20, 3), 0.2))
    assert encoded(space, image, normalize=False).max() == 51
    assert encoded(spaces.Box(-np.inf, np.inf, (12, 20, 3)), image).max() == 51


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((12, 20, 3), (3, 12, 20)), ((4, 84, 84), (4, 84, 84)), ((10, 10, 6), (6, 10, 10))],
)
def test_the_channel_axis_is_found(shape, expected):
    assert image_shape(spaces.Box(0, 1, shape)) == expected


def test_a_dict_is_matched_by_key_and_not_by_order():
    space = spaces.Dict(z=spaces.Discrete(2), a=spaces.Discrete(3))
    assert encoded(space, {"a": 2, "z": 0})["a"].tolist() == [[0, 0, 1]]


def test_a_wrong_shape_or_space_is_named():
    with pytest.raises(SettingError, match=r"shape \(2, 3\).*\(6,\)"):
        encoded(spaces.Box(0, 1, (6,)), np.zeros((2, 3)))
    with pytest.raises(SettingError, match="'words' is a Text"):
        check_observation_space(spaces.Dict(words=spaces.Text(5)))


@pytest.mark.parametrize("value", [1, 5, -3])
def test_a_discrete_observation_outside_its_space_is_named(value):
    with pytest.raises(SettingError, match="outside"):
        encoded(spaces.MultiDiscrete([2, 3], start=[2, 2]), [value, 2])


def test_box_actions_are_scaled_for_each_dimension_and_clipped():
    space = spaces.Box(np.float32([2, -1]), np.float32([6, 9]))
    assert to_env(space, np.array([0, 0.5]), squashed=True).tolist() == [4, 6.5]
    assert to_env(space, np.array([7, -3.0])).tolist() == [6, -1]


def test_a_masked_action_has_no_probability_and_no_nan():
    logits = torch.tensor([0, math.log(2), math.log(6)]).expand(3000, 3)
    policy = distribution(spaces.Discrete(3), logits, torch.tensor([True, False, True]))
    probabilities = [policy.log_prob(torch.full((3000,), a))[0].exp().item() for a in range(3)]
    assert probabilities == pytest.approx([1 / 7, 0, 6 / 7])
    assert policy.entropy()[0].item() == pytest.approx(math.log(7) - 6 / 7 * math.log(6))
    shares = policy.sample().bincount() / 3000
    assert shares[1] == 0
    assert shares[0].item() == pytest.approx(1 / 7, abs=0.02)


def test_distributions_agree_with_torch():
    outputs, log_std = torch.randn(2, 4, 5), torch.randn(2, 1, 5)
    normal, bits = reference.Normal(outputs, log_std.exp()), reference.Bernoulli(logits=outputs)
    for space, theirs in (spaces.Box(-1, 1, (5,)), normal), (spaces.MultiBinary(5), bits):
        ours = distribution(space, outputs, log_std=log_std)
        action = ours.sample()
        assert_close(ours.log_prob(action), theirs.log_prob(action).sum(-1))
        assert_close(ours.entropy(), theirs.entropy().sum(-1))
    ours = distribution(spaces.MultiDiscrete([2, 3]), outputs)
    first, second = (reference.Categorical(logits=part) for part in outputs.split([2, 3], -1))
    action = ours.sample()
    assert_close(
        ours.log_prob(action), first.log_prob(action[..., 0]) + second.log_prob(action[..., 1])
    )
    squashed = reference.TransformedDistribution(normal, reference.TanhTransform())
    ours = distribution(spaces.Box(-1, 1, (5,)), outputs, log_std=log_std, squash=True)
    action = torch.rand(2, 4, 5) - 0.5
    assert_close(ours.log_prob(action), squashed.log_prob(action).sum(-1))


def test_a_mask_must_leave_a_legal_action_in_every_part():
    space = spaces.MultiDiscrete([2, 3])
    parts = (np.int8([1, 0]), np.int8([0, 0, 1]))
    assert mask_rows(space, parts, CPU).int().tolist() == [[1, 0, 0, 0, 1]]
    with pytest.raises(SettingError, match="no legal action"):
        mask_rows(space, [1, 1, 0, 0, 0], CPU)
    with pytest.raises(SettingError, match="needs 5"):
        mask_rows(space, [1, 1], CPU)
