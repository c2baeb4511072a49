"""Bare CSR arrays and their compiled product, for matrices that peers derive from their own rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse._sparsetools import csr_tocsc

from peermv.arrays import Array, Csr
from peermv.jit import kernel

MOST_ENTRIES = 2**31 - 1


class TooManyEntriesError(Exception):
    """A product would pass the limit that it was given."""


class SparseRows(NamedTuple):
    """A row's columns are in no order. Indices are unsigned, which spares kernels a test on each."""

    starts: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, starts: Array, columns: Array, values: Array) -> "SparseRows":
        return cls(_unsigned(starts), _unsigned(columns), values)

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def row_of_each_entry(self) -> Array:
        return np.repeat(np.arange(self.height), np.diff(self.starts))

    def as_scipy(self, width: int) -> Csr:
        """It shares the arrays, and SciPy may sort them."""
        arrays = self.values, self.columns.view(np.int32), self.starts.view(np.int32)
        return Csr(arrays, shape=(self.height, width))

    def picked(self, rows: Array | slice) -> "SparseRows":
        if isinstance(rows, slice):
            starts = self.starts[rows.start : rows.stop + 1]
            entries: Any = slice(starts[0], starts[-1])
            return SparseRows(starts - starts[0], self.columns[entries], self.values[entries])
        firsts = self.starts[rows].astype(np.int64)
        lengths = self.starts[rows + 1] - firsts
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])
        return SparseRows.of(starts, self.columns[entries], self.values[entries])

    def transposed(self, width: int) -> "SparseRows":
        result = SparseRows(
            np.empty(width + 1, np.uint32), np.empty_like(self.columns), np.empty_like(self.values)
        )
        csr_tocsc(self.height, width, *_signed(self), *_signed(result))
        return result


def stacked(pieces: Sequence[SparseRows]) -> SparseRows:
    if len(pieces) == 1:
        return pieces[0]
    firsts = np.cumsum([0, *(len(piece.values) for piece in pieces)], dtype=np.uint32)
    starts = [firsts[:1], *(piece.starts[1:] + first for piece, first in zip(pieces, firsts, strict=False))]
    return SparseRows(
        np.concatenate(starts),
        np.concatenate([piece.columns for piece in pieces]),
        np.concatenate([piece.values for piece in pieces]),
    )


def adding(targets: Array, height: int, dtype: np.dtype[Any]) -> SparseRows:
    """The matrix whose product with another adds that one's row i into row `targets[i]`."""
    count = len(targets)
    return SparseRows.of(np.arange(count + 1), targets, np.ones(count, dtype)).transposed(height)


def product(
    left: SparseRows, right: SparseRows, width: int, most_entries: float = MOST_ENTRIES
) -> SparseRows:
    """Its pattern follows from theirs alone, since entries that cancel stay."""
    dtype, guess = np.result_type(left.values, right.values), 2 * max(len(left.values), len(right.values))
    return filled(partial(_multiply, *left, *right), (left.height, width), dtype, guess, most_entries)


def filled(
    fill: Callable[..., int],
    shape: tuple[int, int],
    dtype: np.dtype[Any],
    guessed_entries: int,
    most_entries: float = MOST_ENTRIES,
) -> SparseRows:
    """The rows that a kernel writes, which takes the last five arguments of `_multiply` and acts like it."""
    (height, width), most_entries = shape, min(most_entries, MOST_ENTRIES)
    capacity = int(min(guessed_entries, most_entries)) + width
    result = SparseRows(
        np.zeros(height + 1, np.uint32), np.empty(capacity, np.uint32), np.empty(capacity, dtype)
    )
    places, done = np.zeros(width, np.uint32), 0
    while (done := fill(*result, places, done)) < height:
        if result.starts[done] > most_entries:
            raise TooManyEntriesError
        capacity = int(min(1.5 * capacity, most_entries)) + width + 1
        for array in result[1:]:
            array.resize(capacity, refcheck=False)
    for array in result[1:]:
        array.resize(result.starts[-1], refcheck=False)
    return result


@kernel(fastmath={"contract"})
def _multiply(
    starts: Array,
    columns: Array,
    values: Array,
    right_starts: Array,
    right_columns: Array,
    right_values: Array,
    out_starts: Array,
    out_columns: Array,
    out_values: Array,
    places: Array,
    first: int,
) -> int:
    """Row by row, until a full row might not fit. `places[j]` is 1 past column j's latest entry."""
    one = np.uint64(1)
    end = np.uint64(out_starts[first])
    for row in range(first, len(starts) - 1):
        begin = end
        if begin + len(places) > len(out_columns):
            return row
        for entry in range(starts[row], starts[row + 1]):
            middle, factor = columns[entry], values[entry]
            for other in range(right_starts[middle], right_starts[middle + one]):
                column = right_columns[other]
                if places[column] > begin:
                    out_values[places[column] - one] += factor * right_values[other]
                else:
                    out_columns[end], out_values[end] = column, factor * right_values[other]
                    end += one
                    places[column] = end
        out_starts[row + 1] = end
    return len(starts) - 1


def _unsigned(indices: Array) -> Array:
    return indices.view(np.uint32) if indices.dtype == np.int32 else indices.astype(np.uint32, copy=False)


def _signed(rows: SparseRows) -> tuple[Array, Array, Array]:
    return rows.starts.view(np.int32), rows.columns.view(np.int32), rows.values
