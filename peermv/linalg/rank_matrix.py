"""A square matrix that peers derive and keep in plain rows, with its distributed transpose and product."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from peermv.arrays import Array, selection
from peermv.jit import kernel
from peermv.kernels.cost import product_seconds
from peermv.linalg.communicator import Communicator
from peermv.linalg.halo_plan import consecutive_slices
from peermv.linalg.local_operator import LocalOperator
from peermv.linalg.operator import Processor
from peermv.linalg.row_map import groups
from peermv.linalg.scatter import PLACE_MASK, RANK_SHIFT, Scatter, alone, ids_on, renumbered, with_ids
from peermv.linalg.sparse_rows import SparseRows, adding, product, stacked


@dataclass(frozen=True, eq=False)
class RankMatrix:
    """One rank's `rows`, in double precision. Their columns are the rank's own, and then its ghosts."""

    rows: SparseRows
    column_ids: Array
    halo: Scatter  # fetches the ghosts into a vector's end
    communicator: Communicator
    processor: Processor

    @classmethod
    async def of(cls, A: LocalOperator) -> "RankMatrix":
        communicator, height = A.communicator, len(A.row_map)
        places = consecutive_slices([count for _, count in A.plan.receives], start=height)
        arrive = {rank: place for (rank, _), place in zip(A.plan.receives, places, strict=True)}
        halo = Scatter(communicator, dict(A.plan.sends), arrive)
        ids = ids_on(communicator.rank, 0, places[-1].stop if places else height)
        await halo.fetch(ids, ids)
        rows = await A.processor.run_slow(2 * A.own_cost_s, _joined_rows, A)
        return cls(rows, ids, halo, communicator, A.processor)

    @property
    def height(self) -> int:
        return self.rows.height

    @property
    def width(self) -> int:
        return len(self.column_ids)

    def seconds(self, products: float) -> float:
        """Reference seconds of so many products with these rows."""
        return products * product_seconds(self.height, len(self.rows.values), self.rows.values.itemsize)

    def diagonal(self) -> Array:
        diagonal = np.zeros(self.height, self.rows.values.dtype)
        _find_diagonal(*self.rows, diagonal)
        return diagonal

    def scale_diagonal(self, factor: float) -> None:
        _scale_diagonal(*self.rows, factor)

    def by_itself(self) -> "RankMatrix":
        """For the one rank that has all the rows, which then needs nobody's cooperation."""
        communicator = alone()
        return replace(self, halo=Scatter(communicator, {}, {}), communicator=communicator)

    async def with_ghosts(self, own: Array) -> Array:
        whole = np.empty(self.width, own.dtype)
        whole[: self.height] = own
        await self.halo.fetch(own, whole)
        return whole

    async def mirrored_values(self) -> Array:
        """A[j, i] for each entry A[i, j], or 0 where that isn't stored."""
        pieces = await self.halo.fetch_rows(self.rows, self.column_ids)

        def mirror() -> Array:
            ghost_rows, ids = renumbered(pieces, self.column_ids, self.height)
            transposed = stacked([self.rows, *ghost_rows]).transposed(len(ids))
            mirrored = np.empty_like(self.rows.values)
            _look_up(*self.rows[:2], *transposed, np.zeros(self.width, mirrored.dtype), mirrored)
            return mirrored

        return await self.processor.run_slow(self.seconds(6), mirror)

    async def extended(self, rows: SparseRows, column_ids: Array, ordered: int) -> tuple[SparseRows, Array]:
        """A right factor's `rows` and those for the ghosts. The first `ordered` ids are consecutive."""
        ghost_rows, column_ids = renumbered(await self.halo.fetch_rows(rows, column_ids), column_ids, ordered)
        return stacked([rows, *ghost_rows]), column_ids

    async def summed(self, terms: SparseRows, column_ids: Array, height: int) -> "RankMatrix":
        """The matrix that all ranks' `terms` add up to. Their row i has the id `column_ids[i]`.

        This rank owns `height` rows of it.
        """
        communicator, row_ids = self.communicator, column_ids[: terms.height]
        outgoing: dict[int, Any] = {
            rank: (row_ids[among] & PLACE_MASK, with_ids(terms.picked(selection(among)), column_ids))
            for rank, among in groups(row_ids >> RANK_SHIFT).items()
        }
        arrived = list((await communicator.deliver(outgoing)).values())

        def add() -> tuple[SparseRows, Array]:
            own_ids = ids_on(communicator.rank, 0, height)
            if not arrived:
                return terms.picked(slice(0, 0)), own_ids
            pieces, ids = renumbered([piece for _, piece in arrived], own_ids, height)
            adder = adding(
                np.concatenate([places for places, _ in arrived]), height, single(terms.values.dtype)
            )
            return product(adder, stacked(pieces), len(ids)), ids

        cost_s = 8 * product_seconds(height, sum(len(piece[1]) for _, piece in arrived))
        rows, ids = await self.processor.run_slow(cost_s, add)
        halo = await Scatter.planned(communicator, ids[height:], first=height)
        return RankMatrix(rows, ids, halo, communicator, self.processor)


