"""A keeper's side of the transfers: taking a job from a submitter or a leader, and serving its files."""

import asyncio
import logging

import numpy as np

from peermv.peer.job_registry import JobRegistry
from peermv.peer.keeper.kept_job import KeptJob, receive_job
from peermv.peer.keeper.roles import standby_candidates
from peermv.peer.keeper.service import SOON_S, KeeperService
from peermv.peer.keeper.store import DamageError, StoreError
from peermv.peer.keeper.transfer import disk_seconds, fetch_from
from peermv.protocol.detached import Copy, FilePiece, Keep, Kept, Read
from peermv.protocol.messages import Failure
from peermv.protocol.rpc import PeerLostError, RefusedError
from peermv.protocol.world import PeerId

log = logging.getLogger("peermv")

VERDICT_WITHIN_S = 2.0
LOOKS_FOR_A_VERDICT = 100


class Intake:
    """Answers `Keep` and `Read` for one keeper."""

    def __init__(self, keeper: KeeperService, registry: JobRegistry) -> None:
        self._keeper, self._context, self._registry = keeper, keeper.context, registry

    async def read(self, request: Read) -> FilePiece | Failure:
        job, store, compute = (
            self._keeper.jobs.get(request.job),
            self._context.store,
            self._context.world.compute,
        )
        file = next((one for one in job.manifest.files if one.name == request.file), None) if job else None
        if job is None or file is None:
            return Failure("no job", "it no longer has that file")
        try:
            if not request.offset:
                await compute.run_slow(disk_seconds(file), store.verify, job.id, (file,))
            data = await compute.run_slow(0.0, store.piece, job.id, file.name, request.offset)
        except DamageError as error:
            if file in job.manifest.inputs + job.manifest.result:
                job.note_damage(error)
            elif file in job.manifest.checkpoint:  # or else it has just been replaced
                job.amend(checkpoint=())
            return Failure("no job", str(error))
        return FilePiece(np.frombuffer(data, np.uint8))

    async def keep(self, source: PeerId, request: Keep) -> Kept | Failure:
        """A later request for a job ends the one before it."""
        keeper, key = self._keeper, request.manifest.id
        while earlier := keeper.arriving.get(key):
            earlier.cancel()
            await asyncio.wait([earlier])
        if objection := self._objection(request):
            keeper.review_soon()
            return Failure("superseded", objection)
        arriving = keeper.arriving[key] = keeper.spawn(self._take(source, request))
        arriving.add_done_callback(lambda _: keeper.arriving.pop(key))
        await asyncio.wait([arriving])
        if arriving.cancelled():
            return Failure("neighbour", "the job was cancelled, or came from elsewhere")
        try:
            return arriving.result()
        except PeerLostError as error:
            return Failure("neighbour", str(error))
        except StoreError as error:
            return Failure("input", str(error))
        except (DamageError, RefusedError) as error:
            return Failure("internal", str(error))

    def _objection(self, request: Keep) -> str:
        new, job = request.manifest, self._keeper.jobs.get(request.manifest.id)
        held = job.manifest.state if job and not job.damage else "unfinished"
        if new.state != "cancelled" and (held == "cancelled" or new.id in self._registry.cancelled):
            return "the job is cancelled"
        if request.hands_over:
            return ""
        if job and job.leads:
            return "it leads the job itself"
        return "the job is done" if held == "done" and new.state in ("unfinished", "failed") else ""

    async def _take(self, source: PeerId, request: Keep) -> Kept:
        keeper, manifest = self._keeper, request.manifest
        job, fetch = keeper.jobs.get(manifest.id), fetch_from(self._context.channel, source, manifest.id)
        is_new = job is None
        if job is None:
            await receive_job(self._context, manifest, fetch, None)
            job = keeper.jobs[manifest.id] = KeptJob(self._context, Copy(manifest))
        elif not request.hands_over:
            await job.receive(manifest, fetch)
        if job.leader != source:
            job.leader = source
            keeper.review_soon()
        copies = await self._accept(job, is_new) if request.hands_over else 1
        return Kept(job.manifest, copies)

    async def _accept(self, job: KeptJob, is_new: bool) -> int:
        """Lead a submitted job once a standby has it too. Returns how many members have it."""
        keeper, job.leads = self._keeper, True
        while True:
            stores = await keeper.survey([job.id])
            if any(copy.leads for store in stores.values() for copy in store.copies):
                return 2  # the submitter lost sight of the first that it asked. A review settles who leads
            job.candidates = standby_candidates(job.id, keeper.machine, stores)
            job.mirror()
            await job.mirrored()
            if job.standby or job.refusals.keys() >= set(job.candidates):
                break
            await asyncio.sleep(SOON_S)
        if job.candidates and not job.standby and is_new:
            keeper.forget(job)
            peer, refusal = job.refusals.popitem()
            raise StoreError(f"no second member takes it, and peer {peer} because {refusal}")
        log.info("took job %s of %r", job.id, job.manifest.owner)
        if coordination := keeper.coordinate(job, is_first=is_new):
            for _ in range(LOOKS_FOR_A_VERDICT):  # so that a job that can never fit is refused at once
                if job.manifest.state == "unfinished" and not coordination.is_under_way:
                    await asyncio.sleep(VERDICT_WITHIN_S / LOOKS_FOR_A_VERDICT)
        await job.mirrored()
        return 2 if job.standby else 1
