"""What makes an algorithm recurrent.

The networks run first, with their state: in `Memory.see` when acting, and in `recalled` in an
update. What they gave then stands in for the observations, and `outputs` reads it. So the rest of
an algorithm is the same with a memory as without.
"""

import functools
from collections.abc import Hashable, Mapping
from typing import Any, Self

import torch
from torch import Tensor

from agilerl.algorithms.core._evolvable import EvolvableAlgorithm
from agilerl.algorithms.core._settings import COUNT
from agilerl.cohort._backend import Function
from agilerl.cohort._cohort import Cohort, by_encoder
from agilerl.cohort._recall import Tensors, recall
from agilerl.errors import SettingError
from agilerl.modules._recurrent import HiddenState, Recurrent
from agilerl.typing import BPTTSequenceType

_OUTPUTS = "<outputs>"


class Remembering(EvolvableAlgorithm):
    """An algorithm whose networks may have a memory."""

    recurrent = False
    max_seq_len: int | None = None
    bptt_sequence_type = BPTTSequenceType.CHUNKED
    #: Where `collect_rollouts` left off.
    hidden_state: HiddenState | None = None

    def get_initial_hidden_state(self, num_envs: int = 1) -> HiddenState:
        """The state of `num_envs` episodes that are about to start: zeros, with those on axis 1."""
        shapes = self._state_shapes(COUNT.check("num_envs", num_envs))
        return {key: torch.zeros(shape, device=self.torch_device) for key, shape in shapes.items()}

    def get_hidden_state_architecture(self) -> dict[str, torch.Size]:
        """The shape of each part of the hidden state, for the agent's `num_envs`."""
        shapes = self._state_shapes(getattr(self, "num_envs", 1))
        return {key: torch.Size(shape) for key, shape in shapes.items()}

    def _switches(self) -> Hashable:
        encoders = self._encoders().values() if self.recurrent else ()
        spans: tuple[Any, ...] = tuple([(type(encoder), encoder._span) for encoder in encoders])
        return super()._switches(), spans

    def _sequence_settings(self) -> dict[str, Any]:
        """What makes a `RolloutBuffer` recurrent."""
        return {
            "recurrent": True,
            "hidden_state_architecture": self.get_hidden_state_architecture(),
            "max_seq_len": self.max_seq_len,
            "bptt_sequence_type": self.bptt_sequence_type,
        }

    def _check_networks(self) -> None:
        for name, network in self._networks().items():
            if isinstance(getattr(network, "encoder", None), Recurrent) != self.recurrent:
                raise SettingError(
                    f"The agent has recurrent={self.recurrent}, so its {name} must be an "
                    f"EvolvableNetwork that was built with recurrent={self.recurrent} too."
                )

    def _remembering(self) -> tuple[str, ...]:
        """The names of the networks that have a memory."""
        if not self.recurrent:
            raise SettingError("The agent has no hidden state: build it with recurrent=True.")
        return tuple(name for name, n in self._networks().items() if getattr(n, "recurrent", False))

    def _encoders(self) -> dict[str, Recurrent]:
        """Each memory, under the name of the first network that has it."""
        trees = by_encoder(self, self._remembering())
        return {name: getattr(self, name).encoder for name, *_ in trees}

    def _prefixed(self) -> list[tuple[str, Recurrent, str]]:
        """`_encoders`, each with what comes before its keys: nothing, unless their names clash."""
        encoders = self._encoders()
        clash = len({encoder.name for encoder in encoders.values()}) < len(encoders)
        return [(name, each, f"{name}_" if clash else "") for name, each in encoders.items()]

    def _state_shapes(self, rows: int) -> dict[str, tuple[int, int, int]]:
        return {p + k: v for _, each, p in self._prefixed() for k, v in each._shapes(rows).items()}

    def _pack(self, hidden_state: Mapping[str, Any]) -> Tensors:
        """A script's hidden state as each encoder's, [row, span, width]."""
        if not hasattr(hidden_state, "items"):
            raise SettingError(f"hidden_state must be a dict, not {type(hidden_state).__name__}.")
        return {
            name: each._pack({k.removeprefix(prefix): v for k, v in hidden_state.items()})
            for name, each, prefix in self._prefixed()
        }

    def _unpack(self, state: Tensors, starts: Tensor) -> HiddenState:
        """The reverse of `_pack`, with zeros in the rows where an episode `starts`."""
        return {
            prefix + key: part
            for name, each, prefix in self._prefixed()
            for key, part in each._unpack(state[name].masked_fill(starts[:, None, None], 0)).items()
        }


def remembers(agent: Any) -> bool:
    return isinstance(agent, Remembering) and agent.recurrent


def outputs(cohort: Cohort, obs: Any, *networks: str) -> tuple[Tensor, ...]:
    """Each named network's outputs [member, row, output], for observations that are not encoded."""
    if isinstance(obs, dict) and _OUTPUTS in obs:
        return tuple(obs[_OUTPUTS][name] for name in networks)
    return cohort.forward(cohort.lead._encode(obs), *networks)


