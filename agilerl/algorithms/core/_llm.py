"""What every algorithm that fine-tunes a language model shares."""

import copy
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from agilerl import work
from agilerl.algorithms.core import _llm_checkpoint as checkpoint
from agilerl.algorithms.core._evolvable import Device, EvolvableAlgorithm
from agilerl.algorithms.core._settings import (
    COUNT,
    OPTIONAL_COUNT,
    OPTIONAL_NON_NEGATIVE,
    WHOLE,
    Choice,
    Domain,
    check_switch,
)
from agilerl.errors import SettingError
from agilerl.llm._adapters import ACTOR, CRITIC, REFERENCE, Adapters, lora_config
from agilerl.llm._base import Base
from agilerl.llm._config import CosineLRScheduleConfig, as_config, warn_once
from agilerl.llm._episodes import Turn
from agilerl.llm._folders import load_weights, plain_settings
from agilerl.llm._scoring import Scorer
from agilerl.llm._value_head import AutoModelForCausalLMWithValueHead
from agilerl.llm._zero import Zero, zero_settings
from agilerl.ranks._launch import own_rank
from agilerl.ranks._world import ALONE, World, join
from agilerl.storage._archive import StrPath

#: AgileRL's arguments that only tune speed or memory and are not used, with their defaults.
_NOT_USED = {
    "activation_offload": False,
    "calc_position_embeddings": True,
    "cast_logprobs_to_fp32": True,
    "fsdp_config": None,
    "reduce_memory_peak": False,
    "torch_compiler": None,
    "use_liger_loss": False,
    "use_memory_efficient_params": True,
}
_REMEMBERED_BATCHES = 256


