"""From a file's entries to a matrix: the rules of symmetric storage, shared by the text formats."""

from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr
from peermv.errors import InputError
from peermv.matrices.canonical import as_csr
from peermv.matrices.limits import index_type, require_room_for_matrix
from peermv.matrices.long_vectors import first_row_not_finite

Symmetry = Literal["general", "symmetric", "skew-symmetric", "hermitian"]


class Problem(NamedTuple):
    """A matrix, and the right-hand side that its file carries: 1-D, or 2-D if there are several."""

    matrix: Csr
    rhs: Array | None = None


class Entries:
    """Room for `count` entries, indexed from 0, and for their mirror images. The reader fills them in."""

    def __init__(self, shape: tuple[int, int], count: int, is_complex: bool, symmetry: Symmetry) -> None:
        if symmetry != "general" and shape[0] != shape[1]:
            raise InputError(f"A {symmetry} matrix must be square, and this is {shape[0]:,} × {shape[1]:,}.")
        room = count if symmetry == "general" else 2 * count
        require_room_for_matrix(*shape, room, 16 if is_complex else 8)
        self.shape, self.count, self.symmetry = shape, count, symmetry
        self.rows = np.empty(room, index_type(*shape))
        self.columns = np.empty(room, index_type(*shape))
        self.values = np.empty(room, complex if is_complex else float)

    def bad_diagonal(self, part: slice) -> tuple[Array, str]:
        """Which of these entries the symmetry forbids, and why."""
        if self.symmetry == "skew-symmetric":
            forbidden, rule = self.values[part] != 0, "a skew-symmetric matrix must have a zero diagonal."
        elif self.symmetry == "hermitian":
            forbidden, rule = self.values[part].imag != 0, "a Hermitian matrix must have a real diagonal."
        else:
            return np.zeros(0, bool), ""
        return forbidden & (self.rows[part] == self.columns[part]), rule

    def to_csr(self) -> Csr:
        used = self.count if self.symmetry == "general" else self._mirror()
        parts = self.values[:used], (self.rows[:used], self.columns[:used])
        return as_csr(scipy.sparse.coo_array(parts, shape=self.shape), copy=False)

    def _mirror(self) -> int:
        rows, columns, values = self.rows[: self.count], self.columns[: self.count], self.values[: self.count]
        self._require_one_of_each_pair(rows, columns)
        off_diagonal = rows != columns
        added = slice(self.count, self.count + int(np.count_nonzero(off_diagonal)))
        self.rows[added] = columns[off_diagonal]
        self.columns[added] = rows[off_diagonal]
        self.values[added] = values[off_diagonal]
        if self.symmetry != "symmetric":
            reflect = np.negative if self.symmetry == "skew-symmetric" else np.conjugate
            reflect(self.values[added], out=self.values[added])
        return int(added.stop)

    def _require_one_of_each_pair(self, rows: Array, columns: Array) -> None:
        below, above = rows > columns, rows < columns
        if not (below.any() and above.any()):
            return
        lower = Csr((below[below], (rows[below], columns[below])), shape=self.shape)
        upper = Csr((above[above], (columns[above], rows[above])), shape=self.shape)
        twice = lower.multiply(upper).tocoo()
        if twice.nnz:
            row, column = twice.row[0] + 1, twice.col[0] + 1
            raise InputError(
                f"A {self.symmetry} file stores one triangle, but this has both ({row}, {column}) and "
                f"({column}, {row}). If it holds the whole matrix, declare it general (unsymmetric)."
            )


def as_rhs(values: Array, rows: int) -> Array:
    """A carried right-hand side, checked against its matrix."""
    if values.shape == (1, rows):
        values = values.T
    if len(values) != rows:
        raise InputError(f"The right-hand side has {len(values):,} rows, and the matrix has {rows:,}.")
    if first_row_not_finite(values) is not None:
        raise InputError("The right-hand side has a value that isn't finite.")
    return np.ascontiguousarray(values[:, 0] if values.shape[1] == 1 else values)
