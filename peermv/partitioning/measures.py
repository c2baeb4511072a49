"""A partition of the rows, and what it costs in balance and in communication."""

import copy
import math
import operator
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from peermv.arrays import Array, Csr, Selection, distinct, places_outside, selection
from peermv.matrices.limits import index_type
from peermv.matrices.row_source import BLOCK_ENTRIES, RowSource, as_source
from peermv.partitioning.rows import stable_order
from peermv.scratch import each_stretch, stretches


class Traffic(NamedTuple):
    """What one product sends between fragments: vector entries, and the messages that carry them."""

    volume: int
    messages: int


class Partition:
    """The rows of a matrix, cut into `count` fragments. Each measure is worked out on first use.

    `owner[i]` is the fragment of row i, and `seconds` is how long the method took.
    """

    def __init__(
        self, A: Csr | RowSource, owner: Array, count: int, method: str, seconds: float = 0.0
    ) -> None:
        """`owner` has an entry for each row, or for each of the source's strides."""
        self.source = source = as_source(A)
        self._rows, self._columns = source.shape
        self._stride = 1 if len(owner) == self._rows else source.stride
        self._bounds = _bounds_of(owner, count)  # among the owners, if each fragment is one range
        self._owners = None if self._bounds is not None else source.scratch.keep(np.asarray(owner, np.int32))
        self.count = count
        self.method = method
        self.seconds = seconds

    def __repr__(self) -> str:
        return (
            f"Partition(method={self.method!r}, count={self.count}, "
            f"max_load={self.max_load}, aimf={self.aimf}, rimf={self.rimf:.4g})"
        )

    def over(self, source: RowSource) -> "Partition":
        """The same cut of `source`, the rows of another matrix with the same pattern.

        >>> cut = cut.over(RowsInMemory(2 * A))
        """
        partition = copy.copy(self)
        partition.source = source
        return partition

    @cached_property
    def owner(self) -> Array:
        """The fragment of each row."""
        if self._owners is not None and self._stride == 1:
            return self._owners
        owner = self.source.scratch.empty(self._rows, np.int32)
        for rows in stretches(self._rows):
            owner[rows] = self.owners_of(np.arange(rows.start, rows.stop))
        return owner

    def owners_of(self, rows: Array) -> Array:
        """The fragments of some rows, without an array for all.

        >>> cut.owners_of(np.array([0, 5]))
        """
        places = rows if self._stride == 1 else rows // self._stride
        if self._bounds is not None:
            return np.asarray(self._bounds[1:].searchsorted(places, side="right"), np.int32)
        assert self._owners is not None
        return self._owners.take(places)

    @cached_property
    def fragment_rows(self) -> list[Selection]:
        """Each fragment's rows, as a slice or as ascending ids."""
        if self._bounds is None:
            return self._members(self.owner)
        return [slice(*pair) for pair in pairwise(self._row_bounds.tolist())]

    @cached_property
    def fragment_columns(self) -> list[Selection]:
        """The same for the entries of x that each fragment holds."""
        return self.fragment_rows if self._rows == self._columns else self._members(self.column_owner)

    @cached_property
    def loads(self) -> Array:
        """Stored entries in each fragment."""
        source, owners = self.source, self._owners
        if self._stride != source.stride:
            blocks = source.each_block(partial(_loads_of, self.count), by_rows=[self.owner])
            return reduce(np.add, (loads for _, loads in blocks))
        if owners is None:
            return np.diff(source.prefix[self._bounds]).astype(np.int64)

        def of_stretch(owner: Array, before: Array, after: Array) -> Array:
            return np.bincount(owner, after - before, self.count).astype(np.int64)

        return reduce(np.add, each_stretch(of_stretch, owners, source.prefix[:-1], source.prefix[1:]))

    @cached_property
    def row_counts(self) -> Array:
        """Rows in each fragment."""
        if self._bounds is not None:
            return np.diff(self._row_bounds)
        assert self._owners is not None
        counts = self._stride * self._counts(self._owners)
        counts[self._owners[-1]] -= -self._rows % self._stride
        return counts

    @property
    def max_load(self) -> int:
        """ML, the largest load."""
        return int(self.loads.max())

    @property
    def aimf(self) -> int:
        """The absolute imbalance factor: the largest load less the smallest."""
        return self.max_load - int(self.loads.min())

    @property
    def rimf(self) -> float:
        """The relative imbalance factor: the largest load over the smallest, infinite if that is 0."""
        smallest = int(self.loads.min())
        return self.max_load / smallest if smallest else math.inf

    @cached_property
    def lower_bound(self) -> int:
        """No partition has a `max_load` below the mean load, or below the load of the longest row."""
        return max(-(-self.source.nnz // self.count), self.source.longest_row)

    @cached_property
    def column_owner(self) -> Array:
        """The fragment that holds each entry of x.

        It is the row's owner if the matrix is square. Otherwise it is the fragment that uses the column
        most, the lowest on a tie.
        """
        if self._rows == self._columns:
            return self.owner
        uses = self._reads
        # One number that ranks by uses first, and by lowness of the fragment second.
        rank = uses.data.astype(np.int64) * self.count - _row_of_each_entry(uses.indptr)
        best = np.zeros(self._columns, dtype=np.int64)
        np.maximum.at(best, uses.indices, rank)
        return (-best % self.count).astype(np.int32)

    @cached_property
    def needed(self) -> Array:
        """How many distinct columns each fragment reads, its own included."""
        return np.diff(self._reads.indptr).astype(np.int64)

    @cached_property
    def ghosts(self) -> list[Array]:
        """For each fragment, the columns that it reads and whose entries of x it doesn't hold, ascending."""
        return [self.source.scratch.keep(self._ghosts_of(number)) for number in range(self.count)]

    def column_owners_of(self, columns: Array) -> Array:
        """The fragments that hold some entries of x.

        >>> senders = cut.column_owners_of(cut.ghosts[0])
        """
        return self.owners_of(columns) if self._rows == self._columns else self.column_owner.take(columns)

    def _ghosts_of(self, number: int) -> Array:
        source, own = self.source, self.fragment_columns[number]
        pieces = list(source.pieces(self.fragment_rows[number]))
        if isinstance(own, slice):
            reaches = zip(pieces, map(source.reach, pieces), strict=True)
            pieces = [rows for rows, reach in reaches if reach.start < own.start or reach.stop > own.stop]
            blocks = source.each_block(partial(_columns_outside, own), pieces=pieces)
        else:
            foreign = partial(_foreign_columns, number)
            blocks = source.each_block(foreign, by_columns=[self.column_owner], pieces=pieces)
        ghosts = np.empty(0, index_type(self._columns))
        found: list[Array] = []
        for _, columns in blocks:
            found.append(columns)
            if sum(map(len, found)) > max(len(ghosts), BLOCK_ENTRIES):
                ghosts, found = (
                    distinct(np.concatenate([ghosts, *found], dtype=ghosts.dtype), self._columns),
                    [],
                )
        return distinct(np.concatenate([ghosts, *found], dtype=ghosts.dtype), self._columns)

    @cached_property
    def traffic(self) -> Csr:
        """`traffic[i, j]` is how many entries of x fragment i sends to fragment j in one product."""
        counted = [np.unique(self.column_owners_of(ghosts), return_counts=True) for ghosts in self.ghosts]
        senders, counts = map(np.concatenate, zip(*counted, strict=True))
        readers = np.repeat(np.arange(self.count), [len(one) for one, _ in counted])
        return csr_array((counts, (senders, readers)), shape=(self.count, self.count))

    @property
    def volume(self) -> int:
        """Entries of x that cross between fragments in one product."""
        return int(self.traffic.data.sum())

    @property
    def messages(self) -> int:
        """Messages in one product: one for each fragment that sends to another."""
        return int(self.traffic.nnz)

    @cached_property
    def busiest_traffic(self) -> int:
        """The most entries that one fragment sends and receives, added together, in one product."""
        return int((self.traffic.sum(axis=0) + self.traffic.sum(axis=1)).max())

    @cached_property
    def column_traffic(self) -> Traffic:
        """The traffic if each fragment held the columns of its part of x, and sent partial sums of y."""
        whole = self.source.whole()
        return self._exchange(_row_of_each_entry(whole.indptr), self.column_owner[whole.indices], self.owner)

    @cached_property
    def grid_traffic(self) -> Traffic:
        """The traffic if the fragments formed the squarest grid, with x and y staying where they are.

        Entry (i, j) lies in the grid row of the holder of y[i] and the grid column of the holder of x[j].
        Entries of x travel along grid columns, then partial sums along grid rows.
        """
        width = max(d for d in range(1, math.isqrt(self.count) + 1) if self.count % d == 0)
        whole = self.source.whole()
        row, column = _row_of_each_entry(whole.indptr), whole.indices
        holder = (self.owner // width * width)[row] + (self.column_owner % width)[column]
        spread = self._exchange(column, holder, self.column_owner)
        summed = self._exchange(row, holder, self.owner)
        return Traffic(spread.volume + summed.volume, spread.messages + summed.messages)

    def _exchange(self, index: Array, user: Array, home: Array) -> Traffic:
        """The traffic if fragment `user[e]` works on vector entry `index[e]`, whose place is in `home`."""
        away = user != home[index]
        pairs = _count_pairs(index[away], user[away], (len(home), self.count))
        homes = home[_row_of_each_entry(pairs.indptr)]
        return Traffic(pairs.nnz, _count_pairs(homes, pairs.indices, (self.count, self.count)).nnz)

    @property
    def _row_bounds(self) -> Array:
        assert self._bounds is not None
        return np.asarray(np.minimum(self._bounds * self._stride, self._rows))

    def _counts(self, owner: Array) -> Array:
        return reduce(np.add, each_stretch(partial(np.bincount, minlength=self.count), owner))

    def _members(self, owner: Array) -> list[Selection]:
        """The places of each fragment's number in `owner`."""
        members = self.source.scratch.empty(len(owner), index_type(len(owner)))
        counts = self._counts(owner)
        ends = counts.cumsum()
        filled = ends - counts
        for part in stretches(len(owner)):
            order, counts = stable_order(owner[part]), np.bincount(owner[part], minlength=self.count)
            shifts = np.repeat(filled - (counts.cumsum() - counts), counts)
            members[np.arange(len(order)) + shifts] = order + part.start
            filled += counts
        return [selection(ids) for ids in np.split(members, ends[:-1])]

    @cached_property
    def _reads(self) -> Csr:
        """Fragments by columns: how often each reads each. Only `column_owner` needs more than a flag."""
        dtype = np.bool_ if self._rows == self._columns else np.int32
        blocks = self.source.each_block(partial(_reads_of, self.count, dtype), by_rows=[self.owner])
        return reduce(operator.add, (reads for _, reads in blocks))


def _bounds_of(owner: Array, count: int) -> Array | None:
    """Where each fragment starts, and the last ends, if the fragments are ranges in order."""
    if not all(each_stretch(lambda first, second: (first <= second).all(), owner[:-1], owner[1:])):
        return None
    return np.append(owner.searchsorted(np.arange(count, dtype=owner.dtype)), len(owner))


def _loads_of(count: int, _: Selection, block: Csr, owner: Array) -> Array:
    return np.bincount(owner, np.diff(block.indptr), count).astype(np.int64)


def _columns_outside(own: slice, _: Selection, block: Csr) -> Array:
    return distinct(block.indices[places_outside(block.indices, own.start, own.stop)], block.shape[1])


def _foreign_columns(number: int, _: Selection, block: Csr, column_owner: Array) -> Array:
    return distinct(block.indices[column_owner.take(block.indices) != number], block.shape[1])


def _reads_of(count: int, dtype: type[np.generic], _: Selection, block: Csr, owner: Array) -> Csr:
    """Rows with one owner are joined first. Most partitions have far fewer such runs than rows."""
    bounds = np.concatenate(([0], np.flatnonzero(owner[1:] != owner[:-1]) + 1, [len(owner)]))
    runs = len(bounds) - 1
    by_run: Csr = csr_array(
        (np.ones(block.nnz, dtype), block.indices, block.indptr[bounds]), shape=(runs, block.shape[1])
    )
    members: Csr = csr_array(
        (np.ones(runs, dtype), (owner[bounds[:-1]], np.arange(runs, dtype=np.int32))), shape=(count, runs)
    )
    return members @ by_run


def _row_of_each_entry(indptr: Array) -> Array:
    return np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))


def _count_pairs(first: Array, second: Array, shape: tuple[int, int]) -> Csr:
    return csr_array((np.ones(len(first), dtype=np.int64), (first, second)), shape=shape)
