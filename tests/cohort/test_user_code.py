"""An agent is an ordinary object, and whatever a user does to it is honoured."""

import copy
import pickle
from types import MethodType

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from agilerl.algorithms import DQN, PPO
from agilerl.algorithms.core._grouping import form_groups
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.modules.dummy import DummyEvolvable
from agilerl.rollouts import collect_rollouts
from agilerl.utils.utils import make_vect_envs
from tests.agents import SUBJECTS, VECTOR, assert_same, net, snapshot
from tests.envs import Counting, Masked


@pytest.fixture(params=SUBJECTS)
def subject(request):
    return SUBJECTS[request.param]


@pytest.fixture
def env():
    return make_vect_envs(make_env=Masked, num_envs=4, should_async_vector=False)


def first_weight(agent):
    return agent.actor.encoder.model[0].weight


def test_a_hook_added_after_learning_began_is_called(subject):
    agent, calls = subject.practise(subject.make()), []
    handle = agent.actor.head_net.model[0].register_forward_hook(lambda *_: calls.append(1))
    agent.get_action(VECTOR.sample())
    assert calls == [1]
    assert "head_net.model" in form_groups([agent])[0].reason
    handle.remove()
    assert agent._cohort().backend.name == "fused"


def test_a_frozen_parameter_stays_put(subject):
    agent = subject.practise(subject.make())
    before = first_weight(agent).requires_grad_(False).clone()
    assert torch.equal(first_weight(subject.practise(agent)), before)


def test_loaded_weights_and_optimizer_state_are_used(subject):
    donor, agent = subject.practise(subject.make()), subject.practise(subject.make(), 1)
    for name, part in donor.evolvable_attributes().items():
        getattr(agent, name).load_state_dict(copy.deepcopy(part.state_dict()))
    batch = subject.batch(agent, 1, 8)
    for each in donor, agent:
        each._cohort().use_rows([8])
        subject.update(each._cohort(), batch)
    assert_same(agent, donor)


@pytest.mark.filterwarnings("error")
def test_a_torch_scheduler_drives_the_learning_rate(subject):
    agent = subject.make(lr=0.01)
    scheduler = torch.optim.lr_scheduler.LambdaLR(agent.optimizer, lambda step: 1 - step)
    subject.practise(agent)
    scheduler.step()
    before = first_weight(agent).clone()
    assert agent.lr == 0
    assert torch.equal(first_weight(subject.practise(agent)), before)
    assert agent._cohort().backend.name == "fused"


def test_another_optimizer_is_used_and_saved(subject, tmp_path):
    agent = subject.make()
    agent.optimizer = torch.optim.SGD(agent.actor.parameters(), lr=0.1, momentum=0.9)
    subject.practise(agent).save_checkpoint(tmp_path / "sgd")
    loaded = subject.cls.load(tmp_path / "sgd")
    assert "momentum_buffer" in loaded.optimizer.state[first_weight(loaded)]
    assert_same(loaded, agent)


def test_a_script_may_step_the_optimizer_itself(subject):
    agent = subject.practise(subject.make(), 2)
    sum(p.sum() for p in agent.optimizer.param_groups[0]["params"]).backward()
    agent.optimizer.step()
    assert {
        int(state["step"]) for state in subject.practise(agent, 1).optimizer.state.values()
    } == {4}


def test_an_agent_pickles(subject):
    agent = subject.practise(subject.make())
    assert_same(pickle.loads(pickle.dumps(agent)), agent)


@pytest.mark.parametrize("method", ["get_action", "learn", "test", "preprocess_observation"])
@pytest.mark.parametrize("how", ["subclass", "class", "instance"])
def test_an_overridden_method_runs_in_the_loop(subject, env, method, how, monkeypatch, capsys):
    original, callers = getattr(subject.cls, method), set()

    def spy(self, *args, **kwargs):
        callers.add(self.index)
        return original(self, *args, **kwargs)

    if how == "subclass":
        monkeypatch.setattr(subject, "cls", type("Mine", (subject.cls,), {method: spy}))
    elif how == "class":
        monkeypatch.setattr(subject.cls, method, spy)
    pop = subject.population(env, 2)
    for agent in pop if how == "instance" else ():
        setattr(agent, method, MethodType(spy, agent))
    pop, fitnesses = subject.train(env, pop, True, max_steps=64, evo_steps=32, verbose=True)
    assert callers == {0, 1, 2}
    assert [len(agent.fitness) for agent in pop] == [2, 2]
    assert np.isfinite(fitnesses).all()
    output = capsys.readouterr()
    assert (output.out + output.err).count(f"{method}() is overridden") == 1


