"""Evolvable modules and networks built, mutated and cloned on their own."""

import numpy as np
import torch
from gymnasium import spaces

from agilerl.modules import EvolvableCNN, EvolvableMLP, EvolvableMultiInput
from agilerl.modules.configs import MlpNetConfig
from agilerl.networks.actors import StochasticActor
from agilerl.networks.q_networks import QNetwork
from agilerl.networks.value_networks import ValueNetwork
from benchmarking.classic_scripts._observe import fact, parameter_count, show

VECTOR, IMAGE = spaces.Box(-1, 1, (8,)), spaces.Box(0, 1, (3, 12, 12))
vectors, images = torch.zeros(5, 8), torch.zeros(5, 3, 12, 12)
config = {
    "latent_dim": 64,
    "encoder_config": {"hidden_size": [64]},
    "head_config": {"hidden_size": [64]},
    "random_seed": 0,
}
CASES = {
    "MLP": (EvolvableMLP(8, 2, [64], random_seed=0), vectors),
    "CNN": (EvolvableCNN([3, 12, 12], 2, [16, 16], [3, 3], [1, 1], random_seed=0), images),
    "MultiInput": (
        EvolvableMultiInput(spaces.Dict(camera=IMAGE, joints=VECTOR), 2, random_seed=0),
        {"camera": images, "joints": vectors},
    ),
    "QNetwork": (QNetwork(VECTOR, spaces.Discrete(4), **config), vectors),
    "ValueNetwork": (
        ValueNetwork(VECTOR, head_config=MlpNetConfig(hidden_size=[32]), random_seed=0),
        vectors,
    ),
    "StochasticActor": (StochasticActor(VECTOR, spaces.Box(-1, 1, (2,)), **config), vectors),
}
for name, (network, inputs) in CASES.items():
    fact(f"{name} parameters", parameter_count(network))
    fact(f"{name} mutations", sorted(network.mutation_methods))
    show(f"{name} output", network(inputs))
    for method in network.mutation_methods:
        getattr(network, method)()
    show(f"{name} output of a mutated clone", network.clone()(inputs))

mlp = EvolvableMLP(8, 2, [64])
show("unbatched NumPy input", mlp(np.zeros(8, dtype=np.float32)))
fact("add_node", mlp.add_node(hidden_layer=0, numb_new_nodes=16))
mlp.add_layer()
fact("grown", (mlp.hidden_size, mlp.init_dict["hidden_size"], mlp.last_mutation_attr))
fact("MLP state_dict keys", list(EvolvableMLP(8, 2, [64]).state_dict()))
