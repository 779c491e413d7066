"""Take measurements, and keep them so that an interrupted benchmark can go on."""

import ast
import datetime
import functools
import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarking.libraries import PEERS, ROOT, RunError
from benchmarking.speed.cases import Run
from benchmarking.speed.comparison import Measurement
from benchmarking.speed.machine import hardware
from benchmarking.speed.processes import execute

JOBS = ROOT / "benchmarking" / "speed" / "jobs"


def sources(job: str) -> set[Path]:
    """The job's module, the one that starts it, and every benchmark module that they import."""
    found, waiting = set(), [JOBS / "__main__.py", JOBS / f"{job.partition('.')[0]}.py"]
    while waiting:
        if (path := waiting.pop()) not in found and path.exists():
            found.add(path)
            waiting += _imports(path.read_text())
    return found


@functools.cache
def _imports(code: str) -> list[Path]:
    """The files that `from benchmarking... import` lines may stand for."""
    paths = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("benchmarking"):
            origin = ROOT.joinpath(*str(node.module).split("."))
            paths += [origin.with_suffix(".py"), *(origin / f"{n.name}.py" for n in node.names)]
    return paths


@dataclass(frozen=True)
class Results:
    """Measurements, filed under the code, package versions and hardware that produced them."""

    scale: float
    cores: Sequence[int]
    folder: Path = PEERS / "results"

    def path(self, run: Run, seed: int) -> Path:
        shape = f"{run.repeats}x{run.ranks}x{run.cores}x{run.threads}{'-cold' if run.cold else ''}"
        name = "-".join([*run.job.split(), shape, f"seed{seed}", f"scale{self.scale:g}"])
        key = run.library.fingerprint(sources(run.job), hardware())
        return self.folder / run.library.name / name / f"{key}.json"

    def get(self, run: Run, seed: int) -> Measurement:
        """The stored measurement if there is one, or else a new one."""
        path = self.path(run, seed)
        if not path.exists():
            origin = {
                "date": datetime.date.today().isoformat(),
                "code": run.library.fingerprint([]),
            }
            measurement = self._median(run, seed) | origin
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(measurement))
            partial.replace(path)
        return json.loads(path.read_text())

    def stored(self, run: Run, seed: int) -> Measurement:
        """The stored measurement, or else the latest that was taken before the code changed."""
        path = self.path(run, seed)
        if not (candidates := [path] if path.exists() else list(path.parent.glob("*.json"))):
            raise RunError(f"`{run.job}` has no stored result on {run.library.label}.")
        return json.loads(max(candidates, key=lambda each: each.stat().st_mtime_ns).read_text())

    def _median(self, run: Run, seed: int) -> Measurement:
        """A whole measurement, so that its parts add up, with the times of all the repeats."""
        repeats = [self._measure(run, seed) for _ in range(run.repeats)]
        repeats.sort(key=lambda measurement: measurement["seconds"])
        return repeats[run.repeats // 2] | {"times": [each["seconds"] for each in repeats]}

    def _measure(self, run: Run, seed: int) -> Measurement:
        if run.cold:
            with tempfile.TemporaryDirectory() as empty:
                return self._run(run, seed, Path(empty))
        for _ in range(2):  # A run that compiled anything only warms the cache for the next.
            measurement = self._run(run, seed, self.folder / "kernels")
            if not measurement["compiled"]:
                return measurement
        raise RunError(f"`{run.job}` compiles on every run, so it has no warm time.")

    def _run(self, run: Run, seed: int, cache: Path) -> Measurement:
        def files() -> dict[Path, int]:
            return {path: path.stat().st_mtime_ns for path in cache.rglob("*") if path.is_file()}

        before = files()
        variables = {"AGILERL_CACHE_DIR": str(cache)}
        measurement = execute(run, self.scale, seed, self.cores, variables)
        return measurement | {"compiled": files() != before}
