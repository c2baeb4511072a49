"""Putting a plan's cut into effect: at the start, after a loss, and when a run needs more room."""

import logging
from collections.abc import Sequence

from peermv.checks import is_auto
from peermv.coordinator.admission import Admission
from peermv.coordinator.decomposition import Decomposition
from peermv.coordinator.deployment import Deployment
from peermv.coordinator.options import JobOptions, Setting
from peermv.coordinator.planner import Planner
from peermv.coordinator.worker_pool import WorkerPool, WorkerRecord
from peermv.errors import ShortageError
from peermv.kernels.cost import product_seconds
from peermv.links import format_bytes, format_seconds
from peermv.matrices.row_source import RowSource
from peermv.planning import Plan
from peermv.planning.workload import fragment_sizes
from peermv.protocol.world import Compute, PeerId

log = logging.getLogger("peermv")

LONG_UPLOAD_S = 3.0


class Cutter:
    """Takes plans from the planner, and tells the deployment who is to hold what."""

    def __init__(
        self,
        pool: WorkerPool,
        admission: Admission,
        deployment: Deployment,
        compute: Compute,
        options: JobOptions,
        setting: Setting,
    ) -> None:
        self.why = ""  # the last plan's reason
        self._pool, self._deployment, self._compute = pool, deployment, compute
        self._options, self._setting = options, setting
        self._planner = Planner(pool, admission, deployment, compute, options)
        self._cut_for: set[PeerId] = set()

    @property
    def was_squeezed(self) -> bool:
        return self._planner.was_squeezed

    async def cut(self, source: RowSource) -> None:
        await self._assign(source, *await self._planner.admit(source))

    async def cut_again(self, source: RowSource) -> bool:
        """Smaller fragments may fit on the peers that are left. The same peers would get the same cut."""
        if not is_auto(self._options.method) or self._cut_for == self._pool.workers.keys():
            return False
        try:
            await self.cut(source)
        except ShortageError:
            return False
        return True

    async def cut_as_if_alone(self, source: RowSource) -> bool:
        """False if idle peers would get a cut like the present one."""
        if (admitted := await self._planner.admit_as_if_alone(source)) is None:
            return False
        await self._assign(source, *admitted)
        return True

    async def _assign(self, source: RowSource, plan: Plan, workers: Sequence[WorkerRecord]) -> None:
        planning_s = plan.partition_cost_s + 3 * product_seconds(0, source.nnz)  # known only now
        decomposition = await self._compute.run_slow(
            planning_s, Decomposition, plan.partition, self._options.exchange
        )
        self._announce(plan, workers, source.csr_bytes if source.is_uploaded else 0)
        self._deployment.assign([workers[holder].id for holder in plan.holders], decomposition)
        self.why, self._cut_for = plan.reason, {worker.id for worker in workers}

    def _announce(self, plan: Plan, workers: Sequence[WorkerRecord], size_bytes: int) -> None:
        holders, least_bytes = set(plan.holders), min(fragment_sizes(plan.partition))
        for place, worker in enumerate(workers):
            if place not in holders and (room_bytes := self._pool.room_bytes(worker.id)) < least_bytes:
                log.warning(
                    "Peer %s is left out for lack of room: it has %s, and a fragment needs %s.",
                    *(worker.member, format_bytes(room_bytes), format_bytes(least_bytes)),
                )
        network = self._deployment.network_of(workers)
        downlinks = sum(network.host(holder + 1).downlink_bytes_per_s for holder in holders)
        upload_s = size_bytes / min(network.host(0).uplink_bytes_per_s, downlinks)
        if upload_s >= LONG_UPLOAD_S and self._setting.world != "simulated":
            log.warning(
                "Sending %s to the peers will take about %s.",
                format_bytes(size_bytes),
                format_seconds(upload_s),
            )
