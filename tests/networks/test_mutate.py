import gc
import weakref

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from agilerl.errors import SettingError
from agilerl.modules import EvolvableMLP
from agilerl.modules.base import EvolvableModule, MutationType, mutation
from agilerl.networks import EvolvableNetwork, QNetwork, ValueNetwork
from agilerl.networks.mutate import mutate_together
from agilerl.spaces._observations import ObservationCodec

VECTOR, ACTIONS = spaces.Box(-1, 1, (5,)), spaces.Discrete(3)
IMAGE = spaces.Box(0, 255, (9, 12, 3), np.uint8)
CNN = {"channel_size": [8, 8], "kernel_size": [3, 2], "stride_size": [2, 1], "min_channel_size": 4}
ENCODERS = {
    "vector": (VECTOR, {}),
    "no norm": (VECTOR, {"layer_norm": False, "activation": "PReLU"}),
    "discrete": (spaces.MultiDiscrete([2, 3], start=[1, 4]), {"activation": "Tanh"}),
    "image": (IMAGE, CNN | {"layer_norm": True}),
    "nested": (
        spaces.Dict(a=spaces.Tuple((IMAGE, ACTIONS)), b=VECTOR),
        {"cnn_config": CNN, "vector_space_mlp": True, "output_layernorm": True},
    ),
}


class Custom(EvolvableModule):
    def __init__(self, num_inputs, num_outputs, width=4, device="cpu"):
        super().__init__(device)
        self.num_inputs, self.num_outputs, self.width = num_inputs, num_outputs, width
        self.net = self.build()

    def build(self):
        first, last = (
            nn.Linear(self.num_inputs, self.width),
            nn.Linear(self.width, self.num_outputs),
        )
        return nn.Sequential(first, nn.Tanh(), last)

    def forward(self, x):
        return self.net(x)

    @mutation(MutationType.NODE)
    def widen(self, units=None):
        units = int(self.rng.integers(1, 100)) if units is None else units
        self.width += units
        return {"units": units}

    def recreate_network(self):
        self.net = self.preserve_parameters(self.net, self.build())


class ActionValue(EvolvableNetwork):
    """A user's network, whose head also reads two numbers after the latent vector."""

    def __init__(self, observation_space, head_config=None, latent_dim=32):
        super().__init__(observation_space, latent_dim=latent_dim)
        self.head_net = self.create_mlp(latent_dim + 2, 1, "q", head_config)

    def forward(self, x):
        return self.head_net(torch.cat([self.extract_features(x), x[:, :2]], 1))

    def recreate_network(self):
        self.recreate_encoder()
        head = self.create_mlp(self.latent_dim + 2, 1, "q", self.head_net.net_config)
        self.head_net = self.preserve_parameters(self.head_net, head)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def pair(space=VECTOR, encoder=None, shared=True, **settings):
    """Two networks of unlike depth, one with layer norm in its head and one without."""
    head = {"hidden_size": [40, 24], "layer_norm": False, "activation": "ELU"}
    actor = QNetwork(space, ACTIONS, encoder_config=encoder, head_config=head, **settings)
    critic = ValueNetwork(space, encoder_config=encoder, encoder_name="other", **settings)
    if shared:
        critic.encoder = actor.encoder
    return actor, critic


def observations(space):
    space.seed(0)
    codec = ObservationCodec(space, True, torch.device("cpu"))
    return codec.encode(codec.rows(space.sample()))


def tensors(*networks):
    return [t for network in networks for t in (*network.parameters(), *network.buffers())]


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("kind", ENCODERS)
def test_random_mutation_sequences_keep_every_promise(kind, shared):
    space, encoder = ENCODERS[kind]
    networks, x = [network.eval() for network in pair(space, encoder, shared)], observations(space)
    actor, critic = networks
    actor.encoder.requires_grad_(False)
    for method in actor.rng.permutation(2 * actor.mutation_methods).tolist():
        outputs = [network(x) for network in networks]
        olds = {tensor: tensor.clone() for tensor in tensors(*networks)}
        change = mutate_together(networks, method)

        assert all(torch.equal(old, value) for old, value in olds.items())
        for new in tensors(*networks):
            assert new.is_contiguous()
            if (origin := change.origin(new)) is not None:
                assert origin.carry(olds[origin.tensor]).shape == new.shape
        assert (critic.encoder is actor.encoder) == shared
        assert not any(p.requires_grad for p in actor.encoder.parameters())
        assert all(p.requires_grad for p in actor.head_net.parameters())
        for network, before in zip(networks, outputs, strict=True):
            assert not any(module.training for module in network.torch_modules())
            if change.method is None or "add_" in change.method:
                torch.testing.assert_close(network(x), before, atol=2e-3, rtol=0)

    for network in networks:
        rebuilt = type(network)(**network.init_dict).eval()
        rebuilt.load_state_dict(network.state_dict())
        assert repr(rebuilt) == repr(network)
        assert torch.equal(rebuilt(x), network(x))
        assert torch.equal(network.clone()(x), network(x))


