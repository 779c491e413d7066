"""Vector environments that live on a torch device, as Isaac's do."""

from contextlib import contextmanager

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import Tensor
from torch.overrides import TorchFunctionMode

from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.rollouts import collect_rollouts
from agilerl.rollouts._collect import collect
from agilerl.spaces._actions import to_env, to_space
from agilerl.vector._shared import VectorLanes
from tests.subjects import EVERY

ENVS, WIDTH = 6, 7
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
CHOICE, LEVER = spaces.Discrete(2, start=3), spaces.Box(-0.5, 0.5, (1,), np.float32)


class Simulator(gym.Env):
    """Shows [step, sign, 0...] and pays for the action that matches the sign.

    Like Isaac's, it is a `gym.Env` that declares no autoreset mode, resets in the step that ends
    an episode, and writes each observation over the last. Lane i is cut after 2 + i % 2 steps.
    """

    num_envs = ENVS
    single_observation_space = spaces.Dict(policy=spaces.Box(-3, 3, (WIDTH,), np.float32))

    def __init__(self, action_space=CHOICE, device="cpu", reports_final=False, flat=True):
        self.single_action_space, self.device = action_space, torch.device(device)
        self.reports_final, self.flat = reports_final, flat
        if flat:
            self.single_observation_space = self.single_observation_space["policy"]
        self.observation_space = gym.vector.utils.batch_space(self.single_observation_space, ENVS)
        self.action_space = gym.vector.utils.batch_space(action_space, ENVS)
        self.state = torch.zeros(ENVS, WIDTH, device=device)
        self.limit = 2 + torch.arange(ENVS, device=device) % 2
        self.actions = []

    def _shown(self, state):
        return state if self.flat else {"policy": state}

    def _deal(self):
        self.state[:, 1] = torch.randint(2, (ENVS,), device=self.device) * 2 - 1

    def reset(self, *, seed=None, options=None):
        self.state.zero_()
        self._deal()
        return self._shown(self.state), {}

    def step(self, action):
        assert isinstance(action, Tensor) and action.device == self.state.device
        assert action.shape == (ENVS, *self.single_action_space.shape)
        self.actions.append(action)
        side = action[:, 0].sign() if action.is_floating_point() else 2 * (action - 3) - 1
        reward = (side == self.state[:, 1]).float()
        self.state[:, 0] += 1
        self._deal()
        truncated = self.state[:, 0] == self.limit
        info = {"final_obs": self._shown(self.state.clone())} if self.reports_final else {}
        self.state[:, 0] *= ~truncated
        return self._shown(self.state), reward, torch.zeros_like(truncated), truncated, info


class Guard(TorchFunctionMode):
    """Lists the reads that would copy from a device, but for noise that is drawn on the host."""

    READS = ("numpy", "cpu", "tolist", "item", "__array__")

    def __init__(self):
        super().__init__()
        self.reads, self._noise = [], None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "__name__", "") in self.READS and args[0] is not self._noise:
            self.reads.append((args[0].dtype, tuple(args[0].shape)))
        result = function(*args, **(kwargs := kwargs or {}))
        if function is torch.randn and kwargs.get("device") == "cpu":
            self._noise = result
        return result


@contextmanager
def host_reads(monkeypatch):
    """Inside, tensors claim not to be on the CPU, so the library takes a GPU's paths."""
    with monkeypatch.context() as patch, Guard() as guard:
        patch.setattr(Tensor, "is_cpu", False, raising=False)
        yield guard.reads


