import json
import shlex

import pytest
import torch

import agilerl
from agilerl.cli import main
from agilerl.errors import CheckpointError, RewardError, SettingError
from agilerl.llm._base import Base
from agilerl.runs._folder import RunFolder
from agilerl.training._llm_data import reward_by_row
from tests import tiny_llm as tiny
from tests.llm.test_envs import said

SMALL = {"population": 2, "steps": 4, "evo_steps": 2, "lora_r": 2, "seed": 0, "verbose": False}
POLICIES = ["grpo", "gspo", "cispo", "llm-ppo", "llm-reinforce"]
ROWS = [
    {key: row[key] for key in ("prompt", "answer", "chosen", "rejected")} for row in tiny.rows(20)
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.saved(tmp_path_factory.mktemp("model"))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_jsonl(tmp_path / "rows.jsonl", ROWS)


def evolve(algo, model, **options):
    own = {"reward": tiny.varied, "max_output_tokens": 3} if algo in POLICIES else {}
    defaults = SMALL | own | {"data": "rows.jsonl", "batch_size": 8, "model": model}
    return agilerl.evolve(algo, **defaults | options)


@pytest.mark.parametrize("algo", [*POLICIES, "sft", "dpo"])
def test_a_resumed_run_ends_as_an_unbroken_one(algo, model):
    whole = evolve(algo, model)
    resumed = agilerl.resume(evolve(algo, model, steps=2).run_dir, 4, verbose=False)
    assert resumed.steps == whole.steps == 4 and resumed.best_fitness == whole.best_fitness
    for ours, other in zip(resumed.population, whole.population, strict=True):
        assert torch.equal(tiny.weights(ours), tiny.weights(other))
    assert torch.equal(tiny.weights(agilerl.load(whole.run_dir)), tiny.weights(whole.best))


def test_the_command_and_a_chain_of_adapters(model, tmp_path, capsys):
    from peft import PeftModel

    (tmp_path / "own_rewards.py").write_text(
        "def score(completion, answer):\n    return answer in completion\n"
    )
    common = f"--model {model} --data rows.jsonl --population 2 --seed 1 --json --system '{{x}}'"
    first = "sft --total-timesteps 20 --learning-rate 3e-3 --lora-r 4 --run-dir sft"
    second = (
        "grpo --total-timesteps 1 --adapter sft --reward own_rewards:score --max-output-tokens 2"
    )
    fitness = []
    for command in first, f"{second} --run-dir grpo --save-model":
        assert main(shlex.split(f"train {command} {common}")) == 0
        fitness.append(json.loads(capsys.readouterr().out.splitlines()[-1])["best_fitness"])
    assert fitness[0] > -2 and fitness[1] == 1
    assert RunFolder.info(tmp_path / "grpo")["path"][:2] == [
        "Learning from 18 rows, 4 in a batch. Fitness is the mean reward of greedy answers on 2 "
        "held-out rows.",
        "Generating with transformers, for all members in one batch.",
    ]
    for folder in "best", "population/member_1":
        loaded = PeftModel.from_pretrained(tiny.model(), tmp_path / "grpo" / folder / "actor")
        assert loaded.peft_config["default"].r == 4
    assert main(["train", "grpo/manifest.yaml", "--run-dir", "again"]) == 0


def test_a_text_environment(model):
    options = {
        "env": "agilerl.utils.probe_envs_llm:GridNavigationEnv",
        "data": None,
        "reward": None,
    }
    options |= {"env_kwargs": {"grid_size": 3}, "max_turns": 2, "system": "move"}
    whole = evolve("llm-ppo", model, **options)
    resumed = agilerl.resume(evolve("llm-ppo", model, **options, steps=2).run_dir, 4, verbose=False)
    assert torch.equal(tiny.weights(resumed.population[1]), tiny.weights(whole.population[1]))
    assert 1 < whole.history[0].members[0].losses["completion_length"] <= 6


@pytest.mark.parametrize(
    ("algo", "row"),
    [
        ("sft", lambda n: {"messages": said(f"q{n}", "a", "r", "b")}),
        ("sft", lambda n: {"Instruction": f"q{n}", "Output": n}),
        ("dpo", lambda n: {"chosen": said(f"q{n}", "a"), "rejected": said(f"q{n}", "b")}),
        ("dpo", lambda n: {"prompt": said(f"q{n}"), "chosen": said("", "a")[1:], "rejected": "b"}),
        ("grpo", lambda n: {"prompt": said(f"q{n}"), "solution": n}),
    ],
)
def test_the_usual_layouts_of_rows(algo, row, model):
    result = evolve(algo, model, data=list(map(row, range(6))), population=1, steps=1, system="s")
    assert result.steps == 1 and result.history[0].members[0].losses["loss"] != 0


def test_a_reward_takes_columns_by_name_and_no_prompt_is_on_both_sides(model):
    seen = []

    def reward(tag, prompt, completion, unknown=5):
        seen.append((tag, prompt))
        return unknown

    rows = [{"question": f"q{n % 5}", "tag": n} for n in range(20)]
    options = {"population": 1, "steps": 1, "prompts": 16, "group_size": 1}
    with pytest.warns(UserWarning, match="group_size of 1"), pytest.warns(match="so far is 5"):
        assert evolve("grpo", model, data=rows, reward=reward, **options).best_fitness == 5
    assert sorted(seen) == [(row["tag"], row["question"]) for row in rows]
    assert not {prompt for _, prompt in seen[:16]} & {prompt for _, prompt in seen[16:]}


@pytest.mark.parametrize(
    ("reward", "refusal"),
    [
        (lambda prompt, response: 0, "'prompt' would be given the completion"),
        (lambda completion, levle: 0, "'levle' would be given the answer"),
        (lambda text, question: 0, "'question' would be given the answer"),
    ],
)
def test_a_reward_is_not_given_one_thing_under_anothers_name(reward, refusal):
    columns = ["prompt", "solution", "level"]
    with pytest.raises(SettingError, match=refusal):
        reward_by_row(reward, columns)
    assert reward_by_row(lambda text, solution, prompt: 0, columns)[1]


def test_modules_are_named_with_commas(model):
    best = evolve("sft", model, steps=1, population=1, target_modules="q_proj, v_proj").best
    assert best.actor.peft_config["actor"].target_modules == {"q_proj", "v_proj"}


def test_a_reward_that_fails_at_once_leaves_a_run_to_resume(model):
    with pytest.raises(RewardError, match=r"KeyError.*\n  At: .*rows\.jsonl, line \d+") as caught:
        evolve("grpo", model, reward=lambda completion: {}[0], run_dir="run")
    assert caught.value.__notes__[0].endswith("run', reward=...)")
    with pytest.raises(SettingError, match="Pass reward= again"):
        agilerl.resume("run")
    resumed = agilerl.resume("run", reward=tiny.varied, verbose=False)
    assert resumed.best_fitness == evolve("grpo", model).best_fitness


def test_changed_data_is_refused_on_a_resume(model, tmp_path):
    evolve("sft", model, run_dir="run", steps=1)
    tiny.write_jsonl(tmp_path / "rows.jsonl", ROWS[1:])
    with pytest.raises(CheckpointError, match="not what the run began with"):
        agilerl.resume("run", 2, verbose=False)


LONG = [*ROWS[:2], ROWS[0] | {"prompt": "a" * 200}]
GRPO = "grpo --reward tests.tiny_llm:varied"


@pytest.mark.parametrize(
    ("flags", "rows", "message"),
    [
        ("sft", [], "rows.jsonl has no rows"),
        (
            "sft",
            [{"text": "a", "answer": "b"}],
            "rows.jsonl has no column for the prompt: it has 'text'",
        ),
        (
            "sft",
            [{"instruction": "a", "input": "b", "output": "c"}],
            "both 'instruction' and 'input'",
        ),
        ("sft", [ROWS[0], {"prompt": "a"}], "rows.jsonl, line 2: 'answer' is missing"),
        ("sft", ROWS[:1], "can spare none"),
        ("sft", LONG, "rows.jsonl, line 3 has 210 tokens, and the context holds 128"),
        ("dpo --chosen-column best", ROWS, "Unknown column 'best'"),
        (f"{GRPO} --max-model-len 13", ROWS, "13 tokens, which leaves no room to answer"),
        (GRPO, [{"prompt": "a"}], "no column for the answer"),
        ("grpo", ROWS, "needs a reward"),
        ("grpo --reward rewards.py", ROWS, "write rewards:score"),
        ("grpo --reward json:JSONDecoder", ROWS, "Cannot call JSONDecoder"),
        ("sft --reward a:b", ROWS, "SFT does not use llm.reward"),
        ("sft --env-id CartPole-v1", ROWS, "remove environment"),
        ("sft --checkpoint x", ROWS, "use --adapter"),
        ("sft --adapter nothing", ROWS, "holds no adapter"),
        ("sft --split train", ROWS, "split cannot apply"),
        ("sft --lora-r 0", ROWS, "r must be a whole number"),
        ("sft --no-chat-template --system s", ROWS, "needs a chat template"),
        (f"{GRPO} --group-size 0", ROWS, "group_size must be"),
        (f"{GRPO} --num-generations 4", ROWS, "It is group_size here"),
        (f"{GRPO} --max-turns 2", ROWS, "remove llm.max_turns"),
        ("ppo --env-id CartPole-v1", ROWS, "remove data, llm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_before_the_model_loads(
    flags, rows, message, model, tmp_path, capsys, monkeypatch
):
    monkeypatch.delattr(Base, "named")
    tiny.write_jsonl(tmp_path / "rows.jsonl", rows)
    assert main(shlex.split(f"train {flags} --model {model} --data rows.jsonl --run-dir run")) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_long_rows_are_skipped_only_when_asked(model):
    with pytest.warns(UserWarning, match=r"1 of \d+ rows do not fit in 128 tokens \(row 21\)"):
        assert evolve("sft", model, data=[*ROWS, LONG[2]], skip_long=True, steps=1).steps == 1


@pytest.mark.full
def test_the_real_small_model_learns():
    from benchmarking.families.studies import llm as study
    from benchmarking.tasks import texts

    options = {"model": study.MODEL, "system": texts.SYSTEM, "lr": 5e-4, "batch_size": 16}
    options |= {"population": 2, "steps": 6, "evo_steps": 3, "max_output_tokens": 8, "seed": 0}
    data = texts.comparisons()[0]
    best = agilerl.evolve("grpo", data=data, reward=texts.names_it_first, **options).best
    (untrained,), tokenizer = study.population("GRPO", 1, 0)
    held_out = study._questions(tokenizer, 2, 0)
    assert untrained.test(held_out) < 0.1 and best.test(held_out) > 0.35
