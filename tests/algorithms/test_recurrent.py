"""What recurrent PPO and TrXL must do beyond the shared suite."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from agilerl.algorithms import DQN, PPO
from agilerl.algorithms.core._recurrence import recalled
from agilerl.algorithms.core._sequences import Past, cut
from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter
from agilerl.algorithms.trxl import TrXL
from agilerl.cohort._cohort import Cohort
from agilerl.components.rollout_buffer import RolloutBuffer
from agilerl.errors import SettingError
from agilerl.hpo._surgery import change_architecture
from agilerl.networks import StochasticActor, ValueNetwork
from agilerl.ranks._world import ALONE
from agilerl.rollouts import collect_rollouts_recurrent
from agilerl.rollouts._collect import collect
from agilerl.training._on_policy import OnPolicyTrainer
from agilerl.utils.utils import make_vect_envs
from benchmarking.tasks.memory import Memory
from tests.agents import CHOICE, VECTOR, assert_same, snapshot
from tests.envs import Anything, Cards, Counting
from tests.subjects.recurrent import SUBJECTS

LSTM, TRXL = SUBJECTS.values()
both = pytest.mark.parametrize("subject", SUBJECTS.values(), ids=SUBJECTS)


def small(size=8, **settings):
    return {"encoder_config": {"hidden_state_size": size, "min_hidden_state_size": 4} | settings}


def agent_for(env, cls=PPO, **settings):
    settings = {"recurrent": True, "net_config": small(), "num_envs": env.num_envs} | settings
    return cls(env.single_observation_space, env.single_action_space, **settings)


def vector_env(factory, num_envs=3):
    return make_vect_envs(make_env=factory, num_envs=num_envs, should_async_vector=False)


def ratios(cohort, batch):
    """In place of an update: the largest change of a log-probability or value, and the rows."""
    log_prob, _, value = cohort.lead._reassess(cohort, recalled(cohort, batch))
    change = (log_prob - batch["log_prob"]).abs() + (
        value + batch["advantage"] - batch["return"]
    ).abs()
    return change.where(batch["valid"], 0).amax(1).detach(), batch["valid"].sum(1).float()


@pytest.fixture
def trainer():
    """Opens a trainer on an environment, and gives a function that collects for a population."""
    opened = []

    def open_on(env, members):
        opened.append(trainer := OnPolicyTrainer(env))
        trainer.open(members, ALONE)

        def generation(population, *rounds):
            (group,) = trainer.groups(population)
            with trainer.training(group) as (lanes, memory):
                rollouts = [collect(group.cohort, lanes, each, memory=memory) for each in rounds]
            return group.cohort, *rollouts

        return generation

    yield open_on
    for each in opened:
        each.close()


# Episodes of 3, 2 and 7 steps.
STARTS = np.isin(np.arange(12), [0, 3, 5])[:, None]


@pytest.mark.parametrize(
    ("length", "kind", "join", "expected"),
    [
        (4, "chunked", True, [(0, 3), (3, 5), (5, 9), (9, 12)]),
        (5, "chunked", True, [(0, 5), (5, 10), (10, 12)]),
        (5, "chunked", False, [(0, 3), (3, 5), (5, 10), (10, 12)]),
        (12, "chunked", True, [(0, 12)]),
        (4, "fifty_percent_overlap", True, [(0, 3), (3, 5), (5, 9), (7, 11), (9, 12)]),
        (5, "maximum", True, [(0, 5), (5, 10), (6, 11), (7, 12)]),
        (1, "fifty_percent_overlap", True, [(t, t + 1) for t in range(12)]),
    ],
)
def test_sequences_begin_with_their_episodes(length, kind, join, expected):
    sequences = cut(STARTS, np.ones_like(STARTS), length, kind, join)
    assert sequences.tolist() == [[0, *pair] for pair in expected]


def test_a_reset_step_begins_no_sequence():
    starts, valid = np.array([[0, 0, 1, 1, 0]] * 2).T > 0, np.array([[1, 1, 0, 1, 1]] * 2).T > 0
    assert cut(starts, valid, 2, "chunked").tolist() == [[0, 0, 2], [0, 3, 5], [1, 0, 2], [1, 3, 5]]


@both
@pytest.mark.parametrize("backend", ["fused", "eager"])
@pytest.mark.parametrize("share", [True, False])
def test_unchanged_weights_reproduce_a_rollout(subject, backend, share, trainer):
    env = vector_env(Cards)
    members = [
        subject.population(env, 1, backend=backend, share_encoders=share, **settings)[0]
        for settings in ({"max_seq_len": None}, {"max_seq_len": 3}, {"max_seq_len": 3})
    ]
    change_architecture(members[2], "encoder.add_node")
    cohort, *rollouts = trainer(env, 3)(members, [7, 5, 6], [4, 0, 7], [7, 5, 2])
    for rollout in rollouts:
        rows = rollout.rows(cohort.setting("gamma"), cohort.setting("gae_lambda"))
        passes = [2 * (length > 0) for length in rollout.lengths]
        (change, count), _ = rollout.past.repeat(cohort, ratios, rows, passes)
        assert change.max() < 1e-5
        assert count.sum(1).tolist() == (2 * rollout.valid.sum((1, 2))).tolist()  # and no padding


def answers(agent, *observations):
    """The values of an episode that shows these numbers."""
    state, values = None, []
    for number in observations:
        *_, value, state = agent.get_action(np.float32([number]), hidden_state=state)
        values.append(value.item())
    return values


@both
@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_episode_has_its_own_state_and_a_time_limit_bootstraps_with_it(subject, mode):
    env = gym.vector.SyncVectorEnv([lambda: Counting(3, True)] * 2, autoreset_mode=mode)
    agent = subject.population(env, 1, num_envs=2, learn_step=10)[0]
    expected, seen, last = answers(agent, 0, 1, 2, 3), [], {}
    for _ in range(3):  # the state carries over from one rollout to the next
        _, *ends = collect_rollouts_recurrent(agent, env, **last)
        last = dict(zip(["last_obs", "last_done", "last_scores", "last_info"], ends, strict=True))
        rows = agent.rollout_buffer.get()
        seen += (times := rows["observations"][:, 0].astype(int)).tolist()
        np.testing.assert_allclose(rows["values"], np.take(expected, times), atol=1e-6)
        np.testing.assert_allclose(rows["next_values"], np.take(expected, times + 1), atol=1e-6)
    assert seen[:8] == [0, 0, 1, 1, 2, 2, 0, 0]


@both
def test_the_state_outlasts_a_generation_selection_and_a_change_of_size(subject, trainer):
    env = vector_env(lambda: Counting(9), 2)
    first, second = subject.population(env, 2)
    generation = trainer(env, 2)

    def check(population, times):
        rollout = generation(population, [3, 3])[1]
        for agent, values in zip(population, rollout.value, strict=True):
            expected = answers(agent, *range(9))[times]
            np.testing.assert_allclose(values.T, [expected] * 2, atol=1e-5)

    check([first, second], slice(0, 3))
    check([first, first.clone(2)], slice(3, 6))
    change_architecture(first, "encoder.add_node")
    check([first, second], slice(6, 9))
    check([second, first], slice(0, 3))


def test_an_agent_that_keeps_its_lanes_keeps_more_than_a_burn_in(trainer, monkeypatch):
    monkeypatch.setattr("agilerl.rollouts._remember.BURN_IN", 1)
    env = vector_env(lambda: Counting(9), 1)
    agent, generation = agent_for(env), trainer(env, 1)
    generation([agent], [3])
    assert generation([agent], [1])[1].value.item() == pytest.approx(answers(agent, 0, 1, 2, 3)[-1])
    assert generation([agent.clone(1)], [1])[1].value.item() == pytest.approx(
        answers(agent, 3, 4)[-1]
    )


def test_every_evaluation_starts_with_a_blank_state_and_leaves_trainings_alone():
    class Watching(PPO):
        def get_action(self, obs, action_mask=None, hidden_state=None):
            blank = not any(part.any() for part in hidden_state.values())
            log.append((self.training, int(obs[0, 0]), blank))
            return super().get_action(obs, action_mask, hidden_state)

    log, env = [], vector_env(lambda: Counting(3), 1)
    LSTM.train(env, [agent_for(env, Watching, learn_step=2)], max_steps=4, evo_steps=2, eval_loop=2)
    assert [time for training, time, _ in log if training] == [0, 1, 2, 0]
    assert [time for training, time, _ in log if not training] == [0, 1, 2] * 4
    assert all(blank == (time == 0) for _, time, blank in log)


class OwnAction(PPO):
    def get_action(self, obs, action_mask=None, hidden_state=None):
        return super().get_action(obs, action_mask, hidden_state)


class OwnLearn(PPO):
    def learn(self):
        return super().learn()


class OwnEvaluation(PPO):
    def evaluate_actions(self, obs, actions, hidden_state=None, action_mask=None):
        return super().evaluate_actions(obs, actions, hidden_state, action_mask)


@pytest.mark.parametrize("kind", [OwnAction, OwnLearn, OwnEvaluation, "hook"])
def test_a_users_code_is_run_and_learns_alike(kind):
    def train(cls, hook=None):
        torch.manual_seed(0)
        env = vector_env(lambda: Counting(3, True), 2)
        agent = agent_for(env, cls, learn_step=14, backend="modules", adam_eps=1e-4, lr=1e-2)
        if hook:
            agent.actor.register_forward_hook(hook)
        before = snapshot(agent)
        LSTM.train(env, [agent], max_steps=14, evo_steps=14)
        assert not torch.equal(before[name := next(iter(before))], snapshot(agent)[name])
        return agent

    calls = []
    own = train(PPO, lambda *_: calls.append(1)) if kind == "hook" else train(kind)
    assert bool(calls) == (kind == "hook")
    if kind != "hook":  # a hooked actor samples as it is called, which moves the generator
        assert_same(own, train(PPO), tolerance=1e-3)


@pytest.mark.parametrize(
    ("subject", "starts"),
    [(LSTM, [2, 3]), (LSTM, [0]), (LSTM, []), (TRXL, range(8))],  # a stored input has no gradient
)
def test_a_hooked_network_gives_the_same_updates(subject, starts):
    plain = subject.make(backend="modules", adam_eps=1e-4)
    hooked, batch = plain.clone(), subject.batch(plain, 1, 8)
    hooked.critic.register_forward_hook(lambda *_: None)
    batch["starts"] = torch.tensor([[t in starts for t in range(8)]])
    batch["state"] = {k: v[..., : plain.actor.encoder._width] for k, v in batch["state"].items()}
    for agent in plain, hooked:
        agent._cohort().use_rows([8])
        subject.update(agent._cohort(), batch)
    assert_same(plain, hooked, tolerance=1e-3)


@both
def test_a_buffer_filled_by_hand_is_reproduced(subject):
    env = vector_env(Cards)
    agent = subject.population(env, 1, num_envs=3, learn_step=24, max_seq_len=3)[0]
    (obs, info), state, buffer = (
        env.reset(seed=0),
        agent.get_initial_hidden_state(3),
        agent.rollout_buffer,
    )
    for _ in range(8):
        mask = info["action_mask"] | ~info["action_mask"].any(1, keepdims=True) & 1
        action, log_prob, _, value, after = agent.get_action(obs, mask, state)
        following, reward, terminated, truncated, info = env.step(action)
        done = terminated | truncated
        buffer.add(obs, action, reward, done, value, log_prob, None, state, after, action_mask=mask)
        obs, state = following, {k: v * torch.tensor(~done)[:, None] for k, v in after.items()}
    buffer.compute_returns_and_advantages(np.zeros(3), done)
    (change, count), _ = Past.of_buffer(agent, buffer).repeat(
        Cohort([agent], "modules"), ratios, buffer._rows(), [1]
    )
    assert (change.max() < 1e-5, count.sum()) == (True, 24)
    assert np.isfinite(agent.learn())


def test_evaluate_actions_takes_sequences_one_after_the_other():
    agent, obs = LSTM.make(share_encoders=False), torch.rand(2, 4, 5)
    first = state = agent.get_action(obs[:, 0])[4]
    steps = []
    for t in range(1, 4):
        *results, state = agent.get_action(obs[:, t], hidden_state=state)
        steps.append(results)
    action, *expected = (
        torch.tensor(np.stack(part, 1)).flatten() for part in zip(*steps, strict=True)
    )
    actual = agent.evaluate_actions(obs[:, 1:].flatten(0, 1), action, first)
    torch.testing.assert_close(list(actual), expected)


def test_the_hidden_state_has_agilerls_keys_and_follows_a_mutation():
    env = vector_env(Counting)
    agent = agent_for(env, net_config=small(num_layers=2), learn_step=6)
    assert agent.get_hidden_state_architecture() == dict.fromkeys(
        ["shared_encoder_h", "shared_encoder_c"], (2, 3, 8)
    )
    obs = collect_rollouts_recurrent(agent, env)[1]
    change_architecture(agent, "encoder.add_node", numb_new_nodes=4)
    with pytest.warns(UserWarning, match="remembers nothing"):
        collect_rollouts_recurrent(agent, env, last_obs=obs)
    assert agent.rollout_buffer.buffer["hidden_states", "shared_encoder_c"].shape == (2, 3, 2, 12)

    keys = [f"{name}_encoder_{part}" for name in ("actor", "critic") for part in "hc"]
    assert list(agent_for(env, share_encoders=False).get_initial_hidden_state(2)) == keys
    actor = StochasticActor(VECTOR, CHOICE, recurrent=True, **small())
    critic = ValueNetwork(VECTOR, recurrent=True, **small(12))
    given = PPO(VECTOR, CHOICE, actor_network=actor, critic_network=critic, recurrent=True)
    state = given.get_action(np.zeros(5), hidden_state=given.get_initial_hidden_state())[4]
    assert {k: v.shape[2] for k, v in state.items()} == dict(zip(keys, [8, 8, 12, 12], strict=True))


def test_growing_the_lstm_keeps_adams_moments():
    agent = LSTM.practise(LSTM.make())
    name = "actor.encoder.model.shared_encoder_lstm.weight_ih_l0/exp_avg"
    before = snapshot(agent)[name].view(4, 8, -1)
    change_architecture(agent, "encoder.add_node", numb_new_nodes=16)
    after = snapshot(agent)[name].view(4, 24, -1)
    assert torch.equal(after[:, :8], before) and before.any() and not after[:, 8:].any()


@both
def test_bf16_stays_near_float32(subject):
    exact = subject.make(backend="eager")
    rough, batch = exact.clone(), subject.batch(exact, 1, 16)
    rough.precision, losses = "bf16", []
    for agent in exact, rough:
        agent._cohort().use_rows([16])
        losses.append(subject.update(agent._cohort(), batch).item())
    assert losses[0] != losses[1] == pytest.approx(losses[0], abs=0.05)


def test_trxl_anneals_its_rate_and_its_entropy_bonus():
    agent = TRXL.make(lr=1e-2, final_lr=2e-3, ent_coef=0.4, final_ent_coef=0.1, anneal_steps=100)
    schedules = agent._schedules(10**6)
    assert [schedules["lr"](step) for step in (0, 25, 500)] == pytest.approx([1e-2, 8e-3, 2e-3])
    assert schedules["ent_coef"](50) == pytest.approx(0.25)
    assert TRXL.make(anneal_steps=0)._schedules(10**6) == {}


def test_reconstruction_adds_the_pixels_cross_entropy(tmp_path):
    image = spaces.Box(0, 255, (1, 6, 6), np.uint8)
    agent = TRXL.make(image, reconstruction_coef=0.5)
    with torch.no_grad():  # every logit is ln 3, so every pixel is given 0.75
        agent.decoder.head_net.get_output_dense().weight.zero_()
        agent.decoder.head_net.get_output_dense().bias.fill_(np.log(3))
    without, batch = agent.clone(), TRXL.batch(agent, 1, 8)
    without.reconstruction_coef, losses = 0.0, []
    batch["obs"][:] = 51
    for each in agent, without:
        each._cohort().use_rows([8])
        losses.append(TRXL.update(each._cohort(), batch).item())
    # -(0.2 ln 0.75 + 0.8 ln 0.25) = 1.16657
    assert losses[0] - losses[1] == pytest.approx(0.5 * 1.16657, abs=1e-4)

    env = vector_env(lambda: Anything(image, CHOICE))
    pop = TRXL.population(env, 2, reconstruction_coef=0.5)
    change_architecture(pop[0], "add_latent_node")
    pop, _ = TRXL.train(env, pop, True, max_steps=64, evo_steps=32)
    pop[0].save_checkpoint(tmp_path / "agent.pt")
    loaded = TrXL.load(tmp_path / "agent.pt")
    assert_same(loaded, pop[0])
    assert loaded.decoder.encoder is loaded.actor.encoder


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DQN(VECTOR, CHOICE, net_config={"recurrent": True}), "recurrent=True"),
        (lambda: LSTM.make(max_seq_len=0), "max_seq_len"),
        (lambda: LSTM.make(bptt_sequence_type="chunks"), "chunked"),
        (lambda: LSTM.make(actor_network=torch.nn.Linear(5, 3)), "its actor must be"),
        (lambda: LSTM.make().learn([[]] * 8), "rollout_buffer"),
        (lambda: LSTM.make().learn(), "no advantages"),
        (lambda: LSTM.make().get_action(np.zeros(5), hidden_state=[0]), "must be a dict"),
        (
            lambda: (a := LSTM.make()).get_action(np.zeros(5), None, a.get_initial_hidden_state(2)),
            "for 2 environments",
        ),
        (lambda: PPO(VECTOR, CHOICE).get_action(np.zeros(5), hidden_state={}), "recurrent=True"),
        (lambda: PPO(VECTOR, CHOICE).get_initial_hidden_state(), "recurrent=True"),
        (lambda: RolloutBuffer(2, VECTOR, CHOICE, recurrent=True), "hidden_state_architecture"),
        (lambda: LSTM.make().rollout_buffer.add(np.zeros(5), 0, 0, 0, 0, 0), "hidden_state"),
        (lambda: TRXL.make(trxl_dim=9), "multiple"),
        (lambda: TRXL.make(trxl_positional_encoding="rotary"), "trxl_positional_encoding"),
        (lambda: TRXL.make(reconstruction_coef=1), "images"),
        (
            lambda: TRXL.make(hp_config=HyperparameterConfig(trxl_dim=RLParameter(8, 64))),
            "trxl_dim cannot mutate",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(SettingError, match=message):
        call()


TASK_SETTINGS = {
    "feed-forward": (PPO, 20_480, {"batch_size": 256}),
    "lstm": (PPO, 71_680, {"recurrent": True, "net_config": small(32)}),
    "trxl": (
        TrXL,
        20_480,
        {"trxl_num_layers": 1, "trxl_dim": 32, "trxl_memory_length": 16, "clip_coef": 0.2}
        | {"lr": 2e-3, "ent_coef": 0.05, "anneal_steps": 0, "advantage_norm": "minibatch"},
    ),
}


@pytest.mark.full
@pytest.mark.parametrize("name", TASK_SETTINGS)
def test_only_a_memory_solves_the_memory_task(name):
    (cls, steps, settings), env = TASK_SETTINGS[name], vector_env(Memory, 16)
    shared = {"learn_step": 1024, "lr": 3e-3, "update_epochs": 4, "batch_size": 16}
    shared |= {} if name == "feed-forward" else {"max_seq_len": 16}
    pop = [cls(env.single_observation_space, env.single_action_space, **shared | settings)]
    _, fitnesses = LSTM.train(env, pop, max_steps=steps, evo_steps=steps, eval_loop=16)
    low, high = (0.15, 0.35) if name == "feed-forward" else (0.7, 1)
    assert low <= fitnesses[-1][0] <= high
