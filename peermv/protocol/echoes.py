"""Timing echoes, which is how both the submitter and the peers measure their links."""

import asyncio
import math
from collections.abc import Callable, Iterator

import numpy as np

from peermv.links.tcp import slow_start_s
from peermv.protocol.messages import Echo, Measure, Measured
from peermv.protocol.rpc import Channel, PeerLostError, RefusedError
from peermv.protocol.world import PeerId

FIRST_BALLAST_BYTES = 16 * 1024
LARGEST_BALLAST_BYTES = 2 * 1024 * 1024
LONG_ENOUGH_S = 0.05
SHORTEST_TRANSFER_S = 1e-5
ROUND_TRIPS_WITHIN_S = 4.0
TRIES_A_SIZE = 3  # each opens TCP's window further


def ballast_sizes(most_bytes: int) -> Iterator[int]:
    """Ever larger sizes, to be tried until one takes `LONG_ENOUGH_S`."""
    size_bytes, most_bytes = FIRST_BALLAST_BYTES, min(most_bytes, LARGEST_BALLAST_BYTES)
    yield size_bytes
    while 2 * size_bytes <= most_bytes:
        size_bytes = min(8 * size_bytes, most_bytes)
        yield size_bytes


def may_be_slow_start(size_bytes: int, round_trip_s: float, busy_s: float) -> bool:
    """Whether a transfer's time may tell of TCP's window, and not of the link."""
    return round_trip_s / 2 < busy_s < 2 * slow_start_s(size_bytes, round_trip_s, math.inf)


class EchoTimer:
    """Sends echoes on a channel, and times their answers."""

    def __init__(self, channel: Channel, clock: Callable[[], float]) -> None:
        self._channel = channel
        self._clock = clock

    async def seconds(self, peer: PeerId, out_bytes: int = 0, back_bytes: int = 0) -> float | None:
        """How long an echo with so much ballast takes, or None if it gets no answer."""
        request, started_s = Echo(np.zeros(out_bytes, np.uint8), back_bytes), self._clock()
        try:
            await self._channel.call(peer, request, Echo)
        except (PeerLostError, RefusedError):
            return None
        return self._clock() - started_s

    async def measure(self, request: Measure) -> Measured:
        """This peer's links to the members named. The rates are taken in turn, since they share an uplink."""
        peers = list(dict.fromkeys(member.id for member in (request.hub, *request.neighbours)))
        timed = zip(peers, await asyncio.gather(*map(self._round_trip_s, peers)), strict=True)
        round_trips_s = {peer: seconds for peer, seconds in timed if seconds < math.inf}
        rates = {
            one.id: await self._rate(one.id, round_trips_s[one.id], request.most_bytes)
            for one in request.neighbours
            if one.id in round_trips_s
        }
        return Measured(round_trips_s.get(request.hub.id), rates)

    async def _round_trip_s(self, peer: PeerId) -> float:
        """The least of three, since the first also waits for a connection."""
        least_s = math.inf
        try:
            async with asyncio.timeout(ROUND_TRIPS_WITHIN_S):
                for _ in range(3):
                    if (seconds := await self.seconds(peer)) is None:
                        break
                    least_s = min(least_s, seconds)
        except TimeoutError:
            pass
        return least_s

    async def _rate(self, peer: PeerId, round_trip_s: float, most_bytes: int) -> float:
        rate = 0.0
        for size_bytes in ballast_sizes(most_bytes):
            for _ in range(TRIES_A_SIZE):
                if (seconds := await self.seconds(peer, size_bytes)) is None:
                    return rate
                busy_s = max(seconds - round_trip_s, SHORTEST_TRANSFER_S)
                if not may_be_slow_start(size_bytes, round_trip_s, busy_s):
                    break
            rate = size_bytes / busy_s
            if busy_s >= LONG_ENOUGH_S:
                break
        return rate
