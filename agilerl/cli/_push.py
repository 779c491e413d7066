"""`agilerl push`."""

from agilerl.cli._eval import add_task_flags, task_of
from agilerl.cli._output import aside, print_json
from agilerl.cli._parser import Parser
from agilerl.tools._push import push

_DESCRIPTION = """\
Upload a run's best agent to the Hugging Face Hub, with its manifest, a video and a model card.
Log in first, with `hf auth login` or HF_TOKEN."""
_EXAMPLES = """\
examples:
  agilerl push runs/first
  agilerl push runs/first my-team/lander --private"""


def main(argv: list[str]) -> int:
    parser = Parser("push", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("run_dir", metavar="RUN_DIR", help="the run's folder")
    parser.add_argument(
        "repo", nargs="?", metavar="OWNER/NAME", help="by default, YOU/TASK-ALGO-seedN"
    )
    parser.add_argument("--private", action="store_true", help="for a repository that is new")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_task_flags(parser)
    arguments = parser.parse(argv)
    with aside():
        sent = push(
            arguments.run_dir, arguments.repo, private=arguments.private, **task_of(arguments)
        )
    if arguments.json:
        print_json(sent)
    else:
        print(f"Uploaded {', '.join(sent['files'])} to {sent['url']}")
    return 0
