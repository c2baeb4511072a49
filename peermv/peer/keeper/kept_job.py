"""One job on one keeper: its copy in the store and, while this keeper leads it, the standby's copy."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from peermv.errors import Error
from peermv.peer.keeper.bundles import Packed, pack
from peermv.peer.keeper.store import DamageError, Store, StoreError
from peermv.peer.keeper.transfer import Fetch, copy_file, disk_seconds, fetch_packed
from peermv.protocol.detached import Bundle, Copy, Keep, Kept, Manifest
from peermv.protocol.rpc import Channel, PeerLostError, RefusedError
from peermv.protocol.world import PeerId, World

log = logging.getLogger("peermv")

LONGEST_REASON = 20_000
SAVE_AGE_EVERY_S = 3600.0


@dataclass(frozen=True)
class KeeperContext:
    """What a keeper's jobs have in common."""

    world: World
    channel: Channel
    store: Store
    hostname: str
    calendar: Callable[[], float]
    review_soon: Callable[[], None]


class KeptJob:
    """Every change is in the store before it is in `manifest`."""

    def __init__(self, context: KeeperContext, copy: Copy) -> None:
        self.id, self.hostname = copy.manifest.id, context.hostname
        self.manifest, self.damage = copy.manifest, copy.damage
        self.leads = False
        self.leader: PeerId = ""  # as far as is known
        self.is_alone = False  # no member has a sound copy
        self.candidates: list[PeerId] = []  # for a standby, the best first
        self.refusals: dict[PeerId, str] = {}  # by those that were last asked
        self.standby: PeerId = ""
        self._context, self._store, self._compute = context, context.store, context.world.compute
        self._mirrored: Manifest | None = None  # what the standby has
        self._mirroring: asyncio.Task[None] | None = None
        self._mirroring_s = 0.0
        self._ended_s, self._saved_age_s = context.world.clock() - copy.age_s, copy.age_s

    @property
    def age_s(self) -> float:
        """How long keepers have run since the job ended. It reads no calendar, since one may jump."""
        return 0.0 if self.manifest.ended_at is None else self._context.world.clock() - self._ended_s

    def update_age(self, copies: Iterable[Copy]) -> None:
        """No keeper counts too much, so the highest count is the best."""
        ages_s = [copy.age_s for copy in copies if copy.manifest.has_same_end(self.manifest)]
        self._ended_s = min(self._ended_s, self._context.world.clock() - max(ages_s, default=0.0))
        if not self.damage and self.age_s >= self._saved_age_s + SAVE_AGE_EVERY_S:
            with suppress(StoreError):
                self._store.save_age(self.manifest, self.age_s)
                self._saved_age_s = self.age_s

    def _switch_to(self, manifest: Manifest) -> None:
        if not manifest.has_same_end(self.manifest):
            self._ended_s = self._context.world.clock()
        self.manifest, self.damage, self._saved_age_s = manifest, "", 0.0

    @property
    def copy(self) -> Copy:
        standby = self.standby if self._mirrored == self.manifest else ""
        return Copy(self.manifest, self.leads, standby, self.damage, self.age_s)

    @property
    def is_mirroring(self) -> bool:
        return self._mirroring is not None and not self._mirroring.done()

    async def load(self, bundle: Bundle) -> Any:
        return await self._compute.run_slow(disk_seconds(*bundle), self._store.load, self.id, bundle)

    async def verify(self) -> None:
        inputs = self.manifest.inputs
        await self._compute.run_slow(disk_seconds(*inputs), self._store.verify, self.id, inputs)

    async def look_for_damage(self) -> None:
        files = self.manifest.inputs + self.manifest.result
        try:
            if not self.damage:
                await self._compute.run_slow(disk_seconds(*files), self._store.verify, self.id, files)
        except DamageError as error:
            if files == self.manifest.inputs + self.manifest.result:  # or else the job has just ended
                self.note_damage(error)

    def note_damage(self, error: DamageError) -> None:
        log.error("The copy of job %s here can't be used: %s.", self.id, error)
        self.damage = str(error)
        self._context.review_soon()

    async def receive(self, manifest: Manifest, fetch: Fetch) -> None:
        """Take a new manifest, and the files of it that are missing here."""
        await receive_job(self._context, manifest, fetch, self.copy)
        self._switch_to(manifest)

    def amend(self, **fields: Any) -> None:
        """A change without new files, which the job can do without."""
        with suppress(StoreError):
            self._store.commit(amended := replace(self.manifest, **fields))
            self.manifest = amended
            self.mirror()

    async def save_checkpoint(self, journal: object, iterations: int) -> None:
        packed = await self._compute.run_slow(0.0, pack, journal)
        if packed.files != self.manifest.checkpoint:
            await self.mirrored()  # the standby may still be reading the checkpoint before
            await self._save(
                replace(self.manifest, checkpoint=packed.files, iterations=iterations, setbacks=0), packed
            )

    async def finish(self, outcome: object, iterations: int, *, converged: bool) -> None:
        packed = await self._compute.run_slow(0.0, pack, outcome)
        reason = "" if converged else "it didn't converge"
        done = self.manifest.ended(
            "done", self._now(), result=packed.files, iterations=iterations, reason=reason
        )
        try:
            await self._save(done, packed)
        except StoreError:
            self.amend(checkpoint=())  # which makes room
            await self._save(done, packed)
        log.info("job %s is done", self.id)

    def fail(self, error: Error) -> None:
        if self.manifest.state != "unfinished":  # the error is that of its cancellation
            return
        log.info("job %s failed: %r", self.id, str(error).partition("\n")[0])
        reason, name = str(error)[:LONGEST_REASON], type(error).__name__
        if isinstance(error, ValueError) and name != "IterationError":
            name = "InputError"
        self.end(self.manifest.ended("failed", self._now(), error=name, reason=reason))

    def end(self, ended: Manifest) -> None:
        """For a manifest without files. It holds until a restart even if the store can't be written."""
        self._switch_to(ended)
        try:
            self._store.commit(ended)
        except StoreError:
            self._store.remove(self.id)
            with suppress(StoreError):
                self._store.commit(ended)
        self.mirror()

    def _now(self) -> float:
        return self._context.calendar()

    async def _save(self, manifest: Manifest, packed: Packed) -> None:
        await self.receive(manifest, fetch_packed(self._compute, packed))
        self.mirror()

    def stand_down(self) -> None:
        self.leads, self.standby = False, ""
        if self._mirroring is not None:
            self._mirroring.cancel()

    def mirror(self) -> None:
        """Start to give the manifest to the standby, or else to the first candidate that takes it."""
        if self._mirroring is not None:
            self._mirroring.cancel()
        if self.leads:
            self._mirrored, self._mirroring = None, asyncio.create_task(self._mirror(self.manifest))

    async def mirrored(self) -> None:
        while self._mirroring is not None and not self._mirroring.done():
            await asyncio.wait([self._mirroring])

    def take_mirroring_s(self) -> float:
        """How long the standby took over the last checkpoint."""
        seconds, self._mirroring_s = self._mirroring_s, 0.0
        return seconds

    async def _mirror(self, manifest: Manifest) -> None:
        clock, earlier, self.refusals = self._context.world.clock, self.standby, {}
        for peer in dict.fromkeys(filter(None, [earlier, *self.candidates])):
            started_s = clock()
            try:
                await self._context.channel.call(peer, Keep(manifest), Kept)
            except PeerLostError:
                continue
            except RefusedError as refusal:
                self.refusals[peer] = refusal.detail
                if refusal.cause == "superseded" or self.damage:  # it leads too, or knows better
                    self._context.review_soon()
                    return
                continue
            self.standby, self._mirrored = peer, manifest
            self._mirroring_s = clock() - started_s if peer == earlier else 0.0
            if peer != earlier:
                log.info("peer %s stands by for job %s", peer, self.id)
                self._context.review_soon()
            return
        self.standby = ""
        if earlier:
            self._context.review_soon()


async def receive_job(context: KeeperContext, manifest: Manifest, fetch: Fetch, old: Copy | None) -> None:
    """Store `manifest` and its files in the place of `old`, which stays if anything goes wrong."""
    store, compute, job = context.store, context.world.compute, manifest.id
    held = set(old.manifest.files if old else ())
    store.make_room(manifest)
    try:
        for file in manifest.files:
            is_doubtful = old is not None and old.damage and file in held
            if is_doubtful and not await compute.run_slow(disk_seconds(file), store.is_sound, job, file):
                held.remove(file)
            if file not in held:
                with store.adding(job, file) as draft:
                    await copy_file(compute, file, fetch, draft.write)
                    await compute.run_slow(0.0, store.flush, draft)
        store.commit(manifest)
    except BaseException:
        store.sweep(job)
        raise
