"""Keeping every fragment on a living worker.

Any trouble ends the epoch. The next one moves the lost fragments whole, since a new cut would change the
block preconditioner, and wires the workers anew. Messages of an ended epoch are ignored everywhere.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from peermv.arrays import Csr
from peermv.coordinator.crew import Crew, NoPeersError, Worker
from peermv.coordinator.layout import Layout, Share
from peermv.coordinator.ledger import Ledger
from peermv.coordinator.options import JobOptions, Site
from peermv.coordinator.together import together
from peermv.coordinator.wiring import idle_wire, sum_fanout, wires
from peermv.errors import InputError
from peermv.kernels.cost import product_seconds
from peermv.links import Network, format_bytes
from peermv.planning import fragment_bytes
from peermv.protocol.contact import Loss
from peermv.protocol.messages import Failure, Place, Placed, Wire, Wired
from peermv.protocol.post import Channel, PeerLostError, RefusedError
from peermv.protocol.shared_memory import Buffers
from peermv.protocol.world import PeerId
from peermv.solvers import PreconditionerError

log = logging.getLogger("peermv")

T = TypeVar("T")
Trouble = PeerLostError | RefusedError
TROUBLE = (PeerLostError, RefusedError)

MOST_SLOWDOWN = 16


class Placement:
    layout: Layout

    def __init__(
        self,
        site: Site,
        channel: Channel,
        crew: Crew,
        ledger: Ledger,
        matrix: Csr,
        options: JobOptions,
        network_of: Callable[[Sequence[Worker]], Network],
    ) -> None:
        self.holders: list[PeerId] = []  # of each fragment
        self.shares: dict[Worker, Share] = {}  # the first is the leader
        self.ever_held: set[PeerId] = set()
        self.reached = (0, 0)  # the last run that the workers stopped, and its iteration
        self.alarm: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self.network_of = network_of
        # They belong to one epoch, so a peer that returns can't write into them.
        self.buffers = Buffers(None if channel.shaper else site.world.transport.shared)
        self._site = site
        self._channel = channel
        self._crew = crew
        self._ledger = ledger
        self._matrix = matrix
        self._options = options
        self._first_id = 0  # fragments of different cuts have different ids
        self._is_ready = False
        self._was_refused_room = False
        self._displaced: set[int] = set()

    def assign(self, layout: Layout, holders: list[PeerId]) -> None:
        if self.holders and layout is not self.layout:
            self._first_id += len(self.holders)
        self.layout, self.holders, self._is_ready = layout, holders, False
        self._displaced.clear()

    def formats(self) -> list[str]:
        return sorted({name for worker in self.shares for name in worker.fragments.values()})

    def bytes_of(self, number: int) -> int:
        rows, entries = len(self.layout.fragments[number].rows), int(self.layout.partition.loads[number])
        return fragment_bytes(rows, entries, self._matrix.dtype.itemsize)

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make an attempt on a whole set of fragments, and again after each trouble."""
        while True:
            try:
                await self.ready()
                return await attempt()
            except TROUBLE as trouble:
                self.note(trouble)

    async def ready(self) -> None:
        recovering = False
        while not self._is_ready or self.alarm.done():
            if self.alarm.done():
                recovering = True
                self.alarm = asyncio.get_running_loop().create_future()
            self._is_ready = False
            try:
                await self._begin_epoch()
                self._is_ready = True
            except TROUBLE as trouble:
                self.note(trouble)
        if recovering:
            self._crew.write_off_the_silent()
            self._ledger.count_recovery()
            log.info("job %s recovered, on %d peers", self._channel.job, len(self.shares))

    def on_lost(self, peer: PeerId, loss: Loss) -> None:
        if peer in self._crew.workers:
            self._crew.on_lost(peer, loss)
            if peer in self.holders:
                self.sound_alarm(PeerLostError(peer, loss))

    def on_complaint(self, peer: PeerId, failure: Failure) -> None:
        if not self.alarm.done() and peer in self.holders:
            self._crew.accuse(peer, failure.detail)
            self.sound_alarm(PeerLostError(failure.detail, "silent"))

    def expel(self, peer: PeerId, because: str) -> None:
        self._crew.expel(peer, because)
        self.sound_alarm(PeerLostError(peer, "left"))

    def sound_alarm(self, trouble: Trouble) -> None:
        if not self.alarm.done():
            self.alarm.set_result(trouble)

    def note(self, trouble: Trouble) -> None:
        """Draw the consequences of a failed call, or raise what no other peer would do better."""
        if isinstance(trouble, RefusedError):
            if trouble.cause == "input":
                raise InputError(trouble.detail) from None
            if trouble.cause == "preconditioner":
                raise PreconditionerError(trouble.detail) from None
            if trouble.cause == "no job":
                self._crew.dismiss(trouble.peer)
            elif trouble.cause != "superseded":
                self.expel(trouble.peer, f"it failed: {trouble.detail[:300]!r}")
        self.sound_alarm(trouble)

    async def _begin_epoch(self) -> None:
        await self._find_holders()
        holdings: dict[PeerId, list[int]] = {peer: [] for peer in self._crew.workers}
        for number, peer in enumerate(self.holders):
            holdings[peer].append(number)
        workers = [worker for worker in self._crew.workers.values() if holdings[worker.id]]
        idle = [
            worker for worker in self._crew.workers.values() if worker.is_wired and not holdings[worker.id]
        ]
        network = self.network_of(workers)
        speeds = {worker: network.host(at + 1).speed for at, worker in enumerate(workers)}
        workers.sort(key=speeds.__getitem__, reverse=True)  # the first are the leader and the top of the tree
        for worker in workers:
            worker.member = self._site.members.lookup(worker.id) or worker.member
        cost_s = product_seconds(self._matrix.shape[0], 0) * 4
        shares = await self._site.world.compute.run(
            cost_s, self.layout.shares, [holdings[one.id] for one in workers]
        )
        size = self._matrix.shape[0]
        fanout = sum_fanout(workers, self.network_of(workers), emulated=self._channel.shaper is not None)
        messages = wires(workers, shares, size, self._first_id, fanout, self._options.exchange)
        if self.alarm.done():
            return
        self._channel.epoch += 1
        self.buffers.clear()
        # An upload to a living worker is worth finishing, whatever happens to the others.
        calls = map(self._equip, workers + idle, messages + [idle_wire(size)] * len(idle))
        for trouble in await together(calls):
            if trouble is not None:
                self.note(trouble)
        self.shares = dict(zip(workers, shares, strict=True))
        self.ever_held.update(worker.id for worker in workers if worker.fragments)

    async def _equip(self, worker: Worker, wire: Wire) -> Trouble | None:
        worker.is_wired = True
        worker.fragments = {key: name for key, name in worker.fragments.items() if key in wire.fragments}
        try:
            missing = [key for key in wire.fragments if key not in worker.fragments]
            requests = [
                await self._site.world.compute.run(self._cutting_s(key), self._request, key)
                for key in missing
            ]
            for request in requests[:1]:
                request.keep = list(worker.fragments)
            await together(
                [*(self._place(worker, request) for request in requests), self._wire(worker, wire)]
            )
        except RefusedError as refusal:
            if refusal.cause != "memory":
                return refusal
            self._was_refused_room = True
            worker.room_bytes = sum(self.bytes_of(key - self._first_id) for key in worker.fragments)
            return RefusedError(worker.id, Failure("superseded"))
        except PeerLostError as loss:
            return loss
        return None

    def _cutting_s(self, key: int) -> float:
        return 3 * product_seconds(0, int(self.layout.partition.loads[key - self._first_id]))

    def _request(self, key: int) -> Place:
        number, options = key - self._first_id, self._options
        fragment = self.layout.fragments[number]
        indptr, indices, data = self.layout.compact(number)
        # A slow peer's small fragment takes as long as the largest, so a better format repays as well there.
        slowdown = min(self.layout.partition.max_load / max(len(data), 1), MOST_SLOWDOWN)
        products = max(options.products, int(options.products * slowdown))
        return Place(key, indptr, indices, data, fragment.own, len(fragment.ghosts), options.format, products)

    async def _place(self, worker: Worker, request: Place) -> None:
        worker.fragments[request.fragment] = (await self._channel.call(worker.id, request, Placed)).format

    async def _wire(self, worker: Worker, wire: Wire) -> None:
        wired = await self._channel.call(worker.id, wire, Wired)
        worker.is_wired = bool(wire.fragments)
        self.reached = max(self.reached, (wired.run, wired.reached))
        self._ledger.add_usage(worker, wired.usage)

    async def _find_holders(self) -> None:
        if not self._crew.workers.keys() >= set(self.holders):
            await self._crew.call_the_roll()
        if not self._crew.workers:
            await self._crew.recruit_at_least_one()
        if self._reassign():
            if not self._was_refused_room:  # otherwise it would offer the same room again, for ever
                await self._crew.ask_for_room()
            self._was_refused_room = False
            await self._crew.recruit_at_least_one()
            if missing_bytes := self._reassign():
                raise NoPeersError(
                    f"The peers that are left lack {format_bytes(missing_bytes)} of memory for this matrix. "
                    "Start more peers, or raise their --memory."
                )

    def _reassign(self) -> int:
        """Give each orphan to the worker that would finish first. Returns the bytes that didn't fit."""
        workers = self._crew.workers
        if not workers:
            return sum(map(self.bytes_of, range(len(self.holders))))
        loads, taken_bytes = dict.fromkeys(workers, 0.0), dict.fromkeys(workers, 0)
        weights, orphans = self.layout.partition.loads + self.layout.partition.row_counts, []
        held_by = {key - self._first_id: peer for peer, worker in workers.items() for key in worker.fragments}

        def give(number: int, peer: PeerId) -> bool:
            if peer not in workers or taken_bytes[peer] + self.bytes_of(number) > workers[peer].room_bytes:
                return False
            self.holders[number] = peer
            loads[peer] += weights[number]
            taken_bytes[peer] += self.bytes_of(number)
            return True

        for number, peer in enumerate(self.holders):
            # A peer that is back with the fragment saves sending it to the one that was to take it over.
            first = held_by.get(number, peer) if number in self._displaced else peer
            if not give(number, first) and not give(number, peer):
                orphans.append(number)
                self._displaced.add(number)
        network = self.network_of(list(workers.values()))
        speeds = {peer: network.host(position + 1).speed for position, peer in enumerate(workers)}
        missing_bytes = 0
        for number in sorted(orphans, key=lambda number: -weights[number]):
            by_finish = sorted(workers, key=lambda peer: (loads[peer] + weights[number]) / speeds[peer])
            if not any(give(number, peer) for peer in by_finish):
                missing_bytes += self.bytes_of(number)
        return missing_bytes
