"""What the algorithms that learn from rewards share: sampling, and the clipped update."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from agilerl.algorithms.core import _llm_playing as playing
from agilerl.algorithms.core._llm import LLMAlgorithm
from agilerl.algorithms.core._settings import (
    COUNT,
    FRACTION,
    NON_NEGATIVE,
    OPTIONAL_COUNT,
    POSITIVE,
    RATE,
    WHOLE,
    Choice,
    Domain,
    check_hp_config,
)
from agilerl.errors import SettingError
from agilerl.llm._adapters import ACTOR, REFERENCE
from agilerl.llm._config import VLLMConfig, as_config
from agilerl.llm._episodes import ActionResult, Episode, Ids, from_tensors, ids_of
from agilerl.llm._sampling import Request, Sampling
from agilerl.llm._vllm import check_vllm
from agilerl.losses import _tokens as losses

LEVELS = ("token", "turn", "trajectory")
_IMITATED_AT_ONCE = 8


@dataclass
class Rollout:
    """A member's episodes. Each tensor has one entry for each sampled token."""

    episodes: list[Episode]
    groups: list[list[int]]  # the episodes that began alike
    device: torch.device
    columns: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.turns = [turn for episode in self.episodes for turn in episode]
        self.turn_sizes = [len(turn.action) for turn in self.turns]
        self.sizes = [sum(len(turn.action) for turn in episode) for episode in self.episodes]
        self.tokens = self.tensor(range(sum(self.sizes)), torch.long).split(self.sizes)

    def tensor(self, values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(list(values), dtype=dtype, device=self.device)

    def units(self, level: str) -> Tensor:
        """The number of each token's own token, turn or trajectory."""
        sizes = {"token": [1] * sum(self.sizes), "turn": self.turn_sizes}.get(level, self.sizes)
        return self.tensor(range(len(sizes)), torch.long).repeat_interleave(
            self.tensor(sizes, torch.long)
        )

    def rewards(self, level: str) -> list[Tensor]:
        """Each episode's, for each of its turns or tokens. A turn's falls on its last token."""
        waits = (lambda turn: len(turn.action) - 1) if level == "token" else (lambda turn: 0)
        return [
            self.tensor(reward for turn in episode for reward in [0] * waits(turn) + [turn.reward])
            for episode in self.episodes
        ]

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([self.tensor([]), *parts])


class LLMPolicy(LLMAlgorithm):
    """An algorithm supplies `_advantages`, and the level at which it takes ratios."""

    _FAMILY = "LLM reward"
    _DOMAINS: ClassVar[dict[str, Domain | Choice]] = LLMAlgorithm._DOMAINS | {
        "beta": NON_NEGATIVE,
        "temperature": POSITIVE,
        "repetition_penalty": POSITIVE,
        "top_p": RATE,
        "top_k": WHOLE,
        "min_p": FRACTION,
        "max_output_tokens": OPTIONAL_COUNT,
        "min_output_tokens": Domain("None or a whole number", whole=True, optional=True),
        "max_model_len": OPTIONAL_COUNT,
        "hf_generate_chunk_size": OPTIONAL_COUNT,
        "vllm_importance_sampling_cap": Domain("a number of at least 1", low=1),
    }
    _SWITCHES = (*LLMAlgorithm._SWITCHES, "use_vllm", "vllm_importance_sampling_correction")

    beta: float
    temperature: float
    repetition_penalty: float
    top_p: float
    top_k: int
    min_p: float
    max_output_tokens: int | None
    min_output_tokens: int | None
    max_model_len: int | None
    hf_generate_chunk_size: int | None
    use_vllm: bool
    vllm_importance_sampling_correction: bool
    vllm_importance_sampling_cap: float
    group_size = 1
    loss_type = "grpo"
    turn_ratio_pooling = "mean"
    use_kl_advantage_shaping = False

    def _settle(self, settings: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        self.clip_coef = _checked_clip(given["clip_coef"])
        if "clip_coef" in self.hp_config:
            only = type(self.hp_config)(clip_coef=self.hp_config["clip_coef"])
            check_hp_config(self, only, {"clip_coef": POSITIVE})
        self.vllm_config = as_config(VLLMConfig, "vllm_config", given["vllm_config"])
        if self.vllm_config and not given["use_vllm"]:
            warnings.warn("vllm_config is not used without use_vllm=True.", stacklevel=4)
        if (given["min_output_tokens"] or 0) > (given["max_output_tokens"] or math.inf):
            raise SettingError("min_output_tokens is above max_output_tokens.")
        if given["action_granularity"] is not None:  # its older name
            settings["advantage_granularity"] = given["action_granularity"]
        return settings | {"top_k": 0 if given["top_k"] in (None, -1) else given["top_k"]}

    def _build(self, given: Mapping[str, Any]) -> None:
        super()._build(given)
        if not (self.max_model_len or self.max_output_tokens or self._adapters.base.context_length):
            raise SettingError("This model names no context length. Set max_model_len.")
        if self.use_vllm:
            self.vllm_config = self.vllm_config or VLLMConfig()
            check_vllm(self._adapters, self.vllm_config)

    @property
    def clip_coef_min(self) -> float:
        return 1 - self.clip_coef if isinstance(self.clip_coef, float) else self.clip_coef[0]

    @property
    def clip_coef_max(self) -> float:
        return 1 + self.clip_coef if isinstance(self.clip_coef, float) else self.clip_coef[1]

    def get_action(
        self, obs: Any, training: bool = True, repeat_prompts: bool = True
    ) -> ActionResult:
        """Complete each prompt: `group_size` times in training, and else once, greedily.

        Args:
            obs: A list of prompts, each a dict with `input_ids`.
            repeat_prompts: If false, a prompt is completed once in training too.
        """
        prompts = [ids_of(prompt) for prompt in ([obs] if isinstance(obs, Mapping) else obs)]
        copies = self.group_size if training and repeat_prompts else 1
        (groups,) = playing.complete([self], [prompts], [copies], training)
        return playing.as_result(self, groups)

    def learn(
        self, experiences: Any, turn_ids: Any = None, sampling_logps: Any = None
    ) -> dict[str, float]:
        """Learn from `(completion_ids, action_masks, rewards)`, and return the mean losses.

        Args:
            turn_ids: Shaped as the masks. With them, a completion has a reward for each turn.
            sampling_logps: What `get_action` gave, if another engine has sampled the tokens.
        """
        episodes = from_tensors(experiences, turn_ids, sampling_logps)
        given = experiences[0] if isinstance(experiences[0], Sequence) else ()
        sizes = [len(torch.atleast_2d(torch.as_tensor(part))) for part in given]
        if max(sizes, default=1) == 1:
            if len(episodes) % self.group_size:
                raise SettingError(
                    f"{len(episodes)} completions are not whole groups of {self.group_size}."
                )
            sizes = [self.group_size] * (len(episodes) // self.group_size)
        rows = iter(episodes)
        groups = [[next(rows) for _ in range(size)] for size in sizes]
        return self._learn(groups, off_policy=sampling_logps is not None)

    def test(self, env: Any, loop: int = 1) -> np.ndarray:
        """The mean reward of greedy answers to `loop` held-out batches, or in `loop` episodes."""
        loop = COUNT.check("loop", loop)
        if hasattr(env, "eval_mode"):
            rewards = [turn.reward for turn in playing.examine([self], env, loop)[0]]
        else:
            seeds = playing.held_out_seeds(loop)
            games = [playing.play([self], [[env]], [[seed]], False)[0][0] for seed in seeds]
            rewards = [sum(turn.reward for turn in episode) for episode in games]
        self.fitness.append(fitness := np.mean(rewards))
        return np.array(fitness)

    # Sampling.

    @property
    def _context(self) -> int:
        """How many tokens a prompt and its completion may have together."""
        limits = self.max_model_len, self._adapters.base.context_length
        return min((limit for limit in limits if limit), default=2**31)

    def _room(self, prompt: int) -> int:
        """How long a completion may be after so many tokens. 0 if it cannot be long enough."""
        room = min(self._context - prompt, self.max_output_tokens or self._context)
        return room if room >= (self.min_output_tokens or 1) else 0

    def _sampling(self, training: bool) -> Sampling:
        end_ids: set[Any] = {*self._adapters.base.end_ids, self.pad_token_id}
        return Sampling(
            tuple(sorted(end_ids)),
            self.temperature if training else 0.0,
            *(self.top_k, self.top_p, self.min_p, self.repetition_penalty),
            self.min_output_tokens or 0,
        )

    def _requests(self, prompts: Sequence[Ids], training: bool) -> list[Request]:
        self._adapters.check(self.actor)
        sampling = self._sampling(training)
        seeds = (
            self._stream().integers(2**62, size=len(prompts)) if training else [0] * len(prompts)
        )
        if long := [len(prompt) for prompt in prompts if not self._room(len(prompt))]:
            raise SettingError(
                f"A prompt of {long[0]} tokens leaves no room to answer in a context of "
                f"{self._context}. Raise max_model_len, or shorten the prompt."
            )
        return [
            Request(self._adapters, prompt, sampling, self._room(len(prompt)), int(seed))
            for prompt, seed in zip(prompts, seeds, strict=True)
        ]

    # Learning.

    def _advantages(self, rollout: Rollout) -> Tensor:
        """One for each token. A collective."""
        raise NotImplementedError

    def _ratio_level(self, rollout: Rollout) -> str:
        raise NotImplementedError

    def _kept(self, rollout: Rollout) -> list[list[int]]:
        """The episodes of each group that are learned from."""
        return rollout.groups

    def _learn_more(self, rollout: Rollout, rows: list[int]) -> dict[str, float]:
        """Whatever else learns from a batch, and its losses."""
        return {}

    def _whitened(self, values: Tensor) -> Tensor:
        everywhere = torch.cat(self._world.all_gather(values.cpu())).to(values.device)
        return losses.centred(values, among=everywhere)

    def _has_turns(self, rollout: Rollout) -> bool:
        return self._total(len(rollout.turns) - len(rollout.episodes))[0] > 0

    def _learn(self, groups: Sequence[Sequence[Episode]], off_policy: bool) -> dict[str, float]:
        """With `off_policy`, the sampler's probabilities may differ from the actor's."""
        episodes = [episode for group in groups for episode in group]
        numbers = iter(range(len(episodes)))
        rollout = Rollout(episodes, [[next(numbers) for _ in g] for g in groups], self.torch_device)
        with self._learning() as rng:
            columns = rollout.columns
            columns["advantage"] = self._advantages(rollout)
            batches = self._batches(self._kept(rollout), rng)
            if self.beta:
                columns["reference"] = self._score(episodes, REFERENCE, self.temperature)
            if len(batches) > 1 or self.use_kl_advantage_shaping:  # else the update's own will do
                columns["old"] = self._score(episodes, ACTOR, self.temperature)
            if self.beta and self.use_kl_advantage_shaping:
                gap = columns["old"] - columns["reference"]
                total, count = self._total(float(gap.sum()), len(gap))
                columns["advantage"] += self.beta * (total / count - gap)
            if all(turn.log_probs is not None for turn in rollout.turns):
                sampled = (value for turn in rollout.turns for value in turn.log_probs or ())
                columns["sampler"] = rollout.tensor(sampled)
            corrects = off_policy and self.vllm_importance_sampling_correction
            level, sums = self._ratio_level(rollout), Counter[str]()
            for rows in batches:
                sums.update(self._update(rollout, rows, level, corrects))
                sums.update(self._learn_more(rollout, rows))
        means = {name: total / len(batches) for name, total in sums.items()}
        means["mean_loss"] = means.get("mean_loss", 0.0) + means.pop("critic_loss", 0.0)
        return {"mean_loss": 0.0, "mean_kl": math.nan} | means

    def _imitate(self, episodes: Sequence[Episode], epochs: int, lr: float) -> None:
        """Supervised steps on the episodes' actions, with a rate of their own. A collective."""
        (group,) = self.optimizer.param_groups
        usual, group["lr"] = group["lr"], lr
        count = math.ceil(self._total(len(episodes))[0] / _IMITATED_AT_ONCE)
        with self._learning() as rng, self._adapters.using(ACTOR, dropout=True) as model:
            for _ in range(epochs):
                for rows in np.array_split(rng.permutation(len(episodes)), count):
                    (tokens,) = self._total(sum(len(t.action) for n in rows for t in episodes[n]))
                    for micro in self._micro_batches(rows.tolist()):
                        turns = [turn for n in micro for turn in episodes[n]]
                        (-self._scorer.log_probs(model, turns)[0].sum() / tokens).backward()
                    self._step()
        group["lr"], self._learned = usual, self._learned - 1

    def _update(
        self, rollout: Rollout, rows: list[int], level: str, corrects: bool
    ) -> Counter[str]:
        """One step. Every token, turn or trajectory of the batch counts alike, on any rank."""
        units, sums = rollout.units(level), Counter[str]()
        own = rollout.joined([rollout.tokens[row] for row in rows]).long()
        count, tokens = self._total(len(units[own].unique()), len(own))
        with self._adapters.using(ACTOR, dropout=True) as model:
            for micro in self._micro_batches(rows):
                turns = [turn for row in micro for turn in rollout.episodes[row]]
                at = torch.cat([rollout.tokens[row] for row in micro])
                log_prob, entropy = self._scorer.log_probs(model, turns, self.temperature)
                columns = {name: column[at] for name, column in rollout.columns.items()}
                terms, facts = self._losses(log_prob, columns, units[at], level, corrects)
                share = 1 / (losses.sizes(units[at]) * count)
                (terms["mean_loss"] @ share).backward()
                sums.update({name: float(term.detach() @ share) for name, term in terms.items()})
                facts["mean_entropy"] = entropy
                sums.update({name: float(fact.sum()) / tokens for name, fact in facts.items()})
        self._step()
        everywhere = Counter[str]()
        for part in self._world.all_gather(dict(sums)):
            everywhere.update(part)
        return everywhere

    def _losses(
        self, log_prob: Tensor, given: dict[str, Tensor], unit: Tensor, level: str, corrects: bool
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Each token's losses, and what is only reported."""
        old, advantage = given.get("old", log_prob.detach()), given["advantage"]
        low, high = self.clip_coef_min, self.clip_coef_max
        mean = level == "trajectory" or self.turn_ratio_pooling == "mean"
        log_ratio = losses.pooled_log_ratio(log_prob - old, unit, mean)
        if self.loss_type == "cispo":
            policy = losses.cispo_loss(log_prob, log_ratio, advantage, low, high)
        else:
            policy = losses.clipped_loss(log_ratio, advantage, low, high)
        ratio = log_ratio.detach().exp()
        facts = {"mean_clipfrac": (ratio < low) | (ratio > high)}
        if "sampler" in given:
            facts["sampler_gap"] = (old - given["sampler"]).abs()
            if corrects:
                cap = self.vllm_importance_sampling_cap
                policy = policy * losses.capped_weights(old, given["sampler"], cap)
        terms = {"mean_loss": policy, "mean_pg_loss": policy}
        if self.beta:
            terms["mean_kl"] = losses.kl_estimate(log_prob, given["reference"])
            if not self.use_kl_advantage_shaping:
                terms["mean_loss"] = policy + self.beta * terms["mean_kl"]
        return terms, facts


def _checked_clip(given: Any) -> Any:
    if not isinstance(given, (tuple, list)):
        return POSITIVE.check("clip_coef", given)
    is_pair = len(given) == 2 and all(isinstance(bound, Real) for bound in given)
    if not (is_pair and 0 <= given[0] <= 1 <= given[1]):
        raise SettingError(
            f"clip_coef is a number, or the least and the greatest ratio, such as (0.8, 1.28). "
            f"It cannot be {given!r}."
        )
    return float(given[0]), float(given[1])
