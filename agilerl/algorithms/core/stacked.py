"""The base class for an off-policy algorithm of your own whose population trains as one."""

from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from torch import Tensor

from agilerl.algorithms.core._acting import Exploration, acting, choose
from agilerl.algorithms.core._evolvable import Device
from agilerl.algorithms.core._own import uniform_actions
from agilerl.algorithms.core._settings import COUNT
from agilerl.algorithms.core.base import RLAlgorithm
from agilerl.algorithms.core.registry import HyperparameterConfig
from agilerl.cohort._cohort import Cohort
from agilerl.components._batches import ReplayBatch
from agilerl.errors import SettingError
from agilerl.spaces._actions import check_action_space, to_space

__all__ = ["StackedAlgorithm"]

#: Text and flags that say nothing about how an agent acts or learns.
_NOT_SWITCHES = ("mut", "training", "device", "backend", "precision")


class StackedAlgorithm(RLAlgorithm):
    """A subclass builds its networks and optimizers, and writes `act` and `update`.

    Those two serve a whole cohort of agents, so each tensor has a leading member axis. They reach
    networks and numeric settings only through `cohort`, and read no tensor's value in Python.

    Args:
        batch_size: Transitions in each update.
        learn_step: Environment steps between updates, in the built-in loop.
        backend: "auto", or one of "fused", "graphs", "eager" and "modules".
        precision: Of the networks' arithmetic: "float32", "tf32" or "bf16".
    """

    _DOMAINS: ClassVar = {"batch_size": COUNT, "learn_step": COUNT}
    _FAMILY = "off-policy"

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        index: int = 0,
        hp_config: HyperparameterConfig | None = None,
        *,
        batch_size: int = 64,
        learn_step: int = 5,
        normalize_images: bool = True,
        device: Device = "cpu",
        accelerator: Any = None,
        wrap: bool = True,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        for method in "act", "update":
            if getattr(type(self), method) is getattr(StackedAlgorithm, method):
                raise SettingError(f"{type(self).__name__} must define {method}().")
        check_action_space(action_space, type(self).__name__)
        super().__init__(observation_space, action_space, index, hp_config, device, accelerator)
        settings = {"batch_size": batch_size, "learn_step": learn_step}
        self._configure(backend, precision, wrap, normalize_images=normalize_images, **settings)

    @staticmethod
    def act(cohort: Cohort, obs: Any, mask: Tensor | None, epsilon: Tensor | None) -> Tensor:
        """Actions [member, row, ...], counted from zero, for encoded observations.

        `mask` is true for each legal action. `epsilon` [member] is None unless it should explore.
        """
        raise NotImplementedError

    @staticmethod
    def update(cohort: Cohort, batch: ReplayBatch) -> Tensor:
        """One update on a batch [member, row, ...]. Returns the loss [member]."""
        raise NotImplementedError

    def get_action(self, obs: Any, epsilon: float = 0.0, action_mask: Any = None) -> np.ndarray:
        """An action for each observation. With an `epsilon` above 0, it explores."""
        with acting():
            cohort, obs, mask = self._alone(obs, action_mask)
            exploration = {"epsilon": epsilon} if epsilon > 0 else {}
            (action,) = cohort.call(self._act, obs, mask, **exploration)
        return self._for_env(to_space(self.action_space, action)[0])

    def learn(self, experiences: Any) -> float:
        """One update on a batch from `ReplayBuffer.sample`. Returns the loss."""
        fields, cohort = self._fields(experiences), self._learning_cohort()
        cohort.use_rows([fields["reward"].shape[1]])
        return cohort.call(self._update, fields)[0].item()

    def test(
        self, env: Any, swap_channels: bool = False, max_steps: int | None = None, loop: int = 1
    ) -> np.float64:
        """The mean return of `loop` episodes in each environment. It joins `fitness`."""
        return self._test(env, swap_channels, max_steps, loop)

    @classmethod
    def _act(
        cls, cohort: Cohort, obs: Any, mask: Tensor | None, epsilon: Tensor | None = None
    ) -> tuple[Tensor]:
        return (cls.act(cohort, cohort.lead._encode(obs), mask, epsilon),)

    @classmethod
    def _explore(
        cls, cohort: Cohort, obs: Any, mask: Tensor | None, exploration: Exploration
    ) -> tuple[Any, Any]:
        if exploration.at_random:
            action = uniform_actions(cohort, mask)
        else:
            epsilon, on_device = exploration.epsilon, exploration.on_device
            action = choose(cohort, obs, mask, on_device=on_device, epsilon=epsilon)
        return action, action

    @classmethod
    def _update(cls, cohort: Cohort, fields: dict[str, Any]) -> tuple[Tensor]:
        lead = cohort.lead
        batch = ReplayBatch.of_cohort(fields, lead._codec, lead.action_space)
        if batch.weights is not None or batch.discount is not None:
            raise SettingError(f"{lead.algo} cannot learn from prioritised or n-step rows.")
        return (cls.update(cohort, batch.encoded(lead._encode)).detach(),)

    def _switches(self) -> Hashable:
        """A subclass's Python may depend on any of its flags and names."""
        own = ((k, v) for k, v in vars(self).items() if k[0] != "_" and k not in _NOT_SWITCHES)
        return super()._switches(), *sorted(each for each in own if isinstance(each[1], bool | str))
