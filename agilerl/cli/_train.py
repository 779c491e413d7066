"""`agilerl train`: each flag sets one key of a manifest."""

import argparse
import textwrap
from typing import Any

from agilerl.cli._parser import Parser, as_flag, keywords, number
from agilerl.cli._shared import add_shared_flags, add_upload_flags, check_upload, device, finish
from agilerl.errors import SettingError
from agilerl.ranks._world import join
from agilerl.runs._folder import RunFolder
from agilerl.training._cleanrl import flags_of
from agilerl.training._families import family_of
from agilerl.training._families._family import EPSILON_KEYS, REPLAY_KEYS
from agilerl.training._manifest import meant_key
from agilerl.training._manifest_file import parse_yaml
from agilerl.training._manifest_names import LLM_OPTIONS, TASK_OPTIONS
from agilerl.training._request import preset_for, request
from agilerl.training._settings import is_setting, setting_names
from agilerl.training._sigterm import saving_first
from agilerl.training.evolve import evolve, read_on_main, refuse_other_request, resume
from agilerl.training.presets import PRESETS, Preset, is_algorithm_name

# flag: manifest key, placeholder, help
_TEXTS = {
    "--env-id": ("environment.name", "ID", "a Gymnasium id, or module:callable"),
    "--data": ("data.source", "SOURCE", "what an offline, bandit or LLM algorithm learns from"),
    "--preset": ("training.preset", "NAME", "CleanRL's settings: classic, mujoco, atari, ..."),
    "--scheduler": (
        "search.scheduler",
        "NAME",
        "funnel, pbt, mf-pbt, pb2, halving, random or tournament",
    ),
    "--fitness": ("search.fitness", "MODULE:FUNCTION", "fitness(agent, returns), for the mean"),
    "--env-backend": ("environment.backend", "NAME", "gymnasium or envpool"),
    "--exp-name": ("training.exp_name", "NAME", "goes into the run folder's name"),
    "--checkpoint": ("training.checkpoint", "PATH", "an agent, or a run, to start from"),
    "--backend": ("training.backend", "NAME", "auto, fused, eager, graphs or modules"),
    "--precision": ("training.precision", "NAME", "float32, tf32 or bf16"),
    "--wandb-project-name": ("tracking.project", "NAME", "the W&B project"),
    "--wandb-entity": ("tracking.entity", "NAME", "the W&B team"),
}
_NUMBERS = {
    "--total-timesteps": ("training.max_steps", "N", "steps per member; for an LLM, batches"),
    "--population": (
        "training.pop_size",
        "N",
        "how many members; 1 is a plain run. If unset, 8 narrow to 1",
    ),
    "--seed": ("training.seed", "N", "fixes the run; by default one is drawn and recorded"),
    "--learning-rate": ("algorithm.lr", "X", "the learning rate that the members start with"),
    "--num-envs": ("environment.num_envs", "N", "environments per member"),
    "--env-workers": ("environment.workers", "N", "processes that step them; by default, measured"),
    "--evo-steps": ("training.evo_steps", "N", "steps per member in a generation"),
    "--size-penalty": ("search.size_penalty", "X", "fitness lost for each 1,000 weights"),
}
_OF_TABLES: dict[str, dict[str, Any]] = {
    "label": {"metavar": "COLUMN", "help": "as --target COLUMN, even if the name is a number"},
    "ignore": {"metavar": "COLUMN", "action": "append", "help": "a column to leave out"},
    "text": {"metavar": "COLUMN", "action": "append", "help": "one whose numbers are categories"},
    "decimal": {"metavar": "MARK", "help": "the decimal mark: . or ,"},
    "delimiter": {"metavar": "MARK", "help": "what parts the columns: a character, or tab"},
    "encoding": {"metavar": "NAME", "help": "if not UTF-8, UTF-16 or Windows-1252"},
    "header_line": {"metavar": "N", "type": number, "help": "the header's line, or 0 for none"},
    "holdout": {"metavar": "X", "type": number, "help": "the share of rows kept for the fitness"},
}
_ON_OFF = {"action": argparse.BooleanOptionalAction}
_OF_LLMS: dict[str, dict[str, Any]] = {
    "model": {"metavar": "NAME", "help": "the model to fine-tune: a name on the Hub, or a folder"},
    "reward": {"metavar": "MODULE:FUNCTION", "help": "reward(completion, answer, question)"},
    "adapter": {"metavar": "PATH", "help": "a LoRA adapter, or a run, to start from"},
    "system": {"metavar": "TEXT", "help": "a system message for every prompt"},
    "eval_data": {"metavar": "SOURCE", "help": "held-out rows; by default a tenth of --data"},
    "subset": {"metavar": "NAME", "help": "of a data set on the Hub"},
    "split": {"metavar": "NAME", "help": "the one to train on, if not train"},
    "prompts": {"metavar": "N", "type": number, "help": "in each step; by default one update's"},
    "max_turns": {"metavar": "N", "type": number, "help": "of an episode, or of an attempt"},
    **{
        f"{role}_column": {"metavar": "COLUMN", "help": f"if the {role} has an unusual name"}
        for role in ("prompt", "answer", "chosen", "rejected")
    },
    "chat_template": _ON_OFF | {"help": "by default, used if the tokenizer has one"},
    "skip_long": _ON_OFF | {"help": "leave out rows that do not fit in the context"},
    "trust_remote_code": _ON_OFF | {"help": "run the code that comes with the model"},
}
_OF_TASKS: dict[str, dict[str, Any]] = {
    "tasks": {"metavar": "DIR", "help": "tasks in Harbor's format, whose tests give the reward"},
    "eval_tasks": {"metavar": "DIR", "help": "held-out tasks; by default a fifth of --tasks"},
    "harness": {"metavar": "NAME", "help": "shell (the default), mini-swe-agent, or a command"},
    "mount": {"metavar": "DIR", "action": "append", "help": "a folder that the harness may read"},
    "tool_parser": {"metavar": "NAME", "help": "by default, found from the chat template"},
    "sandbox": {"metavar": "NAME", "help": "bubblewrap, or Harbor's: docker, gke, ..."},
    "sandbox_options": {"metavar": "YAML", "type": keywords, "help": "for Harbor's"},
    "rootfs": {"metavar": "DIR", "help": "for Bubblewrap, in place of the host's tools"},
    "timeout": {"metavar": "X", "type": number, "help": "seconds, unless the task has its own"},
    "concurrency": {"metavar": "N", "type": number, "help": "attempts at once"},
    "staleness": {"metavar": "N", "type": number, "help": "batches that run ahead of learning"},
    "screen": {
        "metavar": "N",
        "type": number,
        "help": "tries that find the tasks worth training on",
    },
    "warm_start": {
        "metavar": "SOURCE",
        "help": "imitate successes first: solutions, own, or a run",
    },
}
_SWITCHES = {
    "--self-play": ("self_play", "train on a turn-based game, against earlier selves"),
    "--independent": ("training.independent", "train the members as separate runs"),
    "--torch-deterministic": ("training.torch_deterministic", "make cuDNN repeat its results"),
    "--track": ("tracking.wandb", "mirror the run to Weights & Biases"),
    "--tensorboard": ("tracking.tensorboard", "write TensorBoard's events in the run folder"),
    "--capture-video": ("tracking.capture_video", "film the best agent, into videos/"),
    "--save-model": ("training.save_model", "save each final member, as well as best.pt"),
}
_EPILOG = """\
Each of the algorithm's settings is a flag too, and so is each flag of its CleanRL script.
`agilerl train ALGO --help` lists them all. The main settings, with their defaults:
{settings}

Any manifest key is a flag under its dotted name, such as --training.eval-loop 3.

examples:
  agilerl train ppo --env-id CartPole-v1 --population 8 --total-timesteps 100000 --seed 0
  agilerl train dqn --env-id my_envs:make_maze --env-kwargs '{{size: 9}}' --gamma 0.95
  agilerl train td3 --preset mujoco --env-id Hopper-v5 --learning-starts 10000
  agilerl train neural-ucb --data iris.csv --target species
  agilerl train grpo --model Qwen/Qwen3-0.6B --data sums.jsonl --reward rewards:correct
  agilerl train grpo --model Qwen/Qwen3-0.6B --tasks configs/tasks --harness mini-swe-agent
  agilerl train configs/lunar_lander.yaml --run-dir runs/lander"""


