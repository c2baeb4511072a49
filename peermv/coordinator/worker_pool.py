"""The peers that have taken on a job: who is in, who was lost, and who may not come back yet."""

import asyncio
import itertools
import logging
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from peermv.coordinator.options import JobOptions, Setting, Site
from peermv.errors import JobError
from peermv.links import format_seconds
from peermv.protocol.codec import Letter
from peermv.protocol.contact import LEASE_S, Loss
from peermv.protocol.messages import LOSSES, Close, Echo, Held, Member, Open, Opened
from peermv.protocol.rpc import NETWORK_CHANNEL, Channel, PeerLostError, RefusedError
from peermv.protocol.world import PeerId

log = logging.getLogger("peermv")

PATIENCE_S = 60.0
LOOK_AGAIN_S = 1.0
LOOK_FOR_RETURN_S = 30.0
SETTLE_S = 8.0  # when one silent peer is back, the others are likely to be, with their fragments
UNREACHABLE_BAN_S = 60.0
ACCUSATIONS_TO_BAN = 2


class NoPeersError(JobError):
    """No peer is left, or none with room."""


@dataclass(frozen=True, eq=False)
class WorkerRecord:
    """What a worker said when it took on the job. One that is given up and returns gets a new record."""

    member: Member
    host: int
    speed: float
    threads: int
    round_trip_s: float
    clock_ahead_s: float
    machine: str = ""
    takes_code: bool = False
    is_warm: bool = False
    fragments: Sequence[tuple[int, Held]] = ()  # that it still held, by key

    @property
    def id(self) -> PeerId:
        return self.member.id


