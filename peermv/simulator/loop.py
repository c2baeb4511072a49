"""An asyncio event loop in virtual time: no sockets, no threads, and the same order on every run.

Every callback belongs to the simulated process in whose context it was scheduled. Tasks and timers inherit
that context, so stalling a process stops all that it ever started, and its code never has to know.
"""

import asyncio
import contextvars
import math
from collections import deque
from collections.abc import Awaitable, Callable
from heapq import heapify, heappop, heappush
from typing import Any, NoReturn, TypeVar, TypeVarTuple

import msgspec

from peermv.errors import JobError

T = TypeVar("T")
Args = TypeVarTuple("Args")

_UNWINDING_ROUNDS = 10_000
_PAGE_S = 2.0**-9  # of the calendar
_SETTINGS_A_SWEEP = 4096


class Deadlock(JobError):
    """The awaited result can never come, because nothing is left to run."""


class Process:
    """A simulated process. While it is stalled, its callbacks pile up in `held`."""

    __slots__ = ("context", "held", "stalls")

    def __init__(self) -> None:
        self.stalls = 0
        self.held: list[_Handle] = []
        self.context = contextvars.Context()
        self.context.run(_PROCESS.set, self)


_PROCESS: contextvars.ContextVar[Process] = contextvars.ContextVar("process")


class _Handle(msgspec.Struct, order=True):
    """What asyncio's handles offer, at a fraction of their cost. Timers sort by time, then by number."""

    due_s: float
    number: int  # 0 if it is no timer
    callback: Callable[..., object] | None
    args: tuple[Any, ...]
    context: contextvars.Context

    def cancel(self) -> None:
        self.callback, self.args = None, ()

    def cancelled(self) -> bool:
        return self.callback is None

    def when(self) -> float:
        return self.due_s


