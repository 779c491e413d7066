"""AgileRL's `MakeEvolvable` saves a list of layers in place of the user's network."""

import re
import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from agilerl.errors import CheckpointError
from agilerl.modules.activations import get_activation
from agilerl.wrappers.make_evolvable import MakeEvolvable

_TORCH: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d),
        *(nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d, nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d),
        nn.LayerNorm,
    )
}
_KEY = re.compile(r"(feature|value)_net\.\1_(\w+?)_(\d+|output)\.(\w+)")
_ROLES = {"conv_layer": "layer", "linear_layer": "layer", "layer_norm": "norm"}


def build(**saved: Any) -> MakeEvolvable:
    if saved["rainbow"]:
        raise CheckpointError(
            "It has a MakeEvolvable with rainbow=True, whose head is laid out differently here."
        )
    first, mutated = saved["mlp_layer_info"].get("activation_layers", {}), saved["mlp_activation"]
    if any(i < len(saved["hidden_size"]) and name != mutated for i, name in first.items()):
        warnings.warn(
            f"A mutation gave a MakeEvolvable the activation {mutated}, which it has here. AgileRL "
            "applies that at the next clone or change of architecture, so if the agent was saved "
            "before either, its outputs differ.",
            stacklevel=2,
        )
    return MakeEvolvable(_Original(saved), saved["input_tensor"], saved["secondary_input_tensor"])


def rename(key: str, saved: dict[str, Any]) -> str:
    """Our key. AgileRL's `feature_net` is a CNN's convolutions, or all of an MLP."""
    if not (match := _KEY.fullmatch(key)):
        return key
    net, role, number, tensor = match.groups()
    kind = "conv" if net == "feature" and saved["cnn_layer_info"] else "linear"
    position = len(saved["hidden_size"]) if number == "output" else int(number)
    return f"model.{kind}_{_ROLES.get(role, role)}_{position + 1}.{tensor}"


class _Original(nn.Module):
    """A network like the one that the user wrapped, as it is after its mutations."""

    def __init__(self, saved: dict[str, Any]) -> None:
        super().__init__()
        self.features = nn.Sequential(*_convolutions(saved), nn.Flatten())
        inputs = saved["input_tensor"], saved["secondary_input_tensor"]
        self.dense = nn.Sequential(*_dense(saved, self.eval()._joined(*inputs).shape[1]))

    def forward(self, x: Tensor, beside: Tensor | None = None) -> Tensor:
        return self.dense(self._joined(x, beside))

    def _joined(self, x: Tensor, beside: Tensor | None) -> Tensor:
        x = self.features(torch.atleast_2d(x))
        return x if beside is None else torch.cat([x, beside.reshape(len(x), -1)], 1)


def _convolutions(saved: dict[str, Any]) -> Iterator[nn.Module]:
    if not (info := saved["cnn_layer_info"]):
        return
    for i, sizes in enumerate(pairwise([saved["in_channels"], *saved["channel_size"]])):
        shape = (saved[name][i] for name in ("kernel_size", "stride_size", "padding"))
        yield _torch(info["conv_layer_type"])(*map(int, sizes), *shape)
        yield from _norm(info, i, int(sizes[1]))
        yield get_activation(info.get("activation_layers", {}).get(i))
        if pool := info.get("pooling_layers", {}).get(i):
            yield _torch(pool["name"])(pool["kernel"], pool["stride"], pool["padding"])


def _dense(saved: dict[str, Any], inputs: int) -> Iterator[nn.Module]:
    info = saved["mlp_layer_info"]
    *hidden, outputs = map(int, [inputs, *saved["hidden_size"], saved["num_outputs"]])
    for i, sizes in enumerate(pairwise(hidden)):
        yield nn.Linear(*sizes)
        yield from _norm(info, i, sizes[1])
        if i in info.get("activation_layers", {}):  # whichever one that names
            yield get_activation(saved["mlp_activation"])
    yield nn.Linear(hidden[-1], outputs)
    yield get_activation(saved["mlp_output_activation"])


def _norm(info: dict[str, Any], layer: int, width: int) -> Iterator[nn.Module]:
    if norm := info.get("norm_layers", {}).get(layer):
        yield _torch(norm)(width)


def _torch(name: str) -> Any:
    if name not in _TORCH:
        raise CheckpointError(f"Its MakeEvolvable has a {name} layer, which ours cannot mutate.")
    return _TORCH[name]
