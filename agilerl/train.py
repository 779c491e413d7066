"""`python -m agilerl.train manifest.yaml`: `LocalTrainer` as a command, as in AgileRL 2.9."""

import argparse
import sys
from collections.abc import Sequence

from agilerl.errors import AgileRLError

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 2 for bad input."""
    options = vars(_parser().parse_args(argv))
    import torch

    from agilerl.training.trainer import LocalTrainer

    try:
        trainer = LocalTrainer.from_manifest(
            options.pop("manifest"),
            device=options.pop("device") or ("cuda" if torch.cuda.is_available() else "cpu"),
            resume_from_checkpoint=options.pop("resume_from_checkpoint"),
        )
        trainer.train(**options)
    except (AgileRLError, FileNotFoundError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m agilerl.train",
        description="Train from a manifest, with the defaults of AgileRL's LocalTrainer.",
    )
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("manifest", help="a YAML or JSON file")
    add("-d", "--device", metavar="NAME", help="by default, cuda if there is a GPU")
    add("--resume-from-checkpoint", metavar="PATH", help="a saved agent to go on from")
    add("--checkpoint-steps", type=int, metavar="N", help="save every member this often")
    add("--checkpoint-path", metavar="PATH", help="how those files' names begin")
    add("--overwrite-checkpoints", action="store_true", help="keep only the newest")
    add("--save-elite", action="store_true", help="save each generation's best agent")
    add("--elite-path", metavar="PATH", help="that agent's file")
    add("--wb", action="store_true", help="mirror the run to Weights & Biases")
    add("--wandb-api-key", metavar="KEY", help="used for this run, and not stored")
    add("--tensorboard", action=switch, default=False, help="write TensorBoard's event files")
    add("--tensorboard-log-dir", metavar="DIR", help="by default, tensorboard_logs")
    add("--verbose", action=switch, default=True, help="show progress")
    return parser


if __name__ == "__main__":
    sys.exit(main())
