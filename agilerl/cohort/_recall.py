"""Runs recurrent networks: the members' memories over sequences, and then their heads.

A batch stays flat, [member, row], with each sequence's steps in consecutive rows.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from agilerl.cohort._backend import inference_behaviour
from agilerl.cohort._cohort import Cohort, by_encoder
from agilerl.cohort._fronts import Encoded, side_by_side
from agilerl.cohort._member import parts_of
from agilerl.cohort._precision import forward_pass
from agilerl.cohort._stackable import alteration
from agilerl.modules._cells import stack
from agilerl.modules._recurrent import Recurrent
from agilerl.networks.actors import StochasticActor
from agilerl.spaces._observations import map_tree

Tensors = dict[str, Tensor]


def recall(
    cohort: Cohort,
    x: Any,  # encoded observations [member, row, ...]
    state: Tensors,  # [member, sequence, span, width], under the first network of each encoder
    starts: Tensor,  # [member, row], true at the first step of an episode
    networks: tuple[str, ...],
) -> tuple[Tensors, Tensors]:
    """Each network's outputs and, without gradients, each encoder's traces: [member, row, ...]."""
    lead, outputs, traces = cohort.lead, Tensors(), Tensors()
    for tree in by_encoder(lead, networks):
        before, own = state[tree[0]], [getattr(lead, name) for name in tree]
        alone = cohort.backend.name == "modules"
        with forward_pass(lead.precision, cohort.device):
            if alone and any(map(_is_altered, own)):
                results, left = _step_by_step(own, x, before[0], starts[0])
            else:
                latents, left = _encode(cohort, tree[0], x, before, starts)
                results = (
                    tuple(_head(network, latents[0]) for network in own)
                    if alone
                    else cohort.forward(Encoded(latents), *tree)
                )
        outputs.update(zip(tree, results, strict=True))
        if not torch.is_grad_enabled():
            traces[tree[0]] = side_by_side(left, (*starts.shape, before.shape[-1]), cohort.device)
    return outputs, traces


def _encode(
    cohort: Cohort, network: str, x: Any, state: Tensor, starts: Tensor
) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
    """The latent vectors and the traces of the members that have rows."""
    counts, steps = cohort.rows.counts, starts.shape[1] // state.shape[1]
    groups: dict[Hashable, dict[int, Recurrent]] = {}
    for m, (member, count) in enumerate(zip(cohort.members, counts, strict=True)):
        if count:  # padding at most doubles a member's rows
            encoder = getattr(member, network).encoder
            groups.setdefault((encoder._kind(), (count - 1).bit_length()), {})[m] = encoder
    latents, traces = dict[int, Tensor](), dict[int, Tensor]()
    for group in groups.values():
        encoders = list(group.values())
        shape = -(-max(counts[m] for m in group) // steps), steps
        rows, width = shape[0] * steps, encoders[0]._width
        features = [_features(encoder, x, m, counts[m], rows) for m, encoder in group.items()]
        inputs = (
            stack(features).unflatten(1, shape),
            stack([state[m, : shape[0], :, :width] for m in group]),
            stack([starts[m, :rows] for m in group]).unflatten(1, shape),
        )
        if encoders[0]._advances_faster(len(group)) and _can_advance(cohort, inputs[2]):
            read = [
                encoder._advance(own, before.masked_fill(flags[:, :1, None], 0))[0]
                for encoder, own, before, flags in zip(encoders, *inputs, strict=True)
            ]
        else:
            together, left = encoders[0]._unroll(encoders, *inputs)
            read = list(together)
            traces.update(zip(group, left.flatten(1, 2), strict=True))
        for m, own in zip(group, read, strict=True):
            latents[m] = group[m]._output_block()(own.flatten(0, 1)[: counts[m]])
    return latents, traces


def _can_advance(cohort: Cohort, starts: Tensor) -> bool:
    """That gives no traces and clears no state. Only on a CPU, unrecorded, is it free to look."""
    learning = torch.is_grad_enabled() and cohort.lead.precision != "bf16" and starts.shape[2] > 1
    free = starts.is_cpu and cohort.backend.name != "graphs"
    return learning and free and not starts[:, :, 1:].any()


def _features(encoder: Recurrent, x: Any, m: int, count: int, rows: int) -> Tensor:
    """Of member m's `count` rows, padded to `rows`."""
    own = map_tree(lambda t: t[m, :count], x)
    if encoder.feature_net is None:
        features = own.flatten(1)
    else:
        with inference_behaviour(encoder.feature_net):
            features = encoder.feature_net(own).float()
    return features if count == rows else F.pad(features, (0, 0, 0, rows - count))


def _head(network: Any, latent: Tensor) -> Tensor:
    with inference_behaviour(network.head_net):
        return network.head_net(latent).float()[None]


def _is_altered(network: Any) -> bool:
    """Whether there is code of a user's that only the network's own `forward` would run."""
    return any(map(alteration, [network, network.encoder, *parts_of(network.encoder.model)]))


def _step_by_step(
    networks: list[Any], x: Any, state: Tensor, starts: Tensor
) -> tuple[tuple[Tensor, ...], dict[int, Tensor]]:
    encoder, starts = networks[0].encoder, starts.view(state.shape[0], -1)
    x = map_tree(lambda t: t[0].unflatten(0, starts.shape), x)
    steps = []
    for t in range(starts.shape[1]):
        hidden = encoder._unpack(state.masked_fill(starts[:, t, None, None], 0))
        outputs = []
        for network in networks:
            with inference_behaviour(network):
                output, *_, after = network(
                    map_tree(lambda p, t=t: p[:, t], x), hidden_state=hidden
                )
            outputs.append(network.last_outputs if isinstance(network, StochasticActor) else output)
        state = encoder._pack(after)
        steps.append([*outputs, state[:, -1]])
    *results, traces = (
        torch.stack(each, 1).flatten(0, 1).float() for each in zip(*steps, strict=True)
    )
    return tuple(result[None] for result in results), {0: traces}
