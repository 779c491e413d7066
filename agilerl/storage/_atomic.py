"""Replace a file whole, or not at all."""

import os
import secrets
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Write beside `path`, sync and rename, so a crash or a full disk leaves the old file whole."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    try:
        with open(partial, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
