"""Waiting for memory that other jobs hold, and setting it aside before anything is sent."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from peermv.coordinator.options import Site
from peermv.coordinator.waiting_line import BytesByPeer, WaitingLine
from peermv.coordinator.worker_pool import PATIENCE_S, WorkerPool
from peermv.errors import ShortageError
from peermv.links import format_bytes
from peermv.protocol.job_control import TURN_LEASE_S, Claim, Tenants, Turn
from peermv.protocol.rpc import NETWORK_CHANNEL, PeerLostError, RefusedError
from peermv.protocol.world import PeerId

log = logging.getLogger("peermv")

# From the room on each worker to what the job would take of it. Raises `ShortageError` if that is too little.
Demand: TypeAlias = Callable[[BytesByPeer], Awaitable[BytesByPeer]]

LOOK_EVERY_S = 0.5
CLAIMS_A_SECOND = 200
NAMED_JOBS = 3


class Admission:
    """One job's claims on its workers' memory. `waiting_line.py` has the rules."""

    def __init__(self, job: str, site: Site, pool: WorkerPool) -> None:
        self.waiting_for: tuple[str, ...] | None = None  # ids of jobs, while it waits
        self._job, self._site, self._pool = job, site, pool
        self._network = site.rpc.channels[NETWORK_CHANNEL]
        self._reserved: BytesByPeer = {}
        self._wanted: BytesByPeer = {}
        self._turn: Turn | None = None
        self._last_turn: Turn | None = None  # a wait that a fault breaks off resumes in its old place
        self._limits: dict[PeerId, int] = {}

    async def acquire(self, demand: Demand, vacate: Callable[[], Awaitable[None]]) -> WaitingLine:
        """Return once what `demand` asks is set aside, and the pool knows the room that it was given.

        Raises its `ShortageError` if no other program's end would help. `vacate` frees the job's fragments.
        """
        self._reserved, self._turn = {}, self._last_turn
        renewing = asyncio.create_task(self._renew())
        try:
            self._last_turn = None
            return await self._wait(demand, vacate)
        except BaseException:
            self._reserved, self._last_turn = {}, self._turn
            raise
        finally:
            renewing.cancel()
            self._turn, self._wanted, self.waiting_for = None, {}, None
            self._notify()

    def release(self) -> None:
        """What was set aside is now in use, or no longer needed."""
        self._limits, self._last_turn = {}, None
        if self._reserved:
            self._reserved = {}
            self._notify()

    def note_refusal(self, peer: PeerId, room_bytes: int) -> None:
        """If it refuses what it had set aside, other jobs aren't the cause, and waiting won't help."""
        if peer in self._reserved:
            self._limits[peer] = room_bytes

    async def look(self) -> WaitingLine:
        async def ask(peer: PeerId) -> Tenants | None:
            try:
                return await self._network.call(peer, self._claim(peer), Tenants)
            except RefusedError:  # it has given the job up
                self._pool.dismiss(peer)
            except PeerLostError:
                pass
            return None

        peers = list(self._pool.workers)
        answers = zip(peers, await asyncio.gather(*map(ask, peers)), strict=True)
        accounts = {peer: answer for peer, answer in answers if answer and peer in self._pool.workers}
        return WaitingLine(self._job, self._site.identity.program, accounts)

    async def _wait(self, demand: Demand, vacate: Callable[[], Awaitable[None]]) -> WaitingLine:
        clock, could_fit_s = self._site.world.clock, None
        while True:
            await self._pool.recruit_at_least_one()
            line = await self.look()
            if line.free_room:
                if await self._take(demand, line.room(self._turn)):
                    return line
                try:
                    self._wanted, could_fit_s = await demand(self._limited(line.most_room)), clock()
                except ShortageError as shortage:
                    # A peer that it counted on may be back soon.
                    if could_fit_s is None or clock() - could_fit_s > PATIENCE_S or line.siblings_bytes:
                        raise _with_siblings(shortage, line) from None
                turn = self._turn = self._turn or line.next_turn()
                self._announce(line, turn)
                if line.must_give_way(turn):
                    await vacate()
                    await self._site.vacate_idle_jobs()
                self._notify()
            await asyncio.sleep(max(LOOK_EVERY_S, len(self._pool.workers) / CLAIMS_A_SECOND))

    async def _take(self, demand: Demand, room: BytesByPeer | None) -> bool:
        if room is None:
            return False
        room = self._limited(room)
        with suppress(ShortageError):
            self._reserved = await demand(room)
            if (await self.look()).has_set_aside(self._reserved):
                self._pool.note_room(room)
                return True
            self._reserved = {}
        return False

    def _limited(self, room: BytesByPeer) -> BytesByPeer:
        return {peer: min(size, self._limits.get(peer, size)) for peer, size in room.items()}

    def _claim(self, peer: PeerId) -> Claim:
        return Claim(self._job, self._reserved.get(peer, 0), self._turn, self._wanted.get(peer, 0))

    def _notify(self) -> None:
        for peer in self._pool.workers:
            self._network.send(peer, self._claim(peer))

    async def _renew(self) -> None:
        """Planning, or a worker that has fallen silent, can hold up the next look."""
        while True:
            await asyncio.sleep(TURN_LEASE_S / 3)
            self._notify()

    def _announce(self, line: WaitingLine, turn: Turn) -> None:
        holders, ahead = line.holders(), line.ahead_of(turn)
        rivals = list(dict.fromkeys([*holders, *ahead]))
        is_news = not {one.id for one in rivals} <= set(self.waiting_for or ())
        self.waiting_for = tuple(one.id for one in rivals)
        if is_news:
            named = [
                f"job {one.id} of {one.owner} "
                + (f"holds {format_bytes(holders[one])}" if one in holders else "is ahead in line")
                for one in rivals[:NAMED_JOBS]
            ]
            more = [f"{len(rivals) - NAMED_JOBS} more"] if len(rivals) > NAMED_JOBS else []
            log.warning(
                "Job %s is waiting for memory: %s. `peermv jobs` lists jobs, and `peermv cancel` ends one.",
                self._site.identity.id,
                "".join(filter(str.isprintable, "; ".join(named + more))),
            )


def _with_siblings(shortage: ShortageError, line: WaitingLine) -> ShortageError:
    if not line.siblings_bytes:
        return shortage
    held = format_bytes(line.siblings_bytes)
    return type(shortage)(
        f"{shortage} This program's other matrices hold {held}, which closing them would free."
    )
