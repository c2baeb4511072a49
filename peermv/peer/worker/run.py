"""One run of a solver on a worker's rows. The coordinator watches it, and is not on its path."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, cast

import msgspec
import numpy as np

from peermv.arrays import Csr
from peermv.heap import release_freed_memory
from peermv.kernels.cost import vector_seconds
from peermv.linalg import LocalOperator, RowMap
from peermv.linalg.assembly import assemble
from peermv.linalg.communicator import OutOfStepError
from peermv.linalg.own_rows import own_flipped_rows, reordered_rows
from peermv.linalg.plain_data import NotPlainError, pack
from peermv.linalg.validation import require, require_indices
from peermv.peer.worker.worker_metrics import WorkerMetrics
from peermv.planning.workload import run_bytes
from peermv.preconditioners.descriptor import Demands, Preconditioner
from peermv.protocol.messages import Checkpoint, Finished, Message, Progress, Run
from peermv.protocol.shared_memory import Buffers
from peermv.solvers import solver_named
from peermv.solvers.descriptor import Spec
from peermv.solvers.monitor import CONVERGED
from peermv.solvers.own import OwnIterationError, OwnSpec
from peermv.solvers.own_code import AllowedCode
from peermv.solvers.state import SavedState, State

EXPECTED_PRODUCTS = 1000  # of a run's further operators
_LITTERING_BUILD_S = 0.01  # a preconditioner that takes longer leaves much freed memory in the heap


class SolverRun:
    """Steps the solver's generator, reports its progress, and saves its state when all peers agree to."""

    def __init__(
        self,
        request: Run,
        A: LocalOperator,
        metrics: WorkerMetrics,
        buffers: Buffers,
        tell_coordinator: Callable[[Message], None],
    ) -> None:
        self._request, self._A, self._metrics, self._buffers = request, A, metrics, buffers
        self._tell_coordinator = tell_coordinator
        self._solver = solver_named(request.solver)
        self.spec: Spec = msgspec.msgpack.decode(request.spec, type=self._solver.spec)
        vectors = [*request.inputs.values(), *request.state.vectors.values()]
        lengths = len(A.row_map), len(A.column_map)
        require(all(one.ndim and len(one) in lengths for one in vectors), "vector length")
        self._dtype = np.result_type(np.float64, A.dtype, *(vector.dtype for vector in vectors))
        self.state = State.of(request.state)
        request.state.vectors = {}  # so that they are freed once the solver has its own

    @property
    def working_bytes(self) -> int:
        A, matrices = self._A, [rows for _, rows in self._request.matrices.values()]
        return run_bytes(
            self._solver.workspace(self.spec),
            max(len(A.row_map), len(A.column_map)),
            A.plan.entries_moved,
            A.communicator.size,
            self._dtype.itemsize,
            sum(rows.data.size for rows in matrices) + self._request.stand_in_entries,
        )

    def demands(self, room_bytes: int, earlier: Preconditioner | None) -> Demands:
        modes = self._request.modes
        require(modes is None or (modes.ndim == 2 and len(modes) == len(self._A.row_map)), "modes")
        return Demands(self._solver.symmetric, self._dtype, room_bytes, modes, earlier, self._solver.shift)

    async def stand_in(self) -> LocalOperator | None:
        A, places, flip = self._A, self._request.row_places, self._request.flip

        async def assembled(rows: Csr, products: int) -> LocalOperator:
            return await assemble(
                *(rows, A.row_map, A.column_map, A.communicator, A.processor),
                number=1 + len(self._request.matrices),
                products=products,
            )

        operator = A
        if flip:
            operator = await assembled(await own_flipped_rows(A, flip), EXPECTED_PRODUCTS * (places is None))
        if places is not None:
            require_indices(places, A.shape[0], "places of rows")
            require(len(places) == len(A.row_map), "places of rows")
            operator = await assembled(await reordered_rows(operator, places), EXPECTED_PRODUCTS)
        return None if operator is A else operator

    async def finish(
        self, stand_in: LocalOperator | None, M: Preconditioner, allowed: AllowedCode, building_s: float
    ) -> Finished:
        request, state, clock = self._request, self.state, self._metrics.clock
        communicator, inputs = self._A.communicator, request.inputs | await self._more_operators()
        if request.row_sums:
            length = len(self._A.column_map)
            inputs[request.row_sums] = await (stand_in or self._A).multiply(np.ones(length, self._dtype))
        is_own = isinstance(self.spec, OwnSpec)
        if is_own:
            inputs["allowed"] = allowed
        progress, report_at_s, saved_ticket = Progress(request.run, [], []), clock(), 0
        is_littered = self._A.processor.timed and building_s > _LITTERING_BUILD_S
        steps = cast(
            AsyncGenerator[float],
            self._solver.iterate(stand_in or self._A, state, M=M, spec=self.spec, **inputs),
        )
        with np.errstate(all=None if is_own else "ignore"):
            async with aclosing(steps):
                async for residual in steps:
                    state.iteration, state.residual = state.iteration + 1, residual
                    if is_littered:  # only now, since the solver's vectors reuse some of it
                        is_littered = False
                        release_freed_memory(collect=False)
                    if communicator.rank == 0:
                        progress.iterations.append(state.iteration)
                        progress.residuals.append(float(state.residual))
                        if clock() >= report_at_s:
                            self._tell_coordinator(progress)
                            progress = Progress(request.run, [], [])
                            report_at_s = clock() + request.progress_every_s
                    if communicator.tick():
                        await self._roll_call()
                    if communicator.agreed_ticket > saved_ticket and state.ending is None:
                        saved_ticket = communicator.agreed_ticket
                        await self._send_checkpoint(saved_ticket)
        result = await self._saved("result")
        usage = self._metrics.take_usage()
        facts = pack(M.facts()) if communicator.rank == 0 else b""
        ending = state.ending or CONVERGED
        return Finished(result, ending, float(state.residual), progress, usage, facts)

    async def _roll_call(self) -> None:
        try:
            await self._A.communicator.roll_call()
        except OutOfStepError as error:
            if isinstance(self.spec, OwnSpec):  # the function's fault, and not this peer's
                raise OwnIterationError.of(error) from None
            raise

    async def _more_operators(self) -> dict[str, Any]:
        names = sorted(self._request.matrices)
        return {name: await self._assembled(name, number) for number, name in enumerate(names, 1)}

    async def _assembled(self, name: str, number: int) -> LocalOperator:
        A, (size, arrays) = self._A, self._request.matrices[name]
        maps: dict[int, RowMap] = {A.shape[1]: A.column_map, A.shape[0]: A.row_map}
        rows = arrays.checked()
        require(size in maps and arrays.columns in maps and rows.shape[0] == len(maps[size]), "shape")
        return await assemble(
            *(rows, maps[size], maps[arrays.columns], A.communicator, A.processor),
            number=number,
            products=EXPECTED_PRODUCTS,
        )

    async def _send_checkpoint(self, ticket: int) -> None:
        """Two buffers take turns, since the coordinator still needs the checkpoint before."""
        saved = await self._saved(ticket % 2)
        self._tell_coordinator(Checkpoint(self._request.run, ticket, saved, self._metrics.take_usage()))

    async def _saved(self, slot: int | str) -> SavedState:
        try:
            saved = self.state.saved()
        except NotPlainError as error:
            raise OwnIterationError.of(TypeError(f"The state can't be saved: {error}.")) from None

        def copy() -> SavedState:
            vectors = {name: self._buffers.copy((slot, name), one) for name, one in saved.vectors.items()}
            return SavedState(vectors, saved.scalars, saved.iteration)

        entries = sum(vector.size for vector in saved.vectors.values())
        return await self._metrics.run(vector_seconds(entries, 2), copy)
