"""Waiting on several calls at once."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


async def together(
    calls: Iterable[Coroutine[Any, Any, T]], alarm: asyncio.Future[Exception] | None = None
) -> list[T]:
    """All the results, or the first error, which cancels the rest. So does an error that `alarm` brings."""
    tasks = [asyncio.create_task(call) for call in calls]
    results = asyncio.gather(*tasks)
    try:
        if alarm is not None:
            waited: list[asyncio.Future[Any]] = [results, alarm]
            await asyncio.wait(waited, return_when=asyncio.FIRST_COMPLETED)
            if not results.done():
                raise alarm.result()
        return await results
    finally:
        for task in tasks:
            task.cancel()
        results.add_done_callback(ignore_outcome)


def ignore_outcome(future: asyncio.Future[Any]) -> None:
    if not future.cancelled():
        future.exception()
