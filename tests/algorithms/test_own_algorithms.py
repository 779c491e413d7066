"""Algorithms, modules and networks of a user's own, from construction to a resumed run."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import ActionWrapper, spaces
from torch import nn, optim

from agilerl.algorithms import DQN, PPO
from agilerl.algorithms.core import OptimizerWrapper, RLAlgorithm, StackedAlgorithm
from agilerl.algorithms.core._grouping import form_groups
from agilerl.algorithms.core.registry import HyperparameterConfig, NetworkGroup, RLParameter
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import SettingError
from agilerl.hpo._surgery import change_architecture
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.modules import EvolvableMLP, EvolvableWrapper
from agilerl.modules.base import EvolvableModule, MutationType, mutation
from agilerl.networks import EvolvableNetwork, QNetwork, ValueNetwork
from agilerl.training._loop import run_generations
from agilerl.training._off_policy import OffPolicyTrainer
from agilerl.training.train_off_policy import train_off_policy
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.utils import make_vect_envs
from benchmarking.classic_scripts.custom_algorithm import ActorCritic, Gradient
from tests.agents import CHOICE, SUBJECTS, VECTOR, assert_same, net, snapshot
from tests.envs import Anything, Masked, Matching
from tutorials.new_algorithm import MunchausenDQN


class Greedy(RLAlgorithm):
    """Q-learning with no attribute named as the library's are, and no `test`."""

    def __init__(self, observation_space, action_space, body=None, descent=optim.RMSprop, **common):
        super().__init__(observation_space, action_space, **{"index": 0} | common)
        self.pace, self.batch_size, self.learn_step, self.hooked = 3e-3, 16, 4, 0
        self.brain = body or QNetwork(observation_space, action_space, **net(layer_norm=False))
        self.echo = copy.deepcopy(self.brain)
        self.register_network_group(NetworkGroup(self.brain, [self.echo], policy=True))
        self.coach = OptimizerWrapper(descent, self.brain, self.pace)
        self.register_mutation_hook(self.count)

    def count(self):
        self.hooked += 1

    @torch.no_grad()
    def get_action(self, obs, epsilon=0.0, action_mask=None):
        q = self.brain(self.preprocess_observation(obs))
        q = torch.where(torch.rand(len(q), 1) < epsilon, torch.rand_like(q), q)
        if action_mask is not None:
            q[torch.as_tensor(action_mask) == 0] = -np.inf
        return q.argmax(1).numpy() + self.action_space.start

    def learn(self, experiences):
        q = self.brain(self.preprocess_observation(experiences["obs"]))
        taken = q.gather(1, experiences["action"].long() - int(self.action_space.start))
        loss = (taken - experiences["reward"]).square().mean()
        self.coach.zero_grad()
        loss.backward()
        self.coach.step()
        for slow, fast in zip(self.echo.parameters(), self.brain.parameters(), strict=True):
            slow.data.lerp_(fast.data, 0.1)
        return loss.item()


def practise(agent, updates=3):
    generator = torch.Generator().manual_seed(0)
    for _ in range(updates):
        obs, reward = torch.randn(8, 6, generator=generator).split([5, 1], 1)
        agent.learn({"obs": obs, "action": torch.arange(8)[:, None] % 3, "reward": reward})
    return agent


def vector_env(factory, num_envs=4):
    return make_vect_envs(make_env=factory, num_envs=num_envs, should_async_vector=False)


def off_policy(env, pop, **options):
    return train_off_policy(env, "env", "own", pop, ReplayBuffer(300), verbose=False, **options)


def on_policy(env, pop, **options):
    return train_on_policy(env, "env", "own", pop, verbose=False, **options)


def population(kind, env, size=2, **settings):
    return kind.population(size, env.single_observation_space, env.single_action_space, **settings)


def test_growth_keeps_the_outputs_the_target_and_the_moments():
    agent, obs = practise(Greedy(VECTOR, CHOICE)), torch.randn(20, 5)
    before, outputs = snapshot(agent), (agent.brain(obs), agent.echo(obs))
    for method in "encoder.add_node", "add_latent_node":
        assert change_architecture(agent, method) == method
    torch.testing.assert_close((agent.brain(obs), agent.echo(obs)), outputs)
    after, moments = snapshot(agent), [name for name in before if name.endswith("square_avg")]
    assert len(moments) == 8
    for name in moments:
        assert torch.equal(after[name][tuple(map(slice, before[name].shape))], before[name])


