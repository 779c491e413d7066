import json
import re
from pathlib import Path

import pytest

from agilerl.coding import Graded, Limits, Ran, read_tasks
from agilerl.coding._dockerfile import layout_of
from agilerl.coding._grading import reward_of
from agilerl.coding._tasks import split
from agilerl.errors import TaskError
from tests.coders import needs_sandbox
from tests.task_folders import TEST, task_in, write_task, write_tasks

DOCKERFILE = "environment/Dockerfile"


def test_a_task_is_read_as_harbor_defines_it(tmp_path):
    settings = """version = "1.0"
        [metadata]
        anything = [1, 2]
        [agent]
        timeout_sec = 12
        [environment]
        cpus = 1
        memory = "1.5G"
        storage_mb = 7
        env = {A = "${UNSET_HERE:-usual}", HOME = "${HOME:-/nowhere}"}
    """
    instruction = "<!-- the CANARY string -->\r\n# canary\r\n\r\nDo it.\r\n# canary\r\n"
    files = {"task.toml": "\ufeff" + settings, "instruction.md": instruction.encode("utf-16")}
    task = task_in(tmp_path, files)
    assert task.instruction == "Do it.\n# canary"
    assert Limits().of(task) == Limits(seconds=12, memory_mb=1536, storage_mb=7)
    assert task.settings.environment.env == {"A": "usual", "HOME": "/nowhere"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("task.toml", "[agent\n", "task.toml is not valid TOML"),
        ("task.toml", None, "task.toml is missing"),
        ("task.toml", "[agent]\ntimeout_sec = 'soon'", "task.toml: agent.timeout_sec should be"),
        ("task.toml", "agent = 3", "task.toml: agent should be"),
        ("task.toml", "[verifier]\ntimeout_sec = -1", "verifier.timeout_sec should be greater"),
        ("task.toml", "[environment]\nmemory = 'lots'", "environment.memory should be a size"),
        ("task.toml", "[verifier.env]\nKEY = '${KEY}'", "verifier.env.KEY needs a default"),
        ("task.toml", "[[steps]]\nname = 'one'", "task.toml: steps is not supported"),
        ("instruction.md", " \n", "instruction.md is empty"),
        ("instruction.md", "é".encode("cp1252"), "instruction.md is not UTF-8"),
        ("instruction.md", "x" * 100_001, "instruction.md is over"),
        ("tests/test.sh", None, "test.sh is missing"),
        ("tests/test.sh", "#!/bin/bash\r\n", "test.sh was saved for Windows"),
        (DOCKERFILE, None, "environment is missing"),
        (DOCKERFILE, "FROM a\n\nRUN apt-get \\\n install", "Dockerfile, line 3: RUN needs a build"),
        (DOCKERFILE, "FROM a\nFROM b", "line 2: a second FROM"),
        (DOCKERFILE, "FROM a\nWORKDIR /", "works in /, which is read-only"),
        (DOCKERFILE, "FROM a\nCOPY --from=b x y", "COPY with --from"),
        (DOCKERFILE, "FROM a\nCOPY ../tests /app", "tests is not in"),
        ("environment/docker-compose.yaml", "", "needs containers"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_task_names_its_file_and_key(tmp_path, name, content, cause):
    with pytest.raises(TaskError, match=cause):
        layout_of(task_in(tmp_path, {name: content}))


def test_a_misspelt_key_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="agent.timeout is not read. Did you mean timeout_sec"):
        task_in(tmp_path, {"task.toml": "[agent]\ntimeout = 3"})


def test_files_are_copied_by_dockers_rules(tmp_path):
    lines = 'from a\nWORKDIR /srv\nworkdir app\nENV A=1 B="x y"\nCOPY a.txt b.txt\nCOPY *.txt /t\n'
    lines += 'COPY src/ \\\n # a comment\n ./\nCOPY ["a.txt", "/my docs/"]\nCMD ["bash"]'
    names = "a.txt", "c.txt", "src/lib/x.py", "src/x.key", "src/open.key"
    files = {f"environment/{name}": "" for name in names} | {DOCKERFILE: lines}
    layout = layout_of(
        task_in(tmp_path, files | {"environment/.dockerignore": "**/*.key\n!*/open*"})
    )
    assert (layout.workdir, layout.env["A"], layout.env["B"]) == ("/srv/app", "1", "x y")
    assert [str(place) for path, place in layout.copies if path.is_file()] == [
        *("/srv/app/b.txt", "/t/a.txt", "/t/c.txt", "/srv/app/lib/x.py", "/srv/app/open.key"),
        "/my docs/a.txt",
    ]


def test_variables_and_modes_need_no_build(tmp_path):
    lines = 'ARG B=b\nFROM $B\nENV PATH="/${B}in:$PATH" C=${D:-e}\nCOPY --link --chmod=750 x $B/'
    layout = layout_of(task_in(tmp_path, {DOCKERFILE: lines, "environment/x": ""}))
    assert layout.env["PATH"].startswith("/bin:/usr/local/sbin") and layout.env["C"] == "e"
    assert {str(place): mode for place, mode in layout.modes.items()} == {"/app/b/x": 0o750}


def test_a_link_cannot_bring_in_the_hosts_files(tmp_path):
    task = task_in(tmp_path, {DOCKERFILE: "FROM a\nCOPY answers ."})
    (task.path / "environment/answers").symlink_to("../solution")
    with pytest.raises(TaskError, match="is a link that leads out"):
        layout_of(task)


def test_held_out_tasks_are_apart(tmp_path):
    train, held = split(tasks := read_tasks(write_tasks(tmp_path, 10)), 0.2)
    assert len(held) == 2 and sorted(train + held, key=tasks.index) == tasks
    with pytest.raises(TaskError, match="--eval-tasks"):
        split(tasks[:1], 0.2)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"reward.txt": b" 0.5\n"}, 0.5),
        ({"reward.txt": b"0", "reward.json": b'{"speed": 3, "reward": 1}'}, 1),
        ({"reward.json": b'{"passed": 0.25}'}, 0.25),
        ({}, "wrote neither"),
        ({"reward.txt": b""}, "no finite number"),
        ({"reward.txt": b"nan"}, "no finite number"),
        ({"reward.txt": b"PASS"}, "wrote 'PASS' to reward.txt"),
        ({"reward.json": b'{"reward": "1"}'}, "no finite number"),
        ({"reward.json": b'{"a": 1, "b": 0}'}, "several numbers"),
    ],
)
def test_a_reward_is_a_number_or_an_error(tmp_path, files, expected):
    graded, task = Graded(Ran(0, ""), files), task_in(tmp_path)
    if isinstance(expected, str):
        with pytest.raises(TaskError, match=f"test.sh .*{expected}"):
            reward_of(graded, task)
    else:
        assert reward_of(graded, task) == expected


