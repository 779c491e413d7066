import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

from agilerl.errors import SettingError
from agilerl.networks import ContinuousQNetwork, DeterministicActor
from tests.agents import CHOICE, VECTOR, net

BOX = spaces.Box(np.float32([2, -1]), np.float32([6, 9]))
rescale = DeterministicActor.rescale_action


@pytest.mark.parametrize(
    ("activation", "expected"),
    [("Tanh", [4, 6.5]), ("Softsign", [4, 6.5]), ("Sigmoid", [2, 4]), (None, [0, 0.5])],
)
def test_actions_are_rescaled_entry_by_entry(activation, expected):
    actor = DeterministicActor(VECTOR, BOX)
    scaled = rescale(torch.tensor([[0, 0.5]]), actor.action_low, actor.action_high, activation)
    assert scaled.tolist() == [expected]
    assert rescale(np.array([0, 0.5]), BOX.low, BOX.high, activation).tolist() == expected


def test_an_infinite_bound_leaves_its_entry_alone():
    low, high = torch.tensor([2, -np.inf, 0]), torch.tensor([6, np.inf, np.inf])
    assert rescale(torch.tensor([0.5, 0.5, 0.5]), low, high, "Tanh").tolist() == [5, 0.5, 0.5]


def test_an_actors_outputs_are_bounded():
    obs = 1e4 * torch.randn(20, 5)
    assert DeterministicActor(VECTOR, BOX)(obs).abs().max() <= 1
    assert_close(DeterministicActor(VECTOR, CHOICE)(obs).sum(1), torch.ones(20))
    with pytest.warns(UserWarning, match="ReLU does not bound actions"):
        actor = DeterministicActor(VECTOR, BOX, head_config={"output_activation": "ReLU"})
    assert actor.output_activation == "Tanh"


@pytest.mark.parametrize("at_input", [False, True])
@pytest.mark.parametrize(
    "method", ["remove_latent_node", "encoder.remove_node", "head_net.remove_node"]
)
def test_a_critic_that_sheds_what_it_just_grew_gives_the_same_values(at_input, method):
    critic = ContinuousQNetwork(VECTOR, BOX, **net(layer_norm=False), actions_at_input=at_input)
    inputs = 2 * torch.rand(50, 5) - 1, 2 * torch.rand(50, 2) - 1
    before = critic(*inputs)
    for name in method.replace("remove", "add"), method:
        getattr(critic, name)(numb_new_nodes=8)
        assert_close(critic(*inputs), before, rtol=0, atol=1e-4)
    assert (critic.latent_dim, critic.encoder.hidden_size) == (16, [16])
    assert not torch.allclose(critic(inputs[0], -inputs[1]), before)


def test_an_image_cannot_take_actions_at_the_input():
    with pytest.raises(SettingError, match="needs a vector observation"):
        ContinuousQNetwork(spaces.Box(0, 1, (3, 8, 8)), BOX, actions_at_input=True)
