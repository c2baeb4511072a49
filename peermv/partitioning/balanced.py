"""The most even loads, whatever the traffic: largest row first, then trades between any fragments."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from peermv.arrays import Array
from peermv.partitioning.contiguous import contiguous
from peermv.partitioning.dealing import deal
from peermv.partitioning.paper_greedy import gfsnz, sorted_gfsnz
from peermv.partitioning.rows import (
    fill_empty_fragments,
    fragment_counts,
    in_own_order,
    latest_finish,
    loads_of,
    owners_of,
    stable_order,
)
from peermv.partitioning.trading import Fragments, either_side
from peermv.scratch import IN_MEMORY, Scratch

# The lightest fragment holds up no product, so it isn't worth a search of every partner.
LIGHTEST_REACH = 16
# With few rows in each of thousands of fragments, ever smaller gains take ever longer to find. So effort is
# capped, in units of one partner looked at, which unlike a clock gives every machine the same answer.
EFFORT_PER_SEARCH = 100
EFFORT_AT_LEAST = 1_000_000
EFFORT_PER_FRAGMENT = 200
NO_ROW = np.zeros(1, dtype=np.int64)


class Trade(NamedTuple):
    """A fragment gives a row of one load to `partner` and takes a row of another. A load of 0 is no row."""

    partner: int
    given: int
    taken: int


def balanced(prefix: Array, speeds: Array, nit: int, scratch: Scratch = IN_MEMORY) -> Array:
    """The owner of each row. At equal speeds, the maximal load is never above that of the paper's five."""
    row_loads = loads_of(prefix, scratch)
    owner = _largest_first(row_loads, speeds, scratch)
    _refine(row_loads, owner, speeds, nit, scratch)
    # Local search can stall where another start is luckier. No contiguous method beats `contiguous`.
    starts: list[Callable[[], Array]] = [lambda: owners_of(contiguous(prefix, speeds, scratch), scratch)]
    if (speeds == 1).all():
        starts += [
            lambda: gfsnz(row_loads, len(speeds), nit, scratch),
            lambda: sorted_gfsnz(row_loads, len(speeds), nit, scratch),
        ]
    bound = max(np.ceil(prefix[-1] / speeds.sum()), row_loads.max())
    for start in starts:
        finish = latest_finish(row_loads, owner, speeds)
        if finish <= bound:
            break
        if latest_finish(row_loads, rival := start(), speeds) < finish:
            owner = rival
            _refine(row_loads, owner, speeds, nit, scratch)
    return owner


def _largest_first(row_loads: Array, speeds: Array, scratch: Scratch) -> Array:
    """Each row, longest first, joins the fragment furthest below its share. Empty rows level the counts."""
    shares = speeds / speeds.sum()
    longest, filled = row_loads.max(), int(np.count_nonzero(row_loads))
    order = stable_order(
        scratch.computed(lambda loads: longest - loads, row_loads, dtype=row_loads.dtype), scratch
    )
    dealt = scratch.empty(len(order), np.int32)
    deal(scratch.picked(row_loads, order[:filled]), -np.rint(shares * row_loads.sum()), dealt[:filled])
    if filled < len(order):
        rows_lacking = np.rint(shares * len(order)) - fragment_counts(dealt[:filled], len(speeds))
        deal(np.broadcast_to(1, len(order) - filled), -rows_lacking, dealt[filled:])
        dealt[filled:].sort()
    owner = in_own_order(dealt, order, scratch)
    fill_empty_fragments(row_loads, owner, speeds, scratch)
    return owner


def _refine(row_loads: Array, owner: Array, speeds: Array, nit: int, scratch: Scratch) -> None:
    fragments = Fragments(row_loads, owner, len(speeds), scratch)
    steps = level(fragments, speeds, nit)
    level(fragments, speeds, nit - steps, lightest=True)


def level(fragments: Fragments, speeds: Array, nit: int, *, lightest: bool = False, goal: float = 0) -> int:
    """Lower the latest finish, or raise the earliest, until no trade does. Return the number of trades.

    A finish is a load over its speed. Trading also stops once the latest finish is down to `goal`,
    or the effort is spent.
    """
    sign = -1 if lightest else 1
    effort = EFFORT_AT_LEAST + EFFORT_PER_FRAGMENT * len(speeds)
    for step in range(nit):
        finishes = fragments.loads / speeds
        latest = finishes.max()
        if latest <= goal or effort <= 0:
            return step
        focus = int(finishes.argmin() if lightest else finishes.argmax())
        room = sign * (finishes[focus] * speeds - fragments.loads)
        for partners in _widening(room, LIGHTEST_REACH if lightest else len(room)):
            effort -= EFFORT_PER_SEARCH + len(partners)
            if trade := _best_trade(fragments, speeds, focus, partners, sign, latest):
                break
        else:
            return step
        if trade.given:
            fragments.move(focus, trade.partner, trade.given)
        if trade.taken:
            fragments.move(trade.partner, focus, trade.taken)
    return nit


def _widening(room: Array, reach: int) -> Iterator[Array]:
    """Ever larger groups of the `reach` fragments with most room to trade in. The first usually serves."""
    yield room.argmax(axis=0, keepdims=True)
    (useful,) = (room > 1).nonzero()
    room, start = room[useful], 1
    while start < min(len(useful), reach):
        stop = min(16 * start, len(useful), reach)
        (roomiest,) = (room >= np.partition(room, -stop)[-stop]).nonzero()
        yield useful[roomiest[np.argsort(-room[roomiest], kind="stable")[start:stop]]]
        start = stop


def _best_trade(
    fragments: Fragments, speeds: Array, focus: int, partners: Array, sign: int, latest: float
) -> Trade | None:
    """The trade after which the worse off of `focus` and its partner is best off, if that is a gain."""
    loads, row_counts = fragments.loads, fragments.row_counts
    offers = [fragments.offers(partner) for partner in partners.tolist()]
    taken = np.concatenate([*offers, np.zeros_like(partners)])
    partner = np.concatenate((partners.repeat([len(offer) for offer in offers]), partners))
    own_load, own_speed, load, speed = loads[focus], speeds[focus], loads[partner], speeds[partner]
    evening_shift = (own_load * speed - load * own_speed) / (own_speed + speed)
    given = either_side(np.concatenate((NO_ROW, fragments.offers(focus))), taken + evening_shift)
    own_finish, finish = (own_load - given + taken) / own_speed, (load + given - taken) / speed
    worse_off = np.maximum(sign * own_finish, sign * finish)
    strips = ((taken == 0) & (row_counts[focus] == 1)) | ((given == 0) & (row_counts[partner] == 1))
    worse_off[strips | (own_finish > latest) | (partner == focus)] = np.inf
    side, pair = divmod(int(worse_off.argmin()), len(taken))
    if worse_off[side, pair] >= sign * own_load / own_speed:
        return None
    return Trade(int(partner[pair]), int(given[side, pair]), int(taken[pair]))
