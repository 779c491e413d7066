"""A module of your own around an evolvable one."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from agilerl.errors import SettingError
from agilerl.modules.base import EvolvableModule, MutationType

__all__ = ["EvolvableWrapper"]


class EvolvableWrapper(EvolvableModule):
    """Offers the mutations of `module` under their own names, with no prefix.

    A subclass overrides `forward`, and finds the module as `wrapped`.
    """

    def __init__(self, module: EvolvableModule) -> None:
        if not isinstance(module, EvolvableModule):
            raise SettingError(
                f"EvolvableWrapper takes an EvolvableModule, not a {type(module).__name__}. "
                "MakeEvolvable makes one of an MLP or a CNN."
            )
        super().__init__(module.device, module.random_seed)
        self.wrapped = module

    def __getattr__(self, name: str) -> Any:
        wrapped = vars(self).get("_modules", {}).get("wrapped")
        if wrapped is not None and name in wrapped._mutation_types():
            return partial(self._mutate_wrapped, name)
        return super().__getattr__(name)

    @property
    def module(self) -> EvolvableModule:
        return self.wrapped

    @property
    def activation(self) -> str | None:
        return self.wrapped.activation

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.wrapped(*args, **kwargs)

    def change_activation(self, activation: str, output: bool = False) -> None:
        self.wrapped.change_activation(activation, output)

    def recreate_network(self) -> None:
        self.wrapped.recreate_network()

    def modules(self) -> dict[str, EvolvableModule]:  # type: ignore[override]
        own = {name: child for name, child in super().modules().items() if name != "wrapped"}
        return self.wrapped.modules() | own

    def _mutation_types(self) -> dict[str, MutationType]:
        inner = self.wrapped._mutation_types()
        children = tuple(f"{name}." for name in self.wrapped.modules())
        own = {
            k: kind for k, kind in super()._mutation_types().items() if not k.startswith(children)
        }
        return {name: kind for name, kind in inner.items() if name not in self._disabled} | own

    def _mutate_wrapped(self, name: str, *args: Any, **kwargs: Any) -> Any:
        probes: Callable[[], Tensor | None] | None = self._parent_probes
        self.wrapped.rng, self.wrapped._parent_probes = self.rng, probes
        try:
            chosen = getattr(self.wrapped, name)(*args, **kwargs)
        finally:
            self.wrapped._parent_probes = None
        self.last_mutation_attr = self.wrapped.last_mutation_attr
        for hook in self._mutation_hooks:
            hook()
        return chosen
