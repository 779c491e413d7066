"""The ranks of a job, as the rest of the library talks to them.

Every method that moves data is a collective: all ranks call it, in the same order. A value is
anything that a checkpoint can hold, and reaches its own rank as it is.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from agilerl.errors import RankError
from agilerl.ranks._failure import Failure
from agilerl.ranks._launch import is_launched
from agilerl.storage._message import from_bytes, to_bytes

if TYPE_CHECKING:
    from torch import Tensor

    from agilerl.ranks._link import Link

T = TypeVar("T")
_NUMBER, _PARCELS, _BEGIN, _END, _FAILED = range(5)  # what a rank has come to a meeting for
_WAIT_TO_TELL = 5.0  # seconds for which a rank that has raised waits for the others to meet it


class World:
    """One process on its own, and the operations that `Job` extends to several."""

    rank, size = 0, 1
    #: Bytes that this rank has sent to others in messages.
    bytes_sent = 0

    @property
    def is_main(self) -> bool:
        """Rank 0 alone reads and writes files, prints and tracks."""
        return self.rank == 0

    @property
    def has_failed(self) -> bool:
        """Whether the job is ending, so that no collective can succeed."""
        return False

    def exchange(self, parcels: Mapping[int, T]) -> dict[int, T]:
        """Send values by their destinations, and get those for this rank by their senders."""
        return dict(parcels)

    def numbers(self, number: int) -> list[int]:
        """Every rank's number. Half the latency of `all_gather`."""
        return [number]

    def average_(self, tensor: "Tensor") -> None:
        """Replace a contiguous tensor with its mean over the ranks."""

    def check(self) -> None:
        """Raise if another rank has failed. Cheap, and no collective."""

    def together(self) -> AbstractContextManager[None]:
        """An error inside, on any rank, is raised on every rank."""
        return nullcontext()

    def working(self) -> AbstractContextManager[None]:
        """Inside, a rank that is blocked for long has frozen."""
        return nullcontext()

    def all_gather(self, value: T) -> list[T]:
        return list(self.exchange(dict.fromkeys(range(self.size), value)).values())

    def gather(self, value: T) -> list[T]:
        """Every rank's value on rank 0, and nothing on the others."""
        return list(self.exchange({0: value}).values())

    def from_main(self, compute: Callable[[], T]) -> T:
        """What `compute` gives on rank 0, where alone it runs."""
        return self.from_rank(0, compute)

    def from_rank(self, rank: int, compute: Callable[[], T]) -> T:
        parcels = dict.fromkeys(range(self.size), compute()) if rank == self.rank else {}
        return self.exchange(parcels)[rank]


class Job(World):
    """Several processes.

    Every message begins with a meeting, at which the ranks trade a purpose and a number. A rank
    that has raised goes to the next meeting to say so. All ranks then raise, and are still in
    step, so a script can catch the error and go on. If the others do not come, because they are
    in mid-generation, the watchdog tells them, and the job ends.
    """

    def __init__(self, link: "Link") -> None:
        self.rank, self.size, self._link, self._watchdog = link.rank, link.size, link, link.watchdog
        self._print_uncaught, sys.excepthook = sys.excepthook, self._report_uncaught

    @property
    def has_failed(self) -> bool:
        return self._watchdog.verdict is not None

    def exchange(self, parcels: Mapping[int, T]) -> dict[int, T]:
        distinct = {id(value): value for rank, value in parcels.items() if rank != self.rank}
        encoded = {key: to_bytes(value) for key, value in distinct.items()}
        outgoing = [
            encoded[id(parcels[rank])] if rank in parcels and rank != self.rank else b""
            for rank in range(self.size)
        ]
        self.bytes_sent += sum(map(len, outgoing))
        incoming = self._link.trade_bytes(outgoing, self._meet(_PARCELS, list(map(len, outgoing))))
        return {
            rank: from_bytes(data) if data else parcels[rank]
            for rank, data in enumerate(incoming)
            if data or (rank == self.rank and rank in parcels)
        }

    def numbers(self, number: int) -> list[int]:
        return self._meet(_NUMBER, [number] * self.size)

    def average_(self, tensor: "Tensor") -> None:
        self._link.sum_(tensor)
        tensor /= self.size

    def check(self) -> None:
        self._watchdog.check()

    def working(self) -> AbstractContextManager[None]:
        return self._watchdog.working()

    @contextmanager
    def together(self) -> Iterator[None]:
        self._meet(_BEGIN, [0] * self.size)
        try:
            yield
            self._meet(_END, [0] * self.size)
        except BaseException as error:
            if self._is_news(error):
                self._tell(error)
            raise

    def _meet(self, purpose: int, numbers: list[int]) -> list[int]:
        rows = self._link.trade_numbers([[purpose, number] for number in numbers])
        purposes = [row[0] for row in rows]
        if _FAILED in purposes:
            raise _known(self._trade_failures(rows, b"").error())
        if odd := [rank for rank, other in enumerate(purposes) if other != purposes[0]]:
            message = f"Ranks 0 and {odd[0]} are out of step: all must make the same calls."
            raise _known(RankError(message))
        return [row[1] for row in rows]

    def _tell(self, error: BaseException) -> None:
        failure = Failure.of(error, self.rank)
        if self._link.is_blocked:
            self._watchdog.accuse(failure)
            return
        message = to_bytes(list(failure))
        alarm = threading.Timer(_WAIT_TO_TELL, self._watchdog.accuse, [failure])
        alarm.start()
        try:
            rows = self._link.trade_numbers([[_FAILED, len(message)]] * self.size)
            self._trade_failures(rows, message)
            _known(error)
        except Exception:
            if not self.has_failed:
                raise
        finally:
            alarm.cancel()

    def _trade_failures(self, rows: list[list[int]], own: bytes) -> Failure:
        """The failure of the lowest rank that has one."""
        sizes = [size if purpose == _FAILED else 0 for purpose, size in rows]
        messages = self._link.trade_bytes([own] * self.size, sizes)
        return Failure(*from_bytes(next(filter(None, messages))))

    def _is_news(self, error: BaseException) -> bool:
        """Whether the other ranks are yet to hear of this rank's own error."""
        if self._link.is_broken_connection(error):
            note = self._watchdog.explain(error).message
            if note not in getattr(error, "__notes__", ()):
                error.add_note(note)
        return not (self.has_failed or hasattr(error, "_known_to_all_ranks"))

    def _report_uncaught(self, kind: Any, error: BaseException, traceback: Any) -> None:
        if self._is_news(error):
            self._watchdog.accuse(Failure.of(error, self.rank))
        self._print_uncaught(kind, error, traceback)


def _known(error: BaseException) -> BaseException:
    vars(error)["_known_to_all_ranks"] = True
    return error


ALONE = World()
_job: Job | None = None


def join() -> World:
    """The ranks that the launcher started. The first call is a collective, which connects them."""
    global _job
    if not is_launched():
        return ALONE
    if _job is None:
        from agilerl.ranks._link import Link  # imports torch

        _job = Job(Link())
    return _job
