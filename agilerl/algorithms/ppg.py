"""Phasic policy gradient (arXiv:2009.04416)."""

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from agilerl.algorithms.core._normalising import as_seen, standardised, with_scaled_rewards
from agilerl.algorithms.core._optimizers import Trains
from agilerl.algorithms.core._settings import COUNT, NON_NEGATIVE
from agilerl.algorithms.ppo import PPO
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._sweep import mean_of_passes, sweep
from agilerl.components._history import History, side_by_side
from agilerl.components._rollout import Rollout
from agilerl.errors import SettingError
from agilerl.losses._policy import categorical_kl, gaussian_kl
from agilerl.networks.base import EvolvableNetwork
from agilerl.networks.value_networks import ValueNetwork
from agilerl.spaces._actions import check_action_space
from agilerl.spaces._distributions import masked
from agilerl.spaces._observations import map_tree

__all__ = ["PPG"]


class PPG(PPO):
    """PPO with a separate critic, whose knowledge an auxiliary phase distils into the policy.

    The rollouts since the last auxiliary phase belong to the agent: it is cloned and saved with
    them.

    Args:
        n_iteration: Rollouts from one auxiliary phase to the next.
        e_policy: The policy's passes over each rollout. It is PPO's `update_epochs`.
        v_value: The critic's passes over each rollout.
        e_auxiliary: Passes over all those rollouts in the auxiliary phase.
        beta_clone: There, the weight of the divergence from the policy as it was.
        num_aux_rollouts, n_aux_grad_accum: An auxiliary batch has as many rows as their product
            of single environments' rollouts.
        *args, **settings: As for `PPO`, without `share_encoders` and `recurrent`.
    """

    _DOMAINS: ClassVar = PPO._DOMAINS | {
        "n_iteration": COUNT,
        "e_policy": COUNT,
        "v_value": COUNT,
        "e_auxiliary": COUNT,
        "beta_clone": NON_NEGATIVE,
        "num_aux_rollouts": COUNT,
        "n_aux_grad_accum": COUNT,
    }
    _OPTIMIZERS: ClassVar = {
        "optimizer": Trains("lr", "actor", "aux_critic"),
        "critic_optimizer": Trains("lr", "critic"),
    }
    _NEEDS_ROLLOUT = True

    update_epochs: int

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *args: Any,
        n_iteration: int = 32,
        e_policy: int = 1,
        v_value: int = 1,
        e_auxiliary: int = 6,
        beta_clone: float = 1.0,
        num_aux_rollouts: int = 4,
        n_aux_grad_accum: int = 1,
        **settings: Any,
    ) -> None:
        check_action_space(action_space, "PPG")
        if "update_epochs" in settings:
            raise SettingError("PPG has no update_epochs. Set e_policy and v_value.")
        if settings.get("share_encoders"):
            raise SettingError("PPG's critic is separate. Leave out share_encoders, or use PPO.")
        self._add_settings(
            n_iteration=n_iteration,
            e_policy=e_policy,
            v_value=v_value,
            e_auxiliary=e_auxiliary,
            beta_clone=beta_clone,
            num_aux_rollouts=num_aux_rollouts,
            n_aux_grad_accum=n_aux_grad_accum,
        )
        settings |= {"update_epochs": e_policy, "share_encoders": False}
        super().__init__(observation_space, action_space, *args, **settings)
        self.algo, self._history = "PPG", History()

    @property
    def e_policy(self) -> int:
        return self.update_epochs

    @e_policy.setter
    def e_policy(self, passes: int) -> None:
        self.update_epochs = passes

    def _build_networks(self, share: bool, log_std: float) -> None:
        if self.recurrent:
            raise SettingError("PPG cannot have recurrent=True. Leave it out, or use PPO.")
        super()._build_networks(share, log_std)
        if not isinstance(self.actor, EvolvableNetwork):
            raise SettingError(
                "PPG puts a value head on the actor's encoder, so actor_network must be a "
                "StochasticActor. For an encoder of your own, give that its encoder_cls."
            )
        known = inspect.signature(ValueNetwork).parameters
        self.aux_critic = ValueNetwork(
            **{name: value for name, value in self.actor.init_dict.items() if name in known}
        )
        self.aux_critic.encoder = self.actor.encoder

    # The policy phase.

    @classmethod
    def _reassess(cls, cohort: Cohort, batch: dict[str, Any]) -> Sequence[Tensor]:
        if cohort.lead._overrides("evaluate_actions"):
            return super()._reassess(cohort, batch)
        outputs, value = cohort.forward(cohort.lead._encode(batch["obs"]), "actor", "aux_critic")
        policy = cls._policy(cohort, outputs, batch.get("mask"))
        return policy.log_prob(batch["action"]), policy.entropy(), value.squeeze(-1)

    @classmethod
    def _value_loss(cls, cohort: Cohort, value: Tensor, batch: dict[str, Any]) -> Tensor:
        """The auxiliary head rests. Its gradient is zero, as every back end's Adam must see."""
        return 0 * value

    @classmethod
    def _update_critic(cls, cohort: Cohort, batch: dict[str, Any]) -> tuple[Tensor]:
        (value,) = cls._value(cohort, batch["obs"])
        loss = cohort.mean(super()._value_loss(cohort, value, batch), batch["valid"])
        cohort.step("critic_optimizer", loss, cohort.setting("max_grad_norm"))
        return (loss.detach(),)

    @classmethod
    def _learn_from(cls, cohort: Cohort, rollout: Rollout) -> dict[str, Any]:
        rollout, members = with_scaled_rewards(cohort, rollout), cohort.members
        rows = rollout.rows(cohort.setting("gamma"), cohort.setting("gae_lambda"))
        rows["value"] = rollout.value.flatten(1, 2)
        sizes = [length * rollout.num_envs for length in rollout.lengths]
        batches, passes = [m.batch_size for m in members], [m.v_value for m in members]
        seen = as_seen(cohort, rows, sizes)
        (value_loss,) = mean_of_passes(cohort, cls._update_critic, seen, sizes, batches, passes)
        losses: dict[str, Any] = cls._learn(cohort, rows, sizes) | {"value_loss": value_loss}
        kept = {name: rows[name] for name in ("obs", "return", "valid", "mask") if name in rows}
        for m, (member, size) in enumerate(zip(members, sizes, strict=True)):
            if size:
                member._history.add(map_tree(lambda t, m=m, size=size: t[m, :size], kept))
        return losses | cls._auxiliary_phase(cohort, rollout.lengths)

    # The auxiliary phase.

    @classmethod
    def _outputs(cls, cohort: Cohort, obs: Any) -> tuple[Tensor, ...]:
        return cohort.forward(cohort.lead._encode(obs), "actor")

    @staticmethod
    def _divergence(cohort: Cohort, outputs: Tensor, batch: dict[str, Any]) -> Tensor:
        """For each row, KL(old, new), where the batch has what the old policy gave."""
        space = cohort.lead.action_space
        if isinstance(space, spaces.Box):
            log_std = cohort.parameter("actor", "log_std")
            return gaussian_kl(batch["outputs"], batch["log_std"], outputs, log_std)
        old, new = (masked(logits, batch.get("mask")) for logits in (batch["outputs"], outputs))
        if isinstance(space, spaces.MultiBinary):
            return categorical_kl(*(torch.stack([x, 0 * x], -1) for x in (old, new))).sum(-1)
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        parts = map(categorical_kl, old.split(sizes, -1), new.split(sizes, -1))
        return torch.stack(list(parts)).sum(0)

    @classmethod
    def _distil(cls, cohort: Cohort, batch: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """One step of both networks. Returns the policy network's loss, and the critic's."""
        obs, limit = cohort.lead._encode(batch["obs"]), cohort.setting("max_grad_norm")

        def error(value: Tensor) -> Tensor:
            return 0.5 * (value.squeeze(-1) - batch["return"]).square()

        outputs, value = cohort.forward(obs, "actor", "aux_critic")
        cloning = cohort.setting("beta_clone")[:, None] * cls._divergence(cohort, outputs, batch)
        joint = cohort.mean(error(value) + cloning, batch["valid"])
        cohort.step("optimizer", joint, limit)
        critic = cohort.mean(error(*cohort.forward(obs, "critic")), batch["valid"])
        cohort.step("critic_optimizer", critic, limit)
        return joint.detach(), critic.detach()

    @classmethod
    def _auxiliary_phase(cls, cohort: Cohort, lengths: Sequence[int]) -> dict[str, Any]:
        """For the members that have `n_iteration` rollouts, the last of these `lengths`."""
        members = cohort.members
        due = [
            n > 0 and len(m._history) >= m.n_iteration
            for m, n in zip(members, lengths, strict=True)
        ]
        if not any(due):
            return {}
        rows, sizes = side_by_side(
            [m._history.take() if d else [] for m, d in zip(members, due, strict=True)]
        )
        rows["obs"] = standardised(cohort, rows["obs"])
        (rows["outputs"],) = sweep(cohort, cls._outputs, rows["obs"], sizes)
        if isinstance(cohort.lead.action_space, spaces.Box):
            log_std = cohort.parameter("actor", "log_std").detach()
            rows["log_std"] = log_std.to(rows["outputs"]).expand_as(rows["outputs"])
        batches = [
            m.num_aux_rollouts * m.n_aux_grad_accum * n
            for m, n in zip(members, lengths, strict=True)
        ]
        passes = [member.e_auxiliary for member in members]
        loss, _ = mean_of_passes(cohort, cls._distil, rows, sizes, batches, passes)
        return {"aux_loss": [own if d else None for own, d in zip(loss.tolist(), due, strict=True)]}
