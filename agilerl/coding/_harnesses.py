"""The programs that turn a model into an agent. Each is told of the proxy in its variables."""

import importlib.util
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agilerl.coding._sandbox import GUEST, INSIDE, Sandbox
from agilerl.errors import SettingError, nearest_name, require, unknown_name

SHELL, MINI = "shell", "mini-swe-agent"
MODEL = "agilerl"  # any name would do
_OF_MINI = {
    "MSWEA_CONFIGURED": "1",
    "MSWEA_COST_TRACKING": "ignore_errors",
    "MSWEA_SILENT_STARTUP": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


@dataclass(frozen=True)
class Harness:
    name: str
    command: str
    env: Mapping[str, str] = field(default_factory=dict)
    folders: Mapping[str, Path] = field(default_factory=dict)

    def variables(self, base_url: str, token: str, instruction: str) -> dict[str, str]:
        return {
            **dict.fromkeys(
                ("OPENAI_BASE_URL", "OPENAI_API_BASE", "LLM_BASE_URL"), f"{base_url}/v1"
            ),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "LLM_API_KEY"), token),
            "ANTHROPIC_BASE_URL": base_url,
            "LLM_MODEL": f"openai/{MODEL}",
            "AGILERL_INSTRUCTION": instruction,
            **self.env,
        }


def make_harness(
    name: str,
    sandbox: Sandbox,
    mounts: Sequence[str] = (),
    system: str | None = None,
    takes_tools: bool = True,
) -> Harness:
    """`name` is of a harness that is built in, or else a line for bash."""
    folders = {GUEST: INSIDE} | {path: Path(path) for path in mounts}
    for path in mounts:
        if not Path(path).is_dir():
            raise SettingError(f"{path} is to be mounted, but is not a folder.")
        if Path.home().resolve().is_relative_to(Path(path).resolve()):
            raise SettingError(f"{path} would show the agent your home. Mount a folder within it.")
    if name == SHELL:
        env = {} if system is None else {"AGILERL_SYSTEM": system}
        return Harness(name, f"python3 -IS {GUEST}/shell.py", env, folders)
    if system is not None:
        raise SettingError(
            f"Only the {SHELL} harness takes a system message. Others have their own."
        )
    if name == MINI:
        return _mini(sandbox, folders, takes_tools)
    if not name.strip() or name in ("mini", "swe-agent") or nearest_name(name, (SHELL, MINI)):
        raise SettingError(f"{unknown_name('harness', name, (SHELL, MINI))} Or give a command.")
    return Harness(name, name, {}, folders)


def _mini(sandbox: Sandbox, folders: dict[str, Path], takes_tools: bool) -> Harness:
    """From this Python if the sandbox can run it. Otherwise the image must have `mini`."""
    program = "mini"
    if sandbox.has_host_tools:
        if importlib.util.find_spec("minisweagent") is None:  # to import it would write a folder
            require("minisweagent", MINI)
        program = f"{shlex.quote(sys.executable)} -I -m minisweagent.run.mini"
        folders |= {prefix: Path(prefix) for prefix in (sys.base_prefix, sys.prefix)}
    style = "" if takes_tools else " --config mini_textbased.yaml --model-class litellm_textbased"
    options = f"--model openai/{MODEL} --agent-class default --output /logs/agent/mini.json{style}"
    return Harness(MINI, f'{program} {options} --task "$AGILERL_INSTRUCTION"', _OF_MINI, folders)