def main(argv: list[str]) -> int:
    arguments, asked = parse(argv)
    run_dir = arguments.run_dir
    goes_on = arguments.resume and join().from_main(lambda: RunFolder.is_run(run_dir))
    if goes_on and join().is_main:
        refuse_other_request(run_dir, asked, "Use `agilerl resume`, or another --run-dir.")
    check_upload(arguments)
    if arguments.dry_run:
        from agilerl.cli._check import dry_run

        return dry_run(asked, arguments.column, None if goes_on else run_dir, arguments.json)
    with saving_first():
        if goes_on:
            workers = asked.get("environment", {}).get("workers")
            result = resume(run_dir, device=device(arguments), env_workers=workers)
        else:
            result = evolve(asked, target=arguments.column, run_dir=run_dir)
    return finish(result, arguments)


def parse(argv: list[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The flags, and the manifest's sections that they ask for."""
    parser = _parser()
    if {"-h", "--help"} & set(argv[1:]) and is_algorithm_name(argv[0]):
        parser.epilog = _settings_of(argv[0])
    arguments, others = parser.parse_with_others(argv)
    values = vars(arguments) | {"training.device": device(arguments)}
    overrides = {key: value for key, value in values.items() if "." in key and value is not None}
    if arguments.self_play is not None:
        overrides["self_play"] = arguments.self_play
    if arguments.self_play is False and any(name.startswith("self_play.") for name in others):
        raise SettingError("With --no-self-play, remove the --self-play.* flags.")
    if sum(word.partition("=")[0] == "--data" for word in argv) > 1:
        raise SettingError("--data is given twice. A run learns from one source.")
    for name, value in others.items():
        key = name if "." in name else f"algorithm.{name}"
        if key in overrides:
            raise SettingError(f"{as_flag(name)} sets {key}, which another flag has set already.")
        overrides[key] = value
    if arguments.column is not None and "data.label" in overrides:
        raise SettingError("--target and --label both name the column of labels. Give only one.")
    asked = request(read_on_main(arguments.source), overrides)
    _check_flags(preset_for(asked), [name for name in others if "." not in name], parser)
    if arguments.resume and arguments.run_dir is None:
        raise SettingError("--resume needs --run-dir, the folder of the run to start or continue.")
    return arguments, asked


class _Target(argparse.Action):
    """A number is a fitness, and anything else a column. The flag may be given once for each."""

    def __call__(self, _: Any, namespace: Any, text: Any, flag: str | None = None) -> None:
        try:
            setattr(namespace, "training.target_score", number(text))
        except ValueError:
            namespace.column = text


def _parser() -> Parser:
    epilog = _EPILOG.format(settings="\n".join(map(_usual_settings, PRESETS)))
    parser = Parser("train", "Evolve a population. Flags win over the manifest.", epilog)
    parser.usage = "%(prog)s ALGO|MANIFEST [options]"
    names = ", ".join(preset.name for preset in PRESETS)
    parser.add_argument("source", metavar="ALGO|MANIFEST", help=f"{names}, or a YAML file")
    for kind, flags in ((number, _NUMBERS), (str, _TEXTS)):
        for flag, (key, placeholder, summary) in flags.items():
            parser.add_argument(flag, dest=key, type=kind, metavar=placeholder, help=summary)
    parser.add_argument(
        "--env-kwargs",
        dest="environment.config",
        type=keywords,
        metavar="YAML",
        help="keyword arguments for the environment",
    )
    parser.add_argument(
        "--space",
        dest="search.space",
        type=_yaml,
        metavar="YAML",
        help="the settings to search, as '{lr: {min: 1e-4, max: 1e-2}}'",
    )
    parser.add_argument(
        "--wrapper",
        dest="environment.wrappers",
        action="append",
        type=_yaml,
        metavar="NAME",
        help="a Gymnasium wrapper or module:callable; repeat it for more, innermost first",
    )
    parser.add_argument(
        "--target",
        dest="column",
        action=_Target,
        metavar="X|COLUMN",
        help="a fitness at which to stop early, or a bandit's column of labels",
    )
    tables = parser.add_argument_group(
        "a bandit's table or an LLM's rows, if the file leaves something open"
    )
    for name, options in _OF_TABLES.items():
        tables.add_argument(as_flag(name), dest=f"data.{name}", **options)
    llms = parser.add_argument_group("fine-tuning a language model")
    for name, options in _OF_LLMS.items():
        llms.add_argument(as_flag(name), dest=LLM_OPTIONS.get(name, f"llm.{name}"), **options)
    coding = parser.add_argument_group("training it as a coding agent")
    for name, options in _OF_TASKS.items():
        coding.add_argument(as_flag(name), dest=TASK_OPTIONS[name], **options)
    parser.add_argument("--run-dir", metavar="DIR", help="a new or empty folder for the run")
    for flag, (key, summary) in _SWITCHES.items():
        parser.add_argument(flag, dest=key, action=argparse.BooleanOptionalAction, help=summary)
    parser.add_argument("--resume", action="store_true", help="continue --run-dir if it has begun")
    parser.add_argument("--dry-run", action="store_true", help="as `agilerl check`: write nothing")
    add_upload_flags(parser)
    add_shared_flags(parser)
    return parser


def _yaml(text: str) -> Any:
    return parse_yaml(text, source=repr(text))


def _usual_settings(preset: Preset) -> str:
    settings = preset.sections()["algorithm"]
    flags = [f"{as_flag(name)}={value}" for name, value in settings.items() if name != "name"]
    return _wrapped(flags, f"  {preset.name:<14}")


def _wrapped(flags: list[str], lead: str) -> str:
    indents: dict[str, Any] = {"initial_indent": lead, "subsequent_indent": " " * len(lead)}
    return textwrap.fill(" ".join(flags), width=88, break_on_hyphens=False, **indents)


def _settings_of(source: str) -> str:
    """The defaults of one algorithm, or of one of CleanRL's scripts."""
    asked = request(source, {})
    preset, variant = preset_for(asked), asked.get("training", {}).get("preset", "default")
    given = preset.sections(variant)["algorithm"]
    defaults = [f"{as_flag(name)}={value}" for name, value in given.items() if name != "name"]
    names = {*setting_names(preset), *flags_of(preset)} - given.keys()
    lists = {f"{source} starts from:": defaults, "It also takes:": sorted(map(as_flag, names))}
    return "\n\n".join(f"{title}\n{_wrapped(flags, '  ')}" for title, flags in lists.items())


def _check_flags(preset: Preset, names: list[str], parser: Parser) -> None:
    """A flag that is no setting may be a misspelling of a setting or of the command's own flags."""
    for name in names:
        if not (name in flags_of(preset) or is_setting(preset, name)):
            if (key := meant_key(name, ())) in (*EPSILON_KEYS, *REPLAY_KEYS):
                as_meant = {"training": {key.removeprefix("training."): 0}}
                family_of(preset).refuse_unused_keys(as_meant, preset)
            raise parser.unknown_flag(name, [*setting_names(preset), *flags_of(preset)])
