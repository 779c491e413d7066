"""The manual builds, and its examples run.

A page's examples run in order, in one folder and one namespace. Every run is cut to a few steps.
"""

import importlib
import json
import re
import shlex
import shutil
import string
import subprocess
import sys
from pathlib import Path

import pytest

from agilerl.cli import _COMMANDS, _train, main
from agilerl.training import _loop, _resolve

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if BLOCK.search(path.read_text())
]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
#: What the pages' fragments take for granted.
GIVEN = """
import gymnasium as gym, numpy as np
import agilerl
from agilerl.algorithms import *
from agilerl.components import *
from agilerl.components.data import Transition
from agilerl.training.train_off_policy import train_off_policy
from agilerl.utils.utils import create_population, make_vect_envs

env = make_vect_envs("CartPole-v1", num_envs=16, should_async_vector=False)
spaces = observation_space, action_space = env.single_observation_space, env.single_action_space
net_config, INIT_HP, (obs, _) = None, {}, env.reset()
"""
FURTHER = {
    "algorithms/recurrent": "agent, starting = PPO(*spaces, recurrent=True), [0]",
    "algorithms/value-based": "PPO(*spaces).save_checkpoint('runs/ppo/best.pt')",
    "bandits": """
from sklearn.datasets import load_iris
from agilerl.wrappers.learning import BanditEnv
load_iris(as_frame=True).frame.rename(columns={"target": "species"}).to_csv("iris.csv", index=False)
env = BanditEnv(*load_iris(return_X_y=True))""",
    "environments": """
from agilerl.utils.probe_envs import PolicyEnv, check_q_learning_with_probe_env
from agilerl.wrappers.atari import Atari""",
    "language": """
from functools import partial
from torch.utils.data import DataLoader
from agilerl.data.torch_datasets import GeneralDataset
from tutorials.word_game import NETWORK, WordGame, records
records = partial(records, 64)""",
    "quick-start": "from tests.envs import Counting; make_my_env = lambda size: Counting(size)",
    "replay": "pop, steps = RainbowDQN.population(2, *spaces), 40; agent = pop[0]",
    "run-folder": "agilerl.evolve('ppo', 'CartPole-v1', run_dir='runs/first')",
}
#: Examples that are only parsed, by a piece of their text, with what they would need.
NOT_RUN = {
    'device="cuda"': "a GPU",
    "accelerator = Accelerator()": "a launcher, as in tests/ranks",
    "convert_checkpoint(": "a file of AgileRL's, as in test_convert.py",
    'from_pretrained("gpt2")': "a download",
    "population.all_below(": "100,000 steps by hand, as in tests/later",
    "agent.learn(experiences, ": "the reader's own loop",
    "# Starts as np.zeros": "the reader's own loop",
    '"runs/connect_four"': "the reader's own agents",
    "env.last()": "the reader's own game",
    "my-team": "the Hub, as in test_sharing.py",
    "agilerl dashboard": "a browser, as in tests/dashboard",
}


@pytest.fixture
def briefly(monkeypatch):
    pin_down, ending, begin = _resolve._pin_down, _loop.Ending, _loop._Loop.__post_init__

    def shorten(sections):
        training, steps = sections["training"], 2 if sections["llm"] or sections["data"] else 64
        training |= {
            "max_steps": steps,
            "evo_steps": steps,
            "pop_size": min(training["pop_size"], 2),
        }
        pin_down(sections)

    def with_short_generations(loop):
        loop.evo_steps = min(loop.evo_steps, 64)
        begin(loop)

    monkeypatch.setattr(_resolve, "_pin_down", shorten)
    monkeypatch.setattr(_loop, "Ending", lambda a, b, steps, c: ending(a, b, min(steps, 64), c))
    monkeypatch.setattr(_loop._Loop, "__post_init__", with_short_generations)


def run_command(words):
    if words[:1] == ["python"]:
        subprocess.run([sys.executable, *words[1:]], check=True)
    elif words[:1] == ["agilerl"]:
        assert main(words[1:] + ["--dry-run"] * (words[1] == "sweep")) == 0, words


def parse_command(words):
    """As far as its flags, which its help must have."""
    if words[1] == "train":
        _train.parse(words[2:])
    else:
        source = Path(importlib.import_module(f"agilerl.cli._{words[1]}").__file__).read_text()
        assert all(f'"{word}"' in source for word in words if word.startswith("--")), words


@pytest.mark.full
@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run(page, tmp_path, monkeypatch, briefly):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(ROOT / "configs", "configs")
    text, names = (ROOT / page).read_text(), {"__name__": "__main__"}
    text = re.sub(r"(resume .* --total-timesteps) \d+", r"\1 64", text)
    if "agilerl tasks" in text and not shutil.which("bwrap"):
        pytest.skip("needs Bubblewrap")
    if MODEL in text:
        from tests import coders, tiny_llm

        folder = tmp_path / "model"
        saved = (
            coders.saved(folder, (), string.printable)
            if "--tasks" in text
            else tiny_llm.saved(folder)
        )
        text = text.replace(MODEL, saved)
    exec(GIVEN + FURTHER.get(page.removeprefix("docs/").removesuffix(".md"), ""), names)
    for language, code in BLOCK.findall(text):
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                is_run = not any(piece in line for piece in NOT_RUN)
                (run_command if is_run else parse_command)(shlex.split(line, comments=True))
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
            monkeypatch.delitem(sys.modules, Path(file[1]).stem, raising=False)
        elif (compiled := compile(code, page, "exec")) and not any(p in code for p in NOT_RUN):
            exec(compiled, names)


@pytest.mark.full
def test_the_site_builds_with_no_broken_link(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Environment steps per member" in (tmp_path / "signatures.html").read_text()


@pytest.mark.parametrize("name", _COMMANDS)
def test_each_command_has_help_with_an_example(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"  agilerl {name}" in capsys.readouterr().out


def test_the_batch_jobs_command_can_be_retried(command):
    job = json.loads((ROOT / "configs/aws-batch.json").read_text())
    given = {f"Ref::{name}": own for name, own in (job["parameters"] | {"steps": "32"}).items()}
    line = " ".join(given.get(word, word) for word in job["containerProperties"]["command"])
    assert command(line)[0] == 0
    assert "Resuming after generation 1" in command(line)[1]
