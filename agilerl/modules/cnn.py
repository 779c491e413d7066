"""The evolvable convolutional network."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from agilerl.errors import SettingError
from agilerl.modules import _checks, _grow, _shrink
from agilerl.modules._blocks import Block, Reader, as_input, init_orthogonal, split
from agilerl.modules._origins import Origin, leading, rearrange
from agilerl.modules._stack import Stack
from agilerl.modules.base import Device, MutationType, mutation

__all__ = ["EvolvableCNN"]

_CHANNEL_STEPS = (8, 16, 32)
_LARGEST_NEW_KERNEL = 9
# A CPU trains about a tenth faster with channels last in memory, on batches of this many numbers.
# Smaller batches, and passes without gradients, lose more to the conversion than they gain.
_CHANNELS_LAST_FROM = 2**17


class EvolvableCNN(Stack):
    """Unpadded convolutions and then one linear layer, in `model`.

    `input_shape` is (channels, height, width), and `layer_norm` means batch normalisation. The
    `min_` and `max_` arguments bound the mutations, not the starting size. `blended_layers` is
    `add_layer`'s record.
    """

    _LAYOUT = ("input_shape", "channel_size", "kernel_size", "stride_size")

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        channel_size: Sequence[int],
        kernel_size: Sequence[int],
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
        _checks.unavailable(block_type=block_type != "Conv2d" and block_type)
        self.input_shape = _checks.sizes("input_shape", input_shape)
        if len(self.input_shape) != 3:
            raise SettingError(f"input_shape must be (channels, height, width), not {input_shape}.")
        if sample_input is not None and list(sample_input.shape[-3:]) != self.input_shape:
            raise SettingError(
                f"sample_input has shape {tuple(sample_input.shape)}, but input_shape is "
                f"{input_shape}. It is not needed: leave it out."
            )
        self.num_outputs = _checks.size("num_outputs", num_outputs)
        self.channel_size = _checks.sizes("channel_size", channel_size)
        self.kernel_size = _checks.sizes("kernel_size", kernel_size)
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
        x = as_input(x, next(iter(self.model)))
        channels, height, width = self.input_shape
        if x.ndim == 3:
            x = x[None]
        if x.shape[1:] != (channels, height, width):
            if x.shape[1:] != (height, width, channels):
                raise SettingError(
                    f"The CNN takes images of shape {(channels, height, width)} or "
                    f"{(height, width, channels)}, but got a batch of shape {tuple(x.shape)}."
                )
            x = x.permute(0, 3, 1, 2)
        elif x.is_cpu and torch.is_grad_enabled() and x.numel() >= _CHANNELS_LAST_FROM:
            x = x.contiguous(memory_format=torch.channels_last)
        return self.model(x)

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
        _shrink.drop_convolution(last, dense, self._maps(self.kernel_size)[-2])
        self._install([*hidden, dense])
        return None

    @mutation(MutationType.NODE)
    def change_kernel(
        self, kernel_size: int | None = None, hidden_layer: int | None = None
    ) -> dict[str, int]:
        """Pad or crop a layer's kernel. One that would not fit the maps changes nothing."""
        layer = self._pick_layer(hidden_layer, len(self.channel_size))
        old = self.kernel_size[layer]
        if kernel_size is None:
            # A small step keeps most of what the kernel has learned.
            near = range(max(old - 2, 1), min(old + 2, max(old, _LARGEST_NEW_KERNEL)) + 1)
            options = [size for size in near if size != old and self._fits(layer, size)]
            kernel_size = int(self.rng.choice(options or [old]))
        new = _checks.size("kernel_size", kernel_size)
        if new != old and self._fits(layer, new):
            blocks = split(self.model)
            before = self._maps(self.kernel_size)[-1]
            self.kernel_size[layer] = new
            after = self._maps(self.kernel_size)[-1]
            # Kernels and maps keep their top left corners, so what remains still lines up.
            rearrange(blocks[layer].layer, "weight", (2, leading(old, new)), (3, leading(old, new)))
            cells = torch.arange(1, math.prod(before) + 1).view(before)
            moves = tuple((axis, leading(before[axis], after[axis])) for axis in (1, 2))
            rearrange(
                blocks[-1].layer, "weight", (1, Origin(cells, moves).carry(cells).flatten() - 1)
            )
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

    def _maps(self, kernels: Sequence[int]) -> list[tuple[int, int, int]]:
        """The shape of the input, and of each layer's output."""
        channels, height, width = self.input_shape
        maps = [(channels, height, width)]
        for channels, kernel, stride in zip(
            self.channel_size, kernels, self.stride_size, strict=True
        ):
            height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
            maps.append((channels, height, width))
        return maps

    def _fits(self, layer: int, kernel: int) -> bool:
        kernels = [*self.kernel_size[:layer], kernel, *self.kernel_size[layer + 1 :]]
        return min(self._maps(kernels)[-1]) >= 1

    def _new_blocks(self) -> list[Block]:
        if not len(self.channel_size) == len(self.kernel_size) == len(self.stride_size):
            raise SettingError(
                f"channel_size {self.channel_size}, kernel_size {self.kernel_size} and "
                f"stride_size {self.stride_size} must each have one entry per layer."
            )
        maps, blocks = self._maps(self.kernel_size), []
        for i, (kernel, stride) in enumerate(zip(self.kernel_size, self.stride_size, strict=True)):
            (inputs, height, width), channels = maps[i], self.channel_size[i]
            if kernel > min(height, width):
                raise SettingError(
                    f"kernel_size[{i}] is {kernel}, but that layer's input is {height}x{width} "
                    f"(the image is {self.input_shape}, channels first). Use smaller kernels or "
                    "strides, or fewer layers."
                )
            norm = nn.BatchNorm2d(channels) if self.layer_norm else None
            layer = nn.Conv2d(inputs, channels, kernel, stride)
            blocks.append(Block(layer, norm, self._hidden_activation(i)))
            if self.init_layers:
                init_orthogonal(blocks[-1])
        dense = nn.Linear(math.prod(maps[-1]), self.num_outputs)
        return [*blocks, Block(dense, None, self._make_activation(self.output_activation))]

    def _read_sizes(self, hidden: list[Block]) -> None:
        layers = [block.layer for block in hidden if isinstance(block.layer, nn.Conv2d)]
        self.channel_size = [layer.out_channels for layer in layers]
        self.kernel_size = [layer.kernel_size[0] for layer in layers]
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


def _reader(blocks: list[Block], layer: int) -> Reader:
    """The layer after `layer`. The linear one has a column for each cell of each channel."""
    following = blocks[layer + 1].layer
    return Reader(following, span=following.weight.shape[1] // blocks[layer].width)
