"""A solver that runs on the submitter, with every product sent to the peers: the `star` baselines."""

from collections.abc import Awaitable
from typing import TypeVar

import numpy as np

from peermv.arrays import Array
from peermv.coordinator.job import Job
from peermv.coordinator.run_order import Outcome, RunOrder
from peermv.coordinator.worker_pool import NoPeersError
from peermv.errors import InputError
from peermv.kernels.cost import ROWS_THAT_REPAY_FUSING
from peermv.linalg import Operator, RowMap
from peermv.linalg.scatter import alone
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import Demands, Form, Preconditioner
from peermv.protocol.world import Compute
from peermv.solvers import solver_named
from peermv.solvers.monitor import CONVERGED
from peermv.solvers.state import ANSWER, State

T = TypeVar("T")


class _Submitter:
    """The processor of a solver that has all rows to itself."""

    threads, may_compile = 1, True

    def __init__(self, compute: Compute) -> None:
        self.timed, self.run, self.run_slow = compute.timed, compute.run, compute.run_slow

    def waiting(self, what: str, awaited: Awaitable[T]) -> Awaitable[T]:
        return awaited


class CentralOperator(Operator):
    """A job's whole square matrix, as the submitter multiplies by it."""

    def __init__(self, job: Job) -> None:
        rows = job.summary.rows
        self.row_map = self.column_map = RowMap(rows, np.arange(rows))
        self.communicator, self.processor = alone(), _Submitter(job.world.compute)
        self.dtype, self.compiled = job.summary.source.dtype, rows >= ROWS_THAT_REPAY_FUSING
        self._job = job

    def diagonal(self) -> Array:
        return self._job.summary.diagonal

    def row_magnitudes(self) -> Array:
        return np.array(self._job.summary.row_magnitudes)

    async def _multiply(self, x: Array, out: Array) -> None:
        await self._job.products.multiply(x, "plain", out)

    async def _multiply_adjoint(self, y: Array, out: Array) -> None:
        await self._job.products.multiply(y, "adjoint", out)


class RemotePreconditioner(Preconditioner):
    """One that lives with the fragments, so that each use is a round trip."""

    def __init__(self, job: Job, name: str, symmetric: bool) -> None:
        self._job, self._name, self._symmetric = job, name, symmetric

    async def apply(self, r: Array, out: Array) -> None:
        await self._job.products.precondition(r, out, self._name, self._symmetric)


async def iterate_centrally(job: Job, order: RunOrder, start: State) -> Outcome:
    """The state never leaves the submitter, so a lost peer costs one product."""
    solver, descriptor = solver_named(order.solver), preconditioner_named(order.spec.preconditioner)
    if descriptor.communicates:
        raise InputError(f"The preconditioner {descriptor.name} needs the exchange direct.")
    A, progress = CentralOperator(job), job.progress
    M: Preconditioner = RemotePreconditioner(job, descriptor.name, solver.symmetric)
    if descriptor.form != Form.GENERAL:
        M = await descriptor.build(A, Demands(solver.symmetric, job.summary.dtype))
    state, is_abandoned = State(start, start.iteration), False
    progress.begin(state.iteration)
    try:
        with np.errstate(all="ignore"):
            async for residual in solver.iterate(A, state, M=M, spec=order.spec, **order.inputs):
                state.iteration, state.residual = state.iteration + 1, residual
                progress.record([state.iteration], [state.residual])
                if order.keep_x and progress.is_keeping_due() and state.ending is None:
                    await progress.keep(order.keep_x, state.saved().vectors[ANSWER].copy())
    except NoPeersError as error:
        state.ending, is_abandoned = str(error), True
    final = start if is_abandoned and state.iteration == start.iteration else State.of(state.saved())
    return Outcome(
        final, state.ending or CONVERGED, progress.end(state.iteration), state.residual, is_abandoned
    )
