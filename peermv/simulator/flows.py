"""Transfers that share links max-min fairly, as competing TCP connections roughly do.

Every busy flow is *owned* by the one of its links that limits it, and is a *guest* on the others. All
the flows that a link owns move at one rate, so the link keeps a single counter of bytes served to each,
and a change of that rate costs the same for one flow as for a thousand. A link

1. shares what its guests leave equally among its own flows,
2. takes over any guest that is faster than that share, and
3. gives each remaining guest a band of rates within which nothing here has to change.

Only a rate that leaves a band makes another link look again. When none has to, every flow has a full link
on which no other is faster, which is the definition of max-min fairness.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import Any

_TOLERANCE = 1e-6  # rates this close count as equal, so that rounding starts no tug of war
_ANY_RATE = 0.0, math.inf


class Link:
    """One direction of a host's or a site's connection to the rest."""

    __slots__ = (
        "bytes_per_s",
        "due_s",
        "endings",
        "guests",
        "highest_rate",
        "lowest_rate",
        "own",
        "rate",
        "served_bytes",
        "updated_s",
    )

    def __init__(self, bytes_per_s: float) -> None:
        self.bytes_per_s = bytes_per_s
        self.own: dict[Flow, None] = {}
        self.guests: dict[Flow, tuple[float, float]] = {}  # each with its band
        self.rate = 0.0  # of each own flow
        self.lowest_rate, self.highest_rate = 0.0, math.inf  # inside the bands of all own flows
        self.served_bytes = 0.0  # to each own flow, until `updated_s`
        self.updated_s = 0.0
        self.endings: list[tuple[float, int, Flow]] = []  # a heap, by `served_bytes` at the end
        self.due_s = math.inf


class Flow:
    """A connection over some links. It moves one parcel at a time, first in, first out."""

    __slots__ = ("end_bytes", "others", "owner", "queue", "ticket")

    def __init__(self, first: Link, *others: Link) -> None:
        self.owner, self.others = first, list(others)
        self.queue: deque[tuple[float, Any]] = deque()
        self.end_bytes = 0.0
        self.ticket = -1  # tells its entry in the owner's `endings` from outdated ones


class Flows:
    """Calls `on_done(time_s, parcel)` when a parcel's last byte has passed. That must not call back in here.

    `call_at(time_s, function)` sets a timer. A late timer delays the report, but changes no reported time.
    So if reports may be `slack_s` late, one timer serves all the starts and ends within that time.
    """

    def __init__(
        self,
        clock: Callable[[], float],
        call_at: Callable[[float, Callable[[], None]], object],
        on_done: Callable[[float, Any], None],
    ) -> None:
        self._clock, self._call_at, self._on_done = clock, call_at, on_done
        self.slack_s = 0.0
        self._now_s = 0.0
        self._timer_s = math.inf
        self._starts: list[tuple[float, int, Flow, float, Any]] = []  # a heap
        self._due: list[tuple[float, int, Link]] = []
        self._tickets = itertools.count()
        self._unsettled: dict[Link, None] = {}

    def add(self, flow: Flow, size_bytes: float, parcel: Any) -> None:
        self._catch_up(self._clock())
        self._start(flow, size_bytes, parcel)
        self._set_timer()

    def add_at(self, start_s: float, flow: Flow, size_bytes: float, parcel: Any) -> None:
        """Add it at a time that isn't past."""
        heappush(self._starts, (start_s, next(self._tickets), flow, size_bytes, parcel))
        if start_s + self.slack_s < self._timer_s:
            self._set_timer()

    def drop(self, flow: Flow) -> None:
        """Discard all that waits or moves on `flow`."""
        self._catch_up(self._clock())
        self._starts[:] = [start for start in self._starts if start[2] is not flow]
        heapify(self._starts)
        if flow.queue:
            flow.queue.clear()
            self._detach(flow)
            self._settle()
        self._set_timer()

    def _set_timer(self) -> None:
        next_s = self._due[0][0] if self._due else math.inf
        if self._starts and self._starts[0][0] < next_s:
            next_s = self._starts[0][0]
        if next_s + self.slack_s < self._timer_s:
            self._timer_s = next_s + self.slack_s
            self._call_at(self._timer_s, self._on_timer)

    def _on_timer(self) -> None:
        now_s = self._clock()
        if now_s >= self._timer_s - 1e-6:  # a real loop may fire within its clock's resolution
            self._catch_up(max(now_s, self._timer_s))
            self._timer_s = math.inf
            self._set_timer()

    def _catch_up(self, now_s: float) -> None:
        due, starts = self._due, self._starts
        while True:
            is_starting = starts and starts[0][0] <= now_s
            until_s = starts[0][0] if is_starting else now_s
            while due and (due[0][0] <= until_s or due[0][0] != due[0][2].due_s):
                due_s, _, link = heappop(due)
                if due_s == link.due_s:
                    self._now_s = due_s
                    self._finish_first(link)
            if until_s > self._now_s:
                self._now_s = until_s
            if not is_starting:
                return
            _, _, flow, size_bytes, parcel = heappop(starts)
            self._start(flow, size_bytes, parcel)

    def _start(self, flow: Flow, size_bytes: float, parcel: Any) -> None:
        flow.queue.append((size_bytes, parcel))
        if len(flow.queue) > 1:
            return
        for other in flow.others:
            # A guess that saves a takeover. An idle link that is no slower can't be the better one.
            may_limit = other.own or other.guests or other.bytes_per_s < flow.owner.bytes_per_s
            if may_limit and _equal_share(other) < _equal_share(flow.owner):
                _hand_to(other, flow)
        self._attach(flow, size_bytes)
        self._rebalance(flow.owner)
        if self._unsettled:
            self._settle()

    def _finish_first(self, link: Link) -> None:
        end_bytes, _, flow = heappop(link.endings)
        link.served_bytes, link.updated_s, link.due_s = end_bytes, self._now_s, math.inf
        self._on_done(self._now_s, flow.queue.popleft()[1])
        if flow.queue:
            self._begin_parcel(flow, flow.queue[0][0])
            self._schedule(link)
        else:
            self._detach(flow)
            if self._unsettled:
                self._settle()

    def _attach(self, flow: Flow, size_bytes: float) -> None:
        owner = flow.owner
        if owner.own:
            self._serve(owner)
        else:
            owner.served_bytes, owner.updated_s = 0.0, self._now_s
            owner.lowest_rate, owner.highest_rate = 0.0, math.inf
            owner.endings.clear()
        owner.own[flow] = None
        self._begin_parcel(flow, size_bytes)
        for other in flow.others:
            # Alone on a link that is no slower than its owner, it may have any rate.
            if other.own or other.guests or other.bytes_per_s < owner.bytes_per_s:
                self._unsettled[other] = None
            other.guests[flow] = _ANY_RATE

    def _detach(self, flow: Flow) -> None:
        owner = flow.owner
        del owner.own[flow]
        flow.ticket = -1
        owner.due_s = math.inf
        if owner.own or owner.guests:
            self._unsettled[owner] = None
        for other in flow.others:
            del other.guests[flow]
            if other.own:
                self._unsettled[other] = None

    def _begin_parcel(self, flow: Flow, size_bytes: float) -> None:
        flow.end_bytes = flow.owner.served_bytes + size_bytes
        flow.ticket = next(self._tickets)
        heappush(flow.owner.endings, (flow.end_bytes, flow.ticket, flow))

    def _serve(self, link: Link) -> None:
        link.served_bytes += link.rate * (self._now_s - link.updated_s)
        link.updated_s = self._now_s

    def _settle(self) -> None:
        while self._unsettled:
            links, self._unsettled = self._unsettled, {}
            for link in links:
                self._rebalance(link)

    def _rebalance(self, link: Link) -> None:
        room = self._admit_guests(link) if link.guests else link.bytes_per_s
        if not link.own:
            return
        if link.updated_s != self._now_s:
            self._serve(link)
        link.rate = rate = room / len(link.own)
        self._schedule(link)
        if link.lowest_rate <= rate <= link.highest_rate:
            return
        lowest, highest = 0.0, math.inf
        for flow in link.own:
            for other in flow.others:
                low, high = other.guests[flow]
                if low <= rate <= high:
                    lowest, highest = max(lowest, low), min(highest, high)
                else:
                    self._unsettled[other] = None
        link.lowest_rate, link.highest_rate = lowest, highest

    def _admit_guests(self, link: Link) -> float:
        """Take over the guests that are too fast, set the others' bands, and return the rate they leave."""
        room = link.bytes_per_s
        for guest in link.guests:
            room -= guest.owner.rate
        if link.own or room < -_TOLERANCE * link.bytes_per_s:
            for guest in sorted(link.guests, key=_rate, reverse=True):
                rate = guest.owner.rate
                if link.own and rate * len(link.own) <= room * (1 + _TOLERANCE):
                    break
                room += rate
                self._take_over(link, guest)
        if link.own:
            down, up = 1 - _TOLERANCE, 1 + _TOLERANCE
        else:
            down, up = 0.0, max(1.0, link.bytes_per_s / (link.bytes_per_s - room))
        for guest in link.guests:
            owner = guest.owner
            link.guests[guest] = low, high = owner.rate * down, owner.rate * up
            if low > owner.lowest_rate:
                owner.lowest_rate = low
            if high < owner.highest_rate:
                owner.highest_rate = high
        return room

    def _take_over(self, link: Link, flow: Flow) -> None:
        former = flow.owner
        self._serve(former)
        left_bytes = flow.end_bytes - former.served_bytes
        del former.own[flow], link.guests[flow]
        former.due_s = math.inf
        _hand_to(link, flow)
        self._attach(flow, left_bytes)

    def _schedule(self, link: Link) -> None:
        endings = link.endings
        while endings[0][1] != endings[0][2].ticket:
            heappop(endings)
        left_bytes = endings[0][0] - link.served_bytes
        due_s = self._now_s + left_bytes / link.rate if left_bytes > 0 else self._now_s
        if due_s != link.due_s:
            link.due_s = due_s
            heappush(self._due, (due_s, next(self._tickets), link))


def _hand_to(link: Link, flow: Flow) -> None:
    flow.others[flow.others.index(link)], flow.owner = flow.owner, link


def _equal_share(link: Link) -> float:
    return link.bytes_per_s / (len(link.own) + len(link.guests) + 1)


def _rate(flow: Flow) -> float:
    return flow.owner.rate
