"""Gauss-Seidel within a rank and Jacobi between ranks, and the transfers to the next level.

Each row is stored divided by its diagonal, so single precision holds any scale. Vectors stay in double.
Going down from x = 0, the sweep reads only L, and its residual only U, which holds the ghosts too.
"""

from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array
from peermv.jit import kernel
from peermv.linalg.rank_matrix import single
from peermv.linalg.sparse_rows import SparseRows


@dataclass(frozen=True)
class Splitting:
    """A = D (L + I + U)"""

    inverse: Array  # of D
    lower: SparseRows
    upper: SparseRows

    @classmethod
    def of(cls, rows: SparseRows, diagonal: Array, scale: Array) -> "Splitting":
        """`scale` is |D|^-½ for the ghosts too."""
        starts = np.zeros((2, rows.height + 1), np.uint32)
        size, dtype = (
            len(rows.values) + rows.height,
            single(rows.values.dtype),
        )  # what isn't filled is never resident
        lower, upper = (SparseRows(one, np.empty(size, np.uint32), np.empty(size, dtype)) for one in starts)
        diagonal = diagonal.copy()
        _split(*rows, scale, diagonal, *lower, *upper)
        for part in (lower, upper):
            for array in part[1:]:
                array.resize(part.starts[-1], refcheck=False)
        return cls(np.reciprocal(diagonal, out=diagonal), lower, upper)

    @property
    def nbytes(self) -> int:
        return self.inverse.nbytes + self.lower.nbytes + self.upper.nbytes

    def change_from(self, other: "Splitting") -> Array:
        """For each row, how much its entries differ in all, relative to the diagonal."""
        changes = np.zeros(len(self.inverse), np.float32)
        for own, others in ((self.lower, other.lower), (self.upper, other.upper)):
            filled = np.flatnonzero(np.diff(own.starts))
            changes[filled] += np.add.reduceat(np.abs(own.values - others.values), own.starts[filled])
        return changes


@kernel(fastmath={"contract"}, error_model="numpy")
def _split(
    starts: Array,
    columns: Array,
    values: Array,
    scale: Array,
    diagonal: Array,
    lower_starts: Array,
    lower_columns: Array,
    lower_values: Array,
    upper_starts: Array,
    upper_columns: Array,
    upper_values: Array,
) -> None:
    """A row that leans on ghosts gets a larger diagonal, which keeps the sweep convergent. U has the rest."""
    height, one = len(diagonal), np.uint64(1)
    lower = upper = np.uint64(0)
    for row in range(height):
        inverse, ghosts, has_ghosts = 1 / diagonal[row], 0.0, False
        first_lower, first_upper = lower, upper
        for entry in range(starts[row], starts[row + 1]):
            column = columns[entry]
            if column < row:
                lower_columns[lower], lower_values[lower] = column, values[entry] * inverse
                lower += one
            elif column > row:
                upper_columns[upper], upper_values[upper] = column, values[entry] * inverse
                upper += one
                if column >= height:
                    ghosts += abs(values[entry]) * scale[column]
                    has_ghosts = True
        if has_ghosts:
            gain = max(1.0, 0.5 + 0.75 * ghosts * scale[row])
            diagonal[row] *= gain
            for entry in range(first_lower, lower):
                lower_values[entry] /= gain
            for entry in range(first_upper, upper):
                upper_values[entry] /= gain
            upper_columns[upper], upper_values[upper] = row, 1 / gain - 1
            upper += one
        lower_starts[row + 1], upper_starts[row + 1] = lower, upper


@kernel(fastmath={"contract"})
def sweep_down(starts: Array, columns: Array, values: Array, inverse: Array, b: Array, x: Array) -> None:
    """x = (I + L)⁻¹ D⁻¹ b"""
    for row in range(np.uint64(len(b))):
        total = inverse[row] * b[row]
        for entry in range(starts[row], starts[row + np.uint64(1)]):
            total -= values[entry] * x[columns[entry]]
        x[row] = total


@kernel(fastmath={"contract"}, error_model="numpy")
def find_residual(starts: Array, columns: Array, values: Array, inverse: Array, x: Array, r: Array) -> None:
    """r = −D U x, which is the residual after `sweep_down`."""
    for row in range(np.uint64(len(r))):
        total = x.dtype.type(0)
        for entry in range(starts[row], starts[row + np.uint64(1)]):
            total -= values[entry] * x[columns[entry]]
        r[row] = total / inverse[row]


@kernel(fastmath={"contract"})
def restrict(starts: Array, rows: Array, weights: Array, r: Array, coarse: Array) -> None:
    """coarse = Rᴴ r, given the columns of R."""
    coarse[len(starts) - 1 :] = 0
    for column in range(np.uint64(len(starts) - 1)):
        total = r.dtype.type(0)
        for entry in range(starts[column], starts[column + np.uint64(1)]):
            total += np.conj(weights[entry]) * r[rows[entry]]
        coarse[column] = total


@kernel(fastmath={"contract"})
def prolong(
    starts: Array,
    rows: Array,
    weights: Array,
    ghost_starts: Array,
    ghost_columns: Array,
    ghost_weights: Array,
    coarse: Array,
    x: Array,
) -> None:
    """x += P coarse, given the columns of P and then its rows for the ghosts."""
    for column in range(np.uint64(len(starts) - 1)):
        value = coarse[column]
        for entry in range(starts[column], starts[column + np.uint64(1)]):
            x[rows[entry]] += weights[entry] * value
    ghosts = x[len(x) - len(ghost_starts) + 1 :]
    for ghost in range(len(ghosts)):
        for entry in range(ghost_starts[ghost], ghost_starts[ghost + 1]):
            ghosts[ghost] += ghost_weights[entry] * coarse[ghost_columns[entry]]


@kernel(fastmath={"contract"})
def sweep_up(
    lower_starts: Array,
    lower_columns: Array,
    lower_values: Array,
    upper_starts: Array,
    upper_columns: Array,
    upper_values: Array,
    inverse: Array,
    b: Array,
    x: Array,
    out: Array,
) -> None:
    """Backwards, and the nearest neighbour last, since each row waits for it."""
    one = np.uint64(1)
    for step in range(len(b)):
        row = np.uint64(len(b) - 1 - step)
        total = inverse[row] * b[row]
        for entry in range(lower_starts[row], lower_starts[row + one]):
            total -= lower_values[entry] * x[lower_columns[entry]]
        later = np.uint64(upper_starts[row + one])
        while later > upper_starts[row]:
            later -= one
            total -= upper_values[later] * x[upper_columns[later]]
        x[row] = out[row] = total
