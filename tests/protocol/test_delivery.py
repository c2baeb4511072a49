"""Two or three peers' `Delivery` in virtual time, on links that misbehave."""

import asyncio
import random
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from peermv.protocol.delivery import Delivery
from peermv.protocol.messages import Member
from peermv.protocol.streams import CHUNK_BYTES, WINDOW_BYTES
from peermv.protocol.world import Lane, World
from peermv.simulator.loop import VirtualLoop
from tests.protocol.in_memory import InMemoryTransport


class End:
    def __init__(self, name, hub, loses, relay=None):
        self.received, self.losses, self.bytes_sent = [], [], 0
        transport = InMemoryTransport(hub, f"{name}:1")
        deliver = transport.send

        def send(peer, address, lane, frames):
            self.bytes_sent += sum(map(len, frames))
            return loses(name, peer) or deliver(peer, address, lane, frames)

        transport.send = send
        world = World(transport, None, asyncio.get_running_loop().time, random.Random(0))
        self.delivery = Delivery(name, world, self, 2**30)
        self.delivery.directory = SimpleNamespace(
            lookup=lambda peer: Member(peer, f"{peer}:1", "", 0, True), own_relay=lambda: relay
        )
        self.delivery.start()

    def on_parts(self, source, header, buffers, waybill):
        self.received.append((bytes(header), [bytes(buffer) for buffer in buffers]))

    def room_for(self, header, sizes):
        return [np.empty(size, np.uint8) for size in sizes]

    def on_lost(self, peer, loss):
        self.losses.append((peer, loss))


def in_virtual_time(coroutine):
    loop = VirtualLoop()
    try:
        return loop.run_until_complete(coroutine)
    finally:
        loop.close()


@pytest.mark.parametrize("seed", range(8))
def test_messages_arrive_once_and_in_order_though_packets_are_lost(seed):
    async def run():
        rng, hub = random.Random(seed), {}
        a, b = (End(name, hub, lambda *_: rng.random() < 0.1) for name in "ab")
        sizes = [0, 1, 1000, CHUNK_BYTES - 3, CHUNK_BYTES, 3 * CHUNK_BYTES + 1]
        sent = [
            (b"%03d" % number, [rng.randbytes(size) for size in rng.sample(sizes, 2)]) for number in range(30)
        ]
        for header, frames in sent:
            a.delivery.send("b", header, frames, Lane.BULK, None)
        await asyncio.sleep(300)
        assert (b.received == sent, a.losses) == (True, [])

    in_virtual_time(run())


def test_a_receiver_that_gives_no_credit_gets_one_window():
    async def run():
        hub = {}
        a, _ = (End(name, hub, lambda source, _: source == "b") for name in "ab")
        a.delivery.send("b", b"x", [bytes(10 * WINDOW_BYTES)], Lane.BULK, None)
        await asyncio.sleep(10)
        assert WINDOW_BYTES <= a.bytes_sent < 1.1 * WINDOW_BYTES

    in_virtual_time(run())


def test_a_closed_job_sends_no_more_of_its_upload():
    async def run():
        hub = {}
        a, b = (End(name, hub, lambda *_: False) for name in "ab")
        a.delivery.send("b", b"dropped", [bytes(10 * WINDOW_BYTES)], Lane.BULK, None, "closed job")
        a.delivery.send("b", b"wanted", [bytes(CHUNK_BYTES)], Lane.BULK, None, "next job")
        a.delivery.discard("closed job")
        await asyncio.sleep(10)
        assert ([one[0] for one in b.received], a.bytes_sent < 2 * WINDOW_BYTES) == ([b"wanted"], True)

    in_virtual_time(run())


def test_a_closed_peer_lets_go_of_what_it_was_sending():
    async def run():
        a, rows = End("a", {}, lambda *_: True), np.zeros(2 * WINDOW_BYTES, np.uint8)
        a.delivery.send("b", b"never acknowledged", [rows.data], Lane.BULK, None)
        is_held = weakref.ref(rows)
        del rows
        a.delivery.close()
        assert is_held() is None

    in_virtual_time(run())


def test_a_relay_hangs_up_on_a_dead_peer_that_it_was_asked_to_reach():
    async def run():
        hub, forgotten = {}, []
        a, _ = (End(name, hub, lambda *pair: pair == ("a", "b"), relay="c") for name in "ac")
        hub["c"].forget = forgotten.append
        a.delivery.send("b", b"anyone?", [], Lane.CONTROL, None)
        await asyncio.sleep(200)
        assert "b" in forgotten

    in_virtual_time(run())


