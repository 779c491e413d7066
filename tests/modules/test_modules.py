import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from agilerl.errors import SettingError
from agilerl.modules import EvolvableCNN, EvolvableMLP, EvolvableMultiInput, NewGELU
from agilerl.modules.base import EvolvableModule, MutationType, mutation
from agilerl.modules.configs import MlpNetConfig
from agilerl.modules.dummy import DummyEvolvable
from agilerl.utils.evolvable_networks import create_mlp, get_activation

IMAGE = spaces.Box(0, 1, (3, 8, 8))


class Custom(EvolvableModule):
    def __init__(self, width, device="cpu"):
        super().__init__(device)
        self.width = width
        self.net = nn.Linear(3, width)
        self.child = EvolvableMLP(3, 2, [32])
        self.rebuilds = []

    @mutation(MutationType.NODE)
    def widen(self):
        self.width += 1

    @mutation(MutationType.LAYER, note="outer")
    def widen_twice(self):
        self.widen()
        self.widen()

    def recreate_network(self, note=None):
        self.rebuilds.append(note)
        self.net = EvolvableModule.preserve_parameters(self.net, nn.Linear(3, self.width))


@pytest.mark.parametrize("shape", [(6,), (1, 6), (2, 3), (1, 2, 3)])
def test_mlp_takes_one_numpy_observation(shape):
    module, x = EvolvableMLP(6, 2, [8]), np.arange(6.0)
    expected = module.model(torch.tensor(x).float()[None])
    torch.testing.assert_close(module(x.reshape(shape)), expected)


@pytest.mark.parametrize("batch", [1, 3, 256])
def test_cnn_transposes_channels_last_images(batch):
    module, x = EvolvableCNN([3, 12, 20], 2, [4], [3], [1]), torch.rand(batch, 12, 20, 3)
    channels_first = x.permute(0, 3, 1, 2).contiguous()
    expected = module.model(channels_first)
    torch.testing.assert_close(module(x), expected)
    torch.testing.assert_close(module(channels_first), expected)
    torch.testing.assert_close(module(x[0].numpy()), expected[:1])


def test_multi_input_matches_nested_parts_by_key():
    inner = spaces.Tuple((IMAGE, spaces.Discrete(3)))
    space = spaces.Dict({"keys": IMAGE, "a.b": inner, "v": spaces.Box(0, 1, (2, 2))})
    module = EvolvableMultiInput(space, 5)
    x = {
        "v": torch.rand(2, 2, 2),
        "keys": torch.rand(2, 3, 8, 8),
        "a.b": (torch.rand(2, 3, 8, 8), torch.eye(3)[:2]),
    }
    replayed = dict(sorted(x.items())) | {"a.b": {f"tuple_obs_{i}": x["a.b"][i] for i in (1, 0)}}
    assert module.final_dense.in_features == 2 * 32 + 3 + 4
    torch.testing.assert_close(module(replayed), module(x))


@pytest.mark.parametrize("vector_space_mlp", [False, True])
def test_multi_input_latent_grows_and_shrinks_back_exactly(vector_space_mlp):
    space = spaces.Tuple((IMAGE, spaces.Box(0, 1, (4,)), IMAGE))
    module = EvolvableMultiInput(space, 5, vector_space_mlp=vector_space_mlp)
    x = (torch.rand(2, 3, 8, 8), torch.rand(2, 4), torch.rand(2, 3, 8, 8))
    before = module(x)
    for change, width in [(module.add_latent_node, 40), (module.remove_latent_node, 32)]:
        change(8)
        assert module.feature_net["2"].num_outputs == width
        torch.testing.assert_close(module(x), before)


def test_limits_bound_mutations_but_not_the_start():
    module = EvolvableMLP(3, 2, [8], max_hidden_layers=1, min_mlp_nodes=32, max_mlp_nodes=100)
    module.remove_node(0, 4)
    module.add_node(0, 93)
    assert module.hidden_size == [8]
    chosen = module.add_layer()
    assert module.hidden_size == [8 + chosen["numb_new_nodes"]]
    assert module.last_mutation_attr == "add_node"


def test_sizes_set_by_hand_take_effect_in_recreate_network():
    module = EvolvableMLP(3, 2, [8])
    first = module.model[0].weight
    module.hidden_size = [12, 5]
    module.recreate_network()
    assert module.get_output_dense().in_features == 5
    assert torch.equal(module.model[0].weight[:8], first)


def test_fixed_norm_weight_is_saved_and_defaults_to_ones():
    module = EvolvableMLP(3, 4, [8], output_layernorm=True)
    state = module.state_dict()
    state.pop("model.mlp_layer_norm_output.weight").fill_(2)
    module.load_state_dict(state)
    assert module.model.mlp_layer_norm_output.weight.tolist() == [1] * 4


