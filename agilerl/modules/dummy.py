"""A fixed torch module in the place of an evolvable one."""

from collections.abc import Callable
from typing import Any

from torch import nn

from agilerl.errors import SettingError
from agilerl.modules.base import Device, EvolvableModule

__all__ = ["DummyEvolvable", "to_evolvable"]


class DummyEvolvable(EvolvableModule):
    """Wraps `module`, or `module_fn(**module_kwargs)`. Its architecture never mutates."""

    def __init__(
        self,
        device: Device,
        module: nn.Module | None = None,
        module_fn: Callable[..., nn.Module] | None = None,
        module_kwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(device)
        if module is None and module_fn is not None:
            module = module_fn(**(module_kwargs or {}))
        if not isinstance(module, nn.Module):
            raise SettingError(
                "DummyEvolvable needs a torch module as `module`, or a `module_fn` that returns "
                f"one, but got {module!r}."
            )
        self.module = module.to(device)
        # Not registered as a child, even if it is itself a module.
        vars(self).update(module_fn=module_fn, module_kwargs=module_kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "module" or name.startswith("_"):
                raise
            return getattr(self.module, name)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def modules(self) -> dict[str, EvolvableModule]:  # type: ignore[override]
        return {}

    def change_activation(self, activation: str, output: bool) -> None:
        """A fixed module keeps its activations, and `activation` stays None."""


def to_evolvable(
    module_fn: Callable[..., nn.Module], module_kwargs: dict[str, Any], device: Device
) -> DummyEvolvable:
    return DummyEvolvable(device, module_fn=module_fn, module_kwargs=module_kwargs)
