"""`agilerl convert`."""

from agilerl.cli._parser import Parser

_DESCRIPTION = """\
Turn a checkpoint that AgileRL 2.7.1 saved into one that this library loads.
No code from the file is run, and the file is not changed."""
_EXAMPLES = """\
example:
  agilerl convert elite.pt elite-converted.pt"""


def main(argv: list[str]) -> int:
    parser = Parser("convert", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("old", metavar="OLD", help="the file that save_checkpoint wrote")
    parser.add_argument("new", metavar="NEW", help="the file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace NEW if it exists")
    arguments = parser.parse(argv)

    from agilerl.convert import convert_checkpoint  # and with it torch, which --help does not need

    agent = convert_checkpoint(arguments.old, arguments.new, overwrite=arguments.overwrite)
    print(f"Converted a {agent.algo} agent. To use it: agilerl.load({arguments.new!r})")
    return 0
