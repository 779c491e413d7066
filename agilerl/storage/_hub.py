"""Repositories on the Hugging Face Hub, which are named hf://owner/name."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agilerl.errors import AgileRLError, CheckpointError, SettingError, require

PREFIX = "hf://"
_WANTED = ["best.pt", "best/*", "manifest.yaml"]


def is_on_hub(path: object) -> bool:
    return isinstance(path, str) and path.startswith(PREFIX)


def repository(name: str) -> str:
    """owner/name, checked."""
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repo := name.removeprefix(PREFIX), re.ASCII):
        raise SettingError(f"A repository on the Hub is named owner/name, not {name!r}.")
    return repo


def download(name: str) -> Path:
    """The agent of hf://owner/name or hf://owner/name@revision, in the client's cache."""
    name, _, revision = name.partition("@")
    repo = repository(name)
    with client(f"{name} could not be downloaded") as hub:
        folder = Path(
            hub.snapshot_download(repo, revision=revision or None, allow_patterns=_WANTED)
        )
    if not (saved := [folder / own for own in ("best.pt", "best") if (folder / own).exists()]):
        raise CheckpointError(f"{name} holds no agent of this library: it has no best.pt.")
    return saved[0]


@contextmanager
def client(failure: str) -> Iterator[Any]:
    """Gives `huggingface_hub`. What goes wrong in it is told in one line, after `failure`."""
    hub = require("huggingface_hub", "hub")
    try:
        yield hub
    except AgileRLError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, ValueError):
            advice = "Check its name, and log in with `hf auth login` or HF_TOKEN."
            raise SettingError(f"{failure}. {advice} The cause: {cause:.300}") from error
        raise OSError(f"{failure}: {cause:.300}") from error
