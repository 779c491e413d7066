import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch

import agilerl
from agilerl.algorithms import GRPO
from agilerl.cli import _COMMANDS, main
from agilerl.errors import CheckpointError, SandboxError, SettingError
from tests import coders, tiny_llm
from tests.coders import CALLS, needs_sandbox
from tests.task_folders import write_task, write_tasks

pytestmark = [needs_sandbox, pytest.mark.filterwarnings("ignore:Every reward so far")]
ROOT = Path(__file__).parents[2]
SMALL = {"max_output_tokens": 1, "max_turns": 1, "lora_dropout": 0.0, "lora_r": 4}
FLAGS = "--max-output-tokens 1 --max-turns 1 --population 1 --group-size 2 --batch-size 2 --seed 1"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return coders.saved(tmp_path_factory.mktemp("model"))


@pytest.fixture
def train(model, tmp_path):
    def run(algorithm="grpo", name="run", **settings):
        usual = {"model": model, "population": 1, "steps": 1, "seed": 1, "batch_size": 4, **SMALL}
        usual |= {} if algorithm == "llm-ppo" else {"group_size": 4}
        usual["tasks"] = settings.get("tasks") or write_tasks(tmp_path / "tasks")
        return agilerl.evolve(algorithm, run_dir=tmp_path / name, verbose=False, **usual | settings)

    return run


def attempts_of(run_dir, phase="training", name="attempts"):
    rows = map(json.loads, Path(run_dir, f"{name}.jsonl").read_text().splitlines())
    return [row for row in rows if row["phase"] == phase]


@pytest.mark.full
@pytest.mark.parametrize(("algorithm", "staleness"), [("grpo", 0), ("gspo", 1), ("llm-ppo", 0)])
def test_it_learns_which_command_solves_the_task(train, algorithm, staleness):
    groups = {} if algorithm == "llm-ppo" else {"group_size": 16}
    result = train(
        algorithm, steps=8, evo_steps=4, lr=5e-3, batch_size=16, staleness=staleness, **groups
    )
    rows = attempts_of(result.run_dir)
    first, last = ([row["reward"] for row in rows if row["step"] == step] for step in (1, 8))
    assert sum(first) <= 3 and sum(last) >= 8 and result.best_fitness == 1
    assert max(row["lag"] for row in rows) <= staleness
    assert staleness or result.history[-1].members[0].losses["sampler_gap"] < 1e-4


@pytest.mark.full
def test_a_population_evolves_and_resumes_exactly(train):
    settings = {"population": 2, "evo_steps": 1, "lr": 1e-3, "group_size": 2, "batch_size": 2}
    settings["space"] = {"temperature": {"min": 0.9, "max": 1.2}}
    whole = train(steps=2, name="whole", warm_start="solutions", **settings)
    part = train(warm_start="solutions", **settings)
    resumed = agilerl.resume(part.run_dir, 2, verbose=False)
    assert len(attempts_of(part.run_dir, "warm start")) == 2
    for name in "task", "member", "segments":
        rows = (
            [row[name] for row in attempts_of(own.run_dir, name="transcripts")]
            for own in (whole, resumed)
        )
        assert next(rows) == next(rows)
    assert torch.equal(*(tiny_llm.weights(own.population[1]) for own in (whole, resumed)))
    assert agilerl.evaluate(part.run_dir).unit == "task"
    (tasks := part.run_dir.parent / "tasks").joinpath("task-0/tests/more").write_text("")
    with pytest.warns(UserWarning, match="tests have changed"):
        agilerl.resume(part.run_dir, verbose=False)
    write_tasks(tasks, 9)
    with pytest.warns(UserWarning, match="did not hold out"):
        agilerl.evaluate(part.run_dir)
    with pytest.raises(CheckpointError, match="not those that the run began with"):
        agilerl.resume(part.run_dir, 3, verbose=False)