class LLMAlgorithm(EvolvableAlgorithm):
    """A LoRA adapter on a frozen base model, which it shares with its clones."""

    _DOMAINS: ClassVar[dict[str, Domain | Choice]] = {
        "pad_token_id": WHOLE,
        "seed": WHOLE,
        "batch_size": COUNT,
        "update_epochs": COUNT,
        "max_grad_norm": OPTIONAL_NON_NEGATIVE,
        "micro_batch_size_per_gpu": OPTIONAL_COUNT,
        "fused_logprobs_chunk_rows": OPTIONAL_COUNT,
        "fused_loss_chunk_rows": OPTIONAL_COUNT,
    }
    _SWITCHES: ClassVar[tuple[str, ...]] = ("use_separate_reference_adapter",)
    _MUTATES_ACTIVATION = False
    _HAS_CRITIC: ClassVar[bool] = False
    _SAVES_FOLDER = True

    pad_token_id: int
    seed: int
    update_epochs: int
    max_grad_norm: float | None
    micro_batch_size_per_gpu: int | None
    fused_logprobs_chunk_rows: int | None
    fused_loss_chunk_rows: int | None
    use_separate_reference_adapter: bool

    def _set_up(self, given: Mapping[str, Any]) -> None:
        """`given` is the constructor's arguments."""
        super().__init__(given["index"], given["hp_config"], given["device"], given["accelerator"])
        if "cuda" in str(self.device) and self.accelerator is None:
            torch.cuda.set_device(self.torch_device)
        for name, default in _NOT_USED.items():
            if given.get(name, default) != default:
                warn_once(f"{name} is not used. It would change only speed or memory.")
        self._arguments = checkpoint.plain_arguments(self._arguments)
        self.pad_token, self.lora_target_scope = given["pad_token"], given["lora_target_scope"]
        self.gradient_checkpointing = given["gradient_checkpointing"]
        if self.gradient_checkpointing is not None:
            check_switch("gradient_checkpointing", self.gradient_checkpointing)
        name = "cosine_lr_schedule_config"
        self.cosine_lr_schedule_config = as_config(CosineLRScheduleConfig, name, given.get(name))
        self.reference_update_tracker = self._learned = self._draws = 0
        settings = {name: given.get(name) for name in (*self._DOMAINS, *self._SWITCHES)}
        self._configure("auto", "float32", given["wrap"], **self._settle(settings, given))
        self._zero = zero_settings(self.accelerator)
        self._build(given)

    def _settle(self, settings: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings to check and keep, once those that depend on others are worked out."""
        return settings

    def _build(self, given: Mapping[str, Any]) -> None:
        network, name, head = given["actor_network"], given["model_name"], None
        config = lora_config(given["lora_config"], self.lora_target_scope)
        if isinstance(network, AutoModelForCausalLMWithValueHead):
            network, head = network.pretrained_model, network.v_head.summary
        if network is None and name is None:
            raise SettingError(f"{self.algo} needs a model: pass model_name or actor_network.")
        if network is None:
            options, quantization = given["model_config"] or {}, given["quantization_config"]
            base = Base.named(str(name), options, quantization, self.torch_device)
        else:
            for unused in "model_config", "quantization_config":
                if given[unused]:
                    warnings.warn(f"{unused} is not used, since the model was given.", stacklevel=4)
            base = Base.of(network, name, self.torch_device)
        if self.pad_token_id >= base.vocabulary:
            raise SettingError(f"pad_token_id is not among the model's {base.vocabulary} tokens.")
        self.model_name, self._device = base.name, base.device
        start = checkpoint.trained_adapter(network)
        if start is not None and given["lora_config"] is not None and start[0]["r"] != config.r:
            warnings.warn("lora_config is not used: the model brings its adapter.", stacklevel=4)
        self._attach(base, config if start is None else lora_config(start[0]))
        if start is not None:
            self._start_from(start[1])
        if head is not None and self._HAS_CRITIC:
            self.value_head.load_state_dict(head.state_dict())

    def _attach(self, base: Base, config: Any) -> None:
        """Fresh adapters, the same for every agent with this seed."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            adapters = Adapters(base, config, self.use_separate_reference_adapter, self._HAS_CRITIC)
            if self._HAS_CRITIC:
                self.value_head = nn.Linear(base.config.hidden_size, 1, device=base.device)
                nn.init.zeros_(self.value_head.weight)
                nn.init.zeros_(self.value_head.bias)
        self._adapters, self.actor, self.lora_config = adapters, adapters.model, adapters.config
        self.reinit_optimizers()

    def _start_from(self, weights: Mapping[str, Tensor]) -> None:
        """Take a trained adapter as the actor, and so as the reference too."""
        load_weights(self._adapters, dict(weights))
        self._start_here()

    def _start_here(self) -> None:
        for name in (REFERENCE, CRITIC) if self._HAS_CRITIC else (REFERENCE,):
            self._adapters.set(name, self._adapters.tensors(ACTOR))

    @classmethod
    def population(
        cls, size: int, resume_from_checkpoint: StrPath | None = None, **arguments: Any
    ) -> list[Self]:
        """`size` like agents on one base model."""
        arguments["index"] = 0
        size, first = COUNT.check("size", size), cls(**arguments)
        if resume_from_checkpoint is not None:
            first.load_checkpoint(resume_from_checkpoint, load_optimizer=True)
            first.index = 0
        wrap = arguments.get("wrap", True)
        return [first, *(first.clone(index, wrap) for index in range(1, size))]

    def set_reference_policy(self, reference_update_tracker: int) -> None:
        """Move the reference to the actor, if this number is above the last one given."""
        if reference_update_tracker > self.reference_update_tracker:
            self._adapters.set(REFERENCE, self._adapters.tensors(ACTOR))
            self.reference_update_tracker = int(reference_update_tracker)

    def reinit_optimizers(self, optimizer: Any = None) -> None:
        for name, weights in self._weights().items():
            if optimizer in (None, name, vars(self).get(name)):
                lr = getattr(self, self._OPTIMIZERS[name].rate)
                setattr(self, name, torch.optim.AdamW(weights, lr, weight_decay=0, fused=True))

    def evolvable_attributes(self, networks_only: bool = False) -> dict[str, Any]:
        return {"actor": self.actor} | ({} if networks_only else self._optimizers())

    def clean_up(self) -> None:
        super().clean_up()
        del self._adapters

    def save_checkpoint(
        self, path: StrPath, lora_only: bool = True, save_optimizer: bool = True
    ) -> None:
        """Write a folder, in which `PeftModel.from_pretrained` loads `actor/`.

        Without `lora_only`, `merged/` also holds the whole model, for transformers alone.
        """
        checkpoint.save(self, path, lora_only, save_optimizer)

    def load_checkpoint(
        self,
        path: StrPath,
        load_optimizer: bool = False,
        overwrite_reference_adapter: bool = False,
        overwrite_critic_adapter: bool = True,
    ) -> None:
        """Become the saved agent. Another algorithm's adapter, or peft's, is only started from.

        Args:
            load_optimizer: Whether to take Adam's saved state, and not a fresh one.
            overwrite_reference_adapter: Make the loaded actor the reference, and not the saved one.
            overwrite_critic_adapter: Whether to replace this agent's critic.
        """
        options = load_optimizer, overwrite_reference_adapter, overwrite_critic_adapter
        checkpoint.load_into(self, path, *options)
        self._wrap(self._replicas is not None)

    @classmethod
    def load(
        cls, path: StrPath, device: Device = "cpu", accelerator: Any = None, **arguments: Any
    ) -> Self:
        """The saved agent, on the base model that it names, or else on `actor_network=`."""
        arguments |= {"device": device, "accelerator": accelerator}
        return checkpoint.load(cls, LLMAlgorithm, path, arguments)

    # What the generation loop sees.

    def _weights(self) -> dict[str, list[nn.Parameter]]:
        """What each optimizer trains."""
        weights = {"optimizer": list(self._adapters.trained.values())}
        if self._HAS_CRITIC:
            adapter = self._adapters.parameters(CRITIC).values()
            weights["critic_optimizer"] = [*adapter, *self.value_head.parameters()]
        return weights

    def _networks(self) -> dict[str, nn.Module]:
        return {name: nn.ParameterList(weights) for name, weights in self._weights().items()}

    def _copy(self) -> Self:
        memo = self._adapters.memo() | {id(self.accelerator): self.accelerator}
        return copy.deepcopy(self, memo)

    def _describe(self) -> dict[str, Any]:
        return checkpoint.describe(self)

    def _restore(self, saved: dict[str, Any]) -> None:
        checkpoint.restore(self, saved)

    def _fit_adapters(self, settings: dict[str, Any]) -> None:
        if settings != plain_settings(self.lora_config):
            self._attach(self._adapters.base, lora_config(settings))

    # For an algorithm's update.

    @property
    def _world(self) -> World:
        """The ranks that this agent learns together with."""
        return ALONE if self._replicas is None else join()

    @property
    def _scorer(self) -> Scorer:
        rows = self.fused_loss_chunk_rows or self.fused_logprobs_chunk_rows
        return Scorer(self._adapters.base, self.gradient_checkpointing, rows)

    def _stream(self) -> np.random.Generator:
        """A new one each time, of this member and this rank alone."""
        self._draws += 1
        return np.random.default_rng([self.seed, abs(self.index), own_rank(), self._draws])

    @contextmanager
    def _learning(self) -> Iterator[np.random.Generator]:
        self._adapters.check(self.actor)
        if self._replicas is not None:
            self._replicas.before_learning(self)
        rng, gpus = self._stream(), [self.torch_device] if self.torch_device.type == "cuda" else []
        with torch.random.fork_rng(gpus), torch.enable_grad(), work.UPDATE:
            seed = int(rng.integers(2**62))  # for dropout
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu.index].manual_seed(seed)
            try:
                yield rng
            finally:
                for optimizer in self._optimizers().values():
                    optimizer.zero_grad()
        self._learned += 1

    def _total(self, *numbers: float) -> list[float]:
        """Sums over the ranks. A collective."""
        return np.sum(self._world.all_gather(list(map(float, numbers))), axis=0).tolist()

    def _batches(self, groups: Sequence[Sequence[int]], rng: Any) -> list[list[int]]:
        """This rank's rows for each update. A group's rows stay together, to share its prompt."""
        count = math.ceil(self._total(sum(map(len, groups)))[0] / self.batch_size)
        batches = []
        for _ in range(self.update_epochs if count else 0):
            order = rng.permutation(len(groups)) if count > 1 else range(len(groups))
            rows = np.array([row for n in order for row in groups[n]], int)
            batches += [part.tolist() for part in np.array_split(rows, count)]
        return batches

    def _micro_batches(self, rows: Sequence[Any]) -> list[Sequence[Any]]:
        size = self.micro_batch_size_per_gpu or self.batch_size
        return [rows[first : first + size] for first in range(0, len(rows), size)]

    @torch.no_grad()
    def _score(
        self, rows: Sequence[Sequence[Turn]], adapter: str = ACTOR, temperature: float = 1.0
    ) -> Tensor:
        """Every action token's log-probability. Members share those under the bare base."""
        base, scorer, scores = self._adapters.base, self._scorer, []
        with self._adapters.using(adapter) as model:
            known = base.shared.setdefault("scores", {}) if model is base.model else {}
            for micro in self._micro_batches(rows):
                turns = [turn for row in micro for turn in row]
                key = hash((temperature, *((turn.context, turn.action) for turn in turns)))
                if key not in known:
                    known[key] = scorer.log_probs(model, turns, temperature)[0]
                scores.append(known[key])
                if len(known) > _REMEMBERED_BATCHES:
                    del known[next(iter(known))]
        return torch.cat(scores) if scores else torch.zeros(0, device=base.device)

    def _step(self, name: str = "optimizer") -> None:
        """Sum the gradients over the ranks, clip them, and take a step. A collective."""
        optimizer, schedule = getattr(self, name), self.cosine_lr_schedule_config
        (group,), limit = optimizer.param_groups, self.max_grad_norm or 0
        weights, lr = group["params"], group["lr"]
        for weight in weights:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        work.counters["updates"] += 1
        group["lr"] = lr * (schedule._factor(self._learned) if schedule else 1)
        try:
            if self._replicas is not None and self._zero is not None:
                self._engine(weights).step(optimizer, _flat_gradient(weights), limit)
            else:
                self._step_whole(optimizer, weights, limit)
        finally:
            group["lr"] = lr
        optimizer.zero_grad()

    def _step_whole(self, optimizer: Any, weights: list[Any], limit: float) -> None:
        if self._replicas is not None:
            self._replicas.average_(total := _flat_gradient(weights) * self._world.size)
            for weight, part in zip(
                weights, total.split([w.numel() for w in weights]), strict=True
            ):
                weight.grad.copy_(part.view_as(weight))
        if limit:
            nn.utils.clip_grad_norm_(weights, limit, foreach=True)
        for weight, state in optimizer.state.items():  # a checkpoint's, or ZeRO's, are on the host
            state.update({key: value.to(weight.device) for key, value in state.items()})
        optimizer.step()

    def _engine(self, weights: list[nn.Parameter]) -> Zero:
        assert self._zero is not None
        shared, size = self._adapters.base.shared, sum(weight.numel() for weight in weights)
        if (key := ("zero", size, repr(self._zero))) not in shared:
            shared[key] = Zero(size, self.torch_device, self._zero)
        return shared[key]


def _flat_gradient(weights: list[Any]) -> Tensor:
    return torch.cat([weight.grad.flatten().float() for weight in weights])
