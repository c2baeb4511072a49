"""A fragment as a worker holds it. Nothing from the wire reaches a compiled kernel unchecked."""

import numpy as np
import scipy.sparse

from peermv.arrays import Array
from peermv.kernels import FragmentMatrix
from peermv.planning import fragment_bytes
from peermv.protocol.messages import Place
from peermv.solvers import Preconditioner


class InvalidRequestError(Exception):
    """A well-formed message whose contents don't fit together."""


def require(condition: object, what: str) -> None:
    if not condition:
        raise InvalidRequestError(f"invalid {what}")


def require_indices(indices: Array, limit: int, what: str) -> None:
    require(indices.ndim == 1 and indices.dtype.kind == "i", what)
    require(not len(indices) or (indices.min() >= 0 and indices.max() < limit), what)


def reserved_bytes(request: Place) -> int:
    return fragment_bytes(request.indptr.size - 1, request.data.size, request.data.itemsize)


class Fragment:
    def __init__(self, request: Place, threads: int, timed: bool) -> None:
        """Slow: it checks the request, and may convert the matrix and compile."""
        indptr, indices, data = request.indptr, request.indices, request.data
        require_indices(request.own_ids, 2**62, "column ids")
        require(request.ghost_count <= indices.size, "number of ghosts")
        columns = len(request.own_ids) + request.ghost_count
        require_indices(indices, columns, "column indices")
        require_indices(indptr, len(indices) + 1, "row pointers")
        require(len(indptr) > 1 and indptr[0] == 0 and indptr[-1] == len(indices), "row pointers")
        require(np.all(indptr[1:] >= indptr[:-1]), "row pointers")
        require(data.shape == indices.shape and data.dtype.kind in "fc", "values")
        self.rows = len(indptr) - 1
        self.own_ids = request.own_ids
        self.ghost_count = request.ghost_count
        self.dtype = data.dtype
        self.reserved_bytes = reserved_bytes(request)
        self.matrix = FragmentMatrix(
            scipy.sparse.csr_array((data, indices, indptr), shape=(self.rows, columns)),
            len(self.own_ids),
            format=request.format,
            products=request.products,
            threads=threads,
            timed=timed,
        )
        self.prepared: list[np.dtype[np.generic]] = []
        self.preconditioner: Preconditioner | None = None
        self.preconditioner_key: object = None
        self.preconditioner_dtype: object = None

    def prepare(self, dtype: np.dtype[np.generic]) -> None:
        self.matrix.prepare(dtype)
        self.prepared.append(dtype)
