"""Exact factors of the whole matrix, on the peer with the most room. A use is one gather and one scatter."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from peermv.arrays import Array, Csr
from peermv.linalg import LocalOperator
from peermv.linalg.own_rows import joined_rows, own_rows, start_ghost_ids
from peermv.preconditioners.descriptor import (
    Demands,
    Forecast,
    FragmentShape,
    Preconditioner,
    PreconditionerDescriptor,
    PreconditionerError,
    PreconditionerRoomError,
)
from peermv.preconditioners.factors import IMPORT_S, ExactFactors, Factors, MatchedFactors, Pivoting
from peermv.preconditioners.fill import fits_budget, has_dense_rows, likely_entries
from peermv.preconditioners.jacobi import require_usable_diagonal
from peermv.preconditioners.matching import match_rows

_SUBJECT = "The matrix"
_NO_ROOM = "The matrix's exact factors don't fit in any peer's --memory"
_MOST_ENTRIES = 2**30  # SuperLU counts them in 32 bits
_COPIES = 7  # of each entry and its index, while the rows are gathered, matched and ordered
_VECTORS = 6  # whole ones, in a use
_STABLE = 1e-9  # a backward error that a step or two of refinement removes


class WholeFactors(Preconditioner):
    """The peer `holder` has the `factors`, and knows the ids of the rows of each rank."""

    def __init__(
        self, A: LocalOperator, holder: int, factors: Factors | None, ids: dict[int, Array], entries: int
    ) -> None:
        self._communicator, self._processor, self._size = A.communicator, A.processor, A.shape[0]
        self._holder, self._factors, self._ids, self._entries = holder, factors, ids, entries
        self.nbytes = factors.nbytes + _VECTORS * 16 * self._size if factors else 0

    async def apply(self, r: Array, out: Array) -> None:
        await self.apply_each([r], [out])

    async def apply_each(self, rs: Sequence[Array], outs: Sequence[Array]) -> None:
        exchange, waiting = self._communicator.start_exchange, self._processor.waiting
        count, holder, ids = len(rs), self._holder, self._ids
        if self._factors is None:
            await exchange([(holder, np.concatenate(rs))], ())
            own = (await waiting("wait for the factors", exchange((), [holder])))[holder].reshape(count, -1)
        else:
            others = [rank for rank in ids if rank != holder]
            pieces = await waiting("wait for halos", exchange((), others))
            parts = {rank: piece.reshape(count, -1) for rank, piece in pieces.items()} | {holder: rs}
            results = {rank: np.empty((count, len(ids[rank])), rs[0].dtype) for rank in ids}
            await self._processor.run(count * self._factors.cost_s, self._solve_each, parts, results)
            await exchange([(rank, results[rank]) for rank in others], ())
            own = results[holder]
        for out, result in zip(outs, own, strict=True):
            out[:] = result

    def _solve_each(self, parts: dict[int, Any], results: dict[int, Array]) -> None:
        """Both have each rank's rows of each vector."""
        assert self._factors is not None
        whole_r, whole = np.empty((2, self._size), results[self._holder].dtype)
        for column in range(len(results[self._holder])):
            for rank, ids in self._ids.items():
                whole_r[ids] = parts[rank][column]
            self._factors.solve(whole_r, whole)
            for rank, ids in self._ids.items():
                results[rank][column] = whole[ids]

    def facts(self) -> dict[str, Any]:
        return {"factor_entries": self._entries}


async def build(A: LocalOperator, demands: Demands) -> Preconditioner:
    communicator, processor, size = A.communicator, A.processor, A.shape[0]
    ghost_ids = start_ghost_ids(A)
    own_nnz = sum(part.fragment.matrix.nnz for part in A.parts)
    rooms, nnz = (await communicator.gather(np.array([demands.room_bytes, own_nnz], np.float64))).T
    holder, entry_bytes = int(rooms.argmax()), np.result_type(A.dtype, np.float64).itemsize + 8
    room_bytes, halos = rooms[holder] - _VECTORS * 16 * size, await ghost_ids
    if _COPIES * entry_bytes * nnz.sum() > room_bytes or (2 * entry_bytes * nnz > rooms).any():
        raise PreconditionerRoomError(_NO_ROOM)
    rows = await processor.run_slow(10 * A.own_cost_s, own_rows, A, halos)
    pieces = await communicator.deliver({holder: (A.row_map.ids, rows.indptr, rows.indices, rows.data)})
    del rows
    ids, factors = {rank: piece[0] for rank, piece in pieces.items()}, None
    verdicts: dict[int, int | str | None] = {}
    if communicator.rank == holder:
        verdict: int | str | None  # the factors' entries, why there are none, or None for lack of room
        try:
            factors = await processor.run_slow(
                0.0,
                lambda: factor(_joined(pieces, size), demands.symmetric, room_bytes, processor.may_compile),
            )
            await processor.run(factors.build_cost_s, lambda: None)  # only now is its cost known
            verdict = factors.entries
        except PreconditionerRoomError:
            verdict = None
        except PreconditionerError as error:
            verdict = str(error)
        verdicts = dict.fromkeys(range(communicator.size), verdict)
    verdict = (await communicator.deliver(verdicts))[holder]
    if verdict is None:
        raise PreconditionerRoomError(_NO_ROOM)
    if isinstance(verdict, str):
        raise PreconditionerError(verdict)
    return WholeFactors(A, holder, factors, ids, verdict)


def _joined(pieces: dict[int, Any], size: int) -> Csr:
    """The whole matrix, in its own order. It empties `pieces`."""
    listed = list(pieces.values())
    pieces.clear()
    whole = joined_rows(listed, size)
    whole.eliminate_zeros()
    whole.data = whole.data.astype(np.result_type(whole.dtype, np.float64), copy=False)
    return whole


def factor(matrix: Csr, symmetric: bool, room_bytes: float = math.inf, may_compile: bool = True) -> Factors:
    """Pivots stay on the matched diagonal, where their fill is known beforehand, unless that is unstable."""

    def fits(pivoting: Pivoting) -> bool:
        budget = min(_MOST_ENTRIES, ExactFactors.entries_within(room_bytes, matrix, pivoting))
        return fits_budget(matrix, int(budget), may_compile)

    if symmetric:
        require_usable_diagonal(matrix.diagonal(), symmetric=True)
        if not fits(Pivoting.DEFINITE):
            raise PreconditionerRoomError(_NO_ROOM)
        return ExactFactors(matrix, Pivoting.DEFINITE, _SUBJECT).require_accuracy(matrix)
    matching = match_rows(matrix, may_compile)
    matrix = matching.applied_to(matrix)
    room_bytes -= matching.nbytes + matrix.data.nbytes + matrix.indices.nbytes
    if not fits(Pivoting.STATIC):
        raise PreconditionerRoomError(_NO_ROOM)
    factors = ExactFactors(matrix, Pivoting.STATIC, _SUBJECT)
    refinements = 2 * has_dense_rows(matrix)  # a pivot from such a row would fill all that follows
    if not factors.backward_error(matrix, refinements) <= _STABLE and fits(Pivoting.PARTIAL):
        del factors
        factors = ExactFactors(matrix, Pivoting.PARTIAL, _SUBJECT)
    return MatchedFactors(factors, matching)


def forecast(shape: FragmentShape) -> Forecast:
    """For the shape of the whole matrix."""
    return Forecast(*ExactFactors.seconds(shape.rows, likely_entries(shape) * shape.words), IMPORT_S, 0.0)


DESCRIPTOR = PreconditionerDescriptor("lu", build, forecast, exchanges=2, solvers=("gmres",))
