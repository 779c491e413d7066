"""What every evolvable module is: a torch module that lists its mutations and rebuilds itself."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from typing import Any, Self, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from agilerl.errors import SettingError
from agilerl.modules import _checks, _origins
from agilerl.modules.layers import NoisyLinear

__all__ = ["EvolvableModule", "ModuleDict", "MutationType", "mutation", "preserve_parameters"]

Device = str | torch.device
_Method = TypeVar("_Method", bound=Callable[..., Any])
_Net = TypeVar("_Net", bound=nn.Module)

# Arguments that a module's place in a network decides, which leaves `net_config`.
PLACEMENT = frozenset(
    {"num_inputs", "input_shape", "observation_space", "num_outputs", "device", "name"}
)


class MutationType(Enum):
    LAYER = "layer"
    NODE = "node"
    ACTIVATION = "activation"


def mutation(mutation_type: MutationType, **recreate_kwargs: Any) -> Callable[[_Method], _Method]:
    """Mark a method of an `EvolvableModule` as a mutation.

    The method edits size attributes, and returns the arguments it chose (a dict, or None) so that
    it can be repeated on another network. `recreate_network(**recreate_kwargs)` then runs once,
    after the outermost mutation returns.
    """

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def mutate(self: "EvolvableModule", *args: Any, **kwargs: Any) -> Any:
            self.last_mutation_attr = method.__name__
            if self._mutating:
                return method(self, *args, **kwargs)
            with self._mutation():
                chosen = method(self, *args, **kwargs)
                self.recreate_network(**recreate_kwargs)
            return chosen

        vars(mutate)["_mutation_type"] = mutation_type
        return cast(_Method, mutate)

    return decorate


@torch.no_grad()
def preserve_parameters(old_net: nn.Module, new_net: _Net) -> _Net:
    """Copy into `new_net` the slices that overlap, for each parameter and buffer of the same name.

    `new_net` also takes the old one's device, precision, mode and `requires_grad` flags.
    """
    if (first := next(old_net.parameters(), None)) is not None:
        new_net.to(first)
    olds = _origins.named_tensors(old_net)
    for name, new in _origins.named_tensors(new_net).items():
        old = olds.get(name)
        if old is not None and old is not new and (origin := _origins.overlap(old, new)):
            shared = tuple(slice(min(pair)) for pair in zip(old.shape, new.shape, strict=True))
            new[shared] = old[shared]
            new.requires_grad_(old.requires_grad)
            _origins.record(new, origin)
    return new_net.train(old_net.training)


class EvolvableModule(nn.Module):
    """A module whose architecture can mutate.

    A subclass keeps each constructor argument as an attribute of the same name, writes `forward`
    and `recreate_network`, and marks methods with `@mutation`. The mutations of evolvable
    children appear under dotted names: `getattr(module, "child.add_node")()`.

    `random_seed` seeds the mutations. Without it they are seeded from torch's global generator.
    """

    preserve_parameters = staticmethod(preserve_parameters)

    def __init__(self, device: Device, random_seed: int | None = None) -> None:
        nn.Module.__init__(self)
        self.device = device
        self.random_seed = random_seed
        self.last_mutation_attr: str | None = None
        seed = int(torch.randint(2**62, (), device="cpu")) if random_seed is None else random_seed
        self._rng = np.random.default_rng(seed)
        self._disabled: set[str] = set()
        self._mutation_hooks: list[Callable[[], object]] = []
        self._mutating = False
        # While a parent mutates this module: a source of inputs like those that it gives it.
        self._parent_probes: Callable[[], Tensor | None] | None = None
        # A parent's parameters, which can be read here but are not registered here.
        self._borrowed: Mapping[str, nn.Parameter | None] = {}

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "activation":
                return None
            if name in vars(self).get("_borrowed", ()):
                return self._borrowed[name]
            if "." in name and name in self._mutation_types():
                return functools.partial(self._mutate_child, name)
            raise

    def recreate_network(self) -> None:
        """Bring the layers in line with the attributes, keeping what they have learned."""
        raise NotImplementedError(f"{type(self).__name__} must define recreate_network().")

    def change_activation(self, activation: str, output: bool) -> None:
        """Swap the hidden activations, and with `output` the output's too."""
        raise NotImplementedError(f"{type(self).__name__} does not define change_activation().")

    def get_output_dense(self) -> nn.Module:
        """The last linear layer."""
        for layer in reversed(list(self.torch_modules())):
            if isinstance(layer, nn.Linear):
                return layer
        raise NotImplementedError(f"{type(self).__name__} has no linear layer.")

    def reset_noise(self) -> None:
        """Draw new noise in every noisy layer."""
        for layer in self.torch_modules():
            if isinstance(layer, NoisyLinear):
                layer.reset_noise()

    # What rebuilds the module.

    @property
    def init_dict(self) -> dict[str, Any]:
        """The constructor arguments that give the present architecture."""
        return self.get_init_dict()

    def get_init_dict(self) -> dict[str, Any]:
        names = _checks.arguments(type(self))
        if missing := [name for name in names if not hasattr(self, name)]:
            raise SettingError(
                f"{type(self).__name__} must keep each constructor argument as an attribute of "
                f"the same name, but has no {', '.join(missing)}."
            )
        return {name: _plain(getattr(self, name)) for name in names}

    @property
    def net_config(self) -> dict[str, Any]:
        """`init_dict` without the inputs, outputs, device and name."""
        return {key: value for key, value in self.init_dict.items() if key not in PLACEMENT}

    def clone(self) -> Self:
        """An independent copy, with a stream of mutations of its own."""
        clone = copy.deepcopy(self)
        clone.rng = self.rng.spawn(1)[0]
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Left to torch, a buffer that is a view would bring the whole of its storage along.
        for buffer in self.buffers():
            if id(buffer) not in memo:
                memo[id(buffer)] = buffer.detach().clone()
        clone = memo[id(self)] = type(self).__new__(type(self))
        clone.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return clone

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        first = next(self.parameters(), None)
        if first is not None and first.device != torch.device(self.device):
            self.device = str(first.device)
        return self

    # The mutations on offer.

    def modules(self) -> dict[str, "EvolvableModule"]:  # type: ignore[override]
        """The evolvable children by name. Torch's iterator is `torch_modules()`."""
        return {name: m for name, m in self.named_children() if isinstance(m, EvolvableModule)}

    def torch_modules(self) -> Iterator[nn.Module]:
        return super().modules()

    @property
    def rng(self) -> np.random.Generator:
        """The source of every random choice in a mutation. Setting it sets the children's too."""
        return self._rng

    @rng.setter
    def rng(self, rng: np.random.Generator) -> None:
        self._rng = rng
        for child in self.modules().values():
            child.rng = rng

    @property
    def mutation_methods(self) -> list[str]:
        types = self._mutation_types()
        return sorted(types, key=lambda name: types[name] is not MutationType.LAYER)

    @property
    def layer_mutation_methods(self) -> list[str]:
        return [m for m, kind in self._mutation_types().items() if kind is MutationType.LAYER]

    @property
    def node_mutation_methods(self) -> list[str]:
        return [m for m, kind in self._mutation_types().items() if kind is MutationType.NODE]

    @property
    def last_mutation(self) -> Callable[..., Any] | None:
        return getattr(self, self.last_mutation_attr) if self.last_mutation_attr else None

    def get_mutation_methods(self) -> dict[str, Callable[..., Any]]:
        return {name: getattr(self, name) for name in self.mutation_methods}

    def get_mutation_probs(self, new_layer_prob: float) -> list[float]:
        """The odds of each of `mutation_methods`, where layer methods share `new_layer_prob`."""
        layers = len(self.layer_mutation_methods)
        others = len(self.mutation_methods) - layers
        if not layers or not others:
            return [1 / (layers + others) for _ in range(layers + others)]
        return [new_layer_prob / layers] * layers + [(1 - new_layer_prob) / others] * others

    def sample_mutation_method(
        self, new_layer_prob: float, rng: np.random.Generator | None = None
    ) -> str:
        if not (methods := self.mutation_methods):
            raise SettingError(f"{type(self).__name__} has no mutations to choose from.")
        return str((rng or self.rng).choice(methods, p=self.get_mutation_probs(new_layer_prob)))

    def disable_mutations(self, mut_type: MutationType | None = None) -> None:
        """Stop offering the mutations of one type, or all of them."""
        self._disabled |= {m for m, t in self._mutation_types().items() if mut_type in (None, t)}

    def filter_mutation_methods(self, remove: str) -> None:
        """Stop offering the mutations whose names contain `remove`."""
        self._disabled |= {name for name in self._mutation_types() if remove in name}

    def register_mutation_hook(self, hook: Callable[[], object]) -> None:
        """Call `hook()` after each mutation."""
        self._mutation_hooks.append(hook)

    def _mutation_types(self) -> dict[str, MutationType]:
        types = {
            name: member._mutation_type
            for cls in reversed(type(self).__mro__)
            if cls not in nn.ModuleDict.__mro__  # which are long, and have none
            for name, member in vars(cls).items()
            if hasattr(member, "_mutation_type")
        }
        for prefix, child in self.modules().items():
            types |= {f"{prefix}.{name}": kind for name, kind in child._mutation_types().items()}
        return {name: kind for name, kind in types.items() if name not in self._disabled}

    # Running a mutation.

    @contextmanager
    def _mutation(self) -> Iterator[None]:
        """Inside, torch's random numbers come from `rng`, and nothing records gradients."""
        self._mutating = True
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(self.rng.integers(2**62)))
                yield
        finally:
            self._mutating = False
        for hook in self._mutation_hooks:
            hook()

    def _mutate_child(self, path: str, *args: Any, **kwargs: Any) -> Any:
        prefix, _, method = path.partition(".")
        child = self.modules()[prefix]
        child.rng = self.rng
        child._parent_probes = functools.partial(self._probes_for, child)
        try:
            chosen = getattr(child, method)(*args, **kwargs)
        finally:
            child._parent_probes = None
        self.last_mutation_attr = f"{prefix}.{child.last_mutation_attr}"
        for hook in self._mutation_hooks:
            hook()
        return chosen

    def _probes_for(self, child: "EvolvableModule") -> Tensor | None:
        """Inputs like those that `child` gets in use, if this module knows any."""
        return None

    def _pick_step(self, name: str, given: int | None, options: tuple[int, ...]) -> int:
        return int(self.rng.choice(options)) if given is None else _checks.size(name, given)

    def _pick_layer(self, given: int | None, depth: int) -> int:
        """A random layer, or the given one. One past the end is the last, as depths may differ."""
        if given is None:
            return int(self.rng.integers(depth))
        if given < -depth:
            raise SettingError(f"hidden_layer is {given}, but there are only {depth} layers.")
        return min(int(given), depth - 1) % depth


class ModuleDict(EvolvableModule, nn.ModuleDict):
    """A dict of modules that offers their mutations as `<key>.<method>`."""

    def __init__(
        self, modules: Mapping[str, nn.Module] | None = None, device: Device = "cpu"
    ) -> None:
        super().__init__(device)
        self.update(modules or {})

    def get_init_dict(self) -> dict[str, Any]:
        return {"modules": dict(self.items()), "device": str(self.device)}

    @property
    def activation(self) -> str | None:
        return next((child.activation for child in self.modules().values()), None)

    def change_activation(self, activation: str, output: bool) -> None:
        for child in self.modules().values():
            child.change_activation(activation, output)


def _plain(value: Any) -> Any:
    """A copy of a setting that later mutations cannot reach."""
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, torch.device):
        return str(value)
    return value.item() if isinstance(value, np.generic) else value
