"""The real `huggingface_hub` client, against a stand-in."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml

from tests.hub import TOKEN, Hub

pytestmark = pytest.mark.full
TRAIN = "train dqn --population 1 --num-envs 2 --backend eager --total-timesteps 32 --seed 3"
# The client reads its address when it is imported, so the commands share a new process.
SERVE = """
import contextlib, io, json, os, sys
import agilerl, agilerl.cli
for line in sys.stdin:
    words, variables = json.loads(line)
    os.environ.update(variables)
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = agilerl.cli.main(words)
    print(json.dumps([status, out.getvalue(), err.getvalue()]), flush=True)
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharing")
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever).start()
        variables = {k: own for k, own in os.environ.items() if not k.startswith("HF_")}
        variables |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(folder / "home")}
        variables |= {"PYTHONPATH": str(Path(__file__).parents[2]), "HF_HUB_DISABLE_XET": "1"}
        variables |= {"HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, "-c", SERVE], cwd=folder, env=variables, **pipes
        ) as own:

            def command(line, token=TOKEN):
                print(json.dumps([line.split(), {"HF_TOKEN": token}]), file=own.stdin, flush=True)
                return json.loads(own.stdout.readline())

            hub.command, hub.folder = command, folder
            yield hub
        hub.shutdown()


def test_a_run_is_uploaded_only_when_asked_and_comes_back(hub):
    hub.requests.clear()
    assert hub.command(f"{TRAIN} --env-id CartPole-v1 --run-dir quiet")[0] == 0
    assert hub.requests == []

    status, _, errors = hub.command(f"{TRAIN} --env-id CartPole-v1 --run-dir loud --upload-model")

    assert status == 0, errors
    files = hub.repos["me/CartPole-v1-DQN-seed3"]
    assert files.keys() == {"README.md", "best.pt", "manifest.yaml", "replay.mp4", "winner.json"}
    assert files["best.pt"] == (hub.folder / "loud/best.pt").read_bytes()
    own = json.loads(hub.command("eval loud --json")[1])
    assert json.loads(hub.command("eval hf://me/CartPole-v1-DQN-seed3 --json")[1]) == own
    _, header, prose = files["README.md"].decode().split("---\n")
    assert (
        yaml.safe_load(header)["model-index"][0]["results"][0]["metrics"][0]["value"] == own["mean"]
    )
    assert "agilerl train manifest.yaml" in prose and "replay.mp4" in prose
    assert not any(TOKEN.encode() in f.read_bytes() for f in hub.folder.glob("loud/*.*"))
    start = "--checkpoint hf://me/CartPole-v1-DQN-seed3"
    assert hub.command(f"{TRAIN} --env-id CartPole-v1 {start}")[0] == 0


def test_a_strangers_manifest_imports_nothing(hub):
    hub.command(f"{TRAIN} --env-id tests.envs:Counting --run-dir own")
    status, out, errors = hub.command("push own team/counting --private --json")
    assert status == 0, errors
    assert "replay.mp4" not in json.loads(out)["files"] and hub.private["team/counting"]
    assert str(Path(__file__).parents[2]).encode() not in b"".join(
        hub.repos["team/counting"].values()
    )
    assert "not opened on a stranger's word" in hub.command("eval hf://team/counting")[2]
    assert ": 2 (95%" in hub.command("eval hf://team/counting --env-id tests.envs:Counting")[1]


def test_faults_get_a_plain_message(hub):
    status, _, errors = hub.command(f"{TRAIN} --env-id CartPole-v1 --run-dir no --upload-model", "")
    assert status == 2 and "hf auth login" in errors and not (hub.folder / "no").exists()
    line = f"{TRAIN} --env-id tests.envs:Counting --run-dir kept --upload-model --hf-entity team"
    status, _, errors = hub.command(line, "hf_wrong")
    assert status == 2 and "The run is saved. To try again: agilerl push" in errors
    assert "could not be downloaded" in hub.command("eval hf://no/such")[2]
    assert "named owner/name" in hub.command("eval hf://../../etc")[2]
