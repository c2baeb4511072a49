"""Running several coroutines in lockstep on one task, so that what they ask for can be done together."""

import asyncio
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from typing import Any, TypeVar


class Request:
    """A coroutine that awaits one stops until it is served, and then gets its `result` or its `error`."""

    result: Any = None
    error: Exception | None = None

    def __await__(self) -> Generator[Any, None, Any]:
        yield self
        if self.error is not None:
            raise self.error
        return self.result


R = TypeVar("R", bound=Request)


async def in_lockstep(
    coroutines: Iterable[Coroutine[Any, Any, None]], serve: Callable[[list[R]], Awaitable[None]]
) -> None:
    """Run each in turn up to its next request, `serve` those, and so on until all have ended.

    Nothing depends on timing, so peers that run the same coroutines make the same calls in the same order.
    """
    running = list(coroutines)
    try:
        while running:
            requests = [await _next_request(one) for one in running]
            running = [one for one, request in zip(running, requests, strict=True) if request]
            if running:
                await serve([request for request in requests if request])
    finally:
        for one in running:  # `close` wouldn't reach into an async generator
            with suppress(asyncio.CancelledError, RuntimeError):  # the second, if it has ended
                one.throw(asyncio.CancelledError())


@types.coroutine
def _next_request(coroutine: Coroutine[Any, Any, None]) -> Generator[Any, None, Any]:
    """None once it has ended. All else that it awaits goes on to the event loop."""
    try:
        signal = coroutine.send(None)
        while not isinstance(signal, Request):
            try:
                yield signal
            except BaseException as error:
                signal = coroutine.throw(error)
            else:
                signal = coroutine.send(None)
    except StopIteration:
        return None
    return signal
