import csv
import json

import pytest

import agilerl
from tests.run_folders import finished


@pytest.fixture
def runs(tmp_path):
    for seed, last in enumerate([1, 2, 3]):
        finished(tmp_path / f"runs/slow{seed}", [[0, 0], [last, -9]], seed=seed, lr=0.1)
    finished(tmp_path / "runs/slow2-again", [[0, 0], [3, -9]], seed=2, lr=0.1)
    finished(tmp_path / "runs/fast", [[0, 5], [0, 7]], lr=0.5)
    finished(tmp_path / "runs/other", env="=$\\bad{$")
    return tmp_path / "runs"


def test_seeds_share_a_curve_with_its_interval(runs, command):
    curves = {c["label"]: c for c in json.loads(command("plot --json")[1])}
    assert curves.keys() == {"PPO lr=0.1", "PPO lr=0.5", "PPO"}
    slow = curves["PPO lr=0.1"]
    assert (slow["x"], slow["mean"]) == ([100, 200], [0, 2])
    assert slow["margin"] == pytest.approx([0, 4.303 / 3**0.5])
    assert json.loads(command("plot runs/fast --json --x seconds")[1])[0]["x"] == [2, 4]


def test_a_figure_has_a_panel_for_each_task(runs):
    (runs / "slow2/metrics.jsonl").write_text("damaged\n")
    with pytest.warns(UserWarning, match="slow2 is left out"):
        figure = agilerl.plot(runs, metric="losses/loss")
    assert [panel.get_title() for panel in figure.axes] == ["Maze-v0", "=$\\bad{$"]
    assert figure.axes[0].lines[0].get_ydata().tolist() == [1, 0.5]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_files_and_bad_input(runs, command, tmp_path):
    assert command("plot runs/fast") == (0, "Wrote plot.png\n", "")
    command("plot runs/other -o curves.csv")
    assert list(csv.reader(open(tmp_path / "curves.csv")))[1][0] == "'=$\\bad{$"  # noqa: SIM115
    assert "Did you mean 'fitness'" in command("plot --metric fitnes")[2]
    assert "must end in" in command("plot -o plot.docx")[2]
