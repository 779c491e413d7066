import json
import math
import subprocess
import sys
import time

import pytest

from agilerl.runs._folder import RunFolder
from agilerl.runs.status import status_of
from tests.run_folders import begun, finished


def test_a_run_is_running_until_its_lock_goes(tmp_path):
    folder, _ = begun(tmp_path / "run", [[1, 2], [3, 4], [5, 6]])
    with open(folder.path / "metrics.jsonl", "a") as file:
        file.write('{"generation": 4, "ste')
    status = status_of(folder.path)
    assert (status.state, status.steps, status.best_fitness) == ("running", 300, 6)
    assert status.seconds_left == 14  # 700 steps, at 100 in 2 seconds
    assert not status.warnings
    folder.close()
    status = status_of(folder.path)
    assert (status.state, status.seconds_left) == ("dead", None)


def test_a_failure_is_told_without_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    folder, pulse = begun(tmp_path / "run", [[1, 2]])
    with pytest.raises(ValueError, match="refused"), folder, pulse:
        raise ValueError("hf_0123456789 was refused")
    status = status_of(folder.path)
    assert (status.state, status.reason) == ("failed", "ValueError: <HF_TOKEN> was refused")


@pytest.mark.parametrize(
    ("fitnesses", "options", "warning"),
    [
        ([[1, 2], [3, math.nan]], {}, "Diverged: member 1 had"),
        ([[1, 1], [2, 2], [3, 3]], {"alike": True}, "Collapsed: the members have the same"),
        ([[0, 1], [90, 100], [5, 9], [3, 8], [2, 7]], {}, "fallen from 100 to 7"),
        ([[0, 0]] * 20, {}, "Stalled: the best fitness has not risen"),
        ([[0, 0]] * 40, {}, "Stalled: the best fitness has not risen"),
        ([[0, 1], [0, 99]] + [[80, 90], [85, 95]] * 15, {}, None),
        ([[0, 1]] + [[500, 500]] * 30, {}, None),
        ([[0, 1], [90, 100], [50, 70], [30, 80], [20, 75]], {}, None),
    ],
)
def test_troubles_are_pointed_out(tmp_path, fitnesses, options, warning):
    warnings = status_of(finished(tmp_path / "run", fitnesses, **options)).warnings
    assert [warning in text for text in warnings] == ([True] if warning else [])


def test_a_silent_run_has_stalled(tmp_path, monkeypatch):
    folder, _ = begun(tmp_path / "run", [[1, 2]])
    later = time.time() + 1200
    monkeypatch.setattr(time, "time", lambda: later)
    with folder:
        assert status_of(folder.path).warnings == ["Stalled: it has not taken a step for 20 min."]


@pytest.mark.parametrize("name", ["run.json", "manifest.yaml", "metrics.jsonl", "status.json"])
@pytest.mark.parametrize("content", [b"\xff\x00{\n", b"[1]\n", b"[" * 5000 + b"\n"])
def test_a_damaged_run_does_not_hide_the_others(command, tmp_path, name, content):
    finished(tmp_path / "runs/good")
    (finished(tmp_path / "runs/bad") / name).write_bytes(content)
    status, out, _ = command("status --json")
    bad, good = json.loads(out)
    assert (status, bad["state"], good["state"]) == (1, "damaged", "finished")
    assert name in bad["reason"]


def test_the_command(command, tmp_path):
    finished(tmp_path / "runs/a\x1b[2J")
    assert command("status")[:2] == (
        0,
        "run       state     algorithm  task     steps           left  best fitness\n"
        "a\\x1b[2J  finished  PPO        Maze-v0  200/200 (100%)  -     4\n",
    )
    begun(tmp_path / "runs/b", [[1, 2]])[0].close()
    status, out, _ = command("status runs/b")
    assert status == 1 and f"agilerl resume {tmp_path}/runs/b" in out
    (tmp_path / "empty").mkdir()
    assert command("status empty") == (2, "", "Error: empty is not a run folder, and holds none.\n")
    assert "does not exist" in command("status nowhere")[2]


def test_looking_at_a_run_does_not_keep_it_from_resuming(tmp_path):
    path = finished(tmp_path / "run")
    script = (
        "import sys; from agilerl.cli import main; from agilerl.runs._folder import RunFolder\n"
        "main(['status', sys.argv[1]]); print({'torch', 'numpy'} & set(sys.modules), flush=True)\n"
        "while True: RunFolder.is_in_use(sys.argv[1]); __import__('time').sleep(1e-4)"
    )
    with subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) as looking:
        try:
            imported = [looking.stdout.readline() for _ in range(3)][-1]
            for _ in range(300):
                RunFolder.open(path).close()
        finally:
            looking.kill()
    assert b"set()" in imported or imported == b"{'numpy'}\n"
