import runpy
from pathlib import Path

import pytest

TUTORIALS = Path(__file__).parent.parent / "tutorials"
#: The return that each must reach. Random play gets about 22 on CartPole, -45 on the grid and
#: -200 on MountainCar.
RETURNS = {
    "bandit": 0.9,  # the share of right labels, a third at random
    "classic_loop": 200,
    "curriculum": -180,
    "hand_written_loop": 80,
    "new_algorithm": 80,
    "offline": 200,
    "own_environment": -8,
    "speaker_listener": -55,  # and -80 at random
}
FULL = {"curriculum", "hand_written_loop", "new_algorithm", "offline", "speaker_listener"}
SCRIPTS = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.full] * (path.stem in FULL))
    for path in sorted(TUTORIALS.glob("*.py"))
    if path.stem not in ("connect_four", "word_game")  # which other tests run, for fewer steps
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_tutorial_runs_and_learns(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) >= RETURNS[script.stem]


@pytest.mark.full
def test_the_connect_four_tutorial_runs_briefly(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    score = runpy.run_path(str(TUTORIALS / "connect_four.py"))["main"](steps=512, games=8)
    assert [seat.games for seat in score.by_seat] == [4, 4]
    assert f"moving second: {score.by_seat[1]}" in capsys.readouterr().out
