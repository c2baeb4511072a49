"""Which entries of x each peer sends to which others in a product."""

import itertools
from collections.abc import Sequence

import msgspec
import numpy as np

from peermv.arrays import Array
from peermv.linalg.parcels import Count
from peermv.partitioning.rows import stable_order


class HaloPlan(msgspec.Struct):
    """One peer's part in an operator's exchange.

    Fragments take their ghosts from a pool: `local_ghosts` of its own entries, then each neighbour's halo.
    """

    sends: list[tuple[Count, Array]]  # a rank, and the own entries that it reads
    receives: list[tuple[Count, Count]]  # a rank, and how many entries come from it
    local_ghosts: Array
    ghost_slots: list[Array]  # for each fragment, where its ghosts are in the pool

    @property
    def neighbours(self) -> set[int]:
        return {rank for rank, _ in self.sends} | {rank for rank, _ in self.receives}

    @property
    def pool_size(self) -> int:
        return len(self.local_ghosts) + sum(count for _, count in self.receives)

    @property
    def entries_moved(self) -> int:
        return self.pool_size + sum(len(entries) for _, entries in self.sends)


class Ghosts:
    """The distinct `ids` that peer `rank`'s fragments read from others, given each one's owner and place."""

    def __init__(self, rank: int, ids: Array, owners: Array, places: Array) -> None:
        keys = np.where(owners == rank, 0, owners + 1)  # its own come first in the pool
        order, counts = stable_order(keys), np.bincount(keys, minlength=1)
        del keys
        pool = consecutive_slices(counts.tolist())
        self._local = places[order[pool[0]]]
        # By the rank that has them:
        self.wanted = {key - 1: places[order[pool[key]]] for key in np.flatnonzero(counts).tolist() if key}
        self.remote_ids: Array = ids[order[len(self._local) :]]  # the halos, one after another
        self._ids = ids
        self._slots = np.empty(len(ids), places.dtype)
        self._slots[order] = np.arange(len(ids), dtype=places.dtype)

    def plan(self, ghosts_of_fragments: Sequence[Array], sends: dict[int, Array]) -> HaloPlan:
        """`sends` is what the other ranks have `wanted` of this one."""
        return HaloPlan(
            sends=sorted(sends.items()),
            receives=[(owner, len(places)) for owner, places in self.wanted.items()],
            local_ghosts=self._local,
            ghost_slots=[
                self._slots if ids is self._ids else self._slots[np.searchsorted(self._ids, ids)]
                for ids in ghosts_of_fragments
            ],
        )


def consecutive_slices(lengths: Sequence[int], start: int = 0) -> list[slice]:
    bounds = itertools.accumulate(lengths, initial=start)
    return [slice(first, last) for first, last in itertools.pairwise(bounds)]