class VirtualLoop(asyncio.BaseEventLoop):
    """Runs what is ready, then jumps the clock to the next timer. Ties run in the order they were set."""

    def __init__(self) -> None:
        self._driving = False
        super().__init__()
        self._now_s = 0.0
        self._calls: deque[_Handle] = deque()
        # One heap of all timers would miss the processor's cache at every level. So it holds only those
        # before the horizon, and the rest wait unsorted on the pages of a calendar.
        self._timers: list[_Handle] = []
        self._horizon_s = _PAGE_S
        self._pages: dict[float, list[_Handle]] = {}  # by their starts
        self._page_starts_s: list[float] = []  # a heap
        self._timers_set = 0
        self._sweep_at = _SETTINGS_A_SWEEP
        self._stalled: dict[Process, None] = {}
        # Held strongly: the garbage collector must not choose when a crashed task's `finally` runs.
        self._tasks: dict[asyncio.Task[Any], None] = {}

    def __del__(self) -> None:
        """Unlike a real loop, it holds nothing of the system's."""

    def time(self) -> float:
        return self._now_s

    def is_running(self) -> bool:
        return self._driving

    def call_soon(
        self, callback: Callable[[*Args], object], *args: *Args, context: contextvars.Context | None = None
    ) -> Any:
        call = _Handle(0.0, 0, callback, args, contextvars.copy_context() if context is None else context)
        self._calls.append(call)
        return call

    call_soon_threadsafe = call_soon  # appending to a deque is atomic, and the loop never sleeps

    def call_later(
        self,
        delay: float,
        callback: Callable[[*Args], object],
        *args: *Args,
        context: contextvars.Context | None = None,
    ) -> Any:
        return self.call_at(self._now_s + delay, callback, *args, context=context)

    def call_at(
        self,
        when: float,
        callback: Callable[[*Args], object],
        *args: *Args,
        context: contextvars.Context | None = None,
    ) -> Any:
        self._timers_set = number = self._timers_set + 1
        call = _Handle(
            when, number, callback, args, contextvars.copy_context() if context is None else context
        )
        if when < self._horizon_s:
            heappush(self._timers, call)
        else:
            start_s = when - when % _PAGE_S if when < math.inf else when
            if page := self._pages.get(start_s):
                page.append(call)
            else:
                self._pages[start_s] = [call]
                heappush(self._page_starts_s, start_s)
        if number > self._sweep_at:
            self._sweep()
        return call

    def skip_to(self, when: float) -> bool:
        """Move the clock there if nothing is to run before, which spares the caller a timer."""
        timers = self._timers
        if self._calls or when >= self._horizon_s or (timers and timers[0].due_s <= when):
            return False
        self._now_s = when
        return True

    def _sweep(self) -> None:
        """Drop the cancelled timers, which would otherwise stay until their time."""
        for timers in (self._timers, *self._pages.values()):
            timers[:] = [call for call in timers if call.callback is not None]
        heapify(self._timers)
        self._pages = {start_s: page for start_s, page in self._pages.items() if page}
        self._page_starts_s = sorted(self._pages)
        left = len(self._timers) + sum(map(len, self._pages.values()))
        self._sweep_at = self._timers_set + _SETTINGS_A_SWEEP + 16 * left

    def create_task(self, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        task: asyncio.Task[Any] = super().create_task(coro, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def run_in_executor(self, executor: Any, func: Callable[[*Args], T], *args: *Args) -> NoReturn:
        raise RuntimeError("A simulation has no threads. Run heavy work through `World.compute`.")

    def stall(self, process: Process) -> None:
        """Run nothing of `process` until a matching `resume`. A crash is a stall that never ends."""
        process.stalls += 1
        self._stalled[process] = None

    def resume(self, process: Process) -> None:
        process.stalls -= 1
        if not process.stalls:
            del self._stalled[process]
            self._calls.extend(process.held)
            process.held.clear()

    def run_until_complete(self, future: Awaitable[T]) -> T:  # type: ignore[override]  # no generators
        if self._driving or self.is_closed():
            raise RuntimeError("The simulation is already running, or closed.")
        awaited = asyncio.ensure_future(future, loop=self)
        self._drive(awaited.done)
        return awaited.result()

    def close(self) -> None:
        """Unwind every task, those of crashed processes too, without firing another timer."""
        if self.is_closed():
            return
        self.set_exception_handler(lambda loop, context: None)
        for process in list(self._stalled):
            process.held[:] = [call for call in process.held if not call.number]
            process.stalls = 1
            self.resume(process)
        for _ in range(_UNWINDING_ROUNDS):
            if not self._tasks:
                break
            for task in list(self._tasks):
                task.cancel()
            self._drive(lambda: not self._calls)
        self._timers.clear()
        self._pages.clear()
        self._page_starts_s.clear()
        self._calls.clear()
        super().close()

    def _drive(self, finished: Callable[[], bool]) -> None:
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        self._driving = True
        try:
            self._run_until(finished)
        finally:
            self._driving = False
            asyncio._set_running_loop(outer)

    def _run_until(self, finished: Callable[[], bool]) -> None:
        calls, timers, stalled = self._calls, self._timers, self._stalled
        while not finished():
            if not calls:
                while not timers or timers[0].callback is None:
                    if timers:
                        heappop(timers)
                    else:
                        self._turn_page()
                calls.append(call := heappop(timers))
                if call.due_s > self._now_s:
                    self._now_s = call.due_s
                while timers and timers[0].due_s <= self._now_s:
                    calls.append(heappop(timers))
            ready = len(calls)
            while ready:
                ready -= 1
                call = calls.popleft()
                if call.callback is None:
                    continue
                if stalled and (process := call.context.get(_PROCESS)) and process.stalls:
                    process.held.append(call)
                    continue
                try:
                    call.context.run(call.callback, *call.args)
                except (KeyboardInterrupt, SystemExit):
                    raise
                except BaseException as error:
                    self.call_exception_handler(
                        {"message": f"Exception in callback {call.callback!r}", "exception": error}
                    )

    def _turn_page(self) -> None:
        if not self._pages:
            raise Deadlock(f"The simulation has nothing left to run at {self._now_s:.6g} s, yet isn't done.")
        start_s = heappop(self._page_starts_s)
        self._horizon_s = start_s + _PAGE_S
        self._timers += self._pages.pop(start_s)
        heapify(self._timers)
