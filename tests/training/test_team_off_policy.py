"""The loop for teams that learn from replay."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

from agilerl.algorithms import MADDPG, MATD3
from agilerl.components import MultiAgentReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer
from agilerl.components._pieces import count_piece
from agilerl.errors import SettingError
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.storage._archive import read_archive
from agilerl.training._loop import run_generations
from agilerl.training._team_off_policy import TeamOffPolicyTrainer
from agilerl.training.train_multi_agent_off_policy import train_multi_agent_off_policy
from agilerl.utils.utils import create_population
from agilerl.vector._team_recipe import TeamRecipe
from agilerl.wrappers.agent import RSNorm
from tests.agents import assert_same, net
from tests.team_envs import Relay, Toy, ragged

FIELDS = ["state", "action", "reward", "next_state", "done"]
SETTINGS = {"batch_size": 32, "learn_step": 4, "tau": 0.1, "lr_actor": 3e-3, "net_config": net()}
NAN = float("nan")


def teams(factory, cls=MADDPG, size=2, **settings):
    return cls.population(size, *TeamRecipe(factory).spaces(), **SETTINGS | settings)


def train(factory, pop, steps, memory=None, num_envs=4, **options):
    memory = MultiAgentReplayBuffer(5000, FIELDS, pop[0].agent_ids) if memory is None else memory
    env = TeamRecipe(factory, num_envs=num_envs).vectorised()
    options = {"max_steps": steps, "evo_steps": steps, "verbose": False} | options
    return *train_multi_agent_off_policy(env, "toy", "algo", pop, memory, **options), memory


def stored(memory, name, agent):
    return memory._fields[name, agent][: len(memory)]


def test_rows_of_agents_that_die_join_and_wait():
    *_, memory = train(ragged, teams(ragged, size=1), 6, num_envs=1)
    learns = {a: ~stored(memory, "reward", a)[:, 0].isnan() for a in memory.agent_ids}

    def own(agent):
        """For each of its transitions: the time, the next time, and whether it terminated."""
        columns = [stored(memory, name, agent)[:, -1] for name in ("obs", "next_obs", "done")]
        return (torch.stack(columns, 1) * torch.tensor([6, 6, 1]))[learns[agent]].round().tolist()

    assert own("red_0") == [[0, 1, 0], [1, 2, 0], [2, 3, 1]]
    assert own("red_1") == [[2, 3, 0], [3, 4, 0], [4, 5, 0], [5, 6, 0]]  # truncated, so not done
    assert own("blue_0") == [[0, 3, 0], [3, 6, 0]]
    for agent, rows in learns.items():
        cue, choice = (stored(memory, name, agent)[rows] for name in ("obs", "action"))
        right = cue[:, :-1].argmax(1) == choice.argmax(1)
        assert_close(stored(memory, "reward", agent)[rows, 0], right.float())
    # blue_0's first row has the others as they were when it acted, and as they are when it is back.
    row = learns["blue_0"].nonzero()[0, 0]
    acted = [bool(stored(memory, "action", a)[row].isfinite().all()) for a in ("red_0", "red_1")]
    assert acted == [True, False]
    assert [stored(memory, "done", a)[row].item() for a in ("red_0", "red_1")] == [1, 0]


@pytest.mark.parametrize(("dies", "value"), [({}, 2), ({"a": 1}, 1)])
def test_a_time_limit_is_no_end(dies, value):
    class Constant(Toy):
        def _observe(self, agents):
            obs, infos = super()._observe(agents)
            return dict.fromkeys(obs, np.ones(2, np.float32)), infos

    def factory():  # one step that pays 1. Cut short, it goes on for ever: 1 / (1 - 0.5)
        return Constant({"a": 1}, length=1, dies=dies)

    (team,), *_ = train(factory, teams(factory, MATD3, 1, gamma=0.5), 1200, num_envs=16)
    assert team.critics_2["a"]({"a": torch.ones(1, 2)}, [[1.0]]).item() == pytest.approx(
        value, 0.05
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("cls", "options"),
    [(MADDPG, {"masked": "info", "continuous": ["blue_0"]}), (MATD3, {"masked": "obs"})],
)
def test_a_ragged_team_learns_on_a_tape(cls, options):
    def factory():
        return ragged(**options)

    settings = {"O_U_noise": False, "expl_noise": 0.3, "gamma": 0.5, "learn_step": 8}
    pop = teams(factory, cls, 1, net_config={"latent_dim": 16}, **settings)
    pop, _, memory = train(factory, pop, 3000, num_envs=16)
    for team in pop:
        returns = team.test(factory(), loop=5, sum_scores=False)
        assert returns == pytest.approx([2, 3, 4], abs=0.2)
    team.learn(memory.sample(8))
    assert all(team._cohort().backend._traced.values())


def test_a_speaker_and_a_listener_find_a_code():
    _, fitnesses, _ = train(Relay, teams(Relay, size=3, lr_actor=1e-3), 3200, num_envs=16)
    assert max(fitnesses[-1]) == 2


def test_what_the_environment_forces_is_what_is_stored():
    def factory():
        return Toy({"a": 3, "b": 2}, continuous=["b"], forced={"a": 2, "b": [0.5, -1]})

    *_, memory = train(factory, teams(factory, size=1), 6, num_envs=1)
    assert stored(memory, "action", "a")[::2].tolist() == [[0, 0, 1]] * 3
    assert stored(memory, "action", "b")[::2].tolist() == [[0.5, -1]] * 3


def test_a_member_that_diverges_adds_no_rows():
    pop = teams(Toy)
    next(pop[0].actors["blue"].parameters()).data.fill_(NAN)
    with pytest.warns(UserWarning, match="left out of replay"):
        pop, _, memory = train(Toy, pop, 80)
    assert len(memory) == 80
    assert all(p.isfinite().all() for p in pop[1].critics.parameters())


def test_private_buffers_and_a_delay():
    memory, pop = MultiAgentReplayBuffer(500, FIELDS, Toy().possible_agents), teams(Toy, MATD3)
    trainer = TeamOffPolicyTrainer(
        TeamRecipe(Toy, num_envs=4), memory, private_replay=True, learning_delay=40
    )
    run_generations(pop, trainer, max_steps=80, evo_steps=80)
    assert [len(own) for own in trainer._buffers] == [80, 80]
    assert [team.learn_counter for team in pop] == [10, 10]


@pytest.mark.parametrize("make_memory", [lambda: None, lambda: ReplayBuffer(100)])
def test_overridden_methods_train_as_the_library_would(make_memory):
    class Own(MATD3):
        def get_action(self, obs, infos=None):
            return super().get_action(obs, infos)

        def learn(self, experiences):
            return super().learn(experiences)

    def factory():
        return Toy(masked="info")

    results, losses = [], []
    for cls in MATD3, Own:
        torch.manual_seed(0)
        pop = teams(factory, cls, 1, backend="modules")
        keep = {"callback": lambda generation: losses.append(generation.record.members[0].losses)}
        results += train(factory, pop, 60, make_memory(), **keep)[0]
    assert_same(*results, tolerance=1e-4)
    assert losses[0] == pytest.approx(losses[1], 1e-3)
    assert {"red_actor_loss", "blue_critic_loss"} < losses[0].keys()


@pytest.mark.full
@pytest.mark.filterwarnings("error:The resume")
def test_a_ragged_run_resumes_exactly_and_saves_only_new_rows(tmp_path):
    def run(seed, generations, folder):
        torch.manual_seed(seed)
        np.random.seed(seed)
        options = {
            "tournament": TournamentSelection(2, True, 2, 1),
            "mutation": Mutations(0.1, 0.6, 0.3, 0.3, 0, 0),
            "run_dir": tmp_path / folder,
        }
        pop = [RSNorm(team) for team in teams(ragged, MATD3, batch_size=8)]
        return train(ragged, pop, 20 * generations, evo_steps=20, resume=True, **options)

    whole, fitnesses, memory = run(1, 3, "whole")
    run(1, 1, "broken")
    resumed, resumed_fitnesses, _ = run(2, 3, "broken")
    assert resumed_fitnesses == fitnesses
    for first, second in zip(whole, resumed, strict=True):
        assert_same(first, second)
    pieces = [read_archive(file, "replay") for file in (tmp_path / "broken/replay").iterdir()]
    assert (len(pieces), sum(map(count_piece, pieces))) == (3, len(memory))


def test_a_group_shares_its_running_statistics():
    (team,), _, memory = train(ragged, [RSNorm(teams(ragged, size=1)[0])], 60, num_envs=1)
    counts = {agent: round(float(own.count)) for agent, own in team.obs_rms.items()}
    assert counts == {"blue_0": 20, "red_0": 70, "red_1": 70}
    plain, rows = teams(ragged, size=1)[0], memory.sample(16)
    for name, networks in team._networks().items():
        getattr(plain, name).load_state_dict(networks.state_dict())
    seen = [team.normalize_observation(rows[i]) for i in (0, 3)]
    losses = []
    for each, batch in (team, rows), (plain, (seen[0], *rows[1:3], seen[1], rows[4])):
        torch.manual_seed(0)
        losses.append(each.learn(batch)["red"][1])
    assert losses[0] == pytest.approx(losses[1], 1e-4)


def test_create_population_has_agilerls_defaults():
    spaces = [list(each.values()) for each in TeamRecipe(Toy).spaces()]
    keys = {"AGENT_IDS": Toy().possible_agents, "POLICY_FREQ": 3, "O_U_NOISE": False}
    (team,) = create_population("MATD3", None, keys, *spaces, num_envs=5)
    assert (team.lr_actor, team.lr_critic, team.policy_freq) == (1e-4, 1e-3, 3)
    assert (team.O_U_noise, team.action_noise("red_1").shape) == (False, (5, 3))


class Saving(MultiAgentReplayBuffer):
    def save_to_memory(self, *args, **options):
        pass


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        (PrioritizedReplayBuffer(99), "a plain ReplayBuffer"),
        (MultiAgentReplayBuffer(99, FIELDS[:4], Toy().possible_agents), "stores five fields"),
        (MultiAgentReplayBuffer(99, FIELDS, ["a"]), "The replay buffer's agents"),
        (MultiAgentReplayBuffer(9, FIELDS, Toy().possible_agents), "holds only 9 rows"),
        (Saving(99, FIELDS, Toy().possible_agents), "would never call"),
    ],
)
def test_a_buffer_that_cannot_serve_is_refused(memory, message):
    with pytest.raises(SettingError, match=message):
        train(Toy, teams(Toy), 8, memory)


class Pictured(Toy):
    """Its observations are channels-last images, whose channel `c` holds `c`."""

    IMAGE = np.broadcast_to(np.arange(3, dtype=np.uint8), (8, 8, 3))

    def observation_space(self, agent):
        return spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def reset(self, seed=None, options=None):
        seen, infos = super().reset(seed, options)
        return dict.fromkeys(seen, self.IMAGE), infos

    def step(self, actions):
        seen, *rest = super().step(actions)
        return dict.fromkeys(seen, self.IMAGE), *rest


def test_swapped_images_are_replayed_with_their_channels_first():
    seen, actions = TeamRecipe(Pictured).spaces()
    seen = dict.fromkeys(seen, spaces.Box(0, 255, (3, 8, 8), np.uint8))
    pop = MADDPG.population(2, seen, actions, batch_size=8)
    *_, memory = train(Pictured, pop, 16, num_envs=2, swap_channels=True)
    for field in memory.sample(4)[::3]:
        assert field["blue_0"][:, :, 0, 0].tolist() == [[0, 1, 2]] * 4


def test_other_action_bounds_get_a_warning():
    seen, actions = TeamRecipe(Toy).spaces()
    pop = MADDPG.population(1, seen, dict.fromkeys(actions, spaces.Box(-2, 2, (2,))))
    with pytest.warns(UserWarning, match="acts within its own Box"):
        train(lambda: Toy(continuous=True), pop, 4)
