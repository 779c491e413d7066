"""Ends the job on every rank when one has failed, died or frozen.

Each rank keeps a pulse in the rendezvous store and reads the others'. Whoever first finds a fault
writes the verdict there. The main thread raises it at its next `check`, and if the process is
still there a little later, it is ended from here.
"""

import json
import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NoReturn

from agilerl.ranks._failure import Failure
from agilerl.ranks._launch import PATIENCE

BEAT = 0.5  # seconds between two pulses
_SUSPICIOUS = 3.0  # seconds of silence that are enough once a connection has broken
_FAREWELL = 2.0  # seconds for which a rank stays so that the others hear its last word
_GRACE = 15.0  # seconds from the verdict until the process is ended
_VERDICT, _NONE = "verdict", b"none"


class _Pulse(NamedTuple):
    beat: int
    messages: int  # collectives begun, of the two kinds
    reductions: int
    finished: bool
    informed: bool  # it has read the verdict, or that rank 0 has finished


class Watchdog:
    """`store` is a connection for this alone. Only one thread uses it, since it can block."""

    def __init__(self, store: Any, rank: int, size: int, patience: float) -> None:
        self.messages = self.reductions = 0
        self.verdict: Failure | None = None
        self._store, self._rank, self._patience = store, rank, patience
        self._pulses = [_Pulse(0, 0, 0, False, False)] * size
        self._silence = [0.0] * size  # seconds since each pulse last changed
        self._beat = 0
        self._finished = self._deaf = False
        self._accusation: Failure | None = None
        self._clock: int | None = None  # the processor time of a thread that should be working
        self._wake, self._decided = threading.Event(), threading.Event()
        self._listener = threading.Thread(target=self._listen, name="agilerl-pulse", daemon=True)
        store.compare_set(_VERDICT, "", _NONE)
        self._publish()

    def start(self) -> None:
        """Call this once every rank has built its own."""
        self._listener.start()
        threading.Thread(target=self._guard, name="agilerl-guard", daemon=True).start()

    def check(self) -> None:
        if self.verdict is not None:
            raise self.verdict.error()

    def accuse(self, failure: Failure) -> None:
        """Propose a verdict, and wait for the one that stands."""
        self._accusation = self._accusation or failure
        self._wake.set()
        if not self._decided.wait(_FAREWELL):
            self._decide(failure)

    def explain(self, broken: BaseException) -> Failure:
        """Whose fault it is that a connection has broken."""
        self._patience = min(self._patience, _SUSPICIOUS)
        if not self._decided.wait(2 * _SUSPICIOUS):
            self.accuse(Failure(self._rank, f"Rank {self._rank} lost a connection: {broken}"))
        assert self.verdict is not None
        return self.verdict

    @contextmanager
    def working(self) -> Iterator[None]:
        """Inside, this thread is frozen if it uses no processor time at all."""
        outer = self._clock
        if hasattr(time, "pthread_getcpuclockid"):
            self._clock = time.pthread_getcpuclockid(threading.get_ident())
        try:
            yield
        finally:
            self._clock = outer

    def leave(self) -> None:
        """This rank has finished its script, which is no fault."""
        self._finished = True
        self._wake.set()
        self._listener.join(_FAREWELL)

    def _listen(self) -> None:
        keys = [_VERDICT, *map(str, range(len(self._pulses)))]
        try:
            while True:
                leaving = self._finished
                if self._accusation is not None and self.verdict is None:
                    self._store.compare_set(_VERDICT, _NONE, json.dumps(self._accusation))
                self._publish()
                verdict, *pulses = self._store.multi_get(keys)
                informed = self._informed
                self._hear([_Pulse(*json.loads(pulse)) for pulse in pulses])
                if verdict != _NONE:
                    self._decide(Failure(*json.loads(verdict)))
                if leaving and self._may_leave():
                    return
                if self._informed == informed:
                    self._wake.wait(BEAT / 10 if leaving else BEAT)
                    self._wake.clear()
        except RuntimeError:
            self._lose_store()
        finally:
            self._deaf = True

    @property
    def _informed(self) -> bool:
        return self.verdict is not None or self._pulses[0].finished

    def _publish(self) -> None:
        self._beat += 1
        own = _Pulse(self._beat, self.messages, self.reductions, self._finished, self._informed)
        self._store.set(str(self._rank), json.dumps(own))

    def _hear(self, pulses: list[_Pulse]) -> None:
        reductions, messages = self.reductions, self.messages
        for rank, (old, new) in enumerate(zip(self._pulses, pulses, strict=True)):
            if new != old:
                self._silence[rank] = 0
            if rank == self._rank or self._accusation is not None:
                continue
            if new.finished and (new.messages < messages or new.reductions < reductions):
                message = f"Rank {rank} left its script while rank {self._rank} still needed it."
                self._accusation = Failure(rank, message)
            elif new.messages > messages and new.reductions < reductions:
                self._accusation = Failure(
                    rank,
                    f"Rank {rank} made fewer updates than rank {self._rank}. Every rank must "
                    "call learn() as often as the others, on rollouts of the same length.",
                )
        self._pulses = pulses

    def _may_leave(self) -> bool:
        """The store may be in rank 0's process, and a launcher ends all ranks when one fails."""
        if self.verdict is None:
            return self._rank != 0 or all(p.informed or p.finished for p in self._pulses)
        culprit = self.verdict.rank
        return all(p.informed or p.finished for r, p in enumerate(self._pulses) if r != culprit)

    def _lose_store(self) -> None:
        if not (self._pulses[0].finished or self._finished):
            message = "Rank 0 has died or frozen, or its machine, which holds the rendezvous, has."
            self._decide(self._accusation or Failure(0, message))

    def _decide(self, failure: Failure) -> None:
        self.verdict = self.verdict or failure
        self._decided.set()

    def _guard(self) -> None:
        """Counts time in its own ticks, so a job that was suspended as a whole is not at fault."""
        idle, used = 0.0, 0.0
        while not self._decided.wait(BEAT):
            if self._deaf or self._finished:
                return
            for rank, pulse in enumerate(self._pulses):
                self._silence[rank] += 0 if pulse.finished else BEAT
            clock, before = self._clock, used
            used = -1 if clock is None else time.clock_gettime(clock)
            idle = idle + BEAT if clock is not None and used == before else 0
            self._judge(idle)
        time.sleep(_GRACE)
        assert self.verdict is not None
        with suppress(OSError):
            os.write(2, f"Error: {self.verdict.message}\n".encode())
        exit_now()

    def _judge(self, idle: float) -> None:
        quiet = {rank: s for rank, s in enumerate(self._silence) if not self._pulses[rank].finished}
        rank = max(quiet, key=quiet.__getitem__, default=self._rank)
        if self._silence[rank] > self._patience:
            if self._silence[self._rank] > self._patience / 2:  # not even its own pulse comes back
                self._lose_store()
                return
            message = f"Rank {rank} has died or frozen: it has stopped answering."
            self.accuse(Failure(rank, f"{message} The system kills a rank that is out of memory."))
        elif idle > self._patience:
            message = (
                f"Rank {self._rank} has frozen: it has been blocked for {idle:.0f} seconds in "
                f"mid-generation. If one step can take that long, raise {PATIENCE}."
            )
            self.accuse(Failure(self._rank, message))


def exit_now() -> NoReturn:
    """End this process and its workers without waiting for a thread that is blocked."""
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(1)
