import asyncio

import numpy as np
import pytest

from peermv.links import parse_network
from peermv.links.packet_costs import PACKET_S
from peermv.protocol.world import Lane
from peermv.simulator.faults import FaultEvent
from peermv.simulator.hosts import Hosts
from peermv.simulator.loop import VirtualLoop

SET_UP_DELAYS = 11  # of the first packet, as measured on a real CURVE connection


class Inbox:
    def __init__(self, loop):
        self.loop, self.packets, self.times, self.closed = loop, [], [], []

    def on_packet(self, frames):
        self.packets.append(frames[0])
        self.times.append(self.loop.time())

    def on_closed(self, peer, refused):
        self.closed.append((peer, refused))


class Bench:
    def __init__(self, network="latency=10ms,bandwidth=8Mbit", seed=0):
        self.loop = VirtualLoop()
        self.hosts = Hosts(self.loop, parse_network(network), seed)
        self.inboxes = [Inbox(self.loop) for _ in range(3)]
        self.transports = [self.hosts.add().transport for _ in range(3)]
        for number, transport in enumerate(self.transports):
            transport.start(f"p{number}", self.inboxes[number])

    def send(self, source, destination, data=b"x", lane=Lane.CONTROL, dial=True):
        address = self.transports[destination].address if dial else None
        return self.transports[source].send(f"p{destination}", address, lane, [data])

    def wait(self, seconds=1.0):
        self.loop.run_until_complete(asyncio.sleep(seconds))

    def apply(self, kind, *peers, **options):
        self.hosts.apply(FaultEvent(0, kind, peers, **options))


def test_a_packet_takes_its_latency_its_framed_bytes_and_work_at_both_ends():
    bench = Bench("latency=5ms,bandwidth=8Mbit")  # where the first window already fills the link
    bench.send(0, 1, memoryview(np.zeros(125_000)))
    bench.wait(2)
    assert bench.inboxes[1].times == [pytest.approx(SET_UP_DELAYS * 0.005 + 1514 / 1448 + PACKET_S, rel=2e-4)]


def test_acknowledgements_take_their_share_of_the_way_back():
    bench = Bench("bandwidth=8Mbit,packet=10ms")
    bench.send(0, 1, bytes(10**6), Lane.BULK)
    bench.send(1, 0, bytes(10**6), Lane.BULK)
    bench.wait(2)
    assert bench.inboxes[1].times == [pytest.approx((1514 + 66 / 2) / 1448 + 2 * 0.01, rel=1e-3)]


def test_jitter_is_seeded_centred_and_keeps_the_order():
    def arrivals(seed, gap_s):
        bench = Bench("latency=10ms,jitter=5ms", seed)
        bench.send(1, 0)
        bench.wait()
        for number in range(200):
            bench.loop.call_at(1 + number * gap_s, bench.send, 0, 1, bytes([number]))
        bench.wait(300)
        assert bench.inboxes[1].packets == [bytes([number]) for number in range(200)]
        return np.array(bench.inboxes[1].times) - 1 - gap_s * np.arange(200)

    assert list(arrivals(1, 1e-4)) == list(arrivals(1, 1e-4)) != list(arrivals(2, 1e-4))
    delays = arrivals(1, 1)
    assert 0.005 < delays.min() < 0.006 and 0.014 < delays.max() < 0.0151
    assert delays.mean() == pytest.approx(0.01, rel=0.06)


def test_a_host_behind_nat_gets_replies_only():
    bench = Bench()
    bench.transports[1].dialable = False
    assert not bench.send(0, 1, dial=False)
    bench.send(0, 1, b"dialed")
    bench.send(1, 0)
    bench.wait()
    assert bench.send(0, 1, b"reply", dial=False)
    bench.wait()
    assert bench.inboxes[1].packets == [b"reply"]
    assert bench.transports[0].observed_host("p1") == "host-1"


def test_a_crash_closes_connections_refuses_new_ones_and_loses_unsent_packets():
    bench = Bench()
    bench.send(0, 1)
    bench.send(1, 0, bytes(10**6), Lane.BULK)
    bench.wait(0.5)
    bench.apply("crash", 1)
    bench.send(2, 1)
    bench.wait(2)
    assert bench.inboxes[0].closed == [("p1", False), ("p1", True)]
    assert bench.inboxes[2].closed == [("p1", True)]
    assert bench.inboxes[1].packets == [b"x"] and not bench.inboxes[0].packets


def test_closing_sends_the_goodbye_first():
    bench = Bench()
    bench.send(1, 0, b"bye")
    bench.transports[1].close()
    bench.wait()
    assert (bench.inboxes[0].packets, bench.inboxes[0].closed) == ([b"bye"], [("p1", False)])
    assert not bench.send(0, 1, dial=False)


def test_a_stalled_host_is_silent_and_reads_its_packets_afterwards():
    bench = Bench()
    bench.apply("stall", 1)
    bench.send(0, 1, b"a")
    bench.send(0, 1, b"b")
    bench.wait(5)
    bench.apply("resume", 1)
    bench.wait()
    assert (bench.inboxes[1].packets, bench.inboxes[1].times) == ([b"a", b"b"], [5, 5])
    assert not bench.inboxes[0].closed


@pytest.mark.parametrize(
    ("peers", "options", "lost"),
    [
        ((1,), {}, {(0, 1), (1, 0), (1, 2), (2, 1)}),
        ((1,), {"direction": "in"}, {(0, 1), (2, 1)}),
        ((1,), {"direction": "out"}, {(1, 0), (1, 2)}),
        ((1,), {"others": (2,)}, {(1, 2), (2, 1)}),
        ((1, 2), {}, {(0, 1), (1, 0), (0, 2), (2, 0)}),
    ],
)
def test_a_cut_loses_packets_silently_and_healing_reports_the_broken_connections(peers, options, lost):
    bench = Bench()
    pairs = {(a, b) for a in range(3) for b in range(3) if a != b}

    def passing():
        for inbox in bench.inboxes:
            inbox.packets.clear()
        for source, destination in sorted(pairs):
            bench.send(source, destination, bytes([source]))
        bench.wait()
        return {(packet[0], at) for at, inbox in enumerate(bench.inboxes) for packet in inbox.packets}

    assert passing() == pairs
    bench.apply("cut", *peers, **options)
    assert passing() == pairs - lost
    assert not any(inbox.closed for inbox in bench.inboxes)
    bench.apply("heal", *peers, **options)
    assert passing() == pairs
    told = {(at, int(peer[1])) for at, inbox in enumerate(bench.inboxes) for peer, _ in inbox.closed}
    assert told == lost | {pair[::-1] for pair in lost}


def test_a_lost_connection_loses_what_is_in_flight_and_then_works():
    bench = Bench()
    bench.send(0, 1, b"before")
    bench.wait()
    bench.send(0, 1, b"in flight")
    bench.wait(0.005)
    bench.apply("disconnect", 1)
    bench.send(0, 1, b"after")
    bench.wait()
    assert bench.inboxes[1].packets == [b"before", b"after"]
    assert (bench.inboxes[0].closed, bench.inboxes[1].closed) == ([("p1", False)], [("p0", False)])


def test_a_host_computes_one_thing_at_a_time_at_its_speed():
    bench = Bench("speeds=0.25:1")
    slow, fast = (bench.hosts[number].world.compute for number in (1, 2))

    async def timed(compute, value):
        return await compute.run(1.0, abs, value), bench.loop.time()

    async def three():
        return await asyncio.gather(timed(slow, -1), timed(slow, -2), timed(fast, -3))

    assert bench.loop.run_until_complete(three()) == [(1, 4), (2, 8), (3, 1)]
