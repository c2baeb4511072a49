"""What one pass over a user's blocks of rows learns, so that planning needn't read them again."""

import zlib
from bisect import bisect_right
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from peermv.arrays import Array, Csr, Selection, count_of, csr_view, span_of
from peermv.matrices.file_array import closed_matrix
from peermv.matrices.limits import index_type
from peermv.matrices.row_source import LONG_VECTOR_ROWS, SAMPLED_ENTRIES, RowSource, other_pattern, stride_for
from peermv.scratch import Scratch, count_touched


class BlockFacts(NamedTuple):
    """Of one canonical block. They take about a byte a row."""

    rows: slice
    dtype: np.dtype[Any]
    holds_integers: bool
    nnz: int
    steps: Array  # the entries up to each row after the first that begins a stride, from the one before
    longest_row: int
    reach: slice
    sample: Array  # the rows and the columns of random entries
    pattern: int


def facts_of(rows: slice, block: Csr, holds_integers: bool, stride: int, samples: int) -> BlockFacts:
    steps = np.diff(block.indptr[stride - rows.start % stride :: stride], prepend=0)
    steps = steps.astype(np.min_scalar_type(steps.max(initial=0)))
    longest_row, reach, sample = 0, slice(0, 0), np.empty((2, 0), np.int64)
    if block.nnz:
        longest_row = int(np.diff(block.indptr).max())
        reach = slice(int(block.indices.min()), int(block.indices.max()) + 1)
        entries = np.random.default_rng(rows.start).integers(block.nnz, size=samples)
        places = block.indptr.searchsorted(entries.astype(block.indptr.dtype), side="right") - 1
        sample = np.stack([rows.start + places, block.indices[entries]])
    pattern = _pattern_checksum(rows, block)
    return BlockFacts(
        rows, block.dtype, holds_integers, block.nnz, steps, longest_row, reach, sample, pattern
    )


def checksum(block: Csr) -> int:
    """Of the pattern, the values and their type."""
    values = zlib.crc32(np.ascontiguousarray(block.data).view(np.uint8).data, block.dtype.num)
    return _pattern_checksum(slice(0), block) << 32 | values


def _pattern_checksum(_: Selection, block: Csr) -> int:
    """The same for any type of indices."""
    if not block.nnz:
        return 0
    narrow = index_type(block.shape[1], block.nnz)
    pointers = zlib.crc32(np.ascontiguousarray(block.indptr, narrow).data)
    return zlib.crc32(np.ascontiguousarray(block.indices, narrow).data, pointers)


def shifted(picked: Selection, start: int) -> Selection:
    """The same rows, counted from `start`."""
    return slice(picked.start - start, picked.stop - start) if isinstance(picked, slice) else picked - start


def of_type(block: Csr, dtype: np.dtype[Any]) -> Csr:
    """The matrix's type holds every block's values, though not the type of an empty one."""
    data = block.data.astype(dtype, copy=False) if block.nnz else np.empty(0, dtype)
    return csr_view(data, block.indices, block.indptr, block.shape[1])


def described(rows: slice) -> str:
    return f"rows {rows.start:,} to {rows.stop - 1:,}"


class RowsInBlocks(RowSource):
    """Rows that come in fixed blocks. It is ready once `_add` has had the facts of each, in order."""

    remembers_pattern = True
    _is_closed = False

    @property
    def prefix(self) -> Array:  # type: ignore[override]
        prefix = self._prefix
        self._require_open()
        return prefix

    def free(self) -> None:
        self._is_closed = True
        self._prefix: Array = np.zeros(0, np.int64)

    def _require_open(self) -> None:
        if self._is_closed:
            raise closed_matrix()

    def _begin(self, shape: tuple[int, int]) -> None:
        self.shape, self.nnz, self.stride, self.longest_row = shape, 0, stride_for(shape[0]), 0
        scratch = Scratch(on_disk=shape[0] >= LONG_VECTOR_ROWS)
        self._prefix = scratch.zeros(-(-shape[0] // self.stride) + 1, np.int64)
        self._bounds = [0]
        self._reaches: list[slice] = []
        self._patterns: list[int] = []
        self._sample = np.zeros((2, SAMPLED_ENTRIES), np.int64)
        self._rng = np.random.default_rng(0)

    def _add(self, facts: BlockFacts) -> None:
        if not self.nnz:  # an empty block's type counts only if all are empty
            self.dtype, self.holds_integers = facts.dtype, facts.holds_integers
        first = facts.rows.start // self.stride + 1
        self._prefix[first : first + len(facts.steps)] = self.nnz + facts.steps.cumsum(dtype=np.int64)
        count_touched(8 * len(facts.steps))
        self._prefix[-1] = self.nnz = self.nnz + facts.nnz
        self._bounds.append(facts.rows.stop)
        self._reaches.append(facts.reach)
        self._patterns.append(facts.pattern)
        if facts.nnz:
            self.dtype = np.result_type(self.dtype, facts.dtype)
            self.holds_integers &= facts.holds_integers
            self.longest_row = max(self.longest_row, facts.longest_row)
            # Each place of the sample stays equally likely to hold any entry so far.
            places = np.flatnonzero(self._rng.random(SAMPLED_ENTRIES) < facts.nnz / self.nnz)
            self._sample[:, places] = facts.sample[:, np.arange(len(places)) % facts.sample.shape[1]]

    def _number_of(self, row: int) -> int:
        return bisect_right(self._bounds, row) - 1

    def block_end(self, start: int) -> int:
        return self._bounds[self._number_of(start) + 1]

    def reach(self, picked: Selection) -> slice:
        if not count_of(picked):
            return slice(0, 0)
        rows = span_of(picked)
        reaches = self._reaches[self._number_of(rows.start) : self._number_of(rows.stop - 1) + 1]
        if filled := [reach for reach in reaches if reach.stop]:
            return slice(min(reach.start for reach in filled), max(reach.stop for reach in filled))
        nowhere = min(rows.start, self.shape[1])  # among the rows' own columns, so that no ghosts are sought
        return slice(nowhere, nowhere)

    def sample(self) -> tuple[Array, Array]:
        rows, columns = self._sample[:, self._sample[0].argsort()[: SAMPLED_ENTRIES * (self.nnz > 0)]]
        return rows, columns

    def require_pattern_in(self, other: RowSource) -> None:
        """By checksums, since the user's function may give the new values by now."""
        blocks = [slice(*pair) for pair in pairwise(self._bounds)]
        if isinstance(other, RowsInBlocks) and other._bounds == self._bounds:
            patterns = other._patterns
        else:
            patterns = [pattern for _, pattern in other.each_block(_pattern_checksum, pieces=blocks)]
        for rows, own, its in zip(blocks, self._patterns, patterns, strict=True):
            if own != its:
                raise other_pattern(f"{described(rows)} store other entries")
