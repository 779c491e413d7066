"""Rows of results: their means with intervals, and CSV in which text stays text."""

import csv
import io
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

# Student's t at 97.5%, for 1 to 10 degrees of freedom.
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def mean_and_margin(values: Sequence[float]) -> tuple[float, float | None]:
    """The margin is half the width of the mean's 95% interval. One value has none."""
    mean, freedom = statistics.fmean(values), len(values) - 1
    if not freedom:
        return mean, None
    if not math.isfinite(mean):
        return mean, math.nan
    t = _T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.372 / freedom + 3.1 / freedom**2
    return mean, t * statistics.stdev(values) / math.sqrt(len(values))


def csv_lines(rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    for row in rows:
        csv.writer(line := io.StringIO()).writerow(map(_cell, row))
        yield line.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, int | float) or value is None:
        return value if value == value else None
    text = str(value)
    is_formula = text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)
    return "'" * is_formula + text
