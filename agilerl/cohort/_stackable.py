"""Whether a member's networks and optimizers may be run for it, and by which back end."""

import warnings
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from operator import attrgetter, itemgetter
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from agilerl.cohort._cuda import GRAPH_DEVICES
from agilerl.cohort._graph import NotDense, read_graph
from agilerl.cohort._member import (
    Adam,
    Member,
    floats_of,
    own_parts,
    owned_by,
    parameters_of,
    parts_of,
)
from agilerl.cohort._noise import noisy_layers
from agilerl.cohort._precision import PRECISIONS
from agilerl.errors import SettingError, unknown_name
from agilerl.networks.distributional import RainbowQNetwork

BACKENDS = ("auto", "fused", "graphs", "eager", "modules")
#: The most weights in a layer for the fused kernel. At four times this, torch's BLAS draws level.
_FUSED_WEIGHTS = 512 * 512
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = [getattr(torch_module, f"_global{name}") for name in _HOOKS]
_own_hooks = itemgetter(*_HOOKS)
_HOLDERS = ("_modules", "_parameters", "_buffers")
_own_tables, _own_parameters = itemgetter("_modules", *_HOOKS), itemgetter("_parameters")
_requires_grad = attrgetter("requires_grad")
_tensor_hooks = attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")
_mean = itemgetter("exp_avg")
_CALLS = ("forward", "forward_head", "extract_features")
_adam_options = itemgetter("weight_decay", "amsgrad", "maximize")


def is_library_method(owner: object, name: str) -> bool:
    """False if a subclass overrides the method, or it is patched on the class or the object."""
    method = getattr(owner, name)
    return type(method) is MethodType and method.__self__ is owner and _is_ours(method.__func__)


@lru_cache(maxsize=256)
def _is_ours(function: object) -> bool:
    home = getattr(function, "__globals__", {}).get("__name__", "")
    return home.startswith(("agilerl.", "torch.nn."))


def alteration(module: nn.Module) -> str | None:
    """How `module` itself, leaving its children aside, differs from one that the library built."""
    kind = type(module)
    if not kind.__module__.startswith(("agilerl.", "torch.nn.modules.")):
        return f"is a custom {kind.__name__}"
    if any(_own_hooks(vars(module))) or any(_GLOBAL_HOOKS):
        return "has a hook"
    if module._compiled_call_impl is not None:
        return "is compiled"
    for name in _CALLS:
        if (hasattr(kind, name) or name in vars(module)) and not is_library_method(module, name):
            return "has a patched method"
    return None


def _obstacle(member: Member) -> str | None:
    networks, targets, device = member._networks(), member._targets(), member.torch_device
    parts = own_parts(member)
    trained = {name for own in member._optimizers().values() for name in owned_by(parts, own)}
    for name, network in networks.items():
        for module in parts[name]:
            if reason := alteration(module):
                return f"{_path(network.named_modules(prefix=name), module)} {reason}"
        for parameter in parameters_of(parts[name]):
            if reason := _unfitness(parameter, device, name in trained):
                return f"{_path(network.named_parameters(prefix=name), parameter)} {reason}"
        try:
            front = read_graph([network]).front
        except NotDense as error:
            return f"{name} has a {error}, which does not stack"
        # Elsewhere a noisy layer goes by its own mode and epsilons, which the arena cannot.
        undrawn = front if isinstance(network, RainbowQNetwork) else network
        if undrawn is not None and noisy_layers(undrawn):
            return f"{name} has a NoisyLinear, which stacks only in a RainbowQNetwork's MLPs"
    for target, source in targets.items():
        shapes = ([t.shape for t in floats_of(parts[n])] for n in (target, source))
        if next(shapes) != next(shapes):
            return f"{target} is not shaped like {source}"
    for name, optimizer in member._optimizers().items():
        owned = parameters_of(p for n in owned_by(parts, optimizer) for p in parts[n])
        if not _is_plain_adam(optimizer):
            return f"{name} is not the plain Adam that the agent was built with"
        if not owned or set(map(id, owned)) != set(map(id, optimizer.param_groups[0]["params"])):
            return f"{name} does not hold exactly its networks' parameters"
    return None


def _unfitness(parameter: Tensor, device: torch.device, trained: bool) -> str | None:
    if trained and not parameter.requires_grad:
        return "is frozen"
    if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
        return "has a hook"
    if parameter.dtype != torch.float32 or parameter.device != device:
        return f"is not float32 on {device}"
    return None


