"""What is installed here: versions, devices and extras."""

import os
import platform
import re
from importlib import metadata
from typing import Any

from agilerl.runs._folder import versions


def installation() -> dict[str, Any]:
    import torch

    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    devices = {"cpu": f"{os.cpu_count()} logical cores, {torch.get_num_threads()} threads in use"}
    devices |= {
        f"cuda:{n}": f"{g.name}, {g.total_memory / 2**30:.0f} GiB" for n, g in enumerate(gpus)
    }
    return {
        "platform": platform.platform(),
        "versions": versions(),
        "devices": devices,
        "extras": _missing_by_extra(),
    }


def _missing_by_extra() -> dict[str, list[str]]:
    """The packages that each extra lacks. There are none to list unless agilerl is installed."""
    try:
        requirements = metadata.requires("agilerl") or []
    except metadata.PackageNotFoundError:
        return {}
    needs: dict[str, list[tuple[str, str]]] = {}
    for line in requirements:
        if found := re.match(r"([\w.-]+)(?:\[(.*?)\])?.*extra == ['\"](.+?)['\"]", line):
            needs.setdefault(found[3], []).append((found[1], found[2]))

    def missing(extra: str) -> list[str]:
        inherited = (
            own for name, more in needs[extra] if name == "agilerl" for own in more.split(",")
        )
        own = [name for name, _ in needs[extra] if name != "agilerl" and not _has(name)]
        return own + [name for other in inherited for name in missing(other)]

    return {extra: missing(extra) for extra in sorted(needs.keys() - {"all", "dev"})}


def _has(package: str) -> bool:
    return next(iter(metadata.distributions(name=package)), None) is not None
