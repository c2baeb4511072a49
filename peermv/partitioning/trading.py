"""Fragments that trade rows. To balance, only a row's load matters, so trades are stated in loads."""

import numpy as np

from peermv.arrays import Array
from peermv.partitioning.rows import fragment_counts, fragment_loads, stable_order
from peermv.scratch import IN_MEMORY, Scratch


class Fragments:
    """Keeps `owner`, which it changes in place, in step with each fragment's rows and load."""

    def __init__(self, row_loads: Array, owner: Array, count: int, scratch: Scratch = IN_MEMORY) -> None:
        self.owner, self._scratch = owner, scratch
        self.loads = fragment_loads(row_loads, owner, count)
        self.row_counts = fragment_counts(owner, count)
        # Narrowed, so that looking up scattered rows stays in the cache.
        self._row_loads = scratch.computed(np.asarray, row_loads, dtype=np.min_scalar_type(row_loads.max()))
        self._rows = np.split(stable_order(owner, scratch), np.cumsum(self.row_counts)[:-1])
        self._offers: dict[int, Array] = {}

    def offers(self, fragment: int) -> Array:
        """The distinct loads of a fragment's rows, ascending."""
        if fragment not in self._offers:
            loads = self._scratch.picked(self._row_loads, self._rows[fragment])
            loads.sort(kind="stable")  # a radix sort
            distinct = (loads[:1], loads[1:][loads[1:] != loads[:-1]])
            self._offers[fragment] = np.concatenate(distinct, dtype=np.int64)
        return self._offers[fragment]

    def move(self, giver: int, taker: int, load: int) -> None:
        """Move a row of this load."""
        rows = self._rows[giver]
        matches = self._scratch.picked(self._row_loads, rows) == int(load)
        at = matches.argmax()
        self.owner[rows[at]] = taker
        self._rows[taker] = np.concatenate((self._rows[taker], rows[at : at + 1]))
        rows[at] = rows[-1]
        self._rows[giver] = rows[:-1]
        for fragment, sign in ((giver, -1), (taker, 1)):
            self.loads[fragment] += sign * load
            self.row_counts[fragment] += sign
        if np.count_nonzero(matches) == 1:
            self._offers.pop(giver, None)
        if taker in self._offers and not np.count_nonzero(self._offers[taker] == load):
            self._offers.pop(taker, None)


def either_side(ascending: Array, wanted: Array) -> Array:
    """For each wanted value, the nearest of `ascending` below it and above it, as two rows."""
    above = ascending.searchsorted(wanted)
    return ascending.take([above - 1, above], mode="clip")