def _path(named: Iterable[tuple[str, object]], wanted: object) -> str:
    return next(path for path, each in named if each is wanted)


def _is_plain_adam(optimizer: torch.optim.Optimizer) -> bool:
    patched_step = vars(optimizer).get("step")
    return (
        type(optimizer) is Adam
        and len(optimizer.param_groups) == 1
        and not any(_adam_options(optimizer.param_groups[0]))
        and not (optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
        and (patched_step is None or hasattr(patched_step, "_wrapped_by_lr_sched"))
    )


def check_backend(name: str, precision: str, device: torch.device) -> None:
    if precision not in PRECISIONS:
        raise unknown_name("precision", precision, PRECISIONS)
    if name not in BACKENDS:
        raise unknown_name("back end", name, BACKENDS)
    if name == "fused" and device.type != "cpu":
        raise SettingError(f"The fused back end runs on the CPU, not on {device}. Use 'auto'.")
    if name == "fused" and precision == "bf16":
        raise SettingError("The fused back end has no bf16. Use backend='auto' or 'eager'.")
    # Only warnings, so that an agent that was saved on a GPU opens anywhere.
    if name == "graphs" and device.type not in GRAPH_DEVICES:
        warnings.warn(f"backend='graphs' needs CUDA. On {device} it means 'auto'.", stacklevel=2)
    if precision == "tf32" and device.type != "cuda":
        warnings.warn(f"precision='tf32' needs CUDA. On {device} it means float32.", stacklevel=2)


def choose_backend(member: Member) -> tuple[str, str | None]:
    """The back end for `member`, by a fixed rule, and why if it cannot stack."""
    check_backend(member.backend, member.precision, member.torch_device)
    if member.backend == "modules":
        return "modules", "backend='modules' was asked for"
    if reason := _obstacle(member):
        return "modules", reason
    if member.backend in ("fused", "eager"):
        return member.backend, None
    if member.torch_device.type in GRAPH_DEVICES:
        return "graphs", None
    if member.torch_device.type != "cpu":
        return "eager", None
    layers = [d for network in member._networks().values() for d in read_graph([network]).layers]
    if max(layer.weight.numel() for layer in layers) > _FUSED_WEIGHTS:
        return "modules", "its layers are too wide to gain from stacking on a CPU"
    return "eager" if member.precision == "bf16" else "fused", None


class Watch:
    """Tells when a cohort that was built for a member is no longer right.

    A script's every call pays for this. So it walks the networks once, and from then on only looks
    into the containers that it found, leaving the loops to `map`.
    """

    def __init__(self, member: Member) -> None:
        networks, optimizers = member._networks(), member._optimizers()
        # Holding the parts also keeps their ids from being used again.
        self._parts = [part for network in networks.values() for part in parts_of(network)]
        self._names, self._optimizers = [*networks, *optimizers], list(optimizers.values())
        self._owns = [vars(part) for part in self._parts]
        holders = [own[kind] for own in self._owns for kind in _HOLDERS]
        self._hollow = [holder for holder in holders if not holder]
        self._contents = [holder.values() for holder in holders if holder]
        self._tensors = [t for t in chain(*self._contents) if isinstance(t, Tensor)]
        self._hooks = [*_GLOBAL_HOOKS, *chain(*map(_own_hooks, self._owns))]
        self._first = self._marks(member)

    def sees_change(self, member: Member) -> bool:
        return self._marks(member) != self._first

    def _marks(self, member: Member) -> list[Any]:
        own = vars(member)
        marks: list[Any] = [member.backend, member.precision, member._why_alone(), len(own)]
        marks += map(id, map(own.get, self._names))
        marks += any(self._hollow), any(self._hooks), *map(len, self._owns)
        marks += map(id, chain(*self._contents))
        marks += map(_own_tables, self._owns)  # a table that was replaced, and now differs
        marks += map(id, map(_own_parameters, self._owns))
        marks += map(Tensor.data_ptr, self._tensors)
        marks += map(_requires_grad, self._tensors)
        marks.append(any(chain(*map(_tensor_hooks, self._tensors))))
        for optimizer in self._optimizers:
            group = optimizer.param_groups[0]
            marks += len(group["params"]), group.get("betas"), group.get("eps")
            if _is_plain_adam(optimizer):
                marks += map(Tensor.data_ptr, map(_mean, filter(None, optimizer.state.values())))
        return marks
