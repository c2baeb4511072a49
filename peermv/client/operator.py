"""SciPy's `LinearOperator`, with messages that name what is wrong with a vector."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse.linalg

from peermv.arrays import Array, checked_vectors

if TYPE_CHECKING:
    from peermv.drivers.solve import SolveResult

    LinearOperator = Any  # its stubs demand an overload for each kind of operand
else:
    LinearOperator = scipy.sparse.linalg.LinearOperator


class CheckedOperator(LinearOperator, ABC):  # type: ignore[misc]
    """Sends every kind of product, its transpose's and its adjoint's to one method."""

    @abstractmethod
    def _product(self, x: Array, transposed: bool, conjugated: bool) -> Array:
        """`x` holds numbers, and has the right length."""

    def dot(self, x: Any) -> Any:
        """The product with a vector or a block of columns; with a number or an operator, a lazy one.

        >>> y = D.dot(x)  # the same as D @ x
        """
        if isinstance(x, scipy.sparse.linalg.LinearOperator) or np.isscalar(x):
            return super().dot(x)
        return self.matmat(x)

    def matmat(self, X: Any) -> Array:
        """The product with `X`, a vector or a block of columns.

        >>> Y = D.matmat(np.ones((n, 3)))
        """
        x = checked_vectors("A product's vector", X, self.shape[1])
        if x.shape[1:] == (1,):  # one column takes the tuned kernels
            return self._product(x[:, 0], False, False)[:, np.newaxis]
        return self._product(x, False, False)

    def rmatmat(self, X: Any) -> Array:
        """The adjoint's product with `X`, a vector or a block of columns.

        >>> Y = D.rmatmat(np.ones((m, 3)))  # the same as D.H @ ...
        """
        return self._adjoint().matmat(X)

    matvec = _matvec = _matmat = matmat
    rmatvec = _rmatvec = _rmatmat = rmatmat

    @abstractmethod
    def solve(self, b: Any, *args: Any, **options: Any) -> "SolveResult":
        """Its options include `transpose` and `conjugate`."""

    def _transpose(self) -> "CheckedOperator":
        return _Flipped(self, conjugated=False)

    def _adjoint(self) -> "CheckedOperator":
        return _Flipped(self, conjugated=True)


class _Flipped(CheckedOperator):
    """The transpose or the adjoint of another."""

    def __init__(self, original: CheckedOperator, conjugated: bool) -> None:
        self._original = original
        self._conjugated = conjugated
        super().__init__(original.dtype, original.shape[::-1])

    @property
    def dtype(self) -> Any:
        """The original's, which an update may change."""
        return self._original.dtype

    @dtype.setter
    def dtype(self, _: Any) -> None:
        """SciPy's constructor sets it."""

    def _product(self, x: Array, transposed: bool, conjugated: bool) -> Array:
        return self._original._product(x, not transposed, conjugated != self._conjugated)

    def solve(
        self, b: Any, *args: Any, transpose: bool = False, conjugate: bool = False, **options: Any
    ) -> "SolveResult":
        """Solve Aᵀ x = b or Aᴴ x = b, with the arguments of `D.solve`.

        >>> x = D.T.solve(b, rtol=1e-10).x
        """
        conjugate = bool(conjugate) != self._conjugated
        return self._original.solve(b, *args, transpose=not transpose, conjugate=conjugate, **options)
