"""Two ranks run every scenario in one launch, and each test reads what some of them returned."""

import json
import shutil

import pytest

from tests.ranks import scenarios
from tests.ranks.jobs import run_scenarios

TWO = [
    *("trained:ppo:5", "trained:dqn:5", "trained:ppo:1", "trained:dqn:1", "unseeded"),
    *("resized:1:4", "resized:5:2", "resized:4:1", "evaluation_seeds", "traffic"),
    *("called_back:3", "called_back:1", "elite_spared", "own_evolution", "own_code:4"),
    *("own_code:1", "uneven_replay", "classic_files", "front_door", "bad_input"),
    *("resumed:ppo:CartPole-v1:3", "resumed:dqn:MountainCar-v0:3", "resumed:dqn:CartPole-v1:1"),
    *("replay_run:64", "normalised_run:96", "hand_written", "wrapping", "ppo_by_hand"),
    *("averaged:ppo:fused", "averaged:dqn:eager", "averaged:dqn:modules"),
    *("wrapped:ppo:3", "wrapped:dqn:1"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("two")


@pytest.fixture(scope="module")
def two(folder):
    return run_scenarios(2, folder, *TWO)


def agreed(results):
    assert all(own == results[0] for own in results)
    return results[0]


def check_training(results, members):
    runs = agreed([own["runs"] for own in results])
    assert runs[0] == runs[1]
    assert [len(row) for row in runs[0]["fitnesses"]] == [members] * 3
    assert len({index for _, index, *_ in runs[0]["population"]}) == members
    assert min(agreed([own["updates"] for own in results])) > 0


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_each_rank_trains_its_own_members_and_returns_them_all(two, name):
    check_training(two[f"trained:{name}:5"], 5)
    steps = [own["env_steps"] for own in two[f"trained:{name}:5"]]
    assert sum(steps) == 5 * 96
    assert min(steps) >= 2 * 96


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_with_fewer_members_than_ranks_every_rank_trains_each(two, name):
    check_training(two[f"trained:{name}:1"], 1)
    assert [own["env_steps"] for own in two[f"trained:{name}:1"]] == [96, 96]


@pytest.mark.parametrize("run", ["ppo:3", "dqn:1"])
def test_wrappers_travel_with_their_statistics(two, run):
    for kind, count, _ in agreed(two[f"wrapped:{run}"]):
        assert kind == "RSNorm"
        assert 80 < count < 97


def test_ranks_that_were_seeded_alike_see_different_episodes(two):
    first, second = two["trained:dqn:1"]
    assert first["first_rows"] != second["first_rows"]


def test_an_unseeded_script_gets_its_own_agents_back_trained(two):
    assert agreed(two["unseeded"])["in_place"]


@pytest.mark.parametrize(("first", "later"), [(1, 4), (5, 2), (4, 1)])
def test_the_tournament_may_change_the_populations_size(two, first, later):
    result = agreed(two[f"resized:{first}:{later}"])
    assert (result["sizes"], len(result["population"])) == ([first, later, later], later)


def test_every_ranks_members_are_evaluated_on_the_same_episodes(two):
    rows = agreed(two["evaluation_seeds"])
    assert [len(set(row)) for row in rows] == [1, 1, 1]
    assert len({row[0] for row in rows}) > 1


def test_few_weights_travel_between_generations(two):
    # In agents, of 16: a parent or two, and the best when it is new.
    assert sum(own["each_generation"] for own in two["traffic"]) < 4
    assert sum(own["at_the_end"] for own in two["traffic"]) >= 16


@pytest.mark.parametrize("members", [3, 1])
def test_a_callback_sees_everyone_and_its_changes_and_its_stop_count(two, members):
    result = agreed(two[f"called_back:{members}"])
    assert [len(seen) for seen in result["seen"]] == [members + 1] * 2
    assert (result["generations"], result["set"]) == (2, [[0.5, 2]] * members)


def test_only_the_one_elite_is_spared_mutation(two):
    assert agreed(two["elite_spared"]) == ["None", "param", "param", "param"]


def test_a_users_own_selection_and_mutation_see_the_whole_population(two):
    assert agreed(two["own_evolution"]) == [[2, "0 of 3"], [1, "1 of 3"], [0, "2 of 3"]]


@pytest.mark.parametrize("members", [4, 1])
def test_subclasses_and_modules_that_no_file_can_hold_travel(two, members):
    result = agreed(two[f"own_code:{members}"])
    assert result["classes"] == ["HandStepped", "DQN", "DQN", "DQN"][:members]
    assert result["lessons"] > 0


def test_replicas_wait_for_the_emptiest_replay_buffer(two):
    assert [own["rows"] for own in two["uneven_replay"]] == [96, 48]
    states = agreed([own["states"] for own in two["uneven_replay"]])
    assert [updates for _, updates in states] == [1, 9, 17]
    assert agreed([own["fitnesses"] for own in two["uneven_replay"]]) == [[0.5]] * 3


def test_only_rank_0_writes_and_prints(two):
    main, other = two["classic_files"]
    assert main["files"] == ["a_0_64.pt", "a_1_64.pt", "a_2_64.pt", "env-elite_PPO.pt"]
    assert "spread over 2 ranks" in main["output"]
    assert other == {"files": [], "output": ""}


def test_the_seed_the_manifest_the_checkpoint_and_the_folder_are_rank_0s(two):
    main, other = two["front_door"]
    assert main["common"] == other["common"]
    assert (other["files"], other["output"], other["status"], main["status"]) == ([], "", 0, 0)
    summary = json.loads(main["output"].splitlines()[-1])
    assert (summary["steps"], summary["population"]) == (96, 3)


def test_bad_input_is_the_usual_error_on_every_rank_and_the_job_can_go_on(two):
    main, other = (own["errors"] for own in two["bad_input"])
    assert main[:4] == other[:4]
    assert main[0] == "SettingError: lr must be a number above 0, not -1.0."
    assert main[1].startswith("CheckpointError") and "is a file" in main[1]
    assert main[2].startswith("CheckpointError") and "does not exist" in main[2]
    assert main[3] == "SettingError: Every rank needs the whole population, but they have [2, 3]."
    assert (main[4], other[4]) == ("RankError: Rank 1 raised KeyError: 'oops'", "KeyError: 'oops'")
    assert agreed([own["steps"] for own in two["bad_input"]]) == [32, 64, 96, 96]


@pytest.mark.parametrize("run", ["ppo:CartPole-v1:3", "dqn:MountainCar-v0:3", "dqn:CartPole-v1:1"])
def test_a_resume_with_as_many_ranks_is_exact(two, run):
    unbroken, resumed = agreed(two[f"resumed:{run}"])
    assert unbroken == resumed
    assert len(resumed["history"]) == 4


def rows_of(results):
    return sorted(row for own in results for row in own["rows"])


def test_two_ranks_resume_as_one(two, folder, tmp_path, monkeypatch):
    shutil.copytree(folder / "rank0" / "replay-run", tmp_path / "replay-run")
    monkeypatch.chdir(tmp_path)
    saved, opened = two["replay_run:64"], scenarios.replay_run(64)
    assert opened["population"] == saved[0]["population"]
    assert rows_of([opened]) == rows_of(saved)
    assert "had 2 ranks and now has 1" in opened["warnings"][0]
    extended, again = scenarios.replay_run(96), scenarios.replay_run(96)
    assert extended["rows"][: len(opened["rows"])] == opened["rows"]
    assert again == extended | {"generations": 3, "warnings": []}
    assert (
        json.loads((tmp_path / "replay-run/run.json").read_text())["info"]["exact_resume"] is False
    )


def test_normalisers_outlast_a_change_of_ranks(two, folder, tmp_path, monkeypatch):
    shutil.copytree(folder / "rank0" / "normalised-run", tmp_path / "normalised-run")
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match="not exact"):
        assert scenarios.normalised_run(96) >= two["normalised_run:96"][0] > 96


@pytest.mark.full
def test_two_ranks_resume_as_three(two, folder, tmp_path):
    shutil.copytree(folder / "rank0" / "replay-run", tmp_path / "rank0" / "replay-run")
    calls = "replay_run:64", "replay_run:96", "trained:ppo:7", "trained:dqn:2", "resized:1:4"
    three, saved = run_scenarios(3, tmp_path, *calls), two["replay_run:64"]
    assert agreed([own["population"] for own in three["replay_run:64"]]) == saved[0]["population"]
    assert rows_of(three["replay_run:64"]) == rows_of(saved)
    assert [len(own["rows"]) for own in three["replay_run:64"]] == [64] * 3
    assert "had 2 ranks and now has 3" in three["replay_run:64"][0]["warnings"][0]
    assert agreed([own["generations"] for own in three["replay_run:96"]]) == 3
    check_training(three["trained:ppo:7"], 7)
    check_training(three["trained:dqn:2"], 2)
    assert agreed(three["resized:1:4"])["sizes"] == [1, 4, 4]


@pytest.mark.full
@pytest.mark.parametrize("members", [3, 1])
def test_one_rank_resumes_as_two_with_a_buffer_that_has_wrapped(members, tmp_path, monkeypatch):
    (tmp_path / "rank0").mkdir()
    monkeypatch.chdir(tmp_path / "rank0")
    saved = scenarios.replay_run(64, members, 50)
    calls = f"replay_run:64:{members}:50", f"replay_run:96:{members}:50"
    opened, extended = run_scenarios(2, tmp_path, *calls).values()
    assert agreed([own["population"] for own in opened]) == saved["population"]
    assert rows_of(opened) == rows_of([saved])
    back = scenarios.replay_run(96, members, 50)
    assert back["population"] == agreed([own["population"] for own in extended])
    assert len(set(back["rows"]) & set(rows_of(extended))) == 50


@pytest.mark.full
def test_each_rank_can_have_environment_workers(tmp_path):
    without, with_one = agreed(run_scenarios(2, tmp_path, "with_workers")["with_workers"])
    assert without == with_one


def test_a_hand_written_loop_keeps_its_ranks_equal(two):
    main, other = results = two["hand_written"]
    for name in "created", "learned", "evolved":
        assert main[name] == other[name]
    # Fitness [8, 1] on one rank and [0, 9] on the other elects the second agent on both.
    assert [(own["processes"], own["elite"]) for own in results] == [(2, 1)] * 2
    assert [own["rewards"] for own in results] == [[0] * 3, [1] * 3]
    assert not set(main["draws"]) & set(other["draws"])
    assert (main["wrote"], other["wrote"]) == (True, False)
    assert agreed([[own["gathered"], own["mean"]] for own in results]) == [[0, 7, 1, 7], 0.5]


@pytest.mark.parametrize("case", ["ppo:fused", "dqn:eager", "dqn:modules"])
def test_two_half_batches_make_the_update_of_the_whole(two, case):
    assert agreed(two[f"averaged:{case}"])


def test_wrapping_decides_who_learns_together(two):
    main, other = two["wrapping"]
    assert main["together"] == other["together"]
    assert not set(main["apart"].values()) & set(other["apart"].values())
    assert main["error"] == other["error"]
    assert main["error"].startswith("SettingError: The ranks are learning with unlike agents")


def test_ppo_stops_early_on_every_rank_at_once(two):
    _, updates = agreed(two["ppo_by_hand"])
    assert 0 < updates < 3 * 9 * 2
