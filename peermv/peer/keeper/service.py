"""A member's detached jobs, and finding out again and again what its role in each is."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from peermv.coordinator.options import Setting
from peermv.errors import InputError
from peermv.peer.job_registry import JobRegistry
from peermv.peer.keeper.coordination import Coordination, Distribute
from peermv.peer.keeper.kept_job import KeeperContext, KeptJob
from peermv.peer.keeper.roles import best_keeper, role_of, standby_candidates
from peermv.peer.keeper.store import Store, StoreError
from peermv.peer.keeper.transfer import find_copies
from peermv.peer.membership.gossip import Membership
from peermv.protocol.delivery import Delivery
from peermv.protocol.detached import ID_LENGTH, KEPT_FOR_S, Copies, Copy, Kept, Manifest, Reconsider
from peermv.protocol.fields import LONGEST_NAME
from peermv.protocol.job_control import JobRecord
from peermv.protocol.rpc import Channel
from peermv.protocol.world import PeerId, World

log = logging.getLogger("peermv")

T = TypeVar("T")

RETURN_WITHIN_S = 6.0  # after a power cut, the peers that have started find each other in this time
SOON_S = 1.0
UNSETTLED_EVERY_S, UNFINISHED_EVERY_S, ENDED_EVERY_S = 2.0, 30.0, 600.0
ADOPT_EVERY_S = 30.0
HAND_BACK_EVERY_S = 0.2
WATCH_EVERY_S = 1.0


@dataclass(frozen=True)
class Storage:
    """Where a peer keeps detached jobs, and the kind of network on which it coordinates them."""

    store: Store
    setting: Setting = field(default_factory=Setting)
    calendar: Callable[[], float] = time.time


class KeeperService:
    """All of one peer's detached jobs. `roles.py` has the rules."""

    def __init__(
        self,
        storage: Storage,
        world: World,
        channel: Channel,
        delivery: Delivery,
        membership: Membership,
        distribute: Distribute,
        machine: str,
        registry: JobRegistry,
    ) -> None:
        self._store, self._setting, self._now = storage.store, storage.setting, storage.calendar
        self._world, self._channel, self._delivery, self._membership = world, channel, delivery, membership
        self._distribute, self.machine = distribute, machine
        self.context = KeeperContext(
            world, channel, self._store, membership.own.hostname, self._now, self.review_soon
        )
        self.jobs: dict[str, KeptJob] = {}
        self._coordinated: dict[str, tuple[Coordination, asyncio.Task[None]]] = {}
        self.arriving: dict[str, asyncio.Task[Kept]] = {}
        self._watched: set[PeerId] = set()
        self._long_steps = ExitStack()
        self._reviewing: asyncio.Task[None] | None = None
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._started_s, self._is_review_due = world.clock(), False
        self._unsettled_s = UNSETTLED_EVERY_S
        self._hold(self._store.open())
        registry.keepers.append(self)

    @property
    def free_bytes(self) -> int:
        return self._store.free_bytes

    @property
    def coordinated(self) -> int:
        return len(self._coordinated)

    @property
    def is_new(self) -> bool:
        return self._world.clock() - self._started_s < RETURN_WITHIN_S

    def start(self) -> None:
        if self.jobs and self._reviewing is None:
            self._reviewing = self.spawn(self._keep_reviewing(RETURN_WITHIN_S))
            self.spawn(self._check_results())
        if self._world.compute.timed:  # simulated hosts share no disk
            self.spawn(self._keep_adopting())
            self.spawn(self._keep_handing_back())
            self.spawn(self._take_back())

    async def close(self) -> None:
        for job in self.jobs.values():
            job.stand_down()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._store.close()

    def copies(self, ids: Sequence[str]) -> list[Copy]:
        starts = tuple(one for one in ids if len(one) < ID_LENGTH)
        wanted = set(ids)
        return [job.copy for key, job in self.jobs.items() if key in wanted or key.startswith(starts)]

    def records(self) -> Iterable[JobRecord]:
        return [self._record(job) for job in self.jobs.values() if job.manifest.state != "cancelled"]

    def _record(self, job: KeptJob) -> JobRecord:
        manifest = job.manifest
        obstacle = self._coordinated[job.id][0].obstacle if job.id in self._coordinated else ""
        is_lost = bool(job.damage) and job.is_alone
        state = "failed" if is_lost else manifest.listed_state
        reason = job.damage if is_lost else obstacle or manifest.reason.partition("\n")[0]
        ago_s = None if manifest.ended_at is None else max(0.0, self._now() - manifest.ended_at)
        return JobRecord(
            *(job.id, manifest.owner, state, self._membership.own.id if job.leads else "", manifest.kind),
            rows=manifest.rows,
            iterations=manifest.iterations,
            recoveries=manifest.takeovers,
            reason=reason[:LONGEST_NAME],
            detached=True,
            kept_until=None if ago_s is None else self._now() + max(0.0, KEPT_FOR_S - job.age_s),
            ended_ago_s=ago_s,
        )

    def cancel(self, record: JobRecord) -> None:
        if arriving := self.arriving.get(record.id):
            arriving.cancel()
        if (job := self.jobs.get(record.id)) and job.manifest.state != "cancelled":
            self._bury(job, job.manifest.ended("cancelled", self._now(), reason=record.reason))

    def _bury(self, job: KeptJob, cancelled: Manifest) -> None:
        """The manifest stays, for the sake of a keeper that is away with another copy."""
        log.info("deleted job %s: it was cancelled", job.id)
        self._stop_coordinating(job)
        job.end(cancelled)
        self.review_soon()

    def _hold(self, copies: Iterable[Copy]) -> None:
        for copy in copies:
            if replaced := self.jobs.get(copy.manifest.id):
                self._stop_coordinating(replaced)
                replaced.stand_down()
            self.jobs[copy.manifest.id] = KeptJob(self.context, copy)
            if copy.damage:
                log.error("The copy of job %s here can't be used: %s.", copy.manifest.id, copy.damage)

    async def _check_results(self) -> None:
        """Nobody may read this copy of a result while there is still another to mend it from."""
        for job in list(self.jobs.values()):
            if job.manifest.state == "done" and self.jobs.get(job.id) is job:
                await job.look_for_damage()

    async def _keep_adopting(self) -> None:
        while True:
            await asyncio.sleep(ADOPT_EVERY_S)
            await self._adopt()

    async def _adopt(self) -> None:
        with suppress(StoreError, InputError):
            twice = [self.jobs[key] for key in self._store.duplicates() & self.jobs.keys()]
            for job in twice:
                await job.look_for_damage()
            is_sound = {job.id: not job.damage for job in twice if job.id not in self.arriving}
            if adopted := self._store.adopt(is_sound):
                self._hold(adopted)
                self.review_soon()

    async def _take_back(self) -> None:
        """The jobs that other peers have looked after while this one was off."""
        while self.is_new and self._store.has_jobs_elsewhere():
            await self._adopt()
            await asyncio.sleep(HAND_BACK_EVERY_S)

    async def _keep_handing_back(self) -> None:
        while True:
            await asyncio.sleep(HAND_BACK_EVERY_S if self._store.borrowed else SOON_S)
            with suppress(StoreError):
                for key in (self._store.wanted_back() & self.jobs.keys()) - self.arriving.keys():
                    self._store.hand_back(key)
                    log.info("handed job %s back to the peer that stored it", key)
                    self.forget(self.jobs[key])

    def review_soon(self) -> None:
        self._is_review_due = True
        if self.jobs and self._reviewing is None:
            self._reviewing = self.spawn(self._keep_reviewing(0.0))

    async def _keep_reviewing(self, delay_s: float) -> None:
        clock = self._world.clock
        await asyncio.sleep(delay_s)
        while self.jobs:
            members, self._is_review_due = self._members(), False
            due_s = clock() + await self._review()
            while not self._is_review_due and members == self._members() and clock() < due_s:
                await self._membership.changed(SOON_S)
            # What stays unsettled, as when a standby's store is full, is looked at ever less often.
            self._unsettled_s = (
                min(1.5 * self._unsettled_s, UNFINISHED_EVERY_S) if clock() >= due_s else UNSETTLED_EVERY_S
            )
            await asyncio.sleep(SOON_S / 10)  # changes come together
        self._reviewing = None

    def _members(self) -> set[tuple[PeerId, int]]:
        """A peer's version tells that it has been away."""
        members = [self._membership.own, *self._membership.others()]
        return {(member.id, member.version) for member in members if member.works}

    def survey(self, ids: list[str]) -> Awaitable[dict[PeerId, Copies]]:
        return find_copies(self._channel, self._membership.others(), ids)

    async def _review(self) -> float:
        """Take the right role in every job. Returns how long the next review can wait."""
        asked = {key: job.copy for key, job in self.jobs.items()}
        stores, own = await self.survey(list(asked)), self._membership.own.id
        found: dict[str, dict[PeerId, Copy]] = {key: {} for key in asked}
        for peer, store in stores.items():
            for copy in store.copies:
                found.get(copy.manifest.id, {})[peer] = copy
        all_answered = stores.keys() >= {peer for peer, _ in self._members() if peer != own}
        wait_s, watched = ENDED_EVERY_S if all_answered else self._unsettled_s, set()
        for key, before in asked.items():
            if (job := self.jobs.get(key)) is None:
                continue
            # The others' answers may be older than what a leader has just brought.
            if key in self.arriving or (not job.leads and job.manifest != before.manifest):
                led = found[key].get(job.leader)
                is_settled = led is not None and led.leads and led.standby in ("", own)
            else:
                is_settled = self._take_role(job, found[key] | {own: job.copy}, stores)
            is_unfinished = job.manifest.state == "unfinished"
            watched |= {job.standby if job.leads else job.leader} if is_unfinished else set()
            wait_s = min(wait_s, UNFINISHED_EVERY_S if is_unfinished else math.inf)
            wait_s = min(wait_s, math.inf if is_settled else self._unsettled_s)
        self._watch(watched & stores.keys())
        self._long_steps.close()
        if any(
            job.manifest.kind == "run" and job.manifest.state == "unfinished" for job in self.jobs.values()
        ):
            self._long_steps.enter_context(
                self._delivery.expecting_long_steps()
            )  # its leader works on it too
        return wait_s

    def _take_role(self, job: KeptJob, copies: dict[PeerId, Copy], stores: dict[PeerId, Copies]) -> bool:
        """Says whether the job's keepers are as they should be."""
        own, job.leader = self._membership.own.id, best_keeper(copies)
        best, role = copies[job.leader].manifest, role_of(own, copies)
        job.is_alone = role == "damaged"
        job.update_age(copies.values())
        if role == "spare" or job.age_s >= KEPT_FOR_S:
            self.forget(job)
            return True
        if best.state == "cancelled" != job.manifest.state:
            self._bury(job, best)
        if role != "leader":
            self._stop_coordinating(job)
            job.stand_down()
            if job.damage and role != "damaged" and not copies[job.leader].leads:
                self._channel.send(job.leader, Reconsider())
            return role != "undecided"
        job.leads, job.candidates = True, standby_candidates(job.id, self.machine, stores)
        second = copies.get(job.standby)
        if not job.is_mirroring and (second is None or second.damage or second.manifest != job.manifest):
            job.standby = job.standby if second else ""
            job.mirror()
        elif job.copy.standby:
            for spare in sorted(copies.keys() - {own, job.standby}):
                if not copies[spare].leads:
                    self._channel.send(spare, Reconsider())
        self.coordinate(job, is_first=False)
        has_rival = any(copy.leads for peer, copy in copies.items() if peer != own)
        return not has_rival and len(copies) <= 2 and (job.standby in copies or not job.candidates)

    def _watch(self, peers: set[PeerId]) -> None:
        for peer in sorted(peers - self._watched):
            self._delivery.watch(peer, WATCH_EVERY_S)
        for peer in sorted(self._watched - peers):
            self._delivery.unwatch(peer, WATCH_EVERY_S)
        self._watched = peers

    def coordinate(self, job: KeptJob, *, is_first: bool) -> Coordination | None:
        if job.manifest.state != "unfinished" or job.damage or job.id in self._coordinated:
            return None
        coordination = Coordination(job, self._world, self._distribute, self._setting, is_first=is_first)
        task = self.spawn(coordination.run())
        self._coordinated[job.id] = coordination, task
        task.add_done_callback(lambda _: self._coordinated.pop(job.id))
        return coordination

    def _stop_coordinating(self, job: KeptJob) -> None:
        if job.id in self._coordinated:
            log.info("stopped coordinating job %s", job.id)
            self._coordinated[job.id][1].cancel()

    def forget(self, job: KeptJob) -> None:
        self._stop_coordinating(job)
        job.stand_down()
        del self.jobs[job.id]
        self._store.remove(job.id)

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task
