"""One agent's on-policy experience, step by step, for hand-written loops."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from torch import Tensor

from agilerl.components._rollout import Rollout
from agilerl.components._tensordict import TensorDict, tensor_dict, to_tensordict
from agilerl.errors import SettingError
from agilerl.spaces._actions import from_space, mask_array
from agilerl.spaces._observations import ObservationCodec, as_tensor, map_tree
from agilerl.typing import BPTTSequenceType

__all__ = ["RolloutBuffer"]

_NUMBERS = ("rewards", "values", "next_values", "log_probs", "advantages", "returns")
_FLAGS = ("dones", "truncated", "valid", "episode_starts")


class RolloutBuffer:
    """Up to `capacity` steps of `num_envs` environments, in `buffer`, a TensorDict [time, env].

    A `recurrent` one also has "hidden_states": the state before each step, in the parts that
    `hidden_state_architecture` names. `max_seq_len` and `bptt_sequence_type` say how an agent cuts
    its episodes into sequences to learn from.
    """

    def __init__(
        self,
        capacity: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        num_envs: int = 1,
        device: str | torch.device = "cpu",
        gae_lambda: float = 0.95,
        gamma: float = 0.99,
        recurrent: bool = False,
        hidden_state_architecture: Any = None,
        use_gae: bool = True,
        wrap_at_capacity: bool = False,
        max_seq_len: int | None = None,
        bptt_sequence_type: BPTTSequenceType | str = BPTTSequenceType.CHUNKED,
    ) -> None:
        if bool(recurrent) != (hidden_state_architecture is not None):
            raise SettingError(
                "recurrent=True and hidden_state_architecture go together. The agent's "
                "get_hidden_state_architecture() gives the second."
            )
        if max_seq_len is not None and max_seq_len < 1:
            raise SettingError(f"max_seq_len must be None or at least 1, not {max_seq_len!r}.")
        if capacity < 1 or num_envs < 1:
            raise SettingError(f"capacity and num_envs must be positive: {capacity}, {num_envs}.")
        self.capacity, self.num_envs, self.device = capacity, num_envs, device
        self.observation_space, self.action_space = observation_space, action_space
        self.gae_lambda, self.gamma, self.use_gae = gae_lambda, gamma, use_gae
        self.recurrent, self.wrap_at_capacity = recurrent, wrap_at_capacity
        self.hidden_state_architecture, self.max_seq_len = hidden_state_architecture, max_seq_len
        self.bptt_sequence_type = BPTTSequenceType(bptt_sequence_type)
        self._codec = ObservationCodec(observation_space, False, torch.device("cpu"))
        self._buffer: TensorDict | None = None
        self.reset()

    @property
    def buffer(self) -> TensorDict:
        if self._buffer is None:
            shape = (self.capacity, self.num_envs)

            def room(space: spaces.Space) -> Any:
                empty = create_empty_array(space, self.capacity * self.num_envs)
                return to_tensordict(map_tree(lambda a: a.reshape(*shape, *a.shape[1:]), empty))

            actions = room(self.action_space)
            fields = {
                "observations": room(self.observation_space),
                "next_observations": room(self.observation_space),
                "actions": actions.reshape(*shape, *(actions.shape[2:] or (1,))).float(),
                **{name: torch.zeros(shape) for name in _NUMBERS},
                **{name: torch.zeros(shape, dtype=torch.bool) for name in _FLAGS},
            }
            if self.recurrent:
                parts = self.hidden_state_architecture.items()
                states = {key: torch.zeros(*shape, size[0], size[2]) for key, size in parts}
                fields["hidden_states"] = tensor_dict(states, batch_size=shape)
            self._buffer = tensor_dict(fields, batch_size=shape)
        return self._buffer

    @property
    def full(self) -> bool:
        return self._added >= self.capacity

    @property
    def pos(self) -> int:
        return self._added % self.capacity if self.wrap_at_capacity else self._added

    def size(self) -> int:
        """How many rows it holds, over all environments."""
        return min(self._added, self.capacity) * self.num_envs

    def reset(self) -> None:
        self._added, self._has_advantages = 0, False

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        done: Any,
        value: Any,
        log_prob: Any,
        next_obs: Any = None,
        hidden_state: Any = None,
        next_hidden_state: Any = None,
        episode_start: Any = None,
        action_mask: Any = None,
        *,
        truncated: Any = False,
        valid: Any = True,
        next_value: Any = np.nan,
    ) -> None:
        """Add one step. `done` says that this step terminated the episode.

        A `truncated` step bootstraps from `next_value`, or else from the next row's value, which
        under next-step autoreset is the final observation's. Rows that are not `valid`, such as
        those reset steps, are not learned from.

        `hidden_state` is the state that `get_action` was given, and `next_hidden_state` the one
        that it returned, which is kept under "next_hidden_states".
        """
        if self.recurrent and hidden_state is None:
            raise SettingError("A recurrent rollout buffer needs each step's hidden_state.")
        if self.full and not self.wrap_at_capacity:
            raise SettingError(f"The rollout buffer is full at {self.capacity} steps: reset() it.")
        buffer, t = self.buffer, self.pos
        columns = {
            "rewards": reward,
            "dones": done,
            "values": value,
            "log_probs": log_prob,
            "truncated": truncated,
            "valid": valid,
            "next_values": next_value,
            "episode_starts": False if episode_start is None else episode_start,
        }
        for name, column in columns.items():
            buffer[name][t] = as_tensor(column).detach().reshape(-1)
        buffer["actions"][t] = as_tensor(action).detach().reshape(buffer["actions"].shape[1:])
        for name, observation in ("observations", obs), ("next_observations", next_obs):
            if observation is not None:
                buffer[name][t] = to_tensordict(self._codec.rows(observation))
        for name, state in (
            ("hidden_states", hidden_state),
            ("next_hidden_states", next_hidden_state),
        ):
            if state is not None:
                self._add_state(name, state)
        if action_mask is not None or "action_masks" in buffer:
            self._masks()[t] = as_tensor(mask_array(self.action_space, action_mask))
        self._added, self._has_advantages = self._added + 1, False

    def compute_returns_and_advantages(self, last_value: Any, last_done: Any) -> None:
        """`last_value` is that of the observation after the last step, unless `last_done`."""
        self._last_value = as_tensor(last_value).detach().to("cpu", torch.float32, copy=True)
        self._last_done = as_tensor(last_done).to("cpu", torch.bool, copy=True)
        order, rollout = self._order(), self._signals(torch.device("cpu"))
        gae_lambda = torch.tensor([self.gae_lambda if self.use_gae else 1.0])
        advantages = rollout.advantages(torch.tensor([self.gamma]), gae_lambda)[0]
        self.buffer["advantages"][order] = advantages
        self.buffer["returns"][order] = advantages + rollout.value[0]
        self._has_advantages = True

    def get_tensor_batch(
        self, batch_size: int | None = None, device: str | torch.device | None = None
    ) -> TensorDict:
        """The valid rows, flat and in order, or `batch_size` of them at random."""
        rows = self.buffer[self._order()].reshape(-1)
        rows = rows[rows["valid"]]
        if batch_size is not None and batch_size < len(rows):
            rows = rows[torch.randperm(len(rows))[:batch_size]]
        return rows.to(device or self.device)

    def get(self, batch_size: int | None = None) -> dict[str, Any]:
        """As `get_tensor_batch`, in NumPy arrays."""
        return map_tree(Tensor.numpy, self.get_tensor_batch(batch_size, "cpu").to_dict())

    def _add_state(self, name: str, state: Any) -> None:
        if not self.recurrent:
            raise SettingError("A hidden state was given, but the rollout buffer is not recurrent.")
        if name not in self.buffer:
            self.buffer[name] = torch.zeros_like(self.buffer["hidden_states"])
        for key, steps in self.buffer[name].items():
            room = steps[self.pos].transpose(0, 1)
            if key not in state or tuple(state[key].shape) != room.shape:
                raise SettingError(f"A hidden state needs {key!r}, of shape {tuple(room.shape)}.")
            room.copy_(as_tensor(state[key]).detach())

    def _hidden_states(self) -> dict[str, Tensor]:
        """[time, env, ...], oldest first."""
        if not self.recurrent:
            raise SettingError("A recurrent agent needs a rollout buffer with recurrent=True.")
        return self.buffer["hidden_states"][self._order()].to_dict()

    def _order(self) -> Tensor:
        """The filled steps, oldest first."""
        return torch.arange(max(0, self._added - self.capacity), self._added) % self.capacity

    def _masks(self) -> Tensor:
        if "action_masks" not in self.buffer:
            shape = (self.capacity, self.num_envs, spaces.flatdim(self.action_space))
            self.buffer["action_masks"] = torch.ones(shape, dtype=torch.bool)
        return self.buffer["action_masks"]

    def _signals(self, device: torch.device) -> Rollout:
        """The filled steps as a cohort of one's rollout, without observations and actions."""
        order = self._order()
        steps = {name: self.buffer[name][order] for name in (*_NUMBERS, *_FLAGS)}
        last = self._last_value.reshape(1, -1).expand(1, self.num_envs)
        following, given = torch.cat([steps["values"][1:], last]), steps["next_values"]
        steps["dones"][-1] |= self._last_done.reshape(-1) & ~steps["truncated"][-1]
        fields = {
            "log_prob": steps["log_probs"],
            "value": steps["values"],
            "next_value": following.where(given.isnan(), given),
            "reward": steps["rewards"],
            "terminated": steps["dones"],
            "truncated": steps["truncated"],
            "valid": steps["valid"],
        }
        signals = map_tree(lambda tensor: tensor[None].to(device), fields)
        return Rollout([len(order)], obs=None, action=torch.empty(0), mask=None, **signals)

    def _rollout(self, device: torch.device) -> Rollout:
        """The whole rollout, for an algorithm that works out advantages of its own."""
        rows = self._rows()
        parts = {name: rows[name] for name in ("obs", "action", "mask") if name in rows}
        parts = map_tree(lambda tensor: tensor.unflatten(1, (-1, self.num_envs)).to(device), parts)
        return replace(self._signals(device), **parts)

    def _rows(self) -> dict[str, Any]:
        """What an update needs, as the rows [1, time * env, ...] of a cohort of one."""
        if not self._has_advantages:
            raise SettingError(
                "The rollout buffer has no advantages to learn from. Call collect_rollouts, or "
                "add steps and then call compute_returns_and_advantages."
            )
        steps = self.buffer[self._order()].reshape(-1)
        rows = {
            "obs": self._codec.rows(steps["observations"]),
            "action": from_space(self.action_space, steps["actions"], len(steps)),
            "log_prob": steps["log_probs"],
            "advantage": steps["advantages"],
            "return": steps["returns"],
            "valid": steps["valid"],
            **({"mask": steps["action_masks"]} if "action_masks" in steps else {}),
        }
        return map_tree(lambda tensor: tensor[None], rows)
