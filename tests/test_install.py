"""The project as users get it: built, installed away from the checkout, and run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full
ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_runs_the_main_job(source, tmp_path):
    clone, scripts = tmp_path / "clone", tmp_path / "venv" / "bin"
    run("git", "clone", "--quiet", ROOT, clone, cwd=tmp_path)
    requirement = f"git+{clone.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, cwd=clone)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", scripts.parent, cwd=tmp_path)
    run(scripts / "pip", "install", "-c", ROOT / "constraints.txt", requirement, cwd=tmp_path)
    shutil.rmtree(clone)

    arguments = (
        "train ppo --env-id CartPole-v1 --population 4 --total-timesteps 30000 --seed 0 --json"
    )
    summary = json.loads(
        run(scripts / "agilerl", *arguments.split(), cwd=tmp_path).splitlines()[-1]
    )
    assert summary["steps"] >= 30_000
    assert summary["best_fitness"] > 150
    shutil.rmtree(scripts.parent)
