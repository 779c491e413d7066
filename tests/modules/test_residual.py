"""SimBa, ResNet and IMPALA: what they compute, how they mutate, and as an agent's encoder."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.nn import functional as F

from agilerl.algorithms.core._grouping import form_groups
from agilerl.errors import SettingError
from agilerl.hpo._surgery import change_architecture
from agilerl.modules import EvolvableIMPALA, EvolvableResNet, EvolvableSimBa
from agilerl.networks import QNetwork
from tests.agents import CHOICE, SUBJECTS, VECTOR, assert_same, observations, snapshot
from tests.modules.test_growth import fit, relative_change, worn

IMAGE = spaces.Box(0, 255, (9, 12, 3), np.uint8)
SMALL = {"min_channel_size": 2}
MODULES = {
    "simba": (lambda: EvolvableSimBa(6, 3, 16, 2, min_mlp_nodes=4), (64, 6)),
    "resnet": (lambda: EvolvableResNet([3, 9, 12], 3, 4, 3, 2, 2, None, 2, **SMALL), (8, 3, 9, 12)),
    "even": (lambda: EvolvableResNet([3, 9, 12], 3, 4, 4, 1, 1, None, 1, **SMALL), (8, 3, 9, 12)),
    "impala": (lambda: EvolvableIMPALA([3, 9, 12], 3, [4, 6], 1, None, **SMALL), (8, 3, 9, 12)),
}
ENCODERS = {
    "simba": (VECTOR, {"simba": True, "encoder_config": {"hidden_size": 16}}),
    "resnet": (IMAGE, {"encoder_cls": "ResNet", "encoder_config": {"channel_size": 4}}),
    "impala": (IMAGE, {"encoder_cls": "IMPALA", "encoder_config": {"channel_size": [4, 4]}}),
}


@pytest.fixture(params=MODULES)
def case(request):
    build, shape = MODULES[request.param]
    return worn(build()), torch.randn(shape)


def widths(module):
    """Calls that add eight units, and take them away again."""
    if isinstance(module, EvolvableSimBa):
        return lambda: module.add_node(8), lambda: module.remove_node(8)
    arguments = (0, 8) if isinstance(module, EvolvableIMPALA) else (8,)
    return lambda: module.add_channel(*arguments), lambda: module.remove_channel(*arguments)


def test_simba_is_pre_norm_residual_blocks_and_a_last_norm():
    module, x = worn(EvolvableSimBa(6, 3, 8, 1, "Tanh")), torch.randn(5, 6)
    first, block, norm, last, _ = module.model
    stream = first(x)
    stream = stream + block.linear2(F.relu(block.linear1(block.layer_norm(stream))))
    assert block.linear1.weight.shape == (32, 8)
    torch.testing.assert_close(module(x), last(norm(stream)).tanh())


def test_impala_has_the_size_of_the_papers_network():
    module = EvolvableIMPALA([3, 64, 64], 256)
    # 3x3 convolutions: 3>16, four 16>16, 16>32 and nine 32>32. Then 32 * 8 * 8 > 256.
    expected = 448 + 4 * 2320 + 4640 + 9 * 9248 + 2049 * 256
    assert sum(parameter.numel() for parameter in module.parameters()) == expected
    assert module(torch.rand(2, 64, 64, 3)).shape == (2, 256)


@pytest.mark.parametrize("training", [True, False])
def test_growth_is_exact(case, training):
    module, x = case
    module(x)  # batch norms get statistics
    before, size = module.train(training)(x), sum(p.numel() for p in module.parameters())
    for grow in widths(module)[0], module.add_block, widths(module)[0]:
        grow()
        torch.testing.assert_close(module(x), before, atol=2e-5, rtol=1e-5)
        assert size < (size := sum(p.numel() for p in module.parameters()))
    assert {part.training for part in module.torch_modules()} == {training}


def test_shrinking_undoes_growth(case):
    module, x = case
    before, settings = module.eval()(x), module.init_dict
    for change in *widths(module), module.add_block, module.remove_block:
        change()
    assert module.init_dict == settings
    assert relative_change(module(x), before) < 2e-3


def test_every_new_weight_learns(case):
    module, x = case
    widths(module)[0]()
    module.add_block()
    before = [parameter.clone() for parameter in module.parameters()]
    fit(module, x, torch.randn(len(x), 3), 6)
    for old, new in zip(before, module.parameters(), strict=True):
        assert (old != new).float().mean() > 0.5
        assert new.ndim == 1 or len(new.flatten(1).unique(dim=0)) > 0.9 * len(new)


def test_simba_loses_less_by_narrowing_than_by_cutting_its_last_nodes():
    module, x = worn(EvolvableSimBa(6, 3, 64, 2)), torch.randn(256, 6)
    before, cut = module(x), module.clone()
    cut.hidden_size -= 16
    cut.recreate_network()
    module.remove_node(16)
    assert relative_change(module(x), before) < 0.5 * relative_change(cut(x), before)


def test_init_dict_rebuilds_a_mutated_module(case):
    module, x = case
    for method in module.mutation_methods * 2:
        getattr(module, method)()
    module.change_activation("ELU", output=True)
    rebuilt = type(module)(**module.init_dict)
    rebuilt.load_state_dict(module.state_dict())
    torch.testing.assert_close(rebuilt.eval()(x), module.eval()(x))


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
@pytest.mark.parametrize(("space", "config"), ENCODERS.values(), ids=ENCODERS)
def test_an_agent_keeps_outputs_and_moments_as_its_encoder_grows(
    algorithm, space, config, tmp_path
):
    subject = SUBJECTS[algorithm]
    agent = subject.practise(subject.make(space, net_config=config))
    obs = agent.preprocess_observation(observations(space, 6))
    expected, before = subject.answers(agent, obs), snapshot(agent)
    (wider,) = [method for method in agent.actor.mutation_methods if "encoder.add" in method]
    for method in wider, "add_latent_node":
        assert change_architecture(agent, method) == method
    for name, outputs in subject.answers(agent, obs).items():
        # Under SimBa's layer norms a target stays only near, compared with how far it lags.
        lag = (expected[name] - expected["actor"]).abs().max() * (name == "actor_target")
        assert (outputs - expected[name]).abs().max() < 2e-5 + 0.5 * lag * ("simba" in config)
    after = snapshot(agent)
    for name in (name for name in before if "/" in name):
        assert torch.equal(after[name][tuple(map(slice, before[name].shape))], before[name]), name
    subject.practise(agent).save_checkpoint(tmp_path / "agent")
    assert_same(loaded := subject.cls.load(tmp_path / "agent"), agent)
    assert len(form_groups([loaded, subject.make(space, net_config=config)])) == 1


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (VECTOR, {"simba": True, "encoder_config": {"hidden_size": [64]}}, "whole number"),
        (IMAGE, {"encoder_cls": "Resnet"}, "Did you mean 'ResNet'"),
        (IMAGE, {"encoder_cls": "ResNet", "encoder_config": {"channel_size": [8]}}, "whole number"),
        (VECTOR, {"encoder_cls": "IMPALA"}, "takes images"),
    ],
)
def test_bad_settings_are_named(space, settings, message):
    with pytest.raises(SettingError, match=message):
        QNetwork(space, CHOICE, **settings)


def test_simba_on_images_is_not_ignored_in_silence():
    with pytest.warns(UserWarning, match="simba is not used"):
        QNetwork(IMAGE, CHOICE, simba=True)
