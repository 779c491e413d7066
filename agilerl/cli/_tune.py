"""`agilerl tune`."""

from typing import Any

from agilerl.cli import _train
from agilerl.cli._matrix import add_matrix_flags, holding, parse_matrix, whole
from agilerl.cli._output import aside, print_json, print_table, say, shown
from agilerl.cli._parser import Parser, number
from agilerl.errors import SettingError, require
from agilerl.runs._folder import absolute
from agilerl.tools._tune import BEST_MANIFEST, Tuning, value_at
from agilerl.training._request import request
from agilerl.training._sigterm import saving_first

_DESCRIPTION = """\
Find one set of fixed settings that suits several environments, with Optuna's TPE.
The flags of `agilerl train` go to every run, which has one member unless you say otherwise.
A rerun goes on with the study. The exit status is 1 if no trial has a score."""
_EXAMPLES = """\
examples:
  agilerl tune ppo --env-ids CartPole-v1 --trials 20 --total-timesteps 50000
  agilerl tune dqn --env-ids CartPole-v1 Acrobot-v1 --num-seeds 2 \\
      --score-ranges '{CartPole-v1: [0, 500], Acrobot-v1: [-500, -80]}' \\
      --space '{lr: {min: 1e-4, max: 1e-2}, network.latent_dim: {choices: [32, 64, 128]}}'"""


def main(argv: list[str]) -> int:
    parser = Parser("tune", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("source", metavar="ALGO|MANIFEST", help="it comes first")
    add_matrix_flags(parser, "runs/tune", seeds=1)
    parser.add_argument(
        "--trials", type=number, default=20, metavar="N", help="in all; by default 20"
    )
    parser.add_argument(
        "--space",
        type=_mapping,
        metavar="YAML",
        help="ranges, by setting or by dotted manifest key",
    )
    parser.add_argument(
        "--score-ranges",
        type=_mapping,
        default={},
        metavar="YAML",
        help="each environment's returns that count as 0 and 1",
    )
    arguments, flags = parse_matrix(parser, argv)
    trials, folder = whole("--trials", arguments.trials), absolute(arguments.dir)
    for flag in {"--dry-run", "--upload-model", "--workers"} & {f.partition("=")[0] for f in flags}:
        raise SettingError(
            f"tune takes no {flag}: it runs its trials one by one, and uploads none."
        )
    own, asked = _train.parse([arguments.source, *flags])
    if own.column is not None:
        asked = request(asked, {"data.label": own.column})
    _refuse_overlap(arguments.space or {}, asked, _train.parse([arguments.source])[1])
    tuning = Tuning(
        asked, arguments.env_ids, arguments.seeds, arguments.space, arguments.score_ranges, folder
    )
    require("optuna", "tune")
    with holding(folder), saving_first(), aside():
        best = tuning.run(trials, say)
    if best is None:
        say("No trial has a score.")
        return 1
    facts = {"trial": best.number, "score": best.value, **best.user_attrs}
    if arguments.json:
        print_json(facts | {"manifest": folder / BEST_MANIFEST})
    else:
        print(f"The best is trial {best.number}, with a score of {shown(best.value)}.")
        print_table(("setting", "value"), facts["settings"].items())
        print(f"Its manifest: {folder / BEST_MANIFEST}")
    return 0


def _refuse_overlap(space: dict[str, Any], asked: dict[str, Any], source: dict[str, Any]) -> None:
    """A manifest's value gives way to a range. A flag's would be ignored."""
    for name in space:
        keys = (name if "." in name else f"algorithm.{name}").replace("learning_rate", "lr")
        flagged, own = (value_at(sections, keys) for sections in (asked, source))
        if flagged != own:
            raise SettingError(f"{name} is both given by a flag and tuned. Remove one of the two.")


def _mapping(text: str) -> dict[str, object]:
    if not isinstance(value := _train._yaml(text), dict):
        raise SettingError(f"Expected keys and values, as in '{{name: value}}', not {text!r}.")
    return {str(key): own for key, own in value.items()}
