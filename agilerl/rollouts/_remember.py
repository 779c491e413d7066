"""A recurrent cohort's memory through a rollout, and from one generation to the next."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from agilerl.algorithms.core._acting import acting
from agilerl.algorithms.core._normalising import valued
from agilerl.algorithms.core._recurrence import Memory
from agilerl.algorithms.core._sequences import Past
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._recall import Tensors, recall
from agilerl.spaces._observations import map_tree

#: How many of a running episode's steps an agent is shown when it takes over another's lanes.
BURN_IN = 256


class RolloutMemory(Memory):
    """Keeps each step's traces until `finish`."""

    def __init__(self, cohort: Cohort, num_envs: int) -> None:
        super().__init__(cohort, num_envs)
        self._steps: list[tuple[Tensors, Tensor]] = []

    def finish(self, lengths: Sequence[int], obs: Any) -> Past:
        """End a rollout of `obs` [member, time, env, ...], with each member at its own length."""
        traces, flags = zip(*self._steps, strict=True)
        starts, self._steps = torch.stack([*flags, self.starts], 1), []
        # A state is a window on the traces, so all of a rollout's states are one view.
        states = {}
        for name, first in self._first.items():
            tape = torch.cat([first, torch.stack([step[name] for step in traces], 2)], 2)
            states[name] = tape.unfold(2, first.shape[2], 1).permute(0, 2, 1, 4, 3)

        def at_the_end(steps: Tensor) -> Tensor:
            return torch.stack([own[length] for own, length in zip(steps, lengths, strict=True)])

        self.state, self.starts = map_tree(at_the_end, (states, starts))
        before = map_tree(lambda steps: steps[:, :-1], (states, starts))
        return Past(self._cohort.members, lengths, *before)

    def _advance(self, traces: Tensors) -> None:
        if not self._steps:
            self._first = self.state
        self._steps.append((traces, self.starts))
        super()._advance(traces)


class SlotMemory(RolloutMemory):
    """For lanes whose episodes outlast a generation, and may then have another agent.

    A state means something only to the networks that made it. So each slot also keeps its latest
    observations, from which a new agent, or one whose state has a new size, makes its own.
    """

    def __init__(self, cohort: Cohort, num_envs: int, saved: Sequence[Any]) -> None:
        """`saved` has, for each member, what `save` gave for its slot, or None."""
        super().__init__(cohort, num_envs)
        self.starts, self._recent = self.starts.clone(), [None] * len(cohort)
        for m, own in enumerate(saved):
            if own is not None:
                self._take_over(
                    m, own["index"], map_tree(lambda t: t.to(cohort.device), own["lanes"])
                )

    def finish(self, lengths: Sequence[int], obs: Any) -> Past:
        past = super().finish(lengths, obs)
        for m, (length, old) in enumerate(zip(lengths, self._recent, strict=True)):
            steps = slice(max(0, length - BURN_IN), length)
            new = map_tree(lambda t, m=m, steps=steps: t[m, steps], (obs, past._starts))
            parts = [new] if old is None else [old, new]
            self._recent[m] = map_tree(lambda *each: torch.cat(each)[-BURN_IN:], *parts)
        return past

    def save(self) -> list[dict[str, Any]]:
        saved = []
        for m, member in enumerate(self._cohort.members):
            recent: Any = self._recent[m]
            # The longest running episode began here, or before all that is kept.
            first = int((recent[1] * _numbers(recent[1])[:, None]).max(0).values.min())
            lanes = {
                "state": self._own_state(m),
                "starts": self.starts[m],
                "recent": map_tree(lambda t, first=first: t[first:], recent),
            }
            saved.append({"index": member.index, "lanes": map_tree(Tensor.clone, lanes)})
        return saved

    def _own_state(self, m: int) -> Tensors:
        """Views, without the padding."""
        member = self._cohort.members[m]
        return {k: v[m, ..., : getattr(member, k).encoder._width] for k, v in self.state.items()}

    def _take_over(self, m: int, index: int, lanes: dict[str, Any]) -> None:
        member, own, state = self._cohort.members[m], self._own_state(m), lanes["state"]
        self.starts[m], self._recent[m] = lanes["starts"], lanes["recent"]
        if index != member.index or map_tree(Tensor.size, state) != map_tree(Tensor.size, own):
            state = self._burn_in(member, own, *lanes["recent"])
        map_tree(Tensor.copy_, own, state)

    @acting()
    def _burn_in(self, member: Any, blank: Tensors, obs: Any, starts: Tensor) -> Tensors:
        """The member's state after `obs` [time, env, ...]."""
        alone, (steps, envs) = Cohort([member], "modules"), starts.shape
        alone.use_rows([steps * envs])
        obs, starts = map_tree(lambda t: t.transpose(0, 1).flatten(0, 1)[None], (obs, starts))
        x, state = member._encode(valued(alone, obs)), map_tree(lambda t: t[None], blank)
        _, traces = recall(alone, x, state, starts, self._networks)
        return {
            name: torch.cat([part, traces[name].view(envs, steps, -1)], 1)[:, steps:]
            for name, part in blank.items()
        }


def _numbers(steps: Tensor) -> Tensor:
    return torch.arange(len(steps), device=steps.device)
