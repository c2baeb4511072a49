"""The most even loads, whatever the traffic: largest row first, then trades between any fragments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from peermv.arrays import Array
from peermv.partitioning.contiguous import contiguous
from peermv.partitioning.dealing import deal
from peermv.partitioning.paper_greedy import gfsnz, sorted_gfsnz
from peermv.partitioning.rows import fill_empty_fragments, latest_finish, stable_order
from peermv.partitioning.trading import Fragments, either_side

NO_ROW = np.zeros(1, dtype=np.int64)


class Trade(NamedTuple):
    """A fragment gives a row of one load to `partner` and takes a row of another. A load of 0 is no row."""

    partner: int
    given: int
    taken: int


def balanced(prefix: Array, speeds: Array, nit: int) -> Array:
    """The owner of each row. At equal speeds, the maximal load is never above that of the paper's five."""
    row_loads = np.diff(prefix)
    owner = _largest_first(row_loads, speeds)
    _refine(row_loads, owner, speeds, nit)
    # Local search can stall where another start is luckier. No contiguous method beats `contiguous`.
    starts = [lambda: contiguous(prefix, speeds)]
    if (speeds == 1).all():
        starts += [
            lambda: gfsnz(row_loads, len(speeds), nit),
            lambda: sorted_gfsnz(row_loads, len(speeds), nit),
        ]
    bound = max(np.ceil(prefix[-1] / speeds.sum()), row_loads.max())
    for start in starts:
        finish = latest_finish(row_loads, owner, speeds)
        if finish <= bound:
            break
        if latest_finish(row_loads, rival := start(), speeds) < finish:
            owner = rival
            _refine(row_loads, owner, speeds, nit)
    return owner


def _largest_first(row_loads: Array, speeds: Array) -> Array:
    """Each row, longest first, joins the fragment furthest below its share. Empty rows level the counts."""
    shares = speeds / speeds.sum()
    order = stable_order(row_loads.max() - row_loads)
    filled, empty = np.split(order, [np.count_nonzero(row_loads)])
    owner = np.empty(len(row_loads), dtype=np.int32)
    owner[filled] = dealt = deal(row_loads[filled], -np.rint(shares * row_loads.sum()))
    if len(empty):
        rows_lacking = np.rint(shares * len(row_loads)) - np.bincount(dealt, minlength=len(speeds))
        owner[empty] = np.sort(deal(np.ones(len(empty)), -rows_lacking))
    fill_empty_fragments(row_loads, owner, speeds)
    return owner


def _refine(row_loads: Array, owner: Array, speeds: Array, nit: int) -> None:
    fragments = Fragments(row_loads, owner, len(speeds))
    steps = level(fragments, speeds, nit)
    level(fragments, speeds, nit - steps, lightest=True)


def level(fragments: Fragments, speeds: Array, nit: int, *, lightest: bool = False, goal: float = 0) -> int:
    """Lower the latest finish, or raise the earliest, until no trade does. Return the number of trades.

    A finish is a load over its speed. Trading also stops once the latest finish is down to `goal`.
    """
    sign = -1 if lightest else 1
    for step in range(nit):
        finishes = fragments.loads / speeds
        latest = finishes.max()
        if latest <= goal:
            return step
        urgency = sign * finishes
        focus = int(urgency.argmax())
        for partners in _widening(urgency):
            if trade := _best_trade(fragments, speeds, focus, partners, sign, latest):
                break
        else:
            return step
        if trade.given:
            fragments.move(focus, trade.partner, trade.given)
        if trade.taken:
            fragments.move(trade.partner, focus, trade.taken)
    return nit


def _widening(urgency: Array) -> Iterator[Array]:
    """Ever larger groups of fragments, those with most to offer first. The first one usually serves."""
    yield urgency.argmin(keepdims=True)
    order = np.argsort(urgency, kind="stable")
    start = 1
    while start < len(order):
        yield order[start : 16 * start]
        start *= 16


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
