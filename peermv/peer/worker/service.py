"""The worker role: taking on others' jobs within a memory budget, and freeing them."""

import asyncio
import logging

from msgspec.structs import replace

from peermv.heap import RELEASE_AFTER_S, release_freed_memory
from peermv.kernels.cost import NUMBA_BYTES, SMALLEST_COMPILING_BYTES
from peermv.peer.job_registry import JobRegistry
from peermv.peer.worker.assignment import Assignment, WorkerContext
from peermv.peer.worker.tenancy import Tenancy
from peermv.protocol.codec import Letter
from peermv.protocol.contact import LEASE_S, Loss, watch_gap_s
from peermv.protocol.job_control import Cancel, Claim, JobIdentity, JobRecord, Tenants
from peermv.protocol.messages import Done, Failure, Inquire, Open
from peermv.protocol.rpc import NETWORK_CHANNEL, PeerLostError, RefusedError, Rpc
from peermv.protocol.world import PeerId, World
from peermv.solvers.own_code import AllowedCode

log = logging.getLogger("peermv")

MOST_JOBS = 1024
WATCH_EVERY_S = 5.0
INQUIRE_EVERY_S = 30.0
# How long fragments outlive their submitter. A silent one may be behind a link that comes back.
KEEP_FOR_S = {"silent": LEASE_S, "crashed": 3.0, "left": 0.0}


class Worker:
    """All of one peer's assignments."""

    def __init__(
        self,
        world: World,
        rpc: Rpc,
        threads: int,
        memory_bytes: int,
        works: bool,
        machine: str,
        allowed: AllowedCode,
        registry: JobRegistry,
    ) -> None:
        self.assignments: dict[str, Assignment] = {}
        self._world = world
        self._rpc = rpc
        self._works = works
        self._registry = registry
        self._records: dict[str, JobRecord] = {}
        may_compile = memory_bytes >= SMALLEST_COMPILING_BYTES
        # The compiler counts too. Just below its threshold a peer must not offer more than just above it.
        room_bytes = max(
            memory_bytes - NUMBA_BYTES, min(memory_bytes, SMALLEST_COMPILING_BYTES - NUMBA_BYTES)
        )
        tenancy = self._tenancy = Tenancy(room_bytes, world.clock)
        self._context = WorkerContext(world, rpc, threads, machine, may_compile, allowed, tenancy, self._end)
        self._watch_gaps_s: dict[str, float] = {}
        self._expiries: dict[str, asyncio.TimerHandle] = {}
        self._inquiries: dict[str, asyncio.Task[None]] = {}

    @property
    def reserved_bytes(self) -> int:
        return self._tenancy.held_bytes

    def on_claim(self, source: PeerId, claim: Claim) -> Tenants | Failure:
        if claim.job not in self.assignments or self.assignments[claim.job].coordinator != source:
            return Failure("no job")
        self._tenancy.claim(claim)
        return self._tenancy.tenants()

    def on_unknown_job(self, source: PeerId, letter: Letter) -> None:
        opening, job = letter.message, letter.job
        if isinstance(opening, Open) and letter.call and self._takes(source, job, opening):
            identity = opening.identity or JobIdentity(job, "", source)
            self._records[job] = JobRecord(identity.id, identity.owner, "running", source, rows=opening.rows)
            self._rpc.delivery.introduce(opening.submitter)
            self._watch_gaps_s[job] = watch_gap_s(WATCH_EVERY_S, opening.workers)
            self._rpc.delivery.watch(source, self._watch_gaps_s[job])
            assignment = self.assignments[job] = Assignment(self._context, job, source, opening)
            self._tenancy.add(job, identity, lambda: assignment.holdings.reserved_bytes)
            self._inquiries[job] = asyncio.create_task(self._inquire(job, assignment))
            assignment.on_letter(source, letter)
        elif letter.call:
            self._rpc.send_now(source, Letter(job, letter.epoch, Failure("no job"), answers=letter.call))

    def _takes(self, source: PeerId, job: str, opening: Open) -> bool:
        if cancelled := self._registry.cancelled.get(opening.identity.id if opening.identity else job):
            self._tell_of_cancellation(source, cancelled)
            return False
        return self._works and len(self.assignments) < MOST_JOBS

    def _tell_of_cancellation(self, coordinator: PeerId, record: JobRecord) -> None:
        """It may have been frozen or cut off when the others were told."""
        self._rpc.send_now(coordinator, Letter(NETWORK_CHANNEL, 0, Cancel(record)))

    def served(self) -> list[JobRecord]:
        """What a listing falls back on for a job whose coordinator doesn't answer."""
        return [
            replace(
                self._records[job],
                state="waiting" if self._tenancy.waits(job) else "running",
                activity="its submitter doesn't answer",
                iterations=assignment.iteration,
                memory_bytes=self._tenancy.held_by(job),
            )
            for job, assignment in self.assignments.items()
        ]

    def cancel(self, record: JobRecord) -> None:
        for job in [job for job, served in self._records.items() if served.id == record.id]:
            log.info("freed job %r: it was cancelled %r", record.id, record.reason)
            self._tell_of_cancellation(self.assignments[job].coordinator, record)
            self._end(job)

    def on_lost(self, peer: PeerId, loss: Loss) -> None:
        if loss == "reset":
            return
        loop = asyncio.get_running_loop()
        for job in [job for job, assignment in self.assignments.items() if assignment.coordinator == peer]:
            # A detached job gets another coordinator, which needs the room.
            is_replaced = loss == "silent" and self._records[job].id != job
            due_s = loop.time() + KEEP_FOR_S["crashed" if is_replaced else loss]
            if job not in self._expiries or due_s < self._expiries[job].when():
                self._reprieve(job)
                self._expiries[job] = loop.call_at(due_s, self._expire, job, loss)

    def close(self) -> None:
        for job in list(self.assignments):
            self._end(job)

    def _reprieve(self, job: str) -> None:
        if expiry := self._expiries.pop(job, None):
            expiry.cancel()

    def _expire(self, job: str, loss: Loss) -> None:
        del self._expiries[job]
        if loss == "left" or not self._rpc.delivery.is_answering(self.assignments[job].coordinator):
            log.info("freed job %r: its submitter is gone", job)
            record = replace(self._records[job], state="failed", reason="its submitter is gone")
            if record.id == job:  # or else it is detached, and goes on
                self._registry.note_end(replace(record, iterations=self.assignments[job].iteration))
            self._end(job)

    async def _inquire(self, job: str, assignment: Assignment) -> None:
        """A `Close` is lost if it is sent while this peer is out of reach."""
        while True:
            await asyncio.sleep(INQUIRE_EVERY_S)
            try:
                await assignment.channel.call(assignment.coordinator, Inquire(), Done)
                self._reprieve(job)
            except PeerLostError:
                continue
            except RefusedError:
                self._end(job)
                return

    def _end(self, job: str) -> None:
        assignment = self.assignments.pop(job)
        del self._records[job]
        self._tenancy.remove(job)
        self._reprieve(job)
        self._inquiries.pop(job).cancel()
        self._rpc.delivery.unwatch(assignment.coordinator, self._watch_gaps_s.pop(job))
        assignment.close()
        if self._world.compute.timed:  # after its tasks have ended and let go of their arrays
            asyncio.get_running_loop().call_later(
                RELEASE_AFTER_S, release_freed_memory, assignment.had_errors
            )
