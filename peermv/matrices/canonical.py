"""The one form in which matrices travel through peermv, and the checks on the way into it.

SciPy's compiled conversions trust their indices, so indices are checked here before any conversion runs.
"""

from typing import Any

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr
from peermv.errors import InputError
from peermv.matrices.limits import index_type, require_memory


def as_csr(A: Any, *, copy: bool, first_row: int = 0) -> Csr:
    """`A` as a checked CSR array: sorted, without duplicates, finite, real or complex floating point.

    `A` is never changed. Unless `copy` is set, the result may share its arrays.
    Errors count rows from `first_row`, for a block of a larger matrix.
    """
    if not scipy.sparse.issparse(A):
        A = _as_dense(A)
    if A.ndim != 2:
        raise InputError(f"A matrix has two dimensions, and this has shape {A.shape}.")
    dtype = floating_type(A.dtype)
    with np.errstate(over="ignore"):  # what overflows is reported below
        if isinstance(A, np.ndarray):
            matrix = Csr(A.astype(dtype, copy=False))
        elif A.format == "csr":
            matrix = _from_csr(A, dtype, copy)
        else:
            matrix = _from_other_format(A, dtype)
    _require_finite(matrix, first_row)
    narrow = index_type(*matrix.shape, matrix.nnz)
    matrix.indices = matrix.indices.astype(narrow, copy=False)
    matrix.indptr = matrix.indptr.astype(narrow, copy=False)
    return matrix


def floating_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which values of `dtype` are computed. Integers become doubles, whose sums don't wrap."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize <= 8 else np.complex128)
    if dtype.kind in "biu":
        return np.dtype(np.float64)
    raise InputError(f"The values must be real or complex numbers, and they have type {dtype}.")


def holds_integers(A: Any) -> bool:
    return (A if hasattr(A, "dtype") else np.asarray(A)).dtype.kind in "biu"


def check_indices(indices: Array, size: int, axis: str) -> None:
    if indices.dtype.kind not in "iu" or indices.ndim != 1:
        raise InputError(f"The {axis} indices must be a list of integers.")
    if len(indices):
        for index in (int(indices.min()), int(indices.max())):
            if not 0 <= index < size:
                raise InputError(f"The {axis} index {index} is out of range: there are {size:,} {axis}s.")


def check_pointers(pointers: Array, count: int, stored: int, axis: str) -> None:
    """Check the offsets at which each of `count` rows or columns starts among `stored` entries."""
    if pointers.dtype.kind not in "iu" or pointers.shape != (count + 1,):
        raise InputError(f"{count:,} {axis}s need {count + 1:,} integer {axis} pointers.")
    if pointers[0] != 0 or pointers[-1] > stored or (pointers[1:] < pointers[:-1]).any():
        raise InputError(
            f"The {axis} pointers must start at the first entry, never decrease, "
            f"and stay within the {stored:,} entries."
        )


def _as_dense(A: Any) -> Array:
    if not isinstance(A, np.ndarray | list | tuple):
        cure = " Read it with peermv.load first." if isinstance(A, str) or hasattr(A, "__fspath__") else ""
        raise InputError(f"Expected a SciPy sparse matrix or a 2-D array, not {type(A).__name__}.{cure}")
    if np.ma.is_masked(A):
        raise InputError("The matrix has masked entries. Fill them first, as with A.filled(0).")
    try:
        return np.asarray(A)
    except ValueError as error:
        raise InputError("The rows of the matrix differ in length.") from error


def _check_compressed(A: Any) -> int:
    """Check a CSR, CSC or BSR matrix and return how many of its stored items are in use."""
    block = A.blocksize if A.format == "bsr" else (1, 1)
    axes = [(A.shape[0] // block[0], "row"), (A.shape[1] // block[1], "column")]
    (count, major), (size, minor) = reversed(axes) if A.format == "csc" else axes
    check_pointers(A.indptr, count, min(len(A.indices), len(A.data)), major)
    used = int(A.indptr[-1])
    check_indices(A.indices[:used], size, minor)
    return used


def _from_csr(A: Any, dtype: np.dtype[Any], copy: bool) -> Csr:
    used = _check_compressed(A)
    parts = (A.data[:used].astype(dtype, copy=False), A.indices[:used], A.indptr)
    # A new object, because the caller's remembers being canonical even after its arrays are edited.
    matrix = Csr(tuple(np.ascontiguousarray(part) for part in parts), shape=A.shape)
    if copy or not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _from_other_format(A: Any, dtype: np.dtype[Any]) -> Csr:
    require_memory(8 * A.shape[0], f"A matrix of {A.shape[0]:,} rows")
    if A.format in ("csc", "bsr"):
        _check_compressed(A)
    elif A.format == "coo":
        check_indices(A.row, A.shape[0], "row")
        check_indices(A.col, A.shape[1], "column")
        if not len(A.row) == len(A.col) == len(A.data):
            raise InputError("The matrix has different numbers of row indices, column indices and values.")
        # Promoted first, because the conversion sums duplicates.
        A = scipy.sparse.coo_array((A.data.astype(dtype, copy=False), (A.row, A.col)), shape=A.shape)
    matrix = _from_csr(A.tocsr(copy=False), dtype, copy=False)
    return matrix.copy() if A.format == "bsr" and np.may_share_memory(matrix.data, A.data) else matrix


def _require_finite(matrix: Csr, first_row: int) -> None:
    finite = np.isfinite(matrix.data)
    if not finite.all():
        entry = int(finite.argmin())
        row = first_row + int(np.searchsorted(matrix.indptr, entry, side="right")) - 1
        raise not_finite(row, matrix.indices[entry], matrix.data[entry])


def not_finite(row: int, column: int, value: complex) -> InputError:
    return InputError(
        f"The entry A[{row}, {column}] (counting from 0) is {value}. "
        "Every entry, and every sum of duplicate entries, must be finite."
    )
