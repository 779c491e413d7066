"""An agent and the wrappers around it, which it knows, so that they go wherever it goes."""

import importlib
import warnings
from typing import Any

from agilerl.algorithms.core import _blueprints as blueprints
from agilerl.errors import CheckpointError
from agilerl.storage._codec import ClassName, is_storable

#: What ties a wrapper to its agent. A file has no need of it.
_LINKS = ("agent", "_arguments", "_calls")


class Wrapper:
    """What the library knows of an `AgentWrapper`."""

    agent: Any
    _arguments: dict[str, Any] | None  # its constructor's, after the agent, if a file can hold them


def unwrapped(agent: Any) -> Any:
    while isinstance(agent, Wrapper):
        agent = agent.agent
    return agent


def wrappers_of(agent: Any) -> tuple[Any, ...]:
    """From the innermost to the outermost."""
    return getattr(agent, "_wrappers", ())


def outermost(agent: Any) -> Any:
    """The agent as a script holds it."""
    return (agent, *wrappers_of(agent))[-1]


def describe_wrappers(agent: Any) -> list[dict[str, Any]]:
    return [_describe(wrapper) for wrapper in wrappers_of(agent)]


def restore_wrappers(agent: Any, saved: list[dict[str, Any]]) -> None:
    """Give the agent's wrappers their saved state, and build those that it lacks."""
    if not saved:
        return
    importlib.import_module("agilerl.wrappers.agent")  # so that the library's own can be found
    spare, plans = list(wrappers_of(agent)), []
    for entry in saved:
        name = entry["class"].name.partition(":")[2]
        if own := next((each for each in spare if type(each).__qualname__ == name), None):
            spare.remove(own)
        elif entry["arguments"] is None:
            raise CheckpointError(
                f"A file cannot hold the arguments of its {name}. Wrap an agent in one, and call "
                "load_checkpoint() on that."
            )
        plans.append(own or blueprints.find_class(entry["class"], Wrapper))
    for entry, wrapper in zip(saved, plans, strict=True):
        if isinstance(wrapper, type):
            wrapper = wrapper(outermost(agent), **entry["arguments"])
        vars(wrapper).update(entry["attributes"])
        for name, state in entry["states"].items():
            getattr(wrapper, name).load_state_dict(state)


def _describe(wrapper: Wrapper) -> dict[str, Any]:
    attributes, states = {}, {}
    for name, value in vars(wrapper).items():
        if name in _LINKS:
            continue
        if is_storable(value):
            attributes[name] = value
        elif hasattr(value, "state_dict") and is_storable(value.state_dict()):
            states[name] = value.state_dict()
        elif not callable(value):
            warnings.warn(f"A checkpoint cannot hold the wrapper's {name!r}.", stacklevel=6)
    return {
        "class": ClassName.of(type(wrapper)),
        "arguments": wrapper._arguments,
        "attributes": attributes,
        "states": states,
    }
