"""The on-policy family beyond plain PPO."""

from dataclasses import replace

import numpy as np
import torch
from gymnasium import spaces

from agilerl.algorithms.ppg import PPG
from agilerl.algorithms.pqn import PQN
from agilerl.algorithms.rnd import RND
from agilerl.algorithms.rpo import RPO
from tests import agents
from tests.agents import observations, ppo_batch
from tests.subjects.recurrent import SUBJECTS as REMEMBERING

ppo, dqn = agents.SUBJECTS["ppo"], agents.SUBJECTS["dqn"]
BOX = spaces.Box(np.float32([2, -1]), np.float32([6, 9]))
COMMON = {"batch_size": 16, "lr": 3e-3, "learn_step": 32}


def ppg_batch(agent, members, rows):
    old = {name: torch.randn(members, rows, agent.action_dim) for name in ("outputs", "log_std")}
    return ppo_batch(agent, members, rows) | old


def ppg_step(cohort, batch):
    return cohort.call(PPG._update, batch)[0] + cohort.call(PPG._update_critic, batch)[0]


def rnd_batch(agent, members, rows):
    return ppo_batch(agent, members, rows) | {
        "novel": observations(agent.observation_space, members, rows),
        "features": torch.randn(members, rows, agent.target.num_actions),
        "int_return": torch.randn(members, rows),
    }


SUBJECTS = {
    "rpo": replace(
        ppo,
        cls=RPO,
        unlike=[{"rpo_alpha": 0.0}, {"rpo_alpha": 1.0}, {"ent_coef": 0.3}, {}],
        action_spaces=[BOX, spaces.Box(-np.inf, np.inf, (2, 2))],
        action_space=spaces.Box(-1, 1, (2,)),
        noisy=True,
    ),
    "ppg": replace(
        ppo,
        cls=PPG,
        # Phases end inside generations, so stored rollouts cross selection and resumes.
        settings=COMMON | {"e_policy": 2, "v_value": 2, "n_iteration": 3, "e_auxiliary": 1},
        unlike=[{"beta_clone": 5.0}, {"ent_coef": 0.3}, {"max_grad_norm": 100}, {"vf_coef": 2}],
        action_spaces=[spaces.Discrete(3, start=2), BOX],
        batch=ppg_batch,
        step=ppg_step,
    ),
    "rnd": replace(
        ppo,
        cls=RND,
        settings=ppo.settings | {"num_iterations_obs_norm_init": 0},
        unlike=[{"update_proportion": 0.1}, {"update_proportion": 1}, {"vf_coef": 2}, {}],
        action_spaces=[spaces.Discrete(3, start=2), BOX],
        batch=rnd_batch,
        noisy=True,
    ),
    "pqn": replace(
        ppo,
        cls=PQN,
        # A constant epsilon, since the suite resumes a short run as a longer one.
        settings=COMMON | {"update_epochs": 2, "start_e": 0.5, "end_e": 0.5},
        unlike=[{"max_grad_norm": 0.1}, {"q_lambda": 0.2}, {"gamma": 0.5}, {}],
        action_spaces=dqn.action_spaces,
        value=dqn.value,
    ),
}
SUBJECTS["pqn-lstm"] = replace(
    REMEMBERING["recurrent"],
    cls=PQN,
    settings=SUBJECTS["pqn"].settings | {"recurrent": True, "batch_size": 4, "max_seq_len": 4},
    unlike=SUBJECTS["pqn"].unlike,
    action_spaces=dqn.action_spaces,
)
