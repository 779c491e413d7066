"""A cohort's on-policy rollout, and the forms in which one agent's own `learn` takes it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agilerl import work
from agilerl.algorithms.core._acting import acting, legal, observed, own_action
from agilerl.algorithms.core._normalising import perceived, valued
from agilerl.algorithms.core._own import decide_own
from agilerl.cohort._cohort import Cohort
from agilerl.components._rollout import Rollout
from agilerl.components._tensordict import to_tensordict
from agilerl.components.rollout_buffer import RolloutBuffer
from agilerl.rollouts._remember import RolloutMemory
from agilerl.spaces._actions import from_space, to_space
from agilerl.spaces._observations import as_tensor, map_tree
from agilerl.vector._lanes import Lanes


@work.ACTING
@acting()
def collect(
    cohort: Cohort,
    lanes: Lanes,
    lengths: Sequence[int],
    swap_channels: bool = False,
    keep_next_obs: bool = False,
    memory: RolloutMemory | None = None,
) -> Rollout:
    """`lengths` vector steps for each member. One that is done waits for the others.

    Recurrent members need the `memory` of these lanes.
    """
    lead, num_envs, limits = cohort.lead, lanes.shape[1], np.array(lengths)
    seen, masks, decisions, steps = [], [], [], []
    final_values: dict[int, Tensor] = {}

    def value_of(obs: Any, mask: np.ndarray | None, members: Any) -> Tensor:
        cohort.use_rows((members * num_envs).tolist())
        inputs = [valued(cohort, observed(cohort, obs, swap_channels))]
        if memory is not None:
            inputs = [memory.peek(*inputs)]
        if lead._VALUE_TAKES_MASK:
            inputs.append(None if mask is None else as_tensor(mask, cohort.device))
        return cohort.call(lead._value, *inputs)[0]

    for t in range(limits.max()):
        if t == 0 or t in lengths:
            live = np.repeat((t < limits)[:, None], num_envs, axis=1)
        seen.append(observed(cohort, lanes.obs, swap_channels))
        masks.append(legal(cohort, lanes))
        # A member's rows run once more after its last step, for the value that it bootstraps from.
        cohort.use_rows([num_envs * (0 < length >= t) for length in lengths])
        decisions.append(_decide(cohort, perceived(cohort, seen[-1]), masks[-1], memory))
        chosen = to_space(lead.action_space, decisions[-1][0], lanes.on_device)
        step = lanes.step(lead._for_env(chosen), live)
        # Otherwise the next row is the reset step, whose value is that of the final observation.
        if (memory is not None or step.next_obs is not lanes.obs) and step.truncated.any():
            final_values[t] = value_of(step.next_obs, step.next_mask, step.truncated.any(1))
        if memory is not None:
            memory.starts = as_tensor(step.terminated | step.truncated | ~step.valid, cohort.device)
        steps.append(step if keep_next_obs else step._replace(next_obs=None))
    work.counters["env_steps"] += sum(lengths) * num_envs

    action, log_prob, value = (torch.stack(part, 1) for part in zip(*decisions, strict=True))
    reward, terminated, truncated, valid = (
        as_tensor(np.stack(part, 1), cohort.device) for part in list(zip(*steps, strict=True))[2:]
    )
    last_value = value_of(lanes.obs, lanes.mask, limits == limits.max())
    next_value = torch.cat([value[:, 1:], last_value[:, None]], dim=1)
    for t, final in final_values.items():
        next_value[:, t] = torch.where(truncated[:, t], final, next_value[:, t])
    next_obs = [observed(cohort, s.next_obs, swap_channels) for s in steps if keep_next_obs]
    obs = _over_time(seen)
    return Rollout(
        lengths=list(lengths),
        obs=obs,
        action=action,
        mask=_masks_over_time(masks),
        log_prob=log_prob,
        value=value,
        next_value=next_value,
        reward=reward.float(),
        terminated=terminated,
        truncated=truncated,
        valid=valid,
        next_obs=_over_time(next_obs) if keep_next_obs else None,
        past=None if memory is None else memory.finish(lengths, obs),
    )


def _decide(
    cohort: Cohort, obs: Any, mask: Tensor | None, memory: RolloutMemory | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The action, its log-probability and the value."""
    lead = cohort.lead
    if not lead._overrides("get_action"):
        obs = obs if memory is None else memory.see(obs)
        action, log_prob, _, value = cohort.call(lead._decide, obs, mask)
        return action, log_prob, value
    shape = (1, cohort.rows.most)
    action, log_prob, _, value = (
        decide_own(cohort, obs, mask)
        if memory is None
        else (as_tensor(part, cohort.device) for part in own_action(cohort, obs, mask, memory))
    )
    return from_space(lead.action_space, action, *shape), log_prob.view(shape), value.view(shape)


