"""Binary trees that give the sum or the least of a range. An index may be an array of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agilerl.errors import SettingError

__all__ = ["MinSegmentTree", "SegmentTree", "SumSegmentTree"]

_MOST_PENDING = 64


class SegmentTree:
    """`capacity` values, at first all `init_value`, which must be `operation`'s identity.

    Each node is computed afresh from its children, so rounding errors never build up.
    """

    def __init__(self, capacity: int, operation: Callable[..., Any], init_value: float) -> None:
        if not isinstance(capacity, (int, np.integer)) or capacity < 1 or capacity & (capacity - 1):
            raise SettingError(f"capacity must be a power of 2, not {capacity!r}.")
        self.capacity, self.operation, self._neutral = int(capacity), operation, init_value
        self._depth = self.capacity.bit_length() - 1
        self._nodes = np.full(2 * self.capacity, init_value, np.float64)
        self._pending: list[np.ndarray] = []  # leaves whose ancestors are out of date

    @property
    def tree(self) -> np.ndarray:
        """Node 1 is the root, node i has children 2i and 2i + 1, and the values come last."""
        self._settle()
        return self._nodes

    def __getitem__(self, idx: Any) -> Any:
        return self._nodes[self._leaves(idx)]

    def __setitem__(self, idx: Any, val: Any) -> None:
        leaves = self._leaves(idx)
        self._nodes[leaves] = val
        self._pending.append(leaves.ravel())
        if len(self._pending) > _MOST_PENDING:
            self._settle()

    def operate(self, start: int = 0, end: int = 0) -> float:
        """`operation` over the values in [start, end). An `end` of 0 or less counts back."""
        end += self.capacity if end <= 0 else 0
        if not 0 <= start <= end <= self.capacity:
            raise IndexError(f"The range {start} to {end} is not in a tree of {self.capacity}.")
        nodes, left, right = self.tree, self._neutral, self._neutral
        if end - start == self.capacity:
            return float(nodes[1])
        start, end = start + self.capacity, end + self.capacity
        while start < end:
            if start % 2:
                left = self.operation(left, nodes[start])
            if end % 2:
                right = self.operation(nodes[end - 1], right)
            start, end = (start + 1) // 2, end // 2
        return float(self.operation(left, right))

    def _leaves(self, idx: Any) -> np.ndarray:
        index = np.asarray(idx)
        if index.size and not 0 <= index.min() <= index.max() < self.capacity:
            raise IndexError(f"Index {idx} is not in a tree of {self.capacity}.")
        return np.asarray(index.astype(np.int64, casting="same_kind") + self.capacity)

    def _settle(self) -> None:
        if not self._pending:
            return
        combine: Any = self.operation
        if not isinstance(combine, np.ufunc):
            combine = np.frompyfunc(combine, 2, 1)
        nodes, changed, self._pending = self._nodes, np.concatenate(self._pending), []
        lefts, rights = nodes[::2], nodes[1::2]
        for level in reversed(range(self._depth)):
            changed >>= 1
            # Near the root it is quicker to compute a whole level than to pick from it.
            few = 1 << level > 8 * len(changed)
            parents = changed if few else slice(1 << level, 2 << level)
            nodes[parents] = combine(lefts[parents], rights[parents])


class SumSegmentTree(SegmentTree):
    def __init__(self, capacity: int) -> None:
        super().__init__(capacity, np.add, 0.0)

    def sum(self, start: int = 0, end: int = 0) -> float:
        return self.operate(start, end)

    def retrieve(self, upperbound: Any) -> Any:
        """The index at which the running sum of the values first passes `upperbound`."""
        nodes, mass = self.tree, np.array(upperbound, np.float64, ndmin=1)
        if mass.size and not 0 <= mass.min() <= mass.max() <= nodes[1] * (1 + 1e-9) + 1e-5:
            raise SettingError(f"upperbound must be from 0 to {nodes[1]}, not {upperbound}.")
        # One search along a short level stands for the steps down to it.
        skipped = min(self._depth, 10)
        level = nodes[1 << skipped : 2 << skipped]
        starts = np.concatenate([[0], level[:-1].cumsum()])
        found = starts.searchsorted(mass, "right") - 1
        mass -= starts[found]
        found += 1 << skipped
        for _ in range(self._depth - skipped):
            found <<= 1
            left = nodes[found]
            passed = mass >= left
            mass -= left * passed
            found += passed
        found -= self.capacity
        return found if np.ndim(upperbound) else int(found[0])


class MinSegmentTree(SegmentTree):
    def __init__(self, capacity: int) -> None:
        super().__init__(capacity, np.minimum, np.inf)

    def min(self, start: int = 0, end: int = 0) -> float:
        return self.operate(start, end)
