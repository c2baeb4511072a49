"""SciPy's `LinearOperator`, with messages that name what is wrong with a vector."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse.linalg

from peermv.arrays import Array, as_dense
from peermv.errors import InputError

if TYPE_CHECKING:
    LinearOperator = Any  # its stubs demand an overload for each kind of operand
else:
    LinearOperator = scipy.sparse.linalg.LinearOperator


class Operator(LinearOperator):  # type: ignore[misc]
    def _product(self, x: Array, transposed: bool, conjugated: bool) -> Array:
        """`x` has the right length, and the type of the result."""
        raise NotImplementedError

    def dot(self, x: Any) -> Any:
        if isinstance(x, scipy.sparse.linalg.LinearOperator) or np.isscalar(x):
            return super().dot(x)
        return self.matmat(x)

    def matmat(self, X: Any) -> Array:
        rows, columns = self.shape
        try:
            x = as_dense(X)
        except ValueError:
            raise InputError("A block of vectors must have rows of one length.") from None
        if x.dtype.kind not in "biufc":
            raise InputError(f"A vector must hold numbers, and this one holds {x.dtype}.")
        if x.ndim not in (1, 2) or len(x) != columns:
            raise InputError(
                f"This product needs a vector of length {columns:,}, not one of shape {x.shape}."
            )
        dtype = np.result_type(self.dtype, x.dtype)
        if dtype.char not in "fdFD":
            dtype = np.dtype(np.complex128 if dtype.kind == "c" else np.float64)
        if not x.size:
            return np.empty((rows, 0), dtype)
        vectors = x.astype(dtype, copy=False)
        if x.shape[1:] == (1,):  # one column takes the tuned kernels
            return self._product(vectors[:, 0], False, False)[:, np.newaxis]
        return self._product(vectors, False, False)

    def rmatmat(self, X: Any) -> Array:
        return self._adjoint().matmat(X)

    matvec = _matvec = _matmat = matmat
    rmatvec = _rmatvec = _rmatmat = rmatmat

    def _transpose(self) -> "Operator":
        return _Flipped(self, conjugated=False)

    def _adjoint(self) -> "Operator":
        return _Flipped(self, conjugated=True)


class _Flipped(Operator):
    def __init__(self, original: Operator, conjugated: bool) -> None:
        super().__init__(original.dtype, original.shape[::-1])
        self._original = original
        self._conjugated = conjugated

    def _product(self, x: Array, transposed: bool, conjugated: bool) -> Array:
        return self._original._product(x, not transposed, conjugated != self._conjugated)