@pytest.mark.parametrize("mute", "ab")
def test_a_cut_in_either_direction_is_a_loss(mute):
    async def run():
        hub = {}
        a, _ = (End(name, hub, lambda source, _: source == mute) for name in "ab")
        a.delivery.watch("b", 1.0)
        await asyncio.sleep(10)
        assert a.losses == []
        await asyncio.sleep(6)
        assert a.losses == [("b", "silent")]

    in_virtual_time(run())


def test_a_steady_sender_probes_seldom_yet_notices_a_cut():
    async def run():
        hub, packets, cut = {}, [], []
        a, b = (End(name, hub, lambda *pair: packets.append(pair) or bool(cut)) for name in "ab")
        for step in range(200):
            if step == 120:
                assert len(b.received) == 120 and len(packets) <= 120 + 10
                cut.append(True)
            a.delivery.send("b", b"part", [], Lane.CONTROL, None)
            await asyncio.sleep(0.5)
        assert a.losses[0] == ("b", "silent")

    in_virtual_time(run())


def test_a_sender_that_waits_repairs_a_lost_last_packet_within_seconds():
    async def run():
        hub, cut = {}, []
        a, b = (End(name, hub, lambda *_: bool(cut)) for name in "ab")
        for step in range(20):
            cut[:] = [True] * (step == 19)
            a.delivery.send("b", b"part", [], Lane.CONTROL, None)
            await asyncio.sleep(0.25)
        cut.clear()
        await asyncio.sleep(3)
        assert len(b.received) == 20

    in_virtual_time(run())


def test_an_idle_contact_is_forgotten_after_two_minutes_and_a_watched_one_never():
    async def run():
        hub, forgotten = {}, []
        a, *_ = (End(name, hub, lambda *_: False) for name in "abc")
        hub["a"].forget = forgotten.append
        a.delivery.send("b", b"once", [], Lane.CONTROL, None)
        a.delivery.watch("c", 20.0)
        await asyncio.sleep(115)
        assert forgotten == []
        await asyncio.sleep(185)
        assert forgotten == ["b"]

    in_virtual_time(run())


def test_a_refusal_that_comes_late_after_a_close_is_still_a_crash():
    async def run():
        hub, cut = {}, []
        a, _ = (End(name, hub, lambda *_: bool(cut)) for name in "ab")
        a.delivery.watch("b", 1.0)
        await asyncio.sleep(5)
        cut.append(True)
        a.delivery.on_closed("b", refused=False)
        await asyncio.sleep(1.6)
        a.delivery.on_closed("b", refused=True)
        assert a.losses == [("b", "crashed")]

    in_virtual_time(run())


@pytest.mark.parametrize(("condition", "losses"), [("crashed", 1), ("left", 1), ("alive", 0)])
def test_a_call_to_a_peer_that_has_just_ended_fails_at_the_first_refusal(condition, losses):
    async def run():
        a = End("a", {}, lambda *_: False)
        a.delivery.directory.lookup = lambda peer: Member(peer, f"{peer}:1", "", 0, True, condition=condition)
        a.delivery.watch("b", 1.0)
        a.delivery.send("b", b"too late", [], Lane.CONTROL, None)
        await asyncio.sleep(0.1)
        assert a.losses == losses * [("b", "crashed")]

    in_virtual_time(run())


def test_peers_that_cannot_reach_each_other_go_through_a_third():
    async def run():
        hub = {}
        a, b, _ = (End(name, hub, lambda *pair: set(pair) == {"a", "b"}, relay="c") for name in "abc")
        a.delivery.send("b", b"there", [bytes(2 * WINDOW_BYTES)], Lane.BULK, None)
        await asyncio.sleep(10)
        b.delivery.send("a", b"back", [], Lane.CONTROL, None)
        await asyncio.sleep(30)
        assert ([one[0] for one in b.received + a.received], a.losses + b.losses) == ([b"there", b"back"], [])

    in_virtual_time(run())


def test_a_peer_learns_that_it_was_given_up_and_messages_were_dropped():
    async def run():
        hub, cut = {}, []
        a, b = (End(name, hub, lambda *_: bool(cut)) for name in "ab")
        a.delivery.send("b", b"first", [], Lane.CONTROL, None)
        await asyncio.sleep(5)
        cut.append(True)
        a.delivery.send("b", b"dropped", [], Lane.CONTROL, None)
        await asyncio.sleep(20)
        cut.clear()
        a.delivery.send("b", b"third", [], Lane.CONTROL, None)
        await asyncio.sleep(5)
        assert ([one[0] for one in b.received], b.losses) == ([b"first", b"third"], [("a", "reset")])

    in_virtual_time(run())
