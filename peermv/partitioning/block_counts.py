"""What one block of rows adds to the measures of a partition. Each function runs where the block is."""

import numpy as np
from scipy.sparse import csr_array

from peermv.arrays import Array, Csr, Selection, distinct, places_outside

_ANY_KEY = 2**63


def loads_of(count: int, _: Selection, block: Csr, owner: Array) -> Array:
    return np.bincount(owner, np.diff(block.indptr), count).astype(np.int64)


def columns_outside(own: slice, _: Selection, block: Csr) -> Array:
    return distinct(block.indices[places_outside(block.indices, own.start, own.stop)], block.shape[1])


def foreign_columns(number: int, _: Selection, block: Csr, column_owner: Array) -> Array:
    return distinct(block.indices[column_owner.take(block.indices) != number], block.shape[1])


def read_table(count: int, A: Csr, owner: Array) -> Csr:
    """Fragments by columns: how often each reads each. Runs of rows with one owner are joined first."""
    bounds = np.concatenate(([0], np.flatnonzero(owner[1:] != owner[:-1]) + 1, [len(owner)]))
    runs = len(bounds) - 1
    by_run: Csr = csr_array((np.ones(A.nnz, np.int32), A.indices, A.indptr[bounds]), shape=(runs, A.shape[1]))
    if runs == count and count * A.shape[1] <= A.nnz and (owner[bounds[:-1]] == np.arange(count)).all():
        uses = by_run.toarray()  # in a third of a product's time
        starts = np.append(0, np.count_nonzero(uses, axis=1).cumsum())
        return csr_array(
            (uses[uses > 0], np.concatenate(list(map(np.flatnonzero, uses))), starts), uses.shape
        )
    members: Csr = csr_array(
        (np.ones(runs, np.int32), (owner[bounds[:-1]], np.arange(runs, dtype=np.int32))), shape=(count, runs)
    )
    return members @ by_run


def reads_of(count: int, _: Selection, block: Csr, owner: Array) -> Array:
    return _keys(block.indices, owner.repeat(np.diff(block.indptr)), count)


def foreign_reads_of(_: Selection, block: Csr, owner: Array, column_owner: Array) -> Array:
    readers, columns = owner.repeat(np.diff(block.indptr)), block.shape[1]
    foreign = readers != column_owner.take(block.indices)
    return distinct(_keys(readers[foreign], block.indices[foreign], columns), _ANY_KEY)


def grid_reads_of(
    count: int, width: int, _: Selection, block: Csr, owner: Array, column_owner: Array
) -> Array:
    """The columns that are used away from their holders, as column × count + user."""
    users = _grid_users(width, block, owner, column_owner)
    away = users != column_owner.take(block.indices)
    return distinct(_keys(block.indices[away], users[away], count), _ANY_KEY)


def partial_sums_of(
    count: int, width: int, _: Selection, block: Csr, owner: Array, column_owner: Array
) -> tuple[int, Array]:
    """How many partial sums these rows get from other fragments of a grid, and between which pairs."""
    users, rows = (
        _grid_users(width, block, owner, column_owner),
        np.arange(len(owner)).repeat(np.diff(block.indptr)),
    )
    away = users != owner[rows]
    rows, users = np.divmod(distinct(_keys(rows[away], users[away], count), len(owner) * count), count)
    return len(rows), distinct(_keys(users, owner[rows], count), count**2)


def _grid_users(width: int, block: Csr, owner: Array, column_owner: Array) -> Array:
    """The fragment that has each entry, in a grid of this width."""
    users: Array = (owner // width * width).repeat(np.diff(block.indptr)) + column_owner.take(
        block.indices
    ) % width
    return users


def _keys(major: Array, minor: Array, minors: int) -> Array:
    """Pairs of numbers as single ones, which sort by `major` first."""
    return major.astype(np.int64) * minors + minor
