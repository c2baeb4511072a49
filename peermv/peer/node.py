"""A peer: a member of a network, a worker on others' jobs, and the coordinator of its own."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from peermv.coordinator.job import Job
from peermv.coordinator.options import JobOptions, Setting, Site
from peermv.coordinator.upload import OnStage
from peermv.matrices.row_source import RowSource
from peermv.peer.job_registry import JobRegistry
from peermv.peer.keeper.requests import DetachedRequests
from peermv.peer.keeper.service import KeeperService, Storage
from peermv.peer.membership.gossip import Membership
from peermv.peer.membership.joining import Joiner
from peermv.peer.own_jobs import OwnJobs
from peermv.peer.worker.service import Worker
from peermv.protocol import messages as m
from peermv.protocol.addresses import is_wildcard
from peermv.protocol.codec import Letter
from peermv.protocol.contact import Loss
from peermv.protocol.detached import FindCopies, Keep, Read, Reconsider
from peermv.protocol.echoes import EchoTimer
from peermv.protocol.fields import LONGEST_NAME
from peermv.protocol.job_control import Cancel, Claim, Ended, JobIdentity, JobList, JobRecord, ListJobs
from peermv.protocol.rpc import NETWORK_CHANNEL, Channel, Rpc
from peermv.protocol.world import PeerId, World
from peermv.solvers.own_code import AllowedCode

MOST_OPEN_REQUESTS = 4096
WITNESSES = 3  # members that are told how a job ended
SMALLEST_MESSAGE_LIMIT_BYTES = 2**30


@dataclass(frozen=True)
class PeerSettings:
    """What a peer offers, and how it describes itself."""

    works: bool
    threads: int
    memory_bytes: int
    hostname: str
    pid: int
    advertise: str | None = None
    machine: str = ""
    allowed: AllowedCode = field(default_factory=AllowedCode)
    user: str = "user"
    storage: Storage | None = None  # for detached jobs

    @property
    def owner(self) -> str:
        """Of the jobs that it submits."""
        return f"{self.user}@{self.hostname}"[:LONGEST_NAME]


class Node:
    """One member: its messages, its roster, the jobs that it serves and those that it submitted."""

    def __init__(self, world: World, settings: PeerSettings) -> None:
        self.id: PeerId = f"{world.rng.getrandbits(48):012x}"
        self.world = world
        self.settings = settings
        self.jobs: dict[str, Job] = {}
        limit_bytes = max(4 * settings.memory_bytes, SMALLEST_MESSAGE_LIMIT_BYTES)
        self.rpc = Rpc(self.id, world, limit_bytes, lambda *letter: self.worker.on_unknown_job(*letter))
        self.registry = JobRegistry(world.clock)
        self._own_jobs = OwnJobs(self.jobs)
        self.worker = Worker(
            world,
            self.rpc,
            settings.threads,
            settings.memory_bytes,
            settings.works,
            settings.machine,
            settings.allowed,
            self.registry,
        )
        self.registry.keepers.append(self._own_jobs)
        self.channel = Channel(self.rpc, NETWORK_CHANNEL, self)
        listening = world.transport.address
        address = settings.advertise or (None if is_wildcard(listening) else listening)
        own = m.Member(self.id, address, settings.hostname, settings.pid, settings.works)
        delivery = self.rpc.delivery
        self.membership = Membership(own, world, self.channel, delivery, self.worker.on_lost)
        self.joiner = Joiner(world, self.membership, self.channel, delivery, bool(settings.advertise))
        delivery.directory = self.membership
        self.keeper = (
            None
            if settings.storage is None
            else KeeperService(
                *(settings.storage, world, self.channel, delivery, self.membership, self.submit),
                *(settings.machine, self.registry),
            )
        )
        self.detached = DetachedRequests(
            self.keeper, self.registry, settings.memory_bytes, settings.machine, settings.allowed.any_code
        )
        self._requests: dict[type, Callable[[PeerId, Any], Awaitable[m.Message]]] = {
            m.Join: self.joiner.welcome,
            m.Measure: self._measure,
            m.Describe: self._describe,
            FindCopies: self.detached.find,
            Keep: self.detached.keep,
            Read: self.detached.read,
        }
        self._at_once: dict[type, Callable[[PeerId, Any], m.Message]] = {
            ListJobs: lambda *_: self.job_list(),
            Ended: self._on_ended,
            Cancel: self._on_cancel,
            Reconsider: self.detached.reconsider,
            Claim: self.worker.on_claim,
        }
        self._tasks: dict[asyncio.Task[None], None] = {}

    @property
    def member(self) -> m.Member:
        return self.membership.own

    def start(self) -> None:
        self.rpc.delivery.start()
        self._spawn(self.membership.keep_up())
        if not self.settings.advertise:
            self._spawn(self.joiner.keep_address())

    async def join(self, addresses: Sequence[str], timeout_s: float = 5.0, *, stay: bool = True) -> None:
        await self.joiner.join(addresses, timeout_s)
        if stay:
            self._spawn(self.joiner.stay_joined(addresses))

    def workers(self) -> list[m.Member]:
        """The other members that take work."""
        return [member for member in self.membership.others() if member.works]

    async def wait_for_workers(self, count: int, timeout_s: float) -> bool:
        self.world.transport.require_room(count)
        deadline_s = self.world.clock() + timeout_s
        while len(self.workers()) < count and (left_s := deadline_s - self.world.clock()) > 0:
            await self.membership.changed(left_s)
        return len(self.workers()) >= count

    async def submit(
        self,
        source: RowSource,
        options: JobOptions,
        setting: Setting,
        identity: JobIdentity | None = None,
        on_stage: OnStage | None = None,
    ) -> Job:
        """Cut the matrix and place its fragments on the other members.

        `identity` is that of a job which this node only coordinates for someone else, and works on too.
        """
        self.world.transport.require_room(len(self.workers()))
        workers = self.workers if identity is None else lambda: [self.member, *self.workers()]
        job_id = f"{self.world.rng.getrandbits(48):012x}"
        identity = identity or JobIdentity(job_id, self.settings.owner, self.id)
        site = Site(
            *(self.world, self.rpc, self.membership, workers),
            on_closed=partial(self._on_closed, job_id),
            identity=identity,
            rows=source.shape[0],
            vacate_idle_jobs=partial(self._own_jobs.vacate_idle, identity.program),
        )
        job = self.jobs[job_id] = Job(job_id, site, source, options, setting)
        try:
            await job.distribute(on_stage)
        except BaseException:
            job.close()
            raise
        return job

    def _on_closed(self, job_id: str) -> None:
        record = self.jobs.pop(job_id).status()
        if record.id == job_id:  # otherwise the job may go on under another coordinator
            self.registry.note_end(record)
            for member in self.workers()[:WITNESSES]:
                self.channel.send(member.id, Ended(record))

    def job_list(self) -> JobList:
        return JobList(self.registry.kept(), self.worker.served(), self.registry.ended())

    def cancel(self, record: JobRecord) -> None:
        self.registry.cancel(record)
        self.worker.cancel(record)

    def _on_ended(self, _: PeerId, notice: Ended) -> m.Done:
        self.registry.note_end(notice.job)
        return m.Done()

    def _on_cancel(self, _: PeerId, request: Cancel) -> m.Done:
        self.cancel(request.job)
        return m.Done()

    def close_jobs(self) -> None:
        for job in list(self.jobs.values()):
            job.close()

    async def close(self) -> None:
        """Leave: the others are told, so they needn't wait out a silence."""
        await self.detached.close()
        self.close_jobs()
        self.worker.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.membership.close()
        self.channel.close()
        self.rpc.delivery.close()

    def on_letter(self, source: PeerId, letter: Letter) -> None:
        message = letter.message
        if isinstance(message, (m.Changes, m.Digest, m.Table)):
            self.membership.on_message(source, message)
        elif isinstance(message, m.Echo):  # at once, since it is being timed
            self.channel.answer(source, letter, m.Echo(np.zeros(message.answer_bytes, np.uint8)))
        elif handler := self._at_once.get(type(message)):
            self.channel.answer(source, letter, handler(source, message))
        elif type(message) in self._requests and len(self._tasks) < MOST_OPEN_REQUESTS:
            self._spawn(self._answer(source, letter))
        else:
            self.channel.answer(source, letter, m.Failure("no job"))

    def on_lost(self, peer: PeerId, loss: Loss) -> None:
        self.membership.on_lost(peer, loss)
        self.worker.on_lost(peer, loss)

    async def _answer(self, source: PeerId, letter: Letter) -> None:
        self.channel.answer(
            source, letter, await self._requests[type(letter.message)](source, letter.message)
        )

    async def _measure(self, source: PeerId, request: m.Measure) -> m.Measured:
        for member in (request.hub, *request.neighbours):
            self.rpc.delivery.introduce(member, via=source)
        return await EchoTimer(self.channel, self.world.clock).measure(request)

    async def _describe(self, _: PeerId, request: m.Describe) -> m.Description:
        assignments = self.worker.assignments
        return m.Description(
            speed=await self.world.compute.speed(),
            threads=self.settings.threads,
            memory_bytes=self.settings.memory_bytes,
            reserved_bytes=self.worker.reserved_bytes,
            fragments=sum(len(assignment.holdings.fragments) for assignment in assignments.values()),
            jobs_served=list(assignments),
            members=[self.member, *self.membership.others()] if request.with_members else [],
        )

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
