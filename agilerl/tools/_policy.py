"""An agent as one plain module, from raw observations to the environment's actions."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional as F

from agilerl.algorithms.core._normalising import standardised
from agilerl.algorithms.core._recurrence import _OUTPUTS, Memory, outputs, remembers
from agilerl.algorithms.core._whole_team import WholeTeam, observers
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._recall import _step_by_step
from agilerl.data._encoding import _is_used
from agilerl.errors import SettingError
from agilerl.spaces._actions import to_env, to_space
from agilerl.spaces._observations import first_leaf, map_tree

#: The rows of the example. Torch would take 0 or 1 for a fixed size.
_ROWS = 3
Inputs = dict[str, Any]


class Policy(nn.Module):
    """`forward` takes the values of `example` in order, each with any number of rows."""

    example: Inputs
    results: tuple[str, ...] = ("action",)


def policy_of(agent: Any, masks: bool, sample: bool, scale: Any = None) -> Policy:
    """It changes `agent`. `scale` is a mean and a deviation for a single agent's observations."""
    agent.set_training_mode(False)
    methods = (name for name in ("get_action", "preprocess_observation") if hasattr(agent, name))
    if agent._FAMILY is None or any(map(agent._overrides, methods)):
        raise SettingError(
            f"{type(agent).__name__} acts through code of its own, which cannot be exported. "
            "Give its `actor` to torch.export."
        )
    seats = agent._seats().values() if agent._IS_TEAM else [agent]
    if sample and not all(hasattr(seat, "_policy") for seat in seats):
        raise SettingError(f"{agent.algo} is scored on its best actions, so it has none to sample.")
    if agent._FAMILY in ("bandit", "language"):
        if masks:
            raise SettingError(f"{agent.algo} takes no action masks.")
        policy: Policy = _Bandit(agent) if agent._FAMILY == "bandit" else _Speaker(agent)
    else:
        policy = (
            _Team(agent, masks, sample) if agent._IS_TEAM else _Single(agent, masks, sample, scale)
        )
    return policy.eval().requires_grad_(False)


class _Single(Policy):
    def __init__(self, agent: Any, masks: bool, sample: bool, scale: Any) -> None:
        super().__init__()
        self.actor, self._sample = agent.actor, sample
        self._scale = scale and [torch.tensor(part, dtype=torch.float32) for part in scale]
        self._cohort: Any = Cohort([agent], "modules")
        self.example = {"obs": _some(agent.observation_space)}
        if remembers(agent):
            self.example["state"] = Memory(self._cohort, _ROWS, False).state["actor"][0]
            self.results = "action", "next_state"
        if masks:
            self.example["mask"] = _all_legal(agent.action_space)

    def forward(self, obs: Any, *others: Tensor) -> Any:
        given, cohort = dict(zip(list(self.example)[1:], others, strict=True)), self._cohort
        obs = (obs - self._scale[0]) / self._scale[1] if self._scale else obs
        with _batch(cohort, obs) as obs:
            obs = standardised(cohort, obs)
            if (state := given.get("state")) is None:
                return _act(cohort, obs, given.get("mask"), self._sample)
            starts = torch.zeros_like(state[:, 0, 0], dtype=torch.bool)
            (scores,), left = _step_by_step([self.actor], cohort.lead._encode(obs), state, starts)
            action = _act(cohort, {_OUTPUTS: {"actor": scores}}, given.get("mask"), self._sample)
            return action, torch.cat([state[:, 1:], left[0][:, None]], 1)


class _Team(Policy):
    """Observations, masks and actions are dicts by agent id."""

    def __init__(self, team: Any, masks: bool, sample: bool) -> None:
        super().__init__()
        self.actors, self._sample = nn.ModuleList(team.actors.values()), sample
        self._team = [team]  # which its seats hold only weakly
        seats = {key: Cohort([seat], "modules") for key, seat in team._seats().items()}
        whole = next((own for own in seats.values() if isinstance(own.lead, WholeTeam)), None)
        self._cohorts: Any = {str(a): whole or seats[team._key_of(a)] for a in team.agent_ids}
        by_agent = team.possible_observation_spaces
        self.example = {"obs": {str(agent): _some(by_agent[agent]) for agent in team.agent_ids}}
        if masks:
            by_agent = team.possible_action_spaces
            self.example["mask"] = {str(a): _all_legal(by_agent[a]) for a in team.agent_ids}
        self.results = tuple(f"action.{agent}" for agent in self._cohorts)

    def forward(self, obs: Inputs, masks: Inputs | None = None) -> Inputs:
        actions = {}
        for agent, cohort in self._cohorts.items():
            mask = masks[agent] if masks else None
            with _batch(cohort, obs[agent]) as own:
                if isinstance(cohort.lead, WholeTeam):
                    actions[agent] = _centralised(cohort, agent, own, mask)
                else:
                    actions[agent] = _act(cohort, standardised(cohort, own), mask, self._sample)
        return actions


