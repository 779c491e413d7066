"""What DDPG, TD3 and SAC share: critics that learn at every update, and an actor that may wait."""

import copy
import inspect
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from agilerl.algorithms.core import _settings as domain
from agilerl.algorithms.core._optimizers import Trains
from agilerl.algorithms.core.base import RLAlgorithm
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._member import own_parts, parameters_of
from agilerl.cohort._schedule import Schedule
from agilerl.components._batches import ReplayBatch
from agilerl.errors import SettingError
from agilerl.losses._actor_critic import bootstrapped
from agilerl.modules.dummy import DummyEvolvable
from agilerl.networks.base import EvolvableNetwork
from agilerl.networks.q_networks import ContinuousQNetwork, QNetwork, _without_layer_norm
from agilerl.spaces._observations import as_tensor


class TrainsOwn(Trains):
    """One network, without an encoder that it shares with an earlier one."""

    def find(self, agent: Any) -> list[Any]:
        return parameters_of(own_parts(agent)[self.parts[0]])


TWIN_OPTIMIZERS: dict[str, Trains] = {
    "critic_1_optimizer": TrainsOwn("lr_critic", "critic_1"),
    "critic_2_optimizer": TrainsOwn("lr_critic", "critic_2"),
    "actor_optimizer": TrainsOwn("lr_actor", "actor"),
}


