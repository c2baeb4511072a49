"""Straighter borders between fragments: a row moves to the fragment that holds most of its columns."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from peermv.arrays import Array, Csr, Selection, distinct, ids_of
from peermv.matrices.row_source import RowSource
from peermv.partitioning.rows import fragment_loads

ROUNDS = 4
MOST_MOVES = 2**19  # weighed in one round
_TRIMMINGS = 8


def smooth(source: RowSource, owner: Array, row_loads: Array, caps: Array) -> None:
    """Move rows of a square matrix in `owner`. No load rises above its cap.

    Only the first round reads all rows. The others read those next to a row that wanted to move.
    """
    loads, pieces = fragment_loads(row_loads, owner, len(caps)), source.pieces()
    for turn in range(ROUNDS):
        is_near, found, room = np.zeros(len(owner), bool), [np.empty((3, 0), np.int64)], MOST_MOVES
        blocks = source.each_block(
            partial(_wishes, len(caps)), by_rows=[owner], by_columns=[owner], pieces=pieces
        )
        for _, (wishes, columns) in blocks:
            is_near[columns] = True
            # Neighbours that crossed a border both ways at once would only change places.
            wishes = wishes[:, _has_turn(owner[wishes[0]], wishes[1], turn)]
            found.append(wishes[:, :room].copy())
            room -= found[-1].shape[1]
        wishes = np.concatenate(found, axis=1)
        movers, targets, _ = wishes[:, np.lexsort((-wishes[2], wishes[1]))]
        origins, sizes = owner[movers], row_loads[movers]
        granted = _within_room(origins, targets, sizes, np.maximum(caps - loads, 0))
        np.add.at(loads, targets[granted], sizes[granted])
        np.subtract.at(loads, origins[granted], sizes[granted])
        owner[movers[granted]] = targets[granted]
        pieces = _marked(source, is_near)


def _has_turn(origins: Array, targets: Array, turn: int) -> Array:
    """Each border is open one way, and the other way next time. A fragment has borders of both kinds."""
    is_open: Array = (origins + targets + (origins < targets) + turn) % 2 == 0
    return is_open


def _marked(source: RowSource, is_marked: Array) -> Iterator[Selection]:
    for rows in source.pieces():
        if len(ids := ids_of(rows)[is_marked[rows]]):
            yield ids


def _wishes(
    count: int, rows: Selection, block: Csr, owner: Array, column_owner: Array
) -> tuple[Array, Array]:
    """Rows that lose nothing by moving, their targets and their gains. And the rows that this may affect."""
    ids, holders = ids_of(rows), column_owner.take(block.indices)
    row = np.arange(len(ids), dtype=np.int32).repeat(np.diff(block.indptr))
    foreign = holders != owner.take(row)
    at_home = np.diff(block.indptr) - np.bincount(row[foreign], minlength=len(ids))
    at_home[row[block.indices == ids.take(row)]] -= 1  # x[i] moves with row i
    keys, votes = np.unique(row[foreign].astype(np.int64) * count + holders[foreign], return_counts=True)
    voter, target = np.divmod(keys, count)
    gain = votes - at_home[voter]
    order = np.flatnonzero(gain >= 0)
    order = order[np.lexsort((-gain[order], voter[order]))]
    best = order[np.diff(voter[order], prepend=-1) > 0]
    wishes = np.stack((ids[voter[best]], target[best], gain[best]))
    return wishes, distinct(np.append(block[voter[best]].indices, wishes[0]), block.shape[1])


def _within_room(origins: Array, targets: Array, sizes: Array, room: Array) -> Array:
    """Which moves to make. They are sorted by target, the best first. Rows that leave make room too."""
    before = sizes.cumsum() - sizes
    arrived = before + sizes - before[targets.searchsorted(targets)]
    granted = np.ones(len(sizes), bool)
    for _ in range(_TRIMMINGS):
        fits = arrived <= (room + np.bincount(origins[granted], sizes[granted], len(room)))[targets]
        if np.array_equal(fits, granted):
            return granted
        granted = fits
    safe: Array = arrived <= room[targets]
    return safe
