"""The part of AgileRL's interface that is compared. A new family adds its rows to both tables."""

from collections.abc import Callable
from typing import Any

from gymnasium import spaces

# Module under `agilerl`: the names that it must export.
EXPORTS = {
    "algorithms": "DQN PPO",
    "algorithms.core": "EvolvableAlgorithm OptimizerWrapper RLAlgorithm",
    "algorithms.core.base": "EvolvableAlgorithm RLAlgorithm",
    "algorithms.core.optimizer_wrapper": "OptimizerWrapper",
    "algorithms.core.registry": "HyperparameterConfig NetworkGroup RLParameter",
    "algorithms.dqn": "DQN",
    "algorithms.ppo": "PPO",
    "components": "ReplayBuffer",
    "components.data": "ReplayDataset Transition to_tensordict",
    "components.replay_buffer": "ReplayBuffer",
    "components.rollout_buffer": "RolloutBuffer",
    "components.sampler": "Sampler",
    "hpo.mutation": "Mutations",
    "hpo.tournament": "TournamentSelection",
    "modules": "EvolvableCNN EvolvableMLP EvolvableModule EvolvableMultiInput",
    "modules.base": "EvolvableModule mutation",
    "modules.cnn": "EvolvableCNN",
    "modules.configs": "CnnNetConfig MlpNetConfig MultiInputNetConfig",
    "modules.dummy": "DummyEvolvable",
    "modules.mlp": "EvolvableMLP",
    "modules.multi_input": "EvolvableMultiInput",
    "networks": "EvolvableNetwork QNetwork StochasticActor ValueNetwork",
    "networks.actors": "StochasticActor",
    "networks.base": "EvolvableNetwork",
    "networks.q_networks": "QNetwork",
    "networks.value_networks": "ValueNetwork",
    "rollouts": "collect_rollouts",
    "rollouts.on_policy": "collect_rollouts",
    "training.train_off_policy": "train_off_policy",
    "training.train_on_policy": "train_on_policy",
    "utils.algo_utils": """
        get_input_size_from_space get_output_size_from_space obs_channels_to_first
    """,
    "utils.utils": """
        _check_box2d_available create_population default_progress_bar make_vect_envs
        observation_space_channels_to_first print_hyperparams tournament_selection_and_mutation
    """,
}

VECTOR, ACTIONS = spaces.Box(-1, 1, (4,)), spaces.Discrete(2)

# Class name: how to build an instance, whose public methods and attributes are compared too.
# Base classes are compared through their subclasses.
EXAMPLES: dict[str, Callable[[Any], object]] = {
    "DQN": lambda cls: cls(VECTOR, ACTIONS),
    "EvolvableCNN": lambda cls: cls([3, 8, 8], 2, [16], [3], [1]),
    "EvolvableMLP": lambda cls: cls(4, 2, [32]),
    "EvolvableMultiInput": lambda cls: cls(spaces.Dict(a=VECTOR), 2),
    "HyperparameterConfig": lambda cls: cls(),
    "Mutations": lambda cls: cls(0.2, 0.2, 0.2, 0.2, 0.2, 0.2),
    "PPO": lambda cls: cls(VECTOR, ACTIONS, use_rollout_buffer=True),
    "QNetwork": lambda cls: cls(VECTOR, ACTIONS),
    "RLParameter": lambda cls: cls(0.1, 1.0),
    "ReplayBuffer": lambda cls: cls(8),
    "RolloutBuffer": lambda cls: cls(8, VECTOR, ACTIONS),
    "StochasticActor": lambda cls: cls(VECTOR, ACTIONS),
    "TournamentSelection": lambda cls: cls(2, True, 4, 1),
    "ValueNetwork": lambda cls: cls(VECTOR),
}
