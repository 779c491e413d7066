"""DDPG, TD3 and SAC. TD3 and the discrete SAC share their encoders."""

from dataclasses import replace

import numpy as np
import torch
from gymnasium import spaces

from agilerl.algorithms.ddpg import DDPG
from agilerl.algorithms.sac import SAC
from agilerl.algorithms.td3 import TD3
from agilerl.networks.q_networks import ContinuousQNetwork
from tests import agents

BOUNDED = spaces.Box(np.float32([2, -1]), np.float32([6, 9]))


def step(cohort, batch):
    lead = cohort.lead
    loss = cohort.call(lead._update, batch)[0] + cohort.call(lead._improve, batch)[0]
    if lead._targets_follow(1):
        lead._follow(cohort)
    return loss


def value(agent, obs):
    critic = getattr(agent, next(iter(agent._CRITICS)))
    if isinstance(agent.action_space, spaces.Discrete):
        return critic(obs).max().item()
    action = agent.actor(obs)
    return critic(obs, action[:, :2].tanh() if isinstance(agent, SAC) else action).item()


def outputs(agent, obs):
    actions = torch.linspace(-1, 1, 2 * len(obs)).view(-1, 2)
    return {
        name: n(obs, actions) if isinstance(n, ContinuousQNetwork) else n.head_net(n.encoder(obs))
        for name, n in agent._networks().items()
        if name != "temperature"
    }


_DDPG = agents.Subject(
    DDPG,
    {"batch_size": 16, "lr": 3e-3, "learn_step": 2, "tau": 0.1},
    [{"gamma": 0.9, "tau": 0.5}, {"noise_clip": 0.05}, {"policy_noise": 0.6}, {}],
    [spaces.Box(-1, 1, ())],
    agents.dqn_batch,
    agents.SUBJECTS["dqn"].loop,
    value,
    action_space=BOUNDED,
    rates=("lr_actor", "lr_critic"),
    noisy=True,
    step=step,
    outputs=outputs,
    # A slow actor and wide noise, or now and then tanh saturates on the wrong side.
    for_policy={"O_U_noise": False, "expl_noise": 1.0, "lr_actor": 1e-3, "learn_step": 4},
)
_SAC = replace(
    _DDPG,
    cls=SAC,
    unlike=[{"gamma": 0.9, "tau": 0.5}, {"alpha": 0.1}, {"target_entropy_scale": 0.3}, {}],
    action_spaces=[spaces.Box(-1, 3, (2, 2))],
    for_value={"alpha": 1e-3, "autotune": False},
    for_policy={"learn_step": 4},
)
SUBJECTS = {
    "ddpg": _DDPG,
    "td3": replace(
        _DDPG,
        cls=TD3,
        settings=_DDPG.settings | {"share_encoders": True},
        action_spaces=[spaces.Box(-1, 3, (2, 2))],
    ),
    "sac": _SAC,
    "discrete_sac": replace(
        _SAC,
        settings=_SAC.settings | {"share_encoders": True},
        action_space=agents.CHOICE,
        action_spaces=[spaces.Discrete(3, start=2)],
    ),
}
