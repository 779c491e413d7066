"""The evolvable residual network for images (arXiv:1512.03385)."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from agilerl.modules import _checks
from agilerl.modules._blocks import Reader, as_input
from agilerl.modules._inputs import as_images, check_image_shape
from agilerl.modules._origins import adopt
from agilerl.modules._residual import Parts, Residual, resize, without_weakest
from agilerl.modules.activations import get_activation
from agilerl.modules.base import Device, MutationType, mutation

__all__ = ["EvolvableResNet"]

_CHANNEL_STEPS = (8, 16, 32)


class _ResNetBlock(nn.Module):
    def __init__(self, channels: int, kernel: int, scale_factor: int) -> None:
        super().__init__()
        inner = scale_factor * channels
        self.conv1 = nn.Conv2d(channels, inner, kernel, bias=False)
        self.bn1 = nn.BatchNorm2d(inner)
        self.conv2 = nn.Conv2d(inner, channels, kernel, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        for layer in self.conv1, self.conv2:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        self.margins = ((kernel - 1) // 2, kernel // 2) * 2

    def forward(self, x: Tensor) -> Tensor:
        inner = self.bn1(self.conv1(self._padded(x))).relu()
        return (x + self.bn2(self.conv2(self._padded(inner)))).relu()

    def _padded(self, x: Tensor) -> Tensor:
        """The map keeps its size, by repeating its edges."""
        return F.pad(x, self.margins, "replicate")


class EvolvableResNet(Residual):
    """A strided convolution, `num_blocks` residual blocks and a linear layer, in `model`.

    A block is two padded convolutions with batch norm, and has `scale_factor` times as many
    channels between them. `input_shape` is (channels, height, width).
    """

    _LAYOUT = ("input_shape", "channel_size", "kernel_size", "stride_size", "scale_factor")

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        channel_size: int,
        kernel_size: int,
        stride_size: int,
        num_blocks: int,
        output_activation: str | None = None,
        scale_factor: int = 4,
        min_blocks: int = 1,
        max_blocks: int = 4,
        min_channel_size: int = 32,
        max_channel_size: int = 256,
        device: Device = "cpu",
        name: str = "resnet",
        random_seed: int | None = None,
    ) -> None:
        blocks = num_blocks, min_blocks, max_blocks
        super().__init__(num_outputs, output_activation, blocks, device, name, random_seed)
        self.input_shape = check_image_shape(input_shape)
        self.channel_size = _checks.size("A ResNet's channel_size", channel_size)
        self.kernel_size = _checks.size("A ResNet's kernel_size", kernel_size)
        self.stride_size = _checks.size("A ResNet's stride_size", stride_size)
        self.scale_factor = _checks.size("scale_factor", scale_factor)
        self.min_channel_size, self.max_channel_size = _checks.limits(
            "channel_size", min_channel_size, max_channel_size
        )
        self._build()

    def forward(self, x: Any) -> Tensor:
        """[batch, num_outputs] from one image or a batch, with channels first or last."""
        return self.model(as_images(as_input(x, self.model[0]), self.input_shape))

    @mutation(MutationType.LAYER)
    def add_block(self) -> dict[str, int] | None:
        """Add a block that adds nothing yet. At the limit, add channels."""
        if self.num_blocks >= self.max_blocks:
            return self.add_channel()
        new = self._new_block()
        new.bn2.weight.zero_()
        self._install([*self._blocks(), adopt(new, self.model[0])])
        return None

    @mutation(MutationType.LAYER)
    def remove_block(self) -> dict[str, int] | None:
        """Remove the block that adds least. At the limit, add channels."""
        if self.num_blocks <= self.min_blocks:
            return self.add_channel()
        blocks = self._blocks()
        added = [block.bn2.weight.norm() + block.bn2.bias.norm() for block in blocks]
        self._install(without_weakest(blocks, added))
        return None

    @mutation(MutationType.NODE)
    def add_channel(self, numb_new_channels: int | None = None) -> dict[str, int]:
        """Raise `channel_size`, keeping the outputs. Past the limit, do nothing."""
        count = self._pick_step("numb_new_channels", numb_new_channels, _CHANNEL_STEPS)
        if self.channel_size + count <= self.max_channel_size:
            self._resize(self.channel_size + count)
        return {"numb_new_channels": count}

    @mutation(MutationType.NODE)
    def remove_channel(self, numb_new_channels: int | None = None) -> dict[str, int]:
        """Drop the least used channels. Past the limit, do nothing."""
        count = self._pick_step("numb_new_channels", numb_new_channels, _CHANNEL_STEPS)
        if self.channel_size - count >= self.min_channel_size:
            self._resize(self.channel_size - count)
        return {"numb_new_channels": count}

    def _resize(self, channels: int) -> None:
        dense = self._output_block().layer
        writers = [self.model[0]]
        readers = [Reader(dense, span=dense.weight.shape[1] // self.channel_size)]
        for block in self._blocks():
            resize([block.conv1, block.bn1], [Reader(block.conv2)], self.scale_factor * channels)
            writers += block.conv2, block.bn2
            readers.append(Reader(block.conv1))
        resize(writers, readers, channels)
        self.channel_size = channels
        self._refresh()

    def _new_block(self) -> _ResNetBlock:
        return _ResNetBlock(self.channel_size, self.kernel_size, self.scale_factor)

    def _new_parts(self) -> Parts:
        (inputs, *sides), kernel, stride = self.input_shape, self.kernel_size, self.stride_size
        padding = (kernel - 1) // 2
        first = nn.Conv2d(inputs, self.channel_size, kernel, stride, padding, bias=False)
        nn.init.kaiming_normal_(first.weight, nonlinearity="relu")
        cells = math.prod((side + 2 * padding - kernel) // stride + 1 for side in sides)
        dense = nn.Linear(_checks.size("A map's size", cells) * self.channel_size, self.num_outputs)
        return [
            (f"{self.name}_conv_input", first),
            *self._numbered(self._new_block() for _ in range(self.num_blocks)),
            (f"{self.name}_flatten", nn.Flatten()),
            (f"{self.name}_linear_output", dense),
            (f"{self.name}_output_activation", get_activation(self.output_activation)),
        ]
