"""The tutorial's algorithm, which stands for every `StackedAlgorithm` of a user's."""

from gymnasium import spaces

from tests.agents import SUBJECTS as BUILT_IN
from tests.agents import Subject, dqn_batch
from tutorials.new_algorithm import MunchausenDQN

SUBJECTS = {
    "munchausen": Subject(
        MunchausenDQN,
        {"batch_size": 16, "lr": 3e-3, "learn_step": 2, "tau": 0.1},
        [{"gamma": 0.9, "tau": 0.5}, {"alpha": 0.5}, {"temperature": 0.3}, {}],
        [spaces.Discrete(3, start=2)],
        dqn_batch,
        BUILT_IN["dqn"].loop,
        None,
    )
}