@pytest.mark.parametrize("descent", [optim.Adam, optim.AdamW, optim.SGD, optim.Adagrad])
def test_every_kind_of_mutation_leaves_an_agent_that_learns(descent):
    ranges = HyperparameterConfig(pace=RLParameter(1e-4, 1e-1))
    agent = practise(Greedy(VECTOR, CHOICE, descent=descent, hp_config=ranges))
    mutations, applied = Mutations(0, 1, 0.5, 1, 1, 1, rand_seed=0), set()
    for _ in range(16):
        mutations.mutation([agent])
        applied.add(agent.mut)
        (group,) = agent.coach.optimizer.param_groups
        assert (set(group["params"]), group["lr"]) == (set(agent.brain.parameters()), agent.pace)
        assert agent.echo.init_dict == agent.brain.init_dict
        before = agent.brain.get_output_dense().weight.clone()
        assert not torch.equal(practise(agent, 1).brain.get_output_dense().weight, before)
    assert {"pace", "param", "act"} < applied
    assert agent.hooked == 16


def test_a_clone_and_a_loaded_agent_go_on_as_the_original_does(tmp_path):
    body = EvolvableMLP(5, 3, [32])
    agent = practise(Greedy(VECTOR, CHOICE, body, optim.NAdam))
    change_architecture(agent, "add_layer")
    agent.pace = 0.01
    agent.save_checkpoint(tmp_path / "own")
    other = Greedy(VECTOR, CHOICE, EvolvableMLP(5, 3, [8]))
    other.load_checkpoint(tmp_path / "own")
    copies = agent.clone(), Greedy.load(tmp_path / "own"), other
    practise(agent)
    for each in copies:
        assert_same(practise(each), agent)
        assert (each.pace, each.coach.lr, each.hooked) == (0.01, 0.01, 1)
        assert each.coach.networks == [each.brain]


def test_equal_learning_rates_are_told_apart_by_their_names():
    agent = ActorCritic(VECTOR, CHOICE, lr_policy=0.9, lr_value=0.9, gamma=0.9)
    agent.lr_value = 0.5
    assert (agent.policy_optimizer.lr, agent.value_optimizer.lr) == (0.9, 0.5)
    assert agent.get_lr_names() == ["lr_policy", "lr_value"]
    assert not hasattr(agent, "lr")


def test_optimizers_start_afresh_over_a_replaced_network():
    agent = ActorCritic(VECTOR, CHOICE)
    kept, agent.baseline = agent.policy_optimizer.optimizer, ValueNetwork(VECTOR)
    agent.reinit_optimizers("value_optimizer")
    assert set(agent.value_optimizer.param_groups[0]["params"]) == set(agent.baseline.parameters())
    assert agent.policy_optimizer.optimizer is kept
    agent.reinit_optimizers()
    assert agent.policy_optimizer.optimizer is not kept
    assert list(agent._optimizers()) == ["policy_optimizer", "value_optimizer"]


def test_each_network_may_have_options_of_its_own():
    agent = ActorCritic(VECTOR, CHOICE)
    options = [{"momentum": 0.5}, {"weight_decay": 0.1}]
    agent.both = OptimizerWrapper(optim.SGD, [agent.actor, agent.baseline], agent.lr_value, options)
    change_architecture(agent, "head_net.add_layer")
    groups = agent.both.param_groups
    assert [(group["momentum"], group["weight_decay"]) for group in groups] == [(0.5, 0), (0, 0.1)]
    assert set(groups[1]["params"]) == set(agent.baseline.parameters())


@pytest.mark.parametrize(
    ("kind", "train", "environment", "settings"),
    [
        (Greedy, off_policy, Matching, {}),
        (ActorCritic, on_policy, lambda: Shifted(Matching()), {"lr_policy": 0.01}),
    ],
)
def test_it_learns_a_known_policy_in_the_built_in_loop(kind, train, environment, settings):
    env = vector_env(environment, 16)
    _, fitnesses = train(env, population(kind, env, **settings), max_steps=3200, evo_steps=3200)
    assert min(fitnesses[-1]) > 0.9


