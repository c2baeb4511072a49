"""The lengths of a matrix's columns, and of vectors, on the submitter."""

from functools import partial, reduce

import numpy as np

from peermv.arrays import Array, Csr, csr_view
from peermv.matrices.summary import MatrixSummary, transposed_terms
from peermv.matrices.terms import Terms, add_into
from peermv.scratch import each_stretch

_SAFE_SQUARES = 1e-280, 1e280


class ColumnLengths:
    """`lengths` has each column's 2-norm. One below 10⁻¹⁵⁰ of the largest counts as empty."""

    def __init__(self, summary: MatrixSummary) -> None:
        self.summary, unit = summary, 1 / summary.size
        squares = summary.scratch.zeros(summary.shape[1])
        ones = summary.scratch.full(summary.rows, 1.0)
        for terms in summary.source.terms_of_blocks(partial(_squared_terms, unit), ones):
            add_into(squares, *terms)
        self.lengths = summary.scratch.computed(lambda one: np.sqrt(one * (one > 1e-300)) / unit, squares)
        self.filled = sum(each_stretch(np.count_nonzero, self.lengths))
        self.longest = float(max(each_stretch(np.max, self.lengths)))


def _squared_terms(unit: float, rows: slice, block: Csr, ones: Array) -> Terms:
    squares = np.multiply(np.abs(block.data) if block.dtype.kind == "c" else block.data, unit, dtype=float)
    squares *= squares
    return transposed_terms(rows, csr_view(squares, block.indices, block.indptr, block.shape[1]), ones)


@np.errstate(all="ignore")
def norms(block: Array) -> Array:
    """Of each column, also where squares would leave the range of doubles. NaN counts as infinite."""

    def of_stretch(part: Array) -> Array:
        squares = np.einsum("ij,ij->j", part.conj(), part).real
        if ((squares > _SAFE_SQUARES[0]) & (squares < _SAFE_SQUARES[1])).all():
            return np.asarray(np.sqrt(squares))
        return np.asarray(np.hypot.reduce(np.abs(part), axis=0))

    return np.nan_to_num(reduce(np.hypot, each_stretch(of_stretch, block)), nan=np.inf, posinf=np.inf)
