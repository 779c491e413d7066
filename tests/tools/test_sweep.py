import csv
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from agilerl.runs.status import status_of

ROOT = Path(__file__).parents[2]
SMALL = "--population 1 --num-envs 2 --backend eager --total-timesteps 64 --evo-steps 32"
# Slurm's three commands, as far as submitit uses them. A job that is requeued runs again.
SLURM = {
    "sbatch": """#!/bin/sh
for script; do :; done
last=$(sed -n 's/^#SBATCH --array=0-\\([0-9]*\\).*/\\1/p' "$script")
cp "$script" job.sh
for task in $(seq 0 "${last:-0}"); do
  export SLURM_JOB_ID=7 SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0
  [ -n "$last" ] && export SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=$task
  sh job.sh
  if [ -e requeued ]; then mv requeued was-requeued; sh job.sh; fi
done >> slurm.log 2>&1 &
echo Submitted batch job 7""",
    "srun": '#!/bin/sh\nwhile [ ! -x "$1" ]; do shift; done\nexec "$@"',
    "sacct": "#!/bin/sh\necho 'JobID|State|NodeList'",
    "scontrol": "#!/bin/sh\ntouch requeued",
}
PREEMPTED = """
import os, signal, time
from tests.envs import Counting

class Env(Counting):
    def step(self, action):
        if not os.path.exists("signalled"):
            open("signalled", "w").close()
            os.kill(os.getppid(), getattr(signal, os.environ["SIGNAL"]))
            time.sleep(3)
        return super().step(action)
"""


@pytest.fixture(autouse=True)
def _importable(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "preempted.py").write_text(PREEMPTED)


def test_a_dry_run_prints_commands_in_which_text_stays_text(command, tmp_path):
    env = "a; rm $(x)/../'b"
    status, out, _ = command("sweep ppo dqn --seeds 4 5 --gamma 0.9 --dry-run --env-ids A-v0", env)
    commands = list(map(shlex.split, out.splitlines()))
    assert (status, len(commands), os.listdir()) == (0, 8, ["preempted.py"])
    assert commands[2][:7] == [
        "agilerl",
        "train",
        "ppo",
        f"--env-id={env}",
        "--gamma",
        "0.9",
        "--seed=4",
    ]
    folders = {Path(words[-2].removeprefix("--run-dir=")) for words in commands}
    assert len(folders) == 8 and {folder.parent for folder in folders} == {tmp_path / "runs/sweep"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gama 0.9", "Did you mean '--gamma'"),
        ("--seed 3", "Use --seeds"),
        ("--workers 0", "--workers is a whole number"),
        ("--seeds -1", "training.seed"),
        ("--num-seeds 9999 --env-ids A B", "at most 10,000"),
    ],
)
def test_bad_input_starts_nothing(command, flags, message):
    status, _, errors = command(f"sweep ppo --env-ids CartPole-v1 {flags}")
    assert status == 2 and message in errors and not os.path.exists("runs")


@pytest.mark.full
def test_a_failure_stops_no_other_run_and_a_rerun_skips_the_finished(command):
    line = f"sweep dqn --env-ids =Nothing-v0 tests.envs:Counting --num-seeds 2 --workers 2 {SMALL}"
    status, out, _ = command(line)
    assert status == 1 and "failed: Error:" in out
    with open("runs/sweep/results.csv") as file:
        assert list(csv.reader(file))[1:] == [
            ["dqn", "'=Nothing-v0", "0", "2", "", "", ""],
            ["dqn", "tests.envs:Counting", "2", "2", "2.0", "2.0", "2.0"],
        ]
    status, out, errors = command(line.replace("=Nothing-v0", "") + " --json")
    assert (status, json.loads(out)["results"][0]["mean"]) == (0, 2) and "Starting 0 of 2" in errors
    assert "began with other settings" in command(f"{line} --gamma 0.5")[2]


@pytest.mark.full
def test_sigterm_reaches_the_runs_and_a_rerun_resumes(command):
    line = f"sweep dqn --env-ids preempted:Env --num-seeds 1 {SMALL} --env-workers 0"
    words = [sys.executable, "-m", "agilerl", *line.split()]
    assert subprocess.run(words, env=os.environ | {"SIGNAL": "SIGTERM"}).returncode == 143
    (run,) = Path("runs/sweep").glob("*seed1")
    assert (status_of(run).state, status_of(run).generations) == ("dead", 1)
    assert command(line)[0] == 0 and status_of(run).generations == 2


@pytest.mark.full
def test_slurm_jobs_are_requeued_and_resume(command, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, script in SLURM.items():
        (tmp_path / "bin" / name).write_text(script + "\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("SIGNAL", "SIGUSR2")
    line = f"sweep dqn --env-ids preempted:Env --num-seeds 2 {SMALL} --env-workers 0 --json --slurm"
    assert "Slurm did not take the jobs" in command(line, "{partitoin: cpu}")[2]

    status, out, errors = command(line, "{partition: cpu, time: 5}")

    assert (status, json.loads(out)["results"][0]["finished"]) == (0, 2), errors
    assert os.path.exists("was-requeued")
    assert (
        "Resuming after generation 1"
        in next(Path("runs/sweep/logs").glob("*seed1.log")).read_text()
    )
    script = next(Path("runs/sweep/slurm").glob("*submission.sh")).read_text()
    assert "#SBATCH --partition=cpu" in script and "preempted" not in script
