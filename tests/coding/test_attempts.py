from contextlib import closing

import pytest

from agilerl.coding import Limits
from agilerl.coding._attempt import Attempts
from agilerl.coding._bubblewrap import Bubblewrap
from agilerl.coding._harnesses import make_harness
from agilerl.coding._proxy import Proxy
from agilerl.coding._template import Template
from tests.coders import Scripted, block, call, needs_sandbox, tokenizer
from tests.task_folders import task_in

pytestmark = needs_sandbox
SHELL, SOLVES = "python3 /agilerl/shell.py", (block("echo a > out; echo said"), "Done.")


@pytest.fixture
def attempt(tmp_path):
    def make(harness, policy=None, files=None, takes_tools=True, **limits):
        sandbox, task = Bubblewrap(), task_in(tmp_path, files)
        own = make_harness(harness, sandbox, takes_tools=takes_tools)
        with closing(Proxy(Template(tokenizer()))) as proxy:
            attempts = Attempts(sandbox, own, proxy, Limits(**limits), max_turns=3, retries=1)
            return attempts.make(task, policy or Scripted(*SOLVES))

    return make


def test_the_shell_harness_shows_the_model_what_its_command_said(attempt):
    own = attempt("shell", policy := Scripted(*SOLVES))
    assert (own.ending, own.reward, own.record.turns) == ("completed", 1, 2)
    assert "<s>u:Write a to out.</s>" in policy.prompts[0]
    assert policy.prompts[1].endswith("<s>u:said\n[exit 0]</s>\n<s>a:")


@pytest.mark.parametrize(
    ("harness", "options", "ending", "reward", "tries"),
    [
        ("shell", {"policy": SOLVES[:1]}, "max_turns", 1, 1),
        (f"{SHELL}; exit 9", {}, "crashed", 1, 1),
        (f"{SHELL}; yes", {"output_mb": 0.1}, "over_limit", 1, 1),
        ("sleep 30", {"seconds": 0.2}, "timeout", None, 2),
        ("no-such-program --go", {}, "setup_failed", None, 2),
        ("shell", {"files": {"tests/test.sh": "true"}}, "no_reward", None, 1),
        (
            "shell",
            {"files": {"tests/test.sh": "sleep 30", "task.toml": "verifier.timeout_sec = 0.2"}},
            *("timeout", None, 2),
        ),
    ],
)
def test_how_an_attempt_ends(attempt, harness, options, ending, reward, tries):
    own = attempt(harness, **options | {"policy": Scripted(*options.get("policy", SOLVES))})
    assert (own.ending, own.reward, 1 + len(own.earlier)) == (ending, reward, tries)
    assert bool(own.detail) == (ending != "max_turns")


def test_an_instruction_stays_text(attempt):
    policy, text = Scripted("Done."), "$(touch out) `x` \"'; exit 3"
    assert attempt("shell", policy, {"instruction.md": text}).ending == "completed"
    assert text in policy.prompts[0]


@pytest.mark.full
@pytest.mark.parametrize("takes_tools", [True, False])
def test_mini_swe_agent_solves_a_task(attempt, takes_tools):
    say = call if takes_tools else "```mswea_bash_command\n{}\n```".format
    policy = Scripted(say("echo a > out"), say("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"))
    own = attempt("mini-swe-agent", policy, takes_tools=takes_tools)
    assert (own.ending, own.reward, own.detail) == ("completed", 1, "")
    assert [len(segment.replies()) for segment in own.record.segments] == [2]
