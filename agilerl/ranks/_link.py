"""Bytes and gradients between the ranks, over torch.distributed."""

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist

from agilerl.errors import SettingError
from agilerl.ranks import _launch as launch
from agilerl.ranks._watchdog import BEAT, Watchdog, exit_now

_FOREVER = timedelta(days=365)  # a generation may take any time, and the watchdog sees faults


class Link:
    """Messages have a gloo group of their own. Gradients go over the device's back end."""

    def __init__(self) -> None:
        patience = launch.patience()
        self._started_group = not dist.is_initialized()
        if self._started_group:
            launch.check_rendezvous()
            has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
            dist.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        # Rank 0 may serve the store, which must outlive a script's `destroy_process_group`.
        self._store = dist.distributed_c10d._get_default_store()
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        own_connection = dist.PrefixStore(f"agilerl/{attempt}", cast(Any, self._store).clone())
        self.watchdog = Watchdog(own_connection, self.rank, self.size, patience)
        self._group: Any = dist.new_group(backend="gloo", timeout=_FOREVER)
        self.is_blocked = False  # a collective was given up, and its thread will never return
        self.trade_numbers([[0]] * self.size)
        self.watchdog.start()
        atexit.register(self._close)

    def trade_numbers(self, rows: Sequence[Sequence[int]]) -> list[list[int]]:
        """Send a row to each rank, and get one from each."""
        sent = torch.tensor(rows, dtype=torch.int64, device="cpu")
        received = torch.empty_like(sent)
        self.watchdog.messages += 1
        self._run(dist.all_to_all_single, received, sent, group=self._group)
        return received.tolist()

    def trade_bytes(self, parcels: Sequence[bytes], sizes: list[int]) -> list[bytes]:
        """Send a parcel to each rank, and get one of the given size from each."""
        sent = torch.from_numpy(np.frombuffer(bytearray().join(parcels), np.uint8))
        received = np.empty(sum(sizes), np.uint8)
        splits = sizes, [len(parcel) for parcel in parcels]
        self._run(
            dist.all_to_all_single, torch.from_numpy(received), sent, *splits, group=self._group
        )
        return [part.tobytes() for part in np.split(received, np.cumsum(sizes)[:-1])]

    def sum_(self, tensor: torch.Tensor) -> None:
        if not tensor.is_cpu:  # queued on the device, where nothing waits for it
            dist.all_reduce(tensor)
            return
        self.watchdog.reductions += 1
        self._run(dist.all_reduce, tensor, group=None if _has_gloo() else self._group)

    @staticmethod
    def is_broken_connection(error: BaseException) -> bool:
        """Whether a collective of the script's own failed, which is another rank's fault."""
        from_gloo = type(error) is RuntimeError and "gloo/transport" in str(error)
        return from_gloo or isinstance(error, dist.DistError)

    def _run(self, collective: Callable[..., Any], *arguments: Any, group: Any) -> None:
        """Wait in slices, so that a verdict or Ctrl-C gets through."""
        self.watchdog.check()
        if not dist.is_initialized():
            raise SettingError("The script has destroyed the process group that training needs.")
        try:
            work = collective(*arguments, group=group, async_op=True)
            self.is_blocked = True
            while not work.is_completed() and self.watchdog.verdict is None:
                with suppress(RuntimeError):
                    work.wait(timedelta(seconds=BEAT))
            if work.is_completed():
                self.is_blocked = False
                work.wait()
                return
        except RuntimeError as error:
            raise self.watchdog.explain(error).error() from None
        self.watchdog.check()

    def _close(self) -> None:
        self.watchdog.leave()
        if self.is_blocked:
            sys.stdout.flush()
            sys.stderr.flush()
            exit_now()
        # Gloo's threads abort the process if they are still at work when Python ends.
        if dist.is_initialized():
            dist.destroy_process_group(None if self._started_group else self._group)
        self._group = None


def _has_gloo() -> bool:
    return "gloo" in dist.get_backend_config()
