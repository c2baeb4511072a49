"""One fragment, ready for products."""

import numpy as np
from numpy.typing import DTypeLike

from peermv.arrays import Array, Csr
from peermv.errors import require_choice
from peermv.kernels import cost
from peermv.kernels.blocks import ScipyGhostProduct, ScipyProduct, csr_bytes, split_columns
from peermv.kernels.formats import FORMATS


class FragmentMatrix:
    def __init__(
        self, matrix: Csr, own_columns: int, *, format: str = "auto", products: int, threads: int, timed: bool
    ) -> None:
        require_choice("format", format, ("auto", *FORMATS))
        self.own_block, self._ghost = split_columns(matrix, own_columns)
        self.format, self.compiled = "csr", False
        self.nbytes = csr_bytes(self.own_block) + csr_bytes(self._ghost.entries)
        self.own_cost_s = cost.product_seconds(matrix.shape[0], self.own_block.nnz)
        self.ghost_cost_s = cost.product_seconds(len(self._ghost.rows), self._ghost.entries.nnz)
        self.multiply_own = ScipyProduct(self.own_block)
        self.add_ghost = ScipyGhostProduct(self._ghost)

    def prepare(self, dtype: DTypeLike) -> None:
        pass

    def multiply_block(self, x_own: Array, x_ghost: Array) -> Array:
        product: Array = self.own_block @ x_own
        if len(self._ghost.rows):
            product[self._ghost.rows] += self._ghost.entries @ x_ghost
        return product

    def multiply_transposed(self, y: Array, conjugate: bool) -> tuple[Array, Array]:
        if conjugate and self.own_block.dtype.kind == "c":
            own, ghost = self.multiply_transposed(np.conj(y), False)
            return np.conj(own, out=own), np.conj(ghost, out=ghost)
        return self.own_block.T @ y, self._ghost.entries.T @ y[self._ghost.rows]
