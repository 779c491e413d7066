import numpy as np
import pytest
import torch

from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter
from agilerl.errors import SettingError
from agilerl.hpo._surgery import change_architecture
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.utils.utils import make_vect_envs
from tests.agents import SUBJECTS, net

DQN, PPO = SUBJECTS["dqn"], SUBJECTS["ppo"]


def plan(histories, window=1, size=2, elitism=True):
    return TournamentSelection(size, elitism, 40, window)._plan(
        histories, [5, 9, 2][: len(histories)]
    )


def test_a_nan_fitness_never_wins():
    result = plan([[2.0], [np.nan], [7.0]], size=1)
    assert result.elite == 2
    assert {child.parent for child in result.children} == {0, 2}
    with pytest.warns(RuntimeWarning, match="Every member's fitness is NaN"):
        plan([[np.nan], [np.nan]])


def test_the_window_decides_how_much_history_counts():
    assert [plan([[9, 1], [2, 4]], window).elite for window in (1, 2)] == [1, 0]


def test_the_elite_keeps_its_index_and_children_get_new_ones():
    assert [child.index for child in plan([[3], [1]]).children[:3]] == [5, 10, 11]
    assert [child.index for child in plan([[3], [1]], elitism=False).children[:2]] == [10, 11]


def only(**weights):
    kinds = ["no_mutation", "architecture", "new_layer_prob", "parameters", "activation", "rl_hp"]
    return Mutations(**dict.fromkeys(kinds, 0) | weights)


def test_hyperparameters_stay_in_range_keep_their_type_and_small_ones_move():
    ranges = HyperparameterConfig(update_epochs=RLParameter(1, 3), gamma=RLParameter(0.7, 0.95))
    agent, seen = (
        PPO.make(hp_config=ranges, update_epochs=1, gamma=0.9, use_rollout_buffer=True),
        set(),
    )
    mutations = only(rl_hp=1)
    for _ in range(60):
        mutations.mutation([agent])
        seen.add(agent.update_epochs)
        assert type(agent.update_epochs) is int
        assert 0.7 <= agent.gamma == agent.rollout_buffer.gamma <= 0.95
    assert seen == {1, 2, 3}


def test_agents_built_from_one_config_mutate_from_their_own_values():
    ranges = HyperparameterConfig(lr=RLParameter(1e-9, 1, shrink_factor=2, grow_factor=2))
    agents = only(rl_hp=1).mutation([DQN.make(hp_config=ranges, lr=lr) for lr in (0.01, 0.1)])
    assert [agent.optimizer.param_groups[0]["lr"] for agent in agents] == [0.02, 0.2]


def test_the_elite_can_be_spared_and_pre_training_always_mutates():
    mutations = only(no_mutation=1000, parameters=1, mutate_elite=False)
    agents = mutations.mutation([DQN.make() for _ in range(3)], pre_training_mut=True)
    assert [agent.mut for agent in agents] == ["None", "param", "param"]


def test_parameter_noise_touches_a_tenth_and_the_target_follows():
    agent = DQN.practise(DQN.make(net_config=net([50], [50], latent=40)))
    before = agent.clone()
    only(parameters=1).mutation([agent])
    shares = set()
    networks = agent.actor, before.actor, agent.actor_target, before.actor_target
    for new, old, slow, old_slow in zip(*(n.parameters() for n in networks), strict=True):
        shares.add(round((new != old).float().mean().item(), 2))
        torch.testing.assert_close(slow - old_slow, new - old)
    assert shares == {0, 0.1}


def test_prelu_brings_a_parameter_that_trains():
    agent = DQN.practise(DQN.make())
    only(activation=1, activation_selection=["PReLU"]).mutation([agent])
    assert set(agent.optimizer.param_groups[0]["params"]) == set(agent.actor.parameters())
    assert DQN.practise(agent).actor_target.activation == "PReLU"


def test_moments_follow_the_units_that_shrinking_keeps():
    agent = DQN.practise(DQN.make(net_config=net([32], layer_norm=False)))

    def rows():
        weight = agent.actor.encoder.model[0].weight
        return set(
            map(tuple, torch.cat([weight, agent.optimizer.state[weight]["exp_avg"]], 1).tolist())
        )

    before = rows()
    change_architecture(agent, "encoder.remove_node", numb_new_nodes=16)
    assert len(rows()) == 16
    assert rows() < before


@pytest.mark.parametrize("name", SUBJECTS)
def test_growth_keeps_a_trained_agents_greedy_actions_with_layer_norm(name):
    subject, env = SUBJECTS[name], make_vect_envs("CartPole-v1", 16, should_async_vector=False)
    settings = {"learn_step": 16 if name == "dqn" else 512, "batch_size": 64, "net_config": None}
    settings |= {"lr": 5e-4, "update_epochs": 4} if name == "ppo" else {}
    (agent,), _ = subject.train(
        env, subject.population(env, 1, **settings), max_steps=15_000, evo_steps=15_000
    )
    obs, visited = env.reset(seed=0)[0], []
    for _ in range(60):
        visited.append(obs)
        action = agent.get_action(obs)
        obs = env.step(action[0] if name == "ppo" else action)[0]

    def greedy():
        return agent.actor.head_net(agent.actor.encoder(np.concatenate(visited))).argmax(1)

    for method in "encoder.add_node", "add_latent_node", "head_net.add_layer", "head_net.add_node":
        before = greedy()
        assert 0.1 < before.float().mean() < 0.9
        assert change_architecture(agent, method) == method
        assert (greedy() == before).float().mean() >= 0.95


@pytest.mark.parametrize(
    ("ranges", "error", "message"),
    [
        ({"lrr": (1e-4, 1e-2)}, AttributeError, "Did you mean 'lr'"),
        ({"lr": (1e-2, 1e-4)}, SettingError, "above its max"),
        ({"gamma": (0.9, 1.5)}, SettingError, "max of gamma's range"),
        ({"batch_size": (0, 8)}, SettingError, "min of batch_size's range"),
        ({"batch_size": (2.2, 2.8)}, SettingError, "No whole number"),
        ({"target_kl": (0.1, 0.2)}, SettingError, "not a number"),
    ],
)
def test_an_impossible_range_is_refused(ranges, error, message):
    with pytest.raises(error, match=message):
        PPO.make(hp_config=HyperparameterConfig(**{k: RLParameter(*v) for k, v in ranges.items()}))
