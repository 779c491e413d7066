"""`agilerl record`."""

import statistics

from agilerl.cli._parser import Parser, keywords, number

_DESCRIPTION = """\
Write an agent's episodes to an HDF5 data set, for offline training.
A file that exists is never overwritten."""
_EXAMPLES = """\
examples:
  agilerl record runs/first expert.h5 --episodes 20
  agilerl record best.pt mixed.h5 --env-id CartPole-v1 --steps 50000 --epsilon 0.3 0.6 1"""


def main(argv: list[str]) -> int:
    parser = Parser("record", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("agent", metavar="AGENT", help="a checkpoint, or a run folder")
    parser.add_argument("path", metavar="FILE", help="the file to write")
    parser.add_argument("--steps", type=number, metavar="N", help="how many steps to record")
    parser.add_argument("--episodes", type=number, metavar="N", help="or how many episodes")
    parser.add_argument(
        "--epsilon",
        type=number,
        nargs="+",
        default=0.0,
        metavar="X",
        help="the chance of a random action; episodes take several values in turn",
    )
    parser.add_argument("--seed", type=number, metavar="N", help="fixes the episodes")
    parser.add_argument(
        "--env-id", dest="env", metavar="ID", help="as for train; by default, the run folder's"
    )
    parser.add_argument("--env-kwargs", type=keywords, metavar="YAML", help="as for train")
    parser.add_argument(
        "--wrapper", dest="wrappers", action="append", metavar="NAME", help="as for train, by name"
    )
    arguments = parser.parse(argv)

    from agilerl.training._record import record  # and with it torch, which --help does not need

    made = record(**vars(arguments))
    print(f"Wrote {made.steps:,} steps to {made.path}.")
    if made.returns:
        mean = statistics.fmean(made.returns)
        print(f"Its {len(made.returns):,} whole episodes have a mean return of {mean:.6g}.")
    return 0
