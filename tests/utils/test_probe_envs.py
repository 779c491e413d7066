import pickle

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from agilerl import algorithms
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import SettingError
from agilerl.utils import probe_envs as probes
from tests.agents import net

NAMES = [name for name in probes.__all__ if name.endswith("Env")]
CNN = {"channel_size": [8], "kernel_size": [3], "stride_size": [1]}


def check(algorithm, name, cls=None, **settings):
    env, cls = getattr(probes, name)(), cls or getattr(algorithms, algorithm)
    config = net(layer_norm=False)
    if "Image" in name:
        config["encoder_config"] = CNN
    elif "Dict" in name:
        config["encoder_config"] = {"latent_dim": 16, "cnn_config": CNN}
    settings = {"net_config": config, "gamma": 0.7} | settings
    if algorithm == "PPO":
        settings = {"lr": 1e-2, "learn_step": 32, "batch_size": 32, "ent_coef": 0} | settings
        return probes.check_policy_on_policy_with_probe_env(env, cls, settings, 20)
    if algorithm == "DQN":
        settings = {"lr": 1e-2, "tau": 0.1} | settings
        return probes.check_q_learning_with_probe_env(env, cls, settings, ReplayBuffer(999), 100)
    settings = {"lr_actor": 1e-3, "lr_critic": 5e-3, "tau": 0.1} | settings
    settings["net_config"]["head_config"]["hidden_size"] = [64, 64]
    memory, steps = ReplayBuffer(999), 300 if "Policy" in name else 150
    return probes.check_policy_q_learning_with_probe_env(env, cls, settings, memory, steps)


def cases():
    """Every task for each learner. Images and Dicts are slow, so they take only the hardest."""
    for name in NAMES:
        plain = "Image" not in name and "Dict" not in name
        for algorithm in ("PPO", "DDPG", "TD3") if "Cont" in name else ("PPO", "DQN"):
            if plain or (name.startswith("Policy") and algorithm != "DDPG"):
                quick = plain and algorithm != "TD3"
                yield pytest.param(algorithm, name, marks=() if quick else pytest.mark.full)


@pytest.mark.parametrize(("algorithm", "name"), list(cases()))
def test_our_learners_find_the_answers(algorithm, name):
    check(algorithm, name)


def test_the_rollout_buffer_is_used_if_the_agent_has_one():
    check("PPO", "DiscountedRewardEnv", use_rollout_buffer=True)


def test_the_answers():
    assert len(NAMES) == 30
    assert probes.ConstantRewardImageEnv().v_values == [[1]]
    assert probes.ObsDependentRewardEnv().q_values == [[-1], [1]]
    assert probes.ObsDependentRewardDictEnv().v_values == [[1], [-1], [-1], [1]]
    assert probes.DiscountedRewardContActionsDictEnv().q_values == [[0.99], [1]]
    assert probes.FixedObsPolicyEnv().q_values == [[-1, 1]]
    assert probes.FixedObsPolicyContActionsEnv().policy_values == [[1]]
    assert probes.PolicyDictEnv().q_values == [[1, -1], [-1, -1], [-1, -1], [-1, 1]]
    assert probes.PolicyDictEnv().policy_values == [[1, 0], None, None, [0, 1]]
    env = probes.PolicyContActionsEnv()
    assert (env.q_values, env.v_values) == ([[0], [0]], [None, None])
    bit, _ = env.reset(seed=0)
    assert env.step(np.array([0.5, 0.0]))[1] == (-0.25, -1.25)[bit]


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("name", NAMES)
def test_each_is_a_valid_environment(name):
    env = pickle.loads(pickle.dumps(getattr(probes, name)()))
    check_env(env, skip_render_check=True)
    assert isinstance(env.action_space, spaces.Box) == ("Cont" in name)
    assert len(env.sample_obs) == len(env.q_values) == len(env.policy_values)


def test_a_learner_that_does_not_discount_fails():
    class Undiscounted(algorithms.DQN):
        def learn(self, experiences):
            self.gamma = 1.0
            return super().learn(experiences)

    with pytest.raises(AssertionError, match=r"DiscountedRewardEnv.q_values\[0\] is \[0.7\]"):
        check("DQN", "DiscountedRewardEnv", Undiscounted)


@pytest.mark.parametrize(
    ("algorithm", "name", "rate", "answer"),
    [
        ("PPO", "ObsDependentRewardEnv", "lr", "v_values"),
        ("PPO", "PolicyEnv", "lr", "policy_values"),
        ("DDPG", "ObsDependentRewardContActionsEnv", "lr_critic", "q_values"),
        ("DDPG", "FixedObsPolicyContActionsEnv", "lr_actor", "policy_values"),
    ],
)
def test_a_part_that_does_not_learn_fails(algorithm, name, rate, answer):
    with pytest.raises(AssertionError, match=answer):
        check(algorithm, name, **{rate: 1e-9})


def test_the_wrong_kind_of_action_is_refused():
    with pytest.raises(SettingError, match="needs Discrete actions"):
        check("DQN", "PolicyContActionsEnv")
    with pytest.raises(SettingError, match="needs Box actions"):
        probes.check_policy_on_policy_with_probe_env(probes.PolicyEnv(), None, {}, discrete=False)
