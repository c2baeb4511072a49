"""An order of the rows that puts large entries on the diagonal, and scales that make them the largest.

The order maximizes the product of the diagonal's magnitudes (Duff and Koster). That is an assignment problem
in the entries' logarithms, and its dual variables are the scales. SciPy's solver gives no duals.
"""

import heapq
from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array, Csr
from peermv.jit import kernel, numba_is_loaded
from peermv.preconditioners.descriptor import PreconditionerError

_INTERPRETED_VISITS = 200_000  # of entries; a longer search repays the compiler
_VISITS_ONCE_LOADED = 2_000
_LARGEST_EXPONENT = 1000
_SINGULAR = "The matrix is singular: no order of its rows leaves the diagonal without a zero"


@dataclass(frozen=True)
class Matching:
    """Row `order[i]` becomes row i. The scales are powers of two, for the rows in their new order."""

    order: Array
    row_scales: Array
    column_scales: Array

    @property
    def nbytes(self) -> int:
        return self.order.nbytes + self.row_scales.nbytes + self.column_scales.nbytes

    def applied_to(self, matrix: Csr) -> Csr:
        """A copy whose diagonal is about 1 in magnitude, with no entry much larger."""
        matched = matrix[self.order]
        matched.data = matched.data * np.repeat(self.row_scales, np.diff(matched.indptr))
        matched.data *= self.column_scales[matched.indices]
        return matched


def match_rows(matrix: Csr, may_compile: bool = True) -> Matching:
    """For a square matrix without duplicates. Raises `PreconditionerError` if its pattern is singular."""
    if not matrix.data.all():
        matrix = matrix.copy()
        matrix.eliminate_zeros()
    size, lengths = matrix.shape[0], np.diff(matrix.indptr)
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    if not (lengths.all() and np.bincount(indices, minlength=size).all()):
        raise PreconditionerError(_SINGULAR)
    rows, costs = np.repeat(np.arange(size), lengths), -np.log2(np.abs(matrix.data), dtype=np.float64)
    row_duals, column_duals = np.minimum.reduceat(costs, indptr[:-1]), np.full(size, np.inf)
    slack = costs - row_duals[rows]
    np.minimum.at(column_duals, indices, slack)
    row_of, column_of = _first_pairs(
        size, *(ends[slack == column_duals[indices]] for ends in (rows, indices))
    )
    problem = indptr, indices, costs, row_duals, column_duals, row_of, column_of
    visits = _VISITS_ONCE_LOADED if numba_is_loaded() else _INTERPRETED_VISITS
    is_whole = _augment.python(*problem, visits if may_compile else np.inf)
    if is_whole and (row_of < 0).any():
        is_whole = _augment(*problem, np.inf)
    if not is_whole:
        raise PreconditionerError(_SINGULAR)
    shift = (row_duals.mean() - column_duals.mean()) / 2
    exponents = np.rint([row_duals[row_of] - shift, column_duals + shift])
    if np.abs(exponents).max() > _LARGEST_EXPONENT:  # they can grow along a chain of rows, out of range
        exponents[:] = 0
    return Matching(row_of, *np.exp2(exponents))


def _first_pairs(size: int, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Each column's row and each row's column, or -1, greedily from these entries, diagonal first."""
    row_of, column_of = np.full(size, -1), np.full(size, -1)
    diagonal = rows[rows == columns]
    row_of[diagonal] = column_of[diagonal] = diagonal
    for _ in range(3):
        is_free = (column_of[rows] < 0) & (row_of[columns] < 0)
        rows, columns = rows[is_free], columns[is_free]
        asking, firsts = np.unique(rows, return_index=True)
        taken, winners = np.unique(columns[firsts], return_index=True)
        row_of[taken], column_of[asking[winners]] = asking[winners], taken
    return row_of, column_of


@kernel()
def _augment(
    indptr: Array,
    indices: Array,
    costs: Array,
    row_duals: Array,
    column_duals: Array,
    row_of: Array,
    column_of: Array,
    most_visits: float,
) -> bool:
    """Match free rows along shortest paths, until `most_visits` are spent. False if some row has no path."""
    size, visits = len(row_of), 0
    distance, came_from = np.zeros(size), np.zeros(size, np.int64)
    seen_by, settled_by = np.full(size, -1), np.full(size, -1)
    for start in np.flatnonzero(column_of < 0):
        if visits > most_visits:
            break
        heap, settled = [(0.0, 0, start)][:0], [start][:0]  # empty, with types for the compiler
        row, reached, end, shortest = start, 0.0, -1, np.inf
        while True:
            for entry in range(indptr[row], indptr[row + 1]):
                column, visits = indices[entry], visits + 1
                length = reached + max(costs[entry] - row_duals[row] - column_duals[column], 0.0)
                if length < shortest and (seen_by[column] != start or length < distance[column]):
                    seen_by[column], distance[column], came_from[column] = start, length, row
                    if row_of[column] < 0:
                        end, shortest = column, length
                    else:
                        heapq.heappush(heap, (length, visits, column))  # ties go breadth first
            while heap and settled_by[heap[0][2]] == start:
                heapq.heappop(heap)
            if not heap or heap[0][0] >= shortest:
                break
            reached, _, column = heapq.heappop(heap)
            settled_by[column], row = start, row_of[column]
            settled.append(column)
        if end < 0:
            return False
        row_duals[start] += shortest
        for column in settled:
            row_duals[row_of[column]] += shortest - distance[column]
            column_duals[column] -= shortest - distance[column]
        while end >= 0:
            row = came_from[end]
            row_of[end], column_of[row], end = row, end, column_of[row]
    return True
