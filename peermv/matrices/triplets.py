"""Entries in a file's order, each a row, a column and a value, and the one way in which duplicates add up."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from peermv.arrays import Array, Csr
from peermv.matrices.file_array import FileArray
from peermv.scratch import each_stretch, stretches

_LOOKUPS = 4  # SciPy bisects the rows only if it is asked for over a tenth of the entries at once


class Triplets(NamedTuple):
    """Some entries, indexed from 0."""

    rows: Array
    columns: Array
    values: Array

    def picked(self, which: Array | slice) -> "Triplets":
        return Triplets(self.rows[which], self.columns[which], self.values[which])

    def transposed(self) -> "Triplets":
        return Triplets(self.columns, self.rows, self.values)


class TripletFiles:
    """Entries on disk."""

    def __init__(self, index: DTypeLike, value: DTypeLike) -> None:
        self.rows, self.columns, self.values = self._files = (
            FileArray(index),
            FileArray(index),
            FileArray(value),
        )

    def __len__(self) -> int:
        return len(self.values)

    def write(self, start: int, entries: Triplets) -> None:
        for file, items in zip(self._files, entries, strict=True):
            file.write(start, items)

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Triplets]:
        for part in stretches((len(self) if stop is None else stop) - start):
            yield Triplets(*(file[start + part.start : start + part.stop] for file in self._files))

    def clear(self) -> None:
        for file in self._files:
            file.clear()


def joined(batches: list[Triplets]) -> Triplets:
    return batches[0] if len(batches) == 1 else Triplets(*map(np.concatenate, zip(*batches, strict=True)))


@np.errstate(over="ignore", invalid="ignore")
def summed(entries: Triplets, shape: tuple[int, int]) -> Csr:
    """Canonical rows, whose values may not be finite.

    Duplicates add up in the order given, so a sum doesn't depend on which other entries are sorted with it.
    """
    rows, columns, values = entries
    matrix: Csr = scipy.sparse.coo_array((values, (rows, columns)), shape=shape).tocsr()
    if len(values) - matrix.nnz > 1 and not all(each_stretch(_add_up_exactly, values)):
        _add_up_again(matrix, entries)
    return matrix


def _add_up_again(matrix: Csr, entries: Triplets) -> None:
    """In order, in the rows that may have a sum of three terms or more."""
    surplus = -np.diff(matrix.indptr).astype(np.intp)
    np.add.at(surplus, entries.rows, 1)
    rows = np.flatnonzero(surplus > 1)
    if not len(rows):
        return
    numbers: Array = np.arange(matrix.nnz, dtype=matrix.indptr.dtype)
    places = Csr((numbers, matrix.indices, matrix.indptr), shape=matrix.shape)[rows]
    del numbers
    matrix.data[places.data] = -np.zeros(1, matrix.dtype)  # adding to -0.0 keeps a zero's sign
    place_of_row = np.cumsum(surplus > 1) - 1
    for part in np.array_split(np.flatnonzero((surplus > 1)[entries.rows]), _LOOKUPS):
        if len(part):
            terms = entries.picked(part)
            np.add.at(matrix.data, places[place_of_row[terms.rows], terms.columns], terms.values)


def _add_up_exactly(values: Array) -> bool:
    return bool((values == values.round()).all() and np.abs(values).max() < 2**16)
