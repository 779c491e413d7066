import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.nn import functional as F

from agilerl.errors import SettingError
from agilerl.modules.configs import LstmNetConfig
from agilerl.modules.lstm import EvolvableLSTM
from agilerl.modules.trxl import EvolvableTransformerXL
from agilerl.networks import QNetwork, StochasticActor, ValueNetwork
from agilerl.networks.mutate import mutate_together

VECTOR, CHOICE = spaces.Box(-1, 1, (5,)), spaces.Discrete(3)
IMAGE = spaces.Box(0, 255, (2, 8, 8), np.uint8)


def lstm(**settings):
    return EvolvableLSTM(5, 20, 3, **{"num_layers": 2, "min_hidden_state_size": 4} | settings)


def trxl(**settings):
    return EvolvableTransformerXL(5, 3, 8, 2, 2, **{"memory_length": 3} | settings)


def blank(module, sequences):
    return {key: torch.zeros(shape) for key, shape in module._shapes(sequences).items()}


def run(module, x):
    return module(x, blank(module, len(x)))[0].view(*x.shape[:2], -1)


def step_by_step(module, x, state, starts):
    """Through the public `forward`, which for an LSTM is torch's own."""
    outputs = []
    for t in range(x.shape[1]):
        state = {key: part * ~starts[None, :, t, None] for key, part in state.items()}
        output, state = module(x[:, t], state)
        outputs.append(output)
    return torch.stack(outputs, 1), state


def test_lstms_unrolled_together_match_torchs_outputs_states_and_gradients():
    modules, x = [lstm().double() for _ in range(3)], torch.randn(3, 4, 7, 5).double()
    x.requires_grad_()
    state, starts = torch.randn(3, 4, 1, 80).double(), torch.rand(3, 4, 7) < 0.3
    read, traces = EvolvableLSTM._unroll(modules, x, state, starts)
    for m, module in enumerate(modules):
        expected, last = step_by_step(module, x[m], module._unpack(state[m]), starts[m])
        actual, inputs = module._output_block()(read[m]), [x, *module.parameters()]
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(module._unpack(traces[m, :, -1:]), last)
        slope = torch.randn_like(actual)
        torch.testing.assert_close(
            torch.autograd.grad(actual, inputs, slope, retain_graph=True),
            torch.autograd.grad(expected, inputs, slope),
        )


def test_dropout_acts_only_while_learning():
    module = lstm(dropout=0.5)
    inputs = [module], torch.randn(1, 2, 3, 5), torch.zeros(1, 2, 1, 80), torch.zeros(1, 2, 3) > 0
    assert not torch.equal(module._unroll(*inputs)[0], module._unroll(*inputs)[0])
    with torch.no_grad():
        assert torch.equal(module._unroll(*inputs)[0], module._unroll(*inputs)[0])


@pytest.mark.parametrize("encoding", ["absolute", "learned", "none"])
def test_a_transformer_gives_a_sequence_what_it_gives_step_by_step(encoding):
    module = trxl(positional_encoding=encoding, max_episode_steps=6)
    x, starts = torch.randn(4, 12, 5), torch.rand(4, 12) < 0.2
    _, state = module(torch.randn(4, 2, 5), blank(module, 4))
    expected, _ = step_by_step(module, x, state, starts)
    read, _ = module._attend(x, module._pack(state), starts)
    torch.testing.assert_close(module._output_block()(read), expected)


def test_a_transformer_layer_is_ordinary_multi_head_attention():
    layer, context = trxl()._layers[0], torch.randn(2, 6, 8)
    x, visible = torch.randn(2, 3, 8), torch.ones(2, 3, 6).tril(3).bool()
    normed = layer.first_norm(context)
    parts = layer.query(normed[:, 3:]), layer.key(normed), layer.value(normed)
    heads = (part.unflatten(2, (2, 4)).transpose(1, 2) for part in parts)
    read = F.scaled_dot_product_attention(*heads, visible[:, None]).transpose(1, 2).flatten(2)
    mixed = x + layer.mix(read)
    expected = mixed + layer.down(layer.up(layer.second_norm(mixed)).relu())
    torch.testing.assert_close(layer(x, context, visible), expected)


def test_each_transformer_layer_reaches_back_its_memory_length():
    module, x = trxl(), torch.randn(1, 9, 5)
    changed = x.clone()
    changed[0, 0] += 3
    moved = (run(module, x) - run(module, changed)).abs().amax(2)[0] > 0
    assert moved.tolist() == [True] * 7 + [False] * 2  # two layers of three steps


def test_absolute_positions_are_sinusoids():
    expected = [f(3 * rate) for rate in (1, 0.1, 0.01, 0.001) for f in (math.sin, math.cos)]
    torch.testing.assert_close(trxl()._positions(torch.tensor([3])), torch.tensor([expected]))


