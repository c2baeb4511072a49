"""A peer's rows of an operator as CSR again: as they are, reordered among the peers, or flipped."""

from collections.abc import Awaitable

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr
from peermv.linalg.halo_plan import consecutive_slices
from peermv.linalg.local_operator import LocalOperator
from peermv.linalg.plain_data import pack, unpack
from peermv.linalg.row_map import groups
from peermv.linalg.validation import require
from peermv.matrices.flipped_rows import Flip


def start_ghost_ids(A: LocalOperator) -> Awaitable[dict[int, Array]]:
    """The ids of each neighbour's halo. All peers call this."""
    return A.communicator.start_exchange(
        [(rank, A.column_map.ids[entries]) for rank, entries in A.plan.sends],
        [rank for rank, _ in A.plan.receives],
    )


def own_rows(A: LocalOperator, ghost_ids: dict[int, Array]) -> Csr:
    """This peer's rows with the whole matrix's columns, in no order within a row."""
    return _rows_with_ids(A, A.column_map.ids, [ghost_ids[rank] for rank, _ in A.plan.receives], A.shape[1])


def _rows_with_ids(A: LocalOperator, ids: Array, halo_ids: list[Array], width: int) -> Csr:
    pool_ids, blocks = np.concatenate([ids[A.plan.local_ghosts], *halo_ids]), []
    for part in A.parts:
        height = part.rows.stop - part.rows.start
        matrix = part.fragment.matrix
        rows = scipy.sparse.hstack([matrix.own_block, matrix.ghost_block.spread(height)], format="csr")
        columns = np.concatenate([ids[part.columns], pool_ids[part.ghost_slots]])
        blocks.append(Csr((rows.data, columns[rows.indices], rows.indptr), shape=(height, width)))
    return Csr(scipy.sparse.vstack(blocks, format="csr"))


def joined_rows(pieces: list[tuple[Array, Array, Array, Array]], columns: int) -> Csr:
    """From pieces with their rows' keys and CSR arrays, all rows in the keys' order. It empties `pieces`."""
    order = np.argsort(np.concatenate([piece[0] for piece in pieces]))
    blocks = [Csr((data, ids, indptr), shape=(len(keys), columns)) for keys, indptr, ids, data in pieces]
    pieces.clear()
    rows: Csr = Csr(scipy.sparse.vstack(blocks, format="csr"))[order]
    rows.sort_indices()
    return rows


async def reordered_rows(A: LocalOperator, places: Array) -> Csr:
    """This peer's rows once each peer's i-th row of A has become row `places[i]`. All peers call this."""
    ghost_ids = start_ghost_ids(A)
    ranks, slots = await A.row_map.locate(A.communicator, places)

    def dealt(ghost_ids: dict[int, Array]) -> dict[int, tuple[Array, ...]]:
        rows = own_rows(A, ghost_ids)
        picks = ((rank, slots[among], rows[among]) for rank, among in groups(ranks).items())
        return {rank: (keys, some.indptr, some.indices, some.data) for rank, keys, some in picks}

    cost_s = 10 * A.own_cost_s
    outgoing = await A.processor.run_slow(cost_s, dealt, await ghost_ids)
    pieces = list((await A.communicator.deliver(outgoing)).values())
    del outgoing
    require(sum(len(piece[0]) for piece in pieces) == len(A.row_map), "places of rows")
    return await A.processor.run_slow(cost_s, joined_rows, pieces, A.shape[1])


async def own_flipped_rows(A: LocalOperator, flip: Flip) -> Csr:
    """This peer's rows of the transpose, the conjugate or the adjoint of a square A. All peers call this."""
    if flip.transposed:
        rows = await _transposed_rows(A)
    else:
        rows = await A.processor.run_slow(10 * A.own_cost_s, own_rows, A, await start_ghost_ids(A))
    return Csr(rows.conj()) if flip.conjugated else rows


async def _transposed_rows(A: LocalOperator) -> Csr:
    """The columns of each halo go back to its sender, as its terms do in a product with the adjoint."""
    height, plan = len(A.row_map), A.plan
    halos = consecutive_slices([count for _, count in plan.receives], start=height)
    width = halos[-1].stop if halos else height

    def split() -> tuple[Csr, list[tuple[int, Array]]]:
        local = Csr(_rows_with_ids(A, np.arange(height), [np.arange(height, width)], width).T)
        columns = Csr((local.data, A.row_map.ids[local.indices], local.indptr), shape=(width, A.shape[0]))
        pieces = ((rank, columns[halo]) for (rank, _), halo in zip(plan.receives, halos, strict=True))
        packed = ((rank, pack((one.indptr, one.indices, one.data))) for rank, one in pieces)
        return columns[:height], [(rank, np.frombuffer(one, np.uint8)) for rank, one in packed]

    def join(own: Csr, arrived: dict[int, Array]) -> Csr:
        parts = [(np.repeat(np.arange(height), np.diff(own.indptr)), own.indices, own.data)]
        for rank, entries in plan.sends:
            indptr, ids, values = unpack(arrived[rank])
            parts.append((np.repeat(entries, np.diff(indptr)), ids, values))
        rows, ids, values = map(np.concatenate, zip(*parts, strict=True))
        return Csr((values, (rows, ids)), shape=own.shape)

    own, sends = await A.processor.run_slow(10 * A.own_cost_s, split)
    arrived = await A.communicator.start_exchange(sends, [rank for rank, _ in plan.sends])
    return await A.processor.run_slow(10 * A.own_cost_s, join, own, arrived)
