"""A job without sockets, for the drivers and the solvers."""

import copy
from functools import partial

import msgspec
import numpy as np

from peermv.coordinator.run_order import Outcome
from peermv.coordinator.snapshot import Snapshot
from peermv.drivers.history import SolveHistory
from peermv.linalg.assembly import assemble
from peermv.links import LOCAL
from peermv.matrices import as_csr
from peermv.matrices.summary import MatrixSummary
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import Demands
from peermv.solvers import solver_named
from peermv.solvers.state import State
from tests.linalg.ranks import Spread, contiguous
from tests.matrices.sources import InPieces


class Watched(InPieces):
    """Only the ordering and the matching of a matrix that isn't definite may read it whole."""

    was_read_whole = False

    def whole(self):
        self.was_read_whole = True
        return self.rows(slice(0, self.shape[0]))


class MemoryRunner:
    """After `interrupt_at` iterations it saves the state, and resumes under `next_owner` or gives up."""

    def __init__(self, matrix, fragments=2, *, network=LOCAL, compiled=False, exchange="direct", seed=0):
        self.matrix = as_csr(matrix, copy=True)
        self.summary = MatrixSummary(Watched(self.matrix))
        self.network, self.compiled, self.exchange, self.seed = network, compiled, exchange, seed
        rows = self.matrix.shape[0]
        self.place(contiguous(rows, min(fragments, rows)) if np.isscalar(fragments) else fragments)
        self.fault = None  # spoils the first holder's products, until it is dropped
        self.interrupt_at = self.next_owner = None
        self.specs, self.delays, self.probes = [], 0, 0
        self.loading_share, self.loaded, self.history = 1.0, frozenset(), SolveHistory()

    def place(self, owner):
        self.spread = Spread(self.matrix, owner)
        self.partition, self.holders = self.spread.partition, list(range(len(self.spread.operators)))
        for A in self.spread.operators:
            A.compiled = self.compiled
        first = self.spread.operators[0]
        first._multiply = partial(self._spoiled, first._multiply)
        first._multiply_adjoint = partial(self._spoiled, first._multiply_adjoint)

    async def _spoiled(self, multiply, x, out, *other):
        await multiply(x, out, *other)
        if self.fault:
            self.fault(out)

    async def iterate(self, order, state):
        solver = solver_named(order.solver)
        spec = msgspec.msgpack.decode(msgspec.msgpack.encode(order.spec), type=solver.spec)
        self.specs.append(spec)
        first = state.iteration
        ending, residual, state = await self._run(solver, spec, order, state)
        if ending is None:
            self.interrupt_at = None
            if self.next_owner is None:
                return Outcome(state, "No peer is left.", state.iteration - first, residual, True)
            self.place(self.next_owner)
            ending, residual, state = await self._run(solver, spec, order, state)
        return Outcome(state, ending, state.iteration - first, residual)

    async def _run(self, solver, spec, order, start):
        inputs, modes = order.inputs, {} if order.modes is None else {0: order.modes}
        spread, delays_before, saved = self.spread, self.spread.delays, start.saved()
        if order.reordering:
            stand_in = self.matrix[np.argsort(order.reordering.places)]
            spread, delays_before = Spread(stand_in, self.partition.owner), 0
        dtype = np.result_type(self.summary.dtype, *inputs.values(), *saved.vectors.values())

        async def hold(A):
            maps = {one.size: one for one in (A.column_map, A.row_map)}

            def own(vectors):
                parts = {name: vector[maps[len(vector)].ids] for name, vector in vectors.items()}
                for part in parts.values():
                    part.flags.writeable = False
                return parts

            M = await preconditioner_named(spec.preconditioner).build(
                A, Demands(solver.symmetric, dtype, modes=own(modes).get(0), shift=solver.shift)
            )
            given = own(inputs)
            for number, (name, matrix) in enumerate(order.matrices.items(), 1):
                where = A.row_map, A.column_map, A.communicator, A.processor
                given[name] = await assemble(matrix[A.row_map.ids], *where, number=number, products=1)
            state = State(start | own(saved.vectors), start.iteration)
            with np.errstate(all="ignore"):
                async for residual in solver.iterate(A, state, M=M, spec=spec, **given):
                    state.iteration, state.residual = state.iteration + 1, residual
                    if state.iteration == self.interrupt_at and state.ending is None:
                        return None, state.residual, copy.deepcopy(state.saved())
            return state.ending or "converged", state.residual, state.saved()

        endings, residuals, pieces = zip(*await spread.on_operators(hold), strict=True)
        assert (
            len(
                {
                    (*one, piece.iteration)
                    for *one, piece in zip(endings, map(repr, residuals), pieces, strict=True)
                }
            )
            == 1
        )
        self.delays += spread.delays - delays_before
        whole = Snapshot.joined(self.summary.source, spread.portions, pieces).whole
        return endings[0], residuals[0], State.of(whole)

    async def drop_faulty_peers(self):
        self.probes += 1
        was_faulty, self.fault = self.fault is not None, None
        return was_faulty

    async def compute(self, cost_s, function, *args):
        return function(*args)
