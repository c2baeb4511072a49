import asyncio
import functools
import itertools
import random
import threading

import numpy as np
import pytest

import peermv
from peermv.coordinator.worker_pool import WorkerPool
from peermv.links import Host, LinkModel, SiteLink, parse_network
from peermv.links.tcp import slow_start_s
from peermv.protocol.world import Lane
from peermv.simulator.emulator import EmulatedLink
from peermv.simulator.fabric import Fabric
from peermv.simulator.loop import VirtualLoop
from peermv.simulator.wire import wire_bytes

CHUNK = 256 * 1024
CONNECTED_S = 100


class VirtualTimers:
    def __init__(self, loop):
        self.call_at = loop.call_at

    def close(self):
        pass


def emulated(network, messages, seed=0):
    """When each (start, source, destination, lane, size) is delivered, by exact timers."""
    loop, times = VirtualLoop(), {}

    async def play():
        links = [EmulatedLink(parse_network(network), host, VirtualTimers(loop), seed) for host in range(9)]

        def send(index, source, destination, lane, size):
            def arrive(waybill):
                links[destination].arrive(
                    source, lane, size, waybill, lambda: times.update({index: loop.time()})
                )

            links[source].depart(destination, lane, size, arrive)

        for host, link in enumerate(links):
            link.ask_submitter = functools.partial(links[0].on_crossing, host, answer=link.on_crossed)
        for link, host in itertools.product(links, range(9)):
            link.connect(host)
        for index, (start_s, *message) in enumerate(messages):
            loop.call_at(CONNECTED_S + start_s, send, index, *message)
        await asyncio.sleep(1e4)

    loop.run_until_complete(play())
    return [times[index] - CONNECTED_S for index in range(len(messages))]


def simulated(network, messages):
    loop, times = VirtualLoop(), {}
    fabric = Fabric(loop, parse_network(network), random.Random(0))
    for index, (start_s, *path, size) in enumerate(messages):
        loop.call_at(
            start_s, fabric.carry, *path, wire_bytes(size), lambda i: times.update({i: loop.time()}), index
        )
    loop.run_until_complete(asyncio.sleep(1e4))
    return [times[index] for index in range(len(messages))]


@pytest.mark.parametrize(
    "links", ["bandwidth=8Mbit", "uplink=8Mbit,downlink=40Mbit", "uplink=40Mbit,downlink=8Mbit"]
)
@pytest.mark.parametrize(
    "pairs",
    [
        [(0, 1)],
        [(0, peer) for peer in range(1, 9)],
        [(peer, 0) for peer in range(1, 9)],
        [(a, b) for a in range(5) for b in range(5) if a != b],
    ],
    ids=["one", "scatter", "gather", "all to all"],
)
@pytest.mark.parametrize("chunks", [1, 8])
def test_an_exchange_ends_when_the_simulator_says(links, pairs, chunks):
    messages = [(0, *pair, Lane.BULK, CHUNK) for pair in pairs for _ in range(chunks)]
    network = f"latency=20ms,{links}"
    within = 0.025 if pairs[0][::-1] in pairs else 0.01  # the emulator leaves out TCP's acknowledgements
    assert max(emulated(network, messages)) == pytest.approx(max(simulated(network, messages)), rel=within)


@pytest.mark.parametrize("play", [emulated, simulated])
@pytest.mark.parametrize(
    ("pairs", "seconds"),
    [
        ([(1, 2)], 1),
        ([(1, 2), (3, 4), (5, 0)], 3),  # the odd hosts share their uplink
        ([(2, 1), (4, 3)], 0.5),  # and a downlink four times as fast
        ([(1, 2), (3, 5), (4, 6)], 1),  # but not within a site
    ],
)
def test_hosts_share_their_sites_link(play, pairs, seconds):
    even, odd = Host(1e8, 1e8), Host(1e8, 1e8, site=1)
    latencies_s, links = ((1e-3, 1e-3), (1e-3, 1e-3)), (SiteLink(), SiteLink(1e6, 4e6))
    network = LinkModel("two", even, (odd, even), latencies_s, site_links=links)
    messages = [(0, *pair, Lane.BULK, 239_000) for pair in pairs for _ in range(4)]
    assert max(play(network, messages)) == pytest.approx(seconds, rel=0.02)


