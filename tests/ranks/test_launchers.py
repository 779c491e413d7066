"""The real launchers, whose ports listen on every interface, so each gets a network of its own."""

import json
import shlex
import subprocess
import sys

import pytest

from agilerl.errors import SettingError
from agilerl.ranks._world import join
from agilerl.runs._folder import RunFolder
from tests.ranks.jobs import Rank, environment

# Without `ip`, which may not be installed: SIOCSIFFLAGS with IFF_UP, IFF_LOOPBACK and IFF_RUNNING.
LOOPBACK_UP = (
    "import fcntl, socket, struct; "
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x49))"
)
PYTHON = shlex.quote(sys.executable)
RENDEZVOUS = "--main_process_ip 127.0.0.1 --main_process_port 29511"
ACCELERATE = f"{PYTHON} -m accelerate.commands.launch --multi_gpu --num_processes 2 {RENDEZVOUS}"
TRAIN = "train ppo --env-id CartPole-v1 --population 3 --num-envs 2 --learn-step 32 --evo-steps 32"


@pytest.fixture
def isolated(tmp_path):
    """Runs shell commands where loopback is the only interface, and returns their output."""

    def command(script):
        return ["unshare", "-rn", "sh", "-ec", f"{PYTHON} -c {shlex.quote(LOOPBACK_UP)}\n{script}"]

    def run(script, **variables):
        shell = Rank.start(command(script), tmp_path / "job", environment(**variables))
        try:
            assert shell.wait() == 0, shell.output
        finally:
            shell.end()
        return shell.output

    try:
        subprocess.run(command("true"), check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a network namespace")
    return run


def results(output, name):
    pairs = (json.loads(line[7:]) for line in output.splitlines() if line.startswith("RESULT "))
    return [value for key, value in pairs if key == name]


@pytest.mark.full
def test_the_command_trains_under_accelerate_and_resumes_under_torchrun(isolated, tmp_path):
    output = isolated(
        f"{ACCELERATE} -m agilerl {TRAIN} --total-timesteps 64 --run-dir run --json\n"
        f"{PYTHON} -m torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 "
        "-m agilerl resume run --total-timesteps 96 --json"
    )
    summaries = [json.loads(line) for line in output.splitlines() if line.startswith('{"best')]
    assert [summary["steps"] for summary in summaries] == [64, 96]
    info = RunFolder.info(tmp_path / "job" / "run")
    assert (info["ranks"], "exact_resume" in info) == (2, False)


@pytest.mark.full
def test_an_unchanged_script_trains_on_two_machines(isolated):
    def machine(number):
        script = "-m tests.ranks.scenarios hand_written trained:dqn:3"
        launch = f"{ACCELERATE} --num_machines 2 --machine_rank {number} {script}"
        return f"(mkdir m{number}; cd m{number}; {launch} > ../m{number}.log)"

    script = f"{machine(1)} &\n{machine(0)}\nwait $!\ncat m0.log m1.log"
    output = isolated(script, ACCELERATE_USE_CPU="true")
    assert results(output, "ranks") == [[0, 2], [1, 2]]
    for name, key in ("hand_written", "evolved"), ("trained:dqn:3", "runs"):
        first, second = results(output, name)
        assert first[key] == second[key]


@pytest.mark.full
def test_the_death_of_the_rank_that_holds_the_rendezvous_is_named(isolated):
    script = f"{PYTHON} -m tests.ranks.scenarios fault:SIGKILL:0"
    place = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29511}
    output = isolated(f"RANK=0 {script} &\nRANK=1 {script} || echo status $?", **place)
    assert "RankError: Rank 0 has died or frozen" in output
    assert "status 1" in output


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "WORLD_SIZE is 2, but RANK is not set"),
        ({"WORLD_SIZE": "two"}, "WORLD_SIZE must be a whole number"),
        ({"AGILERL_DISTRIBUTED": "no"}, "AGILERL_DISTRIBUTED must be 0 or 1"),
        ({"AGILERL_RANK_TIMEOUT": "soon"}, "AGILERL_RANK_TIMEOUT must be at least 2"),
    ],
)
def test_a_bad_launch_is_refused(variables, message, monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    for name, value in ({"WORLD_SIZE": "2"} | variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SettingError, match=message):
        join()


def test_a_process_can_opt_out(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("AGILERL_DISTRIBUTED", "0")
    assert join().size == 1
