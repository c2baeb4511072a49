"""Measuring a real network when a job starts: round trips, bandwidths and speeds."""

import asyncio
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from peermv.coordinator.crew import Worker
from peermv.links import Host, Network, measured_network
from peermv.protocol.messages import Echo
from peermv.protocol.post import Channel, PeerLostError, RefusedError

FIRST_BALLAST_BYTES = 16 * 1024
LARGEST_BALLAST_BYTES = 2 * 1024 * 1024
LONG_ENOUGH_S = 0.05
SAME_SPEED_WITHIN = 1.3  # a short trial can't tell speeds apart more finely
ROWS_A_THREAD = 100_000
GAIN_OF_A_THREAD = 0.7


class Survey:
    def __init__(self, channel: Channel, clock: Callable[[], float]) -> None:
        self._channel = channel
        self._clock = clock
        self._own = Host(1e9, 1e9)
        self._downlinks: dict[str, float] = {}
        self._uplinks: dict[str, float] = {}

    async def measure(self, workers: Sequence[Worker], job_bytes: int) -> None:
        """Costs a few round trips, and ballast of no more than a fraction of what the job will send."""
        for _ in range(2):
            for worker, seconds in zip(workers, await self._echo_all(workers, 0, 0), strict=True):
                worker.round_trip_s = min(worker.round_trip_s, seconds)
        most_bytes = min(LARGEST_BALLAST_BYTES, job_bytes // (4 * len(workers)))
        own_uplink, self._downlinks = await self._rates(workers, most_bytes, outward=True)
        own_downlink, self._uplinks = await self._rates(workers, most_bytes, outward=False)
        self._own = Host(own_uplink, own_downlink)

    def network(self, workers: Sequence[Worker], rows: int) -> Network:
        """Host i + 1 is `workers[i]`. One that came after the measurement is taken to be typical."""
        typical = statistics.median(worker.speed for worker in workers)
        useful_threads = max(1, rows // (len(workers) * ROWS_A_THREAD))
        hosts = [self._own]
        for worker in workers:
            speed = (
                typical
                if 1 / SAME_SPEED_WITHIN < worker.speed / typical < SAME_SPEED_WITHIN
                else worker.speed
            )
            speed *= 1 + GAIN_OF_A_THREAD * (min(max(worker.threads, 1), useful_threads) - 1)
            uplink = self._uplinks.get(worker.id, self._own.downlink_bytes_per_s)
            hosts.append(Host(uplink, self._downlinks.get(worker.id, self._own.uplink_bytes_per_s), speed))
        return measured_network(hosts, [0.0, *(worker.round_trip_s for worker in workers)])

    async def _rates(
        self, workers: Sequence[Worker], most_bytes: int, outward: bool
    ) -> tuple[float, dict[str, float]]:
        """Our own link's rate, and those of the peers whose links are slower than their share of it."""
        size_bytes = FIRST_BALLAST_BYTES
        while True:
            elapsed = await self._echo_all(workers, size_bytes * outward, size_bytes * (not outward))
            busy = [
                max(total_s - one.round_trip_s, 1e-5) for one, total_s in zip(workers, elapsed, strict=True)
            ]
            if max(busy) >= LONG_ENOUGH_S or size_bytes * 2 > most_bytes:
                break
            size_bytes = min(size_bytes * 8, most_bytes)
        usual_s = 2 * statistics.median_low(busy)
        slow = {
            one.id: size_bytes / took_s for one, took_s in zip(workers, busy, strict=True) if took_s > usual_s
        }
        quick = [took_s for took_s in busy if took_s <= usual_s]
        return size_bytes * len(quick) / max(quick), slow if max(busy) >= LONG_ENOUGH_S else {}

    async def _echo_all(self, workers: Sequence[Worker], out_bytes: int, back_bytes: int) -> list[float]:
        request = Echo(np.zeros(out_bytes, np.uint8), back_bytes)

        async def echo(worker: Worker) -> float:
            started_s = self._clock()
            try:
                await self._channel.call(worker.id, request, Echo)
            except (PeerLostError, RefusedError):
                return worker.round_trip_s
            return self._clock() - started_s

        return await asyncio.gather(*map(echo, workers))
