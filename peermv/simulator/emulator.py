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
from dataclasses import dataclass
from typing import Protocol

from peermv.links import LinkModel
from peermv.protocol.crossings import Crossed, Crossing
from peermv.protocol.world import Compute, Lane, Waybill
from peermv.simulator.alarm import Alarm
from peermv.simulator.flows import Flow, Flows, Link
from peermv.simulator.site_gate import GateQueue, SiteGate
from peermv.simulator.slowed import SlowedCompute
from peermv.simulator.tcp_sender import TcpSender, drawn_set_up_s, unhindered_bytes
from peermv.simulator.topology import Topology
from peermv.simulator.wire import jittered_s, wire_bytes

_REMEMBERED_GAPS = 4096
_NEGLIGIBLE_S = 1e-9  # rounding
_CLOCK_DRIFT = 1e-4  # the most that two machines' clocks gain on each other


class Timers(Protocol):
    """Calls functions at given times."""

    def call_at(self, due_s: float, callback: Callable[[], None]) -> object: ...

    def close(self) -> None: ...


class _OutgoingFlow(Flow):
    """The emulated traffic to one other peer."""

    __slots__ = ("at_gate", "latency_s", "released_s", "sender", "sent_s")

    def __init__(self, links: list[Link], latency_s: float, sender: TcpSender) -> None:
        super().__init__(*links)
        self.latency_s, self.sender = latency_s, sender
        self.at_gate: GateQueue | None = None  # if it passes a site's shared link
        self.sent_s = self.released_s = -math.inf  # of the previous message


@dataclass(slots=True)
class _Departure:
    """A message that is held back."""

    flow: _OutgoingFlow
    queued_s: float
    size_bytes: int
    send: Callable[[Waybill], None]