@pytest.mark.parametrize("make", [lstm, trxl])
def test_more_nodes_keep_the_outputs_and_can_learn(make):
    module, x = make(), torch.randn(4, 6, 5)
    expected, count = run(module, x), sum(p.numel() for p in module.parameters())
    module.add_node(numb_new_nodes=16)
    torch.testing.assert_close(run(module, x), expected)
    assert sum(p.numel() for p in module.parameters()) > count
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        run(module, x).square().sum().backward()
        optimizer.step()
    assert (module._lstm.bias_ih_l0 if make is lstm else module._layers[1].down.bias).grad.all()
    rebuilt = type(module)(**module.init_dict)
    rebuilt.load_state_dict(module.state_dict())
    torch.testing.assert_close(run(rebuilt, x), run(module, x))


def test_each_gates_entries_are_followed_through_growth():
    module = lstm()
    old = module._lstm.weight_hh_l1
    origin = mutate_together([module], "add_node", numb_new_nodes=4).origin(
        module._lstm.weight_hh_l1
    )
    assert origin.tensor is old
    moments = torch.rand(80, 20)
    expected = F.pad(moments.view(4, 20, 20), (0, 4, 0, 4)).view(96, 24)
    assert torch.equal(origin.carry(moments), expected)


def test_removing_nodes_takes_those_that_nothing_reads():
    module, x = lstm(), torch.randn(4, 6, 5)
    expected = run(module, x)
    module.add_node(numb_new_nodes=16)
    module.remove_node(numb_new_nodes=16)
    assert module.hidden_state_size == 20
    torch.testing.assert_close(run(module, x), expected)


def test_an_lstm_layer_comes_and_goes_with_little_change():
    module, x = lstm(num_layers=1), torch.randn(8, 6, 5)
    expected = run(module, x)
    for method, layers in ("add_layer", 2), ("remove_layer", 1):
        getattr(module, method)()
        assert module.num_layers == module._lstm.num_layers == layers
        assert (run(module, x) - expected).abs().max() < 0.05 * expected.abs().max()
    module.remove_layer()
    assert (module.num_layers, module.last_mutation_attr) == (1, "add_node")


def test_sizes_that_are_set_by_hand_keep_each_gates_weights():
    module = lstm()
    before = module._lstm.weight_ih_l0.detach().view(4, 20, 5)
    module.hidden_state_size, module.num_layers, module.num_outputs = 12, 3, 7
    module.recreate_network()
    assert torch.equal(module._lstm.weight_ih_l0.view(4, 12, 5), before[:, :12])
    assert run(module, torch.randn(2, 3, 5)).shape == (2, 3, 7)


def test_recurrent_networks_take_and_give_a_state():
    options = {"recurrent": True, "encoder_config": LstmNetConfig(hidden_state_size=16)}
    for network, count in [
        (StochasticActor(VECTOR, CHOICE, **options), 4),
        (ValueNetwork(VECTOR, **options), 2),
        (QNetwork(VECTOR, CHOICE, **options), 2),
    ]:
        state = network.initialize_hidden_state(batch_size=6)
        results = network(torch.randn(6, 5), hidden_state=state)
        assert (len(results), len(results[0])) == (count, 6)
        assert {k: v.shape for k, v in results[-1].items()} == dict.fromkeys(state, (1, 6, 16))
        assert all(part.any() for part in results[-1].values())


@pytest.mark.parametrize("space", [IMAGE, spaces.Dict(image=IMAGE, rest=VECTOR)])
def test_an_encoder_goes_before_the_lstm_and_mutates_with_it(space):
    network = ValueNetwork(space, recurrent=True, encoder_config={"hidden_state_size": 32})
    assert any(name.startswith("encoder.feature_net.") for name in network.mutation_methods)
    for method in network.mutation_methods:
        getattr(network, method)()
    rebuilt = ValueNetwork(**network.init_dict)
    rebuilt.load_state_dict(network.state_dict())
    assert rebuilt.init_dict == network.init_dict


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lstm()(torch.zeros(2, 5)), "needs a hidden_state"),
        (lambda: lstm()(torch.zeros(2, 5), {}), "has 'lstm_h'"),
        (lambda: lstm()(torch.zeros(2, 5), blank(lstm(num_layers=1), 2)), r"needs \(2, 2, 20\)"),
        (lambda: lstm()(torch.zeros(3, 5), blank(lstm(), 2)), "whole number of steps"),
        (lambda: lstm()(torch.zeros(5, 4), blank(lstm(), 2)), "takes 5 features"),
        (lambda: lstm(dropout=1), "dropout"),
        (lambda: EvolvableTransformerXL(5, 3, 10), "multiple of num_heads"),
        (lambda: trxl(positional_encoding="rotary"), "absolute, learned, none"),
        (lambda: ValueNetwork(VECTOR).initialize_hidden_state(), "recurrent=True"),
        (lambda: ValueNetwork(VECTOR, None, {"input_size": 9}, recurrent=True), "has 5 numbers"),
        (
            lambda: ValueNetwork(VECTOR, None, {"hidden_state_sise": 9}, recurrent=True),
            "Did you mean 'hidden_state_size'",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(SettingError, match=message):
        call()
