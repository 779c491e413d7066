"""A user's own networks in DQN: a fixed torch module, and an `EvolvableModule` subclass."""

import torch
from torch import nn

from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.modules.base import EvolvableModule, MutationType, mutation
from agilerl.modules.dummy import DummyEvolvable
from agilerl.training.train_off_policy import train_off_policy
from agilerl.utils.utils import create_population, make_vect_envs
from benchmarking.classic_scripts._observe import fact, parameter_count, show, weights


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.stem = nn.Linear(4, width)
        self.block = nn.Linear(width, width)
        self.head = nn.Linear(width, 2)

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.block(x).tanh())


class Widening(EvolvableModule):
    def __init__(self, width, device="cpu"):
        super().__init__(device)
        self.width = width
        self.net = Residual(width)

    def forward(self, x):
        return self.net(x)

    @mutation(MutationType.NODE)
    def widen(self, units=8):
        self.width += units
        return {"units": units}

    def recreate_network(self):
        self.net = EvolvableModule.preserve_parameters(self.net, Residual(self.width))


NETWORKS = {
    "fixed": DummyEvolvable(module_fn=Residual, module_kwargs={"width": 16}, device="cpu"),
    "evolvable": Widening(16),
}
env = make_vect_envs("CartPole-v1", num_envs=4, should_async_vector=False)
for name, network in NETWORKS.items():
    pop = create_population(
        "DQN",
        None,
        {"BATCH_SIZE": 16, "LEARN_STEP": 4},
        env.single_observation_space,
        env.single_action_space,
        actor_network=network,
        population_size=2,
    )
    fact(f"{name} mutations", pop[0].actor.mutation_methods)
    before = weights(pop[0].actor)
    pop, _ = train_off_policy(
        env,
        "CartPole-v1",
        "DQN",
        pop,
        ReplayBuffer(500),
        max_steps=128,
        evo_steps=64,
        eval_steps=10,
        tournament=TournamentSelection(2, True, 2, 1),
        mutation=Mutations(0, 1, 0, 0, 0, 0, rand_seed=1),
        verbose=False,
    )
    agent = pop[0]
    show(f"{name} actor", agent.actor)
    fact(f"{name} mutation", agent.mut)
    fact(f"{name} parameters", (parameter_count(agent.actor), parameter_count(agent.actor_target)))
    fact(f"{name} learned", not torch.equal(before[:64], weights(agent.actor)[:64]))
    show(f"{name} action", agent.get_action(env.reset()[0]))
env.close()