def test_a_copy_leaves_behind_the_storage_that_its_tensors_were_views_of():
    module = EvolvableMLP(3, 4, [8], output_layernorm=True)
    module.model.mlp_layer_norm_output.weight = torch.ones(100, 4)[7]
    assert copy.deepcopy(module).model.mlp_layer_norm_output.weight.untyped_storage().size() == 16


def test_a_custom_module_is_rebuilt_once_after_the_outermost_mutation():
    module = Custom(4).eval()
    weight = module.net.weight.requires_grad_(False)
    module.widen_twice()
    assert module.rebuilds == ["outer"]
    assert module.init_dict == {"width": 6, "device": "cpu"}
    assert torch.equal(module.net.weight[:4], weight)
    assert not module.net.weight.requires_grad and not module.net.training


def test_children_mutate_under_dotted_names():
    module, calls = Custom(4), []
    module.register_mutation_hook(lambda: calls.append(module.last_mutation_attr))
    getattr(module, "child.add_node")(0, 16)
    assert module.child.hidden_size == [48]
    assert calls == ["child.add_node"]
    assert module.modules() == {"child": module.child}


def test_mutations_can_be_weighted_and_switched_off():
    module = Custom(4)
    odds = dict(zip(module.mutation_methods, module.get_mutation_probs(0.3), strict=True))
    assert odds["child.add_layer"] == pytest.approx(0.3 / 3)
    assert odds["widen"] == pytest.approx(0.7 / 3)
    module.disable_mutations(MutationType.LAYER)
    module.filter_mutation_methods("child")
    assert module.clone().mutation_methods == ["widen"]
    assert module.sample_mutation_method(0.9) == "widen"


def test_init_dict_follows_kwargs_to_the_base_class():
    class Deep(EvolvableMLP):
        def __init__(self, tag, **kwargs):
            super().__init__(**kwargs)
            self.tag = tag

    module = Deep("x", num_inputs=3, num_outputs=2, hidden_size=[8])
    assert Deep(**module.init_dict).init_dict == module.init_dict


def test_dummy_passes_through_and_never_mutates():
    inner = EvolvableMLP(3, 2, [8])
    dummy, x = DummyEvolvable("cpu", inner), torch.rand(2, 3)
    clone = dummy.clone()
    assert dummy.module is inner and clone.module is not inner
    assert dummy.mutation_methods == [] and dummy.activation is None
    assert dummy.hidden_size == [8]
    assert torch.equal(clone(x), inner(x))


def test_a_config_reads_as_a_dict(tmp_path):
    path = tmp_path / "net.yaml"
    path.write_text("NET_CONFIG:\n  hidden_size: [8]\n  activation: GELU\n")
    module = EvolvableMLP(3, 2, new_gelu=True, **MlpNetConfig.from_yaml(path))
    assert isinstance(module.model[2], NewGELU)
    assert module.min_mlp_nodes == 16


def test_output_vanish_scales_orthogonal_weights():
    weight = create_mlp(3, 2, [8], output_vanish=True)[-2].weight
    torch.testing.assert_close(weight @ weight.T, 2 * 0.1**2 * torch.eye(2))


def test_gumbel_softmax_samples_by_the_logits():
    torch.manual_seed(0)
    samples = get_activation("GumbelSoftmax")(torch.tensor([1.0, 3.0]).log().expand(4000, 2))
    assert samples.argmax(1).float().mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: EvolvableMLP(3, 2, [8], "relu"), "Did you mean 'ReLU'"),
        (lambda: EvolvableMLP(3, 2, 8), "hidden_size must be a list"),
        (lambda: EvolvableMLP(3, 2, [8, 0]), "at least 1, not 0"),
        (lambda: EvolvableMLP(3, 2, [8], min_mlp_nodes=600), "above max_mlp_nodes"),
        (lambda: EvolvableMLP(3, 2, [8], noisy=True, noise_std=-1), "noise_std must be"),
        (lambda: EvolvableMLP(3, 2, [8]).add_node(0, -4), "numb_new_nodes"),
        (lambda: EvolvableCNN([3, 8, 8], 2, [4, 4], [4, 4], [2, 1]), "input is 3x3"),
        (lambda: EvolvableCNN([3, 8, 8], 2, [4, 4], [3], [1]), "one entry per layer"),
        (lambda: EvolvableCNN([3, 8, 8], 2, [4], [3], [1], None, "Conv3d"), "Conv3d"),
        (lambda: EvolvableCNN([3, 8, 8], 2, [4], [3], [1])(torch.rand(8, 3, 8)), "takes images"),
        (lambda: EvolvableMultiInput(IMAGE, 2), "Dict or Tuple"),
        (lambda: EvolvableMultiInput(spaces.Dict(cam=IMAGE), 2, init_dicts={"can": {}}), "'cam'"),
        (lambda: MlpNetConfig.from_dict({"hiden_size": [8]}), "Did you mean 'hidden_size'"),
        (lambda: DummyEvolvable("cpu"), "needs a torch module"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(SettingError, match=message):
        build()
