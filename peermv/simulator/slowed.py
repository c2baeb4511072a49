"""An emulated host that is slower than the machine it runs on."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, TypeVarTuple

from peermv.protocol.world import Compute

T = TypeVar("T")
Args = TypeVarTuple("Args")

SHORTEST_PAUSE_S = 200e-6  # less is saved up


class SlowedCompute:
    """Pauses after each computation, so that it takes its real time over `speed`, which is below 1."""

    def __init__(
        self, real: Compute, speed: float, call_at: Callable[[float, Callable[[], None]], object]
    ) -> None:
        self.timed, self._real, self._speed, self._call_at = real.timed, real, speed, call_at
        self._owed_s = 0.0

    async def run(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        return await self._slowly(self._real.run, cost_s, lambda: function(*args))

    async def run_slow(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        if not cost_s:  # loading and compiling, which a simulation doesn't count either
            return await self._real.run_slow(cost_s, function, *args)
        return await self._slowly(self._real.run_slow, cost_s, lambda: function(*args))

    async def speed(self) -> float:
        return self._speed * await self._real.speed()

    async def _slowly(
        self, run: Callable[[float, Callable[[], T]], Awaitable[T]], cost_s: float, work: Callable[[], T]
    ) -> T:
        def timed() -> T:
            started_s, used_s = time.perf_counter(), time.process_time()
            result = work()
            # Neither a wait for a core nor the work of further threads is to be multiplied.
            took_s = min(time.perf_counter() - started_s, time.process_time() - used_s)
            self._owed_s += took_s * (1 / self._speed - 1)
            return result

        result = await run(cost_s, timed)
        if self._owed_s >= SHORTEST_PAUSE_S:
            loop, is_over = asyncio.get_running_loop(), asyncio.Event()
            paused_s = loop.time()
            self._call_at(paused_s + self._owed_s, is_over.set)
            try:
                await is_over.wait()
            finally:
                self._owed_s = min(0.0, self._owed_s - (loop.time() - paused_s))
        return result
