"""A partition of the rows, and what it costs in balance and in communication."""

import copy
import math
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array

from peermv.arrays import Array, Csr, Selection, distinct, selection
from peermv.matrices.limits import index_type
from peermv.matrices.row_source import RowSource, as_source
from peermv.partitioning import block_counts
from peermv.partitioning.rows import fragment_counts, owners_of, stable_order
from peermv.partitioning.tally import laid_end_to_end, tally
from peermv.scratch import each_stretch, scratch_folder, stretches

T = TypeVar("T")


class Traffic(NamedTuple):
    """What one product sends between fragments: vector entries, and the messages that carry them."""

    volume: int
    messages: int


class Partition:
    """The rows of a matrix, cut into `count` fragments. Each measure is worked out on first use.

    `owner[i]` is the fragment of row i, and `seconds` is how long the method took.
    """

    is_read: Array  # of each column, once `column_owner` is known for a matrix that isn't square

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

    @classmethod
    def of_ranges(cls, A: RowSource, bounds: Array, method: str) -> "Partition":
        """The cut whose fragment f has the source's strides from `bounds[f]` up to `bounds[f + 1]`.

        >>> Partition.of_ranges(source, np.array([0, 40, 100]), "mine")
        """
        partition = cls(A, np.zeros(0, np.int32), len(bounds) - 1, method)
        partition._bounds = bounds.astype(np.int64)
        return partition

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

    def _forget_index_sets(self) -> None:
        """They may rest on disk, and are worked out again on use."""
        if self.source.scratch.on_disk:
            for name in "owner", "column_owner", "fragment_rows", "fragment_columns", "ghosts", "is_read":
                vars(self).pop(name, None)

    @property
    def is_contiguous(self) -> bool:
        """Whether the fragments are ranges of rows, in order."""
        return self._bounds is not None

    @cached_property
    def owner(self) -> Array:
        """The fragment of each row."""
        if self._owners is not None and self._stride == 1:
            return self._owners
        if self._bounds is not None:
            return owners_of(self._row_bounds, self.source.scratch)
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
            blocks = source.each_block(partial(block_counts.loads_of, self.count), by_rows=[self.owner])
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
        counts = self._stride * fragment_counts(self._owners, self.count)
        counts[self._owners[-1]] -= -self._rows % self._stride
        return counts

    @cached_property
    def column_counts(self) -> Array:
        """Entries of x in each fragment."""
        return (
            self.row_counts if self._rows == self._columns else fragment_counts(self.column_owner, self.count)
        )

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
        best = self.source.scratch.zeros(self._columns, np.int64)
        for columns, readers, uses in self._reads():
            # One number that ranks by uses first, and by lowness of the fragment second.
            np.maximum.at(best, columns, uses.astype(np.int64) * self.count - readers)
        self.is_read = self.source.scratch.computed(lambda ranks: ranks > 0, best)
        return self.source.scratch.computed(lambda ranks: -ranks % self.count, best, dtype=np.int32)

    @cached_property
    def needed(self) -> Array:
        """How many distinct columns each fragment reads, its own included."""
        counts = (np.bincount(readers, minlength=self.count) for _, readers, _ in self._reads())
        return reduce(np.add, counts, np.zeros(self.count, np.int64))

    @cached_property
    def ghosts(self) -> list[Array]:
        """For each fragment, the columns that it reads and whose entries of x it doesn't hold, ascending."""
        source, counts = self.source, np.zeros(self.count, np.int64)
        if not source.scratch.on_disk and self._rows != self._columns:
            owner, table = self.column_owner, self._read_table
            del self._read_table  # as large as the ghosts, and of no more use
            reads = np.split(table.indices.astype(index_type(self._columns)), table.indptr[1:-1])
            return [np.sort(read[owner[read] != number]) for number, read in enumerate(reads)]
        if not source.scratch.on_disk:
            return [self._ghosts_of(number) for number in range(self.count)]

        def columns() -> Iterator[Array]:
            for keys, _ in tally(self._foreign_reads(), source.scratch):
                readers, read = np.divmod(keys, self._columns)
                counts[:] += np.bincount(readers, minlength=self.count)
                yield read

        ghosts = laid_end_to_end(columns(), index_type(self._columns), source.scratch)
        return np.split(ghosts, counts.cumsum()[:-1])

    @property
    def can_count_traffic(self) -> bool:
        """Whether the disk has room for `ghosts` even at worst. Those of a scattered cut are sorted there."""
        source = self.source
        if source.fits_whole or (self.is_contiguous and self._rows == self._columns):
            return True
        return 16 * source.nnz + 4 * (self._rows + self._columns) < shutil.disk_usage(scratch_folder()).free

    def column_owners_of(self, columns: Array) -> Array:
        """The fragments that hold some entries of x.

        >>> senders = cut.column_owners_of(cut.ghosts[0])
        """
        return self.owners_of(columns) if self._rows == self._columns else self.column_owner.take(columns)

    def _ghosts_of(self, number: int) -> Array:
        found = list(self._foreign_columns_of(number))
        ghosts = np.concatenate([np.empty(0, np.int32), *found], dtype=index_type(self._columns))
        return ghosts if len(found) == 1 else distinct(ghosts, self._columns)

    def _foreign_columns_of(self, number: int) -> Iterator[Array]:
        """One fragment's ghosts, block by block. A block that can't have any isn't read."""
        source, own = self.source, self.fragment_columns[number]
        pieces = list(source.pieces(self.fragment_rows[number]))
        if isinstance(own, slice):
            reaches = zip(pieces, map(source.reach, pieces), strict=True)
            pieces = [rows for rows, reach in reaches if reach.start < own.start or reach.stop > own.stop]
            blocks = source.each_block(partial(block_counts.columns_outside, own), pieces=pieces)
        else:
            foreign = partial(block_counts.foreign_columns, number)
            blocks = source.each_block(foreign, by_columns=[self.column_owner], pieces=pieces)
        return (columns for _, columns in blocks)

    def _foreign_reads(self) -> Iterator[Array]:
        """Every ghost at least once, as reader × columns + column, from one pass at most."""
        if self._bounds is None or self._rows != self._columns or not self.source.has_ranges:
            yield from self._each_block(block_counts.foreign_reads_of)
            return
        for number in range(self.count):
            for columns in self._foreign_columns_of(number):
                yield columns + np.int64(number * self._columns)

    @cached_property
    def traffic(self) -> Csr:
        """`traffic[i, j]` is how many entries of x fragment i sends to fragment j in one product."""
        counted = [
            (*np.unique(self.column_owners_of(ghosts[part]), return_counts=True), reader)
            for reader, ghosts in enumerate(self.ghosts)
            for part in stretches(max(len(ghosts), 1))
        ]
        senders, counts, readers = zip(*counted, strict=True)
        places = np.concatenate(senders), np.repeat(readers, list(map(len, senders)))
        return csr_array((np.concatenate(counts), places), shape=(self.count, self.count))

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
        return self._exchange(self._each_block(partial(block_counts.partial_sums_of, self.count, self.count)))

    @cached_property
    def grid_traffic(self) -> Traffic:
        """The traffic if the fragments formed the squarest grid, with x and y staying where they are.

        Entry (i, j) lies in the grid row of the holder of y[i] and the grid column of the holder of x[j].
        Entries of x travel along grid columns, then partial sums along grid rows.
        """
        width = max(d for d in range(1, math.isqrt(self.count) + 1) if self.count % d == 0)
        uses = tally(
            self._each_block(partial(block_counts.grid_reads_of, self.count, width)), self.source.scratch
        )
        pairs = (np.divmod(keys, self.count) for keys, _ in uses)
        spread = self._exchange(
            (len(users), distinct(users * self.count + self.column_owners_of(columns), self.count**2))
            for columns, users in pairs
        )
        summed = self._exchange(self._each_block(partial(block_counts.partial_sums_of, self.count, width)))
        return Traffic(spread.volume + summed.volume, spread.messages + summed.messages)

    def _exchange(self, parts: Iterable[tuple[int, Array]]) -> Traffic:
        """From volumes, each with the pairs of fragments that it passes between."""
        volume, pairs = 0, np.empty(0, np.int64)
        for entries, between in parts:
            volume, pairs = volume + entries, distinct(np.append(pairs, between), self.count**2)
        return Traffic(volume, len(pairs))

    def _each_block(self, function: Callable[[Selection, Csr, Array, Array], T]) -> Iterator[T]:
        """`function(rows, block, their owners, the owners of all columns)`."""
        blocks = self.source.each_block(function, by_rows=[self.owner], by_columns=[self.column_owner])
        return (result for _, result in blocks)

    @property
    def _row_bounds(self) -> Array:
        assert self._bounds is not None
        return np.asarray(np.minimum(self._bounds * self._stride, self._rows))

    def _members(self, owner: Array) -> list[Selection]:
        """The places of each fragment's number in `owner`."""
        members = stable_order(owner, self.source.scratch).astype(index_type(len(owner)), copy=False)
        return [selection(ids) for ids in np.split(members, fragment_counts(owner, self.count).cumsum()[:-1])]

    @cached_property
    def _read_table(self) -> Csr:
        return block_counts.read_table(self.count, self.source.rows(slice(0, self._rows)), self.owner)

    def _reads(self) -> Iterator[tuple[Array, Array, Array]]:
        """Columns, a fragment that reads each, and how often it does, in batches. No pair comes twice."""
        if not self.source.scratch.on_disk:
            table = self._read_table
            yield table.indices, np.arange(self.count).repeat(np.diff(table.indptr)), table.data
            return
        blocks = self.source.each_block(partial(block_counts.reads_of, self.count), by_rows=[self.owner])
        for keys, uses in tally((keys for _, keys in blocks), self.source.scratch):
            yield keys // self.count, keys % self.count, uses


def _bounds_of(owner: Array, count: int) -> Array | None:
    """Where each fragment starts, and the last ends, if the fragments are ranges in order."""
    if not all(each_stretch(lambda first, second: (first <= second).all(), owner[:-1], owner[1:])):
        return None
    return np.append(owner.searchsorted(np.arange(count, dtype=owner.dtype)), len(owner))