class ActorCritic(RLAlgorithm):
    """A subclass writes `_update` for its critics and `_improve` for its actor.

    A shared encoder belongs to the first critic. It learns from every critic's error, and not from
    the actor, whose loss would bend the features that the values rest on.
    """

    _DOMAINS: ClassVar[dict[str, domain.Domain | domain.Choice]] = {
        "batch_size": domain.COUNT,
        "lr_actor": domain.POSITIVE,
        "lr_critic": domain.POSITIVE,
        "learn_step": domain.COUNT,
        "gamma": domain.FRACTION,
        "tau": domain.RATE,
        "adam_eps": domain.POSITIVE,
    }
    _FAMILY = "off-policy"
    _OVERRIDABLE = (*RLAlgorithm._OVERRIDABLE, "soft_update")
    _WHEN_EVALUATED: ClassVar = {"training": False}
    #: Each critic, and its target.
    _CRITICS: ClassVar[dict[str, str]]
    #: The names of what `_improve` returns.
    _REPORTS: ClassVar[tuple[str, ...]] = ("actor_loss",)

    lr_actor: float
    lr_critic: float
    tau: float
    share_encoders: bool
    learn_counter: int

    def _build(
        self,
        new_actor: Callable[..., nn.Module],
        actor: nn.Module | None,
        critics: Any,
        takes_actions: bool = True,
    ) -> None:
        """The networks, from those given or else from `net_config`, with targets and optimizers."""
        count = len(self._CRITICS)
        critics = [None] * count if critics is None else critics
        if not isinstance(critics, (list, tuple)) or len(critics) != count:
            raise SettingError(f"critic_networks must be a list of {count} networks.")
        # A network that is given twice becomes two.
        critics = [copy.deepcopy(c) if c in critics[:i] else c for i, c in enumerate(critics)]
        actor, *critics = self._own_copies(actor, *critics)
        settings = domain.network_settings(self.net_config, ContinuousQNetwork)
        joining = {"actions_at_input": True} if settings.pop("actions_at_input", False) else {}
        if joining and not takes_actions:
            raise SettingError("actions_at_input needs a Box action space. Leave it out.")
        settings["encoder_config"] = _without_layer_norm(
            self.observation_space,
            settings.get("encoder_config"),
            settings.get("encoder_cls"),
            settings.get("simba", False),
        )
        both, settings["device"] = (self.observation_space, self.action_space), self.device
        actor = new_actor(*both, **settings) if actor is None else actor
        head = settings.pop("head_config", None) or {"hidden_size": [64], "min_mlp_nodes": 16}
        settings["head_config"] = {**head, "output_activation": None}
        for name, critic in zip(self._CRITICS, critics, strict=True):
            if critic is None:
                kind: Any = ContinuousQNetwork if takes_actions else QNetwork
                critic = kind(*both, **settings, **joining)
            elif takes_actions:
                _check_takes_actions(critic)
                if hasattr(critic, "_take_actions"):  # a MakeEvolvable
                    critic._take_actions(self.action_dim)
            setattr(self, name, critic)
        self.actor = actor  # after the critics, so that a shared encoder is theirs
        own = [getattr(self, name) for name in self._CRITICS]
        self.share_encoders = self.share_encoders and _encoders_match([actor, *own])
        for critic in own if self.share_encoders else ():
            critic.encoder = actor.encoder
        targets = copy.deepcopy({t: getattr(self, source) for t, source in self._TARGETS.items()})
        for name, target in targets.items():
            setattr(self, name, target.requires_grad_(False))
        self.learn_counter = 0
        self.criterion: Any = nn.MSELoss()
        self.reinit_optimizers()

    # Over a cohort's member axis.

    @classmethod
    def _improve(cls, cohort: Cohort, fields: dict[str, Any]) -> tuple[Tensor, ...]:
        """One step of the actor. Returns its `_REPORTS`."""
        raise NotImplementedError

    def _actor_steps(self, update: Any) -> Any:
        """How many steps the actor takes after the critics' update of this number, or of each."""
        raise NotImplementedError

    def _actor_rate(self) -> float:
        """The mean of `_actor_steps`."""
        return 1.0

    def _targets_follow(self, update: Any) -> Any:
        """Whether the targets then move, apart from what `_improve` does."""
        return False

    @staticmethod
    def _lowest(cohort: Cohort, x: Any, *critics: str) -> Tensor:
        return reduce(torch.minimum, cohort.forward(x, *critics))

    @classmethod
    def _regress(
        cls, cohort: Cohort, batch: ReplayBatch, values: Sequence[Tensor], next_value: Tensor
    ) -> Tensor:
        """A step of each critic, whose `values` are [member, row, 1]. Returns the summed errors."""
        discount = cohort.setting("gamma")[:, None] if batch.discount is None else batch.discount
        target = bootstrapped(batch.reward, batch.terminated, next_value, discount)
        if cohort.lead._has_own_criterion():
            each = [cohort.lead.criterion(value[0], target.T)[None] for value in values]
            loss = reduce(torch.add, each)
        else:
            errors = reduce(torch.add, [(value[..., 0] - target).square() for value in values])
            loss = cohort.mean(errors if batch.weights is None else errors * batch.weights)
        cohort.step(tuple(f"{name}_optimizer" for name in cls._CRITICS), loss)
        return loss.detach()

    @classmethod
    def _follow(cls, cohort: Cohort, fields: Any = None) -> tuple[()]:
        lead = cohort.lead
        for target, source in cls._TARGETS.items():
            if lead._overrides("soft_update"):
                lead.soft_update(getattr(lead, source), getattr(lead, target))
            else:
                cohort.follow(target, source, cohort.setting("tau"))
        return ()

    @classmethod
    def _replay(cls, cohort: Cohort, rows: dict[str, Any], schedule: Schedule) -> dict[str, Tensor]:
        members, taken = cohort.members, schedule.counts > 0
        steps, follows = np.zeros_like(schedule.counts), np.zeros_like(taken)
        for m, member in enumerate(members):
            numbers = member.learn_counter + taken[m].cumsum()
            steps[m], follows[m] = member._actor_steps(numbers), member._targets_follow(numbers)
            member.learn_counter = int(numbers[-1])
        turns, schedule = _interleaved(schedule, steps, follows)
        sums = cohort.alternate((cls._update, cls._improve, cls._follow), turns, rows, schedule)
        # The loop divides these by the number of updates.
        rates = as_tensor(np.array([m._actor_rate() for m in members], np.float32), cohort.device)
        reports = zip(cls._REPORTS, sums.get(1, ()), strict=False)
        return {"critic_loss": sums[0][0]} | {name: each / rates for name, each in reports}

    def _batch(self, fields: dict[str, Any]) -> ReplayBatch:
        return ReplayBatch.of_cohort(fields, self._codec, self.action_space).encoded(self._encode)

    def _has_own_criterion(self) -> bool:
        return type(self.criterion) is not nn.MSELoss or self.criterion.reduction != "mean"

    def _why_alone(self) -> str | None:
        return "it has its own criterion" if self._has_own_criterion() else super()._why_alone()

    # One agent.

    @property
    def action_low(self) -> Tensor:
        return torch.tensor(self.action_space.low, dtype=torch.float32)  # type: ignore[attr-defined]

    @property
    def action_high(self) -> Tensor:
        return torch.tensor(self.action_space.high, dtype=torch.float32)  # type: ignore[attr-defined]

    def _learn(self, experiences: Any, **numbers: float) -> tuple[float | None, float]:
        fields, cohort = self._fields(experiences), self._learning_cohort()
        cohort.use_rows([fields["reward"].shape[1]])
        (critic_loss,) = cohort.call(self._update, fields, **numbers)
        self.learn_counter += 1
        steps = range(self._actor_steps(self.learn_counter))
        losses = [cohort.call(self._improve, fields)[0].item() for _ in steps]
        if self._targets_follow(self.learn_counter):
            self._follow(cohort)
        return sum(losses) / len(losses) if losses else None, critic_loss.item()

    def soft_update(self, net: nn.Module, target: nn.Module) -> None:
        """Move `target` a fraction `tau` towards `net`."""
        for name, source in self._TARGETS.items():
            if getattr(self, name) is target and getattr(self, source) is net:
                cohort = Cohort([self], "modules")
                cohort.use_rows([1])
                cohort.follow(name, source, cohort.setting("tau"))
                return
        for slow, fast in zip(target.parameters(), net.parameters(), strict=True):
            slow.data.lerp_(fast.data, self.tau)

    def test(
        self, env: Any, swap_channels: bool = False, max_steps: int | None = None, loop: int = 3
    ) -> np.float64:
        """The mean noiseless return of `loop` episodes in each environment. It joins `fitness`."""
        return self._test(env, swap_channels, max_steps, loop)


