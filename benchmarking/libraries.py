"""The libraries under comparison, each in a virtual environment and a process of its own."""

import hashlib
import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / ".peers"
OFFLINE = {"WANDB_MODE": "offline", "HF_HUB_OFFLINE": "1"}


def threads(count: int) -> dict[str, str]:
    """The environment variables that give each thread pool this size."""
    return {f"{pool}_NUM_THREADS": str(count) for pool in ("OMP", "MKL", "OPENBLAS")}


ONE_THREAD = threads(1)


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
        cores: Sequence[int] = (),
        variables: Mapping[str, str] | None = None,
    ) -> str:
        """Run `module` on this library, in an empty folder, and return its output.

        It has one thread, unless `variables` say otherwise.
        """
        launch = [self.python, "-I", ROOT / "benchmarking" / "launch.py", self.name, module]
        pin = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
        with tempfile.TemporaryDirectory() as folder:
            process = subprocess.run(
                [str(part) for part in (*pin, *launch, *arguments)],
                cwd=folder,
                env={**os.environ, **ONE_THREAD, **OFFLINE, **(variables or {})},
                capture_output=True,
                text=True,
            )
        if process.returncode:
            command = " ".join(map(str, (module, *arguments)))
            traceback = "\n".join(process.stderr.splitlines()[-25:])
            raise RunError(f"`{command}` exited {process.returncode} on {self.label}:\n{traceback}")
        return process.stdout


def shared_pins(names: tuple[str, ...] = ("torch", "gymnasium")) -> list[str]:
    """Our versions of these packages, which peers use too. AgileRL pins a tensordict of its own."""
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    return [line for line in lines if line.partition("==")[0] in names]


OURS = Library("ours", "this library")
AGILERL = Library(
    "agilerl",
    "AgileRL 2.7.1",
    ("agilerl==2.7.1", "box2d==2.3.10", "mpe2==1.2.0", "scikit-learn==1.9.1", *shared_pins()),
)
SB3 = Library("sb3", "Stable-Baselines3 2.9.2", ("stable-baselines3==2.9.2", *shared_pins()))
SB3_WITH_OPTUNA = replace(
    SB3, requirements=(*SB3.requirements, "optuna==5.1.0", "mujoco==4.2.0", "imageio==2.39.0")
)
AGILERL_LATEST = Library(
    "agilerl-latest",
    "AgileRL 2.58.0",
    # Its algorithms do not import without peft, which it lists only among its extras.
    ("agilerl==2.58.0", "peft==0.21.0", "transformers==5.14.1", "box2d==2.3.10", *shared_pins()),
)
REJAX = Library(
    "rejax",
    "Rejax 0.1.3",
    # It cannot step gymnax 1.1. Torch is there for `workloads.py`, which holds the settings.
    ("rejax==0.1.3", "gymnax==0.0.9", "jax==0.10.2", "flax==0.12.8", *shared_pins(("torch",))),
)
