"""A matrix's compressed rows in files, for a process that can neither hold them nor map them whole.

Up to 16 million rows, the `prefix` is the CSR row pointers. Beyond that it has a pointer for each group of
`stride` rows, and each entry carries its row's place in the group. So an empty row takes no room.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from peermv.arrays import Array, Csr, Selection, count_of, csr_view, selection, span_of
from peermv.matrices.file_array import WINDOW_ITEMS, FileArray
from peermv.matrices.limits import index_type
from peermv.matrices.row_source import BLOCK_ENTRIES, SAMPLED_ENTRIES, RowSource, stride_for
from peermv.scratch import count_touched, stretches

_REACH_ENTRIES = 2**14  # the lowest and the highest column are kept for each run of so many


class SpooledRows(RowSource):
    """Canonical rows in open files. `spooled` makes them. Without `places`, `prefix` has every row."""

    def __init__(
        self,
        shape: tuple[int, int],
        prefix: FileArray,
        indices: FileArray,
        values: FileArray,
        places: FileArray | None = None,
        *,
        holds_integers: bool = False,
    ) -> None:
        self.shape, self.dtype, self.nnz = shape, values.dtype, len(values)
        self.stride, self.holds_integers = 1 if places is None else stride_for(shape[0]), holds_integers
        self._prefix, self._indices, self._values, self._places = prefix, indices, values, places

    @cached_property
    def prefix(self) -> Array:  # type: ignore[override]
        return self._prefix.window(0, len(self._prefix))

    def free(self) -> None:
        for stored in self._prefix, self._indices, self._values, self._places:
            if stored is not None:
                stored.close()
        vars(self).pop("prefix", None)

    def rows(self, picked: Selection) -> Csr:
        picked = picked if isinstance(picked, slice) else selection(picked)
        if isinstance(picked, slice):
            pointers = self._pointers(picked)
            start, stop = int(pointers[0]), int(pointers[-1])
            indptr = pointers - pointers[0]
            # Only a huge row is so long, and mapped pages can be given back.
            is_long = stop - start > 2 * WINDOW_ITEMS
            indices, values = (
                stored.window(start, stop) if is_long else stored[start:stop]
                for stored in (self._indices, self._values)
            )
        else:
            ids = picked.astype(np.int64)
            starts = self._entries_before(ids)
            lengths = self._entries_before(ids + 1) - starts
            indptr = np.append(0, lengths.cumsum())
            entries = np.repeat(starts - indptr[:-1], lengths)
            entries += np.arange(len(entries))
            indices, values = self._indices.at(entries), self._values.at(entries)
        narrow = index_type(len(indptr), self.shape[1], len(values))
        return csr_view(
            values, indices.astype(narrow, copy=False), indptr.astype(narrow, copy=False), self.shape[1]
        )

    def reach(self, picked: Selection) -> slice:
        if not count_of(picked):
            return slice(0, 0)
        start, stop = self._entries_of(span_of(picked))
        first, last = -(-start // _REACH_ENTRIES), stop // _REACH_ENTRIES
        if first >= last:
            columns = self._indices[start:stop]
        else:
            ends = self._indices[start : first * _REACH_ENTRIES], self._indices[last * _REACH_ENTRIES : stop]
            columns = np.concatenate([*ends, self._extremes[first:last].ravel()])
        return slice(int(columns.min()), int(columns.max()) + 1) if len(columns) else slice(0, 0)

    def block_end(self, start: int) -> int:
        end = super().block_end(start)
        if self._places is None:
            return end
        first, stop = self._entries_of(slice(start, end))
        if stop - first <= BLOCK_ENTRIES:
            return end
        return max(start + 1, int(self._rows_at(np.array([first + BLOCK_ENTRIES]))[0]))

    def sample(self) -> tuple[Array, Array]:
        rng = np.random.default_rng(0)
        entries = np.sort(rng.integers(max(self.nnz, 1), size=SAMPLED_ENTRIES * (self.nnz > 0)))
        return self._rows_at(entries), self._indices.at(entries)

    @cached_property
    def longest_row(self) -> int:
        if self._places is None:
            return super().longest_row if self.shape[0] else 0
        longest = 0
        for part in stretches(self.nnz):
            rows = self._rows_at(np.arange(part.start, part.stop))
            rows = rows[np.append(True, rows[1:] != rows[:-1])]
            longest = max(longest, int((self._entries_before(rows + 1) - self._entries_before(rows)).max()))
        return longest

    @cached_property
    def _extremes(self) -> Array:
        """The lowest and the highest column of each whole run of entries."""
        extremes = np.empty((self.nnz // _REACH_ENTRIES, 2), self._indices.dtype)
        for runs in stretches(len(extremes), _REACH_ENTRIES):
            columns = self._indices[runs.start * _REACH_ENTRIES : runs.stop * _REACH_ENTRIES]
            columns = columns.reshape(-1, _REACH_ENTRIES)
            extremes[runs, 0], extremes[runs, 1] = columns.min(axis=1), columns.max(axis=1)
        return extremes

    def _entries_of(self, rows: slice) -> list[int]:
        """The first, and the one after the last."""
        ends: list[int] = self._entries_before(np.array([rows.start, rows.stop], np.int64)).tolist()
        return ends

    def _entries_before(self, rows: Array) -> Array:
        """For ascending rows, which may include the one after the last."""
        count_touched(8 * len(rows))
        if self._places is None:
            return self.prefix[rows].astype(np.int64)
        group, place = np.divmod(rows, self.stride)
        low = self.prefix[group].astype(np.int64)
        high = self.prefix[group + (place > 0)].astype(np.int64)
        while len(unsettled := np.flatnonzero(low < high)):  # bisects all the groups at once
            middle = (low[unsettled] + high[unsettled]) // 2
            is_before = self._places.at(middle) < place[unsettled]
            low[unsettled[is_before]] = middle[is_before] + 1
            high[unsettled[~is_before]] = middle[~is_before]
        return low

    def _rows_at(self, entries: Array) -> Array:
        """The row of each of these ascending entries."""
        group = self.prefix.searchsorted(entries.astype(self.prefix.dtype), side="right") - 1
        rows: Array = group if self._places is None else group * self.stride + self._places.at(entries)
        return rows

    def _pointers(self, rows: slice) -> Array:
        if self._places is None:
            return self.prefix[rows.start : rows.stop + 1]
        start, stop = self._entries_of(rows)
        pointers = np.zeros(count_of(rows) + 1, np.int64)
        for part in stretches(stop - start):
            found = self._rows_at(np.arange(start + part.start, start + part.stop)) - rows.start
            pointers[found[0] + 1 : found[-1] + 2] += np.bincount(found - found[0])
        pointers[0] = start
        return np.cumsum(pointers, out=pointers)


class SpoolWriter:
    """Takes a matrix's canonical entries in order. Values of a wider type widen the earlier ones too."""

    def __init__(self, shape: tuple[int, int], dtype: DTypeLike) -> None:
        self._shape, self._stride = shape, stride_for(shape[0])
        self._prefix, self._values = FileArray(np.int64), FileArray(dtype)
        self._indices = FileArray(index_type(shape[1]))
        self._places = FileArray(np.min_scalar_type(self._stride - 1)) if self._stride > 1 else None

    def add_block(self, first_row: int, block: Csr) -> None:
        used = slice(0, block.nnz)
        self.add(first_row + np.arange(block.shape[0]), block.indptr, block.indices[used], block.data[used])

    def add(self, rows: Array, indptr: Array, indices: Array, values: Array) -> None:
        """Ascending rows with their CSR arrays. The first may continue the last row so far."""
        if not len(rows):
            return
        self._extend_prefix(int(rows[-1]) // self._stride + 1, rows, indptr)
        if self._places is not None:
            self._places.append(np.repeat((rows % self._stride).astype(self._places.dtype), np.diff(indptr)))
        self._values = self._values.astype(np.result_type(self._values.dtype, values.dtype))
        self._indices.append(indices)
        self._values.append(values)

    def finish(self, *, holds_integers: bool = False) -> SpooledRows:
        self._extend_prefix(-(-self._shape[0] // self._stride) + 1, np.zeros(0, int), np.zeros(1, int))
        prefix = self._prefix.astype(index_type(*self._shape, len(self._values)))
        return SpooledRows(
            self._shape, prefix, self._indices, self._values, self._places, holds_integers=holds_integers
        )

    def _extend_prefix(self, length: int, rows: Array, indptr: Array) -> None:
        done = len(self._prefix)
        for part in stretches(length - done):
            firsts = np.arange(done + part.start, done + part.stop) * self._stride
            self._prefix.append(indptr[rows.searchsorted(firsts)].astype(np.int64) + len(self._values))


def spooled(
    blocks: Iterable[Csr], shape: tuple[int, int], dtype: np.dtype[Any], *, holds_integers: bool = False
) -> SpooledRows:
    """The matrix whose canonical rows these blocks are, from the first row on, in nameless files."""
    writer, first_row = SpoolWriter(shape, dtype), 0
    for block in blocks:
        writer.add_block(first_row, block)
        first_row += block.shape[0]
    return writer.finish(holds_integers=holds_integers)
