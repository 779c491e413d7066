import json

import pytest

from tests import coders
from tests.ranks.test_launchers import ACCELERATE, isolated  # noqa: F401
from tests.task_folders import write_tasks


@pytest.mark.full
@coders.needs_sandbox
def test_two_ranks_share_the_tasks(isolated, tmp_path):  # noqa: F811
    model, tasks = coders.saved(tmp_path / "model"), write_tasks(tmp_path / "tasks", 4)
    flags = "--warm-start solutions --population 1 --total-timesteps 2 --evo-steps 2 --staleness 1"
    flags += " --group-size 2 --prompts 3 --max-turns 1 --max-output-tokens 1"
    flags += f" --model {model} --tasks {tasks} --run-dir {tmp_path}/run"
    isolated(f"{ACCELERATE} -m agilerl train grpo {flags}")
    rows = list(map(json.loads, (tmp_path / "run/attempts.jsonl").read_text().splitlines()))
    assert [row["step"] for row in rows] == [0] * (3 + 1) + [1] * 6 + [2] * (6 + 1)
    assert len({row["task"] for row in rows if row["step"] == 1}) == 3
