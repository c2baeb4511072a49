"""Finding a detached job on the network, waiting for it, and fetching its result."""

import logging
from typing import Any, NoReturn

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError, IterationError, JobCancelledError, JobError
from peermv.peer.job_control import SHORTEST_ID, list_jobs
from peermv.peer.keeper.bundles import unpack
from peermv.peer.keeper.roles import best_keeper, rank
from peermv.peer.keeper.service import RETURN_WITHIN_S
from peermv.peer.keeper.store import SMALLEST_MAPPED_BYTES, DamageError
from peermv.peer.keeper.transfer import copy_file, fetch_from, find_copies
from peermv.peer.node import Node
from peermv.protocol.detached import Copy, Manifest, StoredFile
from peermv.protocol.rpc import PeerLostError, RefusedError
from peermv.protocol.world import PeerId
from peermv.scratch import Scratch, count_touched

log = logging.getLogger("peermv")

SHORTEST_LOOK_S, LONGEST_LOOK_S = 0.02, 2.0
LOOK_SHARE = 0.1  # of the time waited so far

_ERRORS = {"InputError": InputError, "IterationError": IterationError}


async def find_detached(node: Node, job_id: str) -> Manifest:
    """The detached job whose id starts with `job_id`."""
    start = str(job_id).strip().lower()[:64]
    if len(start) < SHORTEST_ID:
        raise InputError(f"Give at least the first {SHORTEST_ID} characters of the job's id, not {job_id!r}.")
    deadline_s = node.world.clock() + RETURN_WITHIN_S
    while True:
        members = (await find_copies(node.channel, node.membership.others(), [start])).values()
        copies = sorted((copy for member in members for copy in member.copies), key=rank)
        if copies or not any(member.is_new for member in members) or node.world.clock() >= deadline_s:
            break
        await node.membership.changed(LONGEST_LOOK_S)
    found = {copy.manifest.id: copy.manifest for copy in copies}
    if len(found) > 1:
        raise InputError(f"The ids of {len(found)} jobs start with {job_id!r}. Give more of it.")
    if not found:
        raise _not_found(job_id)
    return found.popitem()[1]


def _not_found(job_id: str) -> InputError:
    return InputError(
        f"No member that answers keeps a job {job_id!r}. Only detached jobs are kept, and their results "
        "for 30 days. `peermv jobs` lists them. If its keepers are off, start them."
    )


async def copies_of(node: Node, job: str, keepers: list[PeerId] | None = None) -> dict[PeerId, Copy]:
    """On the `keepers` if one of them still leads, or else on all members."""
    members = [one for one in node.membership.others() if keepers is None or one.id in keepers]
    found = await find_copies(node.channel, members, [job])
    copies = {peer: copy for peer, member in found.items() for copy in member.copies}
    if keepers is None or any(copy.leads and not copy.damage for copy in copies.values()):
        return copies
    return await copies_of(node, job)


async def state_of(node: Node, job: str) -> str:
    """A job whose keepers are all away is waiting for them."""
    if copies := await copies_of(node, job):
        best = copies[best_keeper(copies)]
        if best.damage or best.manifest.state != "unfinished":
            return "failed" if best.damage else best.manifest.listed_state
    listed = [one.state for one in await list_jobs(node, node.membership.others()) if one.id == job]
    return listed[0] if listed else "waiting"


class Collector:
    """Waits for one job's outcome, a look at a time, so that each look may come from another node."""

    def __init__(self, job: str, *, has_ended: bool = False) -> None:
        """Keepers that are away are waited for, unless the job has ended, and so may have expired."""
        self.waited_s, self.kind = 0.0, ""
        self._job, self._has_ended = job, has_ended
        self._keepers: list[PeerId] | None = None
        self._absent_s = 0.0
        self._garbled: set[PeerId] = set()

    async def look(self, node: Node) -> dict[str, Any] | None:
        """The stored outcome, or None after a short wait. Raises the error of a job that has none."""
        started_s = node.world.clock()
        copies = await copies_of(node, self._job, self._keepers)
        if self._has_ended and not copies:
            raise _not_found(self._job)
        self._keepers = list(copies)
        is_at_hand = any(not copy.damage for copy in copies.values())
        if is_at_hand and (outcome := await self._outcome(node, copies)) is not None:
            return outcome
        await node.membership.changed(min(max(LOOK_SHARE * self.waited_s, SHORTEST_LOOK_S), LONGEST_LOOK_S))
        took_s = node.world.clock() - started_s
        absent_s = 0.0 if is_at_hand else self._absent_s + took_s
        if copies and absent_s >= RETURN_WITHIN_S:
            peer, copy = copies.popitem()
            raise JobError(
                f"Job {self._job} is lost: on {node.membership.lookup(peer)}, {copy.damage}, and no member "
                "that answers has a sound copy. Start any keeper that is off, or submit the job again."
            )
        if self._absent_s < RETURN_WITHIN_S <= absent_s:
            log.warning("No member that keeps job %s answers. Waiting for one to come back.", self._job)
        self.waited_s, self._absent_s = self.waited_s + took_s, absent_s
        return None

    async def _outcome(self, node: Node, copies: dict[PeerId, Copy]) -> dict[str, Any] | None:
        peer = best_keeper(copies)
        manifest = copies[peer].manifest
        if manifest.state == "unfinished":
            return None
        if manifest.state != "done":
            raise_failure(manifest)
        try:
            files = {file.name: await _fetched(node, peer, manifest.id, file) for file in manifest.result}
        except (PeerLostError, RefusedError):
            self._keepers = None
            return None
        except DamageError as error:
            if peer in self._garbled:  # a second reading has the keeper check its file
                raise JobError(f"The result of job {manifest.id} can't be fetched: {error}.") from None
            self._garbled.add(peer)
            return None
        self.kind = manifest.kind
        outcome: dict[str, Any] = unpack(manifest.result, files.__getitem__)
        return outcome


async def _fetched(node: Node, peer: PeerId, job: str, file: StoredFile) -> Array:
    contents, filled = Scratch(file.size_bytes >= SMALLEST_MAPPED_BYTES).empty(file.size_bytes, np.uint8), 0

    def write(piece: memoryview) -> None:
        nonlocal filled
        contents[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
        filled += len(piece)
        count_touched(len(piece))

    await copy_file(node.world.compute, file, fetch_from(node.channel, peer, job), write)
    return contents


def raise_failure(manifest: Manifest) -> NoReturn:
    if manifest.state == "cancelled":
        raise JobCancelledError(f"Job {manifest.id} was cancelled {manifest.reason}".rstrip() + ".")
    raise _ERRORS.get(manifest.error, JobError)(f"Job {manifest.id} failed. {manifest.reason}")
