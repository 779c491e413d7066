"""C51, Rainbow and QDagger."""

from dataclasses import replace

import torch

from agilerl.algorithms.c51 import C51
from agilerl.algorithms.dqn import DQN
from agilerl.algorithms.dqn_rainbow import RainbowDQN
from agilerl.algorithms.qdagger import QDagger
from tests import agents
from tests.agents import CHOICE, VECTOR, Subject, dqn_batch

_DQN = agents.SUBJECTS["dqn"]
_SHARED = {"batch_size": 16, "lr": 3e-3, "learn_step": 2, "tau": 0.1}
_EVERY_UPDATE = {"target_network_frequency": None}


class Taught(Subject):
    """Gives each student the same untrained teacher."""

    def make(self, observation_space=VECTOR, action_space=None, **settings):
        action_space = CHOICE if action_space is None else action_space
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            teacher = DQN(observation_space, action_space)
        return super().make(observation_space, action_space, teacher=teacher, **settings)


def _taught_batch(agent, members, rows):
    return dqn_batch(agent, members, rows) | {
        "teacher": torch.randn(members, rows, agent.action_dim)
    }


SUBJECTS = {
    "c51": replace(
        _DQN,
        cls=C51,
        settings=_SHARED
        | _EVERY_UPDATE
        | {"n_atoms": 9, "v_min": -1, "v_max": 3, "adam_eps": 1e-6},
    ),
    "rainbow": replace(
        _DQN,
        cls=RainbowDQN,
        settings=_SHARED | {"num_atoms": 9, "v_min": -1, "v_max": 3},
        noisy=True,
        on_tape=False,
        value=lambda agent, obs: agent.actor.eval()(agent.preprocess_observation(obs)).max().item(),
    ),
    "qdagger": Taught(
        QDagger,
        _SHARED
        | _EVERY_UPDATE
        | {"teacher_eval_episodes": 2, "teacher_steps": 160, "offline_steps": 4},
        [{"gamma": 0.9, "tau": 0.5}, {"temperature": 0.3}, {"tau": 0.01}, {}],
        _DQN.action_spaces,
        _taught_batch,
        _DQN.loop,
        _DQN.value,
    ),
}