def test_loss_delays_as_many_messages_as_in_the_simulator():
    network, messages = "latency=20ms,loss=5%", [(at, 0, 1, Lane.CONTROL, 99) for at in range(2000)]
    delays = [np.mean(play(network, messages) - np.arange(2000)) for play in (emulated, simulated)]
    assert delays == pytest.approx([0.02 + 0.24 * 0.05 / (1 - 2 * 0.05)] * 2, rel=0.15)


def test_the_seed_decides_which_messages_are_lost():
    messages = [(at, 0, 1, Lane.CONTROL, 99) for at in range(100)]
    first, again, other = (emulated("latency=20ms,loss=10%", messages, seed) for seed in (1, 1, 2))
    assert first == again != other


def test_the_seeds_of_a_network_and_a_job_both_reach_the_peers(monkeypatch):
    seeds, opening = [], WorkerPool._opening
    monkeypatch.setattr(
        WorkerPool, "_opening", lambda *given: seeds.append((sent := opening(*given)).link_seed) or sent
    )
    for seed in (0, 1):
        with peermv.local(1, "latency=1ms", seed=seed) as net:
            for job_seed in (0, 0, 1):
                net.distribute(np.eye(3), seed=job_seed).close()
    assert len(set(seeds)) == 4


def test_a_ping_during_a_long_transfer_does_not_double_it():
    messages = [(0, 1, 0, Lane.BULK, 10**6), (0.9, 2, 0, Lane.CONTROL, 50)]
    assert emulated("latency=20ms,bandwidth=8Mbit", messages) == pytest.approx(
        [1.066 + slow_start_s(1e6, 0.04, 1e6), 0.92], rel=0.003
    )


def test_a_ping_overtakes_bulk_data_on_both_links():
    bulk = [(0, peer, 0, Lane.BULK, CHUNK) for peer in range(1, 9) for _ in range(16)]
    ping_s = emulated("latency=20ms,bandwidth=8Mbit", [*bulk, (3, 1, 0, Lane.CONTROL, 50)])[-1]
    assert 3.02 < ping_s < 3.025


def test_jitter_keeps_the_order_of_a_lane():
    rng = random.Random(0)
    messages = [(number * 1e-3, 0, 1, Lane.CONTROL, rng.randrange(9000)) for number in range(300)]
    times = emulated("latency=20ms,jitter=15ms,bandwidth=100Mbit", messages)
    assert times == sorted(times) != emulated("latency=20ms,bandwidth=100Mbit", messages)


def test_real_queueing_passes_inside_the_latency_whatever_the_senders_clock_says():
    loop, times = VirtualLoop(), []

    async def play():
        sender, receiver = (
            EmulatedLink(parse_network("latency=20ms"), i, VirtualTimers(loop)) for i in (0, 1)
        )
        waybills, delivered = asyncio.Queue(), asyncio.Queue()
        sender.connect(1)
        await asyncio.sleep(1)
        for real_s in (0.001, 0.008, 0.015, 0.001):
            start_s = loop.time()
            sender.depart(1, Lane.CONTROL, 100, waybills.put_nowait)
            uplink_s, released_s = await waybills.get()
            await asyncio.sleep(real_s)
            receiver.arrive(
                0, Lane.CONTROL, 100, (uplink_s, released_s + 1000), lambda: delivered.put_nowait(0)
            )
            await delivered.get()
            times.append(loop.time() - start_s)

    loop.run_until_complete(play())
    assert times == pytest.approx([0.021, 0.021, 0.025, 0.021], rel=0.002)


async def test_in_real_time_nothing_comes_early_or_out_of_order_and_closing_ends_the_thread():
    loop, threads, arrivals = asyncio.get_running_loop(), threading.active_count(), asyncio.Queue()
    sender, receiver = (EmulatedLink(parse_network("latency=5ms,jitter=2ms"), host) for host in range(2))

    def send(number):
        def arrive(waybill):
            receiver.arrive(0, Lane.CONTROL, 100, waybill, lambda: arrivals.put_nowait((number, loop.time())))

        sender.depart(1, Lane.CONTROL, 100, arrive)

    start_s = loop.time()
    for number in range(50):
        send(number)
    numbers, times = zip(*[await arrivals.get() for _ in range(50)], strict=True)
    assert list(numbers) == list(range(50)) and times[0] >= start_s + 0.003
    send(50)
    sender.close()
    receiver.close()
    await asyncio.sleep(0.02)
    assert arrivals.empty() and threading.active_count() <= threads
