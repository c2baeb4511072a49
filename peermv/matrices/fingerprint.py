"""A number that tells one matrix from another, and that can be added up from pieces of rows in any order."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from peermv.arrays import SPLITMIX64_ROUNDS, Array, Csr, Selection, span_of
from peermv.matrices.row_source import RowSource
from peermv.scratch import count_touched

MODULUS = 2**64
_PIECE_ENTRIES = 1 << 15


def fingerprint(rows: Csr | Array, first_row: int = 0) -> int:
    """Of the nonzero values and their places, whatever their type. A sparse matrix must have no duplicates.

    The pieces' fingerprints add up to the whole's, modulo `MODULUS`. It guards against mix-ups, not forgery.

    >>> (fingerprint(A[:10]) + fingerprint(A[10:], first_row=10)) % MODULUS == fingerprint(A)
    """
    total = 0
    if isinstance(rows, np.ndarray):
        block = rows[:, None] if rows.ndim == 1 else rows
        step = max(1, _PIECE_ENTRIES // max(1, block.shape[1]))
        for start in range(0, len(block), step):
            piece = block[start : start + step]
            row, column = piece.nonzero()
            total += _sum_of_hashes(row + (first_row + start), column, piece[row, column])
            count_touched(piece.nbytes)
        return total % MODULUS
    return sum(_sum_of_hashes(*piece) for piece in _pieces(rows, first_row)) % MODULUS


def _pieces(rows: Csr, first_row: int) -> Iterator[tuple[Array, Array, Array]]:
    for start in range(0, rows.nnz, _PIECE_ENTRIES):
        stop = min(start + _PIECE_ENTRIES, rows.nnz)
        top, bottom = rows.indptr.searchsorted(np.array([start, stop - 1], rows.indptr.dtype), "right") - 1
        lengths = np.diff(rows.indptr[top : bottom + 2].clip(start, stop))
        row = np.repeat(np.arange(top, bottom + 1) + first_row, lengths)
        yield row, rows.indices[start:stop], rows.data[start:stop]
        count_touched(12 * (stop - start))


def fingerprint_of(A: RowSource) -> int:
    return sum(found for _, found in A.each_block(_of_block)) % MODULUS


def _of_block(rows: Selection, block: Csr) -> int:
    return fingerprint(block, span_of(rows).start)


def equals_its_transpose(A: RowSource, conjugated: bool = False) -> bool:
    """By the fingerprints of both, which take one pass."""
    return sum(found for _, found in A.each_block(partial(_asymmetry, conjugated))) % MODULUS == 0


def _asymmetry(conjugated: bool, rows: Selection, block: Csr) -> int:
    return sum(
        _sum_of_hashes(i, j, values) - _sum_of_hashes(j, i, values.conj() if conjugated else values)
        for i, j, values in _pieces(block, span_of(rows).start)
    )


def _sum_of_hashes(row: Array, column: Array, values: Array) -> int:
    places = _mixed(row.astype(np.uint64) + np.uint64(1)) + column.astype(np.uint64)
    total = 0
    for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
        places = _mixed(places)
        total += int(_mixed(places ^ part.astype(np.float64).view(np.uint64)).sum(where=part != 0))
    return total


def _mixed(words: Array) -> Array:
    """SplitMix64's finalizer: each bit of a word affects every bit of its result."""
    for shift, factor in SPLITMIX64_ROUNDS:
        words = (words ^ (words >> shift)) * np.uint64(factor)
    mixed: Array = words ^ (words >> 31)
    return mixed
