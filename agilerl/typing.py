"""Names for the types that the public functions take."""

from enum import StrEnum
from typing import Any

import numpy as np
from torch import Tensor

from agilerl.errors import SettingError

__all__ = ["ArrayOrTensor", "BPTTSequenceType", "NetConfigType", "ObservationType"]

ArrayOrTensor = np.ndarray | Tensor
ObservationType = ArrayOrTensor | dict[str, Any] | tuple[Any, ...] | int | float
NetConfigType = dict[str, Any]


class BPTTSequenceType(StrEnum):
    """How a recurrent policy's episodes are cut into training sequences."""

    CHUNKED = "chunked"
    MAXIMUM = "maximum"
    FIFTY_PERCENT_OVERLAP = "fifty_percent_overlap"


def refuse_recurrence(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise SettingError(f"{name} is for recurrent policies, which are not supported yet.")
