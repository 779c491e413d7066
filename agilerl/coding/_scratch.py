"""The folder on the host that holds what an attempt can write.

The agent may have left a link anywhere in it, so nothing here follows one.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path, PurePosixPath

from agilerl.coding._dockerfile import Layout
from agilerl.coding._mounts import Root
from agilerl.coding._sandbox import KEPT_BYTES

HOME = "/root"
_ALWAYS = ("/tmp", "/var/tmp", HOME, "/logs/agent", "/logs/artifacts")
_ACCOUNTS = {
    "passwd": f"root:x:0:0:root:{HOME}:/bin/bash\n",
    "group": "root:x:0:\n",
    "hosts": "127.0.0.1 localhost sandbox\n",
}


def writable_places(layout: Layout, root: Root) -> list[PurePosixPath]:
    """The task's own folders. Within the root's, such as /usr, only what the task put there."""
    wanted = {PurePosixPath(layout.workdir)}
    wanted |= {own for path, own in layout.copies if not (path.is_dir() and root.file_at(own))}
    places = {own if root.has(own) else PurePosixPath(*own.parts[:2]) for own in wanted}
    places |= set(map(PurePosixPath, _ALWAYS))
    return sorted(own for own in places if places.isdisjoint(own.parents))


class Scratch:
    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="agilerl-attempt-")).resolve()
        self._history: list[tuple[Path, PurePosixPath]] = []

    def at(self, place: PurePosixPath | str) -> Path:
        return self.path / "files" / PurePosixPath(place).relative_to("/")

    def fill(self, layout: Layout, root: Root, places: list[PurePosixPath]) -> None:
        """With what the root has at these places, and then the task's files, but not git's."""
        copies = []
        for place in places:
            if (path := root.file_at(place)) is not None:
                inner = sorted(path.rglob("*")) if path.is_dir() else []
                copies += [(own, place / own.relative_to(path)) for own in (path, *inner)]
        for path, place in *copies, *layout.copies:
            if ".git" in place.parts:
                self._history.append((path, place))
            else:
                self._copy(path, place)
                if place in layout.modes and self.at(place).is_file() and not path.is_symlink():
                    self.at(place).chmod(layout.modes[place])
        for folder in layout.workdir, *_ALWAYS:
            self._folder(self.at(folder))
        for name, text in _ACCOUNTS.items():
            (self.path / name).write_text(text)

    def restore_history(self) -> None:
        """For the tests, in place of any that the agent has made."""
        for path, place in self._history:
            if place.name == ".git":
                remove(self._folder(self.at(place).parent) / place.name)
            self._copy(path, place)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.path))

    def size(self) -> int:
        total, folders = 0, [str(self.path)]
        while folders:
            with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    total += max(entry.stat(follow_symlinks=False).st_blocks * 512, 512)
                    folders += [entry.path] * entry.is_dir(follow_symlinks=False)
        return total

    def _folder(self, path: Path) -> Path:
        """Whatever else stands in its way is removed."""
        if path != self.path and (self._folder(path.parent) / path.name).is_symlink():
            path.unlink()
        if not path.is_dir():
            path.unlink(missing_ok=True)
            path.mkdir()
        return path

    def _copy(self, path: Path, place: PurePosixPath) -> None:
        target = self._folder(self.at(place).parent) / place.name
        if path.is_dir() and not path.is_symlink():
            self._folder(target)
        elif path.is_file() or path.is_symlink():
            remove(target)
            shutil.copy2(path, target, follow_symlinks=False)


def remove(path: Path) -> None:
    """Even what is read-only, or nested too deeply for Python."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        for command in ["chmod", "-R", "u+rwx"], ["rm", "-rf"]:
            subprocess.run([*command, path], capture_output=True, check=False)


def start_of(path: Path) -> bytes | None:
    """None unless it is a plain file."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return file.read(KEPT_BYTES)
