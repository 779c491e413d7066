"""What the off-policy loop gives its members: exploration, updates and replayed rows."""

import numpy as np
import pytest
import torch

from agilerl.algorithms import DQN
from agilerl.algorithms.td3 import TD3
from agilerl.components import MultiStepReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer, _room
from agilerl.errors import CheckpointError, SettingError
from agilerl.runs._folder import RunFolder
from agilerl.training._loop import run_generations
from agilerl.training._off_policy import OffPolicyTrainer
from agilerl.training.train_off_policy import train_off_policy
from agilerl.utils.utils import make_vect_envs
from tests.agents import SUBJECTS, assert_same
from tests.replay import Serial, Witness, held_bytes, stacked_noise, vector

SMALL_CNN = {"encoder_config": {"channel_size": [16], "kernel_size": [8], "stride_size": [8]}}


def train(env, pop, memory, steps=64, evo_steps=32, **options):
    options = {"max_steps": steps, "evo_steps": evo_steps, "verbose": False} | options
    return train_off_policy(env, "env", "algo", pop, memory, **options)[0]


def run(env, pop, memory, steps=64, evo_steps=32, run_dir=None, **options):
    """With the options that only a manifest gives. Returns the population and the trainer."""
    trainer, lengths = OffPolicyTrainer(env, memory, **options), (steps, evo_steps)
    lengths = dict(zip(("max_steps", "evo_steps"), lengths, strict=True))
    if run_dir is None:
        return run_generations(pop, trainer, **lengths).population, trainer
    with RunFolder.open(run_dir) if run_dir.exists() else RunFolder.create(run_dir, None) as folder:
        return run_generations(pop, trainer, **lengths, folder=folder).population, trainer


def rows_of(memory):
    return memory._take(np.arange(len(memory)))


def test_epsilon_falls_in_a_line_and_the_warm_up_ends_in_mid_generation():
    env = vector()
    options = {"eps_start": 1, "eps_end": 0.2, "exploration_fraction": 0.5, "random_steps": 6}
    run(env, Witness.several(env, 2), ReplayBuffer(99), 16, 4, **options)
    epsilons, at_random, *_ = zip(*Witness.explorations, strict=True)
    assert epsilons == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 0.2, 0.2, 0.2])
    assert at_random == (True,) * 3 + (False,) * 5


def test_there_is_one_update_for_each_learn_step_whatever_a_generations_length():
    env = vector(num_envs=1)
    pop = Witness.several(env, 2, batch_size=1, learn_step=10)
    pop[1].learn_step = 6
    run(env, pop, ReplayBuffer(500), 63, 7)
    assert [len(Witness.rows(index, "reward")) for index in (0, 1)] == [7, 11]


def test_private_buffers_hold_one_members_rows_and_each_waits_for_its_own_delay():
    env, memory = vector(), ReplayBuffer(99)
    pop = Witness.several(env, 3, learn_step=2)
    _, trainer = run(env, pop, memory, private_replay=True, learning_delay=40)
    assert [len(each) for each in trainer._buffers] == [64] * 3
    # 32 vector steps, of which the 21st brings row 42.
    assert [(index, size) for index, size, _ in Witness.batches] == [(0, 3), (1, 3), (2, 3)] * 12
    names = [set(Witness.rows(index, "obs")[:, 0]) for index in range(3)]
    assert sum(map(len, names)) == len(set.union(*names))
    assert names[0] <= set(memory.storage["obs"][:64, 0].numpy())


def test_private_buffers_must_fit_together(monkeypatch):
    monkeypatch.setattr(_room, "free_bytes", lambda _: 10**8)
    env = vector()
    with pytest.raises(
        SettingError, match=r"36\.0 MB, and this machine's 3 buffers need 108\.0 MB"
    ):
        run(env, Witness.several(env, 3), ReplayBuffer(10**6), private_replay=True)


def check_returns(obs, rows, n_step, gamma):
    """Returns how many steps each n-step row spans, and how many it could have."""
    (name, t, length), last = obs.T, rows["next_obs"]
    spans, most = last[:, 1] - t, np.minimum(n_step, length - t)
    assert (last[:, 0] == name).all()
    assert ((spans >= 1) & (spans <= most)).all()
    rewards = sum(gamma**k * (name + t + k) * (k < spans) for k in range(n_step))
    np.testing.assert_allclose(rows["reward"], rewards, rtol=1e-5)
    np.testing.assert_allclose(rows["discount"], gamma**spans, rtol=1e-5)
    assert (rows["done"] == (last[:, 1] == length) & (length % 2 == 0)).all()
    return spans, most


