"""What RPO, PPG, RND and PQN each do beyond the shared suite, against numbers worked by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

from agilerl.algorithms.ppg import PPG
from agilerl.algorithms.ppo import PPO
from agilerl.algorithms.pqn import PQN
from agilerl.algorithms.rnd import RND
from agilerl.algorithms.rpo import RPO
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._sweep import sweep
from agilerl.components._history import side_by_side
from agilerl.errors import SettingError
from agilerl.hpo.mutation import Mutations
from agilerl.losses._policy import categorical_kl, discounted_sums, endless_advantages, gaussian_kl
from agilerl.rollouts import collect_rollouts
from agilerl.rollouts._collect import collect
from agilerl.utils.utils import make_vect_envs
from agilerl.vector._shared import VectorLanes
from benchmarking.tasks.sparse import Rooms
from tests.agents import CHOICE, VECTOR, assert_same
from tests.algorithms.test_suite import check_invariant, unlike_members
from tests.envs import Anything, Counting, Masked
from tests.subjects.policy import BOX, SUBJECTS

rpo, ppg, rnd, pqn = (SUBJECTS[name] for name in ("rpo", "ppg", "rnd", "pqn"))
T = torch.tensor


def vector(factory, num_envs=2):
    return make_vect_envs(make_env=factory, num_envs=num_envs, should_async_vector=False)


def on(subject, env, **settings):
    return subject.make(env.single_observation_space, env.single_action_space, **settings)


@torch.no_grad()
def always(network, *outputs):
    """Make the network give these outputs for every observation."""
    last = [part for part in network.head_net.model if isinstance(part, torch.nn.Linear)][-1]
    last.weight.zero_()
    last.bias.copy_(T(outputs))


def one_update(agent, function, **columns):
    cohort, rows = agent._cohort(), len(next(iter(columns.values())))
    cohort.use_rows([rows])
    batch = {"obs": torch.zeros(1, rows, 5), "valid": torch.ones(1, rows, dtype=torch.bool)}
    batch |= {name.rstrip("_"): T(column)[None] for name, column in columns.items()}
    return [result.item() for result in cohort.call(function, batch)]


def weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def hand_rollout(agent, env, steps=8):
    """The tuple that a script gives to `learn`."""
    (obs, _), done, columns = env.reset(seed=0), np.zeros(env.num_envs), []
    for _ in range(steps):
        action, log_prob, _, value = agent.get_action(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        columns.append((obs, action, log_prob, reward, done, value))
        obs, done = next_obs, terminated | truncated
    return *map(list, zip(*columns, strict=True)), obs, done


# The pure functions.


def test_discounted_sums_restart_with_an_episode_and_skip_a_reset_step():
    reward, valid = T([1.0, 2, 9, 4]), T([True, True, False, True])
    ended = T([[False, True, False, False], [False, False, False, True]])
    columns = (each.expand(2, 4)[..., None] for each in (reward, valid, ended))
    sums, after = discounted_sums(*columns, T([0.5, 1.0]), T([[8.0], [0.0]]))
    # 0.5 * 8 + 1, 0.5 * 5 + 2, then anew. The second member's episode lasts to the end.
    assert sums[..., 0][:, valid].tolist() == [[5, 4.5, 4], [1, 3, 7]]
    assert after.tolist() == [[4], [0]]


def test_the_bonus_return_runs_on_past_a_reset_step():
    reward, value = T([[[1.0], [99], [2]]]), T([[[3.0], [99], [4]]])
    valid = T([[[True], [False], [True]]])
    advantage = endless_advantages(reward, value, valid, T([[10.0]]), T([0.9]), T([0.5]))
    # 2 + 0.9 * 10 - 4 = 7, and 1 + 0.9 * 4 - 3 + 0.45 * 7 = 4.75.
    assert_close(advantage.flatten(), T([4.75, 0, 7]))


def test_divergences():
    # 0.5 ln(0.5 / 0.25) + 0.5 ln(0.5 / 0.75)
    assert_close(categorical_kl(T([0.0, 0]), T([1.0, 3]).log()), T(0.5 * math.log(4 / 3)))
    # From N(0, 1) to N(1, 2^2): ln 2 + (1 + 1) / 8 - 1 / 2. The second entry does not move.
    divergence = gaussian_kl(T([0.0, 3]), T([0.0, 1]), T([1.0, 3]), T([math.log(2), 1]))
    assert_close(divergence, T(math.log(2) - 0.25))


def test_a_sweep_in_pieces_gives_each_member_its_own_rows(monkeypatch):
    members, obs = [SUBJECTS["ppg"].make() for _ in range(3)], torch.randn(3, 11, 5)
    monkeypatch.setattr("agilerl.cohort._sweep._NUMBERS_AT_ONCE", 20)
    (values,) = sweep(Cohort(members, "fused"), PPO._value, obs, [11, 0, 6])
    for member, own, rows, size in zip(members, values, obs, [11, 0, 6], strict=True):
        assert_close(own[:size], member.critic(rows)[:size, 0], atol=1e-5, rtol=0)
        assert not own[size:].any()


@pytest.mark.parametrize(
    ("cls", "space", "settings", "message"),
    [
        (RPO, CHOICE, {}, "RPO does not support.*fit this space: PPO"),
        (RPO, BOX, {"rpo_alpha": -1}, "rpo_alpha must be"),
        (PQN, BOX, {}, "PQN does not support"),
        (PQN, CHOICE, {"max_seq_len": 4}, "recurrent=True"),
        (PPG, CHOICE, {"update_epochs": 2}, "e_policy and v_value"),
        (PPG, CHOICE, {"share_encoders": True}, "share_encoders"),
        (PPG, CHOICE, {"actor_network": torch.nn.Linear(5, 3)}, "StochasticActor"),
        (RND, CHOICE, {"update_proportion": 0}, "update_proportion must be"),
        (PPG, CHOICE, {"net_config": {"recurrent": True}}, "PPG cannot have recurrent"),
        (RND, CHOICE, {"recurrent": True}, "recurrent"),
    ],
)
def test_bad_settings_are_refused(cls, space, settings, message):
    with pytest.raises(SettingError, match=message):
        cls(VECTOR, space, **settings)


@pytest.mark.parametrize("name", ["rpo", "ppg", "rnd", "pqn"])
def test_a_script_can_drive_it(name):
    subject = SUBJECTS[name]
    env = vector(lambda: Anything(VECTOR, spaces.Box(-99, 99, (2,)) if name == "rpo" else CHOICE))
    agent = on(subject, env)
    before = weights(agent.actor)
    assert math.isfinite(agent.learn(hand_rollout(agent, env)))
    assert not torch.equal(before, before := weights(agent.actor))
    if name != "pqn":
        agent.use_rollout_buffer, agent.num_envs = True, 2
        collect_rollouts(agent, env)
        assert math.isfinite(agent.learn())
        assert not torch.equal(before, weights(agent.actor))


# RPO.


@pytest.mark.parametrize("backend", ["fused", "eager"])
def test_rpo_jitters_the_mean_in_updates_only(backend):
    agent, rows = (
        rpo.make(action_space=spaces.Box(-1, 1, (1,)), rpo_alpha=0.6, backend=backend),
        4096,
    )
    always(agent.actor, 0.0)
    at_the_mean = -0.5 * math.log(2 * math.pi)
    action, log_prob, *_ = agent.get_action(np.zeros((9, 5), np.float32))
    assert log_prob == pytest.approx(at_the_mean - 0.5 * action[:, 0] ** 2, abs=1e-5)
    agent.vf_coef = agent.ent_coef = 0
    columns = {"action": [[0.0]], "log_prob": [at_the_mean], "advantage": [1.0], "return": [0.0]}
    loss, *_ = one_update(agent, RPO._update, **{k: v * rows for k, v in columns.items()})
    # The ratio is exp(-u^2 / 2), for u uniform within 0.6.
    expected = math.sqrt(math.pi / 2) * math.erf(0.6 / math.sqrt(2)) / 0.6
    assert loss == pytest.approx(-expected, abs=3e-3)


# PPG.


@pytest.mark.parametrize("backend", ["fused", "eager", "modules"])
def test_the_auxiliary_losses(backend):
    agent = ppg.make(action_space=spaces.Discrete(2), beta_clone=2.0, backend=backend)
    always(agent.actor, 0.0, math.log(3))
    always(agent.aux_critic, 1.0)
    always(agent.critic, -1.0)
    joint, critic = one_update(agent, PPG._distil, outputs=[[0.0, 0.0]], return_=[3.0])
    assert joint == pytest.approx(0.5 * 2**2 + 2 * 0.5 * math.log(4 / 3))
    assert critic == pytest.approx(0.5 * 4**2)


@pytest.mark.parametrize(
    ("space", "old", "new", "mask", "expected"),
    [
        (spaces.Discrete(3), [1, 9, 1], [1, 5, 3], [True, False, True], 0.5),
        (spaces.MultiDiscrete([2, 2]), [1, 1, 1, 1], [1, 3, 3, 1], None, 1.0),
        (spaces.MultiBinary(3), [1, 1, 1], [3, 1 / 3, 7], [True, True, False], 1.0),
    ],
)
def test_the_divergence_follows_the_space_and_the_mask(space, old, new, mask, expected):
    batch = {"outputs": T([[old]]).log(), "mask": None if mask is None else T([[mask]])}
    agent = ppg.make(action_space=space)
    divergence = PPG._divergence(agent._cohort(), T([[new]]).log(), batch)
    assert divergence.item() == pytest.approx(expected * math.log(4 / 3), abs=1e-6)


@pytest.mark.parametrize(("backend", "space"), [("fused", CHOICE), ("fused", BOX), ("eager", BOX)])
def test_a_member_gets_the_auxiliary_updates_it_would_get_alone(backend, space):
    auxiliary = replace(ppg, step=lambda cohort, batch: cohort.call(PPG._distil, batch)[0])
    check_invariant(auxiliary, unlike_members(ppg, action_space=space), backend)
    agent = auxiliary.practise(ppg.make(action_space=space), 1)
    assert all(agent._cohort().backend._traced.values())


def steps_of(agent):
    optimizers = agent.optimizer, agent.critic_optimizer
    return [int(next(iter(each.state.values()))["step"]) for each in optimizers]


@pytest.mark.parametrize("space", [CHOICE, BOX])
def test_each_member_keeps_its_own_phases_across_generations(space):
    env = vector(lambda: Anything(VECTOR, space))
    common = {"e_policy": 1, "v_value": 3, "e_auxiliary": 2, "num_aux_rollouts": 1}
    pop = [
        on(ppg, env, n_iteration=3, n_aux_grad_accum=2, **common),
        on(ppg, env, n_iteration=2, learn_step=16, **common),
    ]
    pop, _ = ppg.train(env, pop, max_steps=128, evo_steps=64, eval_steps=2)
    # Four rollouts of 2 batches, and one phase of 96 rows in batches of 32.
    assert (steps_of(pop[0]), len(pop[0]._history)) == ([8 + 2 * 3, 24 + 2 * 3], 1)
    # Eight rollouts of 1 batch, and four phases of 32 rows in batches of 8.
    assert (steps_of(pop[1]), len(pop[1]._history)) == ([8 + 4 * 8, 24 + 4 * 8], 0)


def test_stored_rollouts_go_with_a_clone_and_into_a_checkpoint(tmp_path):
    env = vector(lambda: Anything(VECTOR, CHOICE))
    agent = on(ppg, env, n_iteration=2)
    agent.learn(hand_rollout(agent, env))
    agent.save_checkpoint(tmp_path / "ppg.pt")
    copies, second = [agent.clone(), PPG.load(tmp_path / "ppg.pt")], hand_rollout(agent, env)
    resting = weights(agent.aux_critic.head_net)
    for each in agent, *copies:
        torch.manual_seed(0)
        each.learn(second)
        assert_same(each, agent)
    assert not torch.equal(resting, weights(agent.aux_critic.head_net))


def test_histories_lie_side_by_side_whether_or_not_they_have_masks():
    plain = {"obs": T([1, 2]), "valid": T([True, False])}
    masked = {"obs": T([3]), "valid": T([True]), "mask": T([[False, True]])}
    rows, sizes = side_by_side([[masked], [], [plain, masked]])
    assert (sizes, rows["obs"].tolist()) == ([1, 0, 3], [[3, 3, 3], [3, 3, 3], [1, 2, 3]])
    assert rows["mask"][2].tolist() == [[True, True], [True, True], [False, True]]


# RND.


@pytest.mark.parametrize("backend", ["fused", "eager"])
def test_the_loss_has_both_critics_and_the_predictor(backend):
    agent = rnd.make(update_proportion=1, ent_coef=0, vf_coef=0.5, backend=backend)
    always(agent.critic, 1.0)
    always(agent.int_critic, 2.0)
    always(agent.predictor, *[0.0] * 64)
    given = {"novel": [[0.0] * 5], "features": [[8.0] + [0.0] * 63], "int_return": [6.0]}
    given |= {"action": [0], "log_prob": [0.0], "advantage": [0.0], "return": [3.0]}
    # 0.5 * 0.5 * (2^2 + 4^2) + 8^2 / 64
    assert one_update(agent, RND._update, **given)[0] == pytest.approx(6.0)


def test_the_reward_stops_at_an_episodes_end_and_the_bonus_does_not(monkeypatch):
    env, seen = vector(lambda: Counting(1), 1), {}
    settings = {"gamma": 0.9, "int_gamma": 0.5, "gae_lambda": 1.0, "int_coef": 3, "ext_coef": 2}
    agent = on(rnd, env, **settings)
    for network, value in (agent.critic, 5.0), (agent.int_critic, 4.0):
        always(network, value)
    always(agent.target, 2.0, *[0.0] * 63)
    always(agent.predictor, *[0.0] * 64)
    monkeypatch.setattr(
        RND, "_learn", classmethod(lambda _, __, rows, ___: seen.update(rows) or {})
    )
    rollout = collect(agent._cohort(), VectorLanes(env).reset(), [3], keep_next_obs=True)
    assert rollout.valid.flatten().tolist() == [True, False, True]
    RND._learn_from(agent._cohort(), rollout)
    # Each bonus is 2^2 / 2. Its sums, 2 and 3, deviate by 0.5, so it becomes 4.
    # The returns: 4 + 0.5 * 4 = 6, and before that 4 + 0.5 * 6 = 7.
    assert seen["int_return"][0, ::2].tolist() == pytest.approx([7, 6], 1e-3)
    assert seen["advantage"][0, ::2].tolist() == pytest.approx(
        [2 * -4 + 3 * 3, 2 * -4 + 3 * 2], abs=0.02
    )


def test_warm_up_only_gathers_statistics_and_is_each_members_own():
    env = vector(lambda: Counting(4))
    pop = [on(rnd, env, num_iterations_obs_norm_init=n, learn_step=20) for n in (2, 1)]
    before = [weights(agent.actor) for agent in pop]
    pop, _ = rnd.train(env, pop, max_steps=40, evo_steps=20)
    assert [torch.equal(w, weights(a.actor)) for w, a in zip(before, pop, strict=True)] == [
        True,
        False,
    ]
    record = pop[0]._statistics["novelty"]  # of the observations reached: 1, 2, 3 and 4
    assert [record[k].item() for k in ("mean", "var", "count")] == pytest.approx(
        [2.5, 1.25, 40], 1e-3
    )


def test_the_target_never_changes_and_what_is_familiar_earns_less():
    env = vector(lambda: Counting(3), 4)
    pop = rnd.population(env, 2, lr=1e-2)
    pop[1] = pop[0].clone(1)
    target = weights(pop[0].target)
    pop, _ = rnd.train(env, pop, True, max_steps=640, evo_steps=160)
    for _ in range(10):
        Mutations(0, 1, 0.3, 1, 0, 0).mutation(pop)
    assert all(torch.equal(target, weights(agent.target)) for agent in pop)
    # Standardised, the observations that it has reached are 0 and about 1.2 either way.
    _, bonus = sweep(pop[0]._cohort(), RND._novelty, T([[[0.0], [1.2247], [5.0]]]), [3])
    assert bonus[0, 2] > 5 * bonus[0, :2].max()


@pytest.mark.full
def test_rnd_finds_a_reward_that_ppo_does_not():
    env, settings = vector(Rooms, 16), {"lr": 1e-3, "batch_size": 128, "learn_step": 1024}
    both = env.single_observation_space, env.single_action_space
    pop = PPO.population(3, *both, **settings)
    pop += RND.population(3, *both, num_iterations_obs_norm_init=2, **settings)
    _, (fitness,) = rnd.train(env, pop, max_steps=51_200, evo_steps=51_200)
    assert np.mean(fitness[3:]) > np.mean(fitness[:3]) + 0.5


# PQN.


@pytest.mark.parametrize(("truncate", "returns"), [(False, [3.25, 1]), (True, [4.87, 4.6])])
def test_q_lambda_returns_and_their_loss(truncate, returns):
    env = vector(lambda: Counting(2, truncate), 1)
    agent = on(pqn, env, gamma=0.9, q_lambda=0.5, update_epochs=1)
    always(agent.actor, 4.0, -1.0)
    rollout = collect(agent._cohort(), VectorLanes(env).reset(), [2])
    # The last is 1, or 1 + 0.9 * 4. The first is 1 + 0.9 * (0.5 * 4 + 0.5 * the last).
    loss = PQN._learn_from(agent._cohort(), rollout)["loss"].item()
    assert loss == pytest.approx(np.mean((np.array(returns) - 4) ** 2))


def test_pqn_explores_and_bootstraps_among_the_legal_actions():
    agent = on(pqn, env := vector(Masked, 8))
    always(agent.actor, 1.0, 2.0, 3.0, 4.0)
    rollout = collect(agent._cohort(), lanes := VectorLanes(env).reset(), [1])
    assert rollout.next_value[0, 0].tolist() == (lanes.mask[0] * [1, 2, 3, 4]).max(1).tolist()
    obs, mask = np.zeros((2000, 4), np.float32), np.tile([1, 0, 1, 0], (2000, 1))
    action, log_prob, entropy, value = agent.get_action(obs, mask, epsilon=0.5)
    assert (set(action), set(value)) == ({0, 2}, {3})
    assert np.mean(action == 2) == pytest.approx(0.75, abs=0.04)
    assert np.exp(log_prob) == pytest.approx(np.where(action == 2, 0.75, 0.25))
    assert entropy[0] == pytest.approx(-0.75 * math.log(0.75) - 0.25 * math.log(0.25))
    assert set(agent.get_action(obs, mask)[0]) == {2}


def test_epsilon_and_the_rate_follow_the_run(monkeypatch):
    seen, learn = [], PQN._learn_from

    def watched(cohort, rollout):
        seen.append((cohort.setting("epsilon").item(), cohort.rate("optimizer").item()))
        return learn(cohort, rollout)

    monkeypatch.setattr(PQN, "_learn_from", staticmethod(watched))
    env = vector(Counting)
    agent = on(pqn, env, start_e=0.9, end_e=0.1, exploration_fraction=0.5, lr=0.08, anneal_lr=True)
    (agent,), _ = pqn.train(env, [agent], max_steps=128, evo_steps=64)
    assert seen == list(map(pytest.approx, [(0.9, 0.08), (0.5, 0.06), (0.1, 0.04), (0.1, 0.02)]))
    assert (agent.epsilon, agent.lr) == (0, 0.08)
    with pytest.raises(SettingError, match="PQN has none"):
        pqn.train(env, [agent], max_steps=1, collect_rollouts_fn=print)


def test_a_script_acts_with_a_recurrent_pqn():
    agent, obs = SUBJECTS["pqn-lstm"].make(), np.ones((2, 5), np.float32)
    *_, first, state = agent.get_action(obs)
    assert agent.get_action(obs, hidden_state=state)[3].tolist() != first.tolist()
    fresh = agent.get_initial_hidden_state(2)
    assert agent.get_action(obs, hidden_state=fresh)[3].tolist() == first.tolist()
    with pytest.raises(SettingError, match="no hidden states"):
        agent.learn(())
    with pytest.raises(SettingError, match="recurrent=True"):
        pqn.make().get_action(obs, hidden_state=state)
