"""What the choice, the scaling and the check of a solver need to know of a matrix."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr, Selection, csr_view, ids_of, row_magnitudes
from peermv.matrices.row_source import BLOCK_ENTRIES, RowsInMemory, RowSource
from peermv.matrices.terms import Terms, add_into
from peermv.scratch import each_stretch, put, stretches

T = TypeVar("T")

_SAMPLED_ROWS = 1000
_ASYMMETRY = 1e-13  # of a row's magnitude; assembling a symmetric matrix leaves about this much
_ROUNDED_ASYMMETRY = 5e-5  # single precision, or printing six digits, leaves less
_DIAGONAL_WEIGHT = 0.01  # in the measure of asymmetry, so that a shift doesn't hide it
_MAX_EXPONENT = 1000
_ENTRIES_FOR_A_THREAD = 1_000_000
_ENTRIES_A_LINE_TO_HALVE = 8


def power_of_two(value: float) -> float:
    """A power of two near `value`, whose inverse is in range too. Scaling by it rounds nothing."""
    return math.ldexp(1.0, max(-_MAX_EXPONENT, min(_MAX_EXPONENT, math.frexp(value)[1] - 1)))


def largest_part(values: Array) -> float:
    """The greatest magnitude among the real and imaginary parts."""
    parts = np.ascontiguousarray(values).view(values.real.dtype)
    return float(max(parts.max(initial=0), -parts.min(initial=0)))


class Symmetries(NamedTuple):
    """Whether a matrix equals its adjoint, and its plain transpose."""

    hermitian: bool
    plain: bool


class MatrixSummary:
    """Each fact is worked out on first use, block by block of rows, in the time of a few products.

    Products, and the facts that a solve needs, take bounded memory. Their vectors are in `scratch`.
    """

    def __init__(self, source: RowSource) -> None:
        self.source, self.scratch = source, source.scratch
        self.shape, self.rows = source.shape, source.shape[0]
        self.dtype = np.result_type(source.dtype, np.float64)  # in which solvers work

    def read_ahead(self) -> None:
        """Work out together what a solve asks for, since the peers wait meanwhile."""
        if "_symmetries" in vars(self):
            return
        if not isinstance(self.source, RowsInMemory):
            self._survey()
        elif self.source.nnz > _ENTRIES_FOR_A_THREAD:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(lambda: (self.row_magnitudes, self.diagonal, self.bandwidth))
                _ = self.size, self.hermitian

    def _survey(self) -> None:
        """One pass over rows that are dear to come by."""
        probe, zeros = self._probe(), self.scratch.zeros
        magnitudes, diagonal = zeros(self.rows), zeros(self.rows, self.source.dtype)
        are_summed_there = self.source.is_elsewhere  # the terms, in a pass of their own
        transposed = (
            self._summed(transposed_terms, probe) if are_summed_there else zeros(self.rows, self.dtype)
        )
        product, largest, bandwidth = zeros(self.rows, self.dtype), 0.0, 0
        operand, own = self.scratch.contiguous(probe, self.dtype), [] if are_summed_there else [probe]
        for rows, found in self.source.each_block(_surveyed, by_rows=own, by_columns=[operand]):
            magnitudes[rows], diagonal[rows], product[rows], terms, its_largest, its_bandwidth = found
            for part in terms:
                add_into(transposed, *part)
            largest, bandwidth = max(largest, its_largest), max(bandwidth, its_bandwidth)
        self.row_magnitudes, self.diagonal = magnitudes, diagonal
        self.size, self.bandwidth = power_of_two(largest), bandwidth
        self._symmetries = self._compared(product, transposed)

    def product(self, x: Array) -> Array:
        x = self._operand(x, self.source.dtype)
        if self._repays_halving:
            return np.concatenate(self._of_halves(partial(_product, x=x)))
        return self._by_rows(_product, x)

    def adjoint_product(self, y: Array) -> Array:
        if self.dtype.kind != "c":
            return self._transposed_product(y)
        return self._transposed_product(y.conj()).conj()

    def _transposed_product(self, y: Array) -> Array:
        if self._repays_halving:
            first, second = self._of_halves(lambda rows, block: _transposed(block) @ y[rows])
            add_into(first, slice(None), second)
            return first
        return self._summed(transposed_terms, y)

    @property
    def _repays_halving(self) -> bool:
        """Halves need a second copy of the result, which is little beside long rows."""
        source = self.source
        is_long = source.nnz > max(_ENTRIES_FOR_A_THREAD, _ENTRIES_A_LINE_TO_HALVE * max(self.shape))
        return is_long and isinstance(source, RowsInMemory) and not source.is_large

    def _of_halves(self, function: Callable[[slice, Csr], Array]) -> list[Array]:
        """On two threads, since the peers wait meanwhile. Always two, so that every machine rounds alike."""
        middle = int(self.source.prefix.searchsorted(self.source.prefix.dtype.type(self.source.nnz // 2)))
        with ThreadPoolExecutor(2) as pool:
            halves = slice(0, middle), slice(middle, self.rows)
            return list(pool.map(lambda rows: function(rows, self.source.rows(rows)), halves))

    def absolute_product(self, x: Array, transposed: bool = False) -> Array:
        if transposed:
            return self._summed(_absolute_terms, x)
        return self._by_rows(_absolute_product, self._operand(x, np.finfo(self.source.dtype).dtype))

    def absolute_norm(self, transposed: bool) -> float:
        """The largest sum of absolute values in a row, or in a column."""
        return float((self._column_magnitudes if transposed else self.row_magnitudes).max())

    @cached_property
    def size(self) -> float:
        """The order of the largest entry."""
        return power_of_two(max(self._of_blocks(lambda _, block: largest_part(block.data))))

    @cached_property
    def row_magnitudes(self) -> Array:
        """Each row's sum of absolute values."""
        return self._by_rows(lambda _, block: row_magnitudes(block))

    @cached_property
    def least_row(self) -> float:
        """The least of those sums, but for empty rows."""
        most = np.finfo(np.float64).max
        return float(min(each_stretch(lambda one: one.min(initial=most, where=one > 0), self.row_magnitudes)))

    @cached_property
    def row_spread(self) -> float:
        """The largest of those sums over the least."""
        return float(max(each_stretch(np.max, self.row_magnitudes))) / self.least_row

    @cached_property
    def has_empty_rows(self) -> bool:
        return not all(each_stretch(np.all, self.row_magnitudes))

    @cached_property
    def diagonal_share(self) -> float:
        """The least share of a row's magnitude that is on the diagonal. Above a half, it is dominant."""

        @np.errstate(all="ignore")
        def least(diagonal: Array, magnitudes: Array) -> float:
            return float((np.abs(diagonal) / magnitudes).min()) if diagonal.all() else 0.0

        return min(each_stretch(least, self.diagonal, self.row_magnitudes))

    @cached_property
    def outweighed_rows(self) -> float:
        """The share of the rows, in a sample, whose other entries outweigh the diagonal twice over."""
        sample = slice(None, None, 1 + self.rows // _SAMPLED_ROWS)
        return float((3 * np.abs(self.diagonal[sample]) < self.row_magnitudes[sample]).mean())

    @property
    def hermitian(self) -> bool:
        return self._symmetries.hermitian

    @property
    def complex_symmetric(self) -> bool:
        """Complex and equal to its plain transpose, as in problems of waves."""
        return self.dtype.kind == "c" and self._symmetries.plain

    @cached_property
    def _symmetries(self) -> Symmetries:
        """Compares A v with Aᵀ v for a random real v, which costs less than transposing."""
        probe = self._probe()
        return self._compared(self.product(probe), self._summed(transposed_terms, probe))

    def _compared(self, product: Array, transposed: Array) -> Symmetries:
        def agree(mirror: Callable[[Array], Array]) -> bool:
            @np.errstate(all="ignore")
            def are_near(left: Array, right: Array, magnitudes: Array) -> bool:
                return bool((np.abs(left - mirror(right)) <= _ASYMMETRY * magnitudes).all())

            return all(each_stretch(are_near, product, transposed, self.row_magnitudes))

        plain = agree(np.asarray)
        return Symmetries(agree(np.conj) if self.dtype.kind == "c" else plain, plain)

    @cached_property
    def asymmetry(self) -> float:
        """The greatest share of a row that differs from its column, once both are scaled to their size."""
        probe = self._probe() * self._balance()
        difference = np.abs(self.product(probe) - self.adjoint_product(probe))
        magnitudes = self.absolute_product(probe) - (1 - _DIAGONAL_WEIGHT) * np.abs(self.diagonal) * probe
        with np.errstate(all="ignore"):
            return float(np.where(difference == 0, 0.0, difference / magnitudes).max())

    @property
    def nearly_hermitian(self) -> bool:
        """Hermitian but for the rounding of its entries."""
        return self.asymmetry <= _ROUNDED_ASYMMETRY

    @cached_property
    def row_sizes(self) -> Array:
        """Each row's magnitude, less what it owes to larger unknowns' units. An empty row gets the least."""
        balance = self._balance()
        sizes = np.minimum(self.row_magnitudes, self.absolute_product(balance) / balance)
        sizes = np.where(self.diagonal != 0, sizes, self.row_magnitudes)
        return np.where(sizes > 0, sizes, sizes[sizes > 0].min() if sizes.any() else 1.0)

    @cached_property
    def nonnegative(self) -> bool:
        return self.dtype.kind != "c" and all(
            self._of_blocks(lambda _, block: block.data.min(initial=0) >= 0)
        )

    @cached_property
    def diagonal(self) -> Array:
        return self._by_rows(_diagonal)

    @cached_property
    def maybe_definite(self) -> bool:
        """Hermitian with a diagonal of one sign. Only solving tells whether it is really definite."""
        sign = np.sign(self.diagonal[0].real)
        return all(each_stretch(lambda one: (sign * one.real > 0).all(), self.diagonal)) and self.hermitian

    @cached_property
    def jacobi_helps(self) -> bool:
        """It exists, and is more than a constant factor."""
        diagonal = self.diagonal
        return all(each_stretch(np.all, diagonal)) and any(
            each_stretch(lambda one: (one != diagonal[0]).any(), diagonal)
        )

    @cached_property
    def bandwidth(self) -> int:
        return max(self._of_blocks(_bandwidth))

    @cached_property
    def _column_magnitudes(self) -> Array:
        return self.absolute_product(np.ones(self.rows), transposed=True)

    def _balance(self) -> Array:
        """Factors for both rows and columns that make the diagonal 1, or else the row's magnitude about 1."""
        sizes = np.where(self.diagonal != 0, np.abs(self.diagonal), self.row_magnitudes)
        balance: Array = np.where(sizes > 0, sizes, self.size) ** -0.5
        return balance

    def _probe(self) -> Array:
        rng, probe = np.random.default_rng(0), self.scratch.empty(self.rows)
        for rows in stretches(self.rows):
            probe[rows] = rng.uniform(0.1, 1.0, rows.stop - rows.start)
        return probe

    def _operand(self, x: Array, dtype: np.dtype[Any]) -> Array:
        """SciPy would otherwise convert all of x for each block."""
        return self.scratch.contiguous(x, np.result_type(x, dtype))

    def _of_blocks(self, function: Callable[[slice, Csr], T]) -> Iterable[T]:
        return (found for _, found in self.source.each_block(function))

    def _by_rows(self, of_block: Callable[..., Array], *by_columns: Array) -> Array:
        whole: Array | None = None
        for rows, piece in self.source.each_block(of_block, by_columns=by_columns):
            if len(piece) == self.rows:
                return piece
            if whole is None:
                whole = self.scratch.empty((self.rows, *piece.shape[1:]), piece.dtype)
            put(whole, rows, piece)
        assert whole is not None
        return whole

    def _summed(self, of_block: Callable[..., Terms], y: Array) -> Array:
        whole: Array | None = None
        is_one_block = isinstance(self.source, RowsInMemory) and self.source.block_end(0) == self.rows
        for columns, terms in self.source.terms_of_blocks(of_block, y):
            if is_one_block and isinstance(columns, slice) and len(terms) == self.shape[1]:
                return terms
            if whole is None:
                whole = self.scratch.zeros((self.shape[1], *terms.shape[1:]), terms.dtype)
            add_into(whole, columns, terms)
        assert whole is not None
        return whole


def _surveyed(rows: slice, block: Csr, *probes: Array) -> tuple[Array, Array, Array, list[Terms], float, int]:
    """The last of `probes` goes by columns. One before it goes by rows, and gives terms."""
    terms = [transposed_terms(rows, block, own) for own in probes[:-1]]
    return (
        *(row_magnitudes(block), _diagonal(rows, block), block @ probes[-1]),
        *(terms, largest_part(block.data), _bandwidth(rows, block)),
    )


def _product(_: slice, block: Csr, x: Array) -> Array:
    return np.asarray(block @ x)


def _absolute_product(_: slice, block: Csr, x: Array) -> Array:
    return np.asarray(_absolute(block) @ x)


def _diagonal(rows: Selection, block: Csr) -> Array:
    if isinstance(rows, slice):
        return block.diagonal(rows.start)
    return np.asarray(block[np.arange(len(rows)), rows])


def _bandwidth(picked: Selection, block: Csr) -> int:
    starts, stops, rows = block.indptr[:-1], block.indptr[1:], ids_of(picked)
    if not (is_filled := stops > starts).all():
        starts, stops, rows = starts[is_filled], stops[is_filled], rows[is_filled]
    left, right = rows - block.indices.take(starts), block.indices.take(stops - 1) - rows
    return int(max(left.max(initial=0), right.max(initial=0)))


def transposed_terms(_: slice, block: Csr, y: Array) -> Terms:
    """A block's part of Aᵀ y, in a time that doesn't grow with the columns that it leaves alone."""
    widest = max(2 * block.nnz, BLOCK_ENTRIES)
    if block.shape[1] <= max(widest, 2 * block.shape[0]):
        return slice(0, block.shape[1]), _transposed(block) @ y
    first, last = (int(block.indices.min()), int(block.indices.max()) + 1) if block.nnz else (0, 1)
    if last - first <= widest:
        narrowed = csr_view(block.data, block.indices - first, block.indptr, last - first)
        return slice(first, last), _transposed(narrowed) @ y
    return block.indices, (np.repeat(y, np.diff(block.indptr), axis=0).T * block.data).T


def _transposed(block: Csr) -> scipy.sparse.csc_array:
    """`block.T` would copy entries that are a view of under half of an array."""
    view = scipy.sparse.csc_array(block.shape[::-1], dtype=block.dtype)
    view.indptr, view.indices, view.data = block.indptr, block.indices, block.data
    return view


def _absolute_terms(rows: slice, block: Csr, y: Array) -> Terms:
    return transposed_terms(rows, _absolute(block), y)


def _absolute(block: Csr) -> Csr:
    return csr_view(np.abs(block.data), block.indices, block.indptr, block.shape[1])
