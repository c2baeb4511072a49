"""Rows of a matrix as a worker holds them."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, Protocol

import msgspec
import numpy as np

from peermv.arrays import Array, Csr, Selection, csr_view
from peermv.kernels import FragmentMatrix
from peermv.linalg.parcels import Count
from peermv.linalg.validation import require, require_indices


class CsrArrays(msgspec.Struct):
    """Rows of a sparse matrix as they cross the wire."""

    indptr: Array
    indices: Array
    data: Array
    columns: Count

    @classmethod
    def of(cls, rows: Csr) -> "CsrArrays":
        return cls(rows.indptr, rows.indices, rows.data, rows.shape[1])

    def checked(self) -> Csr:
        indptr, indices, data = self.indptr, self.indices, self.data
        require_indices(indices, self.columns, "column indices")
        require_indices(indptr, len(indices) + 1, "row pointers")
        require(len(indptr) and indptr[0] == 0 and indptr[-1] == len(indices), "row pointers")
        require(np.all(indptr[1:] >= indptr[:-1]), "row pointers")
        require(data.shape == indices.shape and data.dtype.char in "fdFD", "values")
        return csr_view(data, indices, indptr, self.columns)


class Ids(msgspec.Struct, array_like=True, omit_defaults=True):
    """Ascending rows or columns as they cross the wire: a range, unless they are `listed`."""

    start: Count = 0
    stop: Count = 0
    listed: Array | None = None

    @classmethod
    def of(cls, picked: Selection) -> "Ids":
        return cls(picked.start, picked.stop) if isinstance(picked, slice) else cls(listed=picked)

    @property
    def count(self) -> int:
        return max(0, self.stop - self.start) if self.listed is None else self.listed.size

    def checked(self, size: int) -> Selection:
        if self.listed is None:
            require(self.start <= self.stop <= size, "ids")
            return slice(self.start, self.stop)
        require_indices(self.listed, size, "ids")
        require(np.all(self.listed[1:] > self.listed[:-1]), "ids")
        return self.listed


class Derived(Protocol):
    """Something that is built from a fragment's values, such as its factors."""

    nbytes: int


class Fragment:
    """The rows `row_ids`, whose first columns are `column_ids` and whose others are ghosts.

    It never changes. New values make a new fragment, so nothing that was derived from the old ones survives.
    """

    def __init__(self, matrix: FragmentMatrix, row_ids: Array, column_ids: Array) -> None:
        self.matrix = matrix
        self.row_ids, self.column_ids = row_ids, column_ids
        self.dtype = matrix.own_block.dtype
        self.prepared: list[np.dtype[Any]] = []
        self.derived: dict[Hashable, Derived] = {}

    @cached_property
    def nbytes(self) -> int:
        ids_bytes = self.row_ids.nbytes + (self.column_ids is not self.row_ids) * self.column_ids.nbytes
        return self.matrix.nbytes + ids_bytes

    def prepare(self, dtype: np.dtype[Any]) -> None:
        """Compile what vectors of this type need."""
        self.matrix.prepare(dtype)
        self.prepared.append(dtype)
