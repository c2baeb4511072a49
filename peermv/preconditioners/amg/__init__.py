"""Algebraic multigrid by smoothed aggregation, built and applied on the peers."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.kernels.cost import NUMBA_LOAD_S, product_seconds, vector_seconds
from peermv.kernels.panels import pack, panel_width, unpack
from peermv.linalg import LocalOperator, Processor
from peermv.linalg.rank_matrix import RankMatrix
from peermv.linalg.sparse_rows import MOST_ENTRIES, TooManyEntriesError
from peermv.preconditioners.amg.balancing import balance_rows
from peermv.preconditioners.amg.coarsening import LEAST_ROWS
from peermv.preconditioners.amg.cycle import PANEL_SHARE, SmoothedLevel
from peermv.preconditioners.amg.hierarchy import Hierarchy
from peermv.preconditioners.amg.rescaling import rescale
from peermv.preconditioners.amg.tentative import finest_modes
from peermv.preconditioners.descriptor import (
    Demands,
    Forecast,
    FragmentShape,
    Preconditioner,
    PreconditionerDescriptor,
    PreconditionerRoomError,
)
from peermv.preconditioners.jacobi import require_usable_diagonal

_BYTES_AN_ENTRY, _BYTES_A_ROW = 36, 160  # while the finest level is coarsened, besides its products
_BYTES_A_PRODUCT_ENTRY = 24
_MOST_GROWTH = 20  # of a product's entries over the finest level's


class Multigrid(Preconditioner):
    """One V-cycle, for the matrix with its rows and its columns multiplied by factors, if there are any."""

    def __init__(
        self,
        hierarchy: Hierarchy,
        row_factors: Array | None,
        column_factors: Array | None,
        processor: Processor,
    ) -> None:
        self._processor = processor
        self._panels: Array | None = None  # of the right-hand sides and of the results
        self.hierarchy, self._row_factors, self._column_factors = hierarchy, row_factors, column_factors
        self.nbytes = sum(level.nbytes for level in hierarchy.levels) + np.asarray(hierarchy.drift).nbytes
        self.nbytes += sum(one.nbytes for one in (row_factors, column_factors) if one is not None)

    async def apply(self, r: Array, out: Array) -> None:
        finest, *below = self.hierarchy.levels
        await finest.solve(r if self._row_factors is None else self._row_factors * r, out, below)
        if self._column_factors is not None:
            out *= self._column_factors

    async def apply_each(self, rs: Sequence[Array], outs: Sequence[Array]) -> None:
        if len(rs) == 1:
            await self.apply(rs[0], outs[0])
            return
        run, shape = self._processor.run, (2, len(rs[0]), panel_width(len(rs)))
        finest, *below = self.hierarchy.levels
        if self._panels is None:
            await self._processor.run_slow(0.0, self._compile_for_panels, rs[0].dtype)
        if self._panels is None or self._panels.shape != shape:
            self.forget_columns()
            self._panels = np.empty(shape, rs[0].dtype)
        b, x = self._panels
        copying_s = vector_seconds(b.size, 2, b.itemsize)
        await run(copying_s, pack, rs, b)
        if self._row_factors is not None:
            await run(copying_s, np.multiply, b, self._row_factors[:, None], b)
        await finest.solve(b, x, below)
        if self._column_factors is not None:
            await run(copying_s, np.multiply, x, self._column_factors[:, None], x)
        await run(copying_s, unpack, x, outs)

    def _compile_for_panels(self, dtype: np.dtype[Any]) -> None:
        pack([np.empty(0, dtype)], none := np.empty((0, 1), dtype))
        unpack(none, [np.empty(0, dtype)])
        if isinstance(finest := self.hierarchy.levels[0], SmoothedLevel):
            finest.compile(for_panels=True)

    def forget_columns(self) -> None:
        self._panels = None
        for level in self.hierarchy.levels:
            level.forget_columns()

    def facts(self) -> dict[str, Any]:
        sizes = self.hierarchy.sizes
        return {"levels": sizes, "complexity": sum(size["nnz"] for size in sizes) / max(1, sizes[0]["nnz"])}


async def build(A: LocalOperator, demands: Demands) -> Preconditioner:
    nnz, words = sum(part.fragment.matrix.nnz for part in A.parts), 1 + (A.dtype.kind == "c")
    left_bytes = demands.room_bytes - words * (_BYTES_AN_ENTRY * nnz + _BYTES_A_ROW * len(A.row_map))
    most_entries = left_bytes / (words * _BYTES_A_PRODUCT_ENTRY)
    no_room = "Multigrid doesn't fit in a peer's --memory"
    if not A.processor.may_compile or most_entries < nnz / 2 or nnz > MOST_ENTRIES:
        raise PreconditionerRoomError(no_room)
    matrix = await RankMatrix.of(A)
    turns = await A.processor.run_slow(matrix.seconds(1), _turn_rows, matrix, demands.symmetric)
    if demands.shift:
        await A.processor.run_slow(matrix.seconds(1), matrix.scale_diagonal, 1 + demands.shift)
    modes = await finest_modes(A, demands.modes)
    units = None if modes else await rescale(matrix)
    balance = None if modes or demands.symmetric else await balance_rows(matrix)
    hierarchy = Hierarchy(demands, min(most_entries, _MOST_GROWTH * max(nnz, 10**6)))
    earlier = demands.earlier.hierarchy if isinstance(demands.earlier, Multigrid) else None
    is_kept = earlier is not None and earlier.dtype == matrix.rows.values.dtype
    building = hierarchy.build(matrix, modes, earlier if is_kept else None)
    del matrix, modes  # so that they are freed once the next level exists
    try:
        await building
    except TooManyEntriesError:
        raise PreconditionerRoomError(
            "The coarse levels of multigrid fill in too much, or outgrow a peer's --memory"
        ) from None
    if isinstance(finest := hierarchy.levels[0], SmoothedLevel):
        await A.processor.run_slow(0.0, finest.compile)
    row_factors = [one for one in (turns, units, balance) if one is not None]
    return Multigrid(hierarchy, reduce(np.multiply, row_factors) if row_factors else None, units, A.processor)


def _turn_rows(matrix: RankMatrix, symmetric: bool) -> Array | None:
    """Multiply each row by what makes its diagonal positive, and return those factors if there are any."""
    rows, diagonal = matrix.rows, matrix.diagonal()
    if diagonal.dtype.kind == "f" and diagonal.min(initial=1) > 0:
        return None
    is_filled = rows.as_scipy(matrix.width).count_nonzero(axis=1) > 0 if not diagonal.all() else slice(None)
    require_usable_diagonal(diagonal[is_filled], symmetric=symmetric)
    turns: Array = np.where(diagonal == 0, 1, np.sign(diagonal.real if symmetric else diagonal.conj()))
    rows.values[...] *= np.repeat(turns, np.diff(rows.starts))
    return turns


def forecast(shape: FragmentShape) -> Forecast:
    product_s = product_seconds(shape.rows, shape.nnz, round(8 * shape.words))
    halo_bytes, row_entries = 8 * shape.words * shape.coupling * shape.rows, shape.nnz / max(shape.rows, 1)
    merged_rows = min(2 * LEAST_ROWS, shape.matrix_rows / 4)  # of the first level that one rank holds alone
    return Forecast(
        build_s=10e-3 + 70 * product_s,
        apply_s=1e-4 + 5 * product_s,
        start_s=NUMBA_LOAD_S,
        iteration_share=0.2,
        most_iterations=15,
        build_delays=20,
        build_bytes=16 * row_entries * halo_bytes,  # the borders' rows of P and of the coarse matrices
        apply_bytes=6 * halo_bytes,  # three exchanges a level, whose borders halve
        build_gathered_bytes=8 * (1 + shape.words) * 4 * row_entries * merged_rows,
        apply_gathered_bytes=2 * 8 * shape.words * merged_rows,
    )


DESCRIPTOR = PreconditionerDescriptor(
    "amg",
    build,
    forecast,
    exchanges=8,
    solvers=("fcg", "gmres", "bicgstab"),
    takes_modes=True,
    column_vectors=5,
    column_share=PANEL_SHARE,
    suits_indefinite=False,
    automatic=True,
)
