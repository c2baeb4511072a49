"""One matrix on the peers, from its plan to its last call."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, TypeVarTuple

from peermv.coordinator.admission import Admission
from peermv.coordinator.call_progress import CallProgress, OnStep
from peermv.coordinator.cutter import Cutter
from peermv.coordinator.deployment import Deployment
from peermv.coordinator.job_metrics import CallCosts, CountingChannel, JobMetrics
from peermv.coordinator.options import JobOptions, Setting, Site
from peermv.coordinator.rebalancing import Rebalancer
from peermv.coordinator.report import call_report
from peermv.coordinator.run_order import CrowdedOutError, NoRoomError, Outcome, RunOrder
from peermv.coordinator.scatter_gather import ScatterGather
from peermv.coordinator.supervisor import Supervisor
from peermv.coordinator.survey import Survey
from peermv.coordinator.upload import OnStage
from peermv.coordinator.worker_pool import NoPeersError, WorkerPool, WorkerRecord
from peermv.errors import InputError, JobCancelledError, JobError
from peermv.kernels.cost import vector_seconds
from peermv.links import LinkModel
from peermv.matrices.row_source import RowSource
from peermv.matrices.summary import MatrixSummary
from peermv.partitioning import Partition
from peermv.preconditioners.descriptor import PreconditionerRoomError
from peermv.protocol import messages as m
from peermv.protocol.codec import Letter
from peermv.protocol.contact import PROBES_A_SECOND, Loss
from peermv.protocol.fields import LONGEST_NAME
from peermv.protocol.job_control import JobRecord, JobState
from peermv.protocol.rpc import NETWORK_CHANNEL, Channel
from peermv.protocol.world import PeerId
from peermv.scratch import Scratch
from peermv.solvers.state import SavedState, State

T = TypeVar("T")
Args = TypeVarTuple("Args")

_BALLAST_SHARE = 0.005  # of a matrix that isn't uploaded: about what measuring the links may send
_WARM_LOADING_SHARE = 0.2  # the kernels themselves, once Numba is there
_INTERRUPTED: tuple[JobState, str] = "cancelled", "by its submitter"


class Job:
    """Joins the coordinator's parts, and takes the user's calls one at a time."""

    def __init__(
        self, job_id: str, site: Site, source: RowSource, options: JobOptions, setting: Setting
    ) -> None:
        self.id, self.identity, self.options = job_id, site.identity, options
        self.summary = MatrixSummary(source)
        self.derived: dict[type, Any] = {}  # what drivers keep between calls, until the values change
        world, shaper = site.world.emulating(setting.emulated, 0, setting.link_seed(options))
        self.world = world
        self.progress = CallProgress(world)
        self.last_call = CallCosts()
        self._site, self._setting = site, setting
        self._metrics = metrics = JobMetrics(world.clock, options.trace)
        watch_every_s = max(1.0, len(site.workers()) / PROBES_A_SECOND)
        self._channel = channel = (Channel if setting.world == "real" else CountingChannel)(
            site.rpc, job_id, self, metrics, shaper, watch_every_s, coordinates=True
        )
        channel.scratch = Scratch(on_disk=source.is_large)
        self._pool = pool = WorkerPool(site, setting, channel, options)
        self._admission = admission = Admission(job_id, site, pool)
        self._survey = Survey(channel, site.rpc.channels[NETWORK_CHANNEL], world.clock)
        self.deployment = deployment = Deployment(
            channel, pool, admission, metrics, world.compute, options, self._network_of
        )
        self.products = ScatterGather(
            channel, deployment, metrics, world.compute, options.exchange == "broadcast"
        )
        self._cutter = Cutter(pool, admission, deployment, world.compute, options, setting)
        rebalancer = Rebalancer(world, pool, deployment, options, setting)
        self._supervisor = Supervisor(
            channel,
            pool,
            admission,
            deployment,
            metrics,
            rebalancer,
            world.clock,
            options.checkpoint_interval_s,
        )
        self._handlers: dict[type, Callable[[PeerId, Any], m.Message | None]] = {
            m.Progress: self._supervisor.on_progress,
            m.Compiled: lambda *_: self.progress.count_compiled_kernel(),
            m.Checkpoint: self._supervisor.on_checkpoint,
            m.Failure: deployment.on_complaint,
            m.Locate: self._locate,
        }
        self._turn = asyncio.Lock()
        self._caller: asyncio.Task[Any] | None = None
        self._activity = "distributing"
        self._is_closed = False
        self._ending: tuple[JobState, str] = "done", ""  # should it be closed now, and why
        self._cancellation: str | None = None
        deployment.recut = lambda: self._cutter.cut_again(self.summary.source)
        self._setup = CallCosts()

    @property
    def partition(self) -> Partition:
        return self.deployment.partition

    @property
    def network(self) -> LinkModel:
        """Described or measured. Host 0 is the submitter, and host r + 1 the worker of rank r."""
        return self._network_of(list(self.deployment.portions))

    @property
    def holders(self) -> list[int]:
        """The rank that has each fragment."""
        ranks = {worker.id: rank for rank, worker in enumerate(self.deployment.portions)}
        return [ranks.get(peer, 0) for peer in self.deployment.holders]

    @property
    def takes_code(self) -> bool:
        """Whether all its workers are the user's own processes."""
        return all(worker.takes_code for worker in self._pool.known.values())

    def _network_of(self, workers: Sequence[WorkerRecord]) -> LinkModel:
        """Host i + 1 is `workers[i]`."""
        described = self._setting.network
        if described is None:
            return self._survey.network(workers, self.summary.shape[0])
        return described if described.one_machine else described.select([0, *(one.host for one in workers)])

    async def distribute(self, on_stage: OnStage | None = None) -> None:
        with self._calling("distributing"):
            source, started_s = self.summary.source, self.world.clock()
            await self._pool.recruit_at_least_one()
            if self._setting.network is None:
                job_bytes = source.csr_bytes if source.is_uploaded else int(_BALLAST_SHARE * source.csr_bytes)
                await self._survey.measure(list(self._pool.workers.values()), job_bytes)
            await self._cutter.cut(source)
            self._metrics.note("partition", started_s)
            sending_since_s = self.world.clock()
            if on_stage is not None:
                if source.is_uploaded and source.scratch.on_disk:
                    on_stage("Uploading", 0.0)
                on_stage("Building", 0.0)
            self.deployment.on_stage = on_stage
            await self.deployment.ready()
            self.deployment.on_stage = None
            self._metrics.note("distribute", sending_since_s)
            self._setup = self._metrics.end_call(started_s)

    async def perform(
        self, activity: str, call: Callable[[], Awaitable[T]], on_step: OnStep | None = None
    ) -> T:
        """Make one of the user's calls, after those before it, and keep its costs for `report`."""
        async with self._turn:
            if self._is_closed:
                raise self._closed_error("This distributed matrix is closed. Distribute the matrix again.")
            if self._setting.on_computing is not None:
                self._setting.on_computing()
            started_s = self.world.clock()
            self.progress = progress = CallProgress(self.world, on_step)
            self._metrics.begin_call(lambda: progress.made)
            self.deployment.take_back()
            try:
                with self._calling(activity):
                    result = await call()
                    if not getattr(result, "converged", True):
                        self._ending = "failed", "it didn't converge"
                    return result
            finally:
                self._metrics.note(activity, started_s)
                self.last_call = self._metrics.end_call(started_s)

    @contextmanager
    def _calling(self, activity: str) -> Iterator[None]:
        """Closing the job ends the call. How the last call ended is how the job is listed afterwards."""
        self._activity, self._caller, self._ending = activity, asyncio.current_task(), ("done", "")
        try:
            yield
        except BaseException as error:
            self.deployment.buffers.clear()  # a worker may still write into them
            if self._is_closed:
                raise self._closed_error("The distributed matrix was closed during this call.") from None
            self._ending = ("failed", str(error)) if isinstance(error, Exception) else _INTERRUPTED
            raise
        finally:
            self._activity, self._caller = "idle", None
            self._admission.release()
            if self._is_closed:
                self._free_vectors()

    def _closed_error(self, otherwise: str) -> JobError:
        if self._cancellation is None:
            return JobError(otherwise)
        by = "".join(filter(str.isprintable, self._cancellation))
        return JobCancelledError(f"Job {self.identity.id} was cancelled {by}.")

    async def vacate_if_idle(self) -> None:
        if self._caller is None and not self._is_closed:
            async with self._turn:
                await self.deployment.vacate()

    async def update(self, source: RowSource) -> None:
        """Take new values in the same pattern. If the peers refuse them, the old ones stay."""
        old = self.summary
        self.summary, self.derived = MatrixSummary(source), {}
        self._channel.scratch = Scratch(on_disk=source.is_large)
        self.deployment.change_values(source)
        try:
            await self.deployment.ready()
        except (InputError, NoPeersError):
            self.summary = old
            self.deployment.change_values(old.source)
            raise
        finally:
            (source if self.summary is old else old.source).close()

    async def iterate(self, order: RunOrder, state: State) -> Outcome:
        try:
            return await self._supervisor.iterate(order, state, self.progress)
        except (NoRoomError, PreconditionerRoomError) as error:
            if not self._cutter.was_squeezed:
                raise
            if order.has_fallback:
                raise CrowdedOutError(str(error)) from None
            if not await self._cutter.cut_as_if_alone(self.summary.source):
                raise
        return await self._supervisor.iterate(order, state, self.progress)

    async def last_checkpoint(self) -> SavedState | None:
        """Of the run that is under way, if one is."""
        if (snapshot := self._supervisor.checkpoint) is None:
            return None
        # Workers use shared memory again for a later checkpoint, so that must be read at once.
        if self._channel.shared is not None:
            return snapshot.whole
        return await self.compute(vector_seconds(snapshot.size_bytes // 8, 2), lambda: snapshot.whole)

    @property
    def loading_share(self) -> float:
        """How much of the time to load a preconditioner's code the workers still have to spend."""
        if self._setting.world == "simulated":
            return 0.0
        has_compiled = "csr" not in self.deployment.formats()  # since the workers last told how warm they are
        is_warm = has_compiled or all(one.is_warm for one in self._pool.workers.values())
        return _WARM_LOADING_SHARE if is_warm else 1.0

    async def compute(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        """Run work on the submitter that takes about `cost_s` on the reference machine."""
        started_s = self.world.clock()
        compute = self.world.compute  # nothing tells how long rows take that aren't at hand
        result = await (compute.run if self.summary.source.fits_whole else compute.run_slow)(
            cost_s, function, *args
        )
        self._metrics.add_own_computing(self.world.clock() - started_s)
        return result

    def on_letter(self, source: PeerId, letter: Letter) -> None:
        handler = self._handlers.get(type(letter.message))
        answer: m.Message | None = m.Done() if isinstance(letter.message, m.Inquire) else None
        if handler and letter.epoch == self._channel.epoch and source in self._pool.workers:
            answer = handler(source, letter.message)
        self._channel.answer(source, letter, answer or m.Failure("superseded"))

    def _locate(self, _: PeerId, request: m.Locate) -> m.Located:
        partners = self.deployment.partners
        return m.Located([partners[rank] for rank in set(request.ranks) if rank < len(partners)])

    def on_lost(self, peer: PeerId, loss: Loss) -> None:
        if not self._supervisor.outlasts(peer, loss):
            self.deployment.on_lost(peer, loss)

    def cancel(self, by: str) -> None:
        self._cancellation = by
        self.close()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            if self._caller is not None:
                self._caller.cancel()
                self._ending = _INTERRUPTED
            self._supervisor.forget_last_run()
            self._pool.close()
            self._channel.close()
            self.deployment.buffers.clear()
            self.summary.source.close()
            if self._caller is None:  # otherwise once the call has unwound
                self._free_vectors()
            self._site.on_closed()

    def _free_vectors(self) -> None:
        """The job itself lasts for its report, and then until the cycle collector runs."""
        self.summary, self.derived = MatrixSummary(self.summary.source), {}
        self.deployment.free_index_sets()

    def status(self) -> JobRecord:
        waiting_for, progress = self._admission.waiting_for, self.progress
        state, reason = (
            self._ending if self._is_closed else ("running" if waiting_for is None else "waiting", "")
        )
        return JobRecord(
            *(self.identity.id, self.identity.owner, state, self._site.members.own.id),
            activity="" if self._is_closed else self._activity,
            rows=self.summary.shape[0],
            peers=len(self.deployment.portions),
            iterations=progress.made,
            residual=progress.residual if progress.made else None,
            recoveries=self._metrics.recoveries,
            waiting_for=() if self._is_closed else waiting_for or (),
            reason=reason.encode(errors="replace").decode()[:LONGEST_NAME],
        )

    def trace(self) -> dict[str, Any]:
        return self._metrics.trace(self._pool.known.values())

    def report(self) -> dict[str, Any]:
        """The job, and what its last call cost."""
        return call_report(
            self.last_call,
            self._setup,
            source=self.summary.source,
            deployment=self.deployment,
            pool=self._pool,
            submitter=self._site.members.own,
            setting=self._setting,
            exchange=self.options.exchange,
            why=self._cutter.why,
        )
