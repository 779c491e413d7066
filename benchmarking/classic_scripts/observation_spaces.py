"""PPO and DQN evolved on image, Dict, Tuple and discrete observations."""

import gymnasium as gym
from gymnasium import spaces

from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.training.train_off_policy import train_off_policy
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.algo_utils import obs_channels_to_first
from agilerl.utils.utils import (
    create_population,
    make_vect_envs,
    observation_space_channels_to_first,
)
from benchmarking.classic_scripts._observe import fact, parameter_count, show

IMAGE = spaces.Box(0, 255, (3, 8, 10), "uint8")
VECTOR = spaces.Box(-1, 1, (4,))
CNN = {"channel_size": [16], "kernel_size": [3], "stride_size": [2]}
CASES = {
    "image": (IMAGE, {"encoder_config": CNN}),
    "channels last": (spaces.Box(0, 255, (8, 10, 3), "uint8"), None),
    "Dict": (spaces.Dict(camera=IMAGE, joints=VECTOR, mode=spaces.Discrete(3)), None),
    "Tuple": (spaces.Tuple([VECTOR, VECTOR]), None),
    "Discrete": (spaces.Discrete(5), None),
    "MultiDiscrete": (spaces.MultiDiscrete([2, 3]), None),
    "MultiBinary": (spaces.MultiBinary(4), None),
}


class Noise(gym.Env):
    """Five-step episodes of random observations; the reward is the action."""

    def __init__(self, observation_space):
        self.observation_space = observation_space
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), float(action), self.time == 5, False, {}


def evolve(kind, algo, space, net_config):
    env = make_vect_envs(make_env=lambda: Noise(space), num_envs=2, should_async_vector=False)
    obs, _ = env.reset(seed=0)
    swap_channels = kind == "channels last"
    if swap_channels:
        obs = obs_channels_to_first(obs)
    pop = create_population(
        algo,
        net_config,
        {"BATCH_SIZE": 8, "LEARN_STEP": 16 if algo == "PPO" else 4, "UPDATE_EPOCHS": 1},
        observation_space_channels_to_first(space) if swap_channels else space,
        env.single_action_space,
        population_size=2,
        num_envs=2,
    )
    fact(f"{algo} {kind} parameters", parameter_count(pop[0].actor))
    show(f"{algo} {kind} preprocessed", pop[0].preprocess_observation(obs))
    settings = {
        "swap_channels": swap_channels,
        "max_steps": 32,
        "evo_steps": 16,
        "tournament": TournamentSelection(2, True, 2, 1),
        "mutation": Mutations(0, 0.7, 0.2, 0.3, 0, 0, rand_seed=1),
        "verbose": False,
    }
    if algo == "PPO":
        pop, _ = train_on_policy(env, kind, algo, pop, **settings)
    elif not swap_channels:  # AgileRL's off-policy loop transposes twice and cannot run.
        memory = ReplayBuffer(100)
        pop, _ = train_off_policy(env, kind, algo, pop, memory, **settings)
        show(f"{algo} {kind} replay", memory.sample(4)["obs"])
    fact(f"{algo} {kind} steps", pop[0].steps)
    show(f"{algo} {kind} action", pop[0].get_action(obs))
    env.close()


for kind, (space, net_config) in CASES.items():
    for algo in ("PPO", "DQN"):
        evolve(kind, algo, space, net_config)
