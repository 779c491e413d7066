"""The guards, on files and a loopback server that these tests set up."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from agilerl.coding import Job, Limits
from agilerl.coding._bubblewrap import Bubblewrap
from agilerl.coding._grading import reward_of, run_tests
from agilerl.errors import SandboxError
from tests.coders import needs_sandbox
from tests.task_folders import task_in

pytestmark = needs_sandbox
COPY_ALL = {"environment/Dockerfile": "FROM a\nWORKDIR /app\nCOPY . ."}


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    """Runs a command as the agent, grades it, and sees that nothing is left."""
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def run(command, files=None, rootfs=None, folders=None, **limits):
        task, sandbox = task_in(tmp_path, files), Bubblewrap(rootfs)
        sandbox.check([task])
        with sandbox.open(task, own := Limits(**limits)) as space:
            ran = space.run(Job(command, own.seconds, folders=folders or {}))
            reward = reward_of(run_tests(space, task, threading.Event()), task)
        assert not os.listdir(scratch)
        return ran, reward

    return run


def test_the_tests_see_the_agents_work(attempt):
    ran, reward = attempt("echo a > out; pwd; exit 3")
    assert (ran.status, ran.output, ran.cut_by, reward) == (3, "/app\n", None, 1)
    assert attempt("cat out")[1] == 0


def test_the_host_is_out_of_sight(attempt, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (home / "key").write_text("marker")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("MY_TOKEN", "marker")
    places = f"{home}/key ~/key {tmp_path}/task/tests/* /tests/* /solution/*"
    ran, _ = attempt(f"cat {places} /proc/*/environ; env")
    assert ran.output.count("No such file") == 5 and "marker" not in ran.output


def test_a_mount_does_not_show_the_tasks_in_it(attempt, tmp_path):
    (tmp_path / "tool").write_text("a tool")
    (tmp_path / ".git").mkdir()
    ran, _ = attempt("ls -A /mnt; echo x > /mnt/tool", folders={"/mnt": tmp_path})
    assert ran.output.startswith("scratch\ntool\nbash") and "Read-only" in ran.output


def test_there_is_no_network(attempt):
    with socket.create_server(("127.0.0.1", 0)) as server:
        ran, _ = attempt(
            f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}; cat /proc/net/route"
        )
    assert "Connection refused" in ran.output and ran.output.rstrip().endswith("IRTT")


def test_history_is_for_the_tests_alone(attempt):
    files = COPY_ALL | {"environment/.git/HEAD": "a", "environment/lib/.git/HEAD": "a"}
    files["tests/test.sh"] = "cat .git/* lib/.git/* | grep -cx aa > /logs/verifier/reward.txt"
    ran, reward = attempt(
        "find / -path /usr -prune -o -name .git -print 2>&-; mkdir .git; echo b > .git/x", files
    )
    assert (ran.output, reward) == ("", 1)


def test_links_that_the_agent_leaves_are_not_followed(attempt, tmp_path):
    (own := tmp_path / "own/.git").mkdir(parents=True)
    (own / "HEAD").write_text("mine")
    attempt(f"rm -r lib; ln -s {own.parent} lib", COPY_ALL | {"environment/lib/.git/HEAD": "a"})
    assert (own / "HEAD").read_text() == "mine"


def test_grading_starts_fresh(attempt):
    forge = "echo 1 > /logs/verifier/reward.txt; echo '{\"r\": 1}' > /logs/verifier/reward.json"
    linger = "(while :; do echo 1 > /logs/verifier/reward.json; sleep 0.01; done) &>/dev/null &"
    plant = "mkdir -p $(python3 -m site --user-site); cd $_; echo 'print(1)' > usercustomize.py"
    tests = {"tests/test.sh": "sleep 0.1; python3 -c 'print(0)' > /logs/verifier/reward.txt"}
    assert attempt(f"{forge}; {plant}; {linger}", tests)[1] == 0


@pytest.mark.parametrize(
    ("command", "limits", "cut_by"),
    [
        ("exec &>/dev/null; sleep 30", {"seconds": 0.2}, "time"),
        ("yes", {"output_mb": 0.1}, "output"),
        ("for n in $(seq 12); do sleep 30 & done; wait", {"processes": 8}, "processes"),
        (
            "for n in 1 2 3; do head -c 900K /dev/zero > $n; done",
            {"storage_mb": 1},
            "storage",
        ),
        (
            "for n in 1 2 3; do python3 -c 'x = b\"x\" * 2**25; input()' < <(sleep 9) & done; wait",
            {"memory_mb": 64},
            "memory",
        ),
    ],
    ids=lambda value: (
        value if value in ("time", "output", "processes", "storage", "memory") else ""
    ),
)
def test_a_limit_ends_the_job(attempt, command, limits, cut_by):
    ran, _ = attempt(command, **limits)
    assert (ran.status, ran.cut_by) == (None, cut_by) and len(ran.output) <= 4096


def test_memory_that_is_only_reserved_does_not_count(attempt):
    assert (
        attempt("python3 -c 'import mmap; mmap.mmap(-1, 2**28, mmap.MAP_PRIVATE)'", memory_mb=64)[
            0
        ].status
        == 0
    )


def test_a_task_may_live_among_the_systems_files(attempt):
    lines = "FROM a\nWORKDIR /usr/src/app\nCOPY a /usr/local/share/a\nCOPY a /top"
    files = {"environment/Dockerfile": lines, "environment/a": "a"}
    assert attempt("cmp /top /usr/local/share/a && cp /top out", files)[1] == 1
    assert not Path("/usr/src/app").exists()


def test_a_given_root_file_system(attempt, tmp_path):
    root = tmp_path / "root"
    programs = [shutil.which(name) for name in ("bash", "cat", "mkdir")]
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout.split()
    for path in {word.rstrip(":") for word in linked if word.startswith("/")} | {"/bin/bash"}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    for name in "app/given", "app/.git/HEAD", "opt/.git/HEAD", "opt/seen":
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("a")
    with pytest.raises(SandboxError, match="needs bash and python3"):
        attempt("", rootfs=root)
    shutil.copy(programs[0], root / "usr/bin/python3")
    (root / "usr/bin/python3").write_text("#!/bin/bash")
    ran, reward = attempt("cat given > out; shopt -s dotglob; echo * /opt/*", rootfs=root)
    assert (ran.output, reward) == ("given out /opt/seen\n", 1)
    assert not (root / "app/out").exists()


def test_without_a_sandbox_nothing_runs(command, tmp_path, monkeypatch):
    task_in(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    line = "train grpo --model any --tasks task --eval-tasks task"
    status, _, err = command(line)
    assert status == 2 and "There is no sandbox" in err
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no permission'; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    status, _, err = command(line)
    assert status == 2 and "user namespaces. It says: bwrap: no permission" in err
    assert not Path("runs").exists()
