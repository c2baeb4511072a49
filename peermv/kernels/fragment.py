"""One fragment, ready for products."""

import numpy as np
from numpy.typing import DTypeLike

from peermv.arrays import Array, Csr
from peermv.errors import require_choice
from peermv.kernels import choice
from peermv.kernels.blocks import ScipyGhostProduct, ScipyProduct, split_columns
from peermv.kernels.formats import FORMATS
from peermv.kernels.product import CompiledProduct
from peermv.kernels.sketch import scipy_seconds

_FEW_GHOST_ENTRIES = 5000  # SciPy adds these in a few microseconds


class FragmentMatrix:
    """Rows whose first `own_columns` columns read the holder's part of x, and the others ghosts.

    Both blocks stay in CSR, for transposed and block products, beside the format that serves plain ones.
    `products` is how many the job expects. Without `timed`, no stopwatch has a say in the format.
    The constructor may take seconds, and indices must be in range.
    """

    def __init__(
        self, matrix: Csr, own_columns: int, *, format: str = "auto", products: int, threads: int, timed: bool
    ) -> None:
        format = require_choice("format", format, ("auto", *FORMATS))
        own, ghost = split_columns(matrix, own_columns)
        self.own_block, self._ghost = own, ghost
        self._out_shape = (own.shape[0],)
        self._own_shape, self._ghost_shape = (own_columns,), (ghost.entries.shape[1],)
        self.own_cost_s = scipy_seconds(own)
        self.ghost_cost_s = scipy_seconds(ghost.entries) if ghost.entries.nnz else 0.0
        self.compiled = format != "auto" or choice.repays_numba(
            matrix.nnz, self.own_cost_s + self.ghost_cost_s, products, timed
        )

        self._multiply: CompiledProduct | ScipyProduct
        if not self.compiled:
            self.format, self._multiply = "csr", ScipyProduct(own)
        else:
            if format == "auto":
                self.format, product = choice.choose(own, products, threads, timed)
            else:
                self.format, product = (
                    format,
                    CompiledProduct(own, choice.plan_named(format, own, threads), threads),
                )
            self._multiply, self.own_cost_s = product, product.cost_s

        self._add: CompiledProduct | ScipyGhostProduct
        if self.compiled and ghost.entries.nnz > _FEW_GHOST_ENTRIES:
            self._add = choice.choose_for_ghosts(ghost, own.shape[0], products, threads)
            self.ghost_cost_s = self._add.cost_s
        else:
            self._add = ScipyGhostProduct(ghost)

    @property
    def nbytes(self) -> int:
        """All the arrays held, counting once those that a format shares with CSR."""
        held = [self._ghost.rows, *self._multiply.arguments, *self._add.arguments]
        for block in (self.own_block, self._ghost.entries):
            held += [block.indptr, block.indices, block.data]
        return sum(
            {array.ctypes.data: array.nbytes for array in held if isinstance(array, np.ndarray)}.values()
        )

    def prepare(self, dtype: DTypeLike) -> None:
        """Compile all that vectors of this type need, so that no product has to."""
        for product in (self._multiply, self._add):
            if isinstance(product, CompiledProduct):
                product.prepare(np.result_type(self.own_block.dtype, dtype))

    def multiply_own(self, x_own: Array, out: Array) -> None:
        """out = own block @ x_own. Both are contiguous, writable, and of the product's type."""
        self._check(x_own, self._own_shape, out)
        self._multiply(x_own, out)

    def add_ghost(self, x_ghost: Array, out: Array) -> None:
        """out += ghost block @ x_ghost, touching only the rows that have ghosts."""
        self._check(x_ghost, self._ghost_shape, out)
        if self.ghost_cost_s:
            self._add(x_ghost, out)

    def _check(self, x: Array, shape: tuple[int], out: Array) -> None:
        """The kernels check no bounds."""
        if x.shape != shape or out.shape != self._out_shape:
            raise ValueError(f"Expected x {shape} and out {self._out_shape}, not {x.shape} and {out.shape}.")

    def multiply_block(self, x_own: Array, x_ghost: Array) -> Array:
        product: Array = self.own_block @ x_own
        if self._ghost.entries.nnz:
            product[self._ghost.rows] += self._ghost.entries @ x_ghost
        return product

    def multiply_transposed(self, y: Array, conjugate: bool) -> tuple[Array, Array]:
        """This fragment's terms of Aᵀ y or Aᴴ y: for its own columns, and for its ghosts."""
        if conjugate and self.own_block.dtype.kind == "c":
            own, ghost = self.multiply_transposed(np.conj(y), conjugate=False)
            return np.conj(own, out=own), np.conj(ghost, out=ghost)
        return self.own_block.T @ y, self._ghost.entries.T @ y[self._ghost.rows]