def test_attempts_without_a_reward_are_in_no_group(train, tmp_path, monkeypatch):
    # Only an attempt that has not run a command is graded.
    tests = {"tests/test.sh": "[ -e out ] || echo 0.5 > /logs/verifier/reward.txt"}
    seen, learn = [], GRPO._learn
    monkeypatch.setattr(GRPO, "_learn", lambda *given: seen.extend(given[1]) or learn(*given))
    folders = {
        "tasks": write_task(tmp_path / "odd", tests),
        "eval_tasks": write_task(tmp_path / "held"),
    }
    with pytest.warns(UserWarning, match="odd ended as no_reward, and is left out.*wrote neither"):
        result = train(**folders, group_size=8, batch_size=8, max_output_tokens=6)
    rewards = [row["reward"] for row in attempts_of(result.run_dir)]
    assert None in rewards and result.history[0].members[0].score == 0.5
    assert [episode[-1].reward for episode in seen[0]] == [0.5] * rewards.count(0.5)


def test_stale_attempts_get_capped_weights(train, tmp_path, monkeypatch):
    from agilerl.losses import _tokens

    caps, weigh = [], _tokens.capped_weights
    monkeypatch.setattr(
        _tokens, "capped_weights", lambda *given: caps.append(given[2]) or weigh(*given)
    )
    # The second batch's harnesses ask at once, and so before the first has been learned from.
    tests = {"tests/test.sh": "sleep 0.5; echo 1 > /logs/verifier/reward.txt"}
    tasks = write_tasks(tmp_path / "slow", 2, tests)
    result = train(
        tasks=tasks,
        steps=3,
        evo_steps=3,
        staleness=1,
        importance_cap=1.5,
        group_size=2,
        batch_size=2,
    )
    lags = [row["lag"] for row in attempts_of(result.run_dir)]
    assert caps == [1.5] * 3 and len(lags) == 6 and (lags[0], max(lags)) == (0, 1)


@pytest.mark.full
def test_a_warm_start_teaches_and_screening_keeps_what_is_left_to_learn(train, tmp_path):
    tasks, held = write_tasks(tmp_path / "mixed", 1), write_task(tmp_path / "held")
    for name, reward in ("never", 0), ("always", 1):
        write_task(tasks / name, {"tests/test.sh": f"echo {reward} > /logs/verifier/reward.txt"})
    warm = {"tasks": tasks, "eval_tasks": held, "warm_start": "solutions"}
    sections = {"algorithm": "grpo", "tasks": {"warm_epochs": 3, "warm_lr": 5e-3}}
    first = train(sections, **warm, screen=6)
    assert {row["task"] for row in attempts_of(first.run_dir)} == {"task-0"}
    assert [row["reward"] for row in attempts_of(first.run_dir, "held-out") if not row["step"]] == [
        1
    ]
    assert train(sections, "second", **warm | {"warm_start": first.run_dir}).best_fitness == 1
    with pytest.raises(SettingError, match="Of 1, 1 were never solved"):
        train(name="third", tasks=tasks / "never", eval_tasks=held, screen=2)


@pytest.mark.full
def test_mini_swe_agents_attempts_are_trained_on(train, tmp_path):
    model = coders.saved(tmp_path / "caller", CALLS, "0")
    tests = {"tests/test.sh": "echo $((RANDOM)) > /logs/verifier/reward.txt"}
    settings = {"model": model, "harness": "mini-swe-agent", "group_size": 2, "batch_size": 2}
    result = train(
        **settings, tasks=write_tasks(tmp_path / "any", 2, tests), max_turns=3, max_output_tokens=4
    )
    rows = attempts_of(result.run_dir, name="transcripts")
    roles = {m["role"] for row in rows for own in row["segments"] for m in own["messages"]}
    assert "tool" in roles and all(row["reward"] is not None for row in rows)
    assert result.history[0].members[0].losses["sampler_gap"] < 1e-4
    assert any(w.any() for name, w in result.best._adapters.trained.items() if "lora_B" in name)


