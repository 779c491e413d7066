"""A learner sees lives and clipped rewards. Scores and fitness are a whole game's."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from agilerl.algorithms import PPO
from agilerl.algorithms.core._recurrence import Memory
from agilerl.cohort._evaluation import mean_returns
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import SettingError
from agilerl.vector._pools import open_pool
from agilerl.vector._recipe import Recipe
from agilerl.vector._standard import standardised
from agilerl.wrappers.atari import Atari
from tests.agents import SUBJECTS
from tests.envs import Counting


class ThreeSteps(Counting):
    """Pays 5, 0.5 and -3, and loses a life at the first."""

    def __init__(self):
        super().__init__(length=3)

    def step(self, action):
        obs, _, *ends, _ = super().step(action)
        return obs, (5, 0.5, -3)[self.t - 1], *ends, {"life_lost": self.t == 1, "clip_reward": True}


@pytest.mark.parametrize("kind", [*AutoresetMode, "single", 0, 2])
def test_only_the_learner_follows_the_cues(kind):
    if isinstance(kind, int):
        env = Recipe(ThreeSteps, num_envs=2, workers=kind)
    else:
        env = ThreeSteps() if kind == "single" else SyncVectorEnv([ThreeSteps], autoreset_mode=kind)
    dqn, memory = SUBJECTS["dqn"], ReplayBuffer(100)
    agent = dqn.make(ThreeSteps().observation_space, ThreeSteps().action_space)
    (agent,), fitnesses = dqn.train(env, [agent], memory=memory, max_steps=24, evo_steps=24)
    batch = memory.sample(len(memory))
    columns = (batch[key].flatten().tolist() for key in ("obs", "reward", "done"))
    assert set(zip(*columns, strict=True)) == {(0, 1, 1), (1, 0.5, 0), (2, -1, 1)}
    assert set(agent.scores) == {2.5} == set(fitnesses[0]) == {agent.test(ThreeSteps())}


def test_a_memory_is_cleared_by_a_lost_life_in_evaluation_too(monkeypatch):
    starts, run = [], Memory._run
    monkeypatch.setattr(Memory, "_run", lambda m, obs: starts.append(bool(m.starts)) or run(m, obs))
    env = ThreeSteps()
    PPO(env.observation_space, env.action_space, recurrent=True).test(env, loop=1)
    assert starts == [False, True, False]


def play(lanes):
    """One game of random actions. Returns its steps."""
    rng, steps = np.random.default_rng(0), []
    while not lanes.scores[0]:
        steps.append(lanes.step(rng.integers(6, size=(1, 1)), np.ones((1, 1), bool)))
    return {name: np.ravel([getattr(s, name) for s in steps]) for name in ("reward", "terminated")}


@pytest.mark.full
@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
def test_a_real_game(backend):
    pool = open_pool(standardised(Recipe("SpaceInvadersNoFrameskip-v4", backend=backend)), 1, 0)
    with pool.training([0]) as lanes:
        assert lanes.obs.shape == (1, 1, 4, 84, 84) and lanes.obs.dtype == np.uint8
        seen = play(lanes)
    assert seen["terminated"].sum() == 3  # lives
    assert set(seen["reward"]) == {0, 1}
    assert lanes.scores[0][0] >= 5 * seen["reward"].sum()  # an invader is worth at least 5
    with pool.evaluation([0], 1, 0) as lanes:
        seen = play(lanes)
    assert seen["terminated"].sum() == 1
    assert lanes.scores[0] == [seen["reward"].sum()] and seen["reward"].max() >= 5
    pool.close()


@pytest.mark.full
@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
def test_breakout_ends_for_a_player_who_never_fires(backend):
    pool = open_pool(standardised(Recipe("BreakoutNoFrameskip-v4", backend=backend)), 1, 0)
    with pool.evaluation([0], 1, 0) as lanes:
        mean_returns(lambda lanes, live: np.zeros((1, 1), int), lanes, 1000)
    assert len(lanes.scores[0]) == 1
    pool.close()


@pytest.mark.full
def test_frames_are_skipped_and_stacked():
    env = Atari(gym.make("ale_py:ALE/Pong-v5", frameskip=1))
    starts = {env.reset(seed=seed)[1]["episode_frame_number"] for seed in range(4)}
    assert len(starts) > 1 and starts <= set(range(1 + 4, 30 + 4 + 1))  # no-ops, and then FIRE
    for _ in range(20):
        before, *_, info = env.step(2)
    after, *_, later = env.step(3)
    assert later["episode_frame_number"] == info["episode_frame_number"] + 4
    np.testing.assert_array_equal(after[:3], before[1:])
    assert (after[3] != after[2]).any()


@pytest.mark.full
def test_the_learners_cues_can_be_turned_off():
    game = gym.make("ale_py:BreakoutNoFrameskip-v4")
    env, infos, over = Atari(game, terminal_on_life_loss=False, clip_reward=False), [], False
    env.reset(seed=0)
    while not over:
        *_, over, _, info = env.step(0)
        infos.append((info["life_lost"], info["clip_reward"]))
    assert set(infos) == {(False, False)}


@pytest.mark.full
def test_bad_input():
    with pytest.raises(SettingError, match="a game of ale-py"):
        Atari(Counting())
    with pytest.raises(SettingError, match="frameskip=1"):
        Atari(game := gym.make("ale_py:ALE/Pong-v5"))
    with pytest.raises(SettingError, match="frame_stack must be a whole number from 1, not 0"):
        Atari(game, frame_stack=0)
