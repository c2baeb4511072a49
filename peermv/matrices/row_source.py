"""A matrix as a job reads it: its sizes at once, and its rows on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from peermv.arrays import Array, Csr, Selection, count_of, csr_view
from peermv.errors import InputError
from peermv.matrices.limits import index_type, require_memory
from peermv.matrices.terms import Terms
from peermv.scratch import IN_MEMORY, ON_DISK, Scratch, count_touched, stretches

T = TypeVar("T")

BLOCK_ENTRIES = 2**19
BLOCK_ROWS = 2**18
SMALL_SIZE = 2**22  # entries and rows together; so small a matrix may as well be held whole
LONG_VECTOR_ROWS = 2**22
SAMPLED_ENTRIES = 2048
_LONGEST_PREFIX = 2**24
_COPIES_OF_A_WHOLE = 3  # for what is then done with it


def stride_for(rows: int) -> int:
    """The rows that are counted, and cut, as one. It is 1 up to 16 million rows."""
    return max(1, -(-rows // _LONGEST_PREFIX))


class RowSource(ABC):
    """Gives the same canonical rows each time that it is asked, so a recovery sends what was first sent.

    A `Selection` of rows is a slice with a start and a stop, or ascending ids. Any thread may ask.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    nnz: int
    prefix: Array  # the number of entries before every `stride`-th row, and in all
    stride = 1
    recipe: str | None = None  # a generator's text, from which the peers make their own rows
    has_ranges = True  # its blocks are ranges of rows, and a few rows are quicker to get than all
    holds_integers = False
    remembers_pattern = False  # so that `require_pattern_in` reads none of its own rows
    is_lent = False  # to a job, by somebody who may use it again

    @abstractmethod
    def rows(self, picked: Selection) -> Csr:
        """Some rows, with the whole matrix's columns. The caller must not change them."""

    @property
    def fits_whole(self) -> bool:
        """Whether `auto` may use `whole`."""
        return self.nnz + self.shape[0] <= SMALL_SIZE

    @property
    def is_uploaded(self) -> bool:
        """Whether its rows pass through the submitter on their way to the peers."""
        return self.recipe is None and not self.is_elsewhere

    @property
    def is_elsewhere(self) -> bool:
        """Whether its blocks are on other machines, from which long results are slow to come."""
        return False

    def middle_rows(self) -> dict[str, float]:
        """For the address of each peer whose machine has blocks, the mean of their rows."""
        return {}

    def close(self) -> None:
        """Its job has no more use for it."""
        if not self.is_lent:
            self.free()

    def free(self) -> None:  # noqa: B027 (most sources have nothing there)
        """Give up what it keeps on disk or on other machines. Its sizes stay."""

    @property
    def scratch(self) -> Scratch:
        """Where the submitter keeps what has an entry for each row."""
        return ON_DISK if self.is_large else IN_MEMORY

    @property
    def is_large(self) -> bool:
        """Then it is read in blocks, and what the peers send back rests on disk."""
        return not self.fits_whole or max(self.shape) >= LONG_VECTOR_ROWS

    @property
    def csr_bytes(self) -> int:
        index_bytes = np.dtype(index_type(*self.shape, self.nnz)).itemsize
        return self.nnz * (self.dtype.itemsize + index_bytes) + (self.shape[0] + 1) * index_bytes

    @cached_property
    def longest_row(self) -> int:
        """Its number of entries. A source with a stride must know better."""
        parts = stretches(len(self.prefix) - 1)
        return max(int(np.diff(self.prefix[part.start : part.stop + 1]).max()) for part in parts)

    def reach(self, picked: Selection) -> slice:
        """A range of columns that holds all the entries of these rows."""
        return slice(0, self.shape[1])

    def block_end(self, start: int) -> int:
        """Where the block ends that suits this source, and has row `start` in it."""
        first, prefix = start // self.stride, self.prefix
        most = min(int(prefix[first]) + BLOCK_ENTRIES, self.nnz)
        last = int(prefix.searchsorted(prefix.dtype.type(most), side="right")) - 1
        return min(max(last, first + 1) * self.stride, start + BLOCK_ROWS, self.shape[0])

    def pieces(self, picked: Selection | None = None) -> Iterator[Selection]:
        """The rows, by default all, cut where blocks end."""
        picked = slice(0, self.shape[0]) if picked is None else picked
        done, count = 0, count_of(picked)
        while done < count:
            if isinstance(picked, slice):
                end = min(self.block_end(picked.start + done) - picked.start, count)
                yield slice(picked.start + done, picked.start + end)
            else:
                last_row = picked.dtype.type(self.block_end(int(picked[done])) - 1)
                end = int(picked.searchsorted(last_row, side="right"))
                yield picked[done:end]
            done = end

    def blocks(self) -> Iterator[tuple[slice, Csr]]:
        """All rows in order, in bounded pieces, which pass through this process."""
        for rows in self.pieces():
            assert isinstance(rows, slice)
            yield rows, (block := self.rows(rows))
            count_touched(8 * (block.nnz + block.shape[0]))

    def each_block(
        self,
        function: Callable[..., T],
        *,
        by_rows: Sequence[Array] = (),
        by_columns: Sequence[Array] = (),
        pieces: Iterable[Selection] | None = None,
    ) -> Iterator[tuple[Selection, T]]:
        """`function(rows, block, *those rows of by_rows, *by_columns)` for each of the `pieces`, in order.

        It runs where the block is, which may be another machine. So it holds nothing large, changes nothing,
        and reads of `by_columns` only what the block's columns name.
        """
        for rows in self.pieces() if pieces is None else pieces:
            block = self.rows(rows)
            yield rows, function(rows, block, *(one[rows] for one in by_rows), *by_columns)
            count_touched(8 * (block.nnz + block.shape[0]))

    def terms_of_blocks(self, function: Callable[..., Terms], y: Array) -> Iterator[Terms]:
        """Terms with the same sum as `function(rows, block, y[rows])` has over all the blocks."""
        return (terms for _, terms in self.each_block(function, by_rows=[y]))

    def sample(self) -> tuple[Array, Array]:
        """The rows and the columns of up to `SAMPLED_ENTRIES` random entries, the same each time."""
        rng, prefix = np.random.default_rng(0), self.prefix
        entries = np.sort(rng.integers(max(self.nnz, 1), size=SAMPLED_ENTRIES * (self.nnz > 0)))
        group = prefix.searchsorted(entries.astype(prefix.dtype), side="right") - 1
        row = np.minimum(group * self.stride + rng.integers(self.stride, size=len(group)), self.shape[0] - 1)
        distinct, places = np.unique(row, return_inverse=True)
        rows = self.rows(distinct)
        lengths = np.diff(rows.indptr)[places]
        found = rows.indptr[places] + (entries - prefix[group]) % np.maximum(lengths, 1)
        return row[lengths > 0], rows.indices[found[lengths > 0]]

    def whole(self) -> Csr:
        """For the methods that need the whole pattern at once. Refused if memory is short."""
        require_memory(_COPIES_OF_A_WHOLE * self.csr_bytes, "Holding the whole matrix here")
        return self.joined(slice(0, self.shape[0]))

    def joined(self, picked: Selection) -> Csr:
        """Any number of rows, put together from their pieces."""
        return stacked([self.rows(piece) for piece in self.pieces(picked)], self.shape[1], self.dtype)

    def require_pattern_in(self, other: "RowSource") -> None:
        """Refuse a matrix of the same shape that stores other entries."""
        for rows, block in self.blocks():
            its = other.joined(rows)
            if (differs := block.indptr != its.indptr).any():
                row, what = int(differs.argmax()) - 1, "another number of entries"
            elif (differs := block.indices != its.indices).any():
                row = int(np.searchsorted(block.indptr, differs.argmax(), side="right")) - 1
                what = "other columns"
            else:
                continue
            raise other_pattern(f"row {rows.start + row:,} has {what}")


