"""A peer's rows, and the overlap: those of its neighbours that lie within a few steps of them."""

from collections.abc import Awaitable, Callable, Mapping

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr
from peermv.kernels.cost import product_seconds
from peermv.linalg import LocalOperator
from peermv.linalg.halo_plan import consecutive_slices
from peermv.linalg.plain_data import pack, unpack

DEEPEST_OVERLAP = 10
_MOST_LENT = (
    0.6  # of a peer's rows to one neighbour; an overlap that ends at the next border doubles the iterations
)


class Borrowing:
    """Which of this peer's rows it `lends` to each rank, and how many it `borrows` from each."""

    def __init__(self, A: LocalOperator, lends: Mapping[int, Array], borrows: Mapping[int, int]) -> None:
        self._A, self._lends = A, lends
        self._places = dict(zip(borrows, consecutive_slices(list(borrows.values())), strict=True))
        self.count = sum(borrows.values())

    @classmethod
    def of_halo(cls, A: LocalOperator) -> "Borrowing":
        return cls(A, dict(A.plan.sends), dict(A.plan.receives))

    async def entries(self, own: Array) -> Array:
        """The borrowed entries of a vector, or of a block with one in each column."""
        return await self.start_entries(own)()

    def start_entries(self, own: Array) -> Callable[[], Awaitable[Array]]:
        """Send this peer's share of `entries` at once. The call that it returns waits for the rest."""
        arriving = self._exchange([(rank, own[rows]) for rank, rows in self._lends.items()], self._places)

        async def finish() -> Array:
            arrived = await arriving
            parts = (arrived[rank].reshape(-1, *own.shape[1:]) for rank in self._places)
            return np.concatenate([own[:0], *parts])

        return finish

    async def give_back(self, borrowed: Array, own: Array) -> None:
        """The reverse of `entries`: each owner adds what the others have for its rows."""
        sends = [(rank, borrowed[place]) for rank, place in self._places.items()]
        arrived = await self._exchange(sends, self._lends)
        for rank, rows in self._lends.items():  # in a fixed order, for the same bits
            own[rows] += arrived[rank].reshape(-1, *own.shape[1:])

    async def stacked_rows(self, own: Csr) -> Csr:
        """`own`, and below it the borrowed rows of a matrix whose columns all peers number alike."""
        sends = [(rank, _packed(own[rows])) for rank, rows in self._lends.items()]
        arrived = await self._exchange(sends, self._places)
        return _stacked(own, [unpack(arrived[rank]) for rank in self._places])

    def _exchange(
        self, sends: list[tuple[int, Array]], sources: Mapping[int, object]
    ) -> Awaitable[dict[int, Array]]:
        return self._A.processor.waiting(
            "wait for halos", self._A.communicator.start_exchange(sends, sources)
        )


def peer_rows(A: LocalOperator) -> Csr:
    """All its fragments in double precision. The columns are the peer's own, and then those of its halo."""
    height, local_ghosts = len(A.row_map), A.plan.local_ghosts
    pool = np.concatenate([local_ghosts, height + np.arange(A.plan.pool_size - len(local_ghosts))])
    pieces = []
    for part in A.parts:
        own, ghost = part.fragment.matrix.own_block, part.fragment.matrix.ghost_block
        both = Csr(scipy.sparse.hstack([own, ghost.spread(own.shape[0])], format="csr"))
        columns = np.concatenate([np.arange(part.columns.start, part.columns.stop), pool[part.ghost_slots]])
        pieces.append((both.data, columns[both.indices], both.indptr))
    rows = _stacked(Csr((0, height + len(pool) - len(local_ghosts)), dtype=np.float64), pieces)
    rows.eliminate_zeros()
    return rows


async def overlapped(
    A: LocalOperator, rows: Csr, halo_ids: Array, entries_a_ghost: Array
) -> tuple[Csr, Borrowing]:
    """The square block of this peer's `rows` and of its overlap. It takes one exchange.

    Rank r takes at most `entries_a_ghost[r]` from a neighbour for each entry of x that it reads there.
    """
    ids = A.row_map.ids
    column_ids = np.concatenate([ids, halo_ids])

    def offer() -> tuple[dict[int, Array], list[tuple[int, Array]]]:
        lends = {rank: _layers(rows, read, len(read) * entries_a_ghost[rank]) for rank, read in A.plan.sends}
        pieces = ((rank, ids[places], rows[places]) for rank, places in lends.items())
        return lends, [
            (rank, np.frombuffer(pack((its_ids, one.data, column_ids[one.indices], one.indptr)), np.uint8))
            for rank, its_ids, one in pieces
        ]

    def join() -> Csr:
        own = Csr((rows.data, column_ids[rows.indices], rows.indptr), shape=(len(ids), A.shape[1]))
        whole = _stacked(own, [piece[1:] for piece in arrived.values()])
        row_ids = np.concatenate([ids, *(piece[0] for piece in arrived.values())])
        order = np.argsort(row_ids)
        columns = order[np.searchsorted(row_ids[order], whole.indices).clip(max=len(order) - 1)]
        inside = row_ids[columns] == whole.indices
        starts = np.concatenate([[0], np.cumsum(inside)])[whole.indptr]
        return _narrow(whole.data[inside], columns[inside], starts, len(row_ids))

    product_s = product_seconds(len(ids), rows.nnz)
    lends, sends = await A.processor.run_slow(15 * product_s + 1e-3 * len(A.plan.sends), offer)
    sources = [rank for rank, _ in A.plan.receives]
    packed = await A.processor.waiting("wait for halos", A.communicator.start_exchange(sends, sources))
    arrived = {rank: unpack(packed[rank]) for rank in sources}
    entries = rows.nnz + sum(len(piece[1]) for piece in arrived.values())
    block = await A.processor.run_slow(50 * product_seconds(0, entries), join)
    return block, Borrowing(A, lends, {rank: len(piece[0]) for rank, piece in arrived.items()})


def _layers(rows: Csr, first: Array, most_entries: float) -> Array:
    """The rows `first`, those that they read, and so on, for as many whole layers as fit."""
    height, lengths = rows.shape[0], np.diff(rows.indptr)
    is_taken, layer = np.zeros(height, bool), first
    most_rows = max(len(first), _MOST_LENT * height)
    for _ in range(DEEPEST_OVERLAP):
        most_entries -= lengths[layer].sum()
        most_rows -= len(layer)
        if min(most_entries, most_rows) < 0 or not len(layer):
            break
        is_taken[layer] = True
        read = np.unique(rows[layer].indices)
        layer = read[read < height]
        layer = layer[~is_taken[layer]]
    return np.flatnonzero(is_taken)


def _packed(rows: Csr) -> Array:
    return np.frombuffer(pack((rows.data, rows.indices, rows.indptr)), np.uint8)


def _stacked(first: Csr, pieces: list[tuple[Array, Array, Array]]) -> Csr:
    data, indices, starts = zip((first.data, first.indices, first.indptr), *pieces, strict=True)
    indptr = np.concatenate([[0], *map(np.diff, starts)]).cumsum()
    return _narrow(np.concatenate(data), np.concatenate(indices), indptr, first.shape[1])


def _narrow(data: Array, indices: Array, indptr: Array, width: int) -> Csr:
    index_type = np.int32 if max(width, len(data)) < 2**31 else np.int64
    return Csr((data, indices.astype(index_type), indptr.astype(index_type)), shape=(len(indptr) - 1, width))
