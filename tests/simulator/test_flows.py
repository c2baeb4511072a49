import asyncio
import math
import random

import pytest

from peermv.simulator.flows import Flow, Flows, Link
from peermv.simulator.loop import VirtualLoop


def simulate(uplinks, downlinks, transfers):
    """When each (start, source, destination, lane, size) ends."""
    loop = VirtualLoop()
    ends, done = {}, loop.create_future()

    def on_done(time_s, index):
        ends[index] = time_s
        if len(ends) == len(transfers):
            done.set_result(None)

    flows = Flows(loop.time, loop.call_at, on_done)
    ups, downs, by_route = [Link(rate) for rate in uplinks], [Link(rate) for rate in downlinks], {}
    for index, (start_s, source, destination, lane, size) in enumerate(transfers):
        flow = by_route.setdefault((source, destination, lane), Flow(ups[source], downs[destination]))
        loop.call_at(start_s, flows.add, flow, size, index)
    loop.run_until_complete(done)
    return [ends[index] for index in range(len(transfers))]


def water_filling(capacities, paths):
    rates, room = {}, dict(capacities)
    while len(rates) < len(paths):
        users = {link: [f for f in paths if f not in rates and link in paths[f]] for link in room}
        share, tightest = min((room[link] / len(users[link]), link) for link in room if users[link])
        for flow in users[tightest]:
            rates[flow] = share
            for link in paths[flow]:
                room[link] -= share
    return rates


def brute_force(uplinks, downlinks, transfers):
    """The same, solving the whole network afresh after every event."""
    capacities = {("up", i): rate for i, rate in enumerate(uplinks)}
    capacities |= {("down", i): rate for i, rate in enumerate(downlinks)}
    left = {
        index: transfers[index][4] for index in sorted(range(len(transfers)), key=lambda i: transfers[i][0])
    }
    now_s, ends = 0.0, {}
    while left:
        heads = {}
        for index in left:
            if transfers[index][0] <= now_s:
                heads.setdefault(transfers[index][1:4], index)
        rates = water_filling(capacities, {f: (("up", key[0]), ("down", key[1])) for key, f in heads.items()})
        starts = [transfers[index][0] for index in left if transfers[index][0] > now_s]
        next_s = min([*starts, *(now_s + left[flow] / rate for flow, rate in rates.items())])
        for flow, rate in rates.items():
            left[flow] -= rate * (next_s - now_s)
            if left[flow] < 1e-9:
                del left[flow]
                ends[flow] = next_s
        now_s = next_s
    return [ends[index] for index in range(len(transfers))]


@pytest.mark.parametrize("seed", range(60))
def test_competing_transfers_end_as_water_filling_says(seed):
    rng = random.Random(seed)
    hosts, ties = rng.randint(2, 10), seed % 3 == 0
    uplinks, downlinks = ([100.0 if ties else 10 ** rng.uniform(1, 3) for _ in range(hosts)] for _ in "ud")
    transfers = [
        (
            rng.randrange(3) if ties else rng.uniform(0, 10),
            *rng.sample(range(hosts), 2),
            rng.randrange(2),
            100.0 * rng.randint(1, 3) if ties else 10 ** rng.uniform(0, 3),
        )
        for _ in range(rng.randint(1, 70))
    ]
    expected = brute_force(uplinks, downlinks, transfers)
    assert simulate(uplinks, downlinks, transfers) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seed", range(40))
def test_transfers_over_up_to_four_links_end_as_water_filling_says(seed):
    rng, ties = random.Random(seed), seed % 3 == 0
    capacities = {link: 100.0 if ties else 10 ** rng.uniform(1, 3) for link in range(rng.randint(4, 12))}
    routes = [rng.sample(range(len(capacities)), rng.randint(2, 4)) for _ in range(rng.randint(1, 40))]
    transfers = [(rng.randrange(3) if ties else rng.uniform(0, 10), 10 ** rng.uniform(0, 3)) for _ in routes]
    loop, ends = VirtualLoop(), {}
    flows = Flows(loop.time, loop.call_at, lambda time_s, index: ends.update({index: time_s}))
    links = [Link(rate) for rate in capacities.values()]
    for index, (start_s, size) in enumerate(transfers):
        loop.call_at(start_s, flows.add, Flow(*(links[at] for at in routes[index])), size, index)
    loop.run_until_complete(asyncio.sleep(1e5))
    left, now_s = {index: size for index, (_, size) in enumerate(transfers)}, 0.0
    while left:
        rates = water_filling(capacities, {at: routes[at] for at in left if transfers[at][0] <= now_s})
        starts = [start_s for start_s, _ in transfers if start_s > now_s]
        next_s = min([*starts, *(now_s + left[at] / rate for at, rate in rates.items())])
        for at, rate in rates.items():
            left[at] -= rate * (next_s - now_s)
            if left[at] < 1e-9:
                del left[at]
                assert ends[at] == pytest.approx(next_s, rel=1e-4)
        now_s = next_s


