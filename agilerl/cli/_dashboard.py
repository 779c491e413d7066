"""`agilerl dashboard`."""

import contextlib

from agilerl.cli._output import print_json
from agilerl.cli._parser import Parser, number
from agilerl.dashboard import Dashboard

_DESCRIPTION = "Show runs in a live web page, on this machine alone, until Ctrl-C."
_EXAMPLES = """\
examples:
  agilerl dashboard
  agilerl dashboard runs sweeps/first --port 9000"""


def main(argv: list[str]) -> int:
    parser = Parser("dashboard", _DESCRIPTION, _EXAMPLES)
    parser.add_argument(
        "folders", nargs="*", metavar="DIR", help="runs, or folders of them; by default, runs"
    )
    parser.add_argument(
        "--port", type=number, default=8642, metavar="N", help="by default 8642; 0 for any"
    )
    parser.add_argument("--json", action="store_true", help="print the address as JSON")
    arguments = parser.parse(argv)
    with Dashboard(*arguments.folders, port=arguments.port) as server:
        if arguments.json:
            print_json({"url": server.url})
        print(end="" if arguments.json else f"Open {server.url} (Ctrl-C stops it).\n", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
    return 0
