"""The paper's two fragmentations that put any rows together: `gfsnz` and `s-gfsnz`."""

import numpy as np

from peermv.arrays import Array
from peermv.partitioning.dealing import deal
from peermv.partitioning.rows import in_own_order, stable_order
from peermv.partitioning.trading import Fragments, either_side
from peermv.scratch import Scratch


def gfsnz(row_loads: Array, count: int, nit: int, scratch: Scratch) -> Array:
    """The first rows open the fragments and each later row goes to the least loaded one. Then swaps."""
    owner = scratch.empty(len(row_loads), np.int32)
    owner[:count] = np.arange(count)
    deal(row_loads[count:], row_loads[:count], owner[count:])
    _swap(Fragments(row_loads, owner, count, scratch), nit)
    return owner


def sorted_gfsnz(row_loads: Array, count: int, nit: int, scratch: Scratch) -> Array:
    """`gfsnz` on the rows in order of increasing load."""
    order = stable_order(row_loads, scratch)
    return in_own_order(gfsnz(scratch.picked(row_loads, order), count, nit, scratch), order, scratch)


def _swap(fragments: Fragments, nit: int) -> None:
    """Swap the rows of the heaviest and the lightest fragment that lower AIMF most, until no two do.

    A swap that narrows the gap between these two counts even if other fragments tie with both, for AIMF
    then falls once those have had their turn.
    """
    loads = fragments.loads
    for _ in range(nit):
        heaviest, lightest = int(loads.argmax()), int(loads.argmin())
        aimf = loads[heaviest] - loads[lightest]
        # The nearer a swap comes to shifting half the gap, the lower AIMF gets.
        taken = fragments.offers(lightest)
        given = either_side(fragments.offers(heaviest), taken + aimf / 2)
        side, pair = divmod(int(np.abs(given - taken - aimf / 2).argmin()), len(taken))
        if not 0 < given[side, pair] - taken[pair] < aimf:
            return
        fragments.move(heaviest, lightest, given[side, pair])
        fragments.move(lightest, heaviest, taken[pair])
