"""Deep Q-learning (arXiv:1312.5602), with a soft target network and double Q-learning."""

import copy
import warnings
from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from agilerl.algorithms.core._acting import Exploration, acting, choose
from agilerl.algorithms.core._settings import COUNT, FRACTION, POSITIVE, RATE, network_settings
from agilerl.algorithms.core.base import RLAlgorithm
from agilerl.algorithms.core.registry import HyperparameterConfig
from agilerl.cohort._cohort import Cohort
from agilerl.components._batches import ReplayBatch, fields_of_one
from agilerl.losses._value import best_action, q_learning_target
from agilerl.networks.q_networks import QNetwork
from agilerl.spaces._actions import check_action_space, to_space

__all__ = ["DQN"]


class DQN(RLAlgorithm):
    """Learns the value of each discrete action from replayed transitions.

    Args:
        batch_size: Transitions in each update.
        lr: Adam's learning rate.
        learn_step: Environment steps between updates, in the built-in loop.
        gamma: The discount.
        tau: How far the target network moves towards the online one after each update.
        double: The online network chooses the next action and the target network values it.
        normalize_images: Scale images to [0, 1] by their space's bounds.
        actor_network: A network of your own, from encoded observations to action values.
        backend: "auto", or one of "fused", "graphs", "eager" and "modules".
        precision: Of the networks' arithmetic: "float32", "tf32" or "bf16".
    """

    _DOMAINS: ClassVar = {
        "batch_size": COUNT,
        "lr": POSITIVE,
        "learn_step": COUNT,
        "gamma": FRACTION,
        "tau": RATE,
    }
    _FAMILY = "off-policy"
    _TARGETS: ClassVar = {"actor_target": "actor"}
    _OVERRIDABLE = (*RLAlgorithm._OVERRIDABLE, "update", "soft_update")

    tau: float
    double: bool

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        index: int = 0,
        hp_config: HyperparameterConfig | None = None,
        net_config: dict[str, Any] | None = None,
        batch_size: int = 64,
        lr: float = 1e-4,
        learn_step: int = 5,
        gamma: float = 0.99,
        tau: float = 1e-3,
        mut: str | None = None,
        double: bool = False,
        normalize_images: bool = True,
        actor_network: nn.Module | None = None,
        device: str | torch.device = "cpu",
        accelerator: Any = None,
        cudagraphs: bool = False,
        wrap: bool = True,
        *,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        check_action_space(action_space, "DQN", (spaces.Discrete,))
        super().__init__(
            observation_space, action_space, index, hp_config, device, accelerator, name="DQN"
        )
        self._configure(
            backend,
            precision,
            wrap,
            batch_size=batch_size,
            lr=lr,
            learn_step=learn_step,
            gamma=gamma,
            tau=tau,
            double=double,
            normalize_images=normalize_images,
            cudagraphs=cudagraphs,
        )
        if cudagraphs and (self.torch_device.type != "cuda" or backend not in ("auto", "graphs")):
            warnings.warn("cudagraphs needs a CUDA device and its back end.", stacklevel=2)
        self.mut, self.net_config = mut, copy.deepcopy(net_config)

        (self.actor,) = self._own_copies(actor_network)
        if self.actor is None:
            settings = network_settings(net_config, QNetwork)
            self.actor = QNetwork(observation_space, action_space, device=self.device, **settings)
        self.actor_target = copy.deepcopy(self.actor).requires_grad_(False)
        self.criterion: Any = nn.MSELoss()
        self.reinit_optimizers()

    # Over a cohort's member axis.

    @classmethod
    def _act(
        cls, cohort: Cohort, obs: Any, mask: Tensor | None, epsilon: Tensor | None = None
    ) -> tuple[Tensor]:
        (q,) = cohort.forward(cohort.lead._encode(obs), "actor")
        if epsilon is not None:
            explores = torch.rand_like(q[..., :1]) < epsilon[:, None, None]
            q = torch.where(explores, torch.rand_like(q), q)
        return (best_action(q, mask),)

    @classmethod
    def _explore(
        cls, cohort: Cohort, obs: Any, mask: Tensor | None, exploration: Exploration
    ) -> tuple[np.ndarray, np.ndarray]:
        epsilon = 1.0 if exploration.at_random else exploration.epsilon
        action = choose(cohort, obs, mask, epsilon=epsilon)
        return action, action

    @staticmethod
    def _descend(cohort: Cohort, batch: ReplayBatch) -> Tensor:  # [member]
        """One gradient step on the squared TD error, for encoded observations."""
        lead = cohort.lead
        with torch.no_grad():
            (next_q,) = cohort.forward(batch.next_obs, "actor_target")
            (selector,) = cohort.forward(batch.next_obs, "actor") if lead.double else (next_q,)
            gamma = cohort.setting("gamma")
            target = q_learning_target(
                batch.reward, batch.terminated, next_q, selector, gamma, batch.next_mask
            )
        (q,) = cohort.forward(batch.obs, "actor")
        taken = q.gather(-1, batch.action[..., None]).squeeze(-1)
        if lead._has_own_criterion():
            loss = lead.criterion(taken.T, target.T)[None]
        else:
            loss = cohort.mean((taken - target).square())
        cohort.step("optimizer", loss)
        return loss.detach()

    @classmethod
    def _update(cls, cohort: Cohort, fields: dict[str, Any]) -> tuple[Tensor]:
        """One update on rows of a replay buffer. Returns the loss."""
        loss = cls._descend(cohort, cohort.lead._batch(fields))
        cohort.follow("actor_target", "actor", cohort.setting("tau"))
        return (loss,)

    def _batch(self, fields: dict[str, Any]) -> ReplayBatch:
        return ReplayBatch.of_cohort(fields, self._codec, self.action_space).encoded(self._encode)

    def _switches(self) -> Hashable:
        return super()._switches(), self.double

    def _has_own_criterion(self) -> bool:
        return type(self.criterion) is not nn.MSELoss or self.criterion.reduction != "mean"

    def _why_alone(self) -> str | None:
        return "it has its own criterion" if self._has_own_criterion() else super()._why_alone()

    # One agent.

    def get_action(
        self, obs: Any, epsilon: float = 0.0, action_mask: Any = None, *args: Any, **kwargs: Any
    ) -> np.ndarray:
        """Each observation's best legal action, or with probability `epsilon` any legal one."""
        self._warn_unused(args, kwargs)
        with acting():
            cohort, obs, mask = self._alone(obs, action_mask)
            exploration = {"epsilon": epsilon} if epsilon > 0 else {}
            (action,) = cohort.call(self._act, obs, mask, **exploration)
        return to_space(self.action_space, action)[0]

    def learn(self, experiences: Any) -> float:
        """One update on a batch from `ReplayBuffer.sample`. Returns the loss."""
        fields = fields_of_one(experiences, self.torch_device)
        cohort = self._learning_cohort()
        cohort.use_rows([fields["reward"].shape[1]])
        if self._why_alone() is None:
            return cohort.call(self._update, fields)[0].item()
        batch = self._batch(fields)
        own = self._overrides("update")
        loss = self.update(*batch.columns()) if own else self._descend(cohort, batch)
        self.soft_update()
        return float(loss.detach() if isinstance(loss, Tensor) else loss)

    def update(
        self, obs: Any, actions: Tensor, rewards: Tensor, next_obs: Any, dones: Tensor
    ) -> Tensor:
        """`learn`'s gradient step, on preprocessed observations and actions counted from zero."""
        cohort = self._learning_cohort()
        cohort.use_rows([len(rewards)])
        batch = ReplayBatch.from_columns(obs, actions, rewards, next_obs, dones)
        return self._descend(cohort, batch)[0]

    def soft_update(self) -> None:
        """Move the target network a fraction `tau` towards the online one."""
        cohort = self._cohort()
        cohort.use_rows([1])
        cohort.follow("actor_target", "actor", cohort.setting("tau"))

    def test(
        self, env: Any, swap_channels: bool = False, max_steps: int | None = None, loop: int = 1
    ) -> np.float64:
        """The mean greedy return of `loop` episodes in each environment. It joins `fitness`."""
        return self._test(env, swap_channels, max_steps, loop)