def test_a_slow_receiver_leaves_its_share_to_the_others():
    ends = simulate([100, 1, 1], [1, 10, 1000], [(0, 0, 1, 0, 100), (0, 0, 2, 0, 90)])
    assert ends == pytest.approx([10, 1])


def test_a_lane_keeps_its_order_and_another_lane_overtakes():
    ends = simulate([100, 1], [1, 100], [(0, 0, 1, 1, 1000), (0, 0, 1, 1, 1), (0, 0, 1, 0, 1)])
    assert ends == pytest.approx([10.01, 10.02, 0.02])


def test_dropping_a_flow_frees_its_share():
    loop, ends = VirtualLoop(), []
    flows = Flows(loop.time, loop.call_at, lambda time_s, name: ends.append((name, time_s)))
    uplink = Link(100)
    kept, dropped = Flow(uplink, Link(1000)), Flow(uplink, Link(1000))
    flows.add(kept, 150, "kept")
    flows.add(dropped, 100, "dropped")
    loop.call_at(1, flows.drop, dropped)
    done = loop.create_future()
    loop.call_at(10, done.set_result, None)
    loop.run_until_complete(done)
    assert ends == [("kept", pytest.approx(2))]


@pytest.mark.parametrize("outward", [True, False])
def test_the_work_for_one_host_and_many_peers_grows_linearly(outward, monkeypatch):
    looks = []
    rebalance = Flows._rebalance
    monkeypatch.setattr(Flows, "_rebalance", lambda self, link: (looks.append(link), rebalance(self, link)))
    peers, rng = 2000, random.Random(0)
    rates = [1e6] + [rng.uniform(5e5, 5e6) for _ in range(peers)]
    pairs = [(0, peer) if outward else (peer, 0) for peer in range(1, peers + 1)]
    transfers = [(0, *pair, 0, rng.uniform(1e3, 1e5)) for pair in pairs]
    assert math.isclose(
        max(simulate(rates, rates, transfers)), sum(t[4] for t in transfers) / 1e6, rel_tol=1e-3
    )
    assert len(looks) < 5 * peers


@pytest.mark.parametrize("seed", range(20))
def test_with_slack_few_timers_report_the_same_times_soon_enough(seed):
    rng, loop, slack_s = random.Random(seed), VirtualLoop(), 2.0
    uplinks, downlinks = ([10 ** rng.uniform(2, 3) for _ in range(6)] for _ in "ud")
    transfers = [(rng.uniform(0, 10), *rng.sample(range(6), 2), 0, rng.uniform(1, 99)) for _ in range(60)]
    ends, lateness_s, timers = {}, [], []

    def on_done(time_s, index):
        ends[index] = time_s
        lateness_s.append(loop.time() - time_s)

    flows = Flows(loop.time, lambda *timer: timers.append(loop.call_at(*timer)), on_done)
    flows.slack_s = slack_s
    ups, downs, by_route = [Link(rate) for rate in uplinks], [Link(rate) for rate in downlinks], {}
    for index, (start_s, source, destination, _, size) in enumerate(transfers):
        flow = by_route.setdefault((source, destination), Flow(ups[source], downs[destination]))
        flows.add_at(start_s, flow, size, index)
    dropped = Flow(ups[0], downs[1])
    flows.add_at(1.0, dropped, 500, "dropped before its start")
    flows.drop(dropped)
    loop.run_until_complete(asyncio.sleep(100))
    assert ends == pytest.approx(dict(enumerate(brute_force(uplinks, downlinks, transfers))), rel=1e-4)
    assert 0 <= min(lateness_s) <= max(lateness_s) <= slack_s + 1e-9
    assert len(timers) < len(transfers) / 2
