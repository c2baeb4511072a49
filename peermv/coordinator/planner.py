"""Planning a job for the room that other jobs leave, and waiting until there is enough."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from peermv.coordinator.admission import Admission
from peermv.coordinator.deployment import Deployment
from peermv.coordinator.options import JobOptions
from peermv.coordinator.waiting_line import BytesByPeer
from peermv.coordinator.worker_pool import WorkerPool, WorkerRecord
from peermv.errors import ShortageError
from peermv.matrices.row_source import RowSource
from peermv.planning import Plan, plan_fragments
from peermv.planning.workload import fragment_sizes
from peermv.protocol.world import Compute, PeerId

SMALL_SHARE = 1 / 8  # of the free memory. A job that takes less saves the round trips of setting it aside
RELIEF = 0.9  # a new cut is worth sending if it leaves some worker less than this share of its part


class _PlanDemand:
    """A plan as a demand for memory. Planning can be slow, so it is redone only if it could differ."""

    plan: Plan  # the last that fitted

    def __init__(self, make_plan: Callable[[BytesByPeer], Awaitable[Plan]]) -> None:
        self.peers: list[PeerId] = []  # that the plan's holders count
        self.needs: BytesByPeer = {}
        self._make_plan = make_plan
        self._too_little: BytesByPeer | None = None
        self._shortage = ""

    def fits(self, room: BytesByPeer) -> bool:
        return all(size <= room.get(peer, 0) for peer, size in self.needs.items())

    async def __call__(self, room: BytesByPeer) -> BytesByPeer:
        if list(room) == self.peers and self.fits(room):
            return self.needs
        if room == self._too_little:
            raise ShortageError(self._shortage)
        try:
            self.plan, self.peers = await self._make_plan(room), list(room)
        except ShortageError as shortage:
            self._too_little, self._shortage = room, str(shortage)
            raise
        needs = self.needs = Counter[PeerId]()
        for holder, size in zip(self.plan.holders, fragment_sizes(self.plan.partition), strict=True):
            needs[self.peers[holder]] += size
        return needs


class Planner:
    """Gives a plan whose memory is there, with the workers that it counts."""

    def __init__(
        self,
        pool: WorkerPool,
        admission: Admission,
        deployment: Deployment,
        compute: Compute,
        options: JobOptions,
    ) -> None:
        self._pool, self._admission, self._deployment = pool, admission, deployment
        self._compute, self._options = compute, options
        self._squeezed: BytesByPeer = {}  # what the plan takes, if it had to fit beside others' jobs

    async def admit(self, source: RowSource) -> tuple[Plan, Sequence[WorkerRecord]]:
        pool, demand = self._pool, _PlanDemand(partial(self._plan, source))
        room, is_small = {peer: pool.room_bytes(peer) for peer in pool.workers}, False
        if room and all(room.values()):  # otherwise there may be a line
            with suppress(ShortageError):
                is_small = all(
                    size <= SMALL_SHARE * room[peer] for peer, size in (await demand(room)).items()
                )
        if not is_small and (await self._admission.acquire(demand, self._deployment.vacate)).holders():
            self._squeezed = demand.needs
        return demand.plan, [pool.known[peer] for peer in demand.peers]

    @property
    def was_squeezed(self) -> bool:
        return bool(self._squeezed)

    async def admit_as_if_alone(self, source: RowSource) -> tuple[Plan, Sequence[WorkerRecord]] | None:
        """For a run that a squeezed cut leaves no room for. None if idle peers would get a like one."""
        alone, squeezed, self._squeezed = _PlanDemand(partial(self._plan, source)), self._squeezed, {}
        if not (most := (await self._admission.look()).most_room):
            return None
        needs = await alone(most)
        if all(needs.get(peer, 0) >= RELIEF * size for peer, size in squeezed.items()):
            return None

        async def demand(room: BytesByPeer) -> BytesByPeer:
            if not alone.fits(room):
                raise ShortageError("The matrix no longer fits on its peers.")
            return needs

        await self._admission.acquire(demand, self._deployment.vacate)
        return alone.plan, [self._pool.known[peer] for peer in alone.peers]

    async def _plan(self, source: RowSource, room: BytesByPeer) -> Plan:
        options, workers = self._options, [self._pool.known[peer] for peer in room]
        if source.is_elsewhere:  # fragments go to workers in their order, so most blocks can stay
            middles = await self._compute.run_slow(0.0, source.middle_rows)
            workers.sort(key=lambda worker: middles.get(worker.member.address or "", math.inf))
        plan = await self._compute.run_slow(
            0.0,
            partial(
                plan_fragments,
                *(source, self._deployment.network_of(workers), len(room)),
                method=options.method,
                fragments=options.fragments,
                products=options.products,
                exchange=options.exchange,
                capacities=[room[worker.id] for worker in workers],
                seed=options.seed,
                solving=options.solving,
                preconditioner=options.preconditioner,
                finish_together=True,
            ),
        )
        places = {peer: place for place, peer in enumerate(room)}
        return replace(plan, holders=[places[workers[holder].id] for holder in plan.holders])
