"""SimBa, ResNet, Conv3d and `MakeEvolvable` on their own, and two of them in DQN."""

import torch
from gymnasium import spaces
from torch import nn

from agilerl.algorithms import DQN
from agilerl.hpo.mutation import Mutations
from agilerl.modules import EvolvableCNN, EvolvableResNet, EvolvableSimBa
from agilerl.modules.configs import SimBaNetConfig
from agilerl.utils.evolvable_networks import create_simba
from agilerl.wrappers.make_evolvable import MakeEvolvable
from benchmarking.classic_scripts._observe import fact, parameter_count, show

VECTOR = spaces.Box(-1, 1, (8,))
vectors, images, clips = torch.rand(5, 8), torch.rand(5, 3, 12, 12), torch.rand(5, 3, 2, 12, 12)
mlp = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
cnn = nn.Sequential(
    *(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3, stride=2), nn.ReLU(), nn.Flatten()),
    *(nn.Linear(32 * 4 * 4, 64), nn.ReLU(), nn.Linear(64, 2)),
)
CASES = {
    "SimBa": (EvolvableSimBa(8, 2, 32, 2), vectors),
    "ResNet": (EvolvableResNet([3, 12, 12], 2, 32, 3, 2, 1, scale_factor=1), images),
    "Conv3d": (EvolvableCNN([3, 12, 12], 2, [16, 16], [3, 3], [1, 1], clips[:1], "Conv3d"), clips),
    "made MLP": (MakeEvolvable(mlp, vectors[:1]), vectors),
    "made CNN": (MakeEvolvable(cnn, images[:1]), images),
}
for name, (network, inputs) in CASES.items():
    fact(f"{name} parameters", parameter_count(network))
    fact(f"{name} mutations", sorted(network.mutation_methods))
    if not name.startswith("made"):
        fact(f"{name} state_dict keys", list(network.state_dict()))
    for method in sorted(network.mutation_methods):
        if "cnn" not in method or "channel" in method:  # the others can crash AgileRL 2.7.1
            getattr(network, method)()
    show(f"{name} output of a mutated clone", network.clone()(inputs))
fact("create_simba parameters", parameter_count(create_simba(8, 2, 32, 2, scale_factor=4)))

AGENTS = {
    "simba": DQN(VECTOR, spaces.Discrete(2), net_config={"simba": True}),
    "simba config": DQN(
        VECTOR,
        spaces.Discrete(2),
        net_config={"simba": True, "encoder_config": SimBaNetConfig(hidden_size=32, num_blocks=1)},
    ),
    "made": DQN(VECTOR, spaces.Discrete(2), actor_network=MakeEvolvable(mlp, vectors[:1])),
}
for name, agent in AGENTS.items():
    fact(f"{name} agent parameters", parameter_count(agent.actor))
    fact(f"{name} agent mutations", sorted(agent.actor.mutation_methods))
    (agent,) = Mutations(0, 1, 0.5, 0, 0, 0, rand_seed=1).mutation([agent])
    fact(
        f"{name} target follows",
        parameter_count(agent.actor_target) == parameter_count(agent.actor),
    )
    show(f"{name} action", agent.get_action(agent.observation_space.sample()))
