"""LU factors of a block on one peer, exact or without fill."""

import math
from abc import ABC, abstractmethod
from enum import Enum
from typing import Any, Self

import numpy as np

from peermv.arrays import Array, Csr
from peermv.jit import kernel
from peermv.kernels.blocks import row_of_each_entry
from peermv.linalg.vectors import random_vector
from peermv.preconditioners.descriptor import PreconditionerError, PreconditionerRoomError
from peermv.preconditioners.fill import ORDERING, dense_rows_last, has_dense_rows
from peermv.preconditioners.jacobi import require_usable_diagonal
from peermv.preconditioners.matching import Matching
from peermv.preconditioners.superlu import SuperLu

IMPORT_S = 0.1  # of SciPy's sparse solvers
_MAX_SOLVE_ERROR = 1e-2
# Incomplete factors may not exist even for a definite block. They do once its diagonal is large enough.
_DIAGONAL_GAINS = (1.0, 1.01, 1.1, 1.5, 3.0, 10.0, 100.0)
_SUPERLU_BYTES_A_ROW = 500  # its panels and trees, while it factors
_PANELS = {"relax": 1, "panel_size": 8}  # quicker than SuperLU's own, and they store no zeros


class Pivoting(Enum):
    """How small beside its column's largest a diagonal entry may be and still be the pivot.

    The second number is the peak of memory, in copies of the entries that the diagonal pivots would fill.
    """

    DEFINITE = 0.0, 2.5  # reading the pivots copies the factors
    STATIC = 1e-10, 2.0  # SuperLU copies its arrays as they grow
    THRESHOLD = 0.01, 4.5  # pivots that leave the diagonal may fill three times as much
    PARTIAL = 1.0, 6.0


class Factors(ABC):
    """L and U of a square block."""

    def __init__(self, seconds: tuple[float, float], entries: int, nbytes: int) -> None:
        self.build_cost_s, self.cost_s = seconds
        self.entries, self.nbytes = entries, nbytes
        self.prepared: list[np.dtype[Any]] = []

    def prepare(self, dtype: np.dtype[Any]) -> None:
        """Compile what vectors of this type need."""
        self.prepared.append(dtype)

    @abstractmethod
    def solve(self, r: Array, out: Array) -> None:
        """out = (L U)⁻¹ r"""


class ExactFactors(Factors):
    """SuperLU's, in an order that keeps the fill small."""

    @staticmethod
    def seconds(rows: float, entries: float) -> tuple[float, float]:
        """To factor, and for both triangular solves, if the factors hold `entries` together."""
        build_s = 500e-6 + rows * 1e-6 + entries * (50e-9 + 20e-12 * math.sqrt(entries))
        return build_s, 5e-6 + rows * 30e-9 + entries * 1.0e-9

    @staticmethod
    def entries_within(room_bytes: float, block: Csr, pivoting: Pivoting) -> float:
        entry_bytes: int = block.dtype.itemsize + 4
        left_bytes = room_bytes - _SUPERLU_BYTES_A_ROW * block.shape[0] - 3 * entry_bytes * block.nnz
        return left_bytes / (entry_bytes * pivoting.value[1])

    def __init__(self, block: Csr, pivoting: Pivoting, subject: str = "A fragment's diagonal block") -> None:
        """The block has no zero on its diagonal. `subject` names it in errors."""
        self._subject, self._is_complex = subject, np.iscomplexobj(block.data)
        self._must_be_definite = pivoting is Pivoting.DEFINITE
        options: dict[str, Any] = {}
        self._order: Array | None = None
        if pivoting is not Pivoting.PARTIAL:
            options = {"permc_spec": ORDERING, "options": {"SymmetricMode": True}, **_PANELS}
            if has_dense_rows(block):
                self._order, options["permc_spec"] = dense_rows_last(block), "NATURAL"
                block = Csr(block[self._order][:, self._order])
        try:
            self._factors = SuperLu(block, diag_pivot_thresh=pivoting.value[0], **options)
        except RuntimeError as error:
            raise PreconditionerError(f"{subject} is singular") from error
        except MemoryError as error:
            raise PreconditionerRoomError(f"{subject} has factors that don't fit in memory") from error
        rows, entries, words = block.shape[0], self._factors.entries, block.dtype.itemsize // 8
        nbytes = entries * (8 * words + 4) * (1 + self._must_be_definite)
        super().__init__(self.seconds(rows, entries * words), entries, nbytes)

    def solve(self, r: Array, out: Array) -> None:
        if np.iscomplexobj(r) and not self._is_complex:
            out.real, out.imag = self._solved(r.view(np.float64).reshape(-1, 2)).T
        else:
            out[:] = self._solved(r)

    def _solved(self, r: Array) -> Array:
        if self._order is None:
            return self._factors.solve(r)
        in_order = self._factors.solve(r[self._order])
        x = np.empty_like(in_order)
        x[self._order] = in_order
        return x

    @np.errstate(all="ignore")
    def backward_error(self, block: Csr, refinements: int = 0) -> float:
        """Of one solve, for a block whose rows and columns are scaled."""
        b = block @ (random_vector(np.arange(block.shape[0]), 0, 0) + 2.0)
        x = self._solved(b)
        for _ in range(refinements):
            x += self._solved(b - block @ x)
        return float(np.abs(b - block @ x).max() / (abs(block) @ np.abs(x)).max())

    @np.errstate(all="ignore")
    def require_accuracy(self, block: Csr) -> Self:
        """Rounding hides most zero pivots, but then the factors can't recover a known solution.

        Its entries are tried in the units that suit badly scaled rows, columns, or both alike.
        """
        known = random_vector(np.arange(block.shape[0]), 0, 0) + 2.0
        for units in (1.0, abs(block).max(axis=0).toarray(), np.sqrt(np.abs(block.diagonal()))):
            error = self._solved(block @ (known / units)) * units - known
            if np.abs(error).max() <= _MAX_SOLVE_ERROR:
                break
        else:
            raise PreconditionerError(f"{self._subject} is singular")
        if self._must_be_definite and not self._is_definite():
            raise PreconditionerError("The matrix isn't definite: its factors have pivots of both signs")
        return self

    def _is_definite(self) -> bool:
        pivots = self._factors.pivots().real
        on_diagonal = np.array_equal(self._factors.row_positions, self._factors.column_positions)
        return bool(on_diagonal and ((pivots > 0).all() or (pivots < 0).all()))