@needs_sandbox
def test_the_example_tasks_are_sound(command):
    status, out, _ = command("tasks check", Path(__file__).parents[2] / "configs/tasks")
    assert status == 0 and "5 of 5 tasks are sound" in out


@needs_sandbox
def test_each_unsound_task_is_named(command, tmp_path):
    faults = {
        "always": {"tests/test.sh": "echo 1 > /logs/verifier/reward.txt"},
        "built": {DOCKERFILE: "FROM a\nRUN make"},
        "good": {"tests/test.sh": TEST.replace("echo 1", "echo 0.9999999999999999")},
        "silent": {"tests/test.sh": "echo oops"},
        "unsolved": {"solution/solve.sh": None},
        "wrong": {"solution/solve.sh": "#!/usr/bin/env python3\nprint('py', 'ran')"},
    }
    for name, files in faults.items():
        write_task(tmp_path / "tasks" / name, files)
    status, out, _ = command("tasks check tasks --json")
    problems = {own["name"]: own["problem"] for own in json.loads(out)}
    assert status == 1 and problems.pop("good") is None
    causes = (
        "nothing scores 1",
        "RUN needs a build",
        "ends: oops",
        "no solution",
        "0, not 1.* py ran",
    )
    for problem, cause in zip(problems.values(), causes, strict=True):
        assert re.search(cause, problem)