class Shifted(ActionWrapper):
    """Actions that count from zero."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Discrete(env.action_space.n)

    def action(self, action):
        return action + self.env.action_space.start


@pytest.mark.parametrize("kind", [Greedy, MunchausenDQN])
def test_a_random_warm_up_and_exploration_keep_to_the_mask(kind):
    env = vector_env(Masked)
    trainer = OffPolicyTrainer(env, ReplayBuffer(300), random_steps=64)
    outcome = run_generations(population(kind, env), trainer, max_steps=128, evo_steps=128)
    assert outcome.population[0].steps[-1] == 128


@pytest.mark.parametrize("random_steps", [0, 32])
def test_an_agent_with_action_bounds_stores_raw_actions_and_sends_scaled_ones(random_steps):
    env = vector_env(lambda: Anything(VECTOR, spaces.Box(2, 6, (1,))))  # which pays its action
    pop, memory = population(Gradient, env, 1), ReplayBuffer(100)
    trainer = OffPolicyTrainer(env, memory, learning_delay=99, random_steps=random_steps)
    run_generations(pop, trainer, max_steps=32, evo_steps=32)
    batch = memory.sample(len(memory))
    torch.testing.assert_close(batch["reward"], 4 + 2 * batch["action"])
    assert (batch["action"].std() > 0.4) == bool(random_steps)


@pytest.mark.filterwarnings("error:The resume")
@pytest.mark.parametrize(
    ("kind", "train", "rate"),
    [(Gradient, off_policy, "learning_rate"), (ActorCritic, on_policy, "lr_value")],
)
def test_a_resumed_run_equals_an_unbroken_one(kind, train, rate, tmp_path):
    def run(seed, generations, folder):
        torch.manual_seed(seed)
        np.random.seed(seed)
        name = "Pendulum-v1" if kind is Gradient else "CartPole-v1"
        env = make_vect_envs(name, 4, should_async_vector=False)
        ranges = HyperparameterConfig(**{rate: RLParameter(1e-4, 1e-1)})
        return train(
            env,
            population(kind, env, hp_config=ranges),
            max_steps=64 * generations,
            evo_steps=64,
            eval_steps=10,
            tournament=TournamentSelection(2, True, 2, 1),
            mutation=Mutations(0, 1, 0.3, 0.2, 0, 1),
            run_dir=tmp_path / folder,
            resume=True,
        )

    whole, fitnesses = run(1, 4, "whole")
    run(1, 2, "broken")
    resumed, resumed_fitnesses = run(2, 4, "broken")
    assert resumed_fitnesses == fitnesses
    for first, second in zip(whole, resumed, strict=True):
        assert_same(first, second)
        assert getattr(first, rate) == getattr(second, rate)


def assign(agent, *arguments, **names):
    agent.extra = OptimizerWrapper(optim.SGD, *arguments, **names)


def twice_the_same_rate(agent):
    agent.stride = agent.pace
    assign(agent, agent.brain, agent.pace)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda a: a.register_network_group(NetworkGroup(nn.Linear(2, 2))), "attribute first"),
        (lambda a: a.register_network_group(NetworkGroup(a.brain.encoder)), "whole networks"),
        (lambda a: a.register_network_group(NetworkGroup(a.brain, a.brain)), "must be a copy"),
        (lambda a: a.register_network_group(a.brain), "takes a NetworkGroup"),
        (lambda a: assign(a, nn.Linear(2, 2), a.pace), "attribute first"),
        (lambda a: assign(a, a.brain, 0.123), "No attribute .* learning rate"),
        (lambda a: assign(a, a.brain, a.pace, lr_name="lr"), "Set those attributes"),
        (lambda a: assign(a, a.brain.parameters(), a.pace), "must be a module"),
        (lambda a: assign(a, a.brain, a.pace, lr_critic=0.1), "language models"),
        (twice_the_same_rate, "Pass lr_name"),
        (lambda a: a.reinit_optimizers("couch"), "Did you mean 'coach'"),
        (lambda a: RLAlgorithm(VECTOR, CHOICE, 0).get_policy(), "register_network_group"),
        (lambda a: StackedAlgorithm(VECTOR, CHOICE), "must define act"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(SettingError, match=message):
        misuse(Greedy(VECTOR, CHOICE))


def test_the_wrong_loop_says_what_it_needs():
    env = vector_env(lambda: Anything(VECTOR, CHOICE))
    with pytest.raises(SettingError, match="batch_size"):
        off_policy(env, population(ActorCritic, env))
    with_gamma = Greedy(VECTOR, CHOICE)
    with_gamma.gamma = 0.9
    with pytest.raises(SettingError, match="log-probability"):
        on_policy(env, [with_gamma])


def test_stacked_members_with_unlike_flags_train_apart():
    pop = MunchausenDQN.population(3, VECTOR, CHOICE)
    for agent, flag in zip(pop, [True, False, True], strict=True):
        agent.clipped, agent.mut = flag, str(agent.index)
    assert [group.slots for group in form_groups(pop)] == [[0, 2], [1]]


def test_the_tutorials_loss_by_hand():
    agent = MunchausenDQN(VECTOR, spaces.Discrete(2), gamma=0.5, alpha=0.9, temperature=1.0)
    for network in agent.actor, agent.actor_target:
        network.get_output_dense().weight.data.zero_()
    obs = torch.zeros(2, 5)
    loss = agent.learn((obs, torch.zeros(2), torch.ones(2), obs, torch.tensor([0.0, 1.0])))
    # Every value is 0, so the log-probability is -ln 2 and the soft value is ln 2.
    targets = 1 - 0.9 * np.log(2) + np.array([0.5 * np.log(2), 0])
    assert loss == pytest.approx(np.mean(targets**2))


class Widening(EvolvableModule):
    def __init__(self, num_inputs, num_outputs, width=8, device="cpu"):
        super().__init__(device)
        self.num_inputs, self.num_outputs, self.width = num_inputs, num_outputs, width
        self.net = self.build()

    def build(self):
        last = nn.Linear(self.width, self.num_outputs)
        return nn.Sequential(nn.Linear(self.num_inputs, self.width), nn.Tanh(), last)

    def forward(self, x):
        return self.net(x)

    @mutation(MutationType.NODE)
    def widen(self, units=4):
        self.width += units
        return {"units": units}

    def recreate_network(self):
        self.net = self.preserve_parameters(self.net, self.build())


class Centred(EvolvableNetwork):
    def __init__(
        self,
        observation_space,
        action_space,
        encoder_config=None,
        head_config=None,
        latent_dim=16,
        device="cpu",
    ):
        super().__init__(
            observation_space,
            None,
            encoder_config,
            action_space=action_space,
            latent_dim=latent_dim,
            device=device,
        )
        self.build_network_head(head_config)

    def build_network_head(self, net_config=None):
        self.head_net = self.create_mlp(self.latent_dim, self.action_space.n, "head", net_config)

    def forward(self, obs):
        values = self.head_net(self.extract_features(obs))
        return values - 0.5 * values.mean(1, keepdim=True)


class Doubled(EvolvableWrapper):
    def forward(self, x):
        return 2 * self.wrapped(x)


OWN_NETWORKS = {
    "module": lambda: {"actor_network": Widening(5, 3)},
    "encoder": lambda: {"net_config": {"encoder_cls": Widening}},
    "network": lambda: {"actor_network": Centred(VECTOR, CHOICE)},
    "wrapper": lambda: {"actor_network": Doubled(EvolvableMLP(5, 3, [32]))},
    "wrapped network": lambda: {"actor_network": Doubled(QNetwork(VECTOR, CHOICE))},
}


@pytest.mark.parametrize("settings", OWN_NETWORKS.values(), ids=OWN_NETWORKS)
def test_a_network_of_ones_own_evolves_saves_and_loads(settings, tmp_path):
    dqn, env = SUBJECTS["dqn"], vector_env(lambda: Anything(VECTOR, CHOICE))
    pop = [dqn.practise(DQN(VECTOR, CHOICE, i, batch_size=8, **settings())) for i in range(2)]
    first = repr(pop[0].actor)
    for method in sorted(pop[0].actor.mutation_methods, key=lambda name: "remove" not in name):
        change_architecture(pop[0], method)
        assert set(pop[0].optimizer.param_groups[0]["params"]) == set(pop[0].actor.parameters())
    assert first != repr(pop[0].actor) == repr(pop[0].actor_target)
    (agent, _), _ = dqn.train(env, pop, evolve=True, max_steps=64, evo_steps=32)
    agent.save_checkpoint(tmp_path / "own")
    assert_same(DQN.load(tmp_path / "own"), agent)


def test_a_wrapper_offers_its_modules_mutations_under_their_own_names():
    wrapper, x = Doubled(EvolvableMLP(5, 3, [32], layer_norm=False)), torch.randn(4, 5)
    before = wrapper(x)
    assert wrapper.mutation_methods == wrapper.wrapped.mutation_methods
    wrapper.remove_layer()  # at the limit
    assert wrapper.last_mutation_attr == "add_node"
    torch.testing.assert_close(wrapper(x), before)
    wrapper.disable_mutations(MutationType.LAYER)
    assert wrapper.mutation_methods == ["add_node", "remove_node"]


def test_the_log_std_that_ppo_adds_to_a_module_is_loaded(tmp_path):
    agent = PPO(VECTOR, spaces.Box(-1, 1, (2,)), actor_network=EvolvableMLP(5, 2, [32]))
    change_architecture(SUBJECTS["ppo"].practise(agent), "add_node")
    agent.save_checkpoint(tmp_path / "own")
    assert_same(PPO.load(tmp_path / "own"), agent)