class MatchedFactors(Factors):
    """Solves with a block, given the factors of `matching.applied_to(block)`."""

    def __init__(self, inner: Factors, matching: Matching) -> None:
        rows = len(matching.order)
        seconds = inner.build_cost_s + rows * 0.5e-6, inner.cost_s + rows * 3e-9
        super().__init__(seconds, inner.entries, inner.nbytes + matching.nbytes)
        self.inner, self._matching = inner, matching

    def prepare(self, dtype: np.dtype[Any]) -> None:
        self.inner.prepare(dtype)
        super().prepare(dtype)

    def solve(self, r: Array, out: Array) -> None:
        matched = r.take(self._matching.order)
        matched *= self._matching.row_scales
        self.inner.solve(matched, out)
        out *= self._matching.column_scales


class IncompleteFactors(Factors):
    """ILU(0). For a Hermitian block U = D Lᴴ, so this is incomplete Cholesky and stays Hermitian."""

    @staticmethod
    def seconds(rows: float, entries: float) -> tuple[float, float]:
        """To factor, and for both triangular solves."""
        return rows * 1e-6 + entries * 100e-9, 5e-6 + rows * 6e-9 + entries * 1e-9

    @staticmethod
    def peak_bytes(rows: int, nnz: int, itemsize: int) -> int:
        """Copies of the block included, and the patterns that tell whether exact factors would fit."""
        return nnz * (2 * itemsize + 48) + rows * 128

    def __init__(self, block: Csr, *, symmetric: bool) -> None:
        diagonal = block.diagonal()
        require_usable_diagonal(diagonal, symmetric=symmetric)
        rows, words = block.shape[0], block.dtype.itemsize // 8
        self._indptr, self._indices = block.indptr.astype(np.int64), block.indices.astype(np.uint32)
        self._pivots = np.flatnonzero(block.indices == row_of_each_entry(block))
        for gain in _DIAGONAL_GAINS:
            self._values = block.data.copy()
            self._values[self._pivots] *= gain
            _factor(self._indptr, self._indices, self._pivots, self._values)
            with np.errstate(all="ignore"):
                kept = 1 / (self._values[self._pivots] * diagonal)  # of each diagonal entry, by its pivot
            if np.isfinite(self._values).all() and ((kept.real if symmetric else np.abs(kept)) > 1e-3).all():
                break
        else:
            raise PreconditionerError("A fragment's diagonal block has no stable incomplete factors")
        nbytes = sum(part.nbytes for part in (self._indptr, self._indices, self._pivots, self._values))
        super().__init__(self.seconds(rows, block.nnz * words), block.nnz, nbytes)

    def prepare(self, dtype: np.dtype[Any]) -> None:
        nothing = np.zeros(0, dtype)
        self.solve(nothing, nothing)
        super().prepare(dtype)

    def solve(self, r: Array, out: Array) -> None:
        _substitute(self._indptr, self._indices, self._pivots, self._values, r, out)


@kernel(error_model="numpy")
def _factor(indptr: Array, indices: Array, pivots: Array, values: Array) -> None:
    """Overwrite sorted rows with L below the diagonal, U above it, and the pivots' inverses on it."""
    for row in range(len(pivots)):
        for entry in range(indptr[row], pivots[row]):
            above = indices[entry]
            values[entry] *= values[pivots[above]]
            own, own_end, other, other_end = entry + 1, indptr[row + 1], pivots[above] + 1, indptr[above + 1]
            while own < own_end and other < other_end:  # searching keeps one dense row from costing n²
                if indices[own] == indices[other]:
                    values[own] -= values[entry] * values[other]
                    own += 1
                    other += 1
                elif indices[own] < indices[other]:
                    own += np.searchsorted(indices[own:own_end], indices[other])
                else:
                    other += np.searchsorted(indices[other:other_end], indices[own])
        pivot = values[pivots[row]]
        values[pivots[row]] = 1 / pivot if pivot != 0 else np.nan


@kernel(fastmath={"reassoc", "contract"})
def _substitute(indptr: Array, indices: Array, pivots: Array, values: Array, r: Array, out: Array) -> None:
    for row in range(len(r)):
        total = r[row]
        for entry in range(np.uint64(indptr[row]), np.uint64(pivots[row])):
            total -= values[entry] * out[indices[entry]]
        out[row] = total
    for row in range(len(r) - 1, -1, -1):
        total = out[row]
        for entry in range(np.uint64(pivots[row] + 1), np.uint64(indptr[row + 1])):
            total -= values[entry] * out[indices[entry]]
        out[row] = total * values[pivots[row]]
