"""`agilerl plot`."""

import io
from dataclasses import asdict
from pathlib import Path

from agilerl.cli._output import print_json
from agilerl.cli._parser import Parser
from agilerl.errors import SettingError
from agilerl.runs._plot import X_AXES, curves_of, drawn
from agilerl.runs._tables import csv_lines
from agilerl.storage._atomic import write_atomically

_DESCRIPTION = """\
Draw a panel for each task, and a curve for each experiment.
Runs that differ only in their seed share a curve: their mean, with its 95% interval."""
_EXAMPLES = """\
examples:
  agilerl plot runs/first
  agilerl plot sweeps/first --metric losses/loss --x seconds --output losses.svg"""
_FORMATS = (".png", ".svg", ".pdf", ".csv")


def main(argv: list[str]) -> int:
    parser = Parser("plot", _DESCRIPTION, _EXAMPLES)
    parser.add_argument(
        "folders", nargs="*", default=["runs"], metavar="DIR", help="runs, or folders of them"
    )
    parser.add_argument(
        "--metric",
        default="fitness",
        metavar="NAME",
        help="fitness, best_fitness, mean_fitness, score, parameters, settings/NAME or losses/NAME",
    )
    parser.add_argument("--x", default="steps", metavar="NAME", help=", ".join(X_AXES))
    parser.add_argument(
        "-o", "--output", metavar="FILE", help=f"{', '.join(_FORMATS)}; by default plot.png"
    )
    parser.add_argument(
        "--json", action="store_true", help="print the curves, and draw only with --output"
    )
    arguments = parser.parse(argv)
    path = Path(arguments.output or "plot.png").expanduser()
    if (suffix := path.suffix.lower()) not in _FORMATS:
        raise SettingError(f"{path.name} must end in one of {', '.join(_FORMATS)}.")
    curves, points = curves_of(arguments.folders, arguments.metric, arguments.x)
    if suffix == ".csv":
        rows = [("task", "curve", "seeds", arguments.x, arguments.metric, "margin")] + [
            (curve.task, curve.label, len(curve.runs), *point)
            for curve in curves
            for point in zip(curve.x, curve.mean, curve.margin, strict=True)
        ]
        write_atomically(path, "".join(csv_lines(rows)).encode(errors="replace"))
    elif arguments.output or not arguments.json:
        figure = drawn(curves, points, arguments.metric, arguments.x)
        figure.savefig(image := io.BytesIO(), format=suffix[1:], dpi=130)
        write_atomically(path, image.getvalue())
    if arguments.json:
        print_json(list(map(asdict, curves)))
    else:
        print(f"Wrote {path}")
    return 0
