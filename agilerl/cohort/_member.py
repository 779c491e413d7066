"""What a cohort needs from an agent, and the optimizer that an agent carries."""

import inspect
from collections.abc import Iterable
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer


class Replicas(Protocol):
    """The processes that train copies of one agent, each on batches of its own."""

    def average_(self, tensor: Tensor) -> None:
        """Replace `tensor`, which is contiguous, with its mean over the processes."""


class Member(Protocol):
    backend: str
    precision: str
    batch_size: int
    _replicas: Replicas | None

    @property
    def torch_device(self) -> torch.device: ...

    def _networks(self) -> dict[str, nn.Module]: ...

    def _optimizers(self) -> dict[str, Optimizer]: ...

    def _targets(self) -> dict[str, str]:
        """The name of each target network, and of the network that it follows."""


class Adam(torch.optim.Adam):
    """Torch's Adam. A cohort moves its state into the arena and takes its steps for it."""

    # Torch's own is wrapped to hide it from the compiler, and the wrapper imports the compiler:
    # 1.5 s and 80 MB that nothing here uses.
    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)

    @property
    def optimizer(self) -> "Adam":
        """AgileRL wraps its optimizers, and scripts reach through the wrapper with this."""
        return self


def unique_parameters(networks: Iterable[nn.Module]) -> list[nn.Parameter]:
    return list(nn.ModuleList(networks).parameters())


def float_tensors(network: nn.Module) -> list[Tensor]:
    """Everything that a target network follows: parameters, then floating-point buffers."""
    return [*network.parameters(), *(b for b in network.buffers() if b.is_floating_point())]


def trained_by(member: Member, optimizer: Optimizer) -> list[str]:
    """The names of the networks that have a parameter in `optimizer`."""
    held = {id(p) for group in optimizer.param_groups for p in group["params"]}
    networks = member._networks()
    return [name for name in networks if any(id(p) in held for p in networks[name].parameters())]
