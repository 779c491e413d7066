"""The machine on which measurements are taken."""

import os
import platform
import re
from pathlib import Path


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    models = re.findall(r"model name\s*: (.+)", cpuinfo) or [platform.machine()]
    vector = [name for flag, name in [("avx512f", "AVX-512"), ("avx2", "AVX2")] if flag in cpuinfo]
    return ", ".join([models[0], *vector[:1], f"{os.cpu_count()} logical cores"])


def separate_cores() -> list[int]:
    """One logical core of each physical core that this process may use, the last first."""
    cores: dict[str, int] = {}
    for core in sorted(os.sched_getaffinity(0), reverse=True):
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(core), core)
    return list(cores.values())
