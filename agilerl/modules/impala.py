"""The residual network of IMPALA (arXiv:1802.01561, figure 3), which is usual for Procgen."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from agilerl.modules import _checks
from agilerl.modules._blocks import Reader, as_input
from agilerl.modules._inputs import as_images, check_image_shape
from agilerl.modules._origins import adopt
from agilerl.modules._residual import Parts, Residual, resize, without_weakest
from agilerl.modules.activations import get_activation
from agilerl.modules.base import Device, MutationType, mutation

__all__ = ["EvolvableIMPALA"]

_CHANNEL_STEPS = (8, 16, 32)


class _ImpalaBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(self.conv1(x.relu()).relu())


class _Stage(nn.Module):
    def __init__(self, inputs: int, channels: int, blocks: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, channels, 3, padding=1)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.blocks = nn.Sequential(*(_ImpalaBlock(channels) for _ in range(blocks)))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(self.pool(self.conv(x)))


class EvolvableIMPALA(Residual):
    """A stage for each entry of `channel_size`, then a ReLU and a linear layer, in `model`.

    A stage is a 3x3 convolution, a max-pool that halves the map, and `num_blocks` residual blocks.
    `input_shape` is (channels, height, width).
    """

    _LAYOUT = ("input_shape", "channel_size")

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        channel_size: Sequence[int] = (16, 32, 32),
        num_blocks: int = 2,
        output_activation: str | None = "ReLU",
        min_blocks: int = 1,
        max_blocks: int = 4,
        min_channel_size: int = 16,
        max_channel_size: int = 256,
        device: Device = "cpu",
        name: str = "impala",
        random_seed: int | None = None,
    ) -> None:
        blocks = num_blocks, min_blocks, max_blocks
        super().__init__(num_outputs, output_activation, blocks, device, name, random_seed)
        self.input_shape = check_image_shape(input_shape)
        self.channel_size = _checks.sizes("channel_size", channel_size)
        self.min_channel_size, self.max_channel_size = _checks.limits(
            "channel_size", min_channel_size, max_channel_size
        )
        self._build()

    def forward(self, x: Any) -> Tensor:
        """[batch, num_outputs] from one image or a batch, with channels first or last."""
        return self.model(as_images(as_input(x, self.model[0]), self.input_shape))

    @mutation(MutationType.LAYER)
    def add_block(self) -> dict[str, int] | None:
        """Add to each stage a block that adds nothing yet. At the limit, add channels."""
        if self.num_blocks >= self.max_blocks:
            return self.add_channel()
        for stage, channels in zip(self._stages(), self.channel_size, strict=True):
            new = _ImpalaBlock(channels)
            for parameter in new.conv2.parameters():
                parameter.zero_()
            stage.blocks.append(adopt(new, stage))
        self.num_blocks += 1
        self._refresh()
        return None

    @mutation(MutationType.LAYER)
    def remove_block(self) -> dict[str, int] | None:
        """Remove from each stage the block with the least weight. At the limit, add channels."""
        if self.num_blocks <= self.min_blocks:
            return self.add_channel()
        for stage in self._stages():
            added = [b.conv1.weight.norm() * b.conv2.weight.norm() for b in stage.blocks]
            stage.blocks = nn.Sequential(*without_weakest(stage.blocks, added))
            stage.blocks.training = self.training
        self.num_blocks -= 1
        self._refresh()
        return None

    @mutation(MutationType.NODE)
    def add_channel(
        self, hidden_layer: int | None = None, numb_new_channels: int | None = None
    ) -> dict[str, int]:
        """Add channels to the stage `hidden_layer`, keeping the outputs, up to the limit."""
        stage = self._pick_layer(hidden_layer, len(self.channel_size))
        count = self._pick_step("numb_new_channels", numb_new_channels, _CHANNEL_STEPS)
        if self.channel_size[stage] + count <= self.max_channel_size:
            self._resize(stage, self.channel_size[stage] + count)
        return {"hidden_layer": stage, "numb_new_channels": count}

    @mutation(MutationType.NODE)
    def remove_channel(
        self, hidden_layer: int | None = None, numb_new_channels: int | None = None
    ) -> dict[str, int]:
        """Drop a stage's least used channels. Past the limit, do nothing."""
        stage = self._pick_layer(hidden_layer, len(self.channel_size))
        count = self._pick_step("numb_new_channels", numb_new_channels, _CHANNEL_STEPS)
        if self.channel_size[stage] - count >= self.min_channel_size:
            self._resize(stage, self.channel_size[stage] - count)
        return {"hidden_layer": stage, "numb_new_channels": count}

    def _stages(self) -> list[Any]:
        return list(self.model)[: len(self.channel_size)]

    def _resize(self, position: int, channels: int) -> None:
        stage, *later = self._stages()[position:]
        onward = later[0].conv if later else self._output_block().layer
        writers = [stage.conv]
        readers = [Reader(onward, span=onward.weight.shape[1] // self.channel_size[position])]
        for block in stage.blocks:
            resize([block.conv1], [Reader(block.conv2)], channels)
            writers.append(block.conv2)
            readers.append(Reader(block.conv1))
        resize(writers, readers, channels)
        self.channel_size[position] = channels
        self._refresh()

    def _new_parts(self) -> Parts:
        (inputs, *sides), name = self.input_shape, self.name
        stages = [_Stage(*pair, self.num_blocks) for pair in pairwise([inputs, *self.channel_size])]
        cells = math.prod(-(-side // 2 ** len(stages)) for side in sides)
        return [
            *((f"{name}_stage_{i}", stage) for i, stage in enumerate(stages, 1)),
            (f"{name}_flatten", nn.Flatten()),
            (f"{name}_activation", nn.ReLU()),
            (f"{name}_linear_output", nn.Linear(cells * self.channel_size[-1], self.num_outputs)),
            (f"{name}_output_activation", get_activation(self.output_activation)),
        ]
