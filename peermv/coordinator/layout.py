"""From a partition to fragments with compacted columns, and from their holders to who sends what to whom."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from peermv.arrays import Array, Csr
from peermv.partitioning import Partition

Selection = Array | slice


def selection(ids: Array) -> Selection:
    """A slice if the ids are consecutive, which copies many times faster."""
    if len(ids) and ids[-1] - ids[0] + 1 == len(ids) and np.all(ids[1:] > ids[:-1]):
        return slice(int(ids[0]), int(ids[-1]) + 1)
    return ids


def _groups(owner: Array, count: int, index_type: type) -> list[Array]:
    """For each owner, the positions that it owns, ascending."""
    in_order = bool(np.all(owner[1:] >= owner[:-1]))
    order: Array = (
        np.arange(len(owner), dtype=index_type)
        if in_order
        else np.argsort(owner, kind="stable").astype(index_type)
    )
    return np.split(order, np.cumsum(np.bincount(owner, minlength=count))[:-1])


@dataclass
class Fragment:
    rows: Array
    own: Array  # the columns whose entries of x live with it
    ghosts: Array = field(init=False)  # the other columns that it reads, ascending
    own_is_used: Array = field(init=False)


@dataclass(eq=False)
class Share:
    """One worker's fragments in an epoch."""

    fragments: list[int]
    rows: Selection
    row_count: int
    used_own: Array | None  # positions among its own columns; None if it reads them all
    used_columns: Selection
    remote_columns: Array  # its neighbours' halos, one after another
    column_count: int  # used and remote
    local_ghosts: Array
    ghost_slots: list[Array]
    receives: dict[int, int]  # by neighbour: how many entries come from it
    sends: dict[int, Array] = field(default_factory=dict)  # by neighbour: which own entries go to it


class Layout:
    def __init__(self, matrix: Csr, partition: Partition) -> None:
        self.partition = partition
        self._matrix = matrix
        self._index_type = np.int32 if max(*matrix.shape, matrix.nnz) < 2**31 else np.int64
        rows = _groups(partition.owner, partition.count, self._index_type)
        square = matrix.shape[0] == matrix.shape[1]
        owns = rows if square else _groups(partition.column_owner, partition.count, self._index_type)
        self.fragments = [Fragment(*pair) for pair in zip(rows, owns, strict=True)]
        self._position: Array = np.empty(matrix.shape[1], self._index_type)  # among its owner's own columns
        for fragment in self.fragments:
            self._position[selection(fragment.own)] = np.arange(len(fragment.own))
        marks = np.zeros(matrix.shape[1], bool)
        for fragment in self.fragments:
            self._find_ghosts(fragment, marks)

    def _entries(self, rows: Array) -> tuple[Array, Array, Array]:
        matrix, picked = self._matrix, selection(rows)
        if not isinstance(picked, slice):
            block = matrix[rows]
            return block.indptr, block.indices, block.data
        indptr = matrix.indptr[picked.start : picked.stop + 1]
        return indptr - indptr[0], matrix.indices[indptr[0] : indptr[-1]], matrix.data[indptr[0] : indptr[-1]]

    def _find_ghosts(self, fragment: Fragment, marks: Array) -> None:
        columns, own = self._entries(fragment.rows)[1], selection(fragment.own)
        marks[columns] = True
        fragment.own_is_used = marks[own].copy()
        marks[own] = False
        few = len(columns) * 16 < len(marks)  # a scan of all marks for each fragment would be quadratic
        ghosts = np.unique(columns[marks[columns]]) if few else np.flatnonzero(marks)
        fragment.ghosts = ghosts.astype(self._index_type)
        marks[ghosts] = False

    def compact(self, number: int) -> tuple[Array, Array, Array]:
        """A fragment's CSR arrays, with its own columns numbered first and its ghosts after them."""
        fragment = self.fragments[number]
        indptr, columns, data = self._entries(fragment.rows)
        renumbered: Array = np.empty(
            len(self._position), self._index_type
        )  # only what is touched takes memory
        renumbered[selection(fragment.own)] = np.arange(len(fragment.own))
        renumbered[fragment.ghosts] = np.arange(len(fragment.own), len(fragment.own) + len(fragment.ghosts))
        return indptr.astype(self._index_type, copy=False), renumbered[columns], data

    def shares(self, holdings: Sequence[Sequence[int]]) -> list[Share]:
        """`holdings[w]` lists worker w's fragments. Neighbours are named by such positions too."""
        holder, offset = np.empty((2, len(self.fragments)), self._index_type)
        for worker, numbers in enumerate(holdings):
            holder[list(numbers)] = worker
            lengths = [len(self.fragments[number].own) for number in numbers]
            offset[list(numbers)] = list(itertools.accumulate(lengths[:-1], initial=0))
        shares, wanted = [], []
        for worker, numbers in enumerate(holdings):
            fragments = [self.fragments[number] for number in numbers]
            ghosts = np.unique(np.concatenate([fragment.ghosts for fragment in fragments]))
            owners = self.partition.column_owner[ghosts]
            sources = np.where(holder[owners] == worker, -1, holder[owners])  # its own come first in the pool
            order = np.argsort(sources, kind="stable")
            slots = np.empty(len(ghosts), self._index_type)
            slots[order] = np.arange(len(ghosts))
            entries = (offset[owners] + self._position[ghosts])[order]
            names, starts = np.unique(sources[order], return_index=True)
            from_each = dict(zip(names.tolist(), np.split(entries, starts[1:]), strict=False))
            local = from_each.pop(-1, entries[:0])
            wanted.append(from_each)
            ghost_slots = [slots[np.searchsorted(ghosts, fragment.ghosts)] for fragment in fragments]
            receives = {source: len(needed) for source, needed in from_each.items()}
            shares.append(
                _share(numbers, fragments, ghosts[order][len(local) :], local, ghost_slots, receives)
            )
        for worker, from_each in enumerate(wanted):
            for source, entries in from_each.items():
                shares[source].sends[worker] = entries
        return shares


def _share(
    numbers: Sequence[int],
    fragments: list[Fragment],
    remote: Array,
    local: Array,
    ghost_slots: list[Array],
    receives: dict[int, int],
) -> Share:
    rows = np.concatenate([fragment.rows for fragment in fragments])
    own = np.concatenate([fragment.own for fragment in fragments])
    is_used = np.concatenate([fragment.own_is_used for fragment in fragments])
    is_used[local] = True
    used = None if is_used.all() else np.flatnonzero(is_used).astype(own.dtype)
    columns = own if used is None else own[used]
    return Share(
        fragments=list(numbers),
        rows=selection(rows),
        row_count=len(rows),
        used_own=used,
        used_columns=selection(columns),
        remote_columns=remote,
        column_count=len(columns) + len(remote),
        local_ghosts=local,
        ghost_slots=ghost_slots,
        receives=receives,
    )
