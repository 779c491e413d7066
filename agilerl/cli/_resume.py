"""`agilerl resume`."""

from agilerl.cli._parser import Parser, number
from agilerl.cli._shared import add_shared_flags, add_upload_flags, check_upload, device, finish
from agilerl.training._sigterm import saving_first
from agilerl.training.evolve import resume

_EXAMPLES = """\
examples:
  agilerl resume runs/first
  agilerl resume runs/first --total-timesteps 500000"""


def main(argv: list[str]) -> int:
    parser = Parser("resume", "Continue a run from its last finished generation.", _EXAMPLES)
    parser.add_argument("run_dir", metavar="RUN_DIR", help="the run's folder")
    parser.add_argument(
        "--total-timesteps", type=number, metavar="N", help="a new total of steps per member"
    )
    parser.add_argument(
        "--env-workers", type=number, metavar="N", help="processes that step the environments"
    )
    parser.add_argument("--data", metavar="SOURCE", help="where the data set is now, if it moved")
    add_upload_flags(parser)
    add_shared_flags(parser)
    check_upload(arguments := parser.parse(argv))
    with saving_first():
        result = resume(
            arguments.run_dir,
            arguments.total_timesteps,
            data=arguments.data,
            device=device(arguments),
            env_workers=arguments.env_workers,
        )
    return finish(result, arguments)
