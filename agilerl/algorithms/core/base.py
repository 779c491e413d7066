"""What every single-agent algorithm shares."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from agilerl.algorithms.core._acting import Exploration, choose, evaluation_policy
from agilerl.algorithms.core._annealing import Annealing
from agilerl.algorithms.core._evolvable import Device, EvolvableAlgorithm
from agilerl.algorithms.core._normalising import Scaling, standardised, standardised_fields, take_in
from agilerl.algorithms.core._own import own_actions, value_own
from agilerl.algorithms.core._settings import COUNT, check_switch
from agilerl.algorithms.core._wrapping import wrappers_of
from agilerl.algorithms.core.registry import HyperparameterConfig
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._evaluation import mean_returns
from agilerl.cohort._schedule import Schedule
from agilerl.cohort._statistics import Record
from agilerl.components._batches import fields_of_one
from agilerl.errors import SettingError
from agilerl.spaces._actions import mask_rows, to_env
from agilerl.spaces._observations import (
    ObservationCodec,
    check_observation_space,
    first_leaf,
    map_tree,
)
from agilerl.storage._archive import StrPath
from agilerl.vector._pools import lanes_for_test

__all__ = ["EvolvableAlgorithm", "RLAlgorithm", "SingleAgentAlgorithm"]


class RLAlgorithm(EvolvableAlgorithm):
    """A single agent with one observation space and one action space.

    An algorithm writes `_act` and its update over a cohort's member axis. Its public `get_action`
    and `learn` call those on a cohort of one.
    """

    #: Methods that a subclass may override. Its members then run one by one, through them.
    _OVERRIDABLE: ClassVar[tuple[str, ...]] = (
        "get_action",
        "learn",
        "test",
        "preprocess_observation",
    )
    #: On-policy: whether its rollouts keep each true next observation.
    _KEEPS_NEXT_OBS: ClassVar[bool] = False
    #: On-policy: whether `_value` takes the legal actions after the observations.
    _VALUE_TAKES_MASK: ClassVar[bool] = False

    learn_step: int
    gamma: float

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        index: int,
        hp_config: HyperparameterConfig | None = None,
        device: Device = "cpu",
        accelerator: Any = None,
        torch_compiler: Any = None,
        normalize_images: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(index, hp_config, device, accelerator, torch_compiler, name)
        check_observation_space(observation_space)
        self.observation_space, self.action_space = observation_space, action_space
        self.action_dim = spaces.flatdim(action_space)
        self.normalize_images = normalize_images
        self._statistics: dict[str, Record] = {}
        self._wrapper_scaling: tuple[Any, ...] | None = None  # a `Scaling`, as a file can hold it
        self._statistics_moved = False  # by `get_action`, since the last update
        self._given_scaled = False

    @classmethod
    def population(
        cls,
        size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        wrapper_cls: Any = None,
        wrapper_kwargs: Any = None,
        *,
        resume_from_checkpoint: StrPath | None = None,
        **kwargs: Any,
    ) -> list[Self]:
        """`size` new agents, indexed from 0, each inside `wrapper_cls` if one is given.

        With `resume_from_checkpoint`, each becomes the saved agent, but keeps its own index.
        """
        if not isinstance(size, (int, np.integer)) or size < 1:
            raise SettingError(f"A population's size must be at least 1, not {size!r}.")
        if isinstance(wrapper_cls, (str, torch.device)):  # AgileRL 2.9 has the device fourth
            if "device" in kwargs:
                raise SettingError("The device is given twice. Pass it only as device=...")
            kwargs["device"], wrapper_cls = wrapper_cls, None
            if callable(wrapper_kwargs):
                wrapper_cls, wrapper_kwargs = wrapper_kwargs, None
        agents = [cls(observation_space, action_space, index=i, **kwargs) for i in range(size)]
        if wrapper_cls is not None:
            agents = [wrapper_cls(agent, **(wrapper_kwargs or {})) for agent in agents]
        if resume_from_checkpoint is not None:
            for index, agent in enumerate(agents):
                agent.load_checkpoint(resume_from_checkpoint)
                agent.index = index
        return agents

    @property
    def normalize_images(self) -> bool:
        return self._normalize_images

    @normalize_images.setter
    def normalize_images(self, normalize: bool) -> None:
        self._normalize_images = check_switch("normalize_images", normalize)
        self._codec = ObservationCodec(self.observation_space, normalize, self.torch_device)

    def preprocess_observation(self, observation: Any) -> Any:
        """One observation or a batch, as the batch of float tensors that the networks take."""
        if self._scaling() is None:
            return self._codec.encode(self._codec.rows(observation))
        rows = map_tree(lambda t: t[None], self._codec.rows(observation))
        return self._codec.encode(map_tree(lambda t: t[0], standardised(self._cohort(), rows)))

    def get_action(self, obs: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define get_action().")

    def learn(self, experiences: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define learn().")

    def test(self, env: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define test().")

    @classmethod
    def _act(cls, cohort: Cohort, obs: Any, mask: Tensor | None) -> tuple[Tensor]:
        """Actions [member, row, ...] for raw observations, counted from zero and flat.

        An off-policy algorithm takes its exploration settings as further keywords.
        """
        raise NotImplementedError

    @classmethod
    def _update(cls, cohort: Cohort, batch: dict[str, Any], /) -> tuple[Tensor, ...]:
        """One update on a batch [member, row, ...]. The first result is the loss [member]."""
        raise NotImplementedError

    @classmethod
    def _explore(
        cls, cohort: Cohort, obs: Any, mask: Tensor | None, exploration: Exploration
    ) -> tuple[np.ndarray, np.ndarray]:
        """Off-policy training's actions [member, env, ...]: to store, and for the environments."""
        if cls._FAMILY is None:
            return own_actions(cohort, obs, mask, exploration)
        action = choose(cohort, obs, mask, on_device=exploration.on_device)
        return action, action

    @classmethod
    def _value(cls, cohort: Cohort, obs: Any) -> tuple[Tensor]:
        """The values [member, row] that an on-policy rollout bootstraps from."""
        return (value_own(cohort, obs),)

    @classmethod
    def _replay(cls, cohort: Cohort, rows: dict[str, Any], schedule: Schedule) -> dict[str, Tensor]:
        """The scheduled updates on a replay buffer's rows. Returns each loss, summed: [member]."""
        return {"loss": cohort.repeat(cls._update, rows, schedule)[0].sum(1)}

    def _schedules(self, max_steps: int) -> dict[str, Annealing]:
        """The attributes that the built-in loops anneal, in a run of this length."""
        return {}

    def _switches(self) -> Hashable:
        """What changes the shape of the update. Members stack only if they agree on it."""
        return self.normalize_images, self._wrapper_scaling

    def _add_settings(self, **settings: Any) -> None:
        """Check and keep a variant's own, before its parent's constructor looks for them."""
        for name, value in settings.items():
            setattr(self, name, self._DOMAINS[name].check(name, value))

    def _scaling(self) -> Scaling | None:
        """How observations are standardised on their way to the networks, if they are."""
        return None if self._given_scaled else self._chosen_scaling()

    def _chosen_scaling(self) -> Scaling | None:
        return None if self._wrapper_scaling is None else Scaling(*self._wrapper_scaling)

    @contextmanager
    def _as_given(self) -> Iterator[None]:
        """Inside, the observations that its methods get have been standardised already."""
        before, self._given_scaled = self._given_scaled, True
        try:
            yield
        finally:
            self._given_scaled = before

    def _overrides(self, method: str) -> bool:
        if method == "test" and any(hasattr(type(w), method) for w in wrappers_of(self)):
            return True
        return super()._overrides(method)

    def _why_alone(self) -> str | None:
        for name in self._OVERRIDABLE:
            if self._overrides(name):
                return f"{name}() is overridden"
        return None

    def _encode(self, raw: Any) -> Any:
        """Network input for raw observations [member, row, ...]."""
        if self._overrides("preprocess_observation"):
            with self._as_given():
                own = self.preprocess_observation(map_tree(lambda t: t[0], raw))
            return map_tree(lambda t: t[None], own)
        return self._codec.encode(raw)

    def _alone(
        self, obs: Any, action_mask: Any, cohort: Cohort[Self] | None = None
    ) -> tuple[Cohort[Self], Any, Tensor | None]:
        """A script's observations and masks, as a batch for this agent's cohort of one.

        With no `cohort` they are to be acted on, so in training they join its running statistics.
        """
        rows, acts, cohort = self._codec.rows(obs), cohort is None, cohort or self._cohort()
        mask = mask_rows(self.action_space, action_mask, self.torch_device)
        cohort.use_rows([len(first_leaf(rows))])
        rows = map_tree(lambda t: t.unsqueeze(0), rows)
        if self._scaling() is not None:
            if acts and self.training:
                take_in(cohort, rows)
                self._statistics_moved = True
            rows = standardised(cohort, rows)
        return cohort, rows, None if mask is None else mask[None]

    def _fields(self, experiences: Any, *n_step: Any) -> dict[str, Any]:
        """What a script passes to an off-policy `learn`, as a batch for its cohort of one."""
        fields = fields_of_one(experiences, self.torch_device, *n_step)
        return fields if self._scaling() is None else standardised_fields(self._cohort(), fields)

    def _warn_unused(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """AgileRL's `get_action` takes any further arguments, and scripts pass them."""
        if args or kwargs:
            unused = ", ".join([*map(repr, args), *kwargs])
            warnings.warn(f"{self.algo}.get_action does not use: {unused}.", stacklevel=3)

    def _for_env(self, action: np.ndarray) -> np.ndarray:
        """An action as `get_action` gives it in training, as the environment must get it."""
        return to_env(self.action_space, action)

    def _test(
        self,
        env: Any,
        swap_channels: bool,
        max_steps: int | None,
        loop: int,
        callback: Callable[[float, dict[str, Any]], object] | None = None,
    ) -> np.float64:
        was_training, means = self.training, []
        self.set_training_mode(False)
        try:
            for _ in range(COUNT.check("loop", loop)):
                lanes = lanes_for_test(env)
                act = evaluation_policy(self._cohort(), swap_channels)
                means.append(mean_returns(act, lanes, max_steps)[0])
                if callback is not None:
                    callback(means[-1] * lanes.shape[1], lanes.info)
        finally:
            self.set_training_mode(was_training)
        self.fitness.append(np.mean(means))
        return self.fitness[-1]


SingleAgentAlgorithm = RLAlgorithm  # its name in AgileRL 2.58
