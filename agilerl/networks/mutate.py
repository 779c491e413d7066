"""One architecture mutation across an agent's networks, with a record of what moved where."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from agilerl.errors import unknown_name
from agilerl.modules._origins import Journal, Origin, named_tensors, overlap, recording
from agilerl.modules.base import EvolvableModule
from agilerl.networks.base import EvolvableNetwork

__all__ = ["Change", "Origin", "mutate_together"]

_LATENT_METHODS = ("add_latent_node", "remove_latent_node")


class Change:
    """What a mutation did. `method` is the one really applied, or None if nothing changed."""

    def __init__(self, method: str | None, origins: Journal) -> None:
        self.method = method
        self._origins = origins

    def origin(self, tensor: Tensor) -> Origin | None:
        """Where a parameter or buffer of the mutated networks came from. None if it is new."""
        return self._origins[tensor]


def mutate_together(networks: Sequence[EvolvableModule], method: str, **kwargs: Any) -> Change:
    """Apply `method` to the first network, and with the same arguments to the others that have it.

    A shared module changes once, and every head on a shared encoder follows its latent width. If
    the first network does not change, as at a size limit, no other does.
    """
    leader, *others = networks
    if method not in leader.mutation_methods:
        raise unknown_name("mutation method", method, leader.mutation_methods)
    before = [named_tensors(network) for network in networks]
    architecture = _architecture(leader)
    applied: str | None = None
    with recording() as journal:
        done: list[EvolvableModule] = []
        chosen = _apply(leader, method, kwargs, networks, done)
        if _architecture(leader) != architecture or _values_differ(before[0], leader):
            applied = leader.last_mutation_attr or method
            arguments = chosen if isinstance(chosen, dict) else kwargs if applied == method else {}
            for network in others:
                if applied in network.mutation_methods:
                    _apply(network, applied, arguments, networks, done)

    untouched = {tensor for tensors in before for tensor in tensors.values()}
    origins: Journal = {}
    for network, olds in zip(networks, before, strict=True):
        for name, tensor in named_tensors(network).items():
            if tensor in untouched:
                origins[tensor] = Origin(tensor)
            elif tensor in journal:
                origins[tensor] = journal[tensor]
            else:
                origins[tensor] = overlap(olds[name], tensor) if name in olds else None
    return Change(applied, origins)


def _apply(
    network: EvolvableModule,
    method: str,
    arguments: dict[str, Any],
    networks: Sequence[EvolvableModule],
    done: list[EvolvableModule],
) -> Any:
    """Call the method, unless the module that owns it is `done`."""
    *path, name = method.split(".")
    owner = functools.reduce(lambda module, key: module.modules()[key], path, network)
    if owner in done:
        return None
    done.append(owner)
    if not (isinstance(owner, EvolvableNetwork) and name in _LATENT_METHODS):
        return getattr(network, method)(**arguments)
    parts = dict.fromkeys(part for each in networks for part in each.torch_modules())
    owner._sharers = [
        part
        for part in parts
        if isinstance(part, EvolvableNetwork)
        and part.encoder is owner.encoder
        and part is not owner
    ]
    done += owner._sharers
    try:
        return getattr(network, method)(**arguments)
    finally:
        owner._sharers = ()


def _architecture(network: EvolvableModule) -> str:
    shapes = {name: tensor.shape for name, tensor in named_tensors(network).items()}
    return repr((network, network.init_dict, shapes))


def _values_differ(olds: dict[str, Tensor], network: EvolvableModule) -> bool:
    return any(
        new is not olds[name] and not new.is_meta and not torch.equal(new, olds[name])
        for name, new in named_tensors(network).items()
    )
