import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from agilerl.errors import SettingError
from agilerl.modules import EvolvableMLP
from agilerl.modules.configs import MlpNetConfig
from agilerl.networks import QNetwork, StochasticActor, ValueNetwork

VECTOR, ACTIONS = spaces.Box(-1, 1, (8,)), spaces.Discrete(4)
BOUNDED = spaces.Box(np.float32([2, -1]), np.float32([6, 9]))
REFERENCE = {
    "latent_dim": 64,
    "encoder_config": {"hidden_size": [64]},
    "head_config": {"hidden_size": [64]},
}


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_reference_parameter_counts():
    config = copy.deepcopy(REFERENCE)
    q = QNetwork(VECTOR, ACTIONS, **config)
    assert (count(q), count(q.encoder)) == (9412, 4864)
    assert count(StochasticActor(VECTOR, ACTIONS, **config)) == 9412
    assert count(StochasticActor(VECTOR, BOUNDED, **config)) == 9284
    assert count(ValueNetwork(VECTOR, **config)) == 9217
    q.encoder.add_node()
    assert config == REFERENCE


@pytest.mark.parametrize("config", [{"activation": "ELU"}, MlpNetConfig([8], activation="ELU")])
def test_the_latent_vector_is_normalised_and_activated(config):
    encoder = ValueNetwork(VECTOR, encoder_config=config).encoder
    assert [type(layer).__name__ for layer in encoder.model[-2:]] == ["FixedLayerNorm", "ELU"]
    assert not encoder.output_vanish


def test_encoders_never_change_depth():
    space = spaces.Dict(camera=spaces.Box(0, 1, (8, 8, 3)), joints=VECTOR)
    for network in (ValueNetwork(VECTOR), ValueNetwork(space)):
        assert network.layer_mutation_methods == ["head_net.add_layer", "head_net.remove_layer"]


def test_one_torch_seed_fixes_weights_and_mutations():
    def run(seed):
        torch.manual_seed(seed)
        network = QNetwork(VECTOR, ACTIONS)
        for _ in range(4):
            getattr(network, network.sample_mutation_method(0.3))()
        return network(torch.ones(8))

    assert torch.equal(run(0), run(0))
    assert not torch.equal(run(0), run(1))


def test_rng_alone_decides_a_mutation():
    networks = [QNetwork(VECTOR, ACTIONS)]
    networks.append(networks[0].clone())
    for seed, network in enumerate(networks):
        state = torch.manual_seed(seed).get_state()
        network.rng = np.random.default_rng(5)
        network.encoder.add_node()
        assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(*(network.state_dict() for network in networks), atol=0, rtol=0)


def test_change_activation_keeps_the_parameters():
    network = QNetwork(VECTOR, ACTIONS, head_config={"activation": "Tanh", "layer_norm": False})
    network.head_net.add_layer()
    parameters = list(network.parameters())
    network.change_activation("GELU")
    kinds = {type(layer) for layer in network.torch_modules()}
    assert network.activation == "GELU" and not kinds & {nn.ReLU, nn.Tanh}
    assert isinstance(network.head_net.model[-1], nn.Identity)
    assert all(a is b for a, b in zip(network.parameters(), parameters, strict=True))
    assert repr(QNetwork(**network.init_dict)) == repr(network)


def test_latent_dim_set_by_hand_takes_effect_in_recreate_network():
    network = QNetwork(VECTOR, ACTIONS)
    network.latent_dim = 20
    network.recreate_network()
    assert network.extract_features(torch.ones(8)).shape == (1, 20)
    assert network(torch.ones(8)).shape == (1, 4)


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (ACTIONS, (5,)),
        (spaces.MultiDiscrete([2, 3]), (5, 2)),
        (spaces.MultiBinary([2, 2]), (5, 4)),
        (BOUNDED, (5, 2)),
    ],
)
def test_actor_scores_its_own_sample(space, shape):
    actor = StochasticActor(VECTOR, space)
    action, log_prob, entropy = actor(torch.rand(5, 8))
    assert action.shape == shape
    torch.testing.assert_close(actor.action_log_prob(action), log_prob)
    torch.testing.assert_close(actor.action_entropy(), entropy)
    assert actor.clone().last_outputs is None and actor.last_outputs is not None


def test_actor_masks_its_policy_but_not_its_stored_outputs():
    actor = StochasticActor(VECTOR, spaces.Discrete(3))
    logits = torch.tensor([0, math.log(2), math.log(6)])
    actor.get_output_dense().weight.data.zero_()
    actor.get_output_dense().bias.data.copy_(logits)
    actor(torch.rand(3, 8), action_mask=np.array([1, 0, 1]))
    odds = actor.action_log_prob(torch.arange(3)).exp()
    torch.testing.assert_close(odds, torch.tensor([1 / 7, 0, 6 / 7]))
    torch.testing.assert_close(actor.last_outputs[0], logits)


def test_squashed_actions_are_scaled_to_the_bounds():
    torch.manual_seed(0)
    actor = StochasticActor(VECTOR, BOUNDED, squash_output=True, action_std_init=-1)
    assert actor.scale_action(np.array([0, 0.5])).tolist() == [4, 6.5]
    action, log_prob, _ = actor(torch.rand(20, 8))
    assert all(BOUNDED.contains(row) for row in action.numpy())
    torch.testing.assert_close(actor.action_log_prob(action), log_prob, atol=1e-4, rtol=0)


def test_log_std_is_registered_once_and_reachable_from_the_head():
    actor = StochasticActor(VECTOR, BOUNDED).clone()
    actor.log_std = nn.Parameter(torch.ones(1, 2))
    assert actor.head_net.log_std is actor.log_std
    assert [key for key in actor.state_dict() if "log_std" in key] == ["log_std"]
    assert StochasticActor(VECTOR, ACTIONS).log_std is None


def test_an_output_activation_never_distorts_logits():
    with pytest.warns(UserWarning, match="output_activation"):
        actor = StochasticActor(VECTOR, ACTIONS, head_config={"output_activation": "Softmax"})
    assert actor.head_net.output_activation is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder_config": {"hiden_size": [8]}}, "Did you mean 'hidden_size'"),
        ({"head_config": {"activaton": "ELU"}}, "Did you mean 'activation'"),
        ({"head_config": [64]}, "must be a dict"),
        ({"latent_dim": 0}, "latent_dim"),
        ({"encoder_cls": nn.Linear}, "subclass of EvolvableModule"),
        ({"encoder_cls": EvolvableMLP}, "hidden_size"),
        ({"observation_space": spaces.Text(4)}, "not supported"),
        ({"action_space": spaces.Box(0, np.inf, (2,)), "squash_output": True}, "finite bounds"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(SettingError, match=message):
        StochasticActor(**{"observation_space": VECTOR, "action_space": ACTIONS} | settings)
