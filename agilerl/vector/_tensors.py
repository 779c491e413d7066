"""A step of a vector environment that lives on a torch device, as Isaac's do.

Observations and actions stay there. Rewards and flags, which steer the loops, come to the host.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agilerl.spaces._observations import as_tensor, first_leaf, map_tree


def on_host(signals: Sequence[Any]) -> np.ndarray:  # [signal, env]
    """The reward and both flags, in one transfer."""
    device = as_tensor(signals[0]).device
    columns = [as_tensor(signal, device).reshape(-1) for signal in signals]
    return torch.stack([column.float() for column in columns]).numpy(force=True)


def final_obs(before: Any, after: Any, info: dict[str, Any], ended: np.ndarray) -> Any:
    """`after`, with the last observation of each episode that ended in place of the next's first.

    Where the environment does not report those, the one that was acted on stands in for it.
    """
    final = info.get("final_obs", info.get("final_observation"))
    if isinstance(final, np.ndarray | list):  # Gymnasium's form: one entry for each environment
        rows = map_tree(torch.clone, after)
        for env in np.flatnonzero(ended).tolist():
            map_tree(lambda a, b, e=env: a[0, e].copy_(as_tensor(b)), rows, final[env])
        return rows
    restarted = as_tensor(ended, first_leaf(after).device)

    def choose(now: Tensor, last: Tensor) -> Tensor:
        return torch.where(restarted.view(*ended.shape, *[1] * (now.ndim - 2)), last.detach(), now)

    return map_tree(choose, after, before if final is None else final)
