"""Keeping every fragment, with the current values, on a living worker.

Any trouble ends the epoch. The next one moves the lost fragments and wires the workers anew. Messages of an
ended epoch are ignored everywhere.
"""

import asyncio
import copy
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from peermv.coordinator.admission import Admission
from peermv.coordinator.decomposition import Decomposition, Portion
from peermv.coordinator.job_metrics import JobMetrics
from peermv.coordinator.options import JobOptions
from peermv.coordinator.placement import Placement, borders_of, capacities_of
from peermv.coordinator.suspicion import Detector
from peermv.coordinator.tasks import gather_or_cancel
from peermv.coordinator.upload import OnStage, Upload
from peermv.coordinator.waiting_line import BytesByPeer
from peermv.coordinator.wiring import connections, sum_route, wire_for
from peermv.coordinator.worker_pool import NoPeersError, WorkerPool, WorkerRecord
from peermv.errors import InputError, ShortageError
from peermv.kernels.cost import product_seconds
from peermv.links import LinkModel, format_bytes
from peermv.matrices.row_source import RowSource
from peermv.partitioning import Partition
from peermv.planning import rank_order
from peermv.planning.workload import fragment_sizes
from peermv.preconditioners.descriptor import PreconditionerError, PreconditionerRoomError
from peermv.protocol.contact import Loss
from peermv.protocol.messages import Failure, Held, Partner, Wire, Wired
from peermv.protocol.rpc import Channel, PeerLostError, RefusedError
from peermv.protocol.shared_memory import Buffers
from peermv.protocol.world import Compute, PeerId
from peermv.solvers.own import OwnIterationError

log = logging.getLogger("peermv")

T = TypeVar("T")
Trouble = PeerLostError | RefusedError

# Refusals that any other peer would repeat.
_FINAL: dict[str, type[Exception]] = {
    "input": InputError,
    "preconditioner": PreconditionerError,
    "preconditioner room": PreconditionerRoomError,
    "function": OwnIterationError,
}


class TryAgainError(Exception):
    """An attempt has changed its own conditions, and nothing is wrong."""


