"""The evolvable GPT: a decoder-only transformer, laid out as GPT-2 is."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agilerl.errors import SettingError, unknown_name
from agilerl.modules import _checks, _gpt_weights, _grow, _shrink
from agilerl.modules._blocks import PROBES, Reader
from agilerl.modules._gpt_layer import Attention, FeedForward, Layer, Past
from agilerl.modules._origins import adopt, leading, rearrange
from agilerl.modules._probing import evaluating, nearest
from agilerl.modules._sampling import filtered_log_probs
from agilerl.modules.activations import get_activation
from agilerl.modules.base import (
    Device,
    EvolvableModule,
    MutationType,
    mutation,
    preserve_parameters,
)

__all__ = ["EvolvableGPT"]

_NODE_STEPS = (32, 64, 128)
_STD = 0.02  # of initial weights
_PROBE_LENGTH = 32
#: The attributes that decide which layers there are.
_LAYOUT = (
    *("n_layer", "vocab_size", "n_embd", "n_head", "dim_feedfwd", "block_size", "dropout"),
    *("activation", "output_activation", "layer_norm_eps", "bias"),
)
_OVERRIDES = ("dropout", "min_layers", "max_layers", "device", "random_seed")


class EvolvableGPT(EvolvableModule):
    """Embeddings of tokens and positions, `n_layer` pre-norm layers, a norm and a tied output.

    Mutations change `n_layer`, and `dim_feedfwd`, the width of every feed-forward part.

    Args:
        block_size: The most tokens in a sequence.
        activation: Inside the feed-forward parts. "GELU" is GPT-2's tanh approximation.
        bias: Whether the norms and the attention have biases. The feed-forward parts always do.
        output_activation: After the feed-forward parts, where AgileRL's GPT has one.
    """

    def __init__(
        self,
        n_layer: int = 12,
        vocab_size: int = 50257,
        n_embd: int = 768,
        n_head: int = 12,
        dim_feedfwd: int = 3072,
        block_size: int = 1024,
        dropout: float = 0.0,
        activation: str = "GELU",
        layer_norm_eps: float = 1e-5,
        min_layers: int = 8,
        max_layers: int = 16,
        bias: bool = True,
        device: Device = "cpu",
        random_seed: int | None = None,
        *,
        output_activation: str | None = None,
        min_mlp_nodes: int = 16,
        max_mlp_nodes: int = 16384,
    ) -> None:
        super().__init__(device, random_seed)
        self.n_layer = _checks.size("n_layer", n_layer)
        self.vocab_size = _checks.size("vocab_size", vocab_size)
        self.n_embd, self.n_head = _checks.heads("n_embd", n_embd, n_head)
        self.dim_feedfwd = _checks.size("dim_feedfwd", dim_feedfwd)
        self.block_size = _checks.size("block_size", block_size)
        self.dropout = _checks.dropout(dropout)
        self.activation, self.output_activation = activation, output_activation
        self.layer_norm_eps = _checks.non_negative("layer_norm_eps", layer_norm_eps)
        self.min_layers, self.max_layers = _checks.limits("layers", min_layers, max_layers)
        self.min_mlp_nodes, self.max_mlp_nodes = _checks.limits(
            "mlp_nodes", min_mlp_nodes, max_mlp_nodes
        )
        self.bias = bool(bias)
        self.transformer: Any = self._new_transformer().to(device)
        self.lm_head = nn.Linear(self.n_embd, self.vocab_size, bias=False, device="meta")
        self._refresh()

    @classmethod
    def from_pretrained(
        cls, model_type: str, override_args: Mapping[str, Any] | None = None, custom_sd: Any = None
    ) -> Self:
        """A GPT-2 of transformers', by its name on the hub or its folder. Needs the `llm` extra.

        Args:
            override_args: Any of dropout, min_layers, max_layers, device and random_seed.
            custom_sd: Other weights for it: a state dict in transformers' layout, or its file.
        """
        for name in override_args or {}:
            if name not in _OVERRIDES:
                raise unknown_name("override", name, _OVERRIDES)
        settings, weights = _gpt_weights.read_gpt2(model_type, custom_sd)
        model = cls(**settings, **(override_args or {}))
        model.load_state_dict(weights)
        return model

    def forward(
        self,
        idx: Tensor | None = None,
        tok_emb: Tensor | None = None,
        targets: Tensor | None = None,
        attn_mask: Tensor | None = None,
        past_key_values: Sequence[Past] | None = None,
        pos: Tensor | None = None,
        is_causal: bool = True,
    ) -> tuple[Tensor, tuple[Tensor, ...], tuple[Past, ...], Tensor | None]:
        """The logits, the hidden states, the keys and values so far, and the loss or None.

        The hidden states are the embeddings, each layer's output, and the last one normalised.

        Args:
            idx, tok_emb: Token ids [sequence, position], or else their embeddings.
            targets: The token to predict at each position, or -1 for none.
            attn_mask: [sequence, position], 0 at padding, which may be anywhere and is not
                counted in the positions. It covers the tokens of `past_key_values` too.
            past_key_values: From an earlier call, whose sequences these tokens continue.
            pos: Positions, in place of the count from 0.
        """
        hidden, presents = self.read(idx, attn_mask, past_key_values, tok_emb, pos, is_causal)
        logits, loss = self.lm_head(hidden[-1]), None
        if targets is not None:
            loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=-1)
        return logits, hidden, presents, loss

    def read(
        self,
        idx: Tensor | None,
        attn_mask: Tensor | None = None,
        past_key_values: Sequence[Past] | None = None,
        tok_emb: Tensor | None = None,
        pos: Tensor | None = None,
        is_causal: bool = True,
    ) -> tuple[tuple[Tensor, ...], tuple[Past, ...]]:
        """`forward`'s hidden states, and its keys and values, without the cost of the logits."""
        if (idx is None) == (tok_emb is None):
            raise SettingError("Give either idx or tok_emb.")
        x = self.transformer.wte(idx) if tok_emb is None else tok_emb
        before = past_key_values[0][0].shape[2] if past_key_values else 0
        places = torch.arange(before + x.shape[1], device=x.device)
        if attn_mask is not None and attn_mask.shape != (x.shape[0], len(places)):
            raise SettingError(
                f"attn_mask must be [sequence, position] with the past included: here "
                f"{[len(x), len(places)]}, and not {list(attn_mask.shape)}."
            )
        real = None if attn_mask is None else attn_mask > 0
        if pos is None:
            pos = (places if real is None else (real.cumsum(1) - 1).clamp(min=0))[..., before:]
        if len(places) > self.block_size and (length := int(pos.max()) + 1) > self.block_size:
            raise SettingError(
                f"A sequence has {length} tokens, but block_size is {self.block_size}. Raise that, "
                "or cut the sequences, as a data set's max_len does."
            )
        visible = None
        if real is not None or (before and is_causal):
            delay = places[before:, None] - places
            visible = delay >= 0 if is_causal else torch.ones_like(delay, dtype=torch.bool)
            if real is not None:  # padding sees itself, so that no softmax is over nothing
                visible = (visible & real[:, None, None]) | (delay == 0)
        hidden = [F.dropout(x + self.transformer.wpe(pos), self.dropout, self.training)]
        pasts: Any = past_key_values or [None] * self.n_layer
        presents = []
        for layer, past in zip(self.transformer.h, pasts, strict=True):
            x, present = layer(hidden[-1], past, visible, is_causal and visible is None)
            hidden.append(x)
            presents.append(present)
        return (*hidden, self.transformer.ln_f(x)), tuple(presents)

    @torch.no_grad()
    def generate(
        self, idx: Tensor, max_new_tokens: int, temperature: float = 1.0, top_k: int | None = None
    ) -> Tensor:
        """`idx` with sampled tokens after it. Each is chosen from the last `block_size`."""
        if not temperature > 0:
            raise SettingError(f"temperature must be above 0, not {temperature!r}. Try top_k=1.")
        past = None
        for _ in range(max_new_tokens):
            if idx.shape[1] > self.block_size:  # every position moves, so no key is of use
                past = None
            hidden, past = self.read(idx[:, -(1 if past else self.block_size) :], None, past)
            log_probs = filtered_log_probs(self.lm_head(hidden[-1][:, -1]), temperature, top_k)
            idx = torch.cat([idx, log_probs.exp().multinomial(1)], 1)
        return idx

    def get_num_params(self, non_embedding: bool = True) -> int:
        """With `non_embedding`, without the positions' table. The tokens' is also the output."""
        count = sum(parameter.numel() for parameter in self.parameters())
        return count - non_embedding * self.transformer.wpe.weight.numel()

    def crop_block_size(self, block_size: int) -> None:
        """Keep only the first positions."""
        if _checks.size("block_size", block_size) > self.block_size:
            raise SettingError(f"block_size is {self.block_size}, so it cannot be {block_size}.")
        rearrange(self.transformer.wpe, "weight", (0, leading(self.block_size, block_size)))
        self.block_size = self.transformer.wpe.num_embeddings = block_size
        self._refresh()

    @mutation(MutationType.LAYER)
    def add_layer(self) -> dict[str, int] | None:
        """Add a last layer, which at first adds nothing. At the limit, add nodes instead."""
        if self.n_layer >= self.max_layers:
            return self.add_node()
        layer = self._new_layer()
        layer.attn.c_proj.weight.zero_()
        layer.mlp.c_proj.weight.zero_()
        self.transformer.h.append(adopt(layer, self.transformer.h[-1]))
        self.n_layer += 1
        self._refresh()
        return None

    @mutation(MutationType.LAYER)
    def remove_layer(self) -> dict[str, int] | None:
        """Remove the layer that the outputs miss least. At the limit, add nodes instead."""
        if self.n_layer <= self.min_layers:
            return self.add_node()
        layers, without = self.transformer.h, []
        with evaluating(self):
            hidden = self._probe()
            for number, x in enumerate(hidden[: self.n_layer]):
                for layer in layers[number + 1 :]:
                    x = layer(x)[0]
                without.append(self.transformer.ln_f(x))
        del layers[nearest(without, hidden[-1])]
        self.n_layer -= 1
        self._refresh()
        return None

    @mutation(MutationType.NODE)
    def add_node(self, numb_new_nodes: int | None = None) -> dict[str, int]:
        """Widen every feed-forward part, keeping the outputs. Past the limit, do nothing."""
        count = self._pick_step("numb_new_nodes", numb_new_nodes, _NODE_STEPS)
        if self.dim_feedfwd + count <= self.max_mlp_nodes:
            for layer in self.transformer.h:
                _grow.widen(layer.mlp.block, [Reader(layer.mlp.c_proj)], count)
            self.dim_feedfwd += count
            self._refresh()
        return {"numb_new_nodes": count}

    @mutation(MutationType.NODE)
    def remove_node(self, numb_new_nodes: int | None = None) -> dict[str, int]:
        """Drop every feed-forward part's least used nodes. Past the limit, do nothing."""
        count = self._pick_step("numb_new_nodes", numb_new_nodes, _NODE_STEPS)
        if self.dim_feedfwd - count >= self.min_mlp_nodes:
            with evaluating(self):
                for layer, x in zip(self.transformer.h, self._probe(), strict=False):
                    probes = layer.fed_forward(x).flatten(0, 1)
                    _shrink.narrow(layer.mlp.block, [Reader(layer.mlp.c_proj)], count, probes)
            self.dim_feedfwd -= count
            self._refresh()
        return {"numb_new_nodes": count}

    def change_activation(self, activation: str, output: bool = False) -> None:
        """Swap the activation inside the feed-forward parts. The logits have none."""
        for layer in self.transformer.h:
            layer.mlp.activation = adopt(get_activation(activation, True), layer.mlp.c_fc)
        self.activation = activation
        self._refresh()

    def recreate_network(self) -> None:
        """Rebuild the layers if attributes were set by hand, keeping the weights that overlap."""
        if self._built != [getattr(self, name) for name in _LAYOUT]:
            self.transformer = preserve_parameters(self.transformer, self._new_transformer())
            self._refresh()

    def _refresh(self) -> None:
        """Take the layers as they now are to be what the attributes describe."""
        self.lm_head.weight = self.transformer.wte.weight
        self.lm_head.out_features, self.lm_head.in_features = self.lm_head.weight.shape
        self._built = [getattr(self, name) for name in _LAYOUT]

    def _new_transformer(self) -> nn.ModuleDict:
        tables = {"wte": self.vocab_size, "wpe": self.block_size}
        parts: dict[str, nn.Module] = {
            name: nn.Embedding(rows, self.n_embd, _weight=_STD * torch.randn(rows, self.n_embd))
            for name, rows in tables.items()
        }
        parts["h"] = nn.ModuleList(self._new_layer() for _ in range(self.n_layer))
        parts["ln_f"] = nn.LayerNorm(self.n_embd, self.layer_norm_eps, bias=self.bias)
        return nn.ModuleDict(parts)

    def _new_layer(self) -> Layer:
        attn = Attention(self.n_embd, self.n_head, self.dropout, self.bias)
        activations = self.activation, self.output_activation
        mlp = FeedForward(self.n_embd, self.dim_feedfwd, *activations, self.dropout)
        # What writes to the residual stream is scaled, so that its size does not grow with depth.
        for dense in attn.c_attn, attn.c_proj, mlp.c_fc, mlp.c_proj:
            writers = 2 * self.n_layer if dense in (attn.c_proj, mlp.c_proj) else 1
            nn.init.normal_(dense.weight, std=_STD / math.sqrt(writers))
            if dense.bias is not None:
                nn.init.zeros_(dense.bias)
        return Layer(attn, mlp, self.layer_norm_eps, self.bias)

    def _probe(self) -> tuple[Tensor, ...]:
        """The hidden states for random tokens."""
        length = min(_PROBE_LENGTH, self.block_size)
        tokens = torch.randint(self.vocab_size, (PROBES // length, length))
        return self.read(tokens.to(self.lm_head.weight.device))[0]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Take AgileRL's names too, if this is built to give its outputs."""
        for key in [k for k in state if k.startswith(prefix) and _gpt_weights.from_agilerl(k) != k]:
            if self.activation != "ReLU" or self.output_activation is None:
                raise SettingError(
                    "These weights are AgileRL's, whose GPT has ReLU inside its feed-forward parts "
                    "and its `activation` after them. To load them, build this one with "
                    f"activation='ReLU' and output_activation={self.activation!r}."
                )
            state[_gpt_weights.from_agilerl(key)] = state.pop(key)
        super()._load_from_state_dict(state, prefix, *rest)
