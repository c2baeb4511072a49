"""Supervising a solver on the peers: checkpoints in the background, and a rollback after trouble."""

import asyncio
import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from peermv.arrays import Array, Selection, count_of
from peermv.coordinator.admission import Admission
from peermv.coordinator.call_progress import CallProgress
from peermv.coordinator.checkpoint_gap import CheckpointGap
from peermv.coordinator.decomposition import Portion
from peermv.coordinator.deployment import Deployment, TryAgainError
from peermv.coordinator.job_metrics import JobMetrics
from peermv.coordinator.long_steps import LongSteps
from peermv.coordinator.outage import Outage
from peermv.coordinator.rebalancing import Move, Rebalancer, restarts_on_a_new_cut
from peermv.coordinator.run_order import NoRoomError, Outcome, RunOrder
from peermv.coordinator.run_room import RunRoom
from peermv.coordinator.snapshot import MisfitError, Snapshot
from peermv.coordinator.tasks import gather_or_cancel
from peermv.coordinator.worker_pool import NoPeersError, WorkerPool, WorkerRecord
from peermv.errors import InputError
from peermv.linalg.fragment import CsrArrays
from peermv.linalg.plain_data import unpack
from peermv.matrices.fingerprint import fingerprint
from peermv.matrices.flipped_rows import Flip
from peermv.protocol.contact import Loss
from peermv.protocol.messages import Checkpoint, Failure, Finished, Progress, Rejoin, Run, Save, Stop
from peermv.protocol.rpc import Channel, PeerLostError, RefusedError
from peermv.protocol.world import PeerId
from peermv.scratch import take
from peermv.solvers import solver_named
from peermv.solvers.descriptor import Spec
from peermv.solvers.own import OwnIterationError, OwnSpec
from peermv.solvers.state import ANSWER, SavedState, State

PROMPT_PROGRESS_S, LAZY_PROGRESS_S = 0.02, 0.2
FREE_RESULTS_AFTER_S = 0.05
MOST_REFUSALS = 3  # of a run for lack of memory, by workers that then say that they have it
MOST_ROLLBACKS = 100  # to one checkpoint, or a run that can't outlast the churn would never end


@dataclass
class _Stretch:
    """A run from one snapshot to the solver's end or the first trouble."""

    number: int
    order: RunOrder
    portions: dict[WorkerRecord, Portion]
    progress: CallProgress
    outage: Outage
    loss_every_s: float  # in the call so far
    ticket: int = 0
    reports: list[tuple[int, float]] = field(default_factory=list)  # since the ticket: iteration and time
    pieces: dict[PeerId, Checkpoint] = field(default_factory=dict)
    complete: asyncio.Event = field(default_factory=asyncio.Event)


