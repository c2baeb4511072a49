"""Real computation: short work in the event loop, and long work in a thread, so the peer still answers."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar, TypeVarTuple

import numpy as np
import scipy.sparse

from peermv.kernels.cost import product_seconds
from peermv.matrices.callers import current_caller

T = TypeVar("T")
Args = TypeVarTuple("Args")

LONGEST_INLINE_S = 0.02  # handing shorter work to a thread costs a noticeable share of it
SPEED_VALID_S = 60.0


class RealCompute:
    """Runs a node's computations on this machine."""

    timed = True

    def __init__(self) -> None:
        self._inline_s = 0.0
        self._speed = 1.0
        self._measured_at_s = -SPEED_VALID_S - time.monotonic()

    async def run(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        if cost_s >= LONGEST_INLINE_S:
            work = _in_thread(function, *args)
            try:
                return await asyncio.shield(work)
            except asyncio.CancelledError:
                await asyncio.wait([work])  # the next request may use the same buffers
                raise
        self._inline_s += cost_s
        if self._inline_s >= LONGEST_INLINE_S / 2:  # a solver with no neighbours would otherwise never pause
            self._inline_s = 0.0
            await asyncio.sleep(0)
        return function(*args)

    async def run_slow(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        return await _in_thread(function, *args)

    async def speed(self) -> float:
        if time.monotonic() - self._measured_at_s > SPEED_VALID_S:
            self._speed = await _in_thread(_time_products)
            self._measured_at_s = time.monotonic()
        return self._speed


def _in_thread(function: Callable[[*Args], T], *args: *Args) -> asyncio.Future[T]:
    """A daemon thread rather than a pool's, which would keep the process from exiting."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    caller = current_caller.get()

    def work() -> None:
        current_caller.set(caller)
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="peermv-compute", daemon=True).start()
    return asyncio.wrap_future(future)


def _time_products(rows: int = 10_000, repeats: int = 20) -> float:
    """The best of many short products, so that a passing load doesn't count."""
    matrix = scipy.sparse.diags_array([1.0] * 5, offsets=[-100, -1, 0, 1, 100], shape=(rows, rows)).tocsr()
    x = np.ones(rows)
    best_s = np.inf
    for _ in range(repeats):
        started_s = time.perf_counter()
        matrix @ x
        best_s = min(best_s, time.perf_counter() - started_s)
    return product_seconds(rows, matrix.nnz) / best_s
