from collections import Counter
from types import SimpleNamespace

import gymnasium as gym
import pytest
from torch import nn

from agilerl import work
from agilerl.utils.utils import create_population
from benchmarking.speed.jobs import arithmetic, floor
from benchmarking.speed.jobs.arithmetic import Costs
from benchmarking.speed.jobs.environments import Recording
from benchmarking.workloads import DQN, NET, PPO, SMALL_NET, TD3, WORKLOADS


def member(algo, net, settings, observations, actions):
    spaces = gym.spaces.Box(-1, 1, (observations,)), gym.spaces.Discrete(actions)
    return create_population(algo, net, dict(settings), *spaces)[0]


def test_ppo_pays_once_for_its_shared_encoder():
    # Encoder 4*64 + 64*64 = 4,352; actor's head 64*64 + 64*2 = 4,224; critic's 64*64 + 64 = 4,160.
    # An update is three passes over them all, less the gradient of the observation, 4*64.
    costs = arithmetic.ppo(member("PPO", NET, PPO, 4, 2))
    assert costs == Costs(acting=12_736, evaluation=8_576, update=37_952, rows_per_step=4)


@pytest.mark.parametrize(("double", "update"), [(False, 5_376), (True, 6_784)])
def test_dqn_pays_for_its_target_passes(double, update):
    # 8*32 + 32*16 + 16*32 + 32*4 = 1,408: four or five passes, less 8*32.
    costs = arithmetic.dqn(member("DQN", SMALL_NET, DQN | {"DOUBLE": double}, 8, 4))
    assert costs == Costs(acting=1_408, evaluation=1_408, update=update, rows_per_step=256)


def test_td3_pays_for_both_critics_and_at_times_for_its_actor():
    def critic():
        head = nn.Sequential(nn.Linear(5, 6), nn.Linear(6, 1))
        return nn.ModuleDict({"encoder": nn.Linear(3, 4), "head_net": head})

    actor = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))
    networks = {"actor": actor, "critic_1": critic(), "critic_2": critic()}
    agent = SimpleNamespace(**networks, policy_freq=2, batch_size=128, learn_step=2)
    # The actor is 16 and a critic 48. Targets 112; critics 96 forward and 168 backward; and every
    # second time 64 forward, 6 back through the critic and 20 back through the actor.
    assert arithmetic.td3(agent) == Costs(16, 16, update=112 + 264 + 45, rows_per_step=64)


def test_td3s_actor_does_not_pay_for_the_gradient_of_a_shared_encoder():
    spaces = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Box(-1, 1, (1,))
    (agent,) = create_population("TD3", NET, dict(TD3), *spaces)
    # Encoder 4,288; actor's head 4,160; a critic's 4,224. Targets 16,896; critics 12,736 forward
    # and 25,280 backward; every second time 12,672 forward, and 64 + 4,224 back through the heads.
    assert arithmetic.td3(agent) == Costs(8_448, 8_448, 16_896 + 38_016 + 8_480, 64)


def test_a_generation_charges_each_member_for_its_own_steps_and_only_for_rows_that_were_used():
    costs, steps = [Costs(1, 2, 10, 4), Costs(3, 4, 20, 2)], [100, 50]
    acting, evaluation, update = 100 * 1 + 50 * 3, 30 * 2 + 30 * 4, 400 * 10 + 100 * 20
    for rows, share in (500, 1), (250, 0.5):
        counts = {"update_rows": rows, "eval_steps": 60}
        assert arithmetic.generation(costs, steps, counts) == acting + evaluation + share * update


def test_a_tally_books_each_generation_once(monkeypatch):
    monkeypatch.setattr(work, "counters", Counter(update_rows=999, eval_steps=999))
    agent, tally = member("PPO", NET, PPO, 4, 2), arithmetic.Tally()
    for history, rows in ([10, 10], 40), ([10, 30, 30], 80):
        agent.steps = history
        work.counters.update(update_rows=rows, eval_steps=5)
        tally.add([agent])
    assert tally.multiply_adds == 30 * (12_736 + 4 * 37_952) + 10 * 8_576


class Dial(gym.Env):
    """Pays the action times a number drawn at each reset, which takes a step of its own."""

    observation_space = action_space = gym.spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rate = self.np_random.random()
        return self.step(0)[0], {}

    def step(self, action):
        self.actions.append(action)
        return 0, action * self.rate, False, False, {}


@pytest.fixture
def dial(monkeypatch):
    monkeypatch.setattr(Dial, "actions", [], raising=False)
    monkeypatch.setitem(gym.registry, "Dial-v0", gym.envs.registration.EnvSpec("Dial-v0", Dial))
    return Recording("Dial-v0")


def test_a_replay_takes_the_recorded_resets_and_steps_and_no_others(dial):
    first, second = Dial(), Dial()
    with dial.running():
        first.reset(seed=1)
        second.reset(seed=2)
        first.step(3)
        second.step(4)
        first.reset()
        first.step(5)
    Dial.actions.clear()
    dial.replay()
    assert (dial.steps, Dial.actions) == (3, [0, 3, 0, 5, 0, 4])


def test_episodes_that_do_not_repeat_give_no_floor(dial):
    with dial.running():
        env = Dial()
        env.reset()
        env.step(1)
    with pytest.raises(RuntimeError, match="did not repeat"):
        dial.replay()


@pytest.mark.parametrize(("env_name", "seconds"), [("CartPole-v1", 2), ("Acrobot-v1", 3)])
def test_the_floor_uses_the_kind_of_environment_that_the_run_used(monkeypatch, env_name, seconds):
    settings = PPO | {"LEARN_STEP": 32, "UPDATE_EPOCHS": 1}
    monkeypatch.setitem(WORKLOADS, "tiny", ("PPO", env_name, settings, NET, 1, 32, ["lr"]))
    monkeypatch.setattr(work, "counters", Counter())
    monkeypatch.setattr(floor, "native_seconds", lambda name, lanes, steps: 2)
    monkeypatch.setattr(Recording, "replay", lambda self: 3)
    monkeypatch.setattr(floor, "best_rate", lambda: 1e6)
    result = floor.measure("tiny", 0.25, 0)
    assert result["multiply_adds"] > 0
    assert result["seconds"] == pytest.approx(seconds + result["multiply_adds"] / 1e6)
