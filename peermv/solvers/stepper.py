"""Running a user's coroutine so that its own code, however long it takes, doesn't silence the peer.

The code between two awaits is a slice. Slices run on a thread of their own. The event loop waits a moment for
each, which is the quickest handover, and then goes back to its work. Only a function that has long been so
quick that handovers would slow it runs in the loop itself. What a slice awaits always runs in the loop.
"""

import asyncio
import threading
import time
import types
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakSet

from peermv.linalg import Processor
from peermv.solvers.interrupts import Interrupt, Watchdog, raise_in

LONGEST_WAIT_S = 0.02  # of the event loop, for one slice
QUICK_ITERATION_S = 2e-3  # its handovers would take a twentieth of that
ITERATIONS_TO_TRUST, MOST_TRUST = 50, 200
STALL_S = 1.0
MOST_THROWS = 100  # to end a function whose clean-up awaits things

_Result = tuple[Any, BaseException | None]
Call = Coroutine[Any, Any, Any]


class _LoopCall:
    """What a slice hands to the loop."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def __await__(self) -> Generator[Any, Any, Any]:
        return (yield self)


class _Foreign:
    """A future that the user's code awaits itself, as in `asyncio.sleep`."""

    def __init__(self, future: object) -> None:
        self._future = future

    def __await__(self) -> Generator[Any, Any, None]:
        yield self._future


