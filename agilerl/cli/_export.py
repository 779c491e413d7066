"""`agilerl export`."""

from agilerl.cli._output import aside, print_json, print_table, shown
from agilerl.cli._parser import Parser
from agilerl.tools._export import export

_DESCRIPTION = """\
Write a policy, with its preprocessing, to a file that runs without this library.
A file that exists is never overwritten."""
_EXAMPLES = """\
examples:
  agilerl export runs/first policy.onnx
  agilerl export runs/first policy.pt2 --masks
  agilerl export runs/grpo tuned-model"""


def main(argv: list[str]) -> int:
    parser = Parser("export", _DESCRIPTION, _EXAMPLES)
    parser.add_argument(
        "source", metavar="AGENT", help="a run folder, a checkpoint or hf://owner/name"
    )
    parser.add_argument("path", metavar="FILE", help="NAME.onnx, NAME.pt2, or for an LLM a folder")
    parser.add_argument("--masks", action="store_true", help="also take the legal actions")
    parser.add_argument("--sample", action="store_true", help="draw actions, and not the likeliest")
    parser.add_argument("--json", action="store_true", help="describe the file as JSON")
    arguments = parser.parse(argv)
    with aside():
        facts = export(
            arguments.source, arguments.path, masks=arguments.masks, sample=arguments.sample
        )
    if arguments.json:
        print_json(facts)
        return 0
    print(f"Wrote {facts['path']}")
    rows = [
        (side.removesuffix("s"), name, own["dtype"], " x ".join(map(str, own["shape"])))
        for side in ("inputs", "outputs")
        for name, own in facts.get(side, {}).items()
    ]
    if rows:
        print_table(("", "name", "type", "shape"), rows)
    for name, value in facts.get("table", {}).items():
        print(shown(f"Its {name}: {value}"))
    return 0