def _over_time(trees: list[Any]) -> Any:
    return map_tree(lambda *steps: torch.stack(steps, 1), *trees)


def _masks_over_time(masks: list[Tensor | None]) -> Tensor | None:
    given = next((mask for mask in masks if mask is not None), None)
    if given is None:
        return None
    return torch.stack([torch.ones_like(given) if mask is None else mask for mask in masks], 1)


def fill_buffer(buffer: RolloutBuffer, rollout: Rollout, started: np.ndarray) -> None:
    """Put a cohort of one's rollout in `buffer`. `started` marks the first step's new episodes."""
    (length,), ended = rollout.lengths, (rollout.terminated | rollout.truncated)[0].cpu()
    actions = as_tensor(to_space(buffer.action_space, rollout.action[0]))
    # An episode starts after an end, or after the reset step that follows one.
    starts = torch.cat([as_tensor(started).reshape(1, -1), (ended | ~rollout.valid[0].cpu())[:-1]])
    columns = {
        "observations": to_tensordict(map_tree(lambda t: t[0].cpu(), rollout.obs)),
        "next_observations": to_tensordict(map_tree(lambda t: t[0].cpu(), rollout.next_obs)),
        "actions": actions.reshape(length, *buffer.buffer["actions"].shape[1:]),
        "rewards": rollout.reward[0],
        "dones": rollout.terminated[0],
        "truncated": rollout.truncated[0],
        "valid": rollout.valid[0],
        "values": rollout.value[0],
        "next_values": rollout.next_value[0],
        "log_probs": rollout.log_prob[0],
        "episode_starts": starts & rollout.valid[0].cpu(),
    }
    if rollout.mask is not None or "action_masks" in buffer.buffer:
        buffer._masks()[:length] = True if rollout.mask is None else rollout.mask[0]
    if rollout.past is not None:
        columns["hidden_states"] = to_tensordict(map_tree(Tensor.cpu, rollout.past.hidden_states()))
    for name, column in columns.items():
        buffer.buffer[name][:length] = column
    buffer._added = length
    buffer.compute_returns_and_advantages(rollout.next_value[0, -1], rollout.terminated[0, -1])


def learn_from_steps(agent: Any, rollout: Rollout, next_obs: Any) -> Any:
    """Call an agent's own `learn` with AgileRL's tuple, time limits' bootstraps in the rewards."""

    def per_step(tensor: Tensor) -> list[np.ndarray]:
        return list(tensor[0].cpu().numpy())

    cut = rollout.truncated & ~rollout.terminated
    ended = per_step(rollout.terminated | rollout.truncated)
    experiences = (
        [map_tree(lambda x, t=t: x[0, t].cpu().numpy(), rollout.obs) for t in range(len(ended))],
        list(to_space(agent.action_space, rollout.action[0])),
        per_step(rollout.log_prob),
        per_step(rollout.reward + torch.where(cut, agent.gamma * rollout.next_value, 0)),
        [np.zeros_like(ended[0]), *ended[:-1]],
        per_step(rollout.value),
        map_tree(lambda x: x[0].cpu().numpy(), next_obs),
        ended[-1],
    )
    agent._extras = (
        per_step(rollout.valid),
        None if rollout.mask is None else per_step(rollout.mask),
    )
    try:
        return agent.learn(experiences)
    finally:
        agent._extras = None, None
