"""The multiply-adds that a population's dense layers cannot avoid.

Biases, normalisation, activations, losses and the optimizer are left out, so this is a lower bound.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn


class Costs(NamedTuple):
    """One member's multiply-adds."""

    acting: float  # for a training step
    evaluation: float  # for an evaluation step
    update: float  # for a row of a batch
    rows_per_step: float  # how many rows it learns from, for each training step


def layers(*networks: nn.Module) -> list[nn.Linear]:
    """The dense layers, with those that the networks share given once."""
    return [each for each in nn.ModuleList(networks).modules() if isinstance(each, nn.Linear)]


def forward(*networks: nn.Module) -> int:
    return sum(layer.weight.numel() for layer in layers(*networks))


def backward(*networks: nn.Module) -> int:
    """The gradients of every weight, and of every layer's input but the observation."""
    return 2 * forward(*networks) - forward(*(layers(network)[0] for network in networks))


def ppo(agent: Any) -> Costs:
    both = agent.actor, agent.critic
    update = forward(*both) + backward(*both)
    return Costs(forward(*both), forward(agent.actor), update, agent.update_epochs)


def dqn(agent: Any) -> Costs:
    q = forward(agent.actor)
    target = 2 * q if agent.double else q
    return Costs(q, q, target + q + backward(agent.actor), agent.batch_size / agent.learn_step)


def td3(agent: Any) -> Costs:
    actor, critics = agent.actor, (agent.critic_1, agent.critic_2)
    target = forward(actor, *critics)
    through_critic = forward(*layers(agent.critic_1.head_net)[1:])
    shared = layers(actor)[0] is layers(agent.critic_1)[0]  # and then only the critics train it
    through_actor = backward(actor.head_net if shared else actor)
    policy = forward(actor, agent.critic_1) + through_critic + through_actor
    update = target + forward(*critics) + backward(*critics) + policy / agent.policy_freq
    return Costs(forward(actor), forward(actor), update, agent.batch_size / agent.learn_step)


COSTS: dict[str, Callable[[Any], Costs]] = {"PPO": ppo, "DQN": dqn, "TD3": td3}


def generation(costs: Sequence[Costs], steps: Sequence[int], counts: Mapping[str, int]) -> float:
    """The multiply-adds of members that took `steps` each, in a generation with these counts."""
    members = list(zip(costs, steps, strict=True))
    rows = sum(taken * own.rows_per_step for own, taken in members)
    made = min(1, counts["update_rows"] / rows)  # Nobody learns while a replay buffer first fills.
    eval_steps = counts["eval_steps"] / len(members)  # They are counted only in sum.
    return sum(
        taken * (own.acting + made * own.rows_per_step * own.update) + eval_steps * own.evaluation
        for own, taken in members
    )


class Tally:
    """A run's multiply-adds on this library, given its population after each evaluation."""

    def __init__(self) -> None:
        from agilerl.work import counters

        self.multiply_adds = 0.0
        self._counters: Counter[str] = counters
        self._booked = counters.copy()

    def add(self, population: Sequence[Any]) -> None:
        costs = [COSTS[type(agent).__name__](agent) for agent in population]
        # `steps` is cumulative, and ends with this generation's total twice.
        steps = [agent.steps[-1] - [0, *agent.steps][-3] for agent in population]
        self.multiply_adds += generation(costs, steps, self._counters - self._booked)
        self._booked = self._counters.copy()
