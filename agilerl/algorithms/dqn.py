"""Deep Q-learning (arXiv:1312.5602), with a target network and double Q-learning."""

import warnings
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from agilerl.algorithms.core._q_learning import QLearning, minimise, predictions
from agilerl.algorithms.core.registry import HyperparameterConfig
from agilerl.cohort._cohort import Cohort
from agilerl.components._batches import ReplayBatch
from agilerl.errors import SettingError

__all__ = ["DQN"]


class DQN(QLearning):
    """Learns the value of each discrete action from replayed transitions.

    Args:
        batch_size: Transitions in each update.
        lr, adam_eps: Adam's learning rate and epsilon.
        learn_step: Environment steps between updates, in the built-in loop.
        gamma: The discount.
        tau: How far the target network moves towards the online one. With 1, it is a copy.
        target_network_frequency: Environment steps between the target network's moves, where an
            update counts as `learn_step` steps. With None, it moves after each update.
        double: The online network chooses the next action and the target network values it.
        normalize_images: Scale images to [0, 1] by their space's bounds.
        actor_network: A network of your own, from encoded observations to action values.
        backend: "auto", or one of "fused", "graphs", "eager" and "modules".
        precision: Of the networks' arithmetic: "float32", "tf32" or "bf16".
    """

    _OVERRIDABLE = (*QLearning._OVERRIDABLE, "update")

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
        target_network_frequency: int | None = None,
        adam_eps: float = 1e-8,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        super().__init__(
            "DQN",
            observation_space,
            action_space,
            index,
            hp_config,
            net_config,
            batch_size=batch_size,
            lr=lr,
            learn_step=learn_step,
            gamma=gamma,
            tau=tau,
            mut=mut,
            double=double,
            normalize_images=normalize_images,
            actor_network=actor_network,
            device=device,
            accelerator=accelerator,
            cudagraphs=cudagraphs,
            wrap=wrap,
            target_network_frequency=target_network_frequency,
            adam_eps=adam_eps,
            backend=backend,
            precision=precision,
        )
        if cudagraphs and (self.torch_device.type != "cuda" or backend not in ("auto", "graphs")):
            warnings.warn("cudagraphs needs a CUDA device and its back end.", stacklevel=2)
        self.criterion: Any = nn.MSELoss()

    # Over a cohort's member axis.

    @classmethod
    def _descend(cls, cohort: Cohort, fields: dict[str, Any]) -> tuple[Tensor, Tensor]:
        return cls._fit(cohort, cohort.lead._batch(fields))

    @staticmethod
    def _fit(cohort: Cohort, batch: ReplayBatch) -> tuple[Tensor, Tensor]:
        """One gradient step on the squared TD error. Returns the loss and the errors' sizes."""
        _, taken, target = predictions(cohort, batch)
        error = taken - target
        if cohort.lead._has_own_criterion():
            loss = cohort.lead.criterion(taken.T, target.T)[None]
            cohort.step("optimizer", loss)
        else:
            loss = minimise(cohort, error.square(), batch.weights)
        return loss.detach(), error.detach().abs()

    def _has_own_criterion(self) -> bool:
        return type(self.criterion) is not nn.MSELoss or self.criterion.reduction != "mean"

    def _why_alone(self) -> str | None:
        return "it has its own criterion" if self._has_own_criterion() else super()._why_alone()

    # One agent.

    def update(
        self, obs: Any, actions: Tensor, rewards: Tensor, next_obs: Any, dones: Tensor
    ) -> Tensor:
        """`learn`'s gradient step, on preprocessed observations and actions counted from zero."""
        cohort = self._learning_cohort()
        cohort.use_rows([len(rewards)])
        batch = ReplayBatch.from_columns(obs, actions, rewards, next_obs, dones)
        return self._fit(cohort, batch)[0][0]

    def _descend_alone(self, cohort: Cohort, fields: dict[str, Any]) -> tuple[Any, ...]:
        batch, own = self._batch(fields), self._overrides("update")
        if batch.weights is not None and (own or self._has_own_criterion()):
            raise SettingError(
                "Your own update() or criterion cannot take the batch's importance weights. "
                "Sample from a ReplayBuffer, or override learn()."
            )
        if not own:
            return self._fit(cohort, batch)
        if batch.discount is not None:
            raise SettingError("Your own update() cannot take n-step rows. Override learn().")
        loss = self.update(*batch.columns())
        return (loss.detach() if isinstance(loss, Tensor) else loss,)
