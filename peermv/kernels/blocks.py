"""A fragment's own and ghost blocks in CSR, and their products by SciPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

# The loops behind SciPy's `@`. Called directly they add into an existing vector and skip 5 µs of checks.
from scipy.sparse._sparsetools import coo_matvec, csc_matvec, csr_matvec

from peermv.arrays import Array, Csr, csr_view, places_outside
from peermv.jit import kernel, numba_is_loaded
from peermv.kernels.storage import unsigned

_MANY_GHOSTS = 200_000
_STRIDE = 997  # between the entries that are sampled


@dataclass(frozen=True)
class GhostBlock:
    """Only the rows that read ghosts: row i of `entries` is row `rows[i]` of the fragment."""

    rows: Array
    entries: Csr

    def spread(self, row_count: int) -> Csr:
        """The same block with its empty rows put back."""
        lengths = np.zeros(row_count + 1, self.entries.indptr.dtype)
        lengths[self.rows + 1] = np.diff(self.entries.indptr)
        return _block(self.entries.data, self.entries.indices, lengths.cumsum(), self.entries.shape[1])


def split_columns(matrix: Csr, own_columns: int) -> tuple[Csr, GhostBlock]:
    """Both blocks come out canonical. `matrix` isn't changed, though the own block may share its arrays."""
    nnz = matrix.indptr[-1]
    data, indices, indptr = matrix.data[:nnz], matrix.indices[:nnz], matrix.indptr
    if numba_is_loaded() and np.count_nonzero(indices[::_STRIDE] >= own_columns) * _STRIDE > _MANY_GHOSTS:
        return split_compiled(_block(data, indices, indptr, matrix.shape[1], as_it_is=True), own_columns)
    positions = places_outside(indices, 0, own_columns)
    row_of_ghost = np.searchsorted(indptr, positions.astype(indptr.dtype), side="right") - 1
    firsts = np.flatnonzero(np.diff(row_of_ghost, prepend=-1))
    rows, ghost_starts = row_of_ghost[firsts], np.append(firsts, len(positions))
    ghost_columns = matrix.shape[1] - own_columns
    ghost = _block(data[positions], indices[positions] - own_columns, ghost_starts, ghost_columns)
    if len(positions):
        ghosts_before = np.repeat(
            ghost_starts.astype(indptr.dtype), np.diff(rows, prepend=-1, append=len(indptr) - 1)
        )
        data, indices = _without(positions, data, indices)
        indptr = indptr - ghosts_before
    return _block(data, indices, indptr, own_columns), GhostBlock(rows, ghost)


def split_compiled(matrix: Csr, own_columns: int) -> tuple[Csr, GhostBlock]:
    """Several times as quick as NumPy, where ghosts are everywhere."""
    ghosts = int(np.count_nonzero(matrix.indices >= own_columns))
    own, ghost = (
        (
            np.empty(count + 1, matrix.dtype),
            np.empty(count + 1, matrix.indices.dtype),
            np.zeros_like(matrix.indptr),
        )
        for count in (matrix.nnz - ghosts, ghosts)
    )
    _deal(matrix.data, matrix.indices, matrix.indptr, own_columns, *own, *ghost)
    rows = np.flatnonzero(ghost[2][1:] != ghost[2][:-1])
    entries = _block(
        ghost[0][:-1], ghost[1][:-1], np.append(ghost[2][rows], ghosts), matrix.shape[1] - own_columns
    )
    return _block(own[0][:-1], own[1][:-1], own[2], own_columns), GhostBlock(rows, entries)


@kernel()
def _deal(
    values: Array,
    columns: Array,
    starts: Array,
    own_count: int,
    own_values: Array,
    own_columns: Array,
    own_starts: Array,
    ghost_values: Array,
    ghost_columns: Array,
    ghost_starts: Array,
) -> None:
    """Each entry goes to both blocks, and one of them keeps it. A branch would be mispredicted."""
    own = 0
    for row in range(len(starts) - 1):
        for k in range(starts[row], starts[row + 1]):
            value, column = values[unsigned(k)], columns[unsigned(k)]
            own_values[unsigned(own)], own_columns[unsigned(own)] = value, column
            ghost_values[unsigned(k - own)], ghost_columns[unsigned(k - own)] = value, column - own_count
            own += column < own_count
        own_starts[row + 1], ghost_starts[row + 1] = own, starts[row + 1] - own


def _without(positions: Array, *arrays: Array) -> list[Array]:
    """Copying the stretches between few gaps is several times as quick as a mask."""
    starts, stops = np.append(0, positions + 1), np.append(positions, len(arrays[0]))
    kept = np.flatnonzero(stops > starts)
    if not 0 < 300 * len(kept) < len(arrays[0]):
        return [np.delete(array, positions) for array in arrays]
    stretches = list(map(slice, starts[kept].tolist(), stops[kept].tolist()))
    return [np.concatenate([array[stretch] for stretch in stretches]) for array in arrays]


def _block(data: Array, indices: Array, indptr: Array, columns: int, *, as_it_is: bool = False) -> Csr:
    """Read-only arrays and needlessly wide indices would each have every kernel compiled again."""
    shape = (len(indptr) - 1, columns)
    index_type = np.int32 if max(*shape, len(data)) < 2**31 else np.int64
    arrays = (
        np.require(data, None, ("C", "A", "W")),
        np.require(indices, index_type, ("C", "A", "W")),
        np.require(indptr, index_type, ("C", "A", "W")),
    )
    if as_it_is:
        return csr_view(*arrays, columns)
    block = scipy.sparse.csr_array(arrays, shape=shape)
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()
    return block


def csr_bytes(block: Csr) -> int:
    return int(block.data.nbytes + block.indices.nbytes + block.indptr.nbytes)


def row_of_each_entry(block: Csr) -> Array:
    return np.repeat(np.arange(block.shape[0], dtype=block.indices.dtype), np.diff(block.indptr))


class ScipyProduct:
    """out = block @ x."""

    def __init__(self, block: Csr) -> None:
        self.arguments = (*block.shape, block.indptr, block.indices, block.data)

    def __call__(self, x: Array, out: Array) -> None:
        out.fill(0)
        csr_matvec(*self.arguments, x, out)

    def transposed(self) -> Callable[[Array, Array], None]:
        """out += blockᵀ y."""
        rows, columns, *arrays = self.arguments
        return partial(csc_matvec, columns, rows, *arrays)


class ScipyGhostProduct:
    """out += ghost @ x. Entry by entry is one call, but on long rows each addition waits for the last."""

    def __init__(self, ghost: GhostBlock) -> None:
        self._ghost = ghost
        entries = ghost.entries
        self.arguments: tuple[Any, ...] = ()
        if entries.nnz < 2000 + 3 * len(ghost.rows):
            rows = ghost.rows[row_of_each_entry(entries)]
            self.arguments = (entries.nnz, rows, entries.indices.astype(rows.dtype), entries.data)

    def __call__(self, x: Array, out: Array) -> None:
        if self.arguments:
            count, rows, columns, values = self.arguments
            coo_matvec(count, rows, columns, values, x, out)
        else:
            out[self._ghost.rows] += self._ghost.entries @ x

    def transposed(self) -> Callable[[Array, Array], None]:
        """out += ghostᵀ y."""
        spread = ScipyProduct(self._ghost.entries).transposed()
        return lambda y, out: spread(y.take(self._ghost.rows), out)
