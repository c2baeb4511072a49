"""The same equations in an order that puts large entries on the diagonal: P A x = P b."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from peermv.arrays import Array, Csr
from peermv.matrices.row_source import RowsInMemory
from peermv.matrices.summary import MatrixSummary
from peermv.partitioning import Partition
from peermv.preconditioners.descriptor import PreconditionerError
from peermv.preconditioners.matching import match_rows

_STRONG_DIAGONAL = 0.3  # of a row's magnitude; no other order is worth the trouble
_DEFINITE_DIAGONAL = 0.1  # the same for a matrix that may be definite, whose own order is then the best
_WEAK_DIAGONAL = 1e-3  # one such row calls for a full matching


@dataclass(frozen=True)
class MatchedRows:
    """Row `order[i]` of the user's matrix is row i of `matrix`."""

    order: Array
    matrix: Csr
    summary: MatrixSummary

    def cut_like(self, partition: Partition) -> Partition:
        """Each peer keeps its unknowns, and takes the equations that are matched to them."""
        return Partition(self.summary.source, partition.owner, partition.count, partition.method)


_known: WeakKeyDictionary[MatrixSummary, MatchedRows | None] = WeakKeyDictionary()


def matched_rows(summary: MatrixSummary) -> MatchedRows | None:
    """None if the user's order is about as good as any. The answer lasts as long as the summary."""
    if summary not in _known:
        order, matched = _better_order(summary), None
        if order is not None and (order != np.arange(summary.rows)).any():
            matrix = summary.source.whole()[order]
            matched = MatchedRows(order, matrix, MatrixSummary(RowsInMemory(matrix)))
        _known[summary] = matched
    return _known[summary]


def _better_order(summary: MatrixSummary) -> Array | None:
    diagonal, magnitudes = np.abs(summary.diagonal), summary.row_magnitudes
    enough = _DEFINITE_DIAGONAL if summary.maybe_definite else _STRONG_DIAGONAL
    if not magnitudes.all() or (diagonal >= enough * magnitudes).all():
        return None
    columns = np.concatenate([_largest_columns(*block, diagonal) for block in summary.source.blocks()])
    if np.bincount(columns, minlength=summary.rows).all():
        return np.argsort(columns)
    if summary.hermitian or (diagonal > _WEAK_DIAGONAL * magnitudes).all():
        return None
    try:
        return match_rows(summary.source.whole()).order
    except PreconditionerError:
        return None


def _largest_columns(rows: slice, block: Csr, diagonal: Array) -> Array:
    """Where each row has its largest entry. The diagonal wins a tie."""
    sizes, starts = np.abs(block.data), block.indptr[:-1]
    largest = np.maximum.reduceat(sizes, starts)
    places = np.flatnonzero(sizes == np.repeat(largest, np.diff(block.indptr)))
    columns = block.indices[places[np.searchsorted(places, starts)]]
    return np.where(diagonal[rows] == largest, np.arange(rows.start, rows.stop), columns)
