"""Which rank holds each member, chosen so that few weights travel."""

from collections import Counter
from collections.abc import Sequence


def deal(members: int, ranks: int) -> list[int]:
    """The rank of each member of a first population."""
    return [slot % ranks for slot in range(members)]


def place(parents: Sequence[int], owners: Sequence[int], ranks: int) -> list[int]:
    """The rank of each child, given its parent's slot. No rank gets two more than another.

    A child stays with its parent while there is room. The largest families are the first to move,
    since siblings that move together need one copy of their parent.
    """
    homes, family = [owners[parent] for parent in parents], Counter(parents)
    crowd, (least, spare) = Counter(homes), divmod(len(parents), ranks)
    room = [least] * ranks
    for rank in sorted(range(ranks), key=lambda rank: -crowd[rank])[:spare]:
        room[rank] += 1
    moving = []
    for child in sorted(range(len(parents)), key=lambda c: (family[parents[c]], parents[c])):
        if room[homes[child]]:
            room[homes[child]] -= 1
        else:
            moving.append(child)
    vacancies = (rank for rank in range(ranks) for _ in range(room[rank]))
    for child, rank in zip(moving, vacancies, strict=True):
        homes[child] = rank
    return homes
