from peermv.matrices import as_csr
from peermv.matrices.row_source import RowSource, rows_of


class Streamed(RowSource):
    """A matrix that is read only in blocks."""

    def __init__(self, matrix):
        self._matrix = as_csr(matrix, copy=True)
        self.shape, self.dtype, self.nnz = matrix.shape, self._matrix.dtype, self._matrix.nnz
        self.prefix = self._matrix.indptr

    def rows(self, picked):
        return rows_of(self._matrix, picked)

    def whole(self):
        raise AssertionError("the whole matrix was read")