@pytest.mark.parametrize("kind", ["vector", "nested"])
@pytest.mark.parametrize(
    "target", ["meta", torch.float64, pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_mutations_follow_the_device_and_precision(kind, target):
    if target == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    networks = [network.to(target) for network in pair(*ENCODERS[kind])]
    for method in networks[0].mutation_methods:
        mutate_together(networks, method)
    like = torch.zeros(1).to(target)
    assert {(t.device, t.dtype) for t in tensors(*networks)} == {(like.device, like.dtype)}
    assert networks[0].init_dict["device"] == str(like.device)


def test_a_shared_encoder_changes_once():
    actor, critic = pair()
    mutate_together([actor, critic], "encoder.add_node", hidden_layer=0, numb_new_nodes=16)
    assert critic.init_dict["encoder_config"]["hidden_size"] == [80, 64]


def test_followers_repeat_the_method_that_was_really_applied():
    actor, critic = pair()
    actor.head_net.max_hidden_layers = 2
    assert mutate_together([actor, critic], "head_net.add_layer").method == "head_net.add_node"
    assert critic.head_net.hidden_size == [32 + sum(actor.head_net.hidden_size) - 64]


def test_nothing_follows_a_leader_at_its_limit():
    actor, critic = pair()
    before = tensors(actor, critic)
    change = mutate_together(
        [actor, critic], "head_net.remove_node", hidden_layer=1, numb_new_nodes=16
    )
    assert change.method is None
    assert all(change.origin(t).tensor is t for t in before)
    assert critic.head_net.hidden_size == [32]


def test_latent_units_are_dropped_by_their_use_in_every_head():
    actor, critic = pair(encoder={"layer_norm": False})
    actor.head_net.model[0].weight.data[:, :16] = 0
    critic.head_net.model[0].weight.data[:, 8:24] = 0
    bias = actor.encoder.get_output_dense().bias
    change = mutate_together([actor, critic], "remove_latent_node", numb_new_nodes=8)
    origin = change.origin(actor.encoder.get_output_dense().bias)
    assert origin.tensor is bias
    assert origin.carry(torch.arange(32)).tolist() == [*range(8), *range(16, 32)]
    assert critic.latent_dim == 24


def test_origin_tracks_a_norm_that_moves_to_a_new_layer():
    module = EvolvableMLP(3, 2, [32])
    norm = module.model.mlp_layer_norm_1.weight
    change = mutate_together([module], "add_layer")
    assert change.origin(module.model.mlp_layer_norm_2.weight).tensor is norm
    assert change.origin(module.model.mlp_layer_norm_1.weight) is None
    assert change.origin(module.model.mlp_linear_layer_2.weight) is None


def test_old_tensors_die_with_the_change():
    actor, critic = pair()
    old = weakref.ref(actor.head_net.model[0].weight)
    change = mutate_together([actor, critic], "add_latent_node")
    assert old() is not None
    del change
    gc.collect()
    assert old() is None


def test_custom_modules_carry_overlapping_slices():
    first, second = Custom(5, 2), Custom(5, 1, width=6)
    change = mutate_together([first, second], "widen")
    units = first.width - 4
    assert change.method == "widen" and second.width == 6 + units
    assert change.origin(second.net[0].bias).carry(torch.ones(6)).tolist() == [1] * 6 + [0] * units
    assert mutate_together([first], "widen", units=0).method is None


def test_a_custom_encoder_follows_the_latent_width():
    (actor, critic), x = pair(encoder={"width": 7}, encoder_cls=Custom), torch.rand(4, 5)
    before = critic(x)
    for method in ("add_latent_node", "remove_latent_node"):
        assert mutate_together([actor, critic], method, numb_new_nodes=8).method == method
        torch.testing.assert_close(critic(x), before)
    assert QNetwork(**actor.init_dict).encoder.width == 7


def test_a_custom_network_keeps_the_columns_after_its_latent_vector():
    network, x = ActionValue(VECTOR), torch.rand(4, 5)
    before = network(x)
    change = mutate_together([network], "add_latent_node", numb_new_nodes=8)
    torch.testing.assert_close(network(x), before, atol=1e-3, rtol=0)
    carried = change.origin(network.head_net.model[0].weight).carry(torch.ones(32, 34))
    assert carried[0].tolist() == [1] * 32 + [0] * 8 + [1] * 2
    mutate_together([network], "remove_latent_node", numb_new_nodes=8)
    torch.testing.assert_close(network(x), before, atol=1e-3, rtol=0)


def test_a_diverged_network_can_still_mutate():
    actor, critic = pair()
    for parameter in actor.parameters():
        parameter.data.fill_(torch.nan)
    applied = [mutate_together([actor, critic], m).method for m in actor.mutation_methods]
    assert "head_net.remove_layer" in applied


def test_a_misspelt_method_is_named():
    with pytest.raises(SettingError, match="Did you mean 'add_latent_node'"):
        mutate_together(pair(), "add_latent_nodes")
