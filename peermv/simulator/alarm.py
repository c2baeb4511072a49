"""Timers that are on time. An idle asyncio loop sleeps in whole milliseconds, rounded up."""

import asyncio
import contextlib
import heapq
import itertools
import math
import threading
from collections.abc import Callable

WAKING_S = 250e-6  # waking through the thread can take this long, so the end of a wait is polled


class Alarm:
    """Runs callbacks on the loop, in the order of their times. A thread wakes the loop when one is due."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._calls: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = itertools.count()  # asyncio's own timers don't keep the order of equal times
        self._wake_s = math.inf
        self._changed = threading.Condition()
        self._ringing = False  # or about to, which sets the next wake-up too
        self._closed = False
        self._thread = threading.Thread(target=self._keep_watch, name="peermv-alarm", daemon=True)
        self._thread.start()

    def call_at(self, due_s: float, callback: Callable[[], None]) -> None:
        if self._closed:
            return
        heapq.heappush(self._calls, (due_s, next(self._numbers), callback))
        if not self._ringing:
            self._wake_at(due_s)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()
        self._calls.clear()

    def _ring(self) -> None:
        self._ringing = True
        try:
            while self._calls and self._calls[0][0] <= self._loop.time():
                heapq.heappop(self._calls)[2]()
        finally:
            self._ringing = False
            if self._calls:
                self._wake_at(self._calls[0][0])

    def _wake_at(self, due_s: float) -> None:
        if due_s - self._loop.time() < WAKING_S:
            self._ringing = True
            self._loop.call_soon(self._ring)
            return
        with self._changed:
            if due_s < self._wake_s:
                self._wake_s = due_s
                self._changed.notify()

    def _keep_watch(self) -> None:
        with self._changed, contextlib.suppress(RuntimeError):  # the loop may close first
            while not self._closed:
                left_s = self._wake_s - WAKING_S - self._loop.time()
                if left_s > 0:
                    self._changed.wait(min(left_s, threading.TIMEOUT_MAX))
                else:
                    self._wake_s = math.inf
                    self._loop.call_soon_threadsafe(self._ring)
