"""Growth keeps the function and adds capacity that learns; shrinking loses little."""

import pytest
import torch
from torch import nn

from agilerl.modules import EvolvableCNN, EvolvableMLP
from agilerl.modules.activations import ACTIVATIONS
from agilerl.modules.layers import Blend

DETERMINISTIC = [name for name in ACTIVATIONS if name != "GumbelSoftmax"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def worn(module):
    """The module with biases and norms away from their starting values, as after training."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return module


def mlp(hidden=(32,), **settings):
    return worn(EvolvableMLP(6, 3, hidden, output_vanish=False, min_mlp_nodes=8, **settings))


def cnn(**settings):
    return worn(
        EvolvableCNN([3, 12, 15], 4, [8, 8], [3, 2], [2, 1], min_channel_size=4, **settings)
    )


def relative_change(after, before):
    return ((after - before).std() / before.std()).item()


def fit(module, x, y, steps):
    optimizer = torch.optim.Adam(module.parameters(), lr=1e-3)
    for _ in range(steps):
        loss = (module(x) - y).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


@pytest.mark.parametrize("activation", DETERMINISTIC)
def test_mlp_growth_is_exact_without_norms(activation):
    module, x = mlp(activation=activation, layer_norm=False), torch.randn(64, 6)
    before = module(x)
    for grow in (module.add_node, module.add_layer, module.add_layer, module.add_node):
        grow()
        torch.testing.assert_close(module(x), before, atol=1e-5, rtol=0)
    assert len(module.hidden_size) == 3


@pytest.mark.parametrize("activation", DETERMINISTIC)
def test_cnn_growth_is_exact(activation):
    module, x = cnn(activation=activation), torch.rand(4, 3, 12, 15)
    before = module(x)
    module.add_channel(0, 8)
    module.add_channel(1, 8)
    module.add_layer()
    module.add_channel(1, 8)
    assert module.channel_size == [16, 24, 16]
    torch.testing.assert_close(module(x), before, atol=1e-5, rtol=0)


@pytest.mark.parametrize("activation", ["ReLU", "Tanh"])
def test_cnn_growth_keeps_batch_norm_statistics(activation):
    module, x = cnn(layer_norm=True, activation=activation), torch.rand(16, 3, 12, 15)
    module(x)
    before = module.eval()(x)
    module.add_channel(0, 8)
    module.add_layer()
    torch.testing.assert_close(module(x), before, atol=1e-5, rtol=0)


@pytest.mark.parametrize("activation", DETERMINISTIC)
@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_widening_under_layer_norm_is_nearly_exact(activation, scale):
    module = EvolvableMLP(6, 3, [32], activation)
    x = scale * torch.randn(256, 6)
    before = module(x)
    module.add_node(0, 64)
    assert relative_change(module(x), before) < 2e-3


@pytest.mark.parametrize("activation", DETERMINISTIC)
def test_deepening_under_layer_norm_is_close_and_stays_a_plain_stack(activation):
    module, x = mlp(activation=activation), torch.randn(256, 6)
    before = module(x)
    module.add_layer()
    assert relative_change(module(x), before) < (0.05 if activation == "Softmax" else 0.02)
    assert not any(isinstance(layer, Blend) for layer in module.model)


def test_a_single_new_node_under_layer_norm_has_a_signal():
    module, x = mlp(), torch.randn(256, 6)
    before = module(x)
    module.add_node(0, 1)
    assert relative_change(module(x), before) < 5e-3
    assert module.model[:2](x)[:, -1].std() > 1e-3


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("activation", ["ReLU", "Tanh"])
def test_new_nodes_learn_what_the_old_ones_could_not(layer_norm, activation):
    x = torch.randn(128, 6)
    y = (x[:, :3] * x[:, 3:]).tanh()
    small = mlp([4], layer_norm=layer_norm, activation=activation)
    grown = small.clone()
    grown.add_node(0, 64)
    assert fit(grown, x, y, 250) < 0.75 * fit(small, x, y, 250)


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("activation", ["ReLU", "GELU", "Tanh"])
def test_adam_does_not_wreck_a_new_layer(layer_norm, activation):
    x = torch.randn(128, 6)
    y = (x[:, :3] * x[:, 3:]).tanh()
    module = mlp(layer_norm=layer_norm, activation=activation)
    loss = fit(module, x, y, 100)
    module.add_layer()
    assert fit(module, x, y, 10) < loss


@pytest.mark.parametrize("layer_norm", [False, True])
def test_removing_nodes_drops_the_unused_ones(layer_norm):
    module, x = mlp(layer_norm=layer_norm), torch.randn(256, 6)
    before = module(x)
    module.add_node(0, 16)
    module.remove_node(0, 16)
    assert relative_change(module(x), before) < 2e-3


def test_removing_channels_drops_the_unused_ones():
    module, x = cnn(), torch.rand(4, 3, 12, 15)
    dense = module.get_output_dense()
    dense.weight.data.view(4, 8, -1)[:, [1, 2, 5]] = 0
    before = module(x)
    module.remove_channel(1, 3)
    assert module.channel_size == [8, 5]
    torch.testing.assert_close(module(x), before)


def test_removing_a_duplicate_node_hands_its_work_to_its_twin():
    module, x = mlp([9], layer_norm=False), torch.randn(256, 6)
    first, last = module.model[0], module.get_output_dense()
    first.weight.data[3], first.bias.data[3] = first.weight.data[7], first.bias.data[7]
    last.weight.data[:, 3] = 0.05
    before = module(x)
    module.remove_node(0, 1)
    assert relative_change(module(x), before) < 1e-3


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("activation", ["ReLU", "Tanh"])
def test_removing_a_layer_undoes_adding_one(layer_norm, activation):
    module, x = mlp(layer_norm=layer_norm, activation=activation), torch.randn(256, 6)
    before = module(x)
    module.add_layer()
    module.remove_layer()
    assert module.hidden_size == [32]
    assert relative_change(module(x), before) < 0.02


@pytest.mark.parametrize("stride", [1, 2])
def test_removing_a_linear_convolution_is_exact(stride):
    module = worn(EvolvableCNN([3, 12, 15], 4, [8, 6], [3, 3], [1, stride], activation="Identity"))
    x = torch.rand(4, 3, 12, 15)
    before = module(x)
    module.remove_layer()
    assert module.channel_size == [8]
    torch.testing.assert_close(module(x), before, atol=1e-4, rtol=0)


def test_a_larger_kernel_keeps_the_cells_that_remain():
    module, x = cnn(), torch.rand(4, 3, 12, 15)
    maps = module.model[:4](x)
    weight = module.get_output_dense().weight.view(4, *maps.shape[1:])
    module.change_kernel(kernel_size=5, hidden_layer=0)
    kept = nn.functional.linear(
        maps[:, :, :-1, :-1].flatten(1),
        weight[:, :, :-1, :-1].flatten(1),
        module.get_output_dense().bias,
    )
    torch.testing.assert_close(module(x), kept)


def test_a_kernel_that_does_not_fit_changes_nothing():
    module = cnn()
    module.change_kernel(kernel_size=12, hidden_layer=0)
    assert module.kernel_size == [3, 2]
