"""What a script prints for comparison: one `@ label = text` line for each observation."""

import re

import numpy as np
import torch


def show(label: str, value: object) -> None:
    """Print the type, shape and dtype of `value`, but not its contents."""
    print(f"@ {label} = {describe(value)}")


def fact(label: str, value: object) -> None:
    """Print a value that both libraries must agree on exactly."""
    print(f"@ {label} = {value}")


def parse(output: str) -> dict[str, str]:
    """The observations in a script's output, by label."""
    observations = re.findall(r"^@ (.+?) = (.*)$", output, flags=re.MULTILINE)
    by_label = dict(observations)
    if len(by_label) < len(observations):
        raise ValueError("A script printed one label twice, which would hide a difference.")
    return by_label


def describe(value: object) -> str:
    kind = type(value).__name__
    if isinstance(value, np.ndarray | torch.Tensor):
        return f"{kind}{list(value.shape)} {str(value.dtype).removeprefix('torch.')}"
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    if isinstance(value, list):
        return f"{kind}[{' | '.join(sorted(set(map(describe, value))))}]"
    if hasattr(value, "items"):
        entries = sorted(f"{key}: {describe(item)}" for key, item in value.items())
        return f"{kind}{{{', '.join(entries)}}}"
    return kind


def parameter_count(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def weights(module: torch.nn.Module) -> torch.Tensor:
    """A flat copy of the parameters, to tell later whether they moved."""
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])
