"""From a request to a fragment that is ready for products. It checks, converts and may compile."""

from typing import Any

import numpy as np

from peermv.arrays import Array, Csr, Selection, count_of, csr_view, ids_of, span_of
from peermv.kernels import FragmentMatrix
from peermv.kernels.blocks import GhostBlock, split_columns
from peermv.linalg import Processor
from peermv.linalg.fragment import Fragment
from peermv.linalg.renumbering import renumbered
from peermv.linalg.validation import require
from peermv.matrices.dask_tasks import StagedRows
from peermv.matrices.limits import index_type
from peermv.matrices.recipes import generated_rows
from peermv.protocol.messages import Place, Values

_LONGEST_OVER_SHORTEST_ROW = 4  # of any generator


class GatheredRows:
    """Room for a fragment's rows, which come in pieces."""

    def __init__(self, row_count: int, nnz: int, columns: int, dtype: np.dtype[Any]) -> None:
        narrow = index_type(row_count, nnz, columns)
        self._indptr = np.zeros(row_count + 1, narrow)
        self._indices, self._data = np.empty(nnz, narrow), np.empty(nnz, dtype)
        self._columns, self.filled_rows = columns, 0

    def add(self, rows: Csr) -> None:
        first, start = self.filled_rows, int(self._indptr[self.filled_rows])
        last, stop = first + rows.shape[0], start + len(rows.indices)
        require(last < len(self._indptr) and stop <= len(self._data), "number of rows")
        require((rows.shape[1], rows.dtype) == (self._columns, self._data.dtype), "kind of rows")
        self._indptr[first + 1 : last + 1] = rows.indptr[1:]
        self._indptr[first + 1 : last + 1] += start
        self._indices[start:stop], self._data[start:stop] = rows.indices, rows.data
        self.filled_rows = last

    def take(self) -> Csr:
        """All of them, once."""
        require(self._indptr[-1] == len(self._data) and self.filled_rows == len(self._indptr) - 1, "rows")
        rows = csr_view(self._data, self._indices, self._indptr, self._columns)
        del self._data, self._indices, self._indptr
        return rows


def placed_fragment(
    sent_ahead: GatheredRows | None, request: Place, processor: Processor, room_bytes: int
) -> Fragment:
    picked = request.row_ids.checked(2**62)
    if request.recipe:
        rows = _generated(request.recipe, picked, request.nnz)
    elif request.staged is not None:
        rows = _fetched(request.staged, count_of(picked), request.nnz)
    elif request.rows is not None:
        rows, request.rows = request.rows.checked(), None  # so that they are freed once they are split
    else:
        assert sent_ahead is not None
        rows = sent_ahead.take()
    require(0 < count_of(picked) == rows.shape[0] and rows.nnz == request.nnz, "number of rows")
    own = (request.column_ids or request.row_ids).checked(rows.shape[1])
    row_ids = ids_of(picked)
    column_ids = row_ids if request.column_ids is None else ids_of(own)
    blocks = split_columns(renumbered(rows, own)[0], len(column_ids))
    del rows
    return _built(blocks, row_ids, column_ids, request, processor, room_bytes)


def _generated(recipe: str, picked: Selection, nnz: int) -> Csr:
    source = generated_rows(recipe, may_build=False)
    require(count_of(picked) and span_of(picked).stop <= source.shape[0], "rows")
    require(source.longest_row <= _LONGEST_OVER_SHORTEST_ROW * nnz, "number of entries")
    rows = GatheredRows(count_of(picked), nnz, source.shape[1], source.dtype)
    for piece in source.pieces(picked):
        rows.add(source.rows(piece))
    return rows.take()


def _fetched(staged: StagedRows, row_count: int, nnz: int) -> Csr:
    pieces = staged.pieces()
    rows = GatheredRows(row_count, nnz, staged.columns, np.dtype(staged.dtype))
    for piece in pieces:
        rows.add(piece)
    return rows.take()


def updated_fragment(old: Fragment, request: Values, processor: Processor, room_bytes: int) -> Fragment:
    require(request.data.shape == (old.matrix.nnz,) and request.data.dtype.char in "fdFD", "values")
    blocks = old.matrix.blocks_with(request.data)
    return _built(blocks, old.row_ids, old.column_ids, request, processor, room_bytes)


def _built(
    blocks: tuple[Csr, GhostBlock],
    row_ids: Array,
    column_ids: Array,
    request: Place | Values,
    processor: Processor,
    room_bytes: int,
) -> Fragment:
    matrix = FragmentMatrix(
        blocks,
        len(column_ids),
        format=request.format,
        products=request.products,
        threads=processor.threads,
        timed=processor.timed,
        may_compile=processor.may_compile,
        room_bytes=room_bytes,
    )
    fragment = Fragment(matrix, row_ids, column_ids)
    # For the likeliest vectors, so that the first product isn't timed with it.
    fragment.prepare(fragment.dtype)
    return fragment