@pytest.mark.parametrize("method", ["update", "soft_update"])
def test_an_overridden_part_of_dqns_update_runs_and_changes_nothing_else(method):
    calls = []

    def spy(self, *args):
        calls.append(1)
        return getattr(DQN, method)(self, *args)

    def trained(cls):
        torch.manual_seed(0)
        env = make_vect_envs("CartPole-v1", 4, should_async_vector=False)
        agent = cls(env.single_observation_space, env.single_action_space, batch_size=8, tau=0.5)
        return SUBJECTS["dqn"].train(env, [agent], max_steps=32, evo_steps=32)[0][0]

    assert_same(trained(type("Mine", (DQN,), {method: spy})), trained(DQN))
    assert len(calls) == 7


def test_a_network_that_learn_replaces_is_the_one_that_acts():
    class Obedient(DQN):
        def learn(self, experiences):
            self.actor = copy.deepcopy(self.actor)
            self.actor.head_net.get_output_dense().bias.data[:] = torch.tensor([-50, 50])
            self.reinit_optimizers()

    env, memory = make_vect_envs("CartPole-v1", 4, should_async_vector=False), ReplayBuffer(8)
    agent = Obedient(env.single_observation_space, env.single_action_space, batch_size=4)
    agent.actor.head_net.get_output_dense().bias.data[:] = torch.tensor([50, -50])
    options = {"max_steps": 16, "evo_steps": 16, "eps_start": 0, "eps_end": 0}
    SUBJECTS["dqn"].train(env, [agent], memory=memory, **options)
    assert memory.storage["action"].flatten().tolist() == [1] * 8


@pytest.mark.parametrize(
    ("method", "use_buffer"), [("learn", False), ("learn", True), ("evaluate_actions", False)]
)
def test_an_overridden_part_of_ppo_gets_the_same_rollout(method, use_buffer):
    calls = []

    def spy(self, *args, **kwargs):
        calls.append(1)
        return getattr(PPO, method)(self, *args, **kwargs)

    def trained(cls):
        torch.manual_seed(0)
        env = make_vect_envs(
            make_env=lambda: Counting(3, True), num_envs=2, should_async_vector=False
        )
        env.set_attr("length", 3)  # so that it is used as it is, with its reset steps
        both = env.single_observation_space, env.single_action_space
        agent = cls(*both, learn_step=16, use_rollout_buffer=use_buffer, net_config=net())
        return SUBJECTS["ppo"].train(env, [agent], max_steps=32, evo_steps=32)[0][0]

    assert_same(trained(type("Mine", (PPO,), {method: spy})), trained(PPO), tolerance=1e-3)
    assert len(calls) == (2 if method == "learn" else 8)


def test_a_custom_collector_and_a_custom_buffer_are_used(env):
    calls = []

    def collector(*args, **kwargs):
        calls.append("collect")
        return collect_rollouts(*args, **kwargs)

    class Memory(ReplayBuffer):
        def add(self, data):
            calls.append("add")
            super().add(data)

        def sample(self, batch_size):
            calls.append("sample")
            return super().sample(batch_size)

    for name, options in (
        ("ppo", {"collect_rollouts_fn": collector}),
        ("dqn", {"memory": Memory(99)}),
    ):
        pop = SUBJECTS[name].population(env, 2)
        SUBJECTS[name].train(env, pop, max_steps=32, evo_steps=32, **options)
    # 8 vector steps each, with 2 updates a step once there are 16 rows.
    assert [calls.count(call) for call in ("collect", "add", "sample")] == [2, 16, 26]


class Mine(nn.Module):
    def __init__(self, outputs, squash=None):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, outputs))
        self.squash = squash

    def forward(self, x):
        return self.layers(x if self.squash is None else self.squash(x))


def test_a_users_module_evolves_saves_and_loads(subject, env, tmp_path):
    networks = {"actor_network": DummyEvolvable("cpu", Mine(4))}
    if subject.cls is PPO:
        networks["critic_network"] = Mine(1)
    original = copy.deepcopy(networks["actor_network"].state_dict())
    pop, _ = subject.train(
        env, subject.population(env, **networks), True, max_steps=96, evo_steps=32
    )
    torch.testing.assert_close(networks["actor_network"].state_dict(), original)
    pop[0].save_checkpoint(tmp_path / "mine")
    assert_same(subject.cls.load(tmp_path / "mine"), pop[0])


