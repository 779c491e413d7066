import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agilerl.errors import CheckpointError
from agilerl.runs._lines import Lines
from agilerl.runs._tables import csv_lines, mean_and_margin


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 9, 20_000])), max_size=12),
    st.sampled_from(["", '{"generation": 99']),
    st.integers(2, 15),
)
def test_parts_agree_with_reading_it_all(shape, unfinished, number):
    rows, generation = [], 1
    for rise, length in shape:
        rows.append(
            {"generation": (generation := generation + rise), "n": len(rows), "": "x" * length}
        )
    text = "".join(json.dumps(row) + "\n" for row in rows) + unfinished
    lines = Lines(io.BytesIO(text.encode()), "file")

    assert lines.last(number) == rows[-number:]
    assert list(lines.since(number)) == [row for row in rows if row["generation"] >= number]
    some = lines.spread(number)
    assert some == [row for row in rows if row in some]
    assert (some[:1], some[-1:]) == (rows[:1], rows[-1:])


class Counted(io.BytesIO):
    reads = 0

    def seek(self, *place):
        self.reads += 1
        return super().seek(*place)


def test_a_million_rows_take_few_reads():
    file = Counted(b"".join(b'{"generation": %d}\n' % n for n in range(1, 1_000_001)))
    lines = Lines(file, "file")
    assert len(lines.spread(400)) == 400
    assert next(lines.since(654_321)) == {"generation": 654_321}
    assert file.reads < 1000


def test_a_damaged_line_is_named():
    with pytest.raises(CheckpointError, match="file is damaged: the line at byte 18"):
        Lines(io.BytesIO(b'{"generation": 1}\n[]\n'), "file").last(1)


def test_an_interval_is_students():
    # The deviation of 1, 2, 3 is 1, and t is 4.303 with two degrees of freedom.
    assert mean_and_margin([1, 2, 3]) == pytest.approx((2, 4.303 / 3**0.5))
    assert mean_and_margin([5]) == (5, None)
    stats = pytest.importorskip("scipy.stats")
    for count in 2, 11, 12, 30, 500:
        values = list(range(count))
        expected = stats.t.ppf(0.975, count - 1) * stats.sem(values)
        assert mean_and_margin(values)[1] == pytest.approx(expected, rel=1e-3)


def test_text_is_no_formula_and_a_number_stays_one():
    row = ["=1+1", " @x", "-a", "a,b", -1.5, float("nan"), None]
    assert list(csv_lines([row])) == ["'=1+1,' @x,'-a,\"a,b\",-1.5,,\r\n"]
