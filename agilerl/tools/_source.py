"""A saved agent, with the task that it was trained on if that is known."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agilerl.errors import CheckpointError, SettingError
from agilerl.runs._folder import MANIFEST, STATE, RunFolder, absolute
from agilerl.storage import _hub
from agilerl.training._manifest import Manifest
from agilerl.training._manifest_file import read_manifest


@dataclass(frozen=True)
class Source:
    agent: Any  # or its path
    run_dir: Path | None = None
    manifest_path: Path | None = None
    is_foreign: bool = False  # whether it came from the Hub

    @property
    def state(self) -> Path | None:
        return self.run_dir and self.run_dir / STATE

    def manifest(self, is_needed: bool) -> Manifest | None:
        """One that is damaged is an error only if it is needed."""
        if self.manifest_path is None or not self.manifest_path.exists():
            return None
        try:
            return Manifest.parse(read_manifest(self.manifest_path))
        except SettingError as error:
            if is_needed:
                raise
            warnings.warn(f"The run's manifest is not used. {error}", stacklevel=2)
            return None

    def load(self, device: str = "cpu") -> Any:
        from agilerl.training.evolve import load

        return load(self.agent, device) if isinstance(self.agent, Path) else self.agent


def find_source(source: Any) -> Source:
    """An agent, a run folder, a checkpoint (which may be in a run folder), or hf://owner/name."""
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "save_checkpoint"):
            raise SettingError(f"Give an agent, a run folder or a checkpoint, not {source!r:.80}.")
        return Source(source)
    if _hub.is_on_hub(source):
        path = _hub.download(str(source))
        return Source(path, None, path.parent / MANIFEST, is_foreign=True)
    if not (path := absolute(source)).exists():
        raise CheckpointError(f"{path} does not exist, so there is no agent to read.")
    homes = path, path.parent, *[path.parent.parent] * (path.parent.name == "population")
    if (run_dir := next(filter(RunFolder.is_run, homes), None)) is None:
        return Source(path)
    if path == run_dir:
        RunFolder.info(run_dir)
    return Source(path, run_dir, run_dir / MANIFEST)


def refuse_foreign_code(manifest: Manifest) -> None:
    """A manifest imports what it names. One from the Hub may name only Gymnasium's own things."""
    spec = manifest.environment
    names = [spec.entrypoint, spec.name if ":" in (spec.name or "") else None]
    names += [w.name for w in spec.wrappers if not w.name.isidentifier() or "Video" in w.name]
    names += [spec.name] * ("." in (spec.name or ""))
    names += [manifest.data.source] if manifest.data else []
    names += [manifest.llm.model] if manifest.llm else []
    if name := next(filter(None, names), None):
        raise SettingError(
            f"Its manifest on the Hub names {name!r}, which is not opened on a stranger's word. "
            "Name the task yourself, with --env-id or --manifest."
        )
