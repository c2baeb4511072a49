"""Real messages held back as a slower network would hold them. It needs no privileges.

The sender plays its uplink, and the receiver its downlink. On a real path the bytes pass both
links at once, so the receiver charges only what its downlink could not have taken in while they were sent.

The real message leaves halfway through the latency, and the receiver waits out what is left of it. So its
time in the queues of a busy machine passes inside the emulated delay, instead of adding to it.
"""

import asyncio
import bisect
import functools
import math
import random
from collections.abc import Callable
from typing import Protocol

from peermv.links import Network
from peermv.protocol.world import Lane, Waybill
from peermv.simulator.alarm import Alarm
from peermv.simulator.flows import Channel, Flows, Link
from peermv.simulator.wire import jittered_s, wire_bytes

_REMEMBERED_GAPS = 4096
_NEGLIGIBLE_S = 1e-9  # rounding
_CLOCK_DRIFT = 1e-4  # the most that two machines' clocks gain on each other


class Timers(Protocol):
    def call_at(self, due_s: float, callback: Callable[[], None]) -> object: ...

    def close(self) -> None: ...


class _Outgoing(Channel):
    __slots__ = ("latency_s", "released_s", "sent_s")

    def __init__(self, uplink: Link, downlink: Link, latency_s: float) -> None:
        super().__init__(uplink, downlink)
        self.latency_s = latency_s
        self.sent_s = self.released_s = -math.inf  # of the previous message


class _Incoming(Channel):
    __slots__ = ("arrival_s", "heard_s", "latency_s", "offset_s")

    def __init__(self, downlink: Link, latency_s: float) -> None:
        super().__init__(downlink, Link(2 * downlink.bytes_per_s))  # the second is never the limit
        self.latency_s = latency_s
        self.arrival_s = self.heard_s = -math.inf  # of the previous message
        self.offset_s = math.inf  # from the sender's clock to ours, as the quickest message showed it

    def lateness_s(self, released_s: float, now_s: float) -> float:
        """How much longer than the quickest a real message was on its way."""
        self.offset_s = min(self.offset_s + _CLOCK_DRIFT * (now_s - self.heard_s), now_s - released_s)
        self.heard_s = now_s
        return now_s - released_s - self.offset_s


class EmulatedLink:
    """The link of host number `host` in `network`. Create it inside the running loop."""

    def __init__(self, network: Network, host: int, timers: Timers | None = None) -> None:
        loop = asyncio.get_running_loop()
        self._network, self._host, self._clock = network, host, loop.time
        self._rng = random.Random(host)
        self._timers = Alarm(loop) if timers is None else timers
        self._uplink = Link(network.host(host).uplink_bytes_per_s)
        self._downlink = Link(network.host(host).downlink_bytes_per_s)
        self._far_downlinks: dict[int, Link] = {}
        self._outgoing: dict[tuple[int, Lane], _Outgoing] = {}
        self._incoming: dict[tuple[int, Lane], _Incoming] = {}
        # No message is released sooner after it has left the uplink, so one wake-up serves for both.
        slack_s = self._half_s(_least_latency_s(network, host))
        self._sending = Flows(
            loop.time, lambda due_s, look: self._timers.call_at(due_s + slack_s, look), self._propagate
        )
        self._receiving = Flows(loop.time, self._timers.call_at, self._hand_over)
        self._idle = _IdleTime(loop.time())

    def depart(self, host: int, lane: Lane, size_bytes: int, send: Callable[[Waybill], None]) -> None:
        channel = self._outgoing.get((host, lane))
        if channel is None:
            far = self._far_downlinks.setdefault(host, Link(self._network.host(host).downlink_bytes_per_s))
            channel = _Outgoing(self._uplink, far, self._network.latency_s(self._host, host))
            self._outgoing[host, lane] = channel
        self._sending.add(channel, wire_bytes(size_bytes), (channel, self._clock(), send))

    def arrive(
        self, host: int, lane: Lane, size_bytes: int, waybill: Waybill, deliver: Callable[[], None]
    ) -> None:
        channel = self._incoming.get((host, lane))
        if channel is None:
            channel = _Incoming(self._downlink, self._network.latency_s(host, self._host))
            self._incoming[host, lane] = channel
        (uplink_s, released_s), now_s = waybill, self._clock()
        left_s = self._half_s(channel.latency_s) - channel.lateness_s(released_s, now_s)
        channel.arrival_s = max(channel.arrival_s, now_s + left_s)
        self._timers.call_at(
            channel.arrival_s, functools.partial(self._download, channel, size_bytes, uplink_s, deliver)
        )

    def close(self) -> None:
        """Drop what is still held back."""
        self._timers.close()

    def _propagate(self, sent_s: float, parcel: tuple[_Outgoing, float, Callable[[Waybill], None]]) -> None:
        channel, queued_s, send = parcel
        uplink_s = sent_s - max(queued_s, channel.sent_s)
        delay_s = jittered_s(channel.latency_s, self._network.jitter_s, self._rng)
        channel.sent_s = sent_s
        channel.released_s = max(channel.released_s, sent_s + delay_s - self._half_s(channel.latency_s))
        self._timers.call_at(channel.released_s, functools.partial(send, (uplink_s, channel.released_s)))

    def _half_s(self, latency_s: float) -> float:
        """The part of a latency that the receiver plays."""
        return max(0.0, latency_s - self._network.jitter_s) / 2

    def _download(
        self, channel: Channel, size_bytes: int, uplink_s: float, deliver: Callable[[], None]
    ) -> None:
        rate = self._downlink.bytes_per_s
        left_s = self._idle.spend(wire_bytes(size_bytes) / rate, self._clock(), uplink_s)
        if left_s > _NEGLIGIBLE_S or channel.queue:
            self._receiving.add(channel, left_s * rate, deliver)
        else:
            self._hand_over(self._clock(), deliver)

    def _hand_over(self, received_s: float, deliver: Callable[[], None]) -> None:
        self._timers.call_at(received_s, deliver)


def _least_latency_s(network: Network, host: int) -> float:
    own = network.host(host)
    from_site_s = network.site_latencies_s[own.site]
    return own.last_mile_s + min(
        from_site_s[other.site] + other.last_mile_s for other in (network.submitter, *network.peers)
    )


class _IdleTime:
    """The stretches of the past in which a downlink has had nothing to do."""

    def __init__(self, now_s: float) -> None:
        self._gaps: list[tuple[float, float]] = [(-math.inf, now_s)]
        self._busy_until_s = now_s

    def spend(self, needed_s: float, now_s: float, within_s: float) -> float:
        """Fit `needed_s` of work into the gaps of the last `within_s`, and return what is left for later."""
        gaps, since_s = self._gaps, now_s - within_s
        if now_s > self._busy_until_s:
            gaps.append((self._busy_until_s, now_s))
        first = last = bisect.bisect_right(gaps, since_s, key=lambda gap: gap[1])
        remains = []
        while last < len(gaps) and needed_s > 0:
            start_s, end_s = gaps[last]
            if start_s < since_s:
                remains.append((start_s, since_s))
                start_s = since_s
            if start_s + needed_s < end_s:
                remains.append((start_s + needed_s, end_s))
            needed_s = max(0.0, needed_s - (end_s - start_s))
            last += 1
        gaps[first:last] = remains
        del gaps[:-_REMEMBERED_GAPS]
        self._busy_until_s = max(self._busy_until_s, now_s) + needed_s
        return needed_s