class _IncomingFlow(Flow):
    """The emulated traffic from one other peer."""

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

    def __init__(self, network: LinkModel, host: int, timers: Timers | None = None, seed: int = 0) -> None:
        loop = asyncio.get_running_loop()
        self._network, self._host, self._clock = network, host, loop.time
        self._rng = random.Random(f"link {host} {seed}")
        self._timers = Alarm(loop) if timers is None else timers
        self._topology = Topology(network)
        self._downlink = Link(network.host(host).downlink_bytes_per_s)
        self._connected = {host}
        self._dials: dict[int, list[Callable[[], None]]] = {}  # what waits for each new connection
        self._outgoing: dict[tuple[int, int], _OutgoingFlow] = {}
        self._incoming: dict[tuple[int, Lane], _IncomingFlow] = {}
        # No message is released sooner after it has left the uplink, so one wake-up serves for both.
        self._slack_s = self._half_s(_least_latency_s(network, host))
        self._sending = Flows(loop.time, self._call_after_slack, self._on_sent)
        self._receiving = Flows(loop.time, self._timers.call_at, self._hand_over)
        self._idle = _IdleTime(loop.time())
        self._gate = SiteGate(network, loop.time, self._timers.call_at)
        self.ask_submitter: Callable[[Crossing], None] = functools.partial(
            self._gate.admit, host, answer=self.on_crossed
        )

    def slowed(self, compute: Compute) -> Compute:
        """No host can be faster than the real one, so speeds above 1 slow the others instead."""
        network = self._network
        fastest = max(1.0, *(host.speed for host in (network.submitter, *network.peers)))
        speed = network.host(self._host).speed / fastest
        return SlowedCompute(compute, speed, self._timers.call_at) if speed < 1 else compute

    def depart(self, host: int, lane: Lane, size_bytes: int, send: Callable[[Waybill], None]) -> None:
        if host not in self._connected:
            self.connect(host)
            self._dials[host].append(functools.partial(self.depart, host, lane, size_bytes, send))
            return
        flow = self._outgoing.get((host, lane)) or self._open_lane(host, lane)
        departure = _Departure(flow, self._clock(), wire_bytes(size_bytes), send)
        if flow.at_gate is not None:
            number = flow.at_gate.add(departure.queued_s, departure)
            self.ask_submitter(Crossing(host, int(lane), number, departure.size_bytes))
        self._sending.add(flow, departure.size_bytes, departure)

    def on_crossing(self, host: int, crossing: Crossing, answer: Callable[[Crossed], None]) -> None:
        self._gate.admit(host, crossing, answer)

    def on_crossed(self, crossed: Crossed) -> None:
        flow = self._outgoing.get((crossed.destination, crossed.lane))
        if flow is not None and flow.at_gate is not None:
            flow.at_gate.on_crossed(crossed)

    def connect(self, host: int) -> None:
        if host not in self._connected and host not in self._dials:
            self._dials[host] = []
            round_trip_s = self._network.round_trip_s(self._host, host)
            open_s = self._clock() + drawn_set_up_s(round_trip_s, self._network.loss, self._rng)
            self._timers.call_at(open_s, functools.partial(self._on_connected, host))

    def arrive(
        self, host: int, lane: Lane, size_bytes: int, waybill: Waybill, deliver: Callable[[], None]
    ) -> None:
        flow = self._incoming.get((host, lane))
        if flow is None:
            flow = _IncomingFlow(self._downlink, self._network.latency_s(host, self._host))
            self._incoming[host, lane] = flow
            if host not in self._dials:
                self._connected.add(host)
        (uplink_s, released_s), now_s = waybill, self._clock()
        left_s = self._half_s(flow.latency_s) - flow.lateness_s(released_s, now_s)
        flow.arrival_s = max(flow.arrival_s, now_s + left_s)
        self._timers.call_at(
            flow.arrival_s, functools.partial(self._download, flow, size_bytes, uplink_s, deliver)
        )

    def close(self) -> None:
        """Drop what is still held back."""
        self._timers.close()

    def _on_connected(self, host: int) -> None:
        self._connected.add(host)
        for depart in self._dials.pop(host):
            depart()

    def _open_lane(self, host: int, lane: Lane) -> _OutgoingFlow:
        network, ends = self._network, (self._host, host)
        sender = TcpSender(
            *(network.round_trip_s(*ends), network.bytes_per_s(*ends), network.loss),
            *(self._rng, self._call_after_slack, self._propagate),
        )
        flow = _OutgoingFlow(self._topology.between(*ends), network.latency_s(*ends), sender)
        if self._topology.of_sites(*ends):
            flow.at_gate = GateQueue(self._through_tcp)
        self._outgoing[host, lane] = flow
        return flow

    def _call_after_slack(self, due_s: float, callback: Callable[[], None]) -> None:
        self._timers.call_at(due_s + self._slack_s, callback)

    def _on_sent(self, sent_s: float, departure: _Departure) -> None:
        if departure.flow.at_gate is None:
            self._through_tcp(sent_s, departure)
        else:
            departure.flow.at_gate.on_sent(sent_s)

    def _through_tcp(self, sent_s: float, departure: _Departure) -> None:
        if departure.size_bytes > unhindered_bytes(self._network.loss):
            departure.flow.sender.send(departure.queued_s, sent_s, departure.size_bytes, departure)
        else:
            self._propagate(sent_s, departure)

    def _propagate(self, sent_s: float, departure: _Departure) -> None:
        flow, send = departure.flow, departure.send
        sent_s = max(sent_s, flow.sent_s)
        uplink_s = sent_s - max(departure.queued_s, flow.sent_s)
        delay_s = jittered_s(flow.latency_s, self._network.jitter_s, self._rng)
        flow.sent_s = sent_s
        flow.released_s = max(flow.released_s, sent_s + delay_s - self._half_s(flow.latency_s))
        self._timers.call_at(flow.released_s, functools.partial(send, (uplink_s, flow.released_s)))

    def _half_s(self, latency_s: float) -> float:
        """The part of a latency that the receiver plays."""
        return max(0.0, latency_s - self._network.jitter_s) / 2

    def _download(self, flow: Flow, size_bytes: int, uplink_s: float, deliver: Callable[[], None]) -> None:
        rate = self._downlink.bytes_per_s
        left_s = self._idle.spend(wire_bytes(size_bytes) / rate, self._clock(), uplink_s)
        if left_s > _NEGLIGIBLE_S or flow.queue:
            self._receiving.add(flow, left_s * rate, deliver)
        else:
            self._hand_over(self._clock(), deliver)

    def _hand_over(self, received_s: float, deliver: Callable[[], None]) -> None:
        self._timers.call_at(received_s, deliver)


def _least_latency_s(network: LinkModel, host: int) -> float:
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
