"""Keeping a run alive while the coordinator is out of touch. The workers don't need it in order to go on."""

import asyncio
from collections.abc import Callable

from peermv.coordinator.worker_pool import WorkerPool
from peermv.protocol.contact import Loss
from peermv.protocol.world import PeerId


class Outage:
    """Decides which losses a run outlasts: lost messages, and a silence of all workers at once."""

    def __init__(self, pool: WorkerPool, give_up: Callable[[PeerId], None]) -> None:
        self._pool, self._give_up = pool, give_up
        self._waiting: asyncio.Task[None] | None = None

    def excuses(self, peer: PeerId, loss: Loss) -> bool:
        if peer not in self._pool.workers or loss not in ("silent", "reset"):
            return False
        if loss == "silent" and self._waiting is None:
            if len(self._pool.silent_workers()) < len(self._pool.workers):
                return False
            self._waiting = asyncio.create_task(self._wait())
        return True

    def close(self) -> None:
        if self._waiting is not None:
            self._waiting.cancel()

    async def _wait(self) -> None:
        await self._pool.wait_for_answers()
        self._waiting = None
        for peer in self._pool.silent_workers():
            self._give_up(peer)
