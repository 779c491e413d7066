"""Coding tasks, written on the spot."""

TEST = """#!/bin/bash
if [ "$(cat out)" = a ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
"""
FILES = {
    "instruction.md": "Write a to out.\n",
    "task.toml": "",
    "environment/Dockerfile": "FROM debian\nWORKDIR /app\n",
    "tests/test.sh": TEST,
    "solution/solve.sh": "#!/bin/bash\necho a > out\n",
}


def write_task(folder, files=None):
    """`files` replace the usual ones. None leaves one out."""
    for name, content in (FILES | (files or {})).items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def write_tasks(folder, count=3, files=None):
    for n in range(count):
        write_task(folder / f"task-{n}", {"instruction.md": f"Task {n}."} | (files or {}))
    return folder


def task_in(folder, files=None):
    from agilerl.coding import read_tasks

    return read_tasks(write_task(folder / "task", files))[0]