class Supervisor:
    """Runs one solver at a time."""

    _snapshot: Snapshot

    def __init__(
        self,
        channel: Channel,
        pool: WorkerPool,
        admission: Admission,
        deployment: Deployment,
        metrics: JobMetrics,
        rebalancer: Rebalancer,
        clock: Callable[[], float],
        checkpoint_interval_s: float | None,
    ) -> None:
        self._interval_s = checkpoint_interval_s  # if the user has set it
        self._channel, self._pool, self._deployment = channel, pool, deployment
        self._metrics, self._rebalancer, self._clock = metrics, rebalancer, clock
        self._admission, self._room = admission, RunRoom(pool, deployment, admission)
        self._run_numbers = itertools.count(1)
        self._stretch: _Stretch | None = None
        self._stopping: asyncio.TimerHandle | None = None
        self._preconditioner_runs: dict[
            object, tuple[int, int]
        ] = {}  # all workers hold it: its run and version

    @property
    def checkpoint(self) -> Snapshot | None:
        return getattr(self, "_snapshot", None)

    def on_progress(self, _: PeerId, message: Progress) -> None:
        if (stretch := self._stretch) and message.run == stretch.number:
            self._deployment.detector.note_progress()
            if stretch.ticket and not stretch.complete.is_set() and message.iterations:
                stretch.reports.append((message.iterations[-1], self._clock()))
            stretch.progress.record(message.iterations, message.residuals)
            self._admission.release()

    def outlasts(self, peer: PeerId, loss: Loss) -> bool:
        """Whether a run is under way that goes on in spite of this loss."""
        stretch = self._stretch
        if stretch is None or self._deployment.alarm.done() or not stretch.outage.excuses(peer, loss):
            return False
        if stretch.ticket and not stretch.complete.is_set():
            self._ask_for_checkpoint(stretch, step=2)  # into the same one of the workers' two buffers
        return True

    def on_checkpoint(self, source: PeerId, message: Checkpoint) -> None:
        if (stretch := self._stretch) and (message.run, message.ticket) == (stretch.number, stretch.ticket):
            pieces, workers = stretch.pieces, stretch.portions
            pieces[source] = message
            if len(pieces) >= len(workers) and all(worker.id in pieces for worker in workers):
                stretch.complete.set()

    async def iterate(self, order: RunOrder, state: State, progress: CallProgress) -> Outcome:
        """Run a solver to its end, through any loss of peers."""
        if order.keep_x and self._interval_s == math.inf:
            raise InputError("A checkpoint file needs checkpoints. Leave it out, or give them an interval.")
        first_iteration, losses_at = state.iteration, dict[int, int]()  # when each checkpoint was first used
        deployment, made_before, last_run, refusals = self._deployment, progress.made, 0, 0
        long_steps, is_own = LongSteps(self._pool), isinstance(order.spec, OwnSpec)
        started_s, losses_before, cuts = self._clock(), self._metrics.recoveries, deployment.cuts

        async def attempt() -> Outcome:
            nonlocal last_run, refusals, order, cuts
            if cuts != deployment.cuts and restarts_on_a_new_cut(order.spec):
                self._keep_only_x()
            cuts = deployment.cuts
            if progress.made > made_before:  # falling back would throw that away
                order = replace(order, has_fallback=False)
            if last_run and deployment.reached[0] == last_run:
                progress.end(deployment.reached[1])
            if is_own:
                long_steps.check(self._snapshot.iteration)
            last_run = next(self._run_numbers)
            losses = self._metrics.recoveries - losses_before
            if losses - losses_at.setdefault(self._snapshot.iteration, losses) >= MOST_ROLLBACKS:
                raise NoPeersError(
                    f"Peers were lost {MOST_ROLLBACKS} times before the run reached another checkpoint. "
                    "Use steadier or fewer peers, or a shorter checkpoint interval."
                )
            loss_every_s = (self._clock() - started_s) / losses if losses else math.inf
            outage = Outage(self._pool, deployment.suspect)
            stretch = _Stretch(last_run, order, deployment.portions, progress, outage, loss_every_s)
            try:
                spec = await self._room.fitted_spec(order, self._vector_type(order).itemsize)
                final, leader = await self._run(stretch, spec)
            except _MoveDueError as due:
                self._make(due.move)
                raise TryAgainError from None
            except RefusedError as refusal:
                if refusal.cause == "preconditioner room":
                    await self._room.on_preconditioner_refused(order, refusal.detail)
                refusals += refusal.cause == "memory"
                if refusal.cause != "memory" or refusals > MOST_REFUSALS:
                    raise
                await self._pool.ask_for_room()
                raise TryAgainError from None
            progress.end(final.iteration)
            self._snapshot = final
            return Outcome(State.of(final.whole), leader.ending, progress.made - made_before, leader.residual)

        self._snapshot = Snapshot.of(state.saved())
        self._rebalancer.begin(order.spec, state.iteration)
        try:
            with self._pool.delivery.expecting_long_steps() if is_own else nullcontext():
                return await deployment.persist(attempt)
        except (NoPeersError, NoRoomError) as error:
            made, lacks_room = progress.made - made_before, isinstance(error, NoRoomError)
            if lacks_room and not made:
                raise
            last = State.of(self._snapshot.whole)
            return Outcome(last, str(error), made, progress.residual, abandoned=True, lacks_room=lacks_room)
        finally:
            kept = self._snapshot.iteration - first_iteration
            self._metrics.redone_iterations += max(0, progress.made - made_before - kept)
            del self._snapshot
            self._rebalancer.end()

    def _vector_type(self, order: RunOrder) -> np.dtype[np.generic]:
        vectors = [*order.inputs.values(), *self._snapshot.whole.vectors.values()]
        return np.result_type(
            np.float64, self._deployment.partition.source.dtype, *(one.dtype for one in vectors)
        )

    async def _run(self, stretch: _Stretch, spec: Spec) -> tuple[Snapshot, Finished]:
        deployment, order, start = self._deployment, stretch.order, self._snapshot.whole
        rows, encoded_spec = deployment.partition.source.shape[0], msgspec.msgpack.encode(spec)
        every_s = PROMPT_PROGRESS_S if stretch.progress.on_step else LAZY_PROGRESS_S
        solver = solver_named(order.solver)
        demands = solver.symmetric, solver.shift, self._vector_type(order)
        modes = None if order.modes is None else fingerprint(order.modes)
        flip = order.flipping.flip if order.flipping else Flip()
        built_for = self._channel.epoch, spec.preconditioner, demands, modes, not order.reordering, flip
        earlier_run, version = self._preconditioner_runs.get(built_for, (0, None))
        preconditioner_run = earlier_run if version == deployment.version else stretch.number
        if order.reordering and version != deployment.version:
            earlier_run = 0  # new values may be matched in another order, and so have another pattern
        self._preconditioner_runs = {}  # until all workers are known to have it
        # The workers keep a stand-in for as long as the preconditioner that they built from it.
        stand_in_lengths = None if preconditioner_run == earlier_run else order.stand_in_lengths
        sent = {name: whole for name, whole in order.inputs.items() if name != order.row_sums}

        async def run_on(worker: WorkerRecord, portion: Portion) -> Finished:
            def own(role: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
                return {
                    name: self._part((worker, role, name), whole, portion.ids_among(len(whole), rows))
                    for name, whole in arrays.items()
                }

            request = Run(
                run=stretch.number,
                version=deployment.version,
                solver=order.solver,
                spec=encoded_spec,
                inputs=own("input", sent),
                row_sums=order.row_sums,
                state=SavedState(own("state", start.vectors), start.scalars, start.iteration),
                progress_every_s=every_s,
                preconditioner_run=preconditioner_run,
                earlier_run=earlier_run,
                modes=order.modes[portion.rows]
                if order.modes is not None and preconditioner_run != earlier_run
                else None,
                matrices={
                    name: (whole.shape[0], CsrArrays.of(whole[portion.ids_among(whole.shape[0], rows)]))
                    for name, whole in order.matrices.items()
                },
            )
            if stand_in_lengths is not None:
                request.flip, request.stand_in_entries = flip, int(stand_in_lengths[portion.rows].sum())
                if order.reordering:
                    request.row_places = self._part((worker, "places"), order.reordering.places, portion.rows)
            finished = await self._result(worker, request)
            self._metrics.add_usage(worker, finished.usage)
            return finished

        self.forget_last_run()
        self._stretch = stretch
        stretch.progress.begin(start.iteration)
        self._metrics.begin_run(stretch.number)
        keeper = asyncio.create_task(self._keep_checkpoints(stretch))
        try:
            runs = (run_on(*one) for one in stretch.portions.items())
            results = await gather_or_cancel(runs, deployment.alarm, keeper)
            # The workers keep their results until told. A next run tells them too, and mustn't wait for this.
            loop = asyncio.get_running_loop()
            self._stopping = loop.call_later(
                FREE_RESULTS_AFTER_S, self._stop, stretch.number, list(stretch.portions)
            )
        except BaseException:
            self._stop(stretch.number, list(stretch.portions))
            raise
        finally:
            stretch.outage.close()
            self._stretch = None
            if not keeper.cancel() and not keeper.cancelled():
                keeper.exception()  # raised above, or too late to matter
        self._preconditioner_runs = {built_for: (preconditioner_run, deployment.version)}
        self._metrics.preconditioner_facts = unpack(results[0].facts)
        stretch.progress.record(results[0].progress.iterations, results[0].progress.residuals)
        return self._joined(stretch, [finished.state for finished in results]), results[0]

    def _stop(self, run: int, workers: Sequence[WorkerRecord]) -> None:
        for worker in workers:
            self._channel.send(worker.id, Stop(run))

    def forget_last_run(self) -> None:
        if self._stopping is not None:
            self._stopping.cancel()

    def _part(self, key: Hashable, whole: Array, ids: Selection) -> Array:
        """Some rows, safe to send. Vectors on disk are the job's own, and don't change during a run."""
        buffers, scratch = self._deployment.buffers, self._deployment.partition.source.scratch
        if not scratch.on_disk:
            return buffers.copy(key, whole[ids])
        shared = buffers.get(key, (count_of(ids), *whole.shape[1:]), whole.dtype)
        if shared is not None:
            return take(whole, ids, shared)
        return scratch.contiguous(scratch.picked(whole, ids), whole.dtype)

    async def _result(self, worker: WorkerRecord, run: Run) -> Finished:
        request: Run | Rejoin = run
        while True:
            try:
                return await self._channel.call(worker.id, request, Finished)
            except PeerLostError:
                if self._deployment.alarm.done():  # the run doesn't outlast this loss
                    raise
                request = Rejoin(run.run)

    def _joined(self, stretch: _Stretch, pieces: Sequence[SavedState]) -> Snapshot:
        try:
            return Snapshot.joined(self._deployment.partition.source, list(stretch.portions.values()), pieces)
        except MisfitError as misfit:
            cause = f"The state can't be saved: {misfit}."
            if isinstance(stretch.order.spec, OwnSpec):
                raise OwnIterationError.of(ValueError(cause)) from None
            raise RefusedError(list(stretch.portions)[misfit.rank].id, Failure("internal", cause)) from None

    async def _keep_checkpoints(self, stretch: _Stretch) -> Exception:
        """Ends only to interrupt the run, with the reason."""
        if self._interval_s == math.inf:
            await asyncio.Event().wait()
        network, rows = (
            self._deployment.network_of(list(stretch.portions)),
            self._deployment.partition.source.shape[0],
        )
        is_shared, progress, started_s = self._channel.shared is not None, stretch.progress, self._clock()
        is_kept = stretch.order.keep_x is not None
        gap = CheckpointGap(network, len(stretch.portions), is_shared, stretch.loss_every_s, is_kept)
        self._rebalancer.restart_window()
        asked_s, width = started_s, solver_named(stretch.order.solver).workspace(stretch.order.spec).width
        while True:
            size_bytes = max(self._snapshot.size_bytes, 2 * 8 * rows * width)
            gap_s = self._interval_s or gap.seconds(size_bytes, asked_s - started_s)
            await asyncio.sleep(asked_s + gap_s - self._clock())
            asked_s = self._clock()
            await self._checkpoint(stretch)
            sent_at_s = (at_s for iteration, at_s in stretch.reports if iteration >= self._snapshot.iteration)
            gap.note_checkpoint(
                self._clock() - next(sent_at_s, self._clock()),
                [piece.usage for piece in stretch.pieces.values()],
            )
            if stretch.order.keep_x and progress.is_keeping_due():
                await progress.keep(stretch.order.keep_x, self._snapshot.vector(ANSWER))
            computing_s = {peer: piece.usage.computing_s for peer, piece in stretch.pieces.items()}
            if move := await self._rebalancer.consider(
                self._snapshot.iteration, progress.residual, computing_s
            ):
                await self._checkpoint(stretch)  # planning took time, and the solver went on
                return _MoveDueError(move)

    def _ask_for_checkpoint(self, stretch: _Stretch, step: int) -> None:
        """The leader passes the ticket on inside a sum, so that all workers save the same step."""
        stretch.ticket += step
        stretch.pieces, stretch.reports = {}, []
        stretch.complete.clear()
        self._channel.send(next(iter(stretch.portions)).id, Save(stretch.number, stretch.ticket))

    async def _checkpoint(self, stretch: _Stretch) -> None:
        self._ask_for_checkpoint(stretch, step=1)
        await stretch.complete.wait()
        for worker in stretch.portions:
            self._metrics.add_usage(worker, stretch.pieces[worker.id].usage)
        self._snapshot = self._joined(
            stretch, [stretch.pieces[worker.id].state for worker in stretch.portions]
        )

    def _make(self, move: Move) -> None:
        self._deployment.assign(move.holders, move.cut)
        self._metrics.count_rebalance()

    def _keep_only_x(self) -> None:
        kept = {name: vector for name, vector in self._snapshot.whole.vectors.items() if name == ANSWER}
        self._snapshot = Snapshot.of(SavedState(kept, b"", self._snapshot.iteration))


class _MoveDueError(Exception):
    """Work should move before the run goes on."""

    def __init__(self, move: Move) -> None:
        self.move = move
