"""Truncated backpropagation through time: a rollout cut into sequences, and passes over them."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from agilerl.cohort._backend import Function
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._recall import Tensors
from agilerl.modules._recurrent import HiddenState
from agilerl.spaces._observations import as_tensor, map_tree, take_rows
from agilerl.typing import BPTTSequenceType

Batch = dict[str, Any]


def cut(
    starts: np.ndarray,  # [time, env], true at the first step of an episode
    valid: np.ndarray,  # [time, env]
    length: int,
    kind: BPTTSequenceType | str,
    join: bool = True,
) -> np.ndarray:  # [sequence, 3]: its environment, its first step and the step after its last
    """Sequences of at most `length` steps. An episode's first begins where the episode does.

    So an episode that fits is never cut. With `join`, it goes in the sequence before if there is
    room, in place of padding.
    """
    strides = {BPTTSequenceType.MAXIMUM: 1, BPTTSequenceType.FIFTY_PERCENT_OVERLAP: length // 2}
    stride = strides.get(BPTTSequenceType(kind), length) or 1
    sequences: list[list[int]] = []
    for env, (firsts, useful) in enumerate(zip(starts.T, valid.T.tolist(), strict=True)):
        for first, end in pairwise([0, *(np.flatnonzero(firsts[1:]) + 1).tolist(), len(firsts)]):
            if not any(useful[first:end]):
                continue
            if join and sequences and sequences[-1][0] == env and end - sequences[-1][1] <= length:
                sequences[-1][2] = end
                continue
            begins = range(first, max(first + 1, end - length + stride), stride)
            sequences += ([env, begin, min(begin + length, end)] for begin in begins)
    return np.array(sequences or [[0, 0, 0]], np.int64)


class Past:
    """What the members remembered before each step of a rollout."""

    def __init__(
        self,
        members: Sequence[Any],
        lengths: Sequence[int],
        state: Tensors,  # [member, time, env, span, width]
        starts: Tensor,  # [member, time, env], where that state is void
    ) -> None:
        self._members, self._lengths, self._state, self._starts = members, lengths, state, starts
        self._cuts = [(member.max_seq_len, member.bptt_sequence_type) for member in members]

    @classmethod
    def of_buffer(cls, agent: Any, buffer: Any) -> Self:
        """An episode starts where its state is all zeros, wherever a script chose to clear it."""
        steps = buffer._hidden_states()
        shape = next(iter(steps.values())).shape[:2]
        packed = agent._pack({k: v.flatten(0, 1).transpose(0, 1) for k, v in steps.items()})
        state = {name: part.unflatten(0, shape)[None] for name, part in packed.items()}
        starts = ~torch.stack([part.flatten(3).any(3) for part in state.values()]).any(0)
        past = cls([agent], [shape[0]], state, starts)
        past._cuts = [(buffer.max_seq_len, buffer.bptt_sequence_type)]
        return past

    def hidden_states(self) -> HiddenState:
        """A cohort of one's states as a rollout buffer has them, [time, env, ...]."""
        state = {name: part[0].flatten(0, 1) for name, part in self._state.items()}
        hidden = self._members[0]._unpack(state, self._starts.flatten())
        return {
            k: v.transpose(0, 1).unflatten(0, self._starts.shape[1:]) for k, v in hidden.items()
        }

    def repeat(
        self,
        cohort: Cohort,
        update: Function,
        rows: Batch,  # [member, time * env, ...]
        passes: Iterable[int],
        prepare: Callable[[Batch], Batch] | None = None,
    ) -> tuple[tuple[Tensor, ...], np.ndarray]:
        """Call `update` on each member's shuffled passes, `batch_size` sequences at a time.

        A batch also has the "state" and "starts" that `recalled` needs, and its padding is not
        "valid". Returns the results [member, update], and how many updates each member made.
        """
        data = map_tree(lambda t: t.detach().flatten(0, 1).contiguous(), rows)
        data["starts"] = self._starts.flatten()
        flags = [data[name].view(self._starts.shape).cpu().numpy() for name in ("starts", "valid")]
        plans = [self._plan(m, count, *flags) for m, count in enumerate(passes)]
        taken, totals = np.array([len(batches) for _, batches in plans]), None
        # A batch has sequences of one length, so members that differ in it take turns.
        for length in sorted({length for length, batches in plans if batches}):
            turn = [batches if own == length else [] for own, batches in plans]
            for number in range(max(map(len, turn))):
                chosen = [own[number] if number < len(own) else None for own in turn]
                cohort.use_rows([0 if own is None else len(own) * length for own in chosen])
                batch = self._gather(data, chosen, length)
                results = torch.stack(cohort.call(update, prepare(batch) if prepare else batch))
                if totals is None:
                    totals = results.new_zeros(*results.shape, taken.max())
                totals[..., number] += results.where(cohort.rows.active > 0, 0)
        assert totals is not None
        return totals.unbind(), taken

    def _plan(
        self, m: int, passes: int, starts: np.ndarray, valid: np.ndarray
    ) -> tuple[int, list[np.ndarray]]:
        """The length of a member's sequences, and the sequences of each of its updates."""
        if not passes:
            return 0, []
        member, steps, (limit, kind) = self._members[m], self._lengths[m], self._cuts[m]
        length = min(limit or steps, steps)
        # A user's own evaluation takes one state for each sequence, and cannot clear it.
        join = not (hasattr(member, "evaluate_actions") and member._overrides("evaluate_actions"))
        sequences = cut(starts[m, :steps], valid[m, :steps], length, kind, join)
        count, size = len(sequences), member.batch_size
        if member._replicas:  # every rank must make as many updates
            member._replicas.average_(mean := torch.tensor([float(count)]).to(member.torch_device))
            count = math.ceil(mean.item())
        orders = (np.resize(torch.randperm(len(sequences)).numpy(), count) for _ in range(passes))
        firsts = range(0, count, size)
        return length, [sequences[order[i : i + size]] for order in orders for i in firsts]

    def _gather(self, data: Batch, chosen: Sequence[np.ndarray | None], length: int) -> Batch:
        """Padding repeats a row of the member's own, since another's might be NaN."""
        (members, steps, envs), device = self._starts.shape, self._starts.device
        table = np.zeros((members, max(len(own) for own in chosen if own is not None), 3), np.int64)
        for slot, own in zip(table, chosen, strict=True):
            if own is not None:
                slot[: len(own)] = own
        member, (env, first, end) = np.arange(members)[:, None, None], np.split(table, 3, -1)
        time = first + np.arange(length)
        index = (member * steps + np.where(time < end, time, first)) * envs + env
        batch = take_rows(data, as_tensor(index.reshape(members, -1), device))
        batch["valid"] &= as_tensor((time < end).reshape(members, -1), device)
        where = tuple(as_tensor(part[..., 0], device) for part in (member, first, env))
        return batch | {"state": {name: part[where] for name, part in self._state.items()}}