def other_pattern(where: str) -> InputError:
    return InputError(
        f"The new matrix has another pattern: {where}. "
        "Keep the entries that are zero stored, or distribute the new matrix."
    )


class RowsInMemory(RowSource):
    """A canonical CSR array that nobody changes."""

    def __init__(self, matrix: Csr, *, holds_integers: bool = False) -> None:
        self.shape, self.dtype, self.holds_integers = matrix.shape, matrix.dtype, holds_integers
        self.prefix, self.nnz = matrix.indptr, int(matrix.indptr[-1])
        self._matrix = matrix

    @property
    def fits_whole(self) -> bool:
        return True

    def rows(self, picked: Selection) -> Csr:
        return rows_of(self._matrix, picked)

    def block_end(self, start: int) -> int:
        return super().block_end(start) if self.is_large else self.shape[0]

    @property
    def scratch(self) -> Scratch:
        """A few vectors are little beside the matrix, and much quicker in memory."""
        return IN_MEMORY if self.fits_whole else ON_DISK

    def whole(self) -> Csr:
        return self._matrix


def rows_of(matrix: Csr, picked: Selection) -> Csr:
    """A range of rows shares the matrix's entries."""
    if not isinstance(picked, slice):
        return matrix[picked]
    indptr = matrix.indptr[picked.start : picked.stop + 1]
    if len(indptr) == len(matrix.indptr):
        return matrix
    entries = slice(indptr[0], indptr[-1])
    return csr_view(matrix.data[entries], matrix.indices[entries], indptr - indptr[0], matrix.shape[1])


def stacked(blocks: Sequence[Csr], columns: int, dtype: np.dtype[Any]) -> Csr:
    if len(blocks) <= 1:
        return blocks[0] if blocks else Csr((0, columns), dtype=dtype)
    lengths = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)])
    narrow = index_type(len(lengths), columns, int(lengths.sum()))
    data = np.concatenate([block.data for block in blocks], dtype=dtype)
    indices = np.concatenate([block.indices for block in blocks], dtype=narrow)
    return csr_view(data, indices, lengths.cumsum(dtype=narrow), columns)


def as_source(A: Csr | RowSource) -> RowSource:
    return A if isinstance(A, RowSource) else RowsInMemory(A)


def with_new_values(old: RowSource, new: RowSource) -> RowSource:
    """`new`, or a copy of its values if it is in memory. It must have the same pattern as `old`."""
    if new.shape != old.shape:
        raise InputError(f"The new matrix has shape {new.shape}, and not {old.shape}. Distribute it instead.")
    if new.remembers_pattern and not old.remembers_pattern:
        new.require_pattern_in(old)
    else:
        old.require_pattern_in(new)
    if not isinstance(new, RowsInMemory):
        return new
    # The caller may edit its own index arrays later, and those of a source in memory never change.
    pattern = old.whole() if isinstance(old, RowsInMemory) else new.whole().copy()
    values = Csr((new.whole().data.copy(), pattern.indices, pattern.indptr), shape=old.shape)
    return RowsInMemory(values, holds_integers=new.holds_integers)
