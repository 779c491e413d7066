"""No launcher runs here, so the ranks must end the job themselves."""

import os
import signal

import pytest

from tests.ranks import scenarios
from tests.ranks.jobs import run_scenarios, started

full = pytest.mark.full


def job(size, folder, *calls, patience=8):
    arguments = "-m", "tests.ranks.scenarios", *calls
    return started(size, folder, *arguments, AGILERL_RANK_TIMEOUT=patience)


@pytest.mark.parametrize(
    ("how", "culprit", "members", "message"),
    [
        ("raise", 1, 4, "Rank 1 raised ConnectionError: the simulator went away"),
        pytest.param("SIGKILL", 0, 1, "Rank 0 has died or frozen", marks=full),
        pytest.param("SIGKILL", 1, 4, "Rank 1 has died or frozen", marks=full),
        pytest.param("SIGSTOP", 1, 1, "Rank 1 has died or frozen", marks=full),
        pytest.param("block", 1, 4, "Rank 1 has frozen: it has been blocked", marks=full),
    ],
)
def test_a_fault_ends_the_job_names_the_rank_and_leaves_a_run_that_resumes(
    how, culprit, members, message, tmp_path, monkeypatch
):
    with job(2, tmp_path, f"fault:{how}:{culprit}:{members}") as ranks:
        survivor = ranks[1 - culprit]
        assert survivor.wait() == 1
        assert f"RankError: {message}" in survivor.output
        if how == "SIGSTOP":
            os.kill(ranks[culprit].process.pid, signal.SIGCONT)
        assert ranks[culprit].wait() != 0
        assert not any(rank.left_processes() for rank in ranks)
    monkeypatch.chdir(tmp_path / "rank0")
    with pytest.warns(UserWarning, match="had 2 ranks and now has 1"):
        assert scenarios.fault("none", 0, members) == 2


@full
def test_a_rank_that_is_busy_elsewhere_is_ended_too(tmp_path):
    with job(2, tmp_path, "killed_elsewhere", patience=3) as (survivor, _):
        assert survivor.wait() == 1
        assert "Error: Rank 1 has died or frozen" in survivor.output


@full
def test_a_rank_that_stops_learning_early_is_named(tmp_path):
    with job(2, tmp_path, "one_more_lesson") as (waiting, _):
        assert waiting.wait() == 1
        assert "RankError: Rank 1 left its script while rank 0 still needed it" in waiting.output


@full
def test_rollouts_of_unlike_lengths_are_named(tmp_path):
    with job(2, tmp_path, "unlike_rollouts") as ranks:
        for rank in ranks:
            assert rank.wait() == 1
            assert "RankError: Rank 0 made fewer updates than rank 1" in rank.output


@full
def test_a_rank_that_finishes_first_is_no_fault(tmp_path, monkeypatch):
    monkeypatch.setenv("AGILERL_RANK_TIMEOUT", "3")
    assert run_scenarios(2, tmp_path, "linger:1:8") == {"linger:1:8": [False, False]}
