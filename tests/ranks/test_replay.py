import pytest

from tests.ranks.jobs import started
from tests.ranks.replay_job import trained


@pytest.mark.full
def test_prioritised_n_step_replay_resumes_on_the_same_ranks_and_on_fewer(tmp_path):
    with started(2, tmp_path, "-m", "tests.ranks.replay_job") as ranks:
        results = [rank.results() for rank in ranks]
    for members in "3", "1":  # spread over the ranks, and trained by both
        runs = [own[members] for own in results]
        assert all(whole == resumed for whole, resumed in runs)
        (weights, rows), (same, other_rows) = (whole for whole, _ in runs)
        assert weights == same
        assert len({priority for *_, priority in rows}) > 20
        with pytest.warns(UserWarning, match="had 2 ranks and now has 1"):
            _, dealt = trained(int(members), tmp_path / "rank0" / f"whole{members}")
        assert sorted(dealt) == sorted(rows + other_rows)
