"""The evolvable convolutional network."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from agilerl.errors import SettingError, unknown_name
from agilerl.modules import _checks, _grow, _shrink
from agilerl.modules._blocks import Block, Conv, Reader, as_input, init_orthogonal, split
from agilerl.modules._inputs import as_images
from agilerl.modules._kernels import pick_side, resize_kernel, with_side
from agilerl.modules._stack import Stack
from agilerl.modules.base import Device, MutationType, mutation

__all__ = ["EvolvableCNN"]

_CHANNEL_STEPS = (8, 16, 32)
#: What each type of block takes.
_AXES = {
    "Conv1d": ("channels", "length"),
    "Conv2d": ("channels", "height", "width"),
    "Conv3d": ("channels", "depth", "height", "width"),
}
_Kernel = int | tuple[int, ...]


class EvolvableCNN(Stack):
    """Unpadded convolutions and then one linear layer, in `model`.

    `input_shape` is (channels, height, width), with a length instead for "Conv1d" and a depth too
    for "Conv3d". A kernel is a side, or a size for each axis. With a side, a first "Conv3d" layer
    takes in the whole depth. `layer_norm` means batch normalisation. The `min_` and `max_`
    arguments bound the mutations, not the starting size. `blended_layers` is `add_layer`'s record.
    """

    _LAYOUT = ("input_shape", "channel_size", "kernel_size", "stride_size")

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        channel_size: Sequence[int],
        kernel_size: Sequence[int | Sequence[int]],
        stride_size: Sequence[int],
        sample_input: Tensor | None = None,
        block_type: str = "Conv2d",
        activation: str = "ReLU",
        output_activation: str | None = None,
        min_hidden_layers: int = 1,
        max_hidden_layers: int = 6,
        min_channel_size: int = 16,
        max_channel_size: int = 256,
        layer_norm: bool = False,
        init_layers: bool = True,
        device: Device = "cpu",
        name: str = "cnn",
        random_seed: int | None = None,
        *,
        blended_layers: Sequence[int] = (),
    ) -> None:
        super().__init__(device, random_seed)
        self.input_shape = _input_shape(input_shape, sample_input, block_type)
        self.num_outputs = _checks.size("num_outputs", num_outputs)
        self.channel_size = _checks.sizes("channel_size", channel_size)
        self.kernel_size = _kernel_sizes(kernel_size, len(self.input_shape) - 1)
        self.stride_size = _checks.sizes("stride_size", stride_size)
        self.min_hidden_layers, self.max_hidden_layers = _checks.limits(
            "hidden_layers", min_hidden_layers, max_hidden_layers
        )
        self.min_channel_size, self.max_channel_size = _checks.limits(
            "channel_size", min_channel_size, max_channel_size
        )
        self.sample_input, self.block_type = None, block_type
        self.activation, self.output_activation = activation, output_activation
        self.layer_norm, self.init_layers, self.name = layer_norm, init_layers, name
        self.blended_layers = list(blended_layers)
        self._build()

    def forward(self, x: Any) -> Tensor:
        """[batch, num_outputs] from one image or a batch, with channels first or last."""
        return self.model(as_images(as_input(x, next(iter(self.model))), self.input_shape))

    @mutation(MutationType.LAYER)
    def add_layer(self) -> dict[str, int] | None:
        """Add a 1x1 convolution, keeping the outputs. At the limit, add channels."""
        if len(self.channel_size) >= self.max_hidden_layers:
            return self.add_channel()
        *hidden, dense = split(self.model)
        new = _grow.deepen(hidden[-1], self._make_activation(self.activation))
        self._install([*hidden, new, dense])
        return None

    @mutation(MutationType.LAYER)
    def remove_layer(self) -> dict[str, int] | None:
        """Fold the last convolution into the linear layer. At the limit, add channels."""
        if len(self.channel_size) <= self.min_hidden_layers:
            return self.add_channel()
        *hidden, last, dense = split(self.model)
        _shrink.drop_convolution(last, dense, self._maps(self._kernels())[-2])
        self._install([*hidden, dense])
        return None

    @mutation(MutationType.NODE)
    def change_kernel(
        self, kernel_size: int | None = None, hidden_layer: int | None = None
    ) -> dict[str, int]:
        """Pad or crop a layer's kernel. One that would not fit the maps changes nothing."""
        layer = self._pick_layer(hidden_layer, len(self.channel_size))
        kernels = self._kernels()
        old = kernels[layer]

        def last_map(side: int) -> tuple[int, ...]:
            return self._maps([*kernels[:layer], with_side(old, side), *kernels[layer + 1 :]])[-1]

        if kernel_size is None:
            kernel_size = pick_side(old[-1], lambda side: min(last_map(side)) >= 1, self.rng)
        new = _checks.size("kernel_size", kernel_size)
        if new != old[-1] and min(after := last_map(new)) >= 1:
            blocks, before = split(self.model), self._maps(kernels)[-1]
            convolution = blocks[layer].layer
            assert isinstance(convolution, Conv)
            resize_kernel(convolution, with_side(old, new), blocks[-1].layer, before, after)
            self._install(blocks)
        return {"hidden_layer": layer, "kernel_size": new}

    @mutation(MutationType.NODE)
    def add_channel(
        self, hidden_layer: int | None = None, numb_new_channels: int | None = None
    ) -> dict[str, int]:
        """Add channels to a layer, keeping the outputs. Past the limit, do nothing."""
        layer = self._pick_layer(hidden_layer, len(self.channel_size))
        count = self._pick_step("numb_new_channels", numb_new_channels, _CHANNEL_STEPS)
        if self.channel_size[layer] + count <= self.max_channel_size:
            blocks = split(self.model)
            _grow.widen(blocks[layer], [_reader(blocks, layer)], count)
            self._install(blocks)
        return {"hidden_layer": layer, "numb_new_channels": count}

    @mutation(MutationType.NODE)
    def remove_channel(
        self, hidden_layer: int | None = None, numb_new_channels: int | None = None
    ) -> dict[str, int]:
        """Drop a layer's least used channels. Past the limit, do nothing."""
        layer = self._pick_layer(hidden_layer, len(self.channel_size))
        count = self._pick_step("numb_new_channels", numb_new_channels, _CHANNEL_STEPS)
        if self.channel_size[layer] - count >= self.min_channel_size:
            blocks = split(self.model)
            _shrink.narrow(blocks[layer], [_reader(blocks, layer)], count, None)
            self._install(blocks)
        return {"hidden_layer": layer, "numb_new_channels": count}

    def _kernels(self) -> list[tuple[int, ...]]:
        """Each layer's kernel, with a size for each axis."""
        kernels = enumerate(self.kernel_size)
        return [self._spread(k, i) if isinstance(k, int) else tuple(k) for i, k in kernels]

    def _spread(self, side: int, layer: int) -> tuple[int, ...]:
        sides = self.input_shape[1:]
        return with_side(sides if layer == 0 else [1] * len(sides), side)

    def _maps(self, kernels: Sequence[Sequence[int]]) -> list[tuple[int, ...]]:
        """The shape of the input, and of each layer's output."""
        maps = [tuple(self.input_shape)]
        for channels, kernel, stride in zip(
            self.channel_size, kernels, self.stride_size, strict=True
        ):
            axes = zip(maps[-1][1:], kernel, strict=True)
            maps.append((channels, *((side - size) // stride + 1 for side, size in axes)))
        return maps

    def _new_blocks(self) -> list[Block]:
        if not len(self.channel_size) == len(self.kernel_size) == len(self.stride_size):
            raise SettingError(
                f"channel_size {self.channel_size}, kernel_size {self.kernel_size} and "
                f"stride_size {self.stride_size} must each have one entry per layer."
            )
        maps, blocks = self._maps(self._kernels()), []
        for i, (kernel, stride) in enumerate(zip(self._kernels(), self.stride_size, strict=True)):
            (inputs, *sides), channels = maps[i], self.channel_size[i]
            if min(maps[i + 1]) < 1:
                raise SettingError(
                    f"kernel_size[{i}] is {self.kernel_size[i]}, but that layer's input is "
                    f"{'x'.join(map(str, sides))} (the image is {self.input_shape}, channels "
                    "first). Use smaller kernels or strides, or fewer layers."
                )
            norm = getattr(nn, f"BatchNorm{len(sides)}d")(channels) if self.layer_norm else None
            layer = getattr(nn, self.block_type)(inputs, channels, kernel, stride)
            blocks.append(Block(layer, norm, self._hidden_activation(i)))
            if self.init_layers:
                init_orthogonal(blocks[-1])
        dense = nn.Linear(math.prod(maps[-1]), self.num_outputs)
        return [*blocks, Block(dense, None, self._make_activation(self.output_activation))]

    def _read_sizes(self, hidden: list[Block]) -> None:
        layers = [block.layer for block in hidden if isinstance(block.layer, Conv)]
        self.channel_size = [layer.out_channels for layer in layers]
        kernels = enumerate(layer.kernel_size for layer in layers)
        self.kernel_size = [k[-1] if k == self._spread(k[-1], i) else k for i, k in kernels]
        self.stride_size = [layer.stride[0] for layer in layers]

    def _named(self, blocks: list[Block]) -> list[tuple[str, nn.Module]]:
        *hidden, dense = blocks
        kinds = ("conv_layer", "layer_norm", "activation")
        return [
            *(
                part
                for label, block in enumerate(hidden, 1)
                for part in block.named(*(f"{self.name}_{kind}_{label}" for kind in kinds))
            ),
            (f"{self.name}_flatten", nn.Flatten().train(self.training)),
            (f"{self.name}_linear_output", dense.layer),
            (f"{self.name}_output_activation", dense.activation),
        ]


def _input_shape(given: Sequence[int], sample: Tensor | None, block_type: str) -> list[int]:
    if block_type not in _AXES:
        raise unknown_name("block_type", block_type, _AXES)
    shape, axes = _checks.sizes("input_shape", given), _AXES[block_type]
    if block_type == "Conv3d" and len(shape) == 3 and sample is not None and sample.ndim > 3:
        shape.insert(1, sample.shape[-3])
    if len(shape) != len(axes):
        raise SettingError(
            f"For {block_type}, input_shape must be ({', '.join(axes)}), not {given}."
        )
    if sample is not None and list(sample.shape[-len(axes) :]) != shape:
        raise SettingError(
            f"sample_input has shape {tuple(sample.shape)}, but input_shape is {given}. It is not "
            "needed: leave it out."
        )
    return shape


def _kernel_sizes(given: Any, axes: int) -> list[_Kernel]:
    if not isinstance(given, (list, tuple)) or not any(isinstance(k, Sequence) for k in given):
        return [*_checks.sizes("kernel_size", given)]
    kernels: list[_Kernel] = []
    for kernel in given:
        sizes = _checks.sizes("kernel_size", kernel if isinstance(kernel, Sequence) else [kernel])
        if len(sizes) not in (1, axes):
            raise SettingError(f"The kernel {kernel} must be one side, or {axes} sizes.")
        kernels.append(sizes[0] if len(sizes) == 1 else tuple(sizes))
    return kernels


def _reader(blocks: list[Block], layer: int) -> Reader:
    """The layer after `layer`. The linear one has a column for each cell of each channel."""
    following = blocks[layer + 1].layer
    return Reader(following, span=following.weight.shape[1] // blocks[layer].width)