@pytest.mark.parametrize("kind", ["own", "private", "turns"])
def test_n_step_returns_are_each_members_own_and_stay_in_their_episodes(kind):
    env = vector()
    pop, settings = Witness.several(env, 3, learn_step=1), [(1, 0.99), (3, 0.5), (5, 0.9)]
    for agent, (agent.n_step, agent.gamma) in zip(pop, settings, strict=True):
        agent.batch_size += agent.index
    if kind == "turns":
        env.recipe = None  # so its rows also have reset steps and handovers between them
    run(env, pop, ReplayBuffer(70), 160, 80, n_step=True, private_replay=kind == "private")
    assert {size for _, size, _ in Witness.batches} == {1 if kind == "turns" else 3}
    for index, (n_step, gamma) in enumerate(settings):
        names = "reward", "next_obs", "done", "discount"
        rows = {name: Witness.rows(index, "n_step", name) for name in names}
        spans, most = check_returns(Witness.rows(index, "obs"), rows, n_step, gamma)
        assert spans.max() == n_step
        assert (spans == most).mean() > 0.7  # the rest are at the write head or a handover


def test_n_step_memory_shows_the_rows_and_a_script_can_go_on_with_it():
    env, memory, ahead = vector(), ReplayBuffer(50), MultiStepReplayBuffer(50, 2, 0.5)
    with pytest.warns(UserWarning, match=r"gamma is 0\.5, but each agent learns with its own"):
        train(env, Witness.several(env, 2), memory, n_step_memory=ahead)
    assert Witness.rows(0, "n_step", "discount").min() == pytest.approx(0.99**2)
    assert (len(ahead), ahead.counter) == (50, 128)
    shown = ahead.sample_from_indices(np.arange(50))
    rows = {name: part.squeeze(-1).numpy() for name, part in shown.items()}
    assert check_returns(rows["obs"], rows, 2, 0.5)[0].max() == 2
    assert (ahead.storage == shown).all()
    for _ in range(2):
        single = ahead.add(memory.sample(2))
    memory.add(single)
    assert torch.equal(ahead.storage["obs"], memory.storage["obs"])


def test_errors_become_priorities_and_weights_follow_each_members_beta():
    env, memory, losses = vector(), PrioritizedReplayBuffer(300, alpha=1), []
    pop = Witness.several(env, 3, learn_step=2)
    pop[0].beta, pop[1].beta, pop[1].learn_step, pop[1].batch_size = 0.2, 0.0, 8, 5
    pop[2].offset = np.nan  # it has diverged

    def look(generation):
        losses.append([member.losses for member in generation.record.members])
        assert pop[0].beta == pytest.approx(0.2 + 0.4 * generation.number)

    train(env, pop, memory, callback=look)
    assert losses == [[{"loss": 1}] * 3] * 2
    priorities, times = memory.sum_tree[np.arange(192)], memory.storage["obs"][:192, 1].numpy()
    seen = priorities == times + 1
    assert seen.mean() > 0.6
    assert set(priorities[~seen]) <= set(range(1, 8))  # the top priority of their day
    # The last update has a beta of 1, and the least priority is 1.
    last = [batch for index, _, batch in Witness.batches if index == 0][-1]
    assert set((1 / last["weights"]).round(decimals=4).tolist()) <= set(range(1, 8))
    assert len(set(last["weights"].tolist())) > 1
    assert Witness.rows(1, "weights")[:5].min() > 0.7  # 7 ** -0.125 is 0.78


class Own(Witness):
    def learn(self, experiences, n_experiences=None, per=False):
        self.batches.append((self.index, 1, {"one": experiences, "n": n_experiences}))
        return torch.tensor(2.0), experiences["idxs"], np.full(len(experiences), 5.0)


def test_a_members_own_learn_gets_agilerls_arguments():
    env, memory, losses = vector(), PrioritizedReplayBuffer(99, alpha=1), []
    report = {"callback": lambda generation: losses.append(generation.record.members[0].losses)}
    train(env, Own.several(env, 1), memory, per=True, n_step=True, **report)
    rows = {name: Own.rows(0, "n", name) for name in ("reward", "next_obs", "done", "discount")}
    assert check_returns(Own.rows(0, "one", "obs"), rows, 3, 0.99)[0].max() == 3
    assert (Own.rows(0, "n", "obs") == Own.rows(0, "one", "obs")).all()
    assert (memory.max_priority, losses) == (5, [{"loss": 2}] * 2)


def test_a_pair_of_losses_is_the_actors_and_the_critics():
    class Delayed(Witness):
        def learn(self, experiences):
            self.batches.append(experiences)
            return None if len(self.batches) % 2 else torch.tensor(3.0), 7.0

    env, records = vector(), []
    train(env, Delayed.several(env, 1), ReplayBuffer(99), 32, callback=records.append)
    assert records[0].record.members[0].losses == {"actor_loss": 3, "critic_loss": 7}


