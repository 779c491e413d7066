from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from agilerl.hpo._placement import deal, place
from agilerl.hpo.tournament import TournamentSelection


def test_siblings_move_together():
    # Rank 0 has slots 0 and 2, and five of the six children. Two of slot 2's share a copy.
    assert place([2, 0, 2, 2, 1, 0], deal(4, 2), 2) == [0, 0, 1, 1, 1, 0]


@given(st.lists(st.integers(0, 8), min_size=1, max_size=30), st.integers(1, 7))
def test_ranks_are_even_and_a_child_leaves_only_a_full_one(parents, ranks):
    owners = deal(9, ranks)
    homes = place(parents, owners, ranks)
    loads = [homes.count(rank) for rank in range(ranks)]
    assert max(loads) - min(loads) <= 1
    born = Counter(owners[parent] for parent in parents)
    stayed = sum(home == owners[parent] for home, parent in zip(homes, parents, strict=True))
    assert stayed == sum(min(born[rank], load) for rank, load in enumerate(loads))


def test_of_1024_members_on_64_ranks_about_60_travel():
    plan = TournamentSelection(2, True, 1024, 1)._plan(np.random.rand(1024, 1), range(1024))
    parents, owners = [child.parent for child in plan.children], deal(1024, 64)
    moves = set(zip(parents, place(parents, owners, 64), strict=True))
    assert sum(owners[parent] != rank for parent, rank in moves) < 80
