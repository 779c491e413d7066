"""AgileRL's front for a replay buffer."""

from typing import Any

from agilerl.components._tensordict import TensorDict
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import SettingError

__all__ = ["Sampler"]


class Sampler:
    def __init__(
        self, memory: ReplayBuffer | None = None, dataset: Any = None, dataloader: Any = None
    ) -> None:
        if memory is None or dataset is not None or dataloader is not None:
            raise SettingError(
                "Sampler takes a replay buffer as `memory`. Sampling through a data loader, for "
                "several processes, is not supported yet."
            )
        self.memory = memory

    def sample(self, batch_size: int, return_idx: bool = False) -> TensorDict:
        return self.memory.sample(batch_size, return_idx)
