"""A tree as bytes, for another process. Like a file, it cannot make code run."""

import json
from typing import Any

import numpy as np
import safetensors.numpy

from agilerl.storage._codec import decode, encode


def to_bytes(tree: Any) -> bytes:
    arrays: dict[str, np.ndarray] = {}
    text = json.dumps(encode(tree, arrays), allow_nan=False, separators=(",", ":"))
    return text.encode() + b"\n" + safetensors.numpy.save(arrays)


def from_bytes(data: bytes) -> Any:
    text, _, arrays = data.partition(b"\n")
    return decode(json.loads(text), safetensors.numpy.load(arrays))
