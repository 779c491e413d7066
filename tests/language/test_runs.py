import random

import pytest

import agilerl
from agilerl.algorithms import ILQL
from agilerl.cli import main
from agilerl.errors import CheckpointError, SettingError
from tests.agents import assert_same
from tests.ranks.jobs import started
from tests.texts import TINY, Fork, Stream, episode, forks, listed, point
from tutorials import word_game

SMALL = {"net_config": TINY, "batch_size": 8, "num_envs": 8, "evo_steps": 2, "verbose": False}


def evolve(folder, algorithm="ilql", env=Fork, **options):
    options = {"data": forks, "population": 2, "steps": 2, "seed": 0} | SMALL | options
    return agilerl.evolve(algorithm, env, run_dir=folder, **options)


def test_ilql_finds_the_delayed_reward_that_cloning_misses(tmp_path):
    options = {"population": 1, "steps": 80, "evo_steps": 80, "batch_size": 32, "lr": 1e-2}
    options |= {"decoding": {"kind": "beam"}}
    cloned = evolve(tmp_path / "bc", "bc-lm", **options)
    learned = evolve(tmp_path / "ilql", gamma=1.0, alpha=0.2, tau=0.9, **options)
    assert (cloned.best_fitness, learned.best_fitness) == (1, 4)
    last = point("t", ("b", 0.0), ("g", 4.0))
    assert learned.best.get_qvs([last])["target_qs"][0, -1].item() == pytest.approx(4, abs=0.5)


@pytest.mark.filterwarnings("error:The resume")
@pytest.mark.parametrize(("algorithm", "data"), [("ilql", forks), ("bc-lm", Stream)])
def test_four_generations_equal_two_and_then_two(algorithm, data, tmp_path):
    options = {"data": data, "net_config": TINY | {"dropout": 0.1}, "population": 3}
    options["decoding"] = {"max_generation_len": 2}
    whole = evolve(tmp_path / "whole", algorithm, steps=8, **options)
    evolve(tmp_path / "cut", algorithm, steps=4, **options)
    resumed = agilerl.resume(tmp_path / "cut", 8, verbose=False)
    assert [r.members for r in resumed.history] == [r.members for r in whole.history]
    assert {"settings+add_node"} & {birth.mutation for r in whole.history for birth in r.births}
    for first, second in zip(whole.population, resumed.population, strict=True):
        assert_same(first, second)


def test_a_resume_refuses_other_data_and_doubts_a_private_generator(tmp_path):
    evolve(tmp_path / "listed", "bc-lm", data=forks())
    with pytest.raises(SettingError, match="Pass data= again"):
        agilerl.resume(tmp_path / "listed", 4)
    with pytest.raises(CheckpointError, match="not those that the run began with"):
        agilerl.resume(tmp_path / "listed", 4, data=forks(199), verbose=False)
    evolve(tmp_path / "own", "bc-lm", data=Stream(random.Random()))
    with pytest.warns(UserWarning, match="a random generator of its own"):
        agilerl.resume(tmp_path / "own", 4, data=Stream(random.Random()), verbose=False)


def test_members_play_the_same_games(tmp_path):
    drawn = []

    class Seeded(Fork):
        def reset(self, seed=None):
            drawn.append((seed, random.random()))
            return super().reset()

    evolve(tmp_path, "bc-lm", Seeded, steps=4, num_envs=2)
    _, *draws = drawn  # a first game is made to check it
    first, second, later, _ = (draws[start : start + 4] for start in range(0, 16, 4))
    assert first == second != later
    assert first[1][0] == first[0][0] + 1


def test_the_command_trains_and_starts_from_a_checkpoint(tmp_path, capsys):
    task = "--data tests.texts:forks --env-id tests.texts:Fork --num-envs 2 --batch-size 4"
    task += " --population 1 --total-timesteps 2 --evo-steps 2"
    first, second = tmp_path / "first", tmp_path / "second"
    assert not main(f"train ilql {task} --beta 0.5 --run-dir {first}".split())
    assert "language models do not stack" in capsys.readouterr().out
    assert not main(f"train ilql {task} --checkpoint {first} --tau 0.7 --run-dir {second}".split())
    agent = ILQL.load(second / "best.pt", dataset=forks())
    assert (agent.beta, agent.tau, agent.model.n_embd) == (0.5, 0.7, 64)
    assert {int(state["step"]) for state in agent.optimizer.state.values()} == {4}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": None}, "needs a data set, and a Language_Environment"),
        ({"env": None}, "needs a data set, and a Language_Environment"),
        ({"env": "CartPole-v1"}, "named as module:callable, and 'CartPole-v1' is not"),
        ({"data": "games.txt"}, "named as module:callable, and 'games.txt' is not"),
        ({"env": dict}, "plays a Language_Environment, not {}"),
        ({"data": list}, r"an Iterable_RL_Dataset, not \[\]"),
        ({"data": listed([])}, "a Records, has no episodes"),
        ({"data": listed([episode("t", "a")])}, "no action to learn from"),
        ({"data": listed([episode(("a" * 30, 1.0))])}, "33 tokens, but the network's block_size"),
        ({"env_workers": 2}, "remove environment.workers"),
    ],
)
def test_a_bad_task_is_refused_before_training(options, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        evolve(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_the_tutorial_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    word_game.main(steps=2, population=1, games=4)
    assert 0 <= float(capsys.readouterr().out.split()[-1]) <= 3


@pytest.mark.full
def test_two_ranks_agree_and_resume_exactly(tmp_path):
    with started(2, tmp_path, "-m", "tests.ranks.language_job") as ranks:
        first, second = (rank.results() for rank in ranks)
    assert first == second
    for members in "3", "1":  # spread over the ranks, and trained by both
        whole, resumed = first[members]
        assert whole == resumed
        assert len(whole) == int(members)
