"""Measuring a real network when a job starts: round trips, bandwidths and speeds.

All that the submitter sends passes its own link, which says little of the peers'. So they measure theirs
among themselves.
"""

import asyncio
import dataclasses
import statistics
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from peermv.coordinator.worker_pool import WorkerRecord
from peermv.links import Host, LinkModel
from peermv.protocol.echoes import (
    LARGEST_BALLAST_BYTES,
    LONG_ENOUGH_S,
    SHORTEST_TRANSFER_S,
    TRIES_A_SIZE,
    EchoTimer,
    ballast_sizes,
    may_be_slow_start,
)
from peermv.protocol.messages import Measure, Measured
from peermv.protocol.rpc import Channel, PeerLostError, RefusedError
from peermv.protocol.world import PeerId

SAME_SPEED_WITHIN = 1.3  # a short trial can't tell speeds apart more finely
ROWS_A_THREAD = 100_000
GAIN_OF_A_THREAD = 0.7
PEERS_A_HUB = 32  # bounds a hub's connections


class Survey:
    """The links of one job's hosts. `members` is the network's own channel."""

    def __init__(self, channel: Channel, members: Channel, clock: Callable[[], float]) -> None:
        self._timer = EchoTimer(channel, clock)
        self._members = members
        self._own = self._typical = Host(1e9, 1e9)
        self._hosts: dict[PeerId, Host] = {}
        self._unanswered: set[PeerId] = set()  # asked no more, since each echo would wait out their silence

    async def measure(self, workers: Sequence[WorkerRecord], job_bytes: int) -> None:
        """Costs some tens of round trips. A worker that misses an echo is taken to be typical."""
        most_bytes = min(LARGEST_BALLAST_BYTES, job_bytes // (4 * len(workers)))
        for _ in range(2):
            workers = [
                dataclasses.replace(one, round_trip_s=min(one.round_trip_s, took_s))
                for one, took_s in await self._echo_all(workers, 0, 0)
            ]
        own_uplink, downlinks = await self._rates(workers, most_bytes, outward=True)
        own_downlink, uplinks = await self._rates(workers, most_bytes, outward=False)
        workers = [one for one in workers if one.id not in self._unanswered]
        if not workers:
            return
        hubs = _hubs(workers)
        answers = await self._ask_peers(workers, hubs, most_bytes)
        # A transfer runs at the pace of its slower end, so a link is as fast as its fastest transfer.
        for sender, answer in answers.items():
            for receiver, rate in answer.bytes_per_s.items():
                if receiver in downlinks:
                    uplinks[sender] = max(uplinks[sender], rate)
                    downlinks[receiver] = max(downlinks[receiver], rate)
        own_s, last_miles_s = _last_miles_s(workers, hubs[0], answers)
        self._own = Host(own_uplink, own_downlink, last_mile_s=own_s)
        self._hosts = {
            peer: Host(uplinks[peer], downlinks[peer], last_mile_s=last_miles_s[peer]) for peer in uplinks
        }
        self._typical = Host(
            statistics.median(uplinks.values()),
            statistics.median(downlinks.values()),
            last_mile_s=statistics.median(last_miles_s.values()),
        )

    def network(self, workers: Sequence[WorkerRecord], rows: int) -> LinkModel:
        """Host i + 1 is `workers[i]`. One that came after the measurement is taken to be typical."""
        typical = statistics.median(worker.speed for worker in workers)
        useful_threads = max(1, rows // (len(workers) * ROWS_A_THREAD))
        hosts = []
        for worker in workers:
            speed = (
                typical
                if 1 / SAME_SPEED_WITHIN < worker.speed / typical < SAME_SPEED_WITHIN
                else worker.speed
            )
            speed *= 1 + GAIN_OF_A_THREAD * (min(max(worker.threads, 1), useful_threads) - 1)
            hosts.append(replace(self._hosts.get(worker.id, self._typical), speed=speed))
        return LinkModel("measured", self._own, tuple(hosts))

    async def _rates(
        self, workers: Sequence[WorkerRecord], most_bytes: int, outward: bool
    ) -> tuple[float, dict[PeerId, float]]:
        """Our own link's rate, and the least that each peer's can be."""
        for size_bytes in ballast_sizes(most_bytes):
            for _ in range(TRIES_A_SIZE):
                elapsed = await self._echo_all(workers, size_bytes * outward, size_bytes * (not outward))
                if not elapsed:
                    return self._own.uplink_bytes_per_s, {}
                workers = [one for one, _ in elapsed]
                busy = {
                    one.id: max(took_s - one.round_trip_s, SHORTEST_TRANSFER_S) for one, took_s in elapsed
                }
                if not any(may_be_slow_start(size_bytes, one.round_trip_s, busy[one.id]) for one in workers):
                    break
            if max(busy.values()) >= LONG_ENOUGH_S:
                break
        usual_s = 2 * statistics.median_low(busy.values())
        quick = [took_s for took_s in busy.values() if took_s <= usual_s]
        least = {peer: size_bytes / took_s for peer, took_s in busy.items()}
        return size_bytes * len(quick) / max(quick), least

    async def _echo_all(
        self, workers: Sequence[WorkerRecord], out_bytes: int, back_bytes: int
    ) -> list[tuple[WorkerRecord, float]]:
        """Those that answer, with the time that each took."""
        asked = [one for one in workers if one.id not in self._unanswered]
        elapsed = await asyncio.gather(*(self._timer.seconds(one.id, out_bytes, back_bytes) for one in asked))
        timed = list(zip(asked, elapsed, strict=True))
        self._unanswered.update(one.id for one, seconds in timed if seconds is None)
        return [(one, seconds) for one, seconds in timed if seconds is not None]

    async def _ask_peers(
        self, workers: Sequence[WorkerRecord], hubs: Sequence[WorkerRecord], most_bytes: int
    ) -> dict[PeerId, Measured]:
        """Each times its round trip to a hub, and ballast to its two neighbours on a ring."""

        async def ask(place: int, worker: WorkerRecord) -> Measured:
            around = workers[(place + 1) % len(workers)], workers[place - 1]
            neighbours = [one.member for one in dict.fromkeys(around)]
            hub = hubs[place % len(hubs)]
            request = Measure(neighbours[0] if hub is worker else hub.member, neighbours, most_bytes)
            try:
                return await self._members.call(worker.id, request, Measured)
            except (PeerLostError, RefusedError):
                return Measured(None, {})

        if len(workers) == 1:
            return {}
        answers = await asyncio.gather(*(ask(*numbered) for numbered in enumerate(workers)))
        return {worker.id: answer for worker, answer in zip(workers, answers, strict=True)}


def _hubs(workers: Sequence[WorkerRecord]) -> list[WorkerRecord]:
    """Those at the median distance from us, which are in the largest group if there is one."""
    median_s = statistics.median_low(worker.round_trip_s for worker in workers)
    by_likeness = sorted(workers, key=lambda worker: abs(worker.round_trip_s - median_s))
    return by_likeness[: 1 + (len(workers) - 1) // PEERS_A_HUB]


def _last_miles_s(
    workers: Sequence[WorkerRecord], hub: WorkerRecord, answers: dict[PeerId, Measured]
) -> tuple[float, dict[PeerId, float]]:
    """Ours and each peer's, if all paths meet halfway between the hub and its nearest peer.

    That is exact on one switch or with equal delays, and otherwise errs on the slow side.
    """
    to_hub_s = {one.id: answers[one.id].round_trip_s or one.round_trip_s for one in workers if one is not hub}
    hub_s = min(to_hub_s.values(), default=hub.round_trip_s) / 4
    last_miles_s = {peer: seconds / 2 - hub_s for peer, seconds in to_hub_s.items()}
    return max(0.0, hub.round_trip_s / 2 - hub_s), last_miles_s | {hub.id: hub_s}
