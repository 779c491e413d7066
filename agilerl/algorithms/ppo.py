"""Proximal policy optimisation (arXiv:1707.06347)."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from agilerl.algorithms.core import _settings as domain
from agilerl.algorithms.core._acting import acting
from agilerl.algorithms.core._annealing import Annealing, linear
from agilerl.algorithms.core._normalising import (
    Scaling,
    as_seen,
    learned_from,
    with_scaled_rewards,
)
from agilerl.algorithms.core._recurrence import (
    Memory,
    Remembering,
    as_sequences,
    first_hidden_state,
    outputs,
    recalled,
)
from agilerl.algorithms.core._sequences import Past
from agilerl.algorithms.core.base import RLAlgorithm
from agilerl.algorithms.core.registry import HyperparameterConfig
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._sweep import shuffled
from agilerl.components._rollout import Rollout
from agilerl.components.rollout_buffer import RolloutBuffer
from agilerl.errors import SettingError
from agilerl.losses._policy import (
    approximate_kl,
    clipped_policy_loss,
    clipped_value_loss,
    standardise,
    standardise_groups,
)
from agilerl.networks.actors import StochasticActor
from agilerl.networks.base import EvolvableNetwork
from agilerl.networks.value_networks import ValueNetwork
from agilerl.spaces._actions import check_action_space, from_space, to_env, to_space
from agilerl.spaces._distributions import Distribution, distribution
from agilerl.spaces._observations import as_tensor, map_tree
from agilerl.typing import BPTTSequenceType

__all__ = ["PPO"]


class PPO(Remembering, RLAlgorithm):
    """Learns a stochastic policy and its value from its own latest rollout.

    Args:
        batch_size: Rows in each update, or if recurrent, sequences.
        lr: Adam's learning rate.
        learn_step: Environment steps in a rollout, over all environments.
        gamma: The discount.
        gae_lambda: How much of the trace the advantages keep.
        action_std_init: The log standard deviation that a Box policy starts with.
        clip_coef: How far an update may move an action's probability ratio from 1.
        ent_coef: The weight of the entropy bonus.
        vf_coef: The weight of the value loss.
        max_grad_norm: The gradient's norm, over actor and critic, is clipped to this.
        target_kl: Stop learning from a rollout once a pass ends this far from the old policy.
        normalize_images: Scale images to [0, 1] by their space's bounds.
        update_epochs: Passes over each rollout.
        actor_network: A StochasticActor, or any module that gives logits (means, for a Box).
        critic_network: A module that gives one value.
        share_encoders: The critic uses the actor's encoder, if both have one of the same shape.
        num_envs: How many environments `rollout_buffer` has room for.
        use_rollout_buffer: Keep a `rollout_buffer`, for `collect_rollouts` and `learn()`.
        recurrent: The encoder is an LSTM. It implies `use_rollout_buffer`.
        bptt_sequence_type: Whether, and by how much, an episode's sequences overlap.
        max_seq_len: The most steps in a sequence. With None, one environment's whole rollout.
        anneal_lr: In the built-in loop, lower the learning rate linearly to 0 at `max_steps`.
        clip_vloss: The value gains nothing by moving more than `clip_coef` from the rollout's.
        advantage_norm: Standardise advantages over each "rollout" or "minibatch", or "none".
        norm_obs: Standardise Box observations by their running mean and variance, clipped to 10.
        norm_reward: Divide rewards by the discounted return's running deviation, clipped to 10.
        adam_eps: The term that Adam adds to its denominator.
        backend: "auto", or one of "fused", "graphs", "eager" and "modules".
        precision: Of the networks' arithmetic: "float32", "tf32" or "bf16".
    """

    _DOMAINS: ClassVar = {
        "batch_size": domain.COUNT,
        "lr": domain.POSITIVE,
        "learn_step": domain.COUNT,
        "gamma": domain.FRACTION,
        "gae_lambda": domain.FRACTION,
        "action_std_init": domain.REAL,
        "clip_coef": domain.NON_NEGATIVE,
        "ent_coef": domain.NON_NEGATIVE,
        "vf_coef": domain.NON_NEGATIVE,
        "max_grad_norm": domain.NON_NEGATIVE,
        "target_kl": domain.OPTIONAL_NON_NEGATIVE,
        "update_epochs": domain.COUNT,
        "num_envs": domain.COUNT,
        "max_seq_len": domain.OPTIONAL_COUNT,
        "advantage_norm": domain.Choice(("rollout", "minibatch", "none")),
        "adam_eps": domain.POSITIVE,
    }
    _FAMILY = "on-policy"
    _MUTATES_ACTIVATION = False
    _OVERRIDABLE = (*RLAlgorithm._OVERRIDABLE, "evaluate_actions")
    #: Whether it has no use for a rollout buffer's advantages, and works out its own.
    _NEEDS_ROLLOUT: ClassVar[bool] = False

    gae_lambda: float
    num_envs: int
    use_rollout_buffer: bool
    anneal_lr: bool
    clip_vloss: bool
    advantage_norm: str
    norm_obs: bool
    norm_reward: bool

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        index: int = 0,
        hp_config: HyperparameterConfig | None = None,
        net_config: dict[str, Any] | None = None,
        batch_size: int = 64,
        lr: float = 1e-4,
        learn_step: int = 2048,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        mut: str | None = None,
        action_std_init: float = 0.0,
        clip_coef: float = 0.2,
        ent_coef: float = 0.01,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        target_kl: float | None = None,
        normalize_images: bool = True,
        update_epochs: int = 4,
        actor_network: nn.Module | None = None,
        critic_network: nn.Module | None = None,
        share_encoders: bool = True,
        num_envs: int = 1,
        use_rollout_buffer: bool = False,
        rollout_buffer_config: dict[str, Any] | None = None,
        recurrent: bool = False,
        device: str | torch.device = "cpu",
        accelerator: Any = None,
        wrap: bool = True,
        bptt_sequence_type: BPTTSequenceType | str = BPTTSequenceType.CHUNKED,
        max_seq_len: int | None = None,
        *,
        anneal_lr: bool = False,
        clip_vloss: bool = False,
        advantage_norm: str = "rollout",
        norm_obs: bool = False,
        norm_reward: bool = False,
        adam_eps: float = 1e-8,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        check_action_space(action_space, "PPO")
        if hasattr(net_config, "items") and net_config and "recurrent" in net_config:
            net_config = dict(net_config.items())
            recurrent = net_config.pop("recurrent") or recurrent
        super().__init__(
            observation_space, action_space, index, hp_config, device, accelerator, name="PPO"
        )
        self._configure(
            backend,
            precision,
            wrap,
            batch_size=batch_size,
            lr=lr,
            learn_step=learn_step,
            gamma=gamma,
            gae_lambda=gae_lambda,
            action_std_init=action_std_init,
            clip_coef=clip_coef,
            ent_coef=ent_coef,
            vf_coef=vf_coef,
            max_grad_norm=max_grad_norm,
            target_kl=target_kl,
            normalize_images=normalize_images,
            update_epochs=update_epochs,
            share_encoders=share_encoders,
            num_envs=num_envs,
            recurrent=recurrent,
            max_seq_len=max_seq_len,
            use_rollout_buffer=use_rollout_buffer or recurrent,
            anneal_lr=anneal_lr,
            clip_vloss=clip_vloss,
            advantage_norm=advantage_norm,
            norm_obs=norm_obs,
            norm_reward=norm_reward,
            adam_eps=adam_eps,
        )
        self.mut, self.net_config = mut, copy.deepcopy(net_config)
        self.bptt_sequence_type = BPTTSequenceType(bptt_sequence_type)
        self.rollout_buffer_config = dict(rollout_buffer_config or {})
        self._rollout_buffer: RolloutBuffer | None = None
        # While the built-in loop calls an overridden `learn`: the `valid` flags and the masks, for
        # which AgileRL's tuple has no place.
        self._extras: tuple[Any, Any] = None, None

        self.actor, self.critic = self._own_copies(actor_network, critic_network)
        self._build_networks(share_encoders, action_std_init)
        self._check_networks()
        self.reinit_optimizers()
        if rollout_buffer_config:
            self.create_rollout_buffer()

    def _network_settings(self) -> dict[str, Any]:
        settings = domain.network_settings(self.net_config, StochasticActor)
        return settings | {"device": self.device, "recurrent": self.recurrent}

    def _build_networks(self, share: bool, log_std: float) -> None:
        settings = self._network_settings()
        if self.actor is None:
            self.actor = StochasticActor(
                self.observation_space,
                self.action_space,
                action_std_init=log_std,
                encoder_name="shared_encoder" if share else "actor_encoder",
                **settings,
            )
        elif isinstance(self.action_space, spaces.Box) and not hasattr(self.actor, "log_std"):
            start = torch.full((1, self.action_dim), float(log_std), device=self.device)
            self.actor.log_std = nn.Parameter(start)
        if self.critic is None:
            settings.pop("squash_output", None)
            head = settings.pop("head_config", None) or {"hidden_size": [16], "min_mlp_nodes": 16}
            self.critic = ValueNetwork(
                self.observation_space,
                head_config={**head, "output_activation": None},
                encoder_name="shared_encoder" if share else "critic_encoder",
                **settings,
            )
        self.share_encoders = share and _encoders_match(self.actor, self.critic)
        if self.share_encoders:
            self.critic.encoder = self.actor.encoder

    # Over a cohort's member axis.

    @staticmethod
    def _policy(cohort: Cohort, outputs: Tensor, mask: Tensor | None) -> Distribution:
        space = cohort.lead.action_space
        log_std = cohort.parameter("actor", "log_std") if isinstance(space, spaces.Box) else None
        return distribution(space, outputs, mask, log_std, cohort.lead._squashes)

    @classmethod
    def _assess(cls, cohort: Cohort, obs: Any, mask: Tensor | None) -> tuple[Distribution, Tensor]:
        """The policy and the value for raw observations."""
        scores, value = outputs(cohort, obs, "actor", "critic")
        return cls._policy(cohort, scores, mask), value.squeeze(-1)

    @classmethod
    def _act(cls, cohort: Cohort, obs: Any, mask: Tensor | None) -> tuple[Tensor]:
        return (cls._policy(cohort, outputs(cohort, obs, "actor")[0], mask).sample(),)

    @classmethod
    def _decide(cls, cohort: Cohort, obs: Any, mask: Tensor | None) -> tuple[Tensor, ...]:
        """A sampled action, its log-probability, the entropy and the value."""
        policy, value = cls._assess(cohort, obs, mask)
        action = policy.sample()
        return action, policy.log_prob(action), policy.entropy(), value

    @classmethod
    def _value(cls, cohort: Cohort, obs: Any) -> tuple[Tensor]:
        return (outputs(cohort, obs, "critic")[0].squeeze(-1),)

    @classmethod
    def _reassess(cls, cohort: Cohort, batch: dict[str, Any]) -> Sequence[Tensor]:
        """The present log-probability of each row's action, the entropy and the value."""
        if cohort.lead._overrides("evaluate_actions"):
            return cohort.lead._own_evaluation(batch)
        policy, value = cls._assess(cohort, batch["obs"], batch.get("mask"))
        return policy.log_prob(batch["action"]), policy.entropy(), value

    @classmethod
    def _log_prob(cls, cohort: Cohort, batch: dict[str, Any]) -> tuple[Tensor]:
        return (cls._reassess(cohort, batch)[0],)

    @classmethod
    def _value_loss(cls, cohort: Cohort, value: Tensor, batch: dict[str, Any]) -> Tensor:
        """For each row. A variant adds its further terms here."""
        if cohort.lead.clip_vloss:
            clip = cohort.setting("clip_coef")
            error = clipped_value_loss(value, batch["value"], batch["return"], clip)
        else:
            error = (value - batch["return"]).square()
        return 0.5 * cohort.setting("vf_coef")[:, None] * error

    @classmethod
    def _update(cls, cohort: Cohort, batch: dict[str, Any]) -> tuple[Tensor, ...]:
        """One step. Returns the loss, the entropy and the divergence from the old policy."""
        if not cohort.lead._overrides("evaluate_actions"):
            batch = recalled(cohort, batch)
        log_prob, entropy, value = cls._reassess(cohort, batch)
        # A row that is not valid may hold anything, and must not overflow.
        log_ratio = (log_prob - batch["log_prob"]).clamp(max=20)
        rows = (
            clipped_policy_loss(log_ratio, batch["advantage"], cohort.setting("clip_coef"))
            + cls._value_loss(cohort, value, batch)
            - cohort.setting("ent_coef")[:, None] * entropy
        )
        loss = cohort.mean(rows, batch["valid"])
        cohort.step("optimizer", loss, cohort.setting("max_grad_norm"))
        with torch.no_grad():
            watched = entropy, approximate_kl(log_ratio)
            return loss.detach(), *(cohort.mean(each, batch["valid"]) for each in watched)

    @classmethod
    def _learn(
        cls, cohort: Cohort, rows: dict[str, Any], sizes: Sequence[int], past: Past | None = None
    ) -> dict[str, Tensor]:
        """Every member's passes over its `sizes` rows. Returns its mean loss and first entropy."""
        raw = rows
        rows = as_seen(cohort, raw, sizes, None if cohort.lead.recurrent else cls._log_prob)
        if cohort.lead.clip_vloss:
            rows = {"value": rows["return"] - rows["advantage"]} | rows
        if cohort.lead.advantage_norm == "rollout":
            rows = rows | {"advantage": standardise(rows["advantage"], rows["valid"])}
        by_batch = cohort.lead.advantage_norm == "minibatch"
        members = cohort.members
        left = np.array([m.update_epochs * (n > 0) for m, n in zip(members, sizes, strict=True)])
        limits = np.array([np.inf if m.target_kl is None else m.target_kl for m in members])
        losses, entropies, updates = [], [], 0
        while left.any():
            # A member with a limit makes one pass at a time, and stops if it has gone too far.
            passes = np.where(by_batch | (limits < np.inf), left > 0, left)
            (loss, entropy, divergence), taken = (
                cls._passes(cohort, rows, sizes, passes)
                if past is None
                else past.repeat(
                    cohort, cls._update, rows, passes, _standardised if by_batch else None
                )
            )
            losses.append(loss.sum(1))
            entropies.append(entropy[:, 0])
            updates, left = updates + taken, left - passes
            if left[limits < np.inf].any():
                last = divergence[range(len(members)), taken - 1]
                if replicas := cohort.lead._replicas:
                    replicas.average_(last)
                left[last.cpu().numpy() > limits] = 0
        learned_from(cohort, raw)
        count = as_tensor(np.maximum(updates, 1), cohort.device)
        return {"loss": torch.stack(losses).sum(0) / count, "entropy": entropies[0]}

    @classmethod
    def _passes(
        cls, cohort: Cohort, rows: dict[str, Any], sizes: Sequence[int], passes: np.ndarray
    ) -> tuple[tuple[Tensor, ...], np.ndarray]:
        """Over shuffled rows. Returns `_update`'s results, and each member's number of updates."""
        data, schedule = shuffled(rows, sizes, [m.batch_size for m in cohort.members], passes)
        if cohort.lead.advantage_norm == "minibatch":
            batch = as_tensor(schedule.batch_of(len(data["valid"])), cohort.device)
            data["advantage"] = standardise_groups(data["advantage"], data["valid"], batch)
        return cohort.repeat(cls._update, data, schedule), np.count_nonzero(schedule.counts, axis=1)

    @classmethod
    def _learn_from(cls, cohort: Cohort, rollout: Rollout) -> dict[str, Tensor]:
        rollout = with_scaled_rewards(cohort, rollout)
        rows = rollout.rows(cohort.setting("gamma"), cohort.setting("gae_lambda"))
        sizes = [length * rollout.num_envs for length in rollout.lengths]
        return cls._learn(cohort, rows, sizes, rollout.past)

    @property
    def _squashes(self) -> bool:
        return isinstance(self.action_space, spaces.Box) and getattr(
            self.actor, "squash_output", False
        )

    def _switches(self) -> Hashable:
        own = self.clip_vloss, self.advantage_norm, self.norm_obs, self.norm_reward
        return super()._switches(), self._squashes, own

    def _chosen_scaling(self) -> Scaling | None:
        return super()._chosen_scaling() or (Scaling() if self.norm_obs else None)

    def _schedules(self, max_steps: int) -> dict[str, Annealing]:
        return {"lr": linear(self.lr, 0, max_steps)} if self.anneal_lr else {}

    def _has_own_buffer(self) -> bool:
        replaced = (
            self._rollout_buffer is not None and type(self._rollout_buffer) is not RolloutBuffer
        )
        return self.use_rollout_buffer and (replaced or bool(self.rollout_buffer_config))

    def _why_alone(self) -> str | None:
        return "it has its own rollout buffer" if self._has_own_buffer() else super()._why_alone()

    def _for_env(self, action: np.ndarray) -> np.ndarray:
        return to_env(self.action_space, action, self._squashes)

    # One agent.

    @property
    def rollout_buffer(self) -> RolloutBuffer | None:
        """Room for `learn_step` steps. It follows the agent's settings as they mutate."""
        if not self.use_rollout_buffer:
            return None
        if self._rollout_buffer is None or self._buffer_for != self._buffer_settings():
            self.create_rollout_buffer()
        assert self._rollout_buffer is not None
        self._rollout_buffer.gamma, self._rollout_buffer.gae_lambda = self.gamma, self.gae_lambda
        return self._rollout_buffer

    @rollout_buffer.setter
    def rollout_buffer(self, buffer: RolloutBuffer | None) -> None:
        self._rollout_buffer, self._buffer_for = buffer, self._buffer_settings()
        self.use_rollout_buffer = buffer is not None

    def create_rollout_buffer(self) -> None:
        """Replace `rollout_buffer` with an empty one."""
        kind = RolloutBuffer if self._rollout_buffer is None else type(self._rollout_buffer)
        self.rollout_buffer = kind(
            observation_space=self.observation_space,
            action_space=self.action_space,
            **self._buffer_settings() | self.rollout_buffer_config,
        )

    def _buffer_settings(self) -> dict[str, Any]:
        capacity = -(-self.learn_step // self.num_envs)
        settings = {"capacity": capacity, "num_envs": self.num_envs, "device": self.device}
        return settings | (self._sequence_settings() if self.recurrent else {})

    def get_action(
        self, obs: Any, action_mask: Any = None, hidden_state: Any = None, *args: Any, **kwargs: Any
    ) -> tuple[Any, ...]:
        """A sampled action for each observation, its log-probability, the entropy and the value.

        In training mode a Box action is the sample itself, to be stored. Otherwise it is in bounds.
        A recurrent agent also returns the next hidden state. Given none, it starts new episodes.
        """
        self._warn_unused(args, kwargs)
        with acting():
            cohort, obs, mask = self._alone(obs, action_mask)
            state = []
            if self.recurrent or hidden_state is not None:
                memory = Memory.given(cohort, hidden_state)
                obs, state = memory.see(obs), [memory.hidden_state()]
            sample, *rest = cohort.call(self._decide, obs, mask)
        action = to_space(self.action_space, sample)[0]
        if not self.training and isinstance(self.action_space, spaces.Box):
            action = self._for_env(action)
        log_prob, entropy, value = (t.float().numpy(force=True)[0] for t in rest)
        return action, log_prob, entropy, value, *state

    def evaluate_actions(
        self, obs: Any, actions: Any, hidden_state: Any = None, action_mask: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The actions' log-probabilities, the entropy and the value, with gradients.

        With a `hidden_state`, the rows are its sequences, one after the other.
        """
        cohort, obs, mask = self._alone(obs, action_mask, Cohort([self], "modules"))
        if self.recurrent or hidden_state is not None:
            obs = recalled(cohort, as_sequences(cohort, obs, hidden_state))["obs"]
        policy, value = self._assess(cohort, obs, mask)
        action = from_space(self.action_space, as_tensor(actions, cohort.device), *value.shape)
        return policy.log_prob(action)[0], policy.entropy()[0], value[0]

    def _own_evaluation(self, batch: dict[str, Any]) -> list[Tensor]:
        obs = map_tree(lambda t: t[0], batch["obs"])
        actions = as_tensor(to_space(self.action_space, batch["action"][0]), self.torch_device)
        options = {"action_mask": batch["mask"][0]} if "mask" in batch else {}
        if self.recurrent:
            options["hidden_state"] = first_hidden_state(self, batch)
        with self._as_given():
            results = self.evaluate_actions(obs=obs, actions=actions, **options)
        return [result.reshape(1, -1) for result in results]

    def _backend(self) -> tuple[str, str | None]:
        if self._overrides("evaluate_actions"):  # its gradients go to the modules themselves
            return "modules", "evaluate_actions() is overridden"
        return super()._backend()

    def learn(
        self,
        experiences: Sequence[Any] | None = None,
        *,
        valid: Any = None,
        truncated: Any = None,
        action_masks: Any = None,
    ) -> float:
        """Learn from one rollout, and return the mean loss.

        With no arguments, the rollout is `rollout_buffer`. Otherwise it is the tuple `(obs,
        actions, log_probs, rewards, dones, values, next_obs, next_done)`, whose first six are
        lists over steps, and where `dones[t]` says that the step before t ended an episode.

        The keywords are lists over steps too. Rows that are not `valid`, such as autoreset steps,
        are left out. Where `truncated[t]`, step t hit a time limit without terminating, and it
        bootstraps from the next value. `action_masks` are those that `get_action` was given.
        """
        cohort = self._learning_cohort()
        if experiences is not None:
            if self.recurrent:
                raise SettingError(
                    "Experiences have no hidden states. Fill a recurrent agent's rollout_buffer, "
                    "as collect_rollouts_recurrent does, and call learn() with no arguments."
                )
            with torch.no_grad():
                rollout = Rollout.from_steps(
                    experiences,
                    self._codec,
                    self.action_space,
                    lambda obs: cohort.call(self._value, self._alone(obs, None, cohort)[1])[0],
                    valid=self._extras[0] if valid is None else valid,
                    truncated=truncated,
                    action_masks=self._extras[1] if action_masks is None else action_masks,
                )
            return self._learn_from(cohort, rollout)["loss"].item()
        if self.rollout_buffer is None:
            raise SettingError("learn() needs experiences, unless use_rollout_buffer is true.")
        if any(keyword is not None for keyword in (valid, truncated, action_masks)):
            raise SettingError("With a rollout buffer, give its add() the flags and masks.")
        rows = map_tree(lambda t: t.to(self.torch_device), self.rollout_buffer._rows())
        past = Past.of_buffer(self, self.rollout_buffer) if self.recurrent else None
        if self.norm_reward or self._NEEDS_ROLLOUT:
            rollout = replace(self.rollout_buffer._rollout(self.torch_device), past=past)
            return self._learn_from(cohort, rollout)["loss"].item()
        return self._learn(cohort, rows, [rows["valid"].shape[1]], past)["loss"].item()

    def test(
        self,
        env: Any,
        swap_channels: bool = False,
        max_steps: int | None = None,
        loop: int = 3,
        vectorized: bool = True,
        callback: Callable[[float, dict[str, Any]], object] | None = None,
    ) -> np.float64:
        """The mean return of `loop` episodes in each environment, also added to `fitness`.

        Actions are sampled. After each loop, `callback` gets the summed return and the last info.
        """
        if not vectorized and getattr(env, "num_envs", 1) > 1:
            raise SettingError(f"vectorized is False, but env has {env.num_envs} environments.")
        return self._test(env, swap_channels, max_steps, loop, callback)


def _standardised(batch: dict[str, Any]) -> dict[str, Any]:
    return batch | {"advantage": standardise(batch["advantage"], batch["valid"])}


def _encoders_match(*networks: nn.Module) -> bool:
    encoders = [network.encoder for network in networks if isinstance(network, EvolvableNetwork)]
    shapes = {tuple(p.shape for p in encoder.parameters()) for encoder in encoders}
    return len(encoders) == len(networks) and len(shapes) == 1
