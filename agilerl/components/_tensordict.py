"""TensorDicts, for scripts. The built-in loops use none, so they skip a 1.5 s, 80 MB import."""

from typing import Any

import torch

from agilerl.spaces._observations import as_tensor

TensorDict = Any


def tensor_dict(fields: Any, batch_size: Any = None, device: Any = None) -> TensorDict:
    import tensordict

    return tensordict.TensorDict(fields, batch_size=batch_size, device=device)


def named_parts(data: Any) -> Any:
    """The (name, part) pairs of a mapping, TensorDict, tensorclass or tuple, or else None."""
    if isinstance(data, tuple):
        return [(f"tuple_obs_{i}", part) for i, part in enumerate(data)]
    return data.items() if hasattr(data, "items") else None


def to_tensordict(data: Any, dtype: torch.dtype = torch.float32) -> Any:
    """A Dict or Tuple observation as a TensorDict. Tuples get the keys `tuple_obs_<i>`.

    Floating-point entries become `dtype`; integer ones, such as images, keep their type.
    """
    if (parts := named_parts(data)) is not None:
        fields = {name: to_tensordict(part, dtype) for name, part in parts}
        return tensor_dict(fields, getattr(data, "batch_size", None))
    tensor = as_tensor(data)
    return tensor.to(dtype) if tensor.is_floating_point() else tensor