def _interleaved(
    schedule: Schedule, steps: np.ndarray, follows: np.ndarray
) -> tuple[np.ndarray, Schedule]:
    """Each batch for turn 0, then `steps` times for turn 1, then if it `follows` a row for 2."""
    sizes, most = schedule.counts, int(steps.max())
    slots = [sizes, *(sizes * (steps > k) for k in range(most)), (sizes > 0) & follows]
    counts = np.stack(slots, 2).ravel()
    starts = (sizes.cumsum() - sizes.ravel()).repeat(len(slots))
    places = np.arange(counts.sum()) + (starts - (counts.cumsum() - counts)).repeat(counts)
    table, turns = counts.reshape(len(sizes), -1), np.tile([0, *[1] * most, 2], sizes.shape[1])
    used = table.any(0)
    return turns[used], Schedule(schedule.index[places], np.ascontiguousarray(table[:, used]))


def _check_takes_actions(critic: nn.Module) -> None:
    module = critic.module if isinstance(critic, DummyEvolvable) else critic
    try:
        inspect.signature(module.forward).bind("obs", "actions")
    except TypeError:
        raise SettingError(
            f"A critic is called with observations and actions, which {type(module).__name__}'s "
            "forward does not take. Use a ContinuousQNetwork, or define forward(obs, actions)."
        ) from None


def _encoders_match(networks: Sequence[nn.Module]) -> bool:
    encoders = [network.encoder for network in networks if isinstance(network, EvolvableNetwork)]
    shapes = {tuple(p.shape for p in encoder.parameters()) for encoder in encoders}
    return len(encoders) == len(networks) and len(shapes) == 1