@pytest.mark.parametrize("private", [False, True])
def test_prioritised_n_step_replay_resumes_exactly(private, tmp_path):
    def start(name, generations):
        class Stopping(OffPolicyTrainer):
            def begin_generation(self):
                if next(count) == generations:
                    raise KeyboardInterrupt
                super().begin_generation()

        torch.manual_seed(0)
        env, count, folder = vector(), iter(range(9)), tmp_path / name
        options = {"n_step": True, "private_replay": private, "exploration_fraction": 0.8}
        trainer = Stopping(env, PrioritizedReplayBuffer(70), **options)
        pop = SUBJECTS["dqn"].population(env, 2)
        with (
            RunFolder.open(folder) if folder.exists() else RunFolder.create(folder, None) as opened
        ):
            outcome = run_generations(pop, trainer, max_steps=160, evo_steps=32, folder=opened)
        return outcome.population, [memory.sum_tree.tree for memory in trainer._buffers]

    whole, priorities = start("whole", None)
    with pytest.raises(KeyboardInterrupt):
        start("cut", 3)
    resumed, same = start("cut", None)
    np.testing.assert_array_equal(priorities, same)
    assert len(np.unique(priorities)) > 50
    for agent, other in zip(whole, resumed, strict=True):
        assert_same(agent, other)
    assert len(list((tmp_path / "cut" / "replay").iterdir())) == (6 if private else 2)


def test_a_run_resumes_with_the_kind_of_replay_that_it_had(tmp_path):
    env = vector()
    run(env, Witness.several(env, 2), ReplayBuffer(99), 32, run_dir=tmp_path / "run")
    with pytest.raises(CheckpointError, match="shared one replay buffer"):
        options = {"run_dir": tmp_path / "run", "private_replay": True}
        run(env, Witness.several(env, 2), ReplayBuffer(99), **options)


def test_frames_are_stored_and_saved_once_with_many_members(tmp_path):
    def start(memory):
        env = vector(stacked_noise, 3)
        pop = Witness.several(env, 2, net_config=SMALL_CNN, learn_step=30)
        train(env, pop, memory, 450, 150, eval_steps=1, run_dir=tmp_path, resume=True)

    memory, restored = ReplayBuffer(700), ReplayBuffer(700)
    start(memory)
    obs, next_obs = (Witness.rows(1, name) for name in ("obs", "next_obs"))
    assert (obs.dtype, obs.shape[1:]) == (np.uint8, (4, 84, 84))
    assert (obs[:, 1:] == next_obs[:, :3]).all()
    assert (obs[:, 0] == obs[:, 1]).all(axis=(1, 2)).any()  # an episode's start is among them
    start(restored)
    torch.testing.assert_close(rows_of(restored), rows_of(memory), rtol=0, atol=0)
    # 1.5 GB for 100,000 transitions would be 15,000 bytes for each.
    assert max(held_bytes(memory), held_bytes(restored)) / 700 < 9000
    assert sum(file.stat().st_size for file in (tmp_path / "replay").iterdir()) / 900 < 8000


def test_replay_that_cannot_be_honoured_is_refused_before_training():
    class Plain(DQN):
        def learn(self, experiences):
            return super().learn(experiences)

    class Custom(MultiStepReplayBuffer):
        def add(self, data):
            return super().add(data)

    env, pendulum = vector(), make_vect_envs("Pendulum-v1", 1, should_async_vector=False)
    both = Serial.observation_space, Serial.action_space
    td3 = TD3(pendulum.single_observation_space, pendulum.single_action_space)
    plain, weighted = ReplayBuffer(99), PrioritizedReplayBuffer(99)
    for arguments, options, message in [
        ((pendulum, [td3], weighted), {}, "TD3 cannot use prioritised replay"),
        ((pendulum, [td3], plain), {"n_step": True}, "TD3 cannot use n-step replay"),
        ((env, [Plain(*both)], weighted), {}, r"learn\(\), which has no `per` argument"),
        ((env, [DQN(*both)], plain), {"per": True}, "needs a PrioritizedReplayBuffer"),
        ((env, [DQN(*both)], MultiStepReplayBuffer(99)), {}, "as n_step_memory"),
        ((env, [DQN(*both)], plain), {"n_step_memory": MultiStepReplayBuffer(9)}, "same max_size"),
        ((env, [DQN(*both)], plain), {"n_step_memory": Custom(99)}, r"own add\(\)"),
    ]:
        with pytest.raises(SettingError, match=message):
            train(*arguments, **options)
    assert len(plain) == len(weighted) == 0
