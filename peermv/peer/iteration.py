"""One run of a solver on a worker's share. The coordinator watches it, and is not on its path."""

from collections.abc import Awaitable, Callable

import numpy as np

from peermv.arrays import Array
from peermv.kernels.cost import vector_seconds
from peermv.peer.exchange import Exchange
from peermv.peer.fragment import require
from peermv.peer.share import Share, SharePreconditioner
from peermv.peer.stopwatch import Stopwatch
from peermv.protocol.messages import Checkpoint, Finished, Message, Progress, Run
from peermv.protocol.shared_memory import Buffers
from peermv.solvers import Solver, State, create_solver


class PeerSpace:
    """The solver's view of the job: this worker's rows, with the neighbours behind `multiply` and sums."""

    _preconditioner: SharePreconditioner

    def __init__(self, share: Share, exchange: Exchange, stopwatch: Stopwatch, threads: int) -> None:
        self.size = share.wire.size
        self.row_ids = share.own_ids
        self.threads = threads
        self.compiled = any(fragment.matrix.compiled for fragment in share.fragments)
        self.preconditioner = "none"
        self.scaling: Array | None = None
        self.compute = stopwatch.run
        self._share = share
        self._exchange = exchange
        self._stopwatch = stopwatch
        neighbours = list(zip(share.wire.neighbours, share.halos, strict=True))
        self._sends = [(one.member.id, one.send) for one, _ in neighbours if len(one.send)]
        self._receives = [(one.member.id, halo) for one, halo in neighbours if one.receive_count]
        self._pool: Array = np.empty(0, bool)

    async def use_preconditioner(self, name: str, symmetric: bool, dtype: np.dtype[np.generic]) -> None:
        self._preconditioner = await self._share.preconditioner(name, symmetric, dtype)
        self.preconditioner, self.scaling = name, self._preconditioner.scaling

    async def multiply(self, x: Array, out: Array) -> None:
        share = self._share
        if x.dtype != self._pool.dtype:
            share.require_vectors(x, share.own_count)
            await share.prepare(x.dtype)
            self._pool = np.empty(share.pool_size, x.dtype)
        for peer, entries in self._sends:
            self._exchange.send_halo(peer, x.take(entries))
        await self.compute(share.own_cost_s, share.multiply_own, x, out)
        halos = await self._stopwatch.waiting(
            "wait for halos", self._exchange.receive_halos(len(self._receives))
        )
        for peer, place in self._receives:
            self._pool[place] = halos[peer]
        if share.pool_size:
            await self.compute(share.ghost_cost_s, share.add_ghosts, x, self._pool, out)

    async def multiply_transposed(self, x: Array, out: Array) -> None:
        share = self._share
        await share.prepare(x.dtype)
        pool = await self.compute(share.own_cost_s + share.ghost_cost_s, share.multiply_transposed, x, out)
        for peer, place in self._receives:
            self._exchange.send_halo(peer, pool[place])
        halos = await self._stopwatch.waiting(
            "wait for halos", self._exchange.receive_halos(len(self._sends))
        )
        for peer, entries in self._sends:
            out[entries] += halos[peer]

    async def precondition(self, r: Array, out: Array) -> None:
        await self.compute(self._preconditioner.cost_s, self._preconditioner.apply, r, out)

    def start_sum(self, values: Array) -> Awaitable[Array]:
        return self._stopwatch.waiting("wait for a sum", self._exchange.start_sum(values))

    async def prepare(self, function: Callable[[], object]) -> None:
        await self._stopwatch.run_slow(0.0, function)


class Iteration:
    def __init__(
        self,
        request: Run,
        space: PeerSpace,
        exchange: Exchange,
        stopwatch: Stopwatch,
        tell_coordinator: Callable[[Message], None],
        buffers: Buffers,
    ) -> None:
        self.reached = request.state.iteration
        self._request = request
        self._space = space
        self._exchange = exchange
        self._stopwatch = stopwatch
        self._tell_coordinator = tell_coordinator
        self._buffers = buffers

    async def finish(self, matrix_dtype: np.dtype[np.generic]) -> Finished:
        request, clock = self._request, self._stopwatch.clock
        vectors = [*request.inputs.values(), *request.state.vectors.values()]
        require(all(one.ndim and len(one) == len(self._space.row_ids) for one in vectors), "vector length")
        dtype = np.result_type(np.float64, matrix_dtype, *(vector.dtype for vector in vectors))
        await self._space.use_preconditioner(request.spec.preconditioner, request.spec.symmetric, dtype)
        solver = create_solver(request.spec, self._space, request.inputs)
        await solver.start(request.state)
        progress = Progress(request.run, [], [])
        report_at_s, saved_ticket = clock(), 0
        while solver.ending is None:
            await solver.step()
            self.reached = solver.iteration
            if request.leader:
                progress.iterations.append(solver.iteration)
                progress.residuals.append(float(solver.residual))
                if clock() >= report_at_s:
                    self._tell_coordinator(progress)
                    progress, report_at_s = Progress(request.run, [], []), clock() + request.progress_every_s
            if self._exchange.agreed_ticket > saved_ticket and solver.ending is None:
                saved_ticket = self._exchange.agreed_ticket
                await self._save(solver, saved_ticket)
        result = await self._copy(solver, "result")
        return Finished(result, solver.ending, float(solver.residual), progress, self._stopwatch.take_usage())

    async def _save(self, solver: Solver, ticket: int) -> None:
        """Two buffers take turns, since the coordinator still needs the checkpoint before."""
        state = await self._copy(solver, ticket % 2)
        self._tell_coordinator(Checkpoint(self._request.run, ticket, state, self._stopwatch.take_usage()))

    async def _copy(self, solver: Solver, slot: int | str) -> State:
        state = solver.state()

        def copy() -> State:
            vectors = {
                name: self._buffers.copy((slot, name), vector) for name, vector in state.vectors.items()
            }
            return State(
                vectors, {name: value.copy() for name, value in state.scalars.items()}, state.iteration
            )

        entries = sum(vector.size for vector in state.vectors.values())
        return await self._stopwatch.run(vector_seconds(entries, 2), copy)
