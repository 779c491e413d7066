"""Holds a running Bubblewrap sandbox to its limits."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from agilerl.coding._sandbox import KEPT_BYTES, Job, Limits, Ran
from agilerl.coding._scratch import Scratch
from agilerl.errors import SandboxError

#: The seconds between looks at a job's clock, and at its memory, processes and storage.
_TICK, _AUDIT = 0.05, 0.5
_STARTED = b"\x01"  # what the sandbox writes first, so that its own failure is not the command's


@dataclass
class Watch:
    """When the first process in a sandbox dies, Linux ends all the rest."""

    process: "subprocess.Popen[bytes]"
    info: int
    limits: Limits
    scratch: Scratch

    def until_done(self, job: Job) -> Ran:
        assert self.process.stdout is not None
        pipe, is_due, audited = self.process.stdout.fileno(), job.timer(), time.monotonic()
        (poll := select.poll()).register(pipe, select.POLLIN)
        tail, total, has_started, cut_by = b"", 0, False, None
        try:
            while cut_by is None:
                if poll.poll(1000 * _TICK):
                    if not (data := os.read(pipe, 2**16)):
                        break
                    has_started |= not total and data.startswith(_STARTED)
                    tail, total = (tail + data)[-KEPT_BYTES:], total + len(data)
                cut_by = "output" if total > self.limits.output_mb * 2**20 else is_due()
                if cut_by is None and time.monotonic() - audited > _AUDIT:
                    cut_by, audited = self._exceeded(), time.monotonic()
            if cut_by is None:
                self.process.wait()
                cut_by = self._overfilled()
        finally:
            self._end()
        output = tail.removeprefix(_STARTED).decode(errors="replace")
        if not (has_started or cut_by):
            raise SandboxError(
                f"Bubblewrap cannot make a sandbox. It must be 0.8 or later, and the system must "
                f"allow user namespaces. It says: {output.strip()}"
            )
        return Ran(None if cut_by else self.process.returncode, output, cut_by)

    def _first(self) -> int | None:
        try:
            return int(json.loads(os.pread(self.info, 4096, 0))["child-pid"])
        except ValueError:  # it is still starting
            return None

    def _end(self) -> None:
        """Bubblewrap waits for the first process, which outlives the others."""
        while self.process.poll() is None:
            if (first := self._first()) is not None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(first, signal.SIGKILL)
                self.process.wait()
            time.sleep(0.001)

    def _exceeded(self) -> str | None:
        own, pages = Path(f"/proc/{self._first()}/root/proc"), []
        with contextlib.suppress(OSError):
            if os.path.samefile(own, "/proc"):  # it is still starting
                return None
            for name in filter(str.isdecimal, os.listdir(own)):
                with contextlib.suppress(OSError, ValueError):
                    _, resident, shared = map(int, (own / name / "statm").read_text().split()[:3])
                    pages.append(resident - shared)
        if len(pages) > self.limits.processes:
            return "processes"
        if sum(pages) * os.sysconf("SC_PAGE_SIZE") > self.limits.memory_mb * 2**20:
            return "memory"
        return self._overfilled()

    def _overfilled(self) -> str | None:
        return "storage" if self.scratch.size() > self.limits.storage_mb * 2**20 else None
