"""The precision of a cohort's own passes. Weights, moments and losses are always float32."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

PRECISIONS = ("float32", "tf32", "bf16")


def forward_pass(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    if precision == "bf16" and device.type != "meta":  # which has no autocast
        # A cached cast would outlive a step, and a recording would miss it.
        return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
    return backward_pass(precision, device)


def backward_pass(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    """Autograd follows the forward pass's casts, but TF32 is a switch that each kernel reads."""
    return tf32() if precision == "tf32" and device.type == "cuda" else nullcontext()


@contextmanager
def tf32() -> Iterator[None]:
    cudnn: Any = torch.backends.cudnn
    switches = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn
    changed = [(s, s.fp32_precision) for s in switches if s.fp32_precision != "tf32"]
    for switch, _ in changed:
        switch.fp32_precision = "tf32"
    try:
        yield
    finally:
        for switch, before in changed:
            switch.fp32_precision = (
                "none"  # if it only followed torch's general switch, it still does
            )
            if switch.fp32_precision != before:
                switch.fp32_precision = before
