"""`agilerl check`, which is also `agilerl train --dry-run`."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from agilerl.cli._output import aside, print_json, print_table, shown, size
from agilerl.cli._parser import Parser
from agilerl.runs._folder import absolute, manifest_text, refuse_unless_empty
from agilerl.runs.status import duration
from agilerl.tools._installation import installation
from agilerl.training._environment import Given
from agilerl.training.evolve import prepare

_DESCRIPTION = """\
Print every setting of a run, try its environment and its update, and estimate its time, memory
and disk. Nothing is written. It takes the arguments of `agilerl train`.
With none, it reports versions, devices and extras.
The exit status is 2 for bad input, and 1 if the run would not fit."""
_EXAMPLES = """\
examples:
  agilerl check
  agilerl check configs/lunar_lander.yaml
  agilerl check ppo --env-id CartPole-v1 --population 8"""


def main(argv: list[str]) -> int:
    from agilerl.cli import _train

    if set(argv) - {"--json", "-h", "--help"}:
        return _train.main([*argv, "--dry-run"])
    parser = Parser("check", _DESCRIPTION, _EXAMPLES)
    parser.usage = "%(prog)s [ALGO|MANIFEST] [options]"
    parser.add_argument("--json", action="store_true", help="print the facts as JSON")
    as_json, facts = parser.parse(argv).json, installation()
    if as_json:
        print_json(facts)
        return 0
    extras = {
        k: f"lacks {', '.join(own)}" if own else "installed" for k, own in facts["extras"].items()
    }
    print(facts["platform"])
    for title, rows in (
        ("package", facts["versions"]),
        ("device", facts["devices"]),
        ("extra", extras),
    ):
        print()
        print_table((title, ""), rows.items())
    return 0


def dry_run(asked: dict[str, Any], column: str | None, run_dir: str | None, as_json: bool) -> int:
    """`run_dir` is a folder that must be new or empty."""
    place = absolute(run_dir or ".")
    if run_dir is not None and place.exists():
        refuse_unless_empty(place)
    with aside():
        manifest, task = prepare(asked, Given(), column)

        from agilerl.tools._check import estimate  # and with it torch

        found = estimate(manifest, task)
    free_disk = shutil.disk_usage(next(filter(Path.exists, (place, *place.parents)))).free
    needs = [
        ("memory", found.memory_bytes, found.free_memory_bytes),
        ("disk", found.disk_bytes, free_disk),
    ]
    problems = [
        f"It needs {size(need)} of {name}, and {size(free)} is free."
        for name, need, free in needs
        if free is not None and need > free
    ]
    if as_json:
        print_json(asdict(found) | {"free_disk_bytes": free_disk, "problems": problems})
        return int(bool(problems))
    print(manifest_text(found.manifest))
    gpu = f", {size(found.gpu_bytes)} on the GPU" if found.gpu_bytes else ""
    remarks = [
        *found.notes,
        f"Each member took {found.steps_tried:,} steps, learned, and was evaluated.",
        f"Estimate: {duration(found.seconds)} for {found.generations:,} generations, "
        f"{size(found.memory_bytes)} of memory{gpu}, {size(found.disk_bytes)} of disk.",
        "It takes longer if episodes lengthen, or if evolution favours more updates.",
        *problems,
    ]
    print("\n".join(f"# {shown(remark)}" for remark in remarks))
    return int(bool(problems))