def test_a_harness_that_cannot_start_is_refused_at_once(train, tmp_path):
    with pytest.warns(UserWarning), pytest.raises(SandboxError, match="nothing: command not found"):
        train(harness="nothing --at all", steps=99, group_size=2, batch_size=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("dpo", "DPO does not use tasks"),
        ("grpo --data rows.jsonl", "remove --data"),
        ("grpo --reward a:b", "does not use llm.reward"),
        ("grpo --harness shel", "Did you mean 'shell'"),
        ("grpo --harness mini-swe-agent --warm-start solutions", "Only the shell harness"),
        ("grpo --warm-start nowhere", "has no transcripts.jsonl"),
        ("grpo --tasks.warm-epochs 2", "not used without tasks.warm_start"),
        ("grpo --sandbox none", "Unknown sandbox"),
        ("grpo --mount ~", "your home"),
        ("grpo --staleness -1", "tasks.staleness"),
        ("grpo --tool-parser qwen3-coder", "does not fit"),
    ],
)
def test_bad_settings_are_refused(command, model, tmp_path, flags, cause):
    write_tasks(tmp_path / "tasks")
    status, _, err = command(f"train {flags} --model {model} --tasks tasks")
    assert status == 2 and cause in err


def test_check_and_status(command, model, tmp_path):
    write_tasks(tmp_path / "tasks")
    line = f"grpo --model {model} --tasks tasks {FLAGS} --total-timesteps 1 --holdout 0.3"
    status, out, _ = command(f"check {line} --screen 4")
    assert status == 0 and os.listdir() == ["tasks"]
    assert re.search("is shell, in bubblewrap.* parser hermes(?s:.*)attempts ended", out)
    assert command(f"train {line}")[0] == 0
    assert re.search(r"GRPO +tasks .*\n.*ended so: \d \w+.* differ by", command("status")[1])
    (own,) = json.loads(command("status --json")[1])
    assert sum(own["endings"].values()) == 3 and own["sampler_gap"] < 1e-4


@pytest.mark.full
def test_ctrl_c_leaves_nothing_behind_and_the_run_resumes(command, model, tmp_path):
    write_tasks(tmp_path / "tasks")
    (scratch := tmp_path / "scratch").mkdir()
    (gate := tmp_path / "gate").mkdir()
    harness = f"python3 /agilerl/shell.py; test ! -e {gate}/closed || sleep 600"
    words = f"train grpo --model {model} --tasks tasks {FLAGS} --max-turns 9 --mount gate".split()
    words += [
        *["--total-timesteps", "999", "--evo-steps", "1", "--run-dir", "run", "--harness"],
        harness,
    ]
    env = os.environ | {"TMPDIR": str(scratch)}
    # A shell starts a job in the background with SIGINT ignored, and children inherit that.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    line = [sys.executable, "-m", "agilerl", *words]
    with subprocess.Popen(line, env=env, preexec_fn=heeding) as process:
        try:
            while "sleep" not in (inside := family(process)).values():
                assert process.poll() is None
                if Path("run/state.safetensors").exists():
                    (gate / "closed").touch()
                time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert not any(p.is_running() for p in inside) and not list(scratch.glob("agilerl*"))
    (gate / "closed").unlink()
    done = len(Path("run/metrics.jsonl").read_text().splitlines())
    assert command(f"resume run --total-timesteps {done + 1}")[0] == 0
    assert [row["step"] for row in attempts_of("run")] == sorted([*range(1, done + 2)] * 2)


def family(process):
    """Its descendants, with their names."""
    found = psutil.Process(process.pid).children(recursive=True)
    return {p: p.info["name"] for p in psutil.process_iter(["name"]) if p in found}


def test_the_skills_name_only_commands_and_flags_that_exist(capsys):
    skills = sorted(ROOT.glob(".agents/skills/*/SKILL.md"))
    assert len(skills) == 5
    for path in skills:
        text = path.read_text()
        assert text.startswith(f"---\nname: {path.parent.name}\ndescription: ")
        assert (ROOT / ".claude/skills" / path.parent.name / "SKILL.md").read_text() == text
        assert all((ROOT / name).exists() for name in re.findall(r"`((?:docs|configs)/\S+)`", text))
        lines = re.findall(r"`agilerl ([^`]+)`", text)
        assert lines
        for name, *words in map(shlex.split, lines):
            assert name in _COMMANDS
            with pytest.raises(SystemExit):
                main([name, "--help"])
            flags = re.findall(r"--[\w-]+", capsys.readouterr().out)
            assert all(word in flags for word in words if word.startswith("--")), (name, words)
