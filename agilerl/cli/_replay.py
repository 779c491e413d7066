"""`agilerl replay`."""

from agilerl.cli._parser import Parser, keywords, number
from agilerl.cli._shared import add_shared_flags, device, print_result
from agilerl.training._replay_run import replay
from agilerl.training._sigterm import saving_first

_SUMMARY = "Train one fresh agent with a winner's architecture and schedule of hyperparameters."
_EXAMPLES = """\
examples:
  agilerl replay runs/first
  agilerl replay runs/first --seed 7 --run-dir runs/again"""


def main(argv: list[str]) -> int:
    parser = Parser("replay", _SUMMARY, _EXAMPLES)
    parser.add_argument("source", metavar="RUN_DIR", help="the run's folder, which is only read")
    parser.add_argument("--seed", type=number, metavar="N", help="by default, a new one is drawn")
    parser.add_argument("--total-timesteps", type=number, metavar="N", help="by default, the run's")
    parser.add_argument("--env-id", metavar="ID", help="another environment to train on")
    parser.add_argument("--env-kwargs", type=keywords, metavar="YAML", help="as for train")
    parser.add_argument("--run-dir", metavar="DIR", help="a new or empty folder for the new run")
    add_shared_flags(parser)
    arguments = parser.parse(argv)
    with saving_first():
        result = replay(
            arguments.source,
            seed=arguments.seed,
            steps=arguments.total_timesteps,
            env=arguments.env_id,
            env_kwargs=arguments.env_kwargs,
            run_dir=arguments.run_dir,
            device=device(arguments),
        )
    return print_result(result, as_json=arguments.json)
