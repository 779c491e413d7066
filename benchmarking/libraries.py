"""The libraries under comparison, each in a virtual environment and a process of its own."""

import hashlib
import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / ".peers"
ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "MKL", "OPENBLAS", "NUMBA")}


class RunError(RuntimeError):
    """A module failed on one of the libraries. The message ends with its traceback."""


@dataclass(frozen=True)
class Library:
    name: str
    label: str
    requirements: tuple[str, ...] = ()  # Exact pins. Without any, this is the checkout itself.

    @property
    def prefix(self) -> Path:
        return PEERS / self.name if self.requirements else Path(sys.prefix)

    @property
    def python(self) -> Path:
        return self.prefix / "bin" / "python" if self.requirements else Path(sys.executable)

    def versions(self) -> dict[str, str]:
        """Every installed distribution's version, by lower-case name."""
        packages = sysconfig.get_path("purelib", vars={"base": str(self.prefix)})
        return {
            distribution.name.lower().replace("_", "-"): distribution.version
            for distribution in importlib.metadata.distributions(path=[packages])
        }

    def install(self) -> None:
        """Set up a peer's environment, unless it already holds the pinned versions."""
        installed = {f"{name}=={v.partition('+')[0]}" for name, v in self.versions().items()}
        if not installed.issuperset(self.requirements):
            print(f"Installing {self.label} in {self.prefix}", flush=True)
            subprocess.run([sys.executable, "-m", "venv", self.prefix], check=True)
            pip = [self.python, "-m", "pip", "install", "--quiet", *self.requirements]
            # Run from the checkout, pip would take our `agilerl` for an installed one.
            subprocess.run(pip, cwd=self.prefix, check=True)

    def fingerprint(self, sources: Iterable[Path], *context: str) -> str:
        """A key that changes with the installed versions, our code, `sources` or `context`."""
        own_sources = [] if self.requirements else (ROOT / "agilerl").rglob("*.py")
        digest = hashlib.sha256(repr((sys.version, sorted(self.versions().items()))).encode())
        digest.update(repr(context).encode())
        for path in sorted([*sources, *own_sources]):
            digest.update(path.read_bytes())
        return f"{self.name}-{digest.hexdigest()[:12]}"

    def run(
        self,
        module: str,
        *arguments: object,
        core: int | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> str:
        """Run `module` on this library with one thread, in an empty folder; return its output."""
        launch = [self.python, "-I", ROOT / "benchmarking" / "launch.py", self.name, module]
        pin = [] if core is None else ["taskset", "--cpu-list", core]
        with tempfile.TemporaryDirectory() as folder:
            process = subprocess.run(
                [str(part) for part in (*pin, *launch, *arguments)],
                cwd=folder,
                env={**os.environ, **ONE_THREAD, "WANDB_MODE": "offline", **(variables or {})},
                capture_output=True,
                text=True,
            )
        if process.returncode:
            command = " ".join(map(str, (module, *arguments)))
            traceback = "\n".join(process.stderr.splitlines()[-25:])
            raise RunError(f"`{command}` exited {process.returncode} on {self.label}:\n{traceback}")
        return process.stdout


def shared_pins() -> list[str]:
    """Our torch and Gymnasium, which peers use too. AgileRL pins a tensordict of its own."""
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    return [line for line in lines if line.startswith(("torch==", "gymnasium=="))]


OURS = Library("ours", "this library")
AGILERL = Library("agilerl", "AgileRL 2.7.1", ("agilerl==2.7.1", "box2d==2.3.10", *shared_pins()))
SB3 = Library("sb3", "Stable-Baselines3 2.9.2", ("stable-baselines3==2.9.2", *shared_pins()))
