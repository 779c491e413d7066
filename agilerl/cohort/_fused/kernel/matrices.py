"""Products and transposes of matrices that are one vector wide."""

from collections.abc import Callable, Iterator
from typing import Any

from agilerl.cohort._fused.kernel.flow import loop
from agilerl.cohort._fused.kernel.values import Array, Value, Variable, shuffle, vector, where
from agilerl.cohort._fused.layout import LANES


def product(
    rows: Value,
    terms: Callable[[], Iterator[tuple[Array, Value]]],
    stride: Any,
    put: Callable[[Value, Value], None],
) -> None:
    """Call `put(row, the sum of column[row * stride] * x)`, over the `terms` (column, x).

    Six rows' sums and their operands fill AVX2's sixteen registers. Eight go faster as two fours.
    """
    done: Any = 0
    for size in 6, 4, 2, 1:
        end = rows - (rows - done) % size
        if size == 6:
            end = where((rows % 6 == 2) & (rows > 6), end - 6, end)
        for first in loop(end, done, size):
            sums = [Variable(vector(0)) for _ in range(size)]
            for column, x in terms():
                for i in range(size):
                    sums[i] += (column + first * stride)[i * stride] * x
            for i in range(size):
                put(first + i, sums[i])
        done = end


def transpose(target: Array, source: Array) -> None:
    """Copy `LANES` vectors so that lane j of vector i becomes lane i of vector j."""
    rows = [source[i].read() for i in range(LANES)]
    for bit in 8, 4, 2, 1:  # swap the off-diagonal blocks, at each block size
        upper = [LANES + (j ^ bit) if j & bit else j for j in range(LANES)]
        lower = [LANES + j if j & bit else j ^ bit for j in range(LANES)]
        rows = [
            shuffle(rows[i & ~bit], rows[i | bit], lower if i & bit else upper)
            for i in range(LANES)
        ]
    for i, row in enumerate(rows):
        target[i] = Value(row)
