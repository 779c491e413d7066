"""What actor-critic algorithms need from each back end, against plain modules and torch's Adam."""

import copy
from typing import ClassVar

import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.testing import assert_close

from agilerl.cohort._cohort import Cohort
from agilerl.cohort._member import Adam, unique_parameters
from agilerl.modules.base import EvolvableModule
from agilerl.networks.q_networks import QNetwork
from agilerl.networks.value_networks import ValueNetwork
from tests.agents import net
from tests.simulated_cuda import MUST_CAPTURE, STACKED, provide

pytestmark = MUST_CAPTURE
STATE, ACTION = 5, 2


class Recurrent(EvolvableModule):
    """An LSTM's last output, over observations [step, feature]."""

    def __init__(self, num_outputs, device="cpu"):
        super().__init__(device)
        self.num_outputs = num_outputs
        self.lstm = nn.LSTM(3, num_outputs, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0][:, -1]


CNN = {"channel_size": [4, 3], "kernel_size": [3, 2], "stride_size": [2, 1]}
#: The shape of the actor's observations, and its encoder.
ENCODERS = {
    "dense": ((STATE,), {}),
    "lstm": ((4, 3), {"encoder_cls": Recurrent, "encoder_config": None}),
    "cnn": ((2, 7, 9), {"encoder_config": CNN}),
    "cnn with batch norm": ((7, 9, 2), {"encoder_config": CNN | {"layer_norm": True}}),
}
NETS = [
    net([20], [24], latent=18),
    net([19], [22], latent=17),
    net([9, 7], [9, 12], activation="GELU"),
    net([8], [12], latent=9, activation="Tanh", layer_norm=False),
]


class TwinCritics:
    """TD3's networks and optimizers. The critics take a state and an action."""

    backend, precision, batch_size = "auto", "float32", 16
    _replicas = _codec = None
    _TARGETS: ClassVar = {
        "actor_target": "actor",
        "first_target": "first",
        "second_target": "second",
    }

    def __init__(self, encoder, config, rate, device):
        (shape, front), both = ENCODERS[encoder], spaces.Box(-1, 1, (STATE + ACTION,))
        self.torch_device, self.tau = torch.empty(0, device=device).device, 50 * rate
        self.actor = QNetwork(spaces.Box(0, 1, shape), spaces.Discrete(ACTION), **config | front)
        self.first, self.second = ValueNetwork(both, **config), ValueNetwork(both, **config)
        for target, source in self._TARGETS.items():
            network = getattr(self, source).to(device)
            setattr(self, target, copy.deepcopy(network).requires_grad_(False))
        # With the usual eps, Adam turns a gradient that is only rounding error into a full step.
        self.actor_optimizer = Adam(self.actor.parameters(), lr=rate, eps=1e-3)
        critics = unique_parameters([self.first, self.second])
        self.critic_optimizer = Adam(critics, lr=2 * rate, betas=(0.8, 0.99), eps=1e-3)

    def _networks(self):
        return {name: part for name, part in vars(self).items() if isinstance(part, nn.Module)}

    def _optimizers(self):
        return {name: part for name, part in vars(self).items() if isinstance(part, Adam)}

    def _targets(self):
        return self._TARGETS

    def _switches(self):
        return ()

    def _why_alone(self):
        return None

    def state(self):
        weights = {name: dict(n.state_dict()) for name, n in self._networks().items()}
        # A stacked target network follows the statistics, but not how many batches gave them.
        weights["actor_target"] = {k: v for k, v in weights["actor_target"].items() if v.ndim}
        moments = {name: o.state_dict()["state"] for name, o in self._optimizers().items()}
        return weights | moments


def update_critics(cohort, batch):
    with torch.no_grad():
        (action,) = cohort.forward(batch["next_obs"], "actor_target")
        following = torch.cat([batch["next_state"], action.tanh()], -1)
        value = torch.minimum(*cohort.forward(following, "first_target", "second_target"))
        target = batch["reward"] + 0.9 * value.squeeze(-1)
    values = cohort.forward(torch.cat([batch["state"], batch["action"]], -1), "first", "second")
    loss = sum(cohort.mean((value.squeeze(-1) - target).square()) for value in values)
    cohort.step("critic_optimizer", loss)
    return (loss.detach(),)


def update_actor(cohort, batch):
    (action,) = cohort.forward(batch["obs"], "actor")
    (value,) = cohort.forward(torch.cat([batch["state"], action.tanh()], -1), "first")
    loss = -cohort.mean(value.squeeze(-1))
    cohort.step("actor_optimizer", loss, cohort.constant("norm", 0.05))
    for target, source in TwinCritics._TARGETS.items():
        cohort.follow(target, source, cohort.setting("tau"))
    return (loss.detach(),)


def update_both(cohort, batch):
    return *update_critics(cohort, batch), *update_actor(cohort, batch)


def compare(encoder, backend, device, monkeypatch, updates):
    """Run each of `updates`, a function and the members' rows, stacked and alone."""
    provide(backend, device, monkeypatch)
    rates = [1e-3, 3e-3, 2e-3, 5e-3]
    members = [TwinCritics(encoder, *each, device) for each in zip(NETS, rates, strict=True)]
    alone = [Cohort([member], "modules") for member in copy.deepcopy(members)]
    cohort, seen = Cohort(members, backend), ENCODERS[encoder][0]
    shapes = {"obs": seen, "next_obs": seen, "state": [STATE], "next_state": [STATE]}
    shapes |= {"action": [ACTION], "reward": []}
    for function, rows in updates:
        batch = {name: torch.randn(4, max(rows), *s).to(device) for name, s in shapes.items()}
        cohort.use_rows(rows)
        losses = torch.stack(cohort.call(function, batch), 1)
        for m, (own, count) in enumerate(zip(alone, rows, strict=True)):
            if count:
                own.use_rows([count])
                loss = own.call(function, {k: v[m : m + 1, :count] for k, v in batch.items()})
                assert_close(losses[m], torch.cat(loss), rtol=1e-3, atol=1e-5)
    for member, own in zip(members, alone, strict=True):
        assert_close(member.state(), own.lead.state(), rtol=1e-3, atol=2e-5, check_device=False)
    if backend == "fused":  # with dense networks, no part of an update is left to torch
        assert all(cohort.backend._traced.values()) == (encoder == "dense")


@pytest.mark.parametrize(("backend", "device"), STACKED)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_twin_critics_and_an_actor_that_learns_through_one(encoder, backend, device, monkeypatch):
    compare(encoder, backend, device, monkeypatch, [(update_both, [20, 20, 17, 5])] * 4)


@pytest.mark.parametrize(("backend", "device"), STACKED)
@pytest.mark.parametrize("encoder", ["dense", "cnn with batch norm"])
def test_some_members_delay_their_actors_updates(encoder, backend, device, monkeypatch):
    rows, delays, updates = [20, 20, 20, 5], [1, 2, 1, 2], []
    for step in range(6):
        due = [count * (step % delay == 0) for count, delay in zip(rows, delays, strict=True)]
        updates += (update_critics, rows), (update_actor, due)
    compare(encoder, backend, device, monkeypatch, updates)
