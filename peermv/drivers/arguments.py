"""Checks of what users pass to solves and eigenproblems."""

from typing import Any, Protocol

import numpy as np

from peermv.arrays import Array, checked_vectors
from peermv.checks import whole_number
from peermv.errors import InputError
from peermv.matrices.long_vectors import first_row_not_finite
from peermv.scratch import IN_MEMORY, Scratch
from peermv.solvers.descriptor import MAX_ITERATIONS

MOST_MODES = 32
_FOR_ANY_SHAPE = {
    "A solve": " Use lstsq for the x with the least residual.",
    "An eigenproblem": " Use svd for its singular values.",
}


class Shaped(Protocol):
    """Any kind of matrix."""

    @property
    def shape(self) -> tuple[int, int]: ...


class RowSums:
    """Stands for b = A @ ones, which the peers of a large matrix make for themselves."""


def require_square(matrix: Shaped, job: str) -> int:
    rows, columns = matrix.shape
    if rows != columns or rows == 0:
        raise InputError(
            f"{job} needs a square matrix with rows, and this one is {rows:,} × {columns:,}."
            + _FOR_ANY_SHAPE.get(job, "")
        )
    return rows


def solver_vectors(name: str, value: Any, rows: int, scratch: Scratch = IN_MEMORY) -> Array:
    """One vector or a block of columns, finite and in double precision. It may be the caller's own array."""
    array = checked_vectors(name, value, rows)
    if array.dtype != (dtype := np.complex128 if array.dtype.kind == "c" else np.float64):
        array = scratch.copy(array, dtype)
    if (row := first_row_not_finite(array)) is not None:
        raise InputError(f"{name} holds NaN or infinity, first in row {row:,} (counting from 0).")
    return array


def iteration_limit(maxiter: Any, rows: int, least: int = 0, what: str = "maxiter") -> int:
    """By default ten times the rows, and at least 10,000."""
    if maxiter is None:
        return max(10_000, 10 * rows)
    return min(whole_number(what, maxiter, least), MAX_ITERATIONS // 2)


def checked_modes(modes: Any, rows: int) -> Array:
    """Near-null vectors as columns, each with a largest entry of magnitude 1."""
    block = solver_vectors("modes", modes, rows).reshape(rows, -1)
    if not 0 < block.shape[1] <= MOST_MODES or not block.any(axis=0).all():
        raise InputError(f"modes must have 1 to {MOST_MODES} columns, none of them zero.")
    scaled: Array = block / np.abs(block).max(axis=0)
    return scaled
