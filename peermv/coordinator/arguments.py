"""Checks of what users pass to solves and eigenproblems."""

import math
import numbers
import reprlib
from typing import Any

import numpy as np

from peermv.arrays import Array, Csr, as_dense
from peermv.errors import InputError
from peermv.solvers.specs import MAX_ITERATIONS


def require_square(matrix: Csr, job: str) -> int:
    rows, columns = matrix.shape
    if rows != columns or rows == 0:
        raise InputError(f"{job} needs a square matrix with rows, and this one is {rows:,} × {columns:,}.")
    return rows


def checked_vectors(name: str, value: Any, rows: int) -> Array:
    """One vector or a block of columns, finite and in double precision. It may be the caller's own array."""
    try:
        array = as_dense(value)
    except ValueError as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} must hold real or complex numbers, and it has type {array.dtype}.")
    if array.ndim not in (1, 2) or len(array) != rows:
        raise InputError(f"{name} must have {rows:,} rows, like the matrix, and its shape is {array.shape}.")
    array = array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(f"{name} holds NaN or infinity, first in row {row:,} (counting from 0).")
    return array


def checked_number(name: str, value: Any, below: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        limit = "finite" if math.isinf(below) else f"below {below:g}"
        raise InputError(
            f"{name} must be a number that is at least 0 and {limit}, not {reprlib.repr(value)}."
        )
    return float(value)


def checked_count(name: str, value: Any, least: int = 0) -> int:
    """Whole floats such as 1e4 count too."""
    if not isinstance(value, numbers.Real) or not least <= float(value) < math.inf or float(value) % 1:
        raise InputError(f"{name} must be a whole number of at least {least}, not {reprlib.repr(value)}.")
    return min(int(float(value)), MAX_ITERATIONS // 2)
