"""The array types that cross package boundaries, and the checks on the way into them."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import scipy.sparse

from peermv.errors import InputError

if TYPE_CHECKING:
    Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
    Csr: TypeAlias = scipy.sparse.csr_array[Any, tuple[int, int]]
else:
    # Plain classes at run time, because message fields are decoded by their annotations.
    Array = np.ndarray
    Csr = scipy.sparse.csr_array
Selection: TypeAlias = Array | slice

# The types of the arrays that may cross the wire, by their little-endian codes.
WIRE_TYPES = {kind.str: kind for kind in (np.dtype(f"<{code}") for code in "?bBhHiIqQefdFD")}

EPSILON = float(np.finfo(np.float64).eps)
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread evenly and fall in step with no grid
SPLITMIX64_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # a shift and a factor each

_PIECE_ENTRIES = 2**16
_STRETCH = 2048


def as_dense(value: Any) -> Array:
    """SciPy's functions take a sparse vector where a dense one is due, and so do ours."""
    sparse: Any = value
    return np.asarray(sparse.toarray() if scipy.sparse.issparse(value) else value)


def checked_vectors(what: str, value: Any, length: int) -> Array:
    """One vector of numbers, or a block with one in each column. It may be the caller's own array."""
    try:
        array = as_dense(value)
    except ValueError:
        raise InputError(f"{what} must be an array of numbers, with rows of one length.") from None
    if array.dtype.kind not in "biufc":
        raise InputError(f"{what} must hold real or complex numbers, and it has type {array.dtype}.")
    if array.ndim not in (1, 2) or len(array) != length:
        raise InputError(
            f"{what} must have {length:,} rows, to fit the matrix, and its shape is {array.shape}."
        )
    return array


def product_type(matrix: np.dtype[Any], vector: np.dtype[Any]) -> np.dtype[Any]:
    """The type that SciPy would give, or double precision where the kernels have no such type."""
    dtype = np.result_type(matrix, vector)
    return dtype if dtype.char in "fdFD" else np.dtype(np.complex128 if dtype.kind == "c" else np.float64)


def selection(ids: Array) -> Selection:
    """A slice if the ids are consecutive, which copies many times faster."""
    if len(ids) and ids[-1] - ids[0] + 1 == len(ids) and np.all(ids[1:] > ids[:-1]):
        return slice(int(ids[0]), int(ids[-1]) + 1)
    return ids


def count_of(picked: Selection) -> int:
    return picked.stop - picked.start if isinstance(picked, slice) else len(picked)


def ids_of(picked: Selection) -> Array:
    """In 32 bits if they fit."""
    if not isinstance(picked, slice):
        return picked
    return np.arange(picked.start, picked.stop, dtype=np.int32 if picked.stop < 2**31 else np.int64)


def span_of(picked: Selection) -> slice:
    """The range from the first of ascending ids to the last."""
    return picked if isinstance(picked, slice) else slice(int(picked[0]), int(picked[-1]) + 1)


def distinct(ids: Array, size: int) -> Array:
    """Each of these ids below `size` once, ascending. `np.unique` takes several times as long."""
    if 16 * len(ids) < size:
        ids = np.sort(ids)
        kept: Array = ids[np.append(True, ids[1:] != ids[:-1])[: len(ids)]]
        return kept
    occurs = np.zeros(size, bool)
    occurs[ids] = True
    return np.flatnonzero(occurs).astype(ids.dtype)


def csr_view(data: Array, indices: Array, indptr: Array, columns: int) -> Csr:
    """SciPy's constructor would copy an array that is a view of a larger one, or of bytes."""
    if indices.dtype != indptr.dtype or indices.dtype not in (np.int32, np.int64) or columns >= 2**31:
        return Csr((data, indices, indptr), shape=(len(indptr) - 1, columns))
    rows = Csr((len(indptr) - 1, columns), dtype=data.dtype)
    rows.indptr, rows.indices, rows.data = indptr, indices, data
    return rows


@np.errstate(over="ignore")
def row_magnitudes(rows: Csr) -> Array:
    """Each row's sum of absolute values, in double precision, without a copy of all the values."""
    indptr, sums = rows.indptr, np.zeros(rows.shape[0])
    step = max(1, _PIECE_ENTRIES * len(sums) // max(1, rows.nnz))
    for first in range(0, len(sums), step):
        starts = indptr[first : first + step + 1]
        filled = np.flatnonzero(starts[1:] > starts[:-1])
        values = np.abs(rows.data[starts[0] : starts[-1]], dtype=np.float64)
        sums[first + filled] = np.add.reduceat(values, starts[filled] - starts[0])
    return sums


def places_outside(values: Array, start: int, stop: int) -> Array:
    """Where `values` aren't in start..stop − 1. It is quick when few are, as it skips whole stretches."""
    whole = len(values) - len(values) % _STRETCH
    stretches = values[:whole].reshape(-1, _STRETCH)
    touched = np.flatnonzero((stretches.min(axis=1) < start) | (stretches.max(axis=1) >= stop))
    if 4 * len(touched) > len(stretches):
        return np.flatnonzero((values < start) | (values >= stop))
    places = np.append((touched[:, None] * _STRETCH + np.arange(_STRETCH)), np.arange(whole, len(values)))
    picked = values[places]
    outside: Array = places[(picked < start) | (picked >= stop)]
    return outside