def test_dropout_is_off_in_acting():
    agent = DQN(Masked.observation_space, Masked.action_space, actor_network=Mine(4))
    assert len(set(agent.get_action(np.ones((50, 4))))) == 1
    assert agent.actor.module.layers[1].training


def test_a_plain_module_is_a_continuous_policy():
    agent = PPO(Masked.observation_space, spaces.Box(-1, 1, (2,)), actor_network=Mine(2))
    assert SUBJECTS["ppo"].practise(agent).actor.log_std.abs().min() > 0


def test_what_a_file_cannot_hold_is_passed_in(tmp_path):
    both = Masked.observation_space, Masked.action_space
    agent = SUBJECTS["dqn"].practise(DQN(*both, actor_network=Mine(4, torch.tanh)))
    agent.save_checkpoint(tmp_path / "mine")
    with pytest.raises(ValueError, match=r"mine.*squash.*actor_network="):
        DQN.load(tmp_path / "mine")
    assert_same(DQN.load(tmp_path / "mine", actor_network=Mine(4, torch.tanh)), agent)
    other = DQN(*both, actor_network=Mine(4, torch.tanh))
    other.actor.module.layers[0] = other.actor_target.module.layers[0] = nn.Linear(4, 9)
    before = snapshot(other)
    with pytest.raises(ValueError, match="differ"):
        other.load_checkpoint(tmp_path / "mine")
    assert_same(other, before)


@pytest.mark.parametrize("backend", ["fused", "eager", "modules"])
def test_a_continuous_policy_acts_in_inference_mode_and_then_learns(backend):
    agent = SUBJECTS["ppo"].make(action_space=spaces.Box(-1, 1, (2,)), backend=backend)
    with torch.inference_mode():
        assert agent.get_action(np.zeros((8, 5)))[1].shape == (8,)
    assert SUBJECTS["ppo"].practise(agent).actor.log_std.abs().min() > 0


def test_layers_that_do_not_fit_are_left_for_torch_to_report():
    agent = SUBJECTS["dqn"].make()
    agent.actor.head_net.model[3] = nn.Linear(4096, 3)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        agent.get_action(VECTOR.sample())


def test_an_environment_may_use_a_member_as_its_opponent(subject):
    class SelfPlay(Counting):
        def step(self, action):
            pop[0].get_action(np.zeros(1))
            return super().step(action)

    env = make_vect_envs(make_env=SelfPlay, num_envs=2, should_async_vector=False)
    pop = subject.population(env, 2)
    before = pop[0].actor.head_net.get_output_dense().bias.clone()
    subject.train(env, pop, max_steps=32, evo_steps=32)
    assert not torch.equal(pop[0].actor.head_net.get_output_dense().bias, before)
    assert pop[0]._cohort().backend.name == "fused"


def test_a_clone_keeps_gradient_and_optimizer_hooks(subject):
    agent, calls = subject.make(), []
    first_weight(agent).register_hook(lambda grad: calls.append("gradient"))
    agent.optimizer.register_step_post_hook(lambda *_: calls.append("step"))
    subject.practise(agent.clone(), 1)
    assert calls == ["gradient", "step"]


def test_a_rollout_buffers_own_settings_are_used(env):
    config = {"use_rollout_buffer": True, "rollout_buffer_config": {"use_gae": False}, "gamma": 1}
    (agent,), _ = SUBJECTS["ppo"].train(
        env, SUBJECTS["ppo"].population(env, 1, **config), max_steps=1, evo_steps=1
    )
    steps = agent.rollout_buffer.buffer[:2]
    first = steps["rewards"][0] + steps["returns"][1]  # no episode ends at its first step
    torch.testing.assert_close(steps["returns"][0], first)


def test_a_diverged_member_keeps_to_the_legal_actions(subject, env):
    pop = subject.population(env, 2)
    first_weight(pop[0]).data.fill_(np.nan)
    _, (fitness,) = subject.train(env, pop, max_steps=32, evo_steps=32)
    assert np.isnan(fitness).tolist() == [True, False]
