"""The ways that the parts of a sum travel, and each peer's role in them."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

import msgspec

from peermv.linalg.parcels import Count


@dataclass(frozen=True)
class SumRole:
    """What one peer does in a sum, in order. Each list holds ranks, and may hold its own."""

    part_to: list[int]
    parts_from: list[int]  # added in this order, to a subtotal
    subtotal_to: list[int]
    subtotals_from: list[int]  # added in this order, to the total
    total_to: list[int]

    @property
    def sources(self) -> list[int]:
        return list(dict.fromkeys(self.parts_from + self.subtotals_from))

    @property
    def destinations(self) -> list[int]:
        return self.part_to + self.subtotal_to + self.total_to

    @property
    def partners(self) -> set[int]:
        return {*self.destinations, *self.sources}


class SumRoute(msgspec.Struct, frozen=True, omit_defaults=True):
    """All-to-all, unless it is a tree in heap order with `fanout` children a peer, or has `groups`.

    With groups, a sum takes two delays on any number of peers. These are dealt into so many groups, and
    across those into as many audiences. For each group and audience, one of the first groups² ranks is the
    collector: it adds the group's parts and tells the audience.

    With `sites`, each run of so many ranks is a tree of its own. Only their roots swap subtotals.
    """

    fanout: Count = 0
    groups: Count = 0
    sites: tuple[Count, ...] = ()

    def suits(self, size: int) -> bool:
        """Whether each of so many ranks has a role."""
        return self.groups**2 <= size and all(self.sites) and (not self.sites or sum(self.sites) == size)

    def role(self, rank: int, size: int) -> SumRole:
        ranks = range(size)
        if self.groups:
            groups = self.groups
            group, audience = rank % groups, rank // groups % groups
            collects = rank < groups**2
            farthest_first = reversed(ranks) if collects else ()
            return SumRole(
                part_to=list(ranks[group : groups**2 : groups]),
                parts_from=list(ranks[group::groups]) if collects else [],
                subtotal_to=[one for one in farthest_first if one // groups % groups == audience],
                subtotals_from=list(ranks[audience * groups : (audience + 1) * groups]),
                total_to=[],
            )
        if self.fanout:
            *roots, _ = starts = list(accumulate(self.sites or [size], initial=0))
            site = bisect_right(roots, rank) - 1
            tree, place = ranks[starts[site] : starts[site + 1]], rank - starts[site]
            children = list(tree[place * self.fanout + 1 : (place + 1) * self.fanout + 1])
            above = [tree[(place - 1) // self.fanout]] if place else roots
            return SumRole([rank], [rank, *children], above, above, children)
        return SumRole(list(ranks), list(ranks), [rank], [rank], [])


ALL_TO_ALL = SumRoute()