class WorkerPool:
    """The workers of one job, and the room that each has for it."""

    def __init__(self, site: Site, setting: Setting, channel: Channel, options: JobOptions) -> None:
        self.workers: dict[PeerId, WorkerRecord] = {}
        self.known: dict[PeerId, WorkerRecord] = {}  # the lost ones too
        self.silences: Counter[PeerId] = (
            Counter()
        )  # how often each was lost in that way, perhaps for being busy
        self.delivery = site.rpc.delivery
        self._site = site
        self._setting = setting
        self._channel = channel
        self._trace, self._link_seed = options.trace, setting.link_seed(options)
        self._members_at_start = len(site.workers())
        self._host_numbers = itertools.count(1)
        self._banned_until_s: dict[PeerId, float] = {}
        self._accusations: Counter[frozenset[PeerId]] = Counter()
        self._silent: set[PeerId] = set()
        self._room_bytes: dict[PeerId, int] = {}
        self._refusers: set[PeerId] = set()
        self._last_fault = ""
        self._returns: dict[PeerId, asyncio.Task[None]] = {}
        self._recruiting: asyncio.Task[None] | None = None  # from the first loss on
        self._waited_s = 0.0  # in vain, for workers that all fell silent during a run

    def room_bytes(self, peer: PeerId) -> int:
        """For this job, what it already holds included."""
        return self._room_bytes[peer]

    def member_of(self, worker: WorkerRecord) -> Member:
        """With its latest address."""
        return self._site.members.lookup(worker.id) or worker.member

    def strangers(self) -> list[Member]:
        now_s = self._site.world.clock()
        return [
            member
            for member in self._site.workers()
            if member.id not in self.workers and self._banned_until_s.get(member.id, -math.inf) <= now_s
        ]

    async def recruit(self) -> None:
        """Open the job on every member that doesn't have it."""
        await asyncio.gather(*map(self._enlist, self.strangers()))
        self.workers = dict(sorted(self.workers.items(), key=lambda item: item[1].host))

    async def _keep_recruiting(self) -> None:
        """Have newcomers ready for the next loss. One that doesn't answer holds up no other."""
        asked: dict[PeerId, asyncio.Task[None]] = {}
        try:
            while True:
                await asyncio.sleep(LOOK_AGAIN_S)
                asked = {peer: task for peer, task in asked.items() if not task.done()}
                for member in self.strangers():
                    if member.id not in asked and not self.is_awaited(member.id):
                        asked[member.id] = asyncio.create_task(self._enlist(member))
        finally:
            for task in asked.values():
                task.cancel()

    def is_awaited(self, peer: PeerId) -> bool:
        """Whether it fell silent, and is neither back nor known to have ended."""
        return peer in self._returns and not self._returns[peer].done()

    async def recruit_at_least_one(self) -> None:
        clock = self._site.world.clock
        started_s, self._waited_s = clock() - self._waited_s, 0.0
        await self.recruit()
        if not self.workers and self._setting.is_peer_due():
            self._announce("There is no peer to work on. Waiting for one that the faults will bring.")
        elif not self.workers and started_s + self._patience_s() > clock():
            log.warning(
                "%s",
                f"There is no peer to work on. Waiting up to {format_seconds(self._patience_s())} for one.",
            )
        while not self.workers:
            if self._setting.is_peer_due():
                started_s = clock()
            left_s = started_s + self._patience_s() - clock()
            if left_s <= 0:
                raise NoPeersError(self._why_empty(clock() - started_s))
            await self._site.members.changed(min(left_s, LOOK_AGAIN_S))
            await self.recruit()
            settled_s = clock() + SETTLE_S
            while self.workers and self._silent and clock() < settled_s:
                await self._site.members.changed(LOOK_AGAIN_S)
                await self.recruit()

    def silent_workers(self) -> list[PeerId]:
        return [peer for peer in self.workers if self.delivery.contact(peer).is_silent]

    async def wait_for_answers(self) -> None:
        """All workers are silent. Wait until all are back, some have been for a while, or time is up."""
        clock, silent = self._site.world.clock, self.silent_workers()
        started_s, patience_s = clock(), self._patience_for_s(silent)
        limit = "" if self._setting.is_peer_due() else f" up to {format_seconds(patience_s)}"
        self._announce(f"No peer answers. They keep their work. Waiting{limit} for them.")
        while len(self.silent_workers()) == len(self.workers):
            if self._setting.is_peer_due():
                started_s = clock()
            if clock() - started_s >= self._patience_for_s(silent):
                self._waited_s = clock() - started_s
                return
            await asyncio.sleep(LOOK_AGAIN_S)
            await self.recruit()
        settled_s = clock() + SETTLE_S
        while self.silent_workers() and clock() < settled_s:
            await asyncio.sleep(LOOK_AGAIN_S)

    def _announce(self, notice: str) -> None:
        if self._setting.world != "simulated":
            log.warning("%s", notice)

    def write_off_the_silent(self) -> None:
        """The job has gone on without them, so their silence wasn't our own link's."""
        self._silent.clear()
        self._waited_s = 0.0

    def _patience_s(self) -> float:
        members = self._site.workers()
        if (
            members
            and not self._silent
            and all(self._banned_until_s.get(one.id) == math.inf for one in members)
        ):
            return 0.0
        return self._patience_for_s(self._silent)

    def _patience_for_s(self, silent: Collection[PeerId]) -> float:
        """Peers that fell silent may be behind our own broken link, and keep their fragments meanwhile."""
        is_running = self._setting.is_running
        if is_running and any(is_running(self.known[peer].host) for peer in silent):
            return LEASE_S  # it is only busy
        if self._setting.patience_s is not None:
            return self._setting.patience_s
        return LEASE_S if silent else PATIENCE_S

    def _why_empty(self, waited_s: float) -> str:
        if self._last_fault:
            return f"No usable peer is left. The last was dropped because {self._last_fault}."
        gone = "Every peer is gone" if self.known else "The network has no peer that takes work"
        came = f", and none came within {format_seconds(waited_s)}" if waited_s >= LOOK_AGAIN_S else ""
        return f"{gone}{came}. Start one with `peermv peer --join ADDR`."

    async def _enlist(self, member: Member) -> None:
        setting, clock = self._setting, self._site.world.clock
        if member.id not in self._channel.hosts:
            self._channel.hosts[member.id] = (
                setting.host_of(member.id) if setting.host_of else next(self._host_numbers)
            )
        host = self._channel.hosts[member.id]
        asked_s = clock()
        try:
            opened = await self._channel.call(member.id, self._opening(host), Opened)
        except PeerLostError:
            return
        except RefusedError as refusal:
            log.info(
                "peer %s refused job %s: %r", member.id, self._channel.job, refusal.detail or refusal.cause
            )
            self._banned_until_s[member.id] = clock() + UNREACHABLE_BAN_S
            return
        if member.id in self.workers:
            return
        ahead_s = opened.clock_s - (asked_s + clock()) / 2
        # One machine has one clock, which is better than any estimate.
        ahead_s = 0.0 if asked_s <= opened.clock_s <= clock() else ahead_s
        self.workers[member.id] = self.known[member.id] = WorkerRecord(
            *(member, host, opened.speed, opened.threads, clock() - asked_s, ahead_s),
            *(opened.machine, opened.takes_code, opened.is_warm, opened.fragments),
        )
        self._room_bytes[member.id] = opened.room_bytes
        self._silent.discard(member.id)
        self._site.rpc.delivery.watch(member.id, self._channel.watch_every_s)

    async def call_the_roll(self) -> None:
        """Losses come together. This finds the others before fragments are sent to them."""
        request = Echo(np.empty(0, np.uint8))
        calls = (self._channel.call(peer, request, Echo) for peer in list(self.workers))
        await asyncio.gather(*calls, return_exceptions=True)

    async def ask_for_room(self) -> None:
        """Other jobs may have ended since this one was opened."""

        async def ask(worker: WorkerRecord) -> None:
            opened = await self._channel.call(worker.id, self._opening(worker.host), Opened)
            self._room_bytes[worker.id] = opened.room_bytes

        asked = [worker for worker in self.workers.values() if worker.id not in self._refusers]
        await asyncio.gather(*map(ask, asked), return_exceptions=True)

    def note_room(self, room_bytes: Mapping[PeerId, int]) -> None:
        self._room_bytes |= room_bytes

    def note_refusal(self, peer: PeerId, room_bytes: int) -> None:
        """It had less room than it said. It isn't asked again for now, or it might repeat that for ever."""
        self._room_bytes[peer] = room_bytes
        self._refusers.add(peer)

    def forget_refusals(self) -> None:
        self._refusers.clear()

    def _opening(self, host: int) -> Open:
        site, setting = self._site, self._setting
        measure = setting.network is None
        return Open(
            *(site.members.own, host, setting.emulated, measure, self._trace, site.identity, site.rows),
            *(self._members_at_start, self._link_seed),
        )

    def on_lost(self, peer: PeerId, loss: Loss, had_work: bool, is_suspicion: bool) -> None:
        if loss == "reset" or not self.dismiss(peer):
            return
        self._recruiting = self._recruiting or asyncio.create_task(self._keep_recruiting())
        if loss == "silent":
            self._silent.add(peer)
            self.silences[peer] += not is_suspicion and not self._setting.peers_vanish
            if not self.is_awaited(peer):
                self._returns[peer] = asyncio.create_task(self._await_return(peer))
        for pair in [pair for pair in self._accusations if peer in pair]:
            del self._accusations[pair]
        if had_work:
            self._announce(f"Peer {self.known[peer].member} {LOSSES[loss]}. Its work goes to the others.")

    async def _await_return(self, peer: PeerId) -> None:
        """Take a silent peer in again as soon as it answers, with the fragments that it still has."""
        members, request = self._site.members, Echo(np.empty(0, np.uint8))
        while peer not in self.workers and (member := members.lookup(peer)):
            is_banned = self._banned_until_s.get(peer, -math.inf) > self._site.world.clock()
            if is_banned or member.condition in ("crashed", "left"):
                return
            if member.condition == "alive":
                with suppress(PeerLostError, RefusedError):  # first, so that `Open` is timed without the wait
                    await self._site.rpc.channels[NETWORK_CHANNEL].call(peer, request, Echo)
                    if peer not in self.workers:
                        await self._enlist(member)
            if peer not in self.workers:
                await members.changed(LOOK_FOR_RETURN_S)

    def dismiss(self, peer: PeerId) -> bool:
        """Take a peer out of the pool. It may be recruited again."""
        if self.workers.pop(peer, None) is None:
            return False
        self._site.rpc.delivery.unwatch(peer, self._channel.watch_every_s)
        return True

    def expel(self, peer: PeerId, because: str) -> None:
        """Drop a faulty peer for the rest of the job."""
        log.warning("Dropped peer %s, because %s.", self.known[peer].member, because)
        self._last_fault = because
        self._banned_until_s[peer] = math.inf
        self.dismiss(peer)
        self._channel.send(peer, Close())

    def accuse(self, accuser: PeerId, accused: PeerId) -> None:
        """Two workers can't reach each other. If we reach both and it recurs, one has to sit out."""
        if accuser not in self.workers or accused not in self.workers:
            return
        pair = frozenset((accuser, accused))
        self._accusations[pair] += 1  # the first may be of a crash that we have yet to see
        if self._accusations[pair] >= ACCUSATIONS_TO_BAN:
            quarrels = Counter(peer for others in self._accusations for peer in others)
            culprit = max(accused, accuser, key=quarrels.__getitem__)
            self._banned_until_s[culprit] = self._site.world.clock() + UNREACHABLE_BAN_S
            self.dismiss(culprit)
            del self._accusations[pair]

    def close(self) -> None:
        for task in filter(None, (*self._returns.values(), self._recruiting)):
            task.cancel()
        for peer in self.known:
            member = self._site.members.lookup(peer)
            if peer in self.workers or (member and member.condition == "alive"):
                self._site.rpc.send_now(peer, Letter(self._channel.job, self._channel.epoch, Close()))
        for peer in self.workers:
            self._site.rpc.delivery.unwatch(peer, self._channel.watch_every_s)