def recalled(cohort: Cohort, batch: dict[str, Any]) -> dict[str, Any]:
    """A batch of sequences, ready for `outputs`. Its observations move to "seen"."""
    if "state" not in batch or "seen" in batch:
        return batch
    lead, obs = cohort.lead, batch["obs"]
    given, _ = recall(
        cohort, lead._encode(obs), batch["state"], batch["starts"], lead._remembering()
    )
    return batch | {"obs": {_OUTPUTS: given}, "seen": obs}


def as_sequences(
    cohort: Cohort, obs: Any, hidden_state: Mapping[str, Any] | None
) -> dict[str, Any]:
    """A batch for a cohort of one, from a script's state and each sequence's steps in a row."""
    agent, rows = cohort.lead, cohort.rows.most
    state = agent._pack(
        agent.get_initial_hidden_state(rows) if hidden_state is None else hidden_state
    )
    for part in state.values():
        if rows % len(part):
            raise SettingError(
                f"hidden_state is for {len(part)} sequences, but obs has {rows} rows."
            )
    starts = torch.zeros(1, rows, dtype=torch.bool, device=cohort.device)
    return {"obs": obs, "state": {k: v[None] for k, v in state.items()}, "starts": starts}


def first_hidden_state(agent: Any, batch: dict[str, Any]) -> HiddenState:
    """The reverse of `as_sequences`."""
    state = {name: part[0] for name, part in batch["state"].items()}
    return agent._unpack(state, batch["starts"].view(len(state["actor"]), -1)[:, 0])


class Memory:
    """What a cohort's members remember of the episodes in their lanes. Use it without gradients."""

    def __init__(self, cohort: Cohort, num_envs: int, with_critic: bool = True) -> None:
        self._cohort, networks = cohort, ("actor", "critic") if with_critic else ("actor",)
        self._networks = tuple(name for name in cohort.lead._remembering() if name in networks)
        lanes = len(cohort), num_envs
        #: [member, env, span, width], as wide as the widest member's.
        self.state: Tensors = {}
        for name, *_ in by_encoder(cohort.lead, self._networks):
            own = [getattr(member, name).encoder for member in cohort.members]
            size = own[0]._span, max(encoder._width for encoder in own)
            self.state[name] = torch.zeros(*lanes, *size, device=cohort.device)
        #: [member, env], where the next observation is an episode's first, and the state is void.
        self.starts = self._nowhere = torch.zeros(lanes, dtype=torch.bool, device=cohort.device)

    @classmethod
    def given(cls, cohort: Cohort, hidden_state: Mapping[str, Any] | None) -> Self:
        """For the rows of a cohort of one, from a script's state. None starts every episode."""
        memory = cls(cohort, cohort.rows.most)
        if hidden_state is not None:
            memory.take_up(hidden_state)
        return memory

    def take_up(self, hidden_state: Mapping[str, Any]) -> None:
        self.state = self._packed(hidden_state)

    def see(self, obs: Any) -> Any:
        """Take a step on `obs` [member, env, ...]. The result stands in for it."""
        seen, traces = self._run(obs)
        self._advance(traces)
        return seen

    def peek(self, obs: Any) -> Any:
        """`see` without taking the step."""
        return self._run(obs)[0]

    def hidden_state(self) -> HiddenState:
        """A cohort of one's state, as a script sees it."""
        return self._cohort.lead._unpack({k: v[0] for k, v in self.state.items()}, self.starts[0])

    def follow(self, hidden_state: Mapping[str, Any]) -> None:
        """Take the step after which a cohort of one's own `get_action` gave `hidden_state`."""
        self._advance({k: v[:, :, -1].clone() for k, v in self._packed(hidden_state).items()})

    def _packed(self, hidden_state: Mapping[str, Any]) -> Tensors:
        state, rows = self._cohort.lead._pack(hidden_state), self.starts.shape[1]
        for part in state.values():
            if len(part) != rows:
                raise SettingError(f"hidden_state is for {len(part)} environments, not for {rows}.")
        return {name: part.detach()[None] for name, part in state.items()}

    def _run(self, obs: Any) -> tuple[Any, Tensors]:
        results = iter(self._cohort.call(_step_of(self._networks), obs, self.state, self.starts))
        given = {name: next(results) for name in self._networks}
        return {_OUTPUTS: given}, dict(zip(self.state, results, strict=True))

    def _advance(self, traces: Tensors) -> None:
        self.starts = self._nowhere
        self.state = {
            name: torch.cat([state[:, :, 1:], traces[name].unsqueeze(2)], 2)
            for name, state in self.state.items()
        }


@functools.cache  # a back end knows a function by its identity
def _step_of(networks: tuple[str, ...]) -> Function:
    def step(cohort: Cohort, obs: Any, state: Tensors, starts: Tensor) -> tuple[Tensor, ...]:
        given, traces = recall(cohort, cohort.lead._encode(obs), state, starts, networks)
        return *(given[name] for name in networks), *traces.values()

    return step
