"""Which of the host's files a Bubblewrap sandbox sees."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

#: A host's programs, and what they need of its /etc. The rest of that may hold secrets.
_OF_A_HOST = (
    *("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"),
    *("etc/alternatives", "etc/ld.so.*", "etc/localtime", "etc/os-release", "etc/python3*"),
)
#: What every sandbox makes for itself.
RESERVED = ("dev", "proc", "sys", "run", "logs", "tests", "solution", "agilerl")


class Root:
    """A file system that is shown read-only: the host's tools, or a folder that holds an image."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder or Path("/")
        if folder is None:
            paths = [path for pattern in _OF_A_HOST for path in self.path.glob(pattern)]
        else:
            paths = [path for path in folder.iterdir() if path.name not in (*RESERVED, "tmp")]
        self.parts = {PurePosixPath("/", path.relative_to(self.path)): path for path in paths}
        #: In an image, the history of any repository might hold a solution.
        self.histories = [] if folder is None else list(_histories(folder))

    def has(self, place: PurePosixPath) -> bool:
        return any(own.parts[1] == place.parts[1] for own in self.parts)

    def file_at(self, place: PurePosixPath) -> Path | None:
        """What it shows there, if anything, and if no link leads to it."""
        path = self.path / place.relative_to("/")
        is_shown = any(place.is_relative_to(own) for own in self.parts)
        return path if is_shown and path.exists() and path.resolve() == path else None


def _histories(folder: Path) -> Iterator[Path]:
    for parent, folders, _ in os.walk(folder):
        if ".git" in folders:
            folders.remove(".git")
            yield Path(parent, ".git")


def shown(
    path: Path, place: PurePosixPath, hidden: Collection[Path], taken: Collection[PurePosixPath]
) -> Iterator[str]:
    """The arguments that show `path` at `place`, without what is `hidden` on the host.

    Room is left at the places that are `taken`. Nothing can be made in a read-only mount, so a
    folder with a gap in it is shown part by part.
    """
    if path in hidden or place in taken:
        return
    prefix = os.path.join(path, "")  # as text, since there may be thousands
    hidden = [own for own in hidden if str(own).startswith(prefix)]
    taken = [own for own in taken if own.is_relative_to(place)]
    if path.is_symlink():
        yield from ("--symlink", os.readlink(path), str(place))
    elif path.is_dir() and (hidden or taken):
        yield from ("--dir", str(place))
        for child in path.iterdir():
            yield from shown(child, place / child.name, hidden, taken)
    elif path.is_dir() or path.is_file():
        yield from ("--ro-bind", str(path), str(place))