def agents(name, env, size=2, **settings):
    both = env.unwrapped.single_observation_space, env.unwrapped.single_action_space
    return [EVERY[name].make(*both, index=i, **settings) for i in range(size)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "space"),
    [("ppo", CHOICE), ("ppo", LEVER), ("dqn", CHOICE), ("td3", LEVER), ("sac", LEVER)],
)
def test_only_rewards_and_flags_reach_the_host(name, space, device, monkeypatch):
    env = Simulator(space, device)
    pop = agents(name, env, backend="eager", device=device)
    options = {} if name == "ppo" else {"memory": ReplayBuffer(500, device=device)}
    with host_reads(monkeypatch) as reads:
        pop, _ = EVERY[name].train(env, pop, max_steps=96, evo_steps=96, **options)
        pop[0].test(env, loop=1)
    assert reads.count((torch.float32, (3, ENVS))) == len(env.actions) > 32
    for dtype, shape in set(reads) - {(torch.float32, (3, ENVS))}:
        assert dtype == torch.bool or not {ENVS, WIDTH} & set(shape), (dtype, shape)
    assert all(space.contains(a) for a in torch.cat(env.actions).cpu().numpy())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "flat"),
    [("ppo", True), ("dqn", True), pytest.param("ppo", False, marks=pytest.mark.full)],
)
def test_a_population_learns(name, flat, device):
    env = gym.Wrapper(Simulator(device=device, flat=flat))  # as gym.make hides num_envs
    pop = agents(name, env, lr=1e-2, gamma=0.5, device=device)
    _, fitnesses = EVERY[name].train(env, pop, max_steps=1200, evo_steps=1200)
    assert min(fitnesses[-1]) >= 2.3  # of 2.5; chance gets 1.25


@pytest.mark.parametrize("reports_final", [True, False])
def test_replay_never_joins_two_episodes(reports_final):
    env, memory = Simulator(reports_final=reports_final), ReplayBuffer(500)
    (agent,), _ = EVERY["dqn"].train(
        env, agents("dqn", env, 1), memory=memory, max_steps=72, evo_steps=72
    )
    batch = memory.sample(len(memory))
    pairs = set(zip(batch["obs"][:, 0].tolist(), batch["next_obs"][:, 0].tolist(), strict=True))
    assert pairs == {(0, 1), (1, 2)} | ({(2, 3)} if reports_final else {(1, 1), (2, 2)})
    assert len(memory) == 72 and not batch["done"].any()
    assert set(batch["action"].flatten().tolist()) == {3, 4}
    assert len(agent.scores) == 3 * 6 + 3 * 4


def test_a_time_limit_bootstraps_from_the_last_observation_if_the_final_one_is_lost():
    (agent,) = agents("ppo", env := Simulator(), 1)
    rollout = collect(agent._cohort(), VectorLanes(env).reset(), [6])
    cut = rollout.truncated
    assert cut.sum() == 3 * 3 + 3 * 2
    torch.testing.assert_close(rollout.next_value[cut], rollout.value[cut])


def test_a_hand_written_loop_carries_tensors_over():
    (agent,) = agents("ppo", env := Simulator(), 1, num_envs=ENVS, use_rollout_buffer=True)
    _, obs, done, scores, info = collect_rollouts(agent, env, 1)
    collect_rollouts(
        agent, env, 1, last_obs=obs, last_done=done, last_scores=scores, last_info=info
    )
    assert isinstance(obs, Tensor) and len(agent.scores) == 3
    assert np.isfinite(agent.learn())


@pytest.mark.parametrize("squashed", [False, True])
@pytest.mark.parametrize(
    ("space", "action"),
    [
        (spaces.Discrete(3, start=-1), torch.tensor([[0, 2]])),
        (spaces.MultiDiscrete([2, 3], start=[1, 4]), torch.tensor([[[1, 2]]])),
        (spaces.MultiBinary(2), torch.tensor([[[1.0, 0.0]]])),
        (spaces.Box(np.float32([2, -1]), np.float32([6, 9])), torch.tensor([[[0.5, np.nan]]])),
        (spaces.Box(0, 9, (1, 2), np.int64), torch.tensor([[[0.6, 12.0]]])),
    ],
)
def test_actions_on_the_device_equal_those_on_the_host(space, action, squashed):
    host, device = (to_env(space, to_space(space, action, on), squashed) for on in (False, True))
    np.testing.assert_array_equal(device.numpy(), host, strict=True)
