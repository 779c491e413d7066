"""An agent's architecture: as the settings that would build it, and made wider."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from agilerl.hpo._surgery import change_architecture
from agilerl.modules.base import EvolvableModule
from agilerl.modules.mlp import EvolvableMLP
from agilerl.networks.base import EvolvableNetwork

#: The arguments of modules that a mutation can change.
_MUTABLE = {
    *("latent_dim", "hidden_size", "activation", "channel_size", "kernel_size", "stride_size"),
    *("num_blocks", "hidden_state_size", "num_layers", "n_layer", "dim_feedfwd"),
}


def shape_of(network: Any) -> dict[str, Any]:
    """The part of a `net_config` that evolution decides."""
    shape = _mutable(network.init_dict) if isinstance(network, EvolvableModule) else {}
    return {name: value for name, value in shape.items() if name != "activation"}  # a GPT's


def architecture_of(agent: Any) -> dict[str, Any] | None:
    policy = agent.get_policy() if agent._FAMILY is not None and not agent._SAVES_FOLDER else None
    if agent._IS_TEAM and policy is not None:
        return {key: shape_of(own) for key, own in policy.items()}
    return shape_of(policy) or None


def _mutable(settings: Mapping[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            kept |= {name: inner} if (inner := _mutable(value)) else {}
        elif name in _MUTABLE and value is not None:
            kept[name] = value
    return kept


def widen(agent: Any, width: int) -> bool:
    """Give the policy's narrower dense layers `width` units, within its limits. Did any grow?"""
    policy = agent.get_policy()
    before = shape_of(policy)
    for method in getattr(policy, "mutation_methods", ()):
        *path, name = method.split(".")
        owner = reduce(lambda module, key: module.modules()[key], path, policy)
        if name == "add_latent_node" and isinstance(owner, EvolvableNetwork):
            if (lacking := min(width, owner.max_latent_dim) - owner.latent_dim) > 0:
                change_architecture(agent, method, numb_new_nodes=lacking)
        elif name == "add_node" and isinstance(owner, EvolvableMLP):
            for layer, size in enumerate(list(owner.hidden_size)):
                if (lacking := min(width, owner.max_mlp_nodes) - size) > 0:
                    change_architecture(agent, method, hidden_layer=layer, numb_new_nodes=lacking)
    return shape_of(policy) != before