class Deployment:
    """The job's matrix on its workers. `persist` is the one place where anything is tried again."""

    _decomposition: Decomposition

    def __init__(
        self,
        channel: Channel,
        pool: WorkerPool,
        admission: Admission,
        metrics: JobMetrics,
        compute: Compute,
        options: JobOptions,
        network_of: Callable[[Sequence[WorkerRecord]], LinkModel],
    ) -> None:
        self.version = 0  # of the matrix's values
        self.portions: dict[WorkerRecord, Portion] = {}  # in the order of ranks; the first is the leader
        self.partners: list[Partner] = []
        self.ever_held: set[PeerId] = set()
        self.reached = (0, 0)  # the last run that the workers stopped, and its iteration
        self.alarm: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self.network_of = network_of
        self.detector = Detector(pool, network_of, self._bytes_by_holder, self.suspect, options.patience_s)
        self.cuts = 0  # how many it has had
        # For when whole fragments fit nowhere. It says whether it has assigned a new cut.
        self.recut: Callable[[], Awaitable[bool]] | None = None
        self.on_stage: OnStage | None = None  # follows the uploads
        # They belong to one epoch, so a peer that returns can't write into them.
        self.buffers = Buffers(channel.shared)
        self._channel, self._pool, self._metrics, self._compute = channel, pool, metrics, compute
        self._options, self._admission = options, admission
        self._placement = Placement([])
        self._held: dict[WorkerRecord, dict[int, Held]] = {}  # by key, for each worker that may be wired
        self._seen: set[WorkerRecord] = set()
        self._upload_alarms: dict[PeerId, asyncio.Future[Exception]] = {}
        self._first_key = 0  # fragments of different cuts have different keys
        self._is_wired = self._has_values = False
        self._has_probed_all = False  # on suspecting one, which saves a roll call

    @property
    def partition(self) -> Partition:
        return self._decomposition.partition

    @property
    def holders(self) -> Sequence[PeerId]:
        return self._placement.holders

    def formats(self) -> list[str]:
        return sorted(
            {held.format for worker in self.portions for held in self._held.get(worker, {}).values()}
        )

    def spare_bytes(self, worker: WorkerRecord) -> int:
        """What a worker has for a run, besides its fragments."""
        return self._pool.room_bytes(worker.id) - sum(held.nbytes for held in self._held[worker].values())

    def assign(self, holders: Sequence[PeerId], cut: Decomposition | None = None) -> None:
        """The next attempt finds the fragments, or those of a new cut, on these holders."""
        if cut is not None:
            self._first_key += len(self.holders)
            self._decomposition, self.cuts = cut, self.cuts + 1
        self._placement, self._is_wired = Placement(holders), False

    def change_values(self, source: RowSource) -> None:
        """From now on no attempt starts before every fragment has the values of `source`."""
        self._decomposition.partition = self.partition.over(source)
        self.version, self._has_values = self.version + 1, False

    def free_index_sets(self) -> None:
        """For a closed job. Who had which fragments is still known."""
        self.portions = {worker: portion.emptied() for worker, portion in self.portions.items()}
        if self.cuts:
            self._decomposition.free()

    async def vacate(self) -> None:
        """Free every fragment. The next attempt finds room for them, and sends them again."""
        if not any(self._held.values()):
            return
        workers, self._is_wired = list(self._pool.workers.values()), False
        self._pool.note_room({worker.id: 0 for worker in workers})
        self._held, self._seen = {worker: {} for worker in workers}, set(workers)
        self._channel.begin_epoch()
        self.buffers.clear()
        nothing = Wire(self.partition.source.shape, [])
        await asyncio.gather(*(self._wire(one, nothing) for one in workers), return_exceptions=True)

    async def ready(self) -> None:
        await self.persist(partial(asyncio.sleep, 0))

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make an attempt on a whole set of fragments, and again after each trouble."""
        with self.detector.watching():
            return await self._persist(attempt)

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        is_recovering = False
        while True:
            try:
                if self.alarm.done():
                    self.alarm = asyncio.get_running_loop().create_future()
                    self._is_wired, is_recovering = False, True
                if not (self._is_wired and self._has_values):
                    await (self._equip_all({}) if self._is_wired else self._begin_epoch())
                    continue
                if is_recovering:
                    is_recovering = False
                    self._pool.write_off_the_silent()
                    self._metrics.count_recovery()
                    log.info("job %s recovered, on %d peers", self._channel.job, len(self.portions))
                return await attempt()
            except (PeerLostError, RefusedError) as trouble:
                self._note(trouble)
            except TryAgainError:
                continue

    def take_back(self) -> None:
        """Peers that fell silent, and are back with their fragments, have them again in the next attempt."""
        if any(one.fragments and one not in self._seen for one in self._pool.workers.values()):
            self._is_wired = False

    def _bytes_by_holder(self) -> Counter[PeerId]:
        held_bytes: Counter[PeerId] = Counter()
        for peer, size_bytes in zip(self.holders, fragment_sizes(self.partition), strict=True):
            held_bytes[peer] += size_bytes
        return held_bytes

    def suspect(self, peer: PeerId) -> None:
        """Go on without a silent peer, though delivery still waits for it."""
        self._channel.fail_calls(peer, "silent")
        self.on_lost(peer, "silent", is_suspicion=True)
        self._has_probed_all = self.alarm.done()

    def on_lost(self, peer: PeerId, loss: Loss, is_suspicion: bool = False) -> None:
        if peer in self._pool.workers:
            if loss == "silent" and peer in self.holders:
                self.detector.on_given_up(self._pool.workers[peer])
            self._pool.on_lost(peer, loss, peer in self.holders, is_suspicion)
            if upload_alarm := self._upload_alarms.pop(peer, None):
                upload_alarm.set_result(PeerLostError(peer, loss))
            if peer in self.holders:
                self._sound_alarm(PeerLostError(peer, loss))

    def on_complaint(self, peer: PeerId, failure: Failure) -> None:
        if not self.alarm.done() and peer in self.holders:
            self._pool.accuse(peer, failure.detail)
            self._sound_alarm(PeerLostError(failure.detail, "silent"))

    def expel(self, peer: PeerId, because: str) -> None:
        self._pool.expel(peer, because)
        self._sound_alarm(PeerLostError(peer, "left"))

    def _sound_alarm(self, trouble: Trouble) -> None:
        if not self.alarm.done():
            self.alarm.set_result(trouble)

    def _note(self, trouble: Trouble) -> None:
        """Draw the consequences of a failed call, or raise what no other peer would do better."""
        if isinstance(trouble, RefusedError):
            if trouble.cause in _FINAL:
                raise _FINAL[trouble.cause](trouble.detail) from None
            if trouble.cause == "no job":
                self._pool.dismiss(trouble.peer)
            elif trouble.cause != "superseded":
                self.expel(trouble.peer, f"it failed: {trouble.detail[:300]!r}")
        self._sound_alarm(trouble)

    async def _begin_epoch(self) -> None:
        await self._find_holders()
        numbers, members = self._placement.fragments_by_holder(), list(self._pool.workers.values())
        workers = [worker for worker in members if worker.id in numbers]
        workers = [workers[at] for at in rank_order(self.network_of(workers), len(workers))]
        shape = self.partition.source.shape
        portions = await self._compute.run(
            4 * product_seconds(shape[0], 0),
            self._decomposition.portions,
            [numbers[one.id] for one in workers],
        )
        if self.alarm.done():
            return
        sums = sum_route(workers, self.network_of(workers), emulated=self._channel.shaper is not None)
        self.partners = [
            Partner(rank, self._pool.member_of(one), one.host) for rank, one in enumerate(workers)
        ]
        wires = {
            worker: wire_for(
                rank, portion, self.partners, shape, self._first_key, sums, self._options.exchange
            )
            for rank, (worker, portion) in enumerate(zip(workers, portions, strict=True))
        }
        wires |= {
            worker: Wire(shape, []) for worker in members if worker in self._held and worker not in wires
        }
        self._channel.begin_epoch()
        self.buffers.clear()
        self.portions = dict(zip(workers, portions, strict=True))
        self._held = {worker: held for worker, held in self._held.items() if worker in wires}
        self._seen &= set(members)
        if self._channel.shared is None:  # otherwise the workers talk through pipes
            for worker, notice in connections(wires):
                self._channel.send(worker.id, notice)
        self._is_wired = await self._equip_all(wires)
        self.ever_held.update(worker.id for worker in workers if self._held.get(worker))

    async def _equip_all(self, wires: dict[WorkerRecord, Wire]) -> bool:
        """An upload to a living worker is worth finishing, whatever happens to the others."""
        upload = Upload(
            self._channel, self._compute, self._options, self._decomposition, self._first_key, self.version
        )
        upload.on_stage = self.on_stage
        calls = [self._equip(upload, worker, wires.get(worker)) for worker in wires or self.portions]
        troubles = [trouble for trouble in await gather_or_cancel(calls) if trouble is not None]
        if troubles:
            self._is_wired = False
        for trouble in troubles:
            self._note(trouble)
        if not troubles:
            self._has_values = True
            self._pool.forget_refusals()
        return not troubles

    async def _equip(self, upload: Upload, worker: WorkerRecord, wire: Wire | None) -> Trouble | None:
        earlier = self._held.get(worker, {})
        keys = list(earlier) if wire is None else wire.fragments
        held = self._held[worker] = {key: earlier[key] for key in keys if key in earlier}
        then = None if wire is None else partial(self._wire, worker, wire)
        # Between two pieces no call may be waiting, which would notice the loss.
        alarm = self._upload_alarms[worker.id] = asyncio.get_running_loop().create_future()
        try:
            if worker.id not in self._pool.workers:
                raise PeerLostError(worker.id, "silent")
            await gather_or_cancel([upload.send(worker.id, keys, held, then)], alarm)
        except RefusedError as refusal:
            if refusal.cause != "memory":
                return refusal
            sizes = fragment_sizes(self.partition)
            current = [key for key in held if held[key].version == self.version]
            room_bytes = sum(sizes[key - self._first_key] for key in current)
            self._pool.note_refusal(worker.id, room_bytes)
            self._admission.note_refusal(worker.id, room_bytes)
            return RefusedError(worker.id, Failure("superseded"))
        except PeerLostError as loss:
            return loss
        return None

    async def _wire(self, worker: WorkerRecord, wire: Wire) -> None:
        wired = await self._channel.call(worker.id, wire, Wired)
        if not wire.fragments:
            del self._held[worker]
        self.reached = max(self.reached, (wired.run, wired.reached))
        self._metrics.add_usage(worker, wired.usage)

    async def _find_holders(self) -> None:
        pool, has_probed_all, self._has_probed_all = self._pool, self._has_probed_all, False
        if not has_probed_all and not pool.workers.keys() >= set(self.holders):
            await pool.call_the_roll()
        await self.detector.await_the_silent()
        if not pool.workers:
            await pool.recruit_at_least_one()
        try:
            while True:
                with suppress(ShortageError):
                    self._placement = self._rehoused({peer: pool.room_bytes(peer) for peer in pool.workers})
                    return
                await self._admission.acquire(self._demand, self.vacate)
        except ShortageError as shortage:
            if self.recut is None or not await self.recut():
                pool.forget_refusals()
                raise NoPeersError(str(shortage)) from None

    async def _demand(self, room: BytesByPeer) -> BytesByPeer:
        sizes, numbers = fragment_sizes(self.partition), self._rehoused(room).fragments_by_holder()
        return {peer: sum(sizes[number] for number in numbers[peer]) for peer in numbers}

    def _rehoused(self, room: BytesByPeer) -> Placement:
        workers = [worker for worker in self._pool.workers.values() if worker.id in room]
        placement, sizes = copy.deepcopy(self._placement), fragment_sizes(self.partition)
        for newcomer in set(workers) - self._seen:
            self._seen.add(newcomer)
            if newcomer.fragments:  # it was given up, and is back
                self._held[newcomer] = dict(newcomer.fragments)
        missing_bytes = sum(sizes)
        if workers:
            able, sites = capacities_of(self.network_of(workers), [room[one.id] for one in workers])
            capacities = {one.id: capacity for one, capacity in zip(workers, able, strict=True)}
            assigned = set(enumerate(self.holders))
            found = [(key - self._first_key, one.id) for one in workers for key in self._held.get(one, ())]
            found_on = dict(pair for pair in found if pair not in assigned)
            weights = (self.partition.loads + self.partition.row_counts).tolist()
            borders = borders_of(self.partition, sites)
            missing_bytes = placement.rehouse(capacities, sizes, weights, found_on, borders)
        if missing_bytes:
            raise ShortageError(
                f"The peers that are left lack {format_bytes(missing_bytes)} of memory for this matrix. "
                "Start more peers, or raise their --memory."
            )
        return placement
