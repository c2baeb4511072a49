"""From one level to the next: the prolongator P, the restrictor R, and who owns the rows of Rᴴ A P."""

from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array
from peermv.jit import kernel
from peermv.linalg.rank_matrix import RankMatrix
from peermv.linalg.scatter import Scatter, ids_on
from peermv.linalg.sparse_rows import SparseRows, product, stacked
from peermv.preconditioners.amg.prolongation import smoothed, spectral_radius
from peermv.preconditioners.amg.tentative import Modes, Tentative

LEAST_ROWS = 1500  # of a coarse level on one rank; with fewer, messages would outlast the work
MOST_MERGED = 64  # ranks into one at a time, which bounds its connections


@dataclass(frozen=True, eq=False)
class Coarsening:
    """One rank's part. The columns of P and R are the entries `column_ids` of the next level.

    Both are stored by columns, whose loops are longer than their rows', and so quicker.
    """

    prolongator: SparseRows  # Pᵀ
    restrictor: SparseRows  # Rᵀ, which is often the same
    ghost_rows: SparseRows  # of P, so that the ghosts need no second exchange
    column_ids: Array
    transfer: Scatter
    height: int  # of the next level, on this rank
    span: int  # every so many ranks, one has rows there

    @property
    def nbytes(self) -> int:
        own_bytes = (
            self.prolongator.nbytes + (self.restrictor is not self.prolongator) * self.restrictor.nbytes
        )
        return own_bytes + self.ghost_rows.nbytes + self.column_ids.nbytes

    async def coarse_matrix(self, A: RankMatrix, most_entries: float, P: SparseRows | None) -> RankMatrix:
        """`P` has the rank's rows and the ghosts', if they are still at hand."""

        def multiply() -> SparseRows:
            left = self.restrictor._replace(values=self.restrictor.values.conj())
            right = P or stacked([self.prolongator.transposed(A.height), self.ghost_rows])
            width = len(self.column_ids)
            return product(left, product(A.rows, right, width, most_entries), width, most_entries)

        reach = len(self.restrictor.values) / max(1, A.height)
        terms = await A.processor.run_slow(A.seconds(4 * reach), multiply)
        return await A.summed(terms, self.column_ids, self.height)

    async def coarse_weights(self, A: RankMatrix, weights: Array) -> Array:
        """The diagonal of Rᴴ W R."""
        squares = np.zeros(len(self.column_ids))
        await A.processor.run_slow(A.seconds(0.5), _add_squares, *self.restrictor, weights, squares)
        return await self.moved(squares)

    async def moved(self, own: Array) -> Array:
        """Values for the first of `column_ids`, added up on the ranks that own them."""
        terms, owned = np.zeros(len(self.column_ids), own.dtype), np.empty(self.height, own.dtype)
        terms[: len(own)] = own
        await self.transfer.add_back(terms, owned)
        return owned

    async def moved_modes(self, modes: Modes) -> Modes:
        columns = [await self.moved(column) for column in modes.vectors.T]
        first = self.column_ids[0] if len(modes.nodes) else 0  # keeps different ranks' nodes apart
        return Modes(np.column_stack(columns), await self.moved(modes.nodes + first))


@kernel()
def _add_squares(starts: Array, columns: Array, values: Array, weights: Array, out: Array) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            out[row] += weights[columns[entry]] * abs(values[entry]) ** 2


def next_span(counts: Array, span: int, fine_rows: int) -> int:
    """Neighbouring ranks merge until each has enough rows, and when their borders hinder the aggregates."""
    wanted = -(-len(counts) // max(1, int(counts.sum()) // LEAST_ROWS))
    return span * min(max(-(-wanted // span), 4 if counts.sum() > fine_rows / 2 else 1), MOST_MERGED)


async def coarsen(
    A: RankMatrix,
    tentative: Tentative,
    counts: Array,
    span: int,
    scale: Array,
    lumps: Array,
    mirrored: Array | None,
) -> tuple[Coarsening, SparseRows]:
    """It also gives P by rows. `counts` has each rank's width of `tentative`.

    With `mirrored` values, R is smoothed by Aᴴ.
    """
    rank = A.communicator.rank
    owner = rank - rank % span
    own_ids = ids_on(owner, int(counts[owner:rank].sum()), tentative.width)
    extended, ids = await A.extended(tentative.rows, own_ids, tentative.width)

    def smooth() -> list[SparseRows]:
        radius = None if tentative.coarse_modes is None else spectral_radius(A.rows, scale)
        pairs = [(A.rows.values, lumps)] + (
            [] if mirrored is None else [(mirrored, np.ascontiguousarray(mirrored.real))]
        )
        return [
            smoothed(A.rows._replace(values=values), weak, tentative.is_strong, extended, len(ids), radius)
            for values, weak in pairs
        ]

    reach = len(tentative.rows.values) / max(1, A.height)
    own_rows, *other = await A.processor.run_slow(A.seconds(3 + 3 * reach), smooth)
    by_columns = await A.processor.run_slow(
        0.0, lambda: [one.transposed(len(ids)) for one in (own_rows, *other)]
    )
    P, column_ids = await A.extended(own_rows, ids, tentative.width)
    ghost_rows = P.picked(np.arange(A.height, A.width))
    height = int(counts[rank : rank + span].sum()) if rank == owner else 0
    transfer = await Scatter.planned(A.communicator, column_ids)
    return Coarsening(by_columns[0], by_columns[-1], ghost_rows, column_ids, transfer, height, span), P
