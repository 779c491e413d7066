"""Whether a replay buffer will fit.

The system grants more memory than it has, and kills the process once that is used. So a buffer
asks here first.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import torch

from agilerl.errors import SettingError
from agilerl.ranks._launch import is_launched

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
#: For each version of cgroups: its folder, the files of the limit and of the use, and the prefix
#: of the statistics that include the groups below.
_V1 = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
_V2 = "", "memory.max", "memory.current", ""


class NoRoom(SettingError, RuntimeError):
    """Also a RuntimeError, as torch's own failure to allocate is."""


def check_room(max_size: int, size: int, device: str | torch.device, buffers: int = 1) -> None:
    """Refuse a buffer of `max_size` rows that is about to take `size` more bytes.

    A host's memory is taken only as it is written, so it must also have room for the rest of the
    process's `buffers`, and for those of the machine's other ranks.
    """
    device = torch.device(device)
    buffers = buffers * _local_ranks() if device.type == "cpu" else 1
    if (free := free_bytes(device)) is None or size * buffers <= free:
        return
    need = f"A replay buffer of {max_size:,} transitions needs at least {_spelt(size)}"
    if buffers > 1:
        need += f", and this machine's {buffers} buffers need {_spelt(size * buffers)}"
    place = "memory" if device.type == "cpu" else f"{device}'s memory"
    raise NoRoom(
        f"{need}, but only {_spelt(free)} of {place} is free. Lower the replay buffer's max_size."
    )


def free_bytes(device: torch.device) -> int | None:
    """How much more memory this process can fill, where that can be known."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return (
        min([*_free_on_host(), *_free_in_cgroups()], default=None) if device.type == "cpu" else None
    )


def _free_on_host() -> Iterator[int]:
    if (kilobytes := _table(_PROC / "meminfo").get("MemAvailable:")) is not None:
        yield kilobytes * 1024
    elif "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ()):
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _free_in_cgroups() -> Iterator[int]:
    """Under each limit on this process's group or one above it. Cached files would give way."""
    for line in _text(_PROC / "self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, use_file, prefix = _V1 if controllers else _V2
        group = Path(path.lstrip("/"))
        for folder in (_CGROUPS / mount / each for each in (group, *group.parents)):
            limit, used = _text(folder / limit_file), _text(folder / use_file)
            if limit.isdecimal() and used.isdecimal():
                statistics = _table(folder / "memory.stat")
                cached = sum(statistics.get(f"{prefix}{k}_file", 0) for k in ("active", "inactive"))
                yield max(0, int(limit) - int(used) + cached)


def _local_ranks() -> int:
    count = os.environ.get("LOCAL_WORLD_SIZE", "")
    return int(count) if count.isdecimal() and is_launched() else 1


def _text(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""


def _table(file: Path) -> dict[str, int]:
    lines = (line.split() for line in _text(file).splitlines())
    return {words[0]: int(words[1]) for words in lines if words[1:] and words[1].isdecimal()}


def _spelt(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
