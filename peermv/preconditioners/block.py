"""Block Jacobi: each fragment's diagonal block, factored on its peer. It sends nothing."""

import math

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr
from peermv.kernels.cost import NUMBA_LOAD_S
from peermv.linalg import LocalOperator
from peermv.preconditioners.descriptor import (
    Demands,
    Forecast,
    FragmentShape,
    Preconditioner,
    PreconditionerDescriptor,
    PreconditionerError,
    PreconditionerRoomError,
)
from peermv.preconditioners.factors import (
    IMPORT_S,
    ExactFactors,
    Factors,
    IncompleteFactors,
    MatchedFactors,
    Pivoting,
)
from peermv.preconditioners.fill import budget_entries, fits_budget, likely_entries
from peermv.preconditioners.jacobi import require_usable_diagonal
from peermv.preconditioners.matching import match_rows

_SADDLE_SHIFT = 1e-6  # of each row's magnitude
_ROUNDED_SHIFT = 1e-6  # for a singular matrix whose entries, kept to a few digits, leave it indefinite
_NO_ROOM = "The factors of a fragment's block don't fit in a peer's --memory"


class BlockJacobi(Preconditioner):
    """Solves with each fragment's factors."""

    def __init__(self, A: LocalOperator, blocks: list[tuple[slice, Factors]]) -> None:
        self.nbytes = sum(factors.nbytes for _, factors in blocks)
        self._processor = A.processor
        self._blocks = blocks
        self._cost_s = sum(factors.cost_s for _, factors in blocks)

    async def apply(self, r: Array, out: Array) -> None:
        await self._processor.run(self._cost_s, self._solve, r, out)

    def _solve(self, r: Array, out: Array) -> None:
        for rows, factors in self._blocks:
            factors.solve(r[rows], out[rows])


async def build(A: LocalOperator, demands: Demands) -> Preconditioner:
    """A fragment keeps its factors through later solves and epochs, for as long as there is room for them."""
    key, processor, blocks = ("block", demands.symmetric, demands.shift), A.processor, []
    parts = [part for part in A.parts if part.rows.stop > part.rows.start]
    for part in parts:
        kept = part.fragment.derived.pop(key, None)
        part.fragment.derived.clear()
        share = (part.rows.stop - part.rows.start) / len(A.row_map)
        if isinstance(kept, Factors) and kept.nbytes <= share * demands.room_bytes:
            part.fragment.derived[key] = kept
    for part in parts:
        factors = part.fragment.derived.get(key)
        if not isinstance(factors, Factors):
            room_bytes = demands.room_bytes * (part.rows.stop - part.rows.start) / len(A.row_map)
            block = part.fragment.matrix.own_block
            factors = part.fragment.derived[key] = await processor.run_slow(
                0.0, _factor_shifted, block, demands, room_bytes, processor.may_compile
            )
            await processor.run(factors.build_cost_s, lambda: None)  # only now is its cost known
        if demands.dtype not in factors.prepared:
            await processor.run_slow(0.0, factors.prepare, demands.dtype)
        blocks.append((part.rows, factors))
    return BlockJacobi(A, blocks)


def shifted(rows: Csr, shift: float) -> Csr:
    """With this share of the diagonal added."""
    if not shift:
        return rows
    diagonal = rows.diagonal().astype(np.result_type(rows.dtype, np.float64))
    return Csr(rows + scipy.sparse.diags_array(shift * diagonal, shape=rows.shape))


def _factor_shifted(block: Csr, demands: Demands, room_bytes: float, may_compile: bool) -> Factors:
    try:
        return factor(shifted(block, demands.shift), demands.symmetric, room_bytes, may_compile)
    except PreconditionerError as error:
        if not demands.shift or isinstance(error, PreconditionerRoomError):
            raise
    return factor(shifted(block, _ROUNDED_SHIFT), demands.symmetric, room_bytes, may_compile)


def factor(block: Csr, symmetric: bool, room_bytes: float = math.inf, may_compile: bool = True) -> Factors:
    """Exact factors if they fit the budget and the room, or else incomplete ones.

    Unless they must be Hermitian, the rows are matched and scaled first.
    """
    rows, dtype = block.shape[0], np.result_type(block.dtype, np.float64)
    if IncompleteFactors.peak_bytes(rows, block.nnz, dtype.itemsize) > room_bytes:
        raise PreconditionerRoomError(_NO_ROOM)
    block = block.astype(dtype, copy=True)
    block.sum_duplicates()
    block.eliminate_zeros()
    if symmetric:
        require_usable_diagonal(block.diagonal(), symmetric=True)
        return _factor_in_order(block, True, room_bytes, may_compile)
    try:
        return _factor_matched(block, room_bytes, may_compile)
    except PreconditionerError as error:
        if block.diagonal().all() or not block.nnz or isinstance(error, PreconditionerRoomError):
            raise
    # A cut through a saddle-point system leaves singular blocks, and nearby ones precondition it well.
    magnitudes = abs(block).sum(axis=1)
    shift = scipy.sparse.diags_array(np.where(magnitudes, _SADDLE_SHIFT * magnitudes, magnitudes.mean()))
    return _factor_matched(Csr(block + shift), room_bytes, may_compile)


def _factor_matched(block: Csr, room_bytes: float, may_compile: bool) -> Factors:
    try:
        matching = match_rows(block, may_compile)
    except PreconditionerError as error:
        raise PreconditionerError("A fragment's diagonal block is singular") from error
    matched = matching.applied_to(block)
    room_bytes -= matching.nbytes + matched.data.nbytes + matched.indices.nbytes
    factors = _factor_in_order(matched, False, room_bytes, may_compile)
    return MatchedFactors(factors, matching)


def _factor_in_order(block: Csr, symmetric: bool, room_bytes: float, may_compile: bool) -> Factors:
    pivoting = Pivoting.DEFINITE if symmetric else Pivoting.THRESHOLD
    budget = min(budget_entries(block.nnz), ExactFactors.entries_within(room_bytes, block, pivoting))
    if fits_budget(block, int(budget), may_compile):
        return ExactFactors(block, pivoting).require_accuracy(block)
    if not may_compile:
        raise PreconditionerRoomError(_NO_ROOM)
    return IncompleteFactors(block, symmetric=symmetric)


def forecast(shape: FragmentShape) -> Forecast:
    rows, nnz, entries = shape.rows, shape.nnz, likely_entries(shape)
    # Exact blocks leave only the boundaries between fragments to converge.
    share = min(0.8, math.sqrt(shape.coupling))
    if entries <= budget_entries(nnz):
        return Forecast(*ExactFactors.seconds(rows, entries * shape.words), IMPORT_S, share)
    seconds = IncompleteFactors.seconds(rows, nnz * shape.words)
    return Forecast(*seconds, IMPORT_S + NUMBA_LOAD_S, max(share, 0.5))


DESCRIPTOR = PreconditionerDescriptor(
    "block", build, forecast, communicates=False, depends_on_cut=True, automatic=True
)