class Stepper:
    """Steps one run of the function `name`. A simulation charges `slice_s` for each slice."""

    stalled_the_loop: set[str] = set()  # noqa: RUF012  # functions that are never trusted again

    def __init__(self, processor: Processor, name: str, slice_s: float) -> None:
        self._processor, self._name = processor, name
        self._slice_s = min(slice_s, LONGEST_WAIT_S / 2) if processor.timed else slice_s
        self._loop, self._context = asyncio.get_running_loop(), copy_context()
        self._slices: SimpleQueue[Callable[[], _Result | None] | None] = SimpleQueue()
        self._results: SimpleQueue[_Result] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._slicing_thread = 0  # the one that is inside a slice
        self._quick_iterations = 0
        self._is_direct = False  # whether this iteration runs in the loop
        self._unpaused_s = 0.0
        self._iteration: Any = None
        self._watchdog: Watchdog | None = None
        self._is_closed = False
        self._calls: deque[Call] = deque()  # made, and not yet begun
        self._outcomes: dict[Call, _Result] = {}  # of those that were run ahead of a later one
        self._is_calling = False
        self._call_ended: asyncio.Event | None = None
        self._tasks: WeakSet[asyncio.Task[Any]] = WeakSet()  # that have awaited a call outside a slice

    def in_turn(self, call: Call) -> Call:
        """For the user's code to await, from a slice or from a task of its own.

        Calls happen in the order in which they were made, because that of the awaits depends on timing.
        """
        if self._is_closed:
            call.close()
            raise asyncio.CancelledError
        self._calls.append(call)
        return self._outcome(call)

    async def _outcome(self, call: Call) -> Any:
        if self._slicing_thread != threading.get_ident():
            if task := asyncio.current_task():
                self._tasks.add(task)
        elif not self._is_direct:
            return await _LoopCall(call)
        while call not in self._outcomes:
            if self._is_closed:
                raise asyncio.CancelledError
            if self._is_calling:
                self._call_ended = self._call_ended or asyncio.Event()
                await self._call_ended.wait()
                continue
            first, self._is_calling = self._calls.popleft(), True
            try:
                if first is call:
                    return await call
                self._outcomes[first] = await first, None
            except BaseException as failure:
                if first is call:
                    raise
                self._outcomes[first] = None, failure
                if not isinstance(failure, Exception):
                    raise
            finally:
                self._is_calling = False
                if self._call_ended is not None:
                    self._call_ended.set()
                    self._call_ended = None
        value, error = self._outcomes.pop(call)
        if error is not None:
            raise error
        return value

    _outcome.__qualname__ = "A.multiply or A.sum"  # for Python's warning that one was never awaited

    async def advance(self, iteration: Any) -> Any:
        """Run the coroutine of one iteration."""
        started_s, processor = time.perf_counter(), self._processor
        self._iteration = iteration
        self._is_direct = self._quick_iterations >= ITERATIONS_TO_TRUST and processor.timed
        if self._is_direct and self._watchdog is None:
            self._watchdog = Watchdog()
        value = await (self._directly(iteration) if self._is_direct else self._by_slices(iteration))
        took_s = time.perf_counter() - started_s
        if took_s < QUICK_ITERATION_S and self._name not in self.stalled_the_loop:
            self._quick_iterations = min(self._quick_iterations + 1, MOST_TRUST)
        else:  # a wait for a neighbour now and then doesn't end the trust
            self._quick_iterations = max(0, self._quick_iterations - int(5 * took_s / QUICK_ITERATION_S))
        if self._is_direct:
            if took_s > STALL_S:
                self.stalled_the_loop.add(self._name)
            self._unpaused_s += took_s
            if self._unpaused_s > LONGEST_WAIT_S / 2:
                self._unpaused_s = 0.0
                await asyncio.sleep(0)
        return value

    @types.coroutine
    def _directly(self, coroutine: Any) -> Generator[Any, None, Any]:
        signal, error = self._run_slice(coroutine.send, None)
        while error is None:
            try:
                yield signal
            except Exception as failure:
                signal, error = self._run_slice(coroutine.throw, failure)
            else:
                signal, error = self._run_slice(coroutine.send, None)
        if isinstance(error, StopIteration):
            return error.value
        if isinstance(error, Interrupt):
            self.stalled_the_loop.add(self._name)
        raise error

    async def _by_slices(self, coroutine: Any) -> Any:
        resume, value = coroutine.send, None
        run = self._run_aside if self._processor.timed else self._run_slice
        while True:
            result = await self._processor.run(self._slice_s, run, resume, value)
            if result is None:
                result = await self._processor.run_slow(0.0, lambda: self._results.get())
            signal, error = result
            if isinstance(error, StopIteration):
                return error.value
            if error is not None:
                raise error
            try:
                value = await (self._outcome(signal.call) if type(signal) is _LoopCall else _Foreign(signal))
                resume = coroutine.send
            except Exception as failure:
                resume, value = coroutine.throw, failure

    def close(self, steps: AsyncGenerator[Any] | None) -> None:
        """End the function, and the tasks of its own that use a matrix."""
        self._is_closed = True
        for task in set(self._tasks) - {asyncio.current_task(self._loop)}:
            task.cancel()
        while self._calls:
            self._calls.pop().close()
        if self._thread is not None and self._slicing_thread == self._thread.ident:
            raise_in(self._slicing_thread)  # that slice may never end
        if self._thread is None or self._is_direct:
            self._unwind(steps)
        else:
            self._slices.put(partial(self._unwind, steps))
        self._slices.put(None)
        if self._watchdog is not None:
            self._watchdog.stop()

    def _unwind(self, steps: AsyncGenerator[Any] | None) -> None:
        """Run the function's clean-up, which frees what it holds."""
        iteration, self._iteration = self._iteration, None
        if iteration is not None and steps is not None:
            for ending in (iteration, steps.aclose()):
                for _ in range(MOST_THROWS):
                    if self._run_slice(ending.throw, GeneratorExit)[1] is not None:
                        break

    def _run_slice(self, resume: Callable[[Any], Any], value: Any) -> _Result:
        """`interrupt_slice` knows it by this name."""
        self._slicing_thread = threading.get_ident()
        try:
            return self._context.run(resume, value), None
        except BaseException as error:
            return None, error
        finally:
            self._slicing_thread = 0

    def _run_aside(self, resume: Callable[[Any], Any], value: Any) -> _Result | None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="peermv-function", daemon=True)
            self._thread.start()
        self._slices.put(partial(self._run_slice, resume, value))
        try:
            return self._results.get(timeout=LONGEST_WAIT_S)
        except Empty:
            return None

    def _serve(self) -> None:
        asyncio._set_running_loop(self._loop)  # so that the user's code may use asyncio itself
        try:
            while (piece := self._slices.get()) is not None:
                self._results.put(piece() or (None, None))
        finally:
            self._results.put((None, None))  # frees a thread that still waits for a result
