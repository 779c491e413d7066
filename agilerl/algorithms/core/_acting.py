"""A cohort acting on its lanes: all at once, or through a member's own `get_action`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agilerl.algorithms.core._normalising import perceived
from agilerl.algorithms.core._recurrence import Memory, remembers
from agilerl.cohort._cohort import Cohort
from agilerl.errors import SettingError
from agilerl.spaces._actions import mask_rows, to_env, to_space
from agilerl.spaces._observations import as_tensor, map_tree
from agilerl.vector._lanes import Lanes, channels_first


class Exploration(NamedTuple):
    """What the off-policy loop knows as it asks for an action."""

    epsilon: float
    at_random: bool  # in a warm-up that asks for uniformly random actions
    ended: np.ndarray  # [member, env], where the last step ended an episode
    on_device: bool = False  # the environments take tensors


@contextmanager
def acting() -> Iterator[None]:
    """No gradients, yet outside a script's inference mode: updates reuse what a cohort caches."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def observed(cohort: Cohort, obs: Any, swap_channels: bool) -> Any:
    """Lanes' observations as raw tensors on the cohort's device."""
    if swap_channels:
        obs = map_tree(channels_first, obs)
    return map_tree(lambda part: as_tensor(part, cohort.device), obs)


def legal(cohort: Cohort, lanes: Lanes) -> Tensor | None:
    """The lanes' action masks, checked."""
    if (mask := lanes.mask) is None:
        return None
    rows = mask_rows(cohort.lead.action_space, mask.reshape(-1, mask.shape[-1]), cohort.device)
    return None if rows is None else rows.view(mask.shape)


def own_action(
    cohort: Cohort, obs: Any, mask: Tensor | None, memory: Memory | None = None, **options: Any
) -> Any:
    """What an overridden `get_action` returns, given NumPy arrays as a script would give them.

    With a `memory`, it is given the hidden state, and its last result is taken as the next.
    """
    if memory is not None:
        *results, after = own_action(
            cohort, obs, mask, hidden_state=memory.hidden_state(), **options
        )
        memory.follow(after)
        return tuple(results)
    if mask is not None:
        options["action_mask"] = mask[0].cpu().numpy().astype(np.int8)
    return cohort.lead.get_action(map_tree(lambda t: t[0].cpu().numpy(), obs), **options)


def choose(
    cohort: Cohort,
    obs: Any,
    mask: Tensor | None,
    *,
    on_device: bool = False,
    memory: Memory | None = None,
    **options: Any,
) -> Any:
    """Actions [member, env, ...] for the environments."""
    lead, space = cohort.lead, cohort.lead.action_space
    if not lead._overrides("get_action"):
        with acting():
            obs = obs if memory is None else memory.see(obs)
            (chosen,) = cohort.call(lead._act, obs, mask, **options)
        return lead._for_env(to_space(space, chosen, on_device))
    result = own_action(cohort, obs, mask, memory, **options)
    action = np.asarray(result[0] if isinstance(result, tuple) else result)
    if action.size != cohort.rows.most * np.prod(space.shape):
        raise SettingError(f"get_action gave shape {action.shape} for {cohort.rows.most} rows.")
    return to_env(space, action.reshape(1, -1, *space.shape))


def evaluation_policy(
    cohort: Cohort, swap_channels: bool
) -> Callable[[Lanes, np.ndarray], np.ndarray]:
    """For one episode in each of a set of fresh lanes."""
    own, recurrent = cohort.lead._overrides("get_action"), remembers(cohort.lead)
    options = dict(getattr(cohort.lead, "_WHEN_EVALUATED", {}) if own else {})

    def act(lanes: Lanes, live: np.ndarray) -> np.ndarray:
        if recurrent and "memory" not in options:
            options["memory"] = Memory(cohort, lanes.shape[1], with_critic=own)
        elif recurrent and lanes.life_lost is not None:  # as in training
            options["memory"].starts = as_tensor(lanes.life_lost, cohort.device)
        cohort.use_rows(np.where(live.any(1), lanes.shape[1], 0).tolist())
        obs = perceived(cohort, observed(cohort, lanes.obs, swap_channels))
        return choose(cohort, obs, legal(cohort, lanes), on_device=lanes.on_device, **options)

    return act
