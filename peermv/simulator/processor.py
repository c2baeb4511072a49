"""A simulated host's processor. The work is real, and takes the time that the cost model predicts."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from peermv.simulator.cores import TIME_SLICE_S, SharedCores
from peermv.simulator.loop import VirtualLoop

T = TypeVar("T")
Args = TypeVarTuple("Args")


class SimulatedCompute:
    """One computation at a time. Packets queue apart, as a real peer answers pings during a long kernel."""

    timed = False

    def __init__(self, loop: VirtualLoop, speed: float, packet_s: float) -> None:
        self._loop, self._speed, self._packet_s = loop, speed, packet_s / speed
        self._computing_until_s = 0.0
        self._packets_until_s = 0.0

    def charge_packet(self) -> float:
        """The time at which one more packet will have been encoded or decoded."""
        now_s, free_s = self._loop.time(), self._packets_until_s
        self._packets_until_s = done_s = (now_s if now_s > free_s else free_s) + self._packet_s
        return done_s

    async def run(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        loop = self._loop
        now_s = loop.time()
        start_s = max(now_s, self._computing_until_s, self._packets_until_s)
        self._computing_until_s = done_s = start_s + cost_s / self._speed
        result = function(*args)
        if done_s <= now_s:
            await asyncio.sleep(0)
        elif not loop.skip_to(done_s):  # as `asyncio.sleep`, at half its cost
            done: asyncio.Future[None] = asyncio.Future(loop=loop)
            loop.call_at(done_s, _finish, done)
            await done
        return result

    run_slow = run

    async def speed(self) -> float:
        return self._speed


def _finish(done: asyncio.Future[None]) -> None:
    if not done.cancelled():
        done.set_result(None)


class CrowdedCompute(SimulatedCompute):
    """A host that has no core of its own. It computes in time slices, and so takes turns with the others."""

    def __init__(self, loop: VirtualLoop, speed: float, packet_s: float, cores: SharedCores) -> None:
        super().__init__(loop, speed, packet_s)
        self._cores = cores
        self._turn = asyncio.Lock()

    def charge_packet(self) -> float:
        shared_s = self._cores.book(self._loop.time(), self._packet_s)
        self._packets_until_s = max(super().charge_packet(), shared_s)
        return self._packets_until_s

    async def run(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        result, left_s = function(*args), cost_s / self._speed
        async with self._turn:
            start_s = max(self._loop.time(), self._packets_until_s)
            while True:
                now_s, slice_s = self._loop.time(), min(left_s, TIME_SLICE_S)
                start_s = max(start_s + slice_s, self._cores.book(now_s, slice_s))
                await asyncio.sleep(start_s - now_s)
                if not (left_s := left_s - slice_s):
                    return result

    run_slow = run
