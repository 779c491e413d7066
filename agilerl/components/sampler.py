"""AgileRL's front for a replay buffer."""

from typing import Any

from torch.utils.data import DataLoader, IterableDataset, default_convert

from agilerl.components._tensordict import TensorDict
from agilerl.components.replay_buffer import (
    MultiStepReplayBuffer,
    PrioritizedReplayBuffer,
    ReplayBuffer,
)
from agilerl.errors import SettingError

__all__ = ["Sampler"]


class Sampler:
    """Samples `memory`, or a `ReplayDataset` as its `dataloader` would.

    Each rank samples its own buffer. Left to itself, a loader from `accelerator.prepare` would
    hand out rank 0's rows, and waste what the other ranks have collected.
    """

    def __init__(
        self, memory: ReplayBuffer | None = None, dataset: Any = None, dataloader: Any = None
    ) -> None:
        if dataset is not None or dataloader is not None:
            _check_loader(memory, dataset, dataloader)
        elif memory is None:
            raise SettingError("Sampler needs `memory`, or else `dataset` and `dataloader`.")
        self.memory = dataset.buffer if memory is None else memory
        self.dataset, self.dataloader = dataset, dataloader

    def sample(self, *args: Any, **kwargs: Any) -> TensorDict:
        """Whichever of the three methods below suits the buffer."""
        if isinstance(self.memory, PrioritizedReplayBuffer):
            return self.sample_per(*args, **kwargs)
        if isinstance(self.memory, MultiStepReplayBuffer):
            return self.sample_n_step(*args, **kwargs)
        return self.sample_standard(*args, **kwargs)

    def sample_standard(self, batch_size: int, return_idx: bool = False) -> TensorDict:
        return self._loaded(self.memory.sample(batch_size, return_idx), batch_size)

    sample_distributed = sample_standard

    def sample_per(self, batch_size: int, beta: float = 0.4) -> TensorDict:
        if not isinstance(self.memory, PrioritizedReplayBuffer):
            raise SettingError("sample_per needs a PrioritizedReplayBuffer.")
        return self._loaded(self.memory.sample(batch_size, beta), batch_size)

    def sample_n_step(self, idxs: Any) -> TensorDict:
        if not isinstance(self.memory, MultiStepReplayBuffer):
            raise SettingError("sample_n_step needs a MultiStepReplayBuffer.")
        return self._loaded(self.memory.sample_from_indices(idxs), len(idxs))

    def _loaded(self, batch: TensorDict, batch_size: int) -> TensorDict:
        if self.dataloader is None:
            return batch
        self.dataset.batch_size = batch_size
        if self.dataloader.collate_fn is not default_convert:
            batch = self.dataloader.collate_fn(batch)
        device = _device_of(self.dataloader)
        return batch if device is None else batch.to(device)


def _check_loader(memory: ReplayBuffer | None, dataset: Any, dataloader: Any) -> None:
    if not (isinstance(dataset, IterableDataset) and hasattr(dataset, "buffer")):
        raise SettingError(f"dataset must be a ReplayDataset, not {dataset!r}.")
    if not isinstance(dataloader, DataLoader):
        raise SettingError(f"dataloader must be a DataLoader, not {dataloader!r}.")
    if dataset not in (dataloader.dataset, getattr(dataloader.dataset, "dataset", None)):
        raise SettingError("dataloader must load the `dataset` that is given with it.")
    if dataloader.batch_size is not None or dataloader.num_workers:
        raise SettingError(
            "A ReplayDataset gives whole batches from this process's buffer, so make its loader "
            "with DataLoader(dataset, batch_size=None) and no workers."
        )
    if memory is not None and memory is not dataset.buffer:
        raise SettingError("memory must be the buffer that `dataset` samples.")


def _device_of(dataloader: Any) -> Any:
    """Where a loader from `accelerator.prepare` puts its batches."""
    return getattr(getattr(dataloader, "state", dataloader), "device", None)
