"""The same equations in an order that puts large entries on the diagonal: P A x = P b."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from peermv.arrays import Array, Csr
from peermv.machine import available_memory_bytes
from peermv.matrices.row_source import RowsInMemory, RowSource
from peermv.matrices.summary import MatrixSummary
from peermv.partitioning import Partition
from peermv.preconditioners.descriptor import PreconditionerError
from peermv.preconditioners.matching import match_rows

_STRONG_DIAGONAL = 0.3  # of a row's magnitude; no other order is worth the trouble
_DEFINITE_DIAGONAL = 0.1  # the same for a matrix that may be definite, whose own order is then the best
_COPIES_FOR_MATCHING = 8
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


def matched_rows(summary: MatrixSummary) -> MatchedRows | None:
    """None if the user's order is about as good as any, or the submitter has no room for another."""
    source, share = summary.source, summary.diagonal_share
    enough = _DEFINITE_DIAGONAL if summary.maybe_definite else _STRONG_DIAGONAL
    if summary.has_empty_rows or share >= enough or not _may_match_rows(source):
        return None
    whole = cache(source.whole)  # a streamed matrix is read for it at most once
    order = _better_order(summary, whole)
    if order is None or (order == np.arange(summary.rows)).all():
        return None
    matrix = whole()[order]
    return MatchedRows(order, matrix, MatrixSummary(RowsInMemory(matrix)))


def _may_match_rows(source: RowSource) -> bool:
    """Matching needs the whole matrix on the submitter, which rows that never pass through it stay off."""
    if source.fits_whole:
        return True
    return source.is_uploaded and _COPIES_FOR_MATCHING * source.csr_bytes <= available_memory_bytes()


def _better_order(summary: MatrixSummary, whole: Callable[[], Csr]) -> Array | None:
    source = summary.source
    columns, is_taken = summary.scratch.empty(summary.rows, np.int64), np.zeros(summary.rows, bool)
    for rows, largest in source.each_block(_largest_columns, by_rows=[summary.diagonal]):
        columns[rows], is_taken[largest] = largest, True
    if is_taken.all():
        return np.argsort(columns)
    if summary.hermitian or summary.diagonal_share > _WEAK_DIAGONAL:
        return None
    try:
        return match_rows(whole()).order
    except PreconditionerError:
        return None


def _largest_columns(rows: slice, block: Csr, diagonal: Array) -> Array:
    """Where each row has its largest entry. The diagonal wins a tie."""
    sizes, starts = np.abs(block.data), block.indptr[:-1]
    largest = np.maximum.reduceat(sizes, starts)
    places = np.flatnonzero(sizes == np.repeat(largest, np.diff(block.indptr)))
    columns = block.indices[places[np.searchsorted(places, starts)]]
    return np.where(np.abs(diagonal) == largest, np.arange(rows.start, rows.stop), columns)
