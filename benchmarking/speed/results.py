"""Take measurements, and keep them so that an interrupted benchmark can go on."""

import datetime
import json
import os
import platform
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarking.libraries import PEERS, ROOT, Library, RunError
from benchmarking.speed.cases import Run

Measurement = dict[str, Any]


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    models = re.findall(r"model name\s*: (.+)", cpuinfo) or [platform.machine()]
    vector = [name for flag, name in [("avx512f", "AVX-512"), ("avx2", "AVX2")] if flag in cpuinfo]
    return ", ".join([models[0], *vector[:1], f"{os.cpu_count()} logical cores"])


def fingerprint(library: Library) -> str:
    jobs = (ROOT / "benchmarking" / "speed" / "jobs").glob("*.py")
    return library.fingerprint([*jobs, ROOT / "benchmarking" / "workloads.py"], hardware())


@dataclass(frozen=True)
class Results:
    """Measurements, filed under the code, package versions and hardware that produced them."""

    scale: float
    core: int
    folder: Path = PEERS / "results"

    def path(self, run: Run, seed: int) -> Path:
        name = f"{run.job}{'-cold' if run.cold else ''}-seed{seed}-scale{self.scale:g}.json"
        return self.folder / fingerprint(run.library) / name

    def get(self, run: Run, seed: int) -> Measurement:
        """The stored measurement if there is one, or else a new one."""
        path = self.path(run, seed)
        if not path.exists():
            measurement = self._measure(run, seed) | {"date": datetime.date.today().isoformat()}
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(measurement))
            partial.replace(path)
        return json.loads(path.read_text())

    def _measure(self, run: Run, seed: int) -> Measurement:
        if run.cold:
            with tempfile.TemporaryDirectory() as empty:
                return self._run(run, seed, Path(empty))
        for _ in range(2):  # A run that compiled anything only warms the cache for the next.
            measurement = self._run(run, seed, self.folder / "numba")
            if not measurement["compiled"]:
                return measurement
        raise RunError(f"{run.job} compiles on every run, so it has no warm time.")

    def _run(self, run: Run, seed: int, cache: Path) -> Measurement:
        def kernels() -> dict[Path, int]:
            return {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}

        before = kernels()
        arguments = run.library.name, run.job, self.scale, seed
        output = run.library.run(
            "benchmarking.speed.jobs",
            *arguments,
            core=self.core,
            variables={"NUMBA_CACHE_DIR": str(cache)},
        )
        return json.loads(output.splitlines()[-1]) | {"compiled": kernels() != before}
