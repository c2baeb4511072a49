"""Sums and exchanges among ranks in memory, with parcels in any order."""

import asyncio
import math
import random
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermv.linalg import OutOfStepError, RowMap
from peermv.linalg.communicator import TICKS_BETWEEN_ROLL_CALLS, Communicator
from peermv.linalg.parcels import Sum
from peermv.linalg.plain_data import NotPlainError, pack, unpack
from peermv.linalg.sum_routes import ALL_TO_ALL, SumRoute
from peermv.links import parse_network
from peermv.planning import best_sum_route
from tests.linalg.ranks import Hub

SIZES, SEEDS = st.integers(1, 13), st.integers(0, 999)
ROUTES = st.sampled_from(
    [
        ALL_TO_ALL,
        *(SumRoute(fanout=count) for count in (1, 2, 4)),
        *(SumRoute(groups=count) for count in (1, 2, 3)),
        *(SumRoute(fanout=count, sites=sites) for count in (2, 8) for sites in ((6, 7), (1, 3, 1, 8))),
    ]
)


def on_ranks(size, route, seed, function, *columns):
    sites = (
        np.bincount(np.repeat(range(len(route.sites)), route.sites)[:size].astype(int)) if route.sites else ()
    )
    route = SumRoute(route.fanout, min(route.groups, math.isqrt(size)), tuple(map(int, sites)))

    async def run():
        return await Hub(size, route, random.Random(seed)).each(function, *columns)

    return asyncio.run(run())


@given(SIZES, ROUTES, SEEDS)
def test_overlapping_sums_give_every_rank_the_same_bits_in_any_order_of_arrival(size, route, seed):
    parts = (
        np.random.default_rng(seed).standard_normal((size, 3, 2, 2))
        * 10.0 ** np.arange(size)[:, None, None, None]
    )

    async def add(communicator, own):
        return np.array([await pending for pending in [communicator.start_sum(part) for part in own][::-1]])

    totals = [*on_ranks(size, route, seed, add, parts), *on_ranks(size, route, seed + 1, add, parts)]
    assert len({total.tobytes() for total in totals}) == 1
    np.testing.assert_allclose(totals[0][::-1], parts.sum(axis=0))


@pytest.mark.parametrize(
    ("route", "delays", "parcels"),
    [
        (ALL_TO_ALL, 1, 42),
        (SumRoute(fanout=6), 2, 12),
        (SumRoute(fanout=2), 4, 12),
        (SumRoute(groups=2), 2, 20),
        (SumRoute(fanout=4, sites=(3, 4)), 3, 12),
    ],
)
async def test_what_a_sum_of_seven_costs(route, delays, parcels):
    hub = Hub(7, route)
    gathered = await hub.each(lambda communicator: communicator.gather(np.array([communicator.rank])))
    assert all(one.ravel().tolist() == list(range(7)) for one in gathered)
    assert (hub.delays, len(hub.sent)) == (delays, parcels)


