import pytest
import torch
from gymnasium import spaces

from agilerl.errors import SettingError
from agilerl.modules import EvolvableMLP
from agilerl.modules.dueling import DuelingMLP, dueling_logits
from agilerl.modules.layers import NoisyLinear
from agilerl.networks.distributional import RainbowQNetwork

SPACES = spaces.Box(-1, 1, (5,)), spaces.Discrete(3)


def rainbow(**settings):
    return RainbowQNetwork(*SPACES, torch.linspace(-1, 3, 9), 9, **settings)


def test_a_noisy_layer_adds_its_noise_only_in_training():
    layer = NoisyLinear(2, 1)
    values = {"weight_mu": [[1, 2]], "weight_sigma": [[0.5, 1]], "weight_epsilon": [[2, -1]]}
    values |= {"bias_mu": [3], "bias_sigma": [2], "bias_epsilon": [0.25]}
    layer.load_state_dict({name: torch.tensor(value) for name, value in values.items()})
    x = torch.tensor([[1.0, 10]])
    assert layer(x).item() == (1 + 1) + 10 * (2 - 1) + 3.5
    assert layer.eval()(x).item() == 1 + 20 + 3


def test_the_noise_is_factorised_and_lasts_until_it_is_reset():
    torch.manual_seed(0)
    mlp, x = EvolvableMLP(400, 300, [], noisy=True, noise_std=0.2), torch.randn(2, 400)
    layer, before = mlp.get_output_dense(), mlp(x)
    assert torch.equal(mlp(x), before)
    mlp.reset_noise()
    assert not torch.allclose(mlp(x), before)
    inputs = layer.weight_epsilon[0] / layer.bias_epsilon[0]
    torch.testing.assert_close(layer.weight_epsilon, layer.bias_epsilon.outer(inputs))
    assert (inputs * inputs.abs()).std() == pytest.approx(1, abs=0.1)  # which undoes the root


def test_advantages_are_centred_on_the_value():
    outputs = torch.tensor([10.0, 20, 1, 2, 3, 8])  # the value's two atoms, then two actions'
    assert dueling_logits(outputs, 2).tolist() == [[9, 17], [11, 23]]


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("method", ["head_net.add_node", "head_net.add_layer", "add_latent_node"])
def test_growth_keeps_the_policy_and_its_noise(method, layer_norm):
    torch.manual_seed(0)
    config = {"hidden_size": [32], "layer_norm": layer_norm, "output_vanish": False}
    network, x = rainbow(encoder_config=config, head_config=config), 2 * torch.rand(50, 5) - 1
    before = [network.train(mode)(x, log=True) for mode in (False, True)]
    size = sum(p.numel() for p in network.parameters())
    getattr(network, method)()
    assert sum(p.numel() for p in network.parameters()) > size
    assert all(part.training for part in network.torch_modules())
    after = [network.train(mode)(x, log=True) for mode in (False, True)]
    for new, old, under_norm in zip(after, before, (0.03, 0.2), strict=True):
        torch.testing.assert_close(new, old, rtol=0, atol=under_norm if layer_norm else 1e-5)
    assert (before[0] - before[1]).abs().max() > 0.3


def test_both_streams_keep_one_shape_through_any_mutation():
    torch.manual_seed(0)
    network = rainbow(head_config={"hidden_size": [48, 80], "activation": "Tanh"})
    assert set(network.head_net.mutation_methods) == {
        f"{verb}_{part}" for verb in ("add", "remove") for part in ("layer", "node")
    }
    for _ in range(30):
        getattr(network, network.sample_mutation_method(0.4))()
        rebuilt = RainbowQNetwork(**network.init_dict)
        rebuilt.load_state_dict(network.state_dict())
    x = torch.randn(4, 5)
    torch.testing.assert_close(rebuilt(x), network(x))
    DuelingMLP(**network.head_net.init_dict).load_state_dict(network.head_net.state_dict())


def test_the_network_gives_values_probabilities_or_their_logarithms():
    network, x = rainbow(), torch.randn(4, 5)
    probabilities = network(x, q=False)
    torch.testing.assert_close(probabilities.sum(-1), torch.ones(4, 3))
    torch.testing.assert_close(network(x), probabilities @ torch.linspace(-1, 3, 9))
    torch.testing.assert_close(network(x, q=False, log=True), probabilities.log())
    with pytest.raises(SettingError, match="num_atoms is 51, but support has 9"):
        RainbowQNetwork(*SPACES, torch.linspace(-1, 3, 9))


@pytest.mark.parametrize("method", ["add_layer", "remove_layer", "add_node", "remove_node"])
def test_an_mlp_without_hidden_layers_stays_one_linear_layer(method):
    mlp, x = EvolvableMLP(3, 2, []), torch.randn(4, 3)
    getattr(mlp, method)()
    assert mlp.hidden_size == []
    assert torch.equal(mlp(x), mlp.get_output_dense()(x))
