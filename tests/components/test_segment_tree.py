import numpy as np
import pytest

from agilerl.components.segment_tree import MinSegmentTree, SegmentTree, SumSegmentTree
from agilerl.errors import SettingError


def test_sums_and_their_search_by_hand():
    tree = SumSegmentTree(4)
    tree[0], tree[2] = 1.0, 3.0
    assert (tree.sum(), tree.sum(0, 2), tree.sum(1, -1), tree[2]) == (4, 1, 3, 3)
    assert tree.tree.tolist() == [0, 4, 1, 3, 1, 0, 3, 0]
    assert [tree.retrieve(mass) for mass in (0, 0.99, 1, 3.99)] == [0, 0, 2, 2]


@pytest.mark.parametrize("capacity", [1, 8, 4096])
def test_arrays_of_indices_agree_with_numpy(capacity):
    rng, values = np.random.default_rng(0), np.zeros(capacity)
    sums, least = SumSegmentTree(capacity), MinSegmentTree(capacity)
    most = SegmentTree(capacity, max, 0.0)
    least[np.arange(capacity)] = 0
    for count in 1, 5, capacity, 3:
        index = rng.integers(capacity, size=count)
        values[index] = sums[index] = least[index] = most[index] = rng.integers(1, 99, count)
        start = int(rng.integers(capacity))
        end = int(rng.integers(start, capacity)) + 1
        part = values[start:end]
        found = sums.sum(start, end), least.min(start, end), most.operate(start, end)
        assert found == (part.sum(), part.min(), part.max())
        masses = rng.integers(values.sum(), size=50)
        assert (sums.retrieve(masses) == values.cumsum().searchsorted(masses, "right")).all()


def test_a_huge_value_leaves_no_trace():
    tree = SumSegmentTree(2)
    tree[[0, 1]] = [1e30, 1]
    assert tree.sum() == 1e30
    tree[0] = 1
    assert tree.sum() == 2


def test_mistakes_are_refused():
    with pytest.raises(SettingError, match="power of 2"):
        SumSegmentTree(6)
    with pytest.raises(IndexError):
        MinSegmentTree(4)[-1] = 0
    with pytest.raises(SettingError, match="upperbound"):
        SumSegmentTree(4).retrieve(1)
