"""One fragment, ready for products."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from peermv.arrays import Array, Csr, row_magnitudes
from peermv.checks import AUTO
from peermv.choices import FORMATS
from peermv.errors import InputError, require_choice
from peermv.kernels import choice
from peermv.kernels.blocks import GhostBlock, ScipyGhostProduct, ScipyProduct, split_columns
from peermv.kernels.cost import SMALLEST_COMPILING_BYTES
from peermv.kernels.product import CompiledProduct
from peermv.kernels.sketch import scipy_seconds

_FEW_GHOST_ENTRIES = 5000  # SciPy adds these in a few microseconds


class FragmentMatrix:
    """Rows whose first `own_columns` columns read the holder's part of x, and the others ghosts.

    Both blocks stay in CSR, for block products, beside the format that serves those of vectors.
    `products` is how many the job expects. Without `timed`, no stopwatch has a say in the format. The
    format may take `room_bytes`. The constructor may take seconds, and indices must be in range.
    """

    def __init__(
        self,
        matrix: Csr | tuple[Csr, GhostBlock],
        own_columns: int,
        *,
        format: str = AUTO,
        products: int,
        threads: int,
        timed: bool,
        may_compile: bool = True,
        room_bytes: float = math.inf,
    ) -> None:
        format = require_choice("format", format, (AUTO, *FORMATS))
        own, ghost = matrix if isinstance(matrix, tuple) else split_columns(matrix, own_columns)
        self.own_block, self.ghost_block = own, ghost
        self.nnz, self.ghost_count = own.nnz + ghost.entries.nnz, ghost.entries.shape[1]
        self._out_shape = (own.shape[0],)
        self._own_shape, self._ghost_shape = (own_columns,), (self.ghost_count,)
        self.own_cost_s = scipy_seconds(own)
        self.ghost_cost_s = scipy_seconds(ghost.entries) if ghost.entries.nnz else 0.0
        if not may_compile and format not in (AUTO, "csr"):
            raise InputError(
                f"The {format} format needs the compiler, for which a peer's --memory must be at least "
                f"{SMALLEST_COMPILING_BYTES // 10**6} MB. Use the format auto."
            )
        self.compiled = may_compile and (
            format != AUTO
            or choice.repays_numba(self.nnz, self.own_cost_s + self.ghost_cost_s, products, timed)
        )

        self._transposed_types: list[np.dtype[Any]] = []
        self._multiply: CompiledProduct | ScipyProduct
        if not self.compiled:
            self.format, self._multiply = "csr", ScipyProduct(own)
        else:
            if format == AUTO:
                self.format, product = choice.choose(own, products, threads, timed, room_bytes)
            else:
                self.format, product = (
                    format,
                    CompiledProduct(own, choice.plan_named(format, own, threads, room_bytes), threads),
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
        held = [self.ghost_block.rows, *self._multiply.arguments, *self._add.arguments]
        for block in (self.own_block, self.ghost_block.entries):
            held += [block.indptr, block.indices, block.data]
        return sum(
            {array.ctypes.data: array.nbytes for array in held if isinstance(array, np.ndarray)}.values()
        )

    def prepare(self, dtype: DTypeLike) -> None:
        """Compile all that vectors of this type need, so that no product has to."""
        for product in (self._multiply, self._add):
            if isinstance(product, CompiledProduct):
                product.prepare(np.result_type(self.own_block.dtype, dtype))

    def lacks_transposed(self, dtype: np.dtype[Any]) -> bool:
        return self.compiled and dtype not in self._transposed_types

    def prepare_transposed(self, dtype: np.dtype[Any]) -> None:
        """Until then such products use SciPy's kernels, so that a job without them compiles nothing more."""
        for product in (self._multiply, self._add):
            if isinstance(product, CompiledProduct):
                product.transposed()(np.empty(0, dtype), np.empty(0, dtype))
        self._transposed_types.append(dtype)

    def blocks_with(self, values: Array) -> tuple[Csr, GhostBlock]:
        """Both blocks with other values: the own block's, and then the ghost block's."""
        own, ghost = self.own_block, self.ghost_block.entries
        return (
            Csr((values[: own.nnz].copy(), own.indices, own.indptr), shape=own.shape),
            GhostBlock(
                self.ghost_block.rows,
                Csr((values[own.nnz :].copy(), ghost.indices, ghost.indptr), shape=ghost.shape),
            ),
        )

    def row_magnitudes(self) -> Array:
        magnitudes = row_magnitudes(self.own_block)
        magnitudes[self.ghost_block.rows] += row_magnitudes(self.ghost_block.entries)
        return magnitudes

    def multiply_own(self, x_own: Array, out: Array) -> None:
        """out = own block @ x_own. Both have the product's type. A vector is contiguous and writable."""
        if x_own.ndim == 1:
            self._check(x_own, self._own_shape, out)
            self._multiply(x_own, out)
        elif x_own.strides[0] == out.strides[0] == out.itemsize:  # each column can take the tuned kernel
            for column, product in zip(x_own.T, out.T, strict=True):
                self.multiply_own(column, product)
        else:
            out[...] = self.own_block @ x_own

    def add_ghost(self, x_ghost: Array, out: Array) -> None:
        """out += ghost block @ x_ghost, touching only the rows that have ghosts."""
        if x_ghost.ndim == 2:
            out[self.ghost_block.rows] += self.ghost_block.entries @ x_ghost
            return
        self._check(x_ghost, self._ghost_shape, out)
        if self.ghost_cost_s:
            self._add(x_ghost, out)

    def _check(self, x: Array, shape: tuple[int], out: Array) -> None:
        """The kernels check no bounds."""
        if x.shape != shape or out.shape != self._out_shape:
            raise ValueError(f"Expected x {shape} and out {self._out_shape}, not {x.shape} and {out.shape}.")

    def multiply_transposed(self, y: Array, conjugate: bool, own: Array | None = None) -> tuple[Array, Array]:
        """This fragment's terms of Aᵀ y or Aᴴ y: for its own columns, perhaps in `own`, and for ghosts."""
        if conjugate and self.own_block.dtype.kind == "c":
            own, ghost = self.multiply_transposed(np.conj(y), False, own)
            return np.conj(own, out=own), np.conj(ghost, out=ghost)
        if own is None:
            own = np.empty((*self._own_shape, *y.shape[1:]), np.result_type(self.own_block.dtype, y))
        if y.dtype not in self._transposed_types or not y.strides[0] == own.strides[0] == own.itemsize:
            own[...] = self.own_block.T @ y
            return own, self.ghost_block.entries.T @ y[self.ghost_block.rows]
        ghost = np.zeros((*self._ghost_shape, *y.shape[1:]), y.dtype, "F")
        for column, own_terms, ghost_terms in zip(
            *(np.atleast_2d(one.T) for one in (y, own, ghost)), strict=True
        ):
            self._check(own_terms, self._own_shape, column)
            own_terms.fill(0)
            self._multiply.transposed()(column, own_terms)
            self._add.transposed()(column, ghost_terms)
        return own, ghost
