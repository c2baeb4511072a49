"""Blocking calls into an event loop on another thread, so that they work inside a running loop too."""

import asyncio
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, NoReturn, Protocol, TypeVar

from peermv.client.event_loop import PreciseLoop
from peermv.errors import NetworkError
from peermv.matrices.callers import current_caller

T = TypeVar("T")

WAKE_EVERY_S = 0.25  # where a wait can't be interrupted, an interrupt is seen this late
CLOSED = "This network is closed. Start or join one again."
BROKEN = "This network's thread has ended with an error. Start or join one again."
INTERRUPTED = "The call was interrupted."

_waiting = threading.local()  # `calls` are those whose errands this thread may run now


class Engine(Protocol):
    """Runs coroutines where a node lives."""

    @property
    def is_alive(self) -> bool: ...

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None: ...

    def call_soon(self, function: Callable[[], object]) -> None: ...

    def unblock(self) -> None:
        """After a call was cancelled, break off a user's code that keeps the loop from noticing."""

    def stop(self) -> None: ...


class LoopThread:
    """An event loop on a thread of its own."""

    def __init__(self) -> None:
        self._loop = PreciseLoop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._start_thread()

    def _start_thread(self) -> None:
        self._thread = threading.Thread(target=self._loop.run_forever, name="peermv", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._loop.call_soon_threadsafe(self._start, coroutine)

    def _start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def call_soon(self, function: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(function)

    def unblock(self) -> None:
        """Real peers see to that themselves."""

    def stop(self) -> None:
        if not self.is_alive:  # its tasks are still to unwind
            self._start_thread()
        self.start(self._wind_up())
        self._thread.join()
        self._loop.close()

    async def _wind_up(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if others:
            await asyncio.wait(others, timeout=2)
        self._loop.stop()


class Call:
    """One blocking call. While it waits, the caller's thread runs what the loop hands back to it."""

    def __init__(self, bridge: "Bridge") -> None:
        self._bridge = bridge
        self._inbox: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._task: asyncio.Task[Any] | None = None
        self._is_cancelled = self._is_over = False
        self._thread = threading.get_ident()
        self._errands: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._listening = self._inbox  # or that of a call which a callback is making

    def hand_back(self, function: Callable[[], object]) -> None:
        self._inbox.put(function)

    def ask(self, function: Callable[[], T]) -> T:
        """Have the caller's thread run `function` as an errand, and wait for what it gives or raises."""
        if threading.get_ident() == self._thread:
            return function()
        answer: Future[T] = Future()
        self._errands.append((function, answer))
        self._listening.put(lambda: None)
        while not answer.done():
            if self._is_over or not self._bridge.is_open:
                raise NetworkError(INTERRUPTED if self._bridge.is_open else CLOSED)
            wait([answer], WAKE_EVERY_S)
        return answer.result()

    def run(self, coroutine: Callable[[], Coroutine[Any, Any, T]]) -> T:
        results: list[T] = []
        errors: list[BaseException] = []

        async def work() -> None:
            self._task = asyncio.current_task()
            current_caller.set(self)
            try:
                if not self._is_cancelled:
                    results.append(await coroutine())
            except asyncio.CancelledError:
                errors.append(NetworkError(CLOSED))
            except BaseException as error:
                errors.append(error)
            finally:
                self._inbox.put(None)

        engine = self._bridge.engine()
        try:
            engine.start(work())
            self._wait()
        except BaseException:  # an interrupt, or an error in the user's callback
            self._is_cancelled = True
            self._bridge.call_soon(lambda: self._task and self._task.cancel())
            self._refuse_errands()
            if self._bridge.is_open:
                engine.unblock()
            raise
        self._refuse_errands()
        if errors:
            raise errors.pop()
        return results.pop()

    def _wait(self) -> None:
        """A call from a callback runs the outer call's errands too, since it may be waiting for that one."""
        outer: list[Call] = getattr(_waiting, "calls", [])
        try:
            _waiting.calls = calls = [*outer, self]
            while True:
                for call in calls:
                    call._listening = self._inbox
                    call._run_errands()
                try:
                    function = self._inbox.get(timeout=WAKE_EVERY_S)
                except queue.Empty:
                    self._bridge.engine()  # raises if the network is closed, or its thread has ended
                    continue
                if function is None:
                    return
                function()
        finally:
            _waiting.calls = outer

    def _run_errands(self) -> None:
        while self._errands:
            function, answer = self._errands.popleft()
            calls, _waiting.calls = _waiting.calls, []  # no errand starts inside another
            try:
                answer.set_result(function())
            except Exception as error:
                answer.set_exception(error)
            finally:
                _waiting.calls = calls
                if not answer.done():  # an interrupt or an exit stays on this thread
                    answer.set_exception(NetworkError(INTERRUPTED))

    def _refuse_errands(self) -> None:
        self._is_over = True
        while self._errands:
            self._errands.popleft()[1].set_exception(NetworkError(INTERRUPTED))


class Bridge:
    """The way from a program's threads to its node, until it is closed."""

    def __init__(self, engine: Engine) -> None:
        self._engine: Engine | None = engine
        self._pid = os.getpid()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a network and its distributed matrices belong to the program that made them. "
            "In an iteration, use the function's first argument in place of D"
        )

    @property
    def is_open(self) -> bool:
        return self._engine is not None and self._pid == os.getpid() and self._engine.is_alive

    def engine(self) -> Engine:
        if self._pid != os.getpid():
            raise NetworkError("A network can't be used in a forked process. Start or join one there.")
        if self._engine is None:
            raise NetworkError(CLOSED)
        if not self._engine.is_alive:
            raise NetworkError(BROKEN)
        return self._engine

    def run(self, coroutine: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return Call(self).run(coroutine)

    def call_soon(self, function: Callable[[], object]) -> None:
        """Never blocks, so that garbage collection may use it on any thread."""
        if (engine := self._engine) is not None and self.is_open:
            engine.call_soon(function)

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine is not None:
            engine.stop()
