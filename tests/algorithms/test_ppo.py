import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from agilerl import work
from agilerl.algorithms import PPO
from agilerl.cohort._cohort import Cohort
from agilerl.components._rollout import Rollout
from agilerl.rollouts import collect_rollouts
from agilerl.utils.utils import make_vect_envs
from tests.agents import SUBJECTS, VECTOR, assert_same, net, ppo_batch
from tests.envs import Anything, Counting, Masked


@pytest.mark.parametrize("backend", ["fused", "eager", "modules"])
def test_the_loss(backend):
    agent = PPO(VECTOR, spaces.Discrete(2), ent_coef=0.1, vf_coef=0.5, backend=backend)
    for network in agent.actor, agent.critic:
        network.head_net.get_output_dense().weight.data.zero_()  # even odds, and a value of 0
    batch = {
        "obs": torch.zeros(1, 3, 5),
        "action": torch.tensor([[0, 1, 0]]),
        "log_prob": torch.tensor([[0.25, 0.5, 1e-30]]).log(),  # ratios 2 and 1
        "advantage": torch.tensor([[1.0, -3.0, 50.0]]),
        "return": torch.tensor([[2.0, 4.0, 50.0]]),
        "valid": torch.tensor([[True, True, False]]),
    }
    agent._cohort().use_rows([3])
    expected = (-1.2 + 3) / 2 + 0.5 * (4 + 16) / 2 / 2 - 0.1 * math.log(2)
    assert PPO._update(agent._cohort(), batch)[0].item() == pytest.approx(expected)


@pytest.mark.parametrize("backend", ["fused", "eager"])
def test_whole_rollouts_are_learned_as_they_would_be_alone(backend):
    settings = [
        {"batch_size": 7, "update_epochs": 3},
        {"batch_size": 16, "update_epochs": 5, "target_kl": 0},
        {"batch_size": 99, "update_epochs": 1},
    ]
    members = [
        PPO(VECTOR, spaces.Discrete(3), net_config=net(), backend=backend, **s) for s in settings
    ]
    alone, rows, sizes = [m.clone() for m in members], ppo_batch(members[0], 3, 40), [20, 40, 33]
    rows["valid"] &= torch.arange(40) < torch.tensor(sizes)[:, None]
    torch.manual_seed(1)
    PPO._learn(Cohort(members, backend), rows, sizes)
    torch.manual_seed(1)
    for m, (agent, n) in enumerate(zip(alone, sizes, strict=True)):
        PPO._learn(agent._cohort(), {key: value[[m], :n] for key, value in rows.items()}, [n])
        assert_same(members[m], agent, tolerance=1e-4)
    # Three passes of 3; stopped by its KL after one pass of 3; one pass of 1.
    assert [int(next(iter(m.optimizer.state.values()))["step"]) for m in members] == [9, 3, 1]


def squashing():
    return Anything(VECTOR, spaces.Box(np.float32([2, -1]), np.float32([6, 9])))


@pytest.mark.parametrize(
    ("factory", "squash"), [(Masked, False), (squashing, False), (squashing, True)]
)
def test_the_first_ratio_is_one(factory, squash):
    env = make_vect_envs(make_env=factory, num_envs=3, should_async_vector=False)
    both, config = (
        (env.single_observation_space, env.single_action_space),
        {"squash_output": squash},
    )
    agent = PPO(*both, net_config=config, num_envs=3, use_rollout_buffer=True, learn_step=30)
    collect_rollouts(agent, env)
    rows = agent.rollout_buffer._rows()
    agent._cohort().use_rows([30])
    *_, divergence = PPO._update(agent._cohort(), rows)
    assert divergence.abs() < 1e-10  # half the mean square of the log ratio


def test_box_actions_are_clipped_only_outside_training():
    agent, obs = PPO(VECTOR, spaces.Box(-0.1, 0.1, (2,))), np.zeros((50, 5))
    assert np.abs(agent.get_action(obs)[0]).max() > 1
    agent.set_training_mode(False)
    assert np.abs(agent.get_action(obs)[0]).max() == np.float32(0.1)


def test_collect_rollouts_carries_episodes_across_calls():
    env = gym.vector.SyncVectorEnv([lambda: Counting(3)])
    agent = PPO(
        Counting().observation_space,
        Counting().action_space,
        use_rollout_buffer=True,
        learn_step=3,
        gamma=1,
        gae_lambda=1,
    )
    scores, *last = collect_rollouts(agent, env)
    assert agent.rollout_buffer.get()["returns"].tolist() == pytest.approx([3, 2, 1], abs=1e-6)
    names = "last_obs", "last_done", "last_scores", "last_info"
    more, *_ = collect_rollouts(agent, env, **dict(zip(names, last, strict=True)))
    assert agent.rollout_buffer.get()["observations"].flatten().tolist() == [0, 1]
    assert (scores, more, agent.scores, agent.steps) == ([3], [], [3], [0])
    before = work.counters["updates"]
    assert np.isfinite(agent.learn())
    assert work.counters["updates"] - before == 4


@pytest.mark.parametrize(("truncated", "expected"), [([0, 1, 0], [4.75, 7]), (None, [0.7, -2])])
def test_a_scripts_lists_become_advantages(truncated, expected):
    agent = SUBJECTS["ppo"].make()
    # The flag of the step before: step 1 ended the episode, and step 2 is the reset.
    steps = [VECTOR.sample()] * 3, [0, 1, 0], [0.0] * 3, [1, 2, 0], [0, 0, 1], [3, 4, 10]
    rollout = Rollout.from_steps(
        (*steps, VECTOR.sample(), 0),
        agent._codec,
        agent.action_space,
        lambda _: torch.zeros(1, 1),
        valid=[1, 1, 0],
        truncated=truncated,
        action_masks=None,
    )
    advantages = rollout.advantages(torch.tensor([0.9]), torch.tensor([0.5]))
    assert advantages[rollout.valid].tolist() == pytest.approx(expected)


def test_the_encoder_is_shared_through_a_clone():
    clone = PPO(VECTOR, spaces.Discrete(2)).clone()
    assert clone.critic.encoder is clone.actor.encoder
