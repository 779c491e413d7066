"""CNNs over one and three axes, and kernels that are not square."""

import pytest
import torch

from agilerl.errors import SettingError
from agilerl.modules import EvolvableCNN
from tests.modules.test_growth import worn

CASES = {
    "Conv1d": ([3, 15], [3, 2], [(3,), (2,)]),
    "Conv2d": ([3, 12, 15], [(1, 4), 2], [(1, 4), (2, 2)]),
    "Conv3d": ([3, 4, 12, 15], [3, 2], [(4, 3, 3), (1, 2, 2)]),
}


def cnn(block_type, **settings):
    shape, kernels, _ = CASES[block_type]
    module = EvolvableCNN(shape, 4, [8, 8], kernels, [1, 2], block_type=block_type, **settings)
    return worn(module), torch.rand(6, *shape)


@pytest.mark.parametrize("block_type", CASES)
def test_growth_is_exact_and_init_dict_follows(block_type):
    module, x = cnn(block_type, layer_norm=True)
    assert module._kernels() == CASES[block_type][2]
    module(x)
    before = module.eval()(x)
    for grow in module.add_channel, module.add_layer, module.add_channel:
        grow()
    torch.testing.assert_close(module(x), before, atol=1e-5, rtol=0)
    for method in module.mutation_methods * 2:
        getattr(module, method)()
    rebuilt = EvolvableCNN(**module.init_dict).eval()
    rebuilt.load_state_dict(module.state_dict())
    torch.testing.assert_close(rebuilt(x), module(x))


@pytest.mark.parametrize("block_type", CASES)
def test_removing_a_linear_convolution_is_exact(block_type):
    module, x = cnn(block_type, activation="Identity")
    before = module(x)
    module.remove_layer()
    torch.testing.assert_close(module(x), before, atol=1e-4, rtol=0)


def test_a_sample_gives_the_depth():
    module = EvolvableCNN([3, 8, 8], 2, [4], [3], [1], torch.zeros(1, 3, 2, 8, 8), "Conv3d")
    assert module(torch.rand(3, 2, 8, 8)).shape == (1, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"block_type": "conv2d"}, "Did you mean 'Conv2d'"),
        ({"block_type": "Conv1d"}, r"\(channels, length\)"),
        ({"kernel_size": [(1, 2, 3)]}, "one side, or 2 sizes"),
        ({"kernel_size": [(1, 9)]}, "input is 8x8"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(SettingError, match=message):
        EvolvableCNN([3, 8, 8], 2, [4], stride_size=[1], **{"kernel_size": [3]} | settings)
