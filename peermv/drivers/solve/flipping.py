"""Solving with the transpose or the adjoint: the same driver, on a runner whose matrix is that one.

The peers make it among themselves, as a stand-in. The submitter makes its own, to plan and to check by.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from peermv.arrays import Array, Csr
from peermv.coordinator.run_order import Flipping, Outcome, RunOrder
from peermv.drivers.arguments import RowSums, require_square, solver_vectors
from peermv.drivers.history import FlippedMatrix, SolveHistory
from peermv.drivers.runner import Runner, require_direct_exchange
from peermv.drivers.solve import SolveResult, solve
from peermv.kernels.cost import product_seconds
from peermv.matrices.fingerprint import equals_its_transpose
from peermv.matrices.flipped_rows import Flip, flipped_rows
from peermv.matrices.summary import MatrixSummary
from peermv.partitioning import Partition
from peermv.solvers.state import State


async def solve_flipped(
    runner: Runner, b: Any, *, transpose: bool = False, conjugate: bool = False, **options: Any
) -> SolveResult:
    """`solve` with its `options`, for the matrix itself unless one of the two is set."""
    if transpose or conjugate:
        rows = require_square(runner.summary, "A solve")
        if not isinstance(b, RowSums):  # a wrong b is refused before any long work
            b = solver_vectors("b", b, rows, runner.summary.scratch)
        runner = await _flipped_runner(runner, bool(transpose), bool(conjugate))
    return await solve(runner, b, **options)


async def _flipped_runner(runner: Runner, transposed: bool, conjugated: bool) -> Runner:
    """`runner` itself, if that leaves the matrix as it is."""
    summary, known = runner.summary, runner.history.flipped
    flip = Flip(transposed, conjugated and summary.dtype.kind == "c")
    if flip and flip not in known:
        cost_s = 10 * product_seconds(summary.rows, summary.source.nnz, summary.dtype.itemsize)
        known[flip] = await runner.compute(cost_s, _flipped_matrix, summary, flip)
    if (matrix := known.get(flip)) is None:
        return runner
    require_direct_exchange(runner, "A solve with the transpose")
    return FlippedRunner(runner, matrix)


class FlippedRunner:
    """A `Runner` whose every run is on the flipped matrix."""

    def __init__(self, runner: Runner, matrix: FlippedMatrix) -> None:
        self.summary, self.history, cut = matrix.summary, matrix.history, runner.partition
        self.partition = Partition(matrix.summary.source, cut.owner, cut.count, cut.method)
        self.exchange, self.seed, self.network = runner.exchange, runner.seed, runner.network
        self.loading_share, self.loaded, self.holders = runner.loading_share, runner.loaded, runner.holders
        self.compute, self.drop_faulty_peers = runner.compute, runner.drop_faulty_peers
        self._runner, self._flipping = runner, matrix.flipping

    async def iterate(self, order: RunOrder, state: State) -> Outcome:
        return await self._runner.iterate(replace(order, flipping=self._flipping), state)


def _flipped_matrix(summary: MatrixSummary, flip: Flip) -> FlippedMatrix | None:
    """None if it is the same matrix to the last bit. A large x magnifies any difference in the residual."""
    source = summary.source
    if flip.transposed and not source.fits_whole and equals_its_transpose(source, flip.conjugated):
        return None
    other = flipped_rows(source, flip)
    if source.fits_whole and _are_equal(source.whole(), other.whole()):
        return None
    lengths = other.scratch.empty(summary.rows, np.int64)
    for rows, found in other.each_block(_row_lengths):
        lengths[rows] = found
    return FlippedMatrix(MatrixSummary(other), Flipping(flip, lengths), SolveHistory())


def _are_equal(one: Csr, other: Csr) -> bool:
    pairs = (one.indptr, other.indptr), (one.indices, other.indices), (one.data, other.data)
    return all(np.array_equal(*pair) for pair in pairs)


def _row_lengths(_: slice, block: Csr) -> Array:
    return np.diff(block.indptr)