@pytest.mark.parametrize("size", [64, 65, 66, 131, 1024, 4096])
async def test_a_sum_on_slow_links_takes_two_delays_at_most_and_few_packets(size):
    hub = Hub(size, best_sum_route(parse_network("latency=50ms,bandwidth=100Mbit"), size))

    async def add(communicator):
        return int((await communicator.start_sum(np.array([communicator.rank])))[0])

    assert set(await hub.each(add)) == {size * (size - 1) // 2}
    assert hub.delays <= 2 and len(hub.sent) <= max(4096, 8 * size)


@given(SIZES, ROUTES, SEEDS)
def test_joining_gives_every_rank_all_vectors_in_one_order(size, route, seed):
    async def join(communicator):
        own = np.full(communicator.rank % 3, communicator.rank)
        return [(await communicator.start_joining(own)).tolist() for _ in range(2)]

    first, *others = [one for pair in on_ranks(size, route, seed, join) for one in pair]
    assert sorted(first) == [rank for rank in range(size) for _ in range(rank % 3)]
    assert all(other == first for other in others)


@given(SIZES, ROUTES, SEEDS)
def test_deliveries_reach_ranks_that_do_not_expect_them(size, route, seed):
    is_sent = np.random.default_rng(seed).random((size, size)) < 0.3

    async def deliver(communicator):
        rank = communicator.rank
        outgoing = {int(to): (np.arange(to, dtype=np.int16), rank) for to in np.flatnonzero(is_sent[rank])}
        return [await communicator.deliver(outgoing) for _ in range(2)][1]

    for rank, arrived in enumerate(on_ranks(size, route, seed, deliver)):
        assert list(arrived) == np.flatnonzero(is_sent[:, rank]).tolist()
        for source, (indices, sender) in arrived.items():
            assert (indices.dtype, indices.tolist(), sender) == (np.int16, list(range(rank)), source)


@given(SIZES, st.integers(1, 40), SEEDS)
def test_a_row_map_finds_the_owner_of_any_id(size, length, seed):
    rng = np.random.default_rng(seed)
    owner = rng.integers(0, size, length)
    owned = [rng.permutation(np.flatnonzero(owner == rank)) for rank in range(size)]
    asked = [rng.integers(0, length, rng.integers(0, 9)) for _ in range(size)]
    found = on_ranks(
        size, ALL_TO_ALL, seed, lambda one, ids, wanted: RowMap(length, ids).locate(one, wanted), owned, asked
    )
    for wanted, (ranks, places) in zip(asked, found, strict=True):
        assert [owned[rank][place] for rank, place in zip(ranks, places, strict=True)] == wanted.tolist()


async def ring_or_sum(communicator, calls):
    """Each rank reads from the one before it only, so that a rank may wait for one that sends nothing."""
    rank, size = communicator.rank, communicator.size

    async def watch():
        while True:
            await asyncio.sleep(0.001)
            await communicator.check_if_stalled()

    watching = asyncio.create_task(watch())
    try:
        for call in [*calls, "end"]:
            if call == "ring":
                await communicator.start_exchange(
                    [(rank + 1, np.ones(1))][: rank + 1 < size], [rank - 1][:rank]
                )
            elif call == "mark":
                communicator.mark(0)
            else:
                await communicator.start_sum(np.ones(len(call)))
    finally:
        watching.cancel()


CALLS = st.lists(st.sampled_from(["ring", "mark", "a", "ab"]), max_size=5)


@given(st.integers(2, 6), ROUTES, SEEDS, CALLS, CALLS)
def test_a_rank_that_takes_another_branch_causes_an_error_and_never_a_hang(size, route, seed, usual, odd):
    calls = [odd if rank == seed % size else usual for rank in range(size)]
    if odd == usual:
        on_ranks(size, route, seed, ring_or_sum, calls)
    else:
        with pytest.raises(OutOfStepError, match="different branches"):
            on_ranks(size, route, seed, ring_or_sum, calls)


async def test_roll_calls_keep_a_rank_that_reads_from_nobody_near_the_others():
    steps, leads = [0, 0], []

    async def feed(communicator):
        rank = communicator.rank
        for steps[rank] in range(2000):
            await communicator.start_exchange([(1, np.ones(1))][: not rank], [0][:rank])
            leads.append(steps[0] - steps[1])
            if communicator.tick():
                await communicator.roll_call()

    await Hub(2).each(feed)
    assert TICKS_BETWEEN_ROLL_CALLS <= max(leads) <= 2 * TICKS_BETWEEN_ROLL_CALLS


@given(SIZES, ROUTES, SEEDS)
def test_all_ranks_learn_of_a_ticket_in_the_same_sum(size, route, seed):
    async def watch(communicator):
        tickets = []
        for step in range(5):
            if (communicator.rank, step) == (0, 2):
                communicator.request_ticket(communicator.run, 7)
            await communicator.start_sum(np.ones(1))
            tickets.append(communicator.agreed_ticket)
        return tickets

    assert on_ranks(size, route, seed, watch) == [[0, 0, 7, 7, 7]] * size


def test_plain_data_keeps_its_types_and_refuses_all_else():
    value = {"a": [1, 2.5, True, None, "é", (1j, (2,))], 3: b"\0"}
    assert repr(unpack(pack(value))) == repr(value)
    assert repr(unpack(pack([np.float32(2), np.eye(2, dtype=np.int8)]))) == repr(
        [2.0, np.eye(2, dtype=np.int8)]
    )
    for odd in ({1, 2}, print, [np.array([None])], 2**70, {(1,): 1}):
        with pytest.raises(NotPlainError):
            pack(odd)


def test_a_late_parcel_of_a_long_run_does_not_harm_the_next():
    communicator = Communicator(0, 2, ALL_TO_ALL, Mock())
    communicator.begin(2)
    communicator.on_parcel(1, Sum(1, 5000, 0, np.ones(1), 0))
    pending = communicator.start_sum(np.ones(1))
    communicator.on_parcel(1, Sum(2, 0, pending.digest, np.full(1, 2.0), 0))
    assert pending.result == 3
