"""The same equations in an order that puts large entries on the diagonal: P A x = P b."""

from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array, Csr, ids_of
from peermv.coordinator.run_order import Reordering
from peermv.drivers.auction import auctioned_order, largest_places
from peermv.matrices.reordered_rows import ReorderedRows
from peermv.matrices.row_source import RowsInMemory
from peermv.matrices.summary import MatrixSummary
from peermv.partitioning import Partition
from peermv.preconditioners.descriptor import PreconditionerError
from peermv.preconditioners.matching import match_rows
from peermv.scratch import stretches

_STRONG_DIAGONAL = 0.3  # of a row's magnitude; no other order is worth the trouble
_DEFINITE_DIAGONAL = 0.1  # the same for a matrix that may be definite, whose own order is then the best
_WEAK_DIAGONAL = 1e-3  # one such row calls for a full matching


@dataclass(frozen=True)
class MatchedRows:
    """Row `order[i]` of the user's matrix is row i of the one that `summary` describes."""

    order: Array
    reordering: Reordering
    summary: MatrixSummary

    def cut_like(self, partition: Partition) -> Partition:
        """Each peer keeps its unknowns, and takes the equations that are matched to them."""
        return Partition(self.summary.source, partition.owner, partition.count, partition.method)


def matched_rows(summary: MatrixSummary) -> MatchedRows | None:
    """None if the user's order is about as good as any."""
    source, scratch, rows = summary.source, summary.scratch, summary.rows
    enough = _DEFINITE_DIAGONAL if summary.maybe_definite else _STRONG_DIAGONAL
    if summary.has_empty_rows or summary.diagonal_share >= enough:
        return None
    order, lengths = scratch.empty(rows, np.int64), scratch.empty(rows, np.int64)
    is_taken = scratch.zeros(rows, bool)
    for picked, (largest, its_lengths) in source.each_block(_largest_columns, by_rows=[summary.diagonal]):
        order[largest], is_taken[largest], lengths[picked] = ids_of(picked), True, its_lengths
    if not is_taken.all():
        if summary.hermitian or summary.diagonal_share > _WEAK_DIAGONAL:
            return None
        try:
            order = match_rows(source.whole()).order if source.fits_whole else auctioned_order(source)
        except PreconditionerError:
            return None
    if all((order[part] == ids_of(part)).all() for part in stretches(rows)):
        return None
    places, lengths = scratch.empty(rows, np.int64), scratch.picked(lengths, order)
    for part in stretches(rows):
        places[order[part]] = ids_of(part)
    matched = (
        RowsInMemory(source.whole()[order])
        if source.fits_whole
        else ReorderedRows(source, order, places, lengths)
    )
    return MatchedRows(order, Reordering(places, lengths), MatrixSummary(matched))


def _largest_columns(rows: slice, block: Csr, diagonal: Array) -> tuple[Array, Array]:
    """Where each row has its largest entry, and its length. The diagonal wins a tie."""
    sizes = np.abs(block.data)
    places = largest_places(sizes, block.indptr)
    columns = np.where(np.abs(diagonal) == sizes[places], ids_of(rows), block.indices[places])
    return columns, np.diff(block.indptr)