def single(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.complex64 if dtype.kind == "c" else np.float32)


def _joined_rows(A: LocalOperator) -> SparseRows:
    height, local_ghosts, dtype = len(A.row_map), A.plan.local_ghosts, np.result_type(A.dtype, np.float64)
    column_of_slot = np.concatenate([local_ghosts, height + np.arange(A.plan.pool_size - len(local_ghosts))])
    nnz = sum(part.fragment.matrix.nnz for part in A.parts)
    joined = SparseRows(np.zeros(height + 1, np.uint32), np.empty(nnz, np.uint32), np.empty(nnz, dtype))
    for part in A.parts:
        own, ghost = part.fragment.matrix.own_block, part.fragment.matrix.ghost_block
        ghost_columns = column_of_slot[part.ghost_slots][ghost.entries.indices]
        _join(
            *SparseRows.of(own.indptr, own.indices, own.data.astype(dtype, copy=False)),
            *SparseRows.of(ghost.entries.indptr, ghost_columns, ghost.entries.data.astype(dtype, copy=False)),
            ghost.rows,
            part.rows.start,
            *joined,
        )
    return joined


@kernel()
def _join(
    starts: Array,
    columns: Array,
    values: Array,
    ghost_starts: Array,
    ghost_columns: Array,
    ghost_values: Array,
    ghost_rows: Array,
    first: int,
    out_starts: Array,
    out_columns: Array,
    out_values: Array,
) -> None:
    end, ghost = np.uint64(out_starts[first]), 0
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            out_columns[end], out_values[end] = columns[entry] + first, values[entry]
            end += np.uint64(1)
        if ghost < len(ghost_rows) and ghost_rows[ghost] == row:
            for entry in range(ghost_starts[ghost], ghost_starts[ghost + 1]):
                out_columns[end], out_values[end] = ghost_columns[entry], ghost_values[entry]
                end += np.uint64(1)
            ghost += 1
        out_starts[first + row + 1] = end


@kernel()
def _find_diagonal(starts: Array, columns: Array, values: Array, out: Array) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] == row:
                out[row] = values[entry]
                break


@kernel()
def _scale_diagonal(starts: Array, columns: Array, values: Array, factor: float) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] == row:
                values[entry] *= factor


@kernel()
def _look_up(
    starts: Array,
    columns: Array,
    other_starts: Array,
    other_columns: Array,
    other_values: Array,
    zeros: Array,
    out: Array,
) -> None:
    """Another matrix's values at this one's entries."""
    for row in range(len(starts) - 1):
        for entry in range(other_starts[row], other_starts[row + 1]):
            zeros[other_columns[entry]] = other_values[entry]
        for entry in range(starts[row], starts[row + 1]):
            out[entry] = zeros[columns[entry]]
        for entry in range(other_starts[row], other_starts[row + 1]):
            zeros[other_columns[entry]] = 0