class _Bandit(Policy):
    """It takes each arm's context or, if it learned from a table, that table's columns."""

    def __init__(self, agent: Any) -> None:
        super().__init__()
        self.actor, self._arms = agent.actor, agent.action_dim
        self._cohort: Any = Cohort([agent], "modules")
        encoding = getattr(agent, "encoding", None)
        self._columns = list(filter(_is_used, encoding["columns"])) if encoding else []
        if self._columns:
            self.example = {"obs": torch.zeros(_ROWS, len(self._columns), dtype=torch.float64)}
        else:
            some = _some(agent.observation_space, _ROWS * self._arms)
            self.example = {"obs": map_tree(lambda t: t.unflatten(0, (_ROWS, self._arms)), some)}

    def forward(self, obs: Any) -> Tensor:
        cohort, contexts = self._cohort, self._contexts(obs) if self._columns else obs
        with _batch(cohort, map_tree(lambda part: part.flatten(0, 1), contexts)) as rows:
            (mean,) = cohort.lead._predicted(cohort, standardised(cohort, rows))
        return mean.reshape(-1, self._arms).argmax(1) + int(cohort.lead.action_space.start)

    def _contexts(self, cells: Tensor) -> Tensor:
        parts: list[Tensor] = []
        for column, values in zip(self._columns, cells.unbind(1), strict=True):
            if "categories" in column:
                parts += [values == number for number in range(len(column["categories"]))]
                continue
            fill, centre, scale = (
                torch.tensor(column[key] or 0.0, dtype=torch.float64)
                for key in ("fill", "centre", "scale")
            )
            missing = values.isnan()
            parts += [(torch.where(missing, fill, values) - centre) / scale]
            parts += [missing] * column["flagged"]
        features = torch.stack([part.float() for part in parts], 1)
        return (torch.eye(self._arms)[:, :, None] * features[:, None, None]).flatten(2)


class _Speaker(Policy):
    """The likeliest next token. Rows are padded on the right, to the model's whole context."""

    def __init__(self, agent: Any) -> None:
        super().__init__()
        self.networks, self._agent = nn.ModuleDict(agent._networks()), [agent]
        tokens = torch.zeros(_ROWS, agent.model.block_size, dtype=torch.int64)
        self.example = {"tokens": tokens, "length": torch.ones(_ROWS, dtype=torch.int64)}
        self.results = "token", "log_probs"

    def forward(self, tokens: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        (agent,) = self._agent
        options, size = agent._DECODING.of(agent._decoding()), agent._num_actions()
        mask = (torch.arange(tokens.shape[1]) < length[:, None]).float()
        logits, advantage, _ = agent._step(tokens, mask, length - 1, None, options)
        plain = F.log_softmax(logits[:, :size] / options.temp, -1)
        steered = options.steer(plain, None if advantage is None else advantage[:, :size])
        return steered.argmax(-1), steered.log_softmax(-1)


def _act(cohort: Any, obs: Any, mask: Tensor | None, sample: bool) -> Tensor:
    lead, mask = cohort.lead, None if mask is None else mask[None]
    if hasattr(lead, "_policy") and not sample:
        action = lead._policy(cohort, outputs(cohort, obs, "actor")[0], mask).mode()
    else:
        (action,) = lead._act(cohort, obs, mask)
    return lead._for_env(to_space(lead.action_space, action, on_device=True))[0]


def _centralised(cohort: Any, agent: str, obs: Any, mask: Tensor | None) -> Tensor:
    seat = cohort.lead.seat_of[agent]
    controls, space = cohort.lead.controls[seat.key], seat.action_space
    if seat._scaling() is not None:
        obs = standardised(observers(cohort)[agent], obs)
    vector = controls.act(cohort, f"actors/{seat.key}", seat._encode(obs), mask, sample=False)[0]
    if not controls.sizes:
        low, high = controls.bounds
        centred = vector if low else 2 * vector / high - 1
        return to_env(space, to_space(space, centred, on_device=True), squashed=True)
    best = torch.stack([part.argmax(-1) for part in vector.split(controls.sizes, -1)], -1)
    best = best[:, 0] if isinstance(space, spaces.Discrete) else best
    return to_env(space, to_space(space, best, on_device=True))


@contextmanager
def _batch(cohort: Any, obs: Any) -> Iterator[Any]:
    """`obs` with the member axis. The cohort's own count of rows would fix their number."""
    cohort.rows = SimpleNamespace(most=first_leaf(obs).shape[0], device=cohort.device)
    yield map_tree(lambda part: part[None], obs)


def _some(space: spaces.Space, rows: int = _ROWS) -> Any:
    space.seed(0)
    samples = [space.sample() for _ in range(rows)]
    return map_tree(lambda *parts: torch.from_numpy(np.stack(parts)), *samples)


def _all_legal(space: spaces.Space) -> Tensor:
    if isinstance(space, spaces.Box):
        raise SettingError("A Box action space has no masks.")
    return torch.ones(_ROWS, spaces.flatdim(space), dtype=torch.bool)
